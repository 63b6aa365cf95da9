"""The LiteRT delegate that the wheel carries."""

from . import _native


def get_delegate_path() -> str:
    """The library to give to LiteRT's `load_delegate`.

    It is the extension module, which also exports the delegate's entry points. So it loads only
    in a Python process.
    """
    return _native.__file__
