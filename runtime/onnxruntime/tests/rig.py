"""Small models, and sessions with and without the provider."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[3]
NAME = "TenonExecutionProvider"
#: The arguments of a session that fails unless Tenon has every node.
WHOLE = {
    "options": {"backends": "CpuAcc,CpuRef"},
    "config": {"session.disable_cpu_ep_fallback": "1"},
}


def parse(text, **weights):
    """A graph in ONNX's text form, with these initializers, as a model's bytes."""
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(header + text)
    constants = [onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items()]
    model.graph.initializer.extend(constants)
    return model.SerializeToString()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def session(model, options=None, config=None, **attributes):
    settings = onnxruntime.SessionOptions()
    for key, value in {"session.record_ep_graph_assignment_info": "1", **(config or {})}.items():
        settings.add_session_config_entry(key, str(value))
    for name, value in attributes.items():
        setattr(settings, name, value)
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    settings.add_provider_for_devices(devices, {k: str(v) for k, v in (options or {}).items()})
    return onnxruntime.InferenceSession(model, settings, enable_fallback=False)


def plain(model):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def partitions(ours):
    """The operators of each of Tenon's partitions."""
    claimed = [it for it in ours.get_provider_graph_assignment_info() if it.ep_name == NAME]
    return sorted(sorted(node.op_type for node in it.get_nodes()) for it in claimed)


def agree(ours, model, *feeds):
    """The session gives what ONNX Runtime gives alone."""
    theirs = plain(model)
    for feed in feeds:
        for got, wanted in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
                assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
            else:
                np.testing.assert_equal(got, wanted)
