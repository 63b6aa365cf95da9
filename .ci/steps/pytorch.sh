# PyTorch's own NNAPI client, against its eager results.
[[ -d target/conda/pytorch ]] || installing micromamba create -qy -p "$PWD/target/conda/pytorch" \
  -c conda-forge 'pytorch=2.13.0=*cpu*' torchvision pytest
cargo build --locked --package=tenon-{nnapi,cli,runtime,tests} --lib --test api
LD_LIBRARY_PATH=$PWD/target/debug \
  target/conda/pytorch/bin/pytest -q -p no:cacheprovider runtime/nnapi/tests/test_pytorch.py
