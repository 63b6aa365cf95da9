# Installs the last commit. A git source shares no compiled crate of ours with the checkout, so this
# takes the quicker profile; `example` has built the same command for release.
source .ci/installed.sh
cargo install --git "file://$checkout" tenon-cli --locked --debug --root "$away" --target-dir target
reads_seven built-in "$away/bin/tenon" run
reads_seven built-in "$away/bin/tenon" run --isolate
