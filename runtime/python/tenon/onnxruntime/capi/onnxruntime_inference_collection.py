"""What ONNX Runtime defines in Python."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]

# Programs name this base class in their annotations.
Session = InferenceSession
