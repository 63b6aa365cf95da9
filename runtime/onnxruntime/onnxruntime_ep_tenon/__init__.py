"""Tenon as a plugin execution provider of ONNX Runtime.

onnxruntime.register_execution_provider_library("tenon", onnxruntime_ep_tenon.get_library_path())
session = onnxruntime.InferenceSession("model.onnx", providers=onnxruntime_ep_tenon.get_ep_names())
"""

import ctypes
import os
import sys
from collections.abc import Sequence

from . import _vendors

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]

_LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libonnxruntime_ep_tenon.so")
# Hosts an isolated backend. Python's handler would hold an interrupt back until the helper ends.
_HELPER = """import ctypes, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
ctypes.CDLL(sys.argv[1]).tenon_onnxruntime_helper_main()
"""


def get_library_path() -> str:
    """The library to register with ONNX Runtime.

    The call also tells the library where vendors' wheels have their backends.
    """
    folders, broken = _vendors.folders()
    _vendors.warn(broken)
    helper = [sys.executable or "python3", "-I", "-S", "-c", _HELPER, _LIBRARY]
    ctypes.CDLL(_LIBRARY).tenon_onnxruntime_set_environment(_c_list(folders), _c_list(helper))
    return _LIBRARY


def get_ep_name() -> str:
    """The name by which a session asks for the provider."""
    return "TenonExecutionProvider"


def get_ep_names() -> list[str]:
    """The providers that the library holds."""
    return [get_ep_name()]


def _c_list(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)
