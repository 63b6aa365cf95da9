"""ONNX Runtime's tensor, which here is always a NumPy array."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._arrays import dtype_of
from .._ports import onnx_type

# A NumPy type, or ONNX's number for one.
ElementType: TypeAlias = DTypeLike | int

_ONNX_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for name, number in _ONNX_NUMBERS.items():
        if number == element_type:
            return dtype_of(name)
    raise RuntimeError(f"tensors of ONNX's element type {element_type} cannot be passed")


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"tensors must be on the device 'cpu', not {device_type!r}")


def view_memory(
    device_type: str, element_type: ElementType, shape: Sequence[int], address: int
) -> NDArray[Any]:
    """An array over memory that the caller keeps alive."""
    _check_device(device_type)
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError(f"a tensor of the shape {list(shape)} cannot have a null pointer")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


class OrtValue:
    """A tensor on the CPU. It shares the memory of a contiguous array that it is made from."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _check_device(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        """Takes the bits of the array's elements as another type of the same size."""
        dtype = _dtype(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise RuntimeError(f"elements of {array.dtype} cannot be taken as {dtype}")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> Self:
        return cls(np.from_dlpack(tensor))

    def numpy(self) -> NDArray[Any]:
        return self._array.view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        new, own = np.asarray(data), self._array
        if (new.size, new.dtype) != (own.size, own.dtype):
            raise RuntimeError(
                f"the value holds {own.size} of {own.dtype}, but is given {new.size} of {new.dtype}"
            )
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return onnx_type(self._array.dtype.name)

    def element_type(self) -> int:
        return _ONNX_NUMBERS[self._array.dtype.name]

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._array.astype(dtype or self._array.dtype, copy=bool(copy))

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._array.__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
