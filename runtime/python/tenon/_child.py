"""The `tenon` command in a child process, which is also where an isolated backend lives.

It is run as a script, without `site`: that starts quickly, and finds the extension module beside
it however the parent found the package.
"""

import signal
import sys
from importlib import import_module

PROGRAM = sys.executable or "python3"
if sys.platform == "win32":
    # An environment's python.exe only launches this one, and the host needs the process itself.
    PROGRAM = getattr(sys, "_base_executable", PROGRAM)
ARGUMENTS = ["-S", __file__]


def restore_signals() -> None:
    """Python's handler would hold an interrupt back until the command has ended."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


if __name__ == "__main__":
    restore_signals()
    # Under PYTHONSAFEPATH a script's folder is not on the path.
    sys.path.append(__file__.removesuffix("_child.py"))
    native = import_module("_native")
    sys.exit(native.command(["tenon", *sys.argv[1:]], [PROGRAM, *ARGUMENTS]))
