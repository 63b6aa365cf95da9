# Type-checks the command, the libraries and the plugins for other systems.
packages=(--package=tenon-{cli,c,delegate,onnxruntime,nnapi,cpuacc-backend,gpucl-backend})
# BLAKE3's NEON code would need a C compiler for each target.
export CARGO_FEATURE_NO_NEON=1 CARGO_ENCODED_RUSTFLAGS=-Dwarnings

(
  use_std_from_source
  cargo check --locked "${packages[@]}" --target={aarch64-linux-android,armv7-unknown-linux-gnueabihf} \
    --message-format json-render-diagnostics >target/targets.json
)
(
  use_aarch64_toolchain
  # One of the command's dependencies has a file of assembly for macOS.
  debian clang-15
  export CC_aarch64_apple_darwin=clang-15
  conda macos rust-std-aarch64-apple-darwin=1.94.0
  CARGO_ENCODED_RUSTFLAGS+=$'\x1f'--sysroot=$PWD/target/conda/macos
  cargo check --locked "${packages[@]}" --target aarch64-apple-darwin
)
