# libtenon, as a C programmer meets it: only the archive's files are used.
source .ci/installed.sh
debian cmake pkgconf valgrind
unpack_archive
cp runtime/c/tests/* "$away"
cd "$away"
strict=(-Wall -Wextra -Werror -pedantic)
valgrind=(valgrind -q --error-exitcode=1 --leak-check=full --fair-sched=yes)

c++ -std=c++11 "${strict[@]}" -fsyntax-only -x c++ "$prefix/include/tenon.h"
has_line "$(readelf -d "$prefix/lib/libtenon.so")" 'SONAME.*\[libtenon\.so\.1\]'
diff <(grep -v '^ *//' "$prefix/include/tenon.h" | grep -oP 'tenon_\w+(?=\()' | sort) \
  <(nm -D --defined-only --format=just-symbols "$prefix/lib/libtenon.so" | sort) ||
  fail "the library does not export exactly what its header declares"

cmake -S "$prefix/share/tenon/example" -B build -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_C_FLAGS="-std=c99 ${strict[*]}" -DCMAKE_CXX_FLAGS="${strict[*]}" --log-level=WARNING
cmake --build build
shown=$("${valgrind[@]}" build/digits digits.tflite)
echo "$shown"
has_line "$shown" '^input picture: float32\[-1, 8, 8, 1\]'
has_line "$shown" '^0 layers fell back$'
has_line "$shown" '^digit 7,'

# The tests list the backends, which would start the machine's OpenCL driver under valgrind.
rm "$prefix/lib/tenon/backends/libtenon_gpucl_backend.so"
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
# Without -r, `read` undoes the escapes in the path, as a Makefile's shell would.
LC_ALL=C read -a flags <<<"$(pkg-config --cflags --libs tenon)"
mkdir -m 755 plugins device
cc -std=c99 "${strict[@]}" -shared -fPIC faulty.c "${flags[@]}" -o plugins/faulty_backend.so
cc -std=c11 -shared -fPIC -pthread "$checkout/tests/plugins/device/device.c" -I"$prefix/include" \
  -o device/device_backend.so
valgrind+=(--suppressions="$prefix/share/tenon/valgrind.supp")
flags+=(-g -pthread -Wl,-rpath,"$prefix/lib")
"$prefix/bin/tenon" compile frame.onnx --shape 1,4,6,3 --output frame.tenon \
  --backend-path device --option Device.journal=journal
for test in bad_input behaviour buffers started steady; do
  cc -std=c99 "${strict[@]}" -DVERSION="\"$(pkg-config --modversion tenon)\"" \
    "$test.c" "${flags[@]}" -o "$test"
  "./$test"
  [[ $test == steady ]] || "${valgrind[@]}" "./$test"
done

# These end without waiting for the threads that served their runs, whose stacks look possibly lost.
valgrind+=(--{show,errors-for}-leak-kinds=definite,indirect)
c++ -std=c++17 "${strict[@]}" wrapper.cpp "${flags[@]}" -o wrapper
"${valgrind[@]}" ./wrapper

# frame.onnx computes x * x + x, and the camera's pixel i of frame f is (i + 7 * f) % 101.
results=$(awk 'BEGIN { for (f = 0; f < 6; f++) {
  for (i = sum = most = 0; i < 72; i++) { x = (i + 7 * f) % 101; sum += x * x + x; if (x > most) { most = x; at = i } }
  printf "frame %d: sum %d, largest at %d, nothing copied\n", f, sum, at } }')
camera=(build/camera frame.onnx backend-path=device Device.journal=calls Device.queues=true)
shown=$("${valgrind[@]}" "${camera[@]}" Device.imports=2)
echo "$shown"
[[ $shown == "2 layers on Device"$'\n'"$results" ]] || fail "the camera should have shown:"$'\n'"$results"
[[ $(grep -c '^import descriptor$' calls) == 4 && $(grep -c '^submit$' calls) == 6 ]] &&
  ! grep -E '^(map|BROKEN)' calls || fail "the device did not work in place:"$'\n'"$(<calls)"
has_line "$("${camera[@]}")" '^frame 5: .*, copied `frame` from the host, copied `sum` to the host$'
has_line "$("${camera[@]}" Device.imports=2 isolate=Device)" \
  '^frame 5: .*, copied `frame` to the helper process, copied `sum` from the helper process$'
