"""Times `Session.run` on a model that does next to nothing, and fails at 10 µs.

The time is that of the whole call, so it bounds what Python adds. ONNX Runtime is timed beside it
if it is installed.
"""

import statistics
import sys
import timeit
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from onnx import TensorProto, helper

import tenon

LIMIT = 10.0
CALLS, ROUNDS = 5000, 21


def negation() -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negation", [x], [y])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def microseconds(session: Any) -> float:
    feed = {"x": np.ones((1, 4), np.float32)}
    np.testing.assert_array_equal(session.run(["y"], feed), [-feed["x"]])
    rounds = timeit.repeat(lambda: session.run(["y"], feed), number=CALLS, repeat=ROUNDS)
    return statistics.median(rounds) / CALLS * 1e6


def main() -> int:
    ours = microseconds(tenon.Session(negation()))
    print(f"Tenon         {ours:5.2f} µs a call")
    if find_spec("onnxruntime"):
        theirs = microseconds(import_module("onnxruntime").InferenceSession(negation()))
        print(f"ONNX Runtime  {theirs:5.2f} µs a call")
    return 0 if ours < LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
