# `cargo test` has run the documentation's other examples.
source .ci/installed.sh
ndarray=(--locked --features tenon-runtime/ndarray)
shown=$(cargo run "${ndarray[@]}" --example digits tests/examples/digits.tflite)
echo "$shown"
has_line "$shown" '^picture: float32\[\?, 8, 8, 1\]'
has_line "$shown" '^digit 7,'
has_line "$(cargo test "${ndarray[@]}" --doc array::)" 'ok\. [1-9][0-9]* passed'
