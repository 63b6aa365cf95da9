source .ci/installed.sh
use_aarch64_toolchain
unpack_archive --target aarch64-unknown-linux-gnu --profile dev
plugin=$prefix/lib/tenon/backends/libtenon_cpuacc_backend.so
reads_seven "$plugin" qemu-aarch64 "$prefix/bin/tenon" run
needs_stated_glibc aarch64

# The kernel cannot start an aarch64 helper by itself.
printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$prefix/bin/tenon" >"$away/helper"
chmod +x "$away/helper"
reads_seven "$plugin" "$away/helper" run --isolate --helper "$away/helper"

cd "$away"
aarch64-linux-gnu-gcc "$prefix/share/tenon/example/digits.c" -I"$prefix/include" -L"$prefix/lib" \
  -ltenon -Wl,-rpath,"$prefix/lib" -o digits
shown=$(qemu-aarch64 digits digits.tflite)
has_line "$shown" '^0 layers fell back$'
has_line "$shown" '^digit 7,'
