# The archive and CpuAcc's own tests, for Arm. The dev profile optimises the kernels.
use_aarch64_toolchain
target=aarch64-unknown-linux-gnu
./make-archive --target $target --profile dev
tests=$(kernel_tests --target $target --lib -p tenon-cpu-acc -p tenon-cli)
