# The dependencies run as docs/architecture.md draws them.

# The workspace's crates that each may use, by its folder. Tests may use any.
declare -A may_use=(
  [plugin-api/abi]=''
  [plugin-api/graph]=''
  [plugin-api/sdk]='abi graph'
  [plugins/cpu-ref]='plugin'
  [plugins/cpu-acc]='plugin'
  [plugins/cpu-acc/cdylib]='plugin cpu-acc'
  [plugins/opencl]='plugin'
  [runtime/import]='graph'
  [runtime/core]='abi graph plugin import cpu-ref cpu-acc'
  [runtime/conformance]='runtime'
  [runtime/cli]='runtime conformance'
  [runtime/c]='runtime'
  [runtime/python]='runtime cli delegate'
  [runtime/delegate]='runtime import'
  [runtime/nnapi]='runtime import'
  [runtime/onnxruntime]='runtime import'
)
edges=$(cargo metadata --no-deps --format-version 1 | jq -r '.workspace_root as $root | .packages[] |
  (.manifest_path | ltrimstr($root + "/") | rtrimstr("/Cargo.toml")) as $folder |
  .dependencies[] | select(.path and .kind != "dev") | "\($folder) \(.name) \(.req)"')
while read -r folder crate version; do
  [[ $folder != tests* ]] || continue
  [[ " ${may_use[$folder]-} " == *" ${crate#tenon-} "* ]] || fail "$folder may not depend on $crate"
  [[ $version == =* ]] || fail "$folder must pin $crate exactly, as they share hidden items"
done <<<"$edges"

python3 .ci/modules.py runtime/core/src

! grep -rnE '__private|tenon_abi' plugins runtime/{conformance,cli,c,python,delegate,nnapi,onnxruntime}/src --include='*.rs' ||
  fail "only the runtime's core may use the SDK's hidden items"
