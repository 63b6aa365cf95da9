# `tenon check` on each NEON level and on each kind of fast math, under qemu.
source .ci/ahead/aarch64.sh
built=$CARGO_TARGET_DIR/$target/debug
emulated=$CARGO_TARGET_DIR/emulated-tenon
printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$built/tenon" >"$emulated"
chmod +x "$emulated"

# check CORE ARGUMENT...
check() {
  echo "as $*"
  QEMU_CPU=$1 "$emulated" check "$built/libtenon_cpuacc_backend.so" --helper "$emulated" \
    --effort 0.03 --budget 3600 --timeout 300 "${@:2}" | tail -n 4
}
for core in cortex-a53 cortex-a76 max; do
  check $core
done
for core in cortex-a76 max; do
  check $core --option CpuAcc.fast_math=true --only Conv2d,FullyConnected
done
