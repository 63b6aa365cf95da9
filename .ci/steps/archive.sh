source .ci/installed.sh
unpack_archive
plugin=$prefix/lib/tenon/backends/libtenon_cpuacc_backend.so
reads_seven "$plugin" "$prefix/bin/tenon" run
reads_seven "$plugin" "$prefix/bin/tenon" run --isolate
ln -s "$prefix/bin/tenon" "$away/linked"
reads_seven "$plugin" "$away/linked" run --isolate
needs_stated_glibc "$(uname -m)"

offered=$(bash -c 'source "$1"; COMP_WORDS=(tenon run --backend-p) COMP_CWORD=2
  _tenon tenon --backend-p run; echo "${COMPREPLY[*]}"' - "$prefix/share/bash-completion/completions/tenon")
has_line "$offered" '^--backend-path$'
for file in share/zsh/site-functions/_tenon share/fish/vendor_completions.d/tenon.fish \
  share/doc/tenon/{LICENSE-MIT,LICENSE-APACHE,third-party/INDEX}; do
  [[ -s $prefix/$file ]] || fail "the archive has no $file"
done
python3 .ci/links.py "$prefix"/share/doc/tenon/{,docs/}*.md "$prefix"/share/tenon/example/*.md
# With or without a device to run on, the library must be found.
has_line "$("$prefix/bin/tenon" backends)" "$prefix/lib/tenon/backends/libtenon_gpucl_backend\.so"
has_line "$(nm -D --defined-only "$prefix/lib/libtenon_delegate.so")" ' tflite_plugin_create_delegate$'
has_line "$(nm -D --defined-only "$prefix/lib/libonnxruntime_ep_tenon.so")" ' CreateEpFactories$'
diff <(grep ^ANeuralNetworks "$checkout/tests/released/0.2/nnapi-symbols.txt" | sort) \
  <(nm -D --defined-only --format=just-symbols "$prefix/lib/libneuralnetworks.so" | sort) ||
  fail "libneuralnetworks.so does not export exactly the API"
