# The public Rust API breaks nothing of any release, except what tests/released/rust-breaks.txt lists.
use_semver_checks

# describe FOLDER [ARGUMENT...]: writes the rustdoc JSON of its public crates to its target/doc.
describe() {
  RUSTDOC=$PWD/.ci/rustdoc-json \
    RUSTDOCFLAGS='-Zunstable-options --output-format json --document-private-items --document-hidden-items --cap-lints allow' \
    env -C "$1" cargo doc --quiet --no-deps --features tenon-runtime/ndarray \
    -p tenon-runtime -p tenon-graph -p tenon-plugin -p tenon-import "${@:2}"
}

# breaks OLD_JSON NEW_JSON: a line `LINT: ITEM` for each break, without its place in the source.
breaks() {
  local report status=0
  report=$(cargo-semver-checks semver-checks --baseline-rustdoc "$1" --current-rustdoc "$2" \
    --release-type minor --color never 2>&1) || status=$?
  ((status == 0)) || grep -q '^--- failure' <<<"$report" || fail "$report"
  awk '/^--- / { lint = $2 == "failure" ? $3 : "" } !NF { listing = 0 }
    listing && lint { sub(/^ +/, ""); print lint, $0 } /^Failed in:/ { listing = 1 }' <<<"$report" |
    sed -E 's/,? (previously )?(in|at) (file )?[^ ]+:[0-9]+$//'
}

# exports JSON: the documented names at the root of a crate, with the source of each `pub use`.
exports() {
  jq -r '.index as $index | $index["\(.root)"].inner.module.items[] | $index["\(.)"] |
    select(.visibility == "public" and (.attrs | tostring | contains("doc(hidden)") | not)) |
    "\(.name // .inner.use.name) \(.inner.use.source // "")"' "$1"
}

# cargo-semver-checks looks at one crate at a time. So the names that a crate re-exports are
# compared here, and what they stand for is checked in the crate that defines it.
all_breaks() {
  local old=target/released/$1/target/doc new=target/doc crate imported
  for crate in tenon tenon_graph tenon_plugin; do
    breaks "$old/$crate.json" "$new/$crate.json" | sed "s/^/$1 $crate /"
    comm -23 <(exports "$old/$crate.json" | cut -d ' ' -f 1 | sort -u) \
      <(exports "$new/$crate.json" | cut -d ' ' -f 1 | sort -u) | sed "s/^/$1 $crate export_missing: /"
  done
  # Of the importer, only the items that `tenon` re-exports are public.
  imported=$(exports "$old/tenon.json" | sed -n 's/.* tenon_import:://p' | grep .)
  breaks "$old/tenon_import.json" "$new/tenon_import.json" |
    { grep -wF "$imported" || true; } | sed "s/^/$1 tenon_import /"
}

# With the command, the dependencies have the features with which they are checked already.
describe . -p tenon-cli
for commit in tests/released/*/commit; do
  release=$(basename "${commit%/*}")
  released_source "$release"
  describe "target/released/$release"
  all_breaks "$release"
done >target/rust-breaks.txt
# A listed break that is not found fails too, so a checker that finds nothing cannot pass.
diff <(grep '^[^#]' tests/released/rust-breaks.txt | sort -u) <(sort -u target/rust-breaks.txt) ||
  fail "mend each break marked >, or accept it as docs/compatibility.md says; remove each line marked <"
