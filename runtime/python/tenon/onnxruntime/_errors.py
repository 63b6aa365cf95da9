"""ONNX Runtime's exceptions, which programs catch by name. Each is also a `tenon.Error`."""

from .. import _errors
from .._errors import Error

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]

# It is a `ValueError`, which is what ONNX Runtime raises for a missing input.
InvalidArgument = _errors.InvalidArgument


class Fail(Error):
    """Loading or running failed, for a reason that has no class of its own."""


class NoSuchFile(Error, FileNotFoundError):
    """The model's file is missing."""


class InvalidProtobuf(Error):
    """The file is damaged, or is no model."""


class InvalidGraph(Error):
    """The model breaks the rules of ONNX."""


class NotImplemented(Error, NotImplementedError):
    """Tenon lacks something that the model or a setting needs."""


class ModelRefused(InvalidProtobuf, InvalidGraph, NotImplemented, Fail, _errors.ModelError):
    """Tenon has one error for a model that it cannot load, where ONNX Runtime has these four."""


class EPFail(Error):
    """Never raised."""


class EngineError(Error):
    """Never raised."""


class NoModel(Error):
    """Never raised."""


class NotFound(Error):
    """Never raised."""


class RuntimeException(Error):
    """Never raised."""
