"""The `tenon` command, which here also sees the backends of vendors' wheels."""

import os
import sys

from . import _child, _native, _vendors


def main() -> int:
    _child.restore_signals()
    folders, broken = _vendors.folders()
    _vendors.warn(broken)
    if folders:
        own = os.environ.get("TENON_BACKEND_PATH")
        os.environ["TENON_BACKEND_PATH"] = os.pathsep.join([own, *folders] if own else folders)
    return _native.command(["tenon", *sys.argv[1:]], [_child.PROGRAM, *_child.ARGUMENTS])


if __name__ == "__main__":
    sys.exit(main())
