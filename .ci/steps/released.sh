# What was written against each release still works. docs/compatibility.md lists the baselines;
# `cargo test` has tried the C plugin and the stored files.
source .ci/installed.sh
[[ -f target/release/libtenon.so ]] || fail "this reuses what the step archive builds; run it first"

sha256sum --quiet --strict --check tests/released/SHA256SUMS || fail "a frozen file has changed"
diff <(cut -c 67- tests/released/SHA256SUMS | sort) \
  <(git ls-files 'tests/released/*/*' plugin-api/abi/released | sort) ||
  fail "tests/released/SHA256SUMS must list each frozen file"

cargo build --locked --features tenon-tests/released --example=released_{client,client_0_2,backend}
mkdir -m 755 "$away"/{plugins,rust}
install -m 644 target/debug/examples/libreleased_backend.so "$away/plugins"
cp target/release/libtenon.so "$away/libtenon.so.1"
cd tests/released/0.1
cc -std=c11 -shared -fPIC c-plugin/plugin.c -o "$away/plugins/level1_backend.so"
"$checkout/target/debug/examples/released_client" "$away/plugins" "$away/rust"

cd ../0.2
"$checkout/target/debug/examples/released_client_0_2" "$away/rust"

# The plugins' sources still compile with today's headers.
headers=$checkout/plugin-api/abi/include
for plugin in "$checkout"/tests/released/*/c-plugin; do
  scratch=$(mktemp -d -p "$away")
  cp "$plugin"/* "$scratch" && cp "$headers"/*.h "$scratch"
  cc -std=c11 -Wall -Werror -fsyntax-only "$scratch/plugin.c"
done
c++ -std=c++17 -Wall -Werror -shared -fPIC -pthread -I "$headers" cpp-plugin/*.cpp -o "$away/npu_backend.so"
"$checkout/target/release/tenon" check "$away/npu_backend.so" --only FullyConnected:qint8 --effort 0.1

# Its own headers stand for a program that was built then, and today's for one that is rebuilt.
for client in "$checkout"/tests/released/*/c-client/client.*; do
  cd "${client%/c-client/*}"
  compile=(cc -std=c99)
  [[ $client == *.c ]] || compile=(c++ -std=c++17)
  scratch=$(mktemp -d -p "$away")
  cp "$client" "$checkout"/runtime/c/include/* "$scratch"
  for source in "$client" "$scratch/${client##*/}"; do
    "${compile[@]}" -Wall -Werror "$source" "$away/libtenon.so.1" -Wl,-rpath,"$away" -o "$away/client"
    "$away/client" "$away/plugins" "$checkout/target/release/tenon" "$scratch"
  done
done
