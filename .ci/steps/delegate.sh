# With the command, the delegate has the features of the crates that are compiled already.
source .ci/installed.sh
cargo build --locked --release -p tenon-cli -p tenon-delegate
environment python -r runtime/python/tests/requirements.txt
target/venv/python/bin/pytest -q runtime/delegate
example=(runtime/delegate/examples/classify.py target/release/libtenon_delegate.so)
shown=$(target/venv/python/bin/python "${example[@]}" 2>&1)
has_line "$shown" 'delegated 7 of 7 nodes'
has_line "$shown" '^digit: 7$'
