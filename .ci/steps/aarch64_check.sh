# `tenon check` on each NEON level and with float16 fast math, under qemu.
source .ci/ahead/aarch64.sh
built=$CARGO_TARGET_DIR/$target/debug
export QEMU_SET_ENV=LD_PRELOAD=$CARGO_TARGET_DIR/spawn.so
aarch64-linux-gnu-gcc -Wall -Werror -shared -fPIC tests/qemu/spawn.c -o "$CARGO_TARGET_DIR/spawn.so"

# check CORE ARGUMENT...
check() {
  echo "as $*"
  QEMU_CPU=$1 qemu-aarch64 "$built/tenon" check "$built/libtenon_cpuacc_backend.so" \
    --effort 0.03 --budget 3600 --timeout 300 "${@:2}" | tail -n 4
}
for core in cortex-a53 cortex-a76 max; do
  check $core
done
check cortex-a76 --option CpuAcc.fast_math=true --only Conv2d,FullyConnected
