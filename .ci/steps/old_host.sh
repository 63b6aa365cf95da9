# Plugins of level 2 in the host of 0.1, which has level 1: each works at that level, or is refused
# with a reason.
source .ci/installed.sh
released_source 0.1
cargo build --manifest-path target/released/0.1/Cargo.toml -p tenon-cli --no-default-features \
  --config profile.dev.debug=false
cargo build --locked
old=$checkout/target/released/0.1/target/debug/tenon
mkdir -m 755 "$away"/{rust,c,declining}
install -m 644 target/debug/libtenon_cpuacc_backend.so "$away/rust"
cc -shared -fPIC tests/released/0.2/c-plugin/plugin.c -lm -o "$away/c/level2_backend.so"
cc -shared -fPIC tests/released/0.2/c-plugin/plugin.c -lm -o "$away/declining/level2_backend.so" -DNEEDS_LEVEL_2

cp tests/released/0.1/models/digits.tflite "$away"
reads_seven "$away/rust/libtenon_cpuacc_backend.so" "$old" run --backend-path "$away/rust"
"$old" check "$away/rust/libtenon_cpuacc_backend.so" --effort 0.02
"$old" check "$away/c/level2_backend.so" --only FullyConnected,Attention --effort 0.1
has_line "$("$old" backends --backend-path "$away/declining")" 'level2_backend\.so.*level 1'
