cargo clippy --locked --workspace --all-targets --features tenon-runtime/ndarray -- -D warnings

# The fuzz targets are a workspace of their own. Nothing is linked, so libFuzzer need not be built.
cp Cargo.lock tests/fuzz
CUSTOM_LIBFUZZER_PATH=$PWD/target/libfuzzer.a \
  cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir target --all-features -- -D warnings

# So are the models for loom.
cp Cargo.lock tests/loom
cargo clippy --manifest-path tests/loom/Cargo.toml --target-dir target --workspace -- -D warnings
