# The imaginary next ABI level is a feature that changes the shared crates, so it is built apart.
package=(--locked -p tenon-next-level-tests --features next-level)
cargo clippy "${package[@]}" --all-targets -- -D warnings
cargo test "${package[@]}"
