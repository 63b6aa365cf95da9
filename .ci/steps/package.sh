# Cargo's own verification builds every package apart, with its dependencies, which takes minutes.
# This checks the same unpacked files in one workspace, where the dependencies are checked already.
source .ci/installed.sh
cargo package --locked --workspace --no-verify --allow-dirty --quiet
public=$(cargo metadata --no-deps --format-version 1 |
  jq -r '.packages[] | select(.publish != []) | "\(.name) \(.name)-\(.version)"')

printf '[workspace]\nresolver = "3"\nmembers = ["tenon-*"]\n' >"$away/Cargo.toml"
sed -n '/^\[profile\.dev\]/,$p' Cargo.toml >>"$away/Cargo.toml"
echo '[patch.crates-io]' >>"$away/Cargo.toml"
while read -r name folder; do
  tar -xmzf "target/package/$folder.crate" -C "$away"
  for file in README.md LICENSE-MIT LICENSE-APACHE; do
    [[ -s $away/$folder/$file ]] || fail "the package $name has no $file"
  done
  echo "$name = { path = \"$folder\" }" >>"$away/Cargo.toml"
done <<<"$public"
cp Cargo.lock "$away"
cargo check --manifest-path "$away/Cargo.toml" --target-dir target
