# With nothing but a copy of the command, outside the checkout: each new backend as its README
# says, and then the tutorial.
checkout=$PWD
[[ -x target/release/tenon ]] || fail "the example step builds the command; run it first"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -D target/release/tenon "$work/bin/tenon"
export PATH=$work/bin:$PATH
# Both Rust backends use the same crates, which are so compiled once.
export CARGO_BUILD_BUILD_DIR=${CARGO_BUILD_BUILD_DIR:-$work/build}
cd "$work"

for language in c rust; do
  tenon new "first-$language" --lang "$language"
  (cd "first-$language" && python3 "$checkout/.ci/follow.py" README.md)
  [[ -z $(find "first-$language" -type l) ]] || fail "the new $language backend holds a link"
  ! grep -rlF "$checkout/" "first-$language" ||
    fail "the new $language backend holds a path to the checkout"
done

TENON_SOURCE=$checkout python3 "$checkout/.ci/follow.py" "$checkout/docs/tutorial.md"

# docs/abi.md names every type, constant and function of the header, up to the data types.
cd "$checkout"
names=$(sed '/define TENON_DATA_TYPE_/,$d; /^ *\/\//d; /TENON_PLUGIN_H/d' plugin-api/abi/include/tenon_plugin.h |
  grep -oP '\b(TENON_\w+|Tenon\w+)|(?<=\(\*)\w+' | sort -u)
for name in $names; do
  grep -qF "\`$name\`" docs/abi.md || fail "docs/abi.md lacks $name"
done
