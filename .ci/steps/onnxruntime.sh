# The provider's wheel, in ONNX Runtime's own. Its build reuses the crates in target/release.
environment onnxruntime -r runtime/onnxruntime/tests/requirements.txt
bin=$PWD/target/venv/onnxruntime/bin
CARGO_TARGET_DIR=$PWD/target "$bin/pip" install -q --no-cache-dir --force-reinstall ./runtime/onnxruntime
"$bin/pytest" -q runtime/onnxruntime
