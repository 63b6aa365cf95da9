# The default members for Windows, unoptimised.
debian procps wine wine64 gcc-mingw-w64-x86-64-win32
# conda-forge has no std for this target, so it is built from its source.
conda windows rust=1.95.0 rust-std-x86_64-unknown-linux-gnu=1.95.0 rust-src=1.95.0
# Nothing here is optimised, so nothing is gained from one huge object file for each crate.
unset CARGO_PROFILE_DEV_CODEGEN_UNITS
PATH=$PWD/target/conda/windows/bin:$PATH CARGO_TARGET_DIR=$PWD/target/windows RUSTC_BOOTSTRAP=1 \
  cargo build --locked -Zbuild-std --target x86_64-pc-windows-gnu \
  --config profile.dev.debug=false --config=profile.dev.package.tenon-cpu-{acc,ref}.opt-level=0
