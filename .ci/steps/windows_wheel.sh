# The wheel for Windows, in an environment of conda-forge's Python for Windows, under wine.
trap 'wineserver -k || true' EXIT
use_wine
use_std_from_source
wheel=$(./make-wheels --target x86_64-pc-windows-gnu)
conda windows-python --platform win-64 python=3.11 libexpat libffi libzlib ucrt vc14_runtime

python=$PWD/target/conda/windows-python venv=$PWD/target/venv/windows
rm -rf "$venv"
export WINEPATH="Z:$python/Library/bin"
# Under wine, Python does not start if its output is a file.
wine "$python/python.exe" -m venv --without-pip "Z:$venv" 2>&1 </dev/null | cat
# Later releases of NumPy call functions of the C library that wine 8 lacks.
python3 -m pip install -q --platform win_amd64 --python-version 3.11 --only-binary :all: \
  --target "$venv/Lib/site-packages" "$wheel" numpy==1.26.4
wine "$venv/Scripts/python.exe" tests/wheels/check.py session isolation command 2>&1 </dev/null | cat
