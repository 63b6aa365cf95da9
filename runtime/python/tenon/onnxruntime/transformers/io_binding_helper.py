"""Turns the type of a `NodeArg`, such as "tensor(float)", into another library's."""

from importlib import import_module
from typing import Any

import numpy as np

from ..._arrays import dtype_of
from ..._ports import data_type_of


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        scalar: type[np.generic] = dtype_of(data_type_of(ort_type)).type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), data_type_of(ort_type))
