"""Small ONNX models, as bytes."""

from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[3]
DIGITS = ROOT / "tests/examples/digits.tflite"


def port(name, shape, dtype="float32"):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def model(nodes, inputs, outputs, weights=()):
    """Each node is an operator, the names of its inputs and the name of its output."""
    nodes = [helper.make_node(kind, reads, [name], name) for kind, reads, name in nodes]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def identity(dtype="float32", shape=None):
    return model([("Identity", ["x"], "y")], [port("x", shape, dtype)], [port("y", shape, dtype)])


def product(weights):
    """Its input has no shape, so it is planned in its first run."""
    constant = numpy_helper.from_array(weights, "w")
    return model([("MatMul", ["x", "w"], "y")], [port("x", None)], [port("y", None)], [constant])


ARITHMETIC = model(
    [("Add", ["x", "y"], "sum"), ("Neg", ["x"], "negated")],
    [port("x", ["batch", None, 2]), port("y", [])],
    [port("sum", ["batch", None, 2]), port("negated", ["batch", None, 2])],
)
ADDITION = model([("Add", ["x", "y"], "z")], [port("x", [4]), port("y", [4])], [port("z", [4])])
FOUR = np.arange(4, dtype="float32")
FEED = {"x": FOUR, "y": FOUR}

TELL_ADDRESSES, WAIT, FAIL, CRASH, TELL_PROCESS = range(-1, -6, -1)


def order(*words):
    """A feed of ADDITION that gives probe.c an order."""
    return FEED | {"x": np.array([*words, 0, 0, 0][:4], "float32")}
