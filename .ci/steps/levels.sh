# Each frozen level is still exactly what its released validator accepts. That validator is built
# inside the release's own workspace, so no change to today's rules can reach it.
for validator in "$PWD"/tests/released/*/rust/validator.rs; do
  name=$(basename "${validator%/rust/*}")
  released_source "$name"
  release=$PWD/target/released/$name
  mkdir -p "$release/plugin-api/validator"
  cat >"$release/plugin-api/validator/Cargo.toml" <<MANIFEST
package = { name = "validator", edition = "2024" }
lib = { path = "$validator", crate-type = ["cdylib"] }
dependencies = { tenon-plugin.workspace = true }
MANIFEST
  cargo build --manifest-path "$release/plugin-api/validator/Cargo.toml" --config profile.dev.debug=false
  TENON_LEVEL=$(sed -n 's/.* fn level_\([0-9]*\)_accepts.*/\1/p' "$validator") \
    TENON_VALIDATOR=$release/target/debug/libvalidator.so cargo test --locked --test levels
done
