# The C++ SDK's tests. Then, with nothing but a copy of the command, outside the checkout: each new
# backend and its wheel as its README says, and then the tutorial.
debian cmake g++
checkout=$PWD
[[ -x target/release/tenon ]] || fail "the example step builds the command; run it first"
cargo test --locked --test abi -- --ignored cpp_sdk
environment wheel hatchling==1.33.0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -D target/release/tenon "$work/bin/tenon"
# Despite its name, 0 has pip use the environment's hatchling rather than fetch one for each wheel.
export PATH=$work/bin:$checkout/target/venv/wheel/bin:$PATH PIP_NO_BUILD_ISOLATION=0
export CXXFLAGS=-Werror
# Both Rust backends use the same crates, which are so compiled once.
export CARGO_BUILD_BUILD_DIR=${CARGO_BUILD_BUILD_DIR:-$work/build}
cd "$work"

for flag in --lang={c,cpp,rust} --template=accelerator; do
  kind=${flag#*=}
  tenon new "first-$kind" "$flag" --wheel
  (cd "first-$kind" && python3 "$checkout/.ci/follow.py" README.md)
  [[ -z $(find "first-$kind" -type l) ]] || fail "the new $kind backend holds a link"
  # CMake notes the PATH's programs, which include the environment's.
  ! grep -rlF --exclude-dir=CMakeFiles "$checkout/" "first-$kind" ||
    fail "the new $kind backend holds a path to the checkout"
  pip install -q --no-deps --target site "first-$kind/dist/"*-py3-none-linux_*.whl
  tenon backends --json --backend-path "site/tenon_first$kind" |
    jq -e --arg id "First${kind^}" 'any(.backends[]; .id == $id)' >/dev/null ||
    fail "the wheel of the new $kind backend lacks its library"
done

TENON_SOURCE=$checkout python3 "$checkout/.ci/follow.py" "$checkout/docs/tutorial.md"

# docs/abi.md names every type, constant and function of the header, up to the data types.
cd "$checkout"
names=$(sed '/define TENON_DATA_TYPE_/,$d; /^ *\/\//d; /TENON_PLUGIN_H/d' plugin-api/abi/include/tenon_plugin.h |
  grep -oP '\b(TENON_\w+|Tenon\w+)|(?<=\(\*)\w+' | sort -u)
for name in $names; do
  grep -qF "\`$name\`" docs/abi.md || fail "docs/abi.md lacks $name"
done
