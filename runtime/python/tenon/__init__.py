"""Runs TFLite and ONNX models on backends that are plugins.

session = tenon.Session("model.onnx")
outputs = session.run(None, {session.get_inputs()[0].name: array})
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import BackendError, CacheFull, Error, InvalidArgument, ModelError, StateLost
from ._native import VERSION as __version__

# The `tenon` command starts through this file, and should not wait for NumPy.
_HOMES = {
    "Backend": "_discovery",
    "Discovery": "_discovery",
    "Layer": "_reports",
    "ModelMetadata": "_metadata",
    "NodeArg": "_ports",
    "ProfileEvent": "_reports",
    "Quantization": "_ports",
    "Session": "_session",
    "Skipped": "_discovery",
    "discover": "_discovery",
    "get_delegate_path": "_delegate",
}

if TYPE_CHECKING:
    from ._delegate import get_delegate_path
    from ._discovery import Backend, Discovery, Skipped, discover
    from ._metadata import ModelMetadata
    from ._ports import NodeArg, Quantization
    from ._reports import Layer, ProfileEvent
    from ._session import Session
else:

    def __getattr__(name: str) -> object:
        if name == "onnxruntime":
            return import_module("tenon.onnxruntime")
        if name not in _HOMES:
            raise AttributeError(f"module 'tenon' has no attribute {name!r}")
        return getattr(import_module(f"tenon.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Backend",
    "BackendError",
    "CacheFull",
    "Discovery",
    "Error",
    "InvalidArgument",
    "Layer",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "ProfileEvent",
    "Quantization",
    "Session",
    "Skipped",
    "StateLost",
    "__version__",
    "discover",
    "get_delegate_path",
]
