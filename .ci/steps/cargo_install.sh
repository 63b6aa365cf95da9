# Installs the last commit. Cargo takes the checkout's compiled crates for the same ones from git,
# without comparing their files. So they are shared only if they have just been built from it.
source .ci/installed.sh
shared=()
if [[ -z $(git status --porcelain) ]]; then
  cargo build --locked --release -p tenon-cli
  shared=(--target-dir target)
fi
cargo install --git "file://$checkout" tenon-cli --locked --root "$away" "${shared[@]}"
reads_seven built-in "$away/bin/tenon" run
reads_seven built-in "$away/bin/tenon" run --isolate
