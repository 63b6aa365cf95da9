"""A model's inputs and outputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import dtype_of
from ._errors import Error

if TYPE_CHECKING:
    from ._native import _Port

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, for the whole tensor unless there is an axis."""

    scales: list[float]
    zero_points: list[int]
    axis: int | None
    block_size: int | None


@dataclass(frozen=True)
class NodeArg:
    """An input or output, with `name`, `type` and `shape` as in ONNX Runtime.

    An open axis is its name or `None`. `dtype` is `None` where NumPy lacks the type.
    """

    name: str
    type: str
    shape: list[int | str | None]
    dtype: np.dtype[Any] | None
    quantization: Quantization | None


def onnx_type(data_type: str) -> str:
    """ONNX's name for tensors of a type that Tenon and NumPy call `data_type`."""
    return f"tensor({_ONNX_NAMES.get(data_type, data_type)})"


def data_type_of(tensor_type: str) -> str:
    """The reverse of `onnx_type`."""
    name = tensor_type.removeprefix("tensor(").removesuffix(")")
    return next((own for own, onnx in _ONNX_NAMES.items() if onnx == name), name)


def describe(port: "_Port") -> NodeArg:
    name, data_type, shape, quantization = port
    try:
        dtype = dtype_of(data_type)
    except Error:
        dtype = None
    return NodeArg(
        name,
        onnx_type(data_type),
        shape or [],
        dtype,
        None if quantization is None else Quantization(*quantization),
    )
