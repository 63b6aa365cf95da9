"""Writes TFLite models of several nodes, and runs them in LiteRT with and without the delegate."""

import os
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate
from one_layer import Tensor, describe

ROOT = Path(__file__).parents[3]
LIBRARY = os.environ.get("TENON_DELEGATE", str(ROOT / "target/release/libtenon_delegate.so"))
DIGITS = (ROOT / "tests/examples/digits.tflite").read_bytes()


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-2, 2, shape).astype("float32")


class Writer:
    """A model that is being built. Its methods take and give the indices of tensors."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.subgraphs, self.model.operatorCodes = [], []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.inputs, self.graph.operators = [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", **fields):
        """An axis of -1 is open."""
        zeros = np.zeros([abs(size) for size in shape], dtype)
        index = len(self.graph.tensors)
        self.graph.tensors.append(describe(Tensor(zeros, **fields), f"t{index}"))
        self.graph.tensors[index].shapeSignature = list(shape)
        return index

    def input(self, shape, dtype="float32", **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, data, shape=None):
        data = data if isinstance(data, np.ndarray) else np.array(data, "int32")
        index = self.tensor(shape or data.shape, data.dtype)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        return index

    def node(self, operator, inputs, outputs, table="", **options):
        """Gives the first output. An operator that is no builtin is a custom one."""
        code, node = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), operator
        node.opcodeIndex, node.inputs, node.outputs = len(self.model.operatorCodes), inputs, outputs
        if table:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, table + "Options")
            node.builtinOptions = getattr(schema, table + "OptionsT")(**options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(node)
        return outputs[0]

    def finish(self, *outputs):
        """Ends the subgraph, and gives the model so far."""
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def plain(model, kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
    return Interpreter(model_content=model, experimental_op_resolver_type=kernels)


def delegated(model, options=None):
    """Without XNNPACK, so that each delegated node is Tenon's."""
    return Interpreter(
        model_content=model,
        experimental_delegates=[load_delegate(LIBRARY, options)],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )


def operators(interpreter):
    """What LiteRT itself says that it runs, sorted: our kernels and the nodes that it kept."""
    nodes = interpreter._get_ops_details()
    # Replaced nodes stay in the list, before the kernels that took over their outputs.
    writers = {tensor: node for node in nodes for tensor in node["outputs"]}
    pending = [detail["index"] for detail in interpreter.get_output_details()]
    live = {}
    while pending:
        node = writers.get(pending.pop())
        if node and node["index"] not in live:
            live[node["index"]] = node["op_name"]
            pending.extend(node["inputs"])
    return sorted(live.values())


def run(interpreter, *arrays):
    """Resizes the inputs as needed."""
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_agree(ours, theirs, *arrays, tolerance=1e-4):
    for found, expected in zip(run(ours, *arrays), run(theirs, *arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=tolerance, strict=True)
