# Real applications with no ONNX Runtime, on the wheel that the step `python` has built.
applications=runtime/python/tests/applications
environment stand_in --no-deps --reinstall-package tenon-runtime \
  -r $applications/requirements.txt target/wheels/tenon_runtime-*.whl
target/venv/stand_in/bin/python $applications/check.py
