# Level 1 is still exactly what its released validator accepts. That validator is built inside the
# release's own workspace, so no change to today's rules can reach it.
released_source 0.1
release=$PWD/target/released/0.1
mkdir -p "$release/plugin-api/validator"
cat >"$release/plugin-api/validator/Cargo.toml" <<MANIFEST
package = { name = "validator", edition = "2024" }
lib = { path = "$PWD/tests/released/0.1/rust/validator.rs", crate-type = ["cdylib"] }
dependencies = { tenon-plugin.workspace = true }
MANIFEST
cargo build --manifest-path "$release/plugin-api/validator/Cargo.toml" --config profile.dev.debug=false
TENON_LEVEL_1_VALIDATOR=$release/target/debug/libvalidator.so cargo test --locked --test level_1
