# The command, the C library and the plugins for Windows, under wine.
source .ci/ahead/windows.sh
trap 'wineserver -k || true' EXIT
use_wine
tests/windows/run "$CARGO_TARGET_DIR/x86_64-pc-windows-gnu/debug"
