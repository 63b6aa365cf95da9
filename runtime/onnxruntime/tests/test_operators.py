"""ONNX's own operator suite, with every node on Tenon."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from rig import WHOLE, plain, session

NUMBERS = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bBhHiIlLefd"}
# Their expected values come from one particular random generator.
RANDOM = ("bernoulli", "training_dropout")


def verdict(make_session, case):
    given, wanted = (
        [
            onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else np.asarray(it)
            for it in part
        ]
        for part in case.data_sets[0]
    )
    try:
        engine = make_session(case.model.SerializeToString())
        got = engine.run(
            None, {it.name: x for it, x in zip(engine.get_inputs(), given, strict=True)}
        )
    except Exception:  # ONNX Runtime's errors have no narrower base.
        return "refused"
    return "right" if all(is_close(*pair) for pair in zip(got, wanted, strict=True)) else "wrong"


def is_close(got, wanted):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    relative, absolute = (5e-3, 1e-3) if wanted.dtype == np.float16 else (1e-3, 1e-5)
    return np.allclose(got, wanted, relative, absolute, equal_nan=True)


def test_nothing_is_wrong_and_little_is_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    names = {"right": [], "wrong": [], "refused": []}
    for case in cases:
        ports = [*case.model.graph.input, *case.model.graph.output]
        is_plain = all(port.type.tensor_type.elem_type in NUMBERS for port in ports)
        if is_plain and not any(word in case.name for word in RANDOM):
            ours = verdict(
                lambda model: session(model, **WHOLE, intra_op_num_threads=1, log_severity_level=4),
                case,
            )
            # ONNX Runtime cannot load some cases, and disagrees with the expected values of others.
            if ours == "right" or verdict(plain, case) != ours:
                names[ours].append(case.name)
    assert names["wrong"] == []
    assert len(names["refused"]) < 0.02 * len(names["right"]), names["refused"]
