# The wheel, and the last commit from its git URL. Both builds reuse the crates in target/release.
source .ci/installed.sh
environment python -r runtime/python/tests/requirements.txt
bin=$PWD/target/venv/python/bin
export CARGO_TARGET_DIR=$PWD/target

# install_and_try REQUIREMENT
install_and_try() {
  "$bin/pip" uninstall -qy tenon-runtime
  "$bin/pip" install -q --no-cache-dir "$1"
  cmp target/release/libtenon_python.so "$bin"/../lib/*/site-packages/tenon/_native.abi3.so ||
    fail "the wheel's module is not the release build"
  reads_seven built-in "$bin/tenon" run
  shown=$(cd "$away" && "$bin/python" "$checkout/runtime/python/examples/classify.py")
  has_line "$shown" '^digit: 7$'
  has_line "$shown" '^fell back: \[\]$'
}

# Later steps install this wheel too.
rm -f target/wheels/tenon_runtime-*.whl
"$bin/pip" wheel -q --no-deps -w target/wheels .
install_and_try target/wheels/tenon_runtime-*-abi3-*.whl

# make-wheels needs every function to be in glibc 2.17. These are, though they have later versions.
old='dl(error|open|sym)|(exp|log)2?f?|powf?|[fl]?stat64'
old+='|pthread_(attr_.*|create|detach|getattr_np|join|key_.*|setname_np|setspecific)'
! nm -D --undefined-only target/release/lib{tenon_python,onnxruntime_ep_tenon}.so |
  grep -E ' U .*@GLIBC_2\.(1[89]|[2-9][0-9])' | grep -vE " U ($old)@" ||
  fail "glibc 2.17 may lack those functions; run ./make-wheels, and if it passes, list them here"

"$bin/pytest" -q runtime/python
for client in tests/released/*/python/*.py; do
  "$bin/python" "$client"
done

# Cargo goes by the times of files, so pip's clone is backdated to count as compiled.
mkdir "$away/hooks"
printf '#!/bin/sh\nfind * -exec touch -h -t 200001010000 {} +\n' >"$away/hooks/post-checkout"
chmod +x "$away/hooks/post-checkout"
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=$away/hooks
install_and_try "git+file://$checkout"
