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
  -DCMAKE_C_FLAGS="-std=c99 ${strict[*]}" --log-level=WARNING
cmake --build build
shown=$("${valgrind[@]}" build/digits digits.tflite)
echo "$shown"
has_line "$shown" '^input picture: float32\[-1, 8, 8, 1\]'
has_line "$shown" '^0 layers on CpuRef$'
has_line "$shown" '^digit 7,'

# The tests list the backends, which would start the machine's OpenCL driver under valgrind.
rm "$prefix/lib/tenon/backends/libtenon_gpucl_backend.so"
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
# Without -r, `read` undoes the escapes in the path, as a Makefile's shell would.
LC_ALL=C read -a flags <<<"$(pkg-config --cflags --libs tenon)"
mkdir -m 755 plugins
cc -std=c99 "${strict[@]}" -shared -fPIC faulty.c "${flags[@]}" -o plugins/faulty_backend.so
for test in bad_input behaviour; do
  cc -std=c99 "${strict[@]}" -g -pthread -DVERSION="\"$(pkg-config --modversion tenon)\"" \
    "$test.c" "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o "$test"
  "./$test"
  "${valgrind[@]}" --suppressions="$prefix/share/tenon/valgrind.supp" "./$test"
done
