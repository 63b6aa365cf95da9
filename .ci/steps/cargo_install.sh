# Installs the last commit. Cargo takes the checkout's compiled crates for the same ones from git,
# without comparing their files, so it may share them only if nothing has changed since the commit.
source .ci/installed.sh
shared=()
if [[ -z $(git status --porcelain) ]]; then
  cargo build --locked --release
  shared=(--target-dir target)
fi
cargo install --git "file://$checkout" tenon-cli --locked --root "$away" "${shared[@]}"
reads_seven built-in "$away/bin/tenon" run
reads_seven built-in "$away/bin/tenon" run --isolate
