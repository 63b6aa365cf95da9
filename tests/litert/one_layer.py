"""Describes a model of one TFLite operator, and writes it as a FlatBuffer."""

from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray


@dataclass
class Tensor:
    """An operand. An output's data only gives its shape and type."""

    data: NDArray[Any]
    scales: list[float] = field(default_factory=list)
    zero_point: int = 0
    axis: int = 0
    constant: bool = False
    variable: bool = False


@dataclass
class Model:
    """An operator with its operands. An absent optional input is None."""

    operator: str
    inputs: list[Tensor | None]
    output: Tensor
    options_table: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    intermediates: list[Tensor] = field(default_factory=list)
    tolerance: float = 0.0

    def fed(self) -> list[Tensor]:
        """The inputs that a run is given."""
        return [x for x in self.inputs if x and not (x.constant or x.variable)]

    def serialize(self) -> bytes:
        model = schema.ModelT()
        model.version = 3
        model.buffers = [schema.BufferT()]
        graph = schema.SubGraphT()
        graph.tensors, graph.inputs = [], []
        model.subgraphs = [graph]

        def add(tensor: Tensor | None) -> int:
            if tensor is None:
                return -1
            index = len(graph.tensors)
            graph.tensors.append(describe(tensor, f"t{index}"))
            if tensor.constant:
                graph.tensors[index].buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
            if any(tensor is x for x in self.fed()):
                graph.inputs.append(index)
            return index

        operator = schema.OperatorT()
        operator.inputs = [add(x) for x in self.inputs]
        operator.outputs = graph.outputs = [add(self.output)]
        operator.intermediates = [add(x) for x in self.intermediates]
        if self.options_table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, self.options_table)
            operator.builtinOptions = getattr(schema, self.options_table + "T")()
            for name, value in self.options.items():
                if not hasattr(operator.builtinOptions, name):
                    raise KeyError(f"{self.options_table} has no field {name}")
                setattr(operator.builtinOptions, name, value)
        graph.operators = [operator]

        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, self.operator)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        model.operatorCodes = [code]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def describe(tensor: Tensor, name: str) -> Any:
    described = schema.TensorT()
    described.name = name
    described.shape = list(tensor.data.shape)
    described.type = getattr(schema.TensorType, tensor.data.dtype.name.upper())
    described.isVariable = tensor.variable
    if tensor.scales:
        described.quantization = schema.QuantizationParametersT()
        described.quantization.scale = tensor.scales
        described.quantization.zeroPoint = [tensor.zero_point] * len(tensor.scales)
        described.quantization.quantizedDimension = tensor.axis
    return described
