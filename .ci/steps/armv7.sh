# The plugin tests and a model on 32-bit Arm Linux, under qemu.
debian qemu-user gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
use_std_from_source
export CARGO_BUILD_TARGET=armv7-unknown-linux-gnueabihf CC=arm-linux-gnueabihf-gcc HOST_CC=cc
export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_{LINKER=$CC,RUNNER=qemu-arm}
export QEMU_LD_PREFIX=/usr/arm-linux-gnueabihf QEMU_SET_ENV=LD_PRELOAD=$CARGO_TARGET_DIR/spawn.so
mkdir -p "$CARGO_TARGET_DIR"
$CC -Wall -Werror -shared -fPIC tests/qemu/spawn.c -o "$CARGO_TARGET_DIR/spawn.so"

packages=(--package=tenon-{cli,runtime,tests})
cargo build --locked "${packages[@]}" --lib --bins --examples -p tenon-cpuacc-backend
built=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug
shown=$(qemu-arm "$built/tenon" run tests/examples/digits.tflite --input tests/examples/seven.png \
  --labels tests/examples/labels.txt --top 1 --backend-path "$built" --backends CpuAcc)
grep -Eq ' 7 +seven$' <<<"$shown" || fail "the model does not read a seven: $shown"

qemu-arm "$built/tenon" diff tests/examples/digits.tflite --input tests/examples/seven.png \
  --backend-path "$built" --backends CpuAcc >/dev/null || fail "CpuAcc's results are not CpuRef's"

# That test builds 1,500 runtimes, which takes too long under qemu.
cargo test --locked --no-fail-fast "${packages[@]}" --test={abi,contract} -- --skip any_split
