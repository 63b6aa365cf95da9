RUSTDOCFLAGS='-D warnings' cargo doc --locked --no-deps --features tenon-runtime/ndarray
