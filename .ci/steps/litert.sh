cargo build --locked --release
environment litert -r tests/litert/requirements.txt
target/venv/litert/bin/python tests/litert/compare.py target/release/tenon
