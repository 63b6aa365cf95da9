"""Writes the trained network as a TFLite file, in float32, with an open batch and metadata."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from metadata import describe, pack_labels
from network import CONVOLUTIONS, Weights
from numpy.typing import NDArray


def to_tflite(weights: Weights, labels: str) -> bytes:
    graph = Graph()

    def parameters(name: str) -> list[int]:
        keys = {f"{name}/weights": name, f"{name}/bias": f"{name}/bias"}
        return [graph.constant(title, weights[key].astype("<f4")) for title, key in keys.items()]

    side = 8
    x = picture = graph.activation("picture", [side, side, 1])
    relu = schema.ActivationFunctionType.RELU
    for index, name in enumerate(CONVOLUTIONS, 1):
        channels = len(weights[name])
        output = graph.activation(name, [side, side, channels])
        options = schema.Conv2DOptionsT(strideW=1, strideH=1, fusedActivationFunction=relu)
        x = graph.operator("CONV_2D", options, [x, *parameters(name)], output)
        side //= 2
        output = graph.activation(f"pool{index}", [side, side, channels])
        options = schema.Pool2DOptionsT(strideW=2, strideH=2, filterWidth=2, filterHeight=2)
        x = graph.operator("MAX_POOL_2D", options, [x], output)

    classes, features = weights["dense"].shape
    shape = graph.constant("features/shape", np.array([-1, features], "<i4"))
    output = graph.activation("features", [features])
    x = graph.operator("RESHAPE", schema.ReshapeOptionsT(), [x, shape], output)
    output = graph.activation("logits", [classes])
    options = schema.FullyConnectedOptionsT()
    x = graph.operator("FULLY_CONNECTED", options, [x, *parameters("dense")], output)
    output = graph.activation("scores", [classes])
    x = graph.operator("SOFTMAX", schema.SoftmaxOptionsT(beta=1.0), [x], output)
    return pack_labels(graph.finish(picture, x, describe(mean=0, std=255)), labels)


class Graph:
    """Collects one subgraph's tensors and operators."""

    def __init__(self) -> None:
        self.buffers = [schema.BufferT()]
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[int] = []

    def activation(self, name: str, item_shape: list[int]) -> int:
        tensor = schema.TensorT(name=name, shape=[1, *item_shape], shapeSignature=[-1, *item_shape])
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, name: str, value: NDArray[Any]) -> int:
        kind = getattr(schema.TensorType, value.dtype.name.upper())
        tensor = schema.TensorT(name=name, shape=value.shape, type=kind, buffer=len(self.buffers))
        self.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def operator(self, name: str, options: Any, inputs: list[int], output: int) -> int:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self.codes:
            self.codes.append(code)
        operator = schema.OperatorT(
            opcodeIndex=self.codes.index(code),
            inputs=inputs,
            outputs=[output],
            builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__[:-1]),
            builtinOptions=options,
        )
        self.operators.append(operator)
        return output

    def finish(self, source: int, result: int, metadata: bytes) -> bytes:
        subgraph = schema.SubGraphT(
            tensors=self.tensors, inputs=[source], outputs=[result], operators=self.operators
        )
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=c, builtinCode=c) for c in self.codes]
        model = schema.ModelT(
            version=3, operatorCodes=codes, subgraphs=[subgraph], buffers=self.buffers
        )
        model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(self.buffers))]
        model.buffers.append(schema.BufferT(data=np.frombuffer(metadata, np.uint8)))
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
