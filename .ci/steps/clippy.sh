cargo clippy --locked --workspace --all-targets --features tenon-runtime/ndarray -- -D warnings
