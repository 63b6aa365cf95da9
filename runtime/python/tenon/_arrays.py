"""Fits a value to an input, where that leaves no doubt about what it means."""

import functools
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, InvalidArgument


@functools.cache
def dtype_of(data_type: str) -> np.dtype[Any]:
    if data_type in ("int2", "uint2", "int4", "uint4"):
        raise Error(f"NumPy cannot hold packed tensors of {data_type}")
    if data_type != "bfloat16":
        return np.dtype(data_type)
    try:
        dtype: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise Error("tensors of bfloat16 need the package ml_dtypes") from None
    return dtype


def conform(value: ArrayLike, name: str, data_type: str) -> NDArray[Any]:
    """`value` as a dense, aligned array of the input's type."""
    dtype = dtype_of(data_type)
    if type(value) is np.ndarray and value.dtype is dtype:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    subject = f"the input `{repr(name)[1:-1]}`"
    if isinstance(value, np.ma.MaskedArray) and np.ma.getmaskarray(value).any():
        raise InvalidArgument(f"{subject} has masked elements; fill them first")
    try:
        array = np.asarray(value)
        if array.dtype.newbyteorder("=") == dtype:
            return np.require(array, dtype, ["C", "A"])
        if _converts(array, dtype, isinstance(value, list | tuple | int | float)):
            return _convert(array, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"{subject} is no array of {dtype}: {error}") from None
    found = array.dtype if array.dtype.kind != "O" else type(value).__name__
    raise InvalidArgument(f"{subject} must hold {dtype}, but is given {found}")


def with_batch(array: NDArray[Any], shape: list[int | str | None] | None) -> NDArray[Any]:
    """`array`, with a leading axis of 1 if that is all that keeps it from having `shape`."""
    if shape is None or array.ndim + 1 != len(shape):
        return array
    sizes = zip((1, *array.shape), shape, strict=True)
    fits = all(size == axis for size, axis in sizes if isinstance(axis, int))
    return array[np.newaxis] if fits else array


def _is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def _converts(array: NDArray[Any], dtype: np.dtype[Any], is_python: bool) -> bool:
    """Python's numbers and NumPy's default types are nobody's choice. Bytes for floats are more
    likely a picture that nobody has scaled."""
    kind = array.dtype.kind
    if is_python and (array.size == 0 or kind == "b"):
        return True
    if dtype.kind in "iu":
        return kind in "iu" if is_python else array.dtype.name in ("int32", "int64")
    return _is_float(dtype) and (_is_float(array.dtype) or (is_python and kind in "iu"))


def _convert(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        converted = array.astype(dtype, order="C")
    if _is_float(dtype):
        overflows = bool((np.isinf(converted) & np.isfinite(array)).any())
    elif dtype.kind in "iu" and array.size > 0:
        limits = np.iinfo(dtype)
        overflows = int(array.min()) < limits.min or int(array.max()) > limits.max
    else:
        overflows = False
    if overflows:
        raise OverflowError("a number is out of range")
    return converted
