"""A model's inputs and outputs, and the arrays that fit them."""

import functools
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, InvalidArgument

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


def describe(port: "_Port") -> NodeArg:
    name, data_type, shape, quantization = port
    try:
        dtype = dtype_of(data_type)
    except Error:
        dtype = None
    return NodeArg(
        name,
        f"tensor({_ONNX_NAMES.get(data_type, data_type)})",
        shape or [],
        dtype,
        None if quantization is None else Quantization(*quantization),
    )


@functools.cache
def dtype_of(data_type: str) -> np.dtype[Any]:
    if data_type in ("int4", "uint4"):
        raise Error(f"NumPy cannot hold packed tensors of {data_type}")
    if data_type != "bfloat16":
        return np.dtype(data_type)
    try:
        dtype: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise Error("tensors of bfloat16 need the package ml_dtypes") from None
    return dtype


def conform(value: ArrayLike, name: str, data_type: str) -> NDArray[Any]:
    """`value` as a dense, aligned array. Only Python's own numbers change their type."""
    dtype = dtype_of(data_type)
    try:
        array = np.asarray(value)
        if isinstance(value, list | tuple | int | float) and _holds(dtype, array):
            return np.array(value, dtype, order="C")
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"the input `{name}` is no array of {dtype}: {error}") from None
    if array.dtype.newbyteorder("=") != dtype:
        found = array.dtype if array.dtype.kind != "O" else type(value).__name__
        raise InvalidArgument(f"the input `{name}` must hold {dtype}, but is given {found}")
    return np.require(array, dtype, ["C", "A"])


def _holds(dtype: np.dtype[Any], numbers: NDArray[Any]) -> bool:
    """Whether `dtype` takes these without cutting off a fraction or wrapping around."""
    if numbers.size == 0 or numbers.dtype.kind == "b":
        return True
    if dtype.kind in "iu" and numbers.dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if int(numbers.min()) < limits.min or int(numbers.max()) > limits.max:
            raise OverflowError("a number is out of range")
        return True
    return dtype.kind not in "biu" and numbers.dtype.kind in "iuf"
