"""A program for ONNX Runtime, which uses what the stand-in of Tenon 0.2 offers.

It is never edited: when it stops working, the fault is in the package.
"""

import importlib.metadata
import json
import logging
import queue
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tenon.onnxruntime

tenon.onnxruntime.install()
tenon.onnxruntime.install(options={"backends": "CpuAcc,CpuRef"})

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from onnxruntime.transformers.io_binding_helper import TypeHelper

# Its output `y` is `x` times `gain`, which is 3 unless it is fed. Its other output is noise.
GAIN = Path(__file__).parents[1] / "models/gain.onnx"
X = np.array([[1, 2]], np.float32)
CPU, TENON = "CPUExecutionProvider", "TenonExecutionProvider"


def raises(kind: type[Exception], call: Callable[[], object]) -> Exception:
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def functions() -> None:
    assert ort is tenon.onnxruntime
    assert importlib.metadata.version("onnxruntime") == ort.__version__ == ort.get_version_string()
    assert [int(part) for part in ort.__version__.split(".")] >= [1, 32, 0]
    assert ort.get_available_providers() == [CPU] and CPU in ort.get_all_providers()
    assert ort.get_device() == "CPU" and ort.get_build_info()
    assert TypeHelper.ort_type_to_numpy_type("tensor(float)") is np.float32
    ort.enable_telemetry_events()
    ort.disable_telemetry_events()
    ort.preload_dlls()
    ort.set_default_logger_verbosity(0)
    ort.set_default_logger_severity(3)
    assert logging.getLogger("tenon").level == logging.ERROR

    def draw(seed: int) -> list[float]:
        ort.set_seed(seed)
        return ort.InferenceSession(GAIN).run(["noise"], {"x": X})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def running() -> None:
    session = ort.InferenceSession(path_or_bytes=GAIN.read_bytes(), providers=[CPU])
    [port] = session.get_inputs()
    assert isinstance(port, ort.NodeArg)
    assert (port.name, port.type, port.shape) == ("x", "tensor(float)", ["batch", 2])
    assert [it.name for it in session.get_outputs()] == ["y", "noise"]
    assert [it.name for it in session.get_overridable_initializers()] == ["gain"]
    about = session.get_modelmeta()
    assert isinstance(about, ort.ModelMetadata) and about.custom_metadata_map == {"unit": "volt"}

    options = ort.RunOptions()
    [y] = session.run(output_names=["y"], input_feed={"x": X}, run_options=options)
    assert y.tolist() == [[3, 6]]
    [value] = session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert value.numpy().tolist() == [[3, 6]]
    calls = queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    [y], *rest = calls.get(timeout=600)
    assert y.tolist() == [[3, 6]] and rest == ["mine", ""]
    options.terminate = True
    raises(errors.Fail, lambda: session.run(None, {"x": X}, options))


def providers() -> None:
    session = ort.InferenceSession(GAIN, providers=[TENON], provider_options=[{"threads": "1"}])
    assert session.get_providers() == [TENON, CPU]
    assert session.get_provider_options()[TENON] == {"threads": "1"}
    raises(errors.InvalidArgument, lambda: session.set_providers([(TENON, {"no-such": "1"})]))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        session.set_providers(["CUDAExecutionProvider", CPU])
    assert len(seen) == 1 and session.get_providers() == [CPU]


def session_options(folder: str) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 2, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.execution_order = ort.ExecutionOrder.DEFAULT
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 3
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 1)
    session = ort.InferenceSession(GAIN, sess_options=options)
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [1, 2]
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events].count("model_run") == 1
    raises(errors.InvalidArgument, lambda: session.run(None, {"x": X.repeat(2, 0)}))


def bindings() -> None:
    session, y = ort.InferenceSession(GAIN), np.zeros((1, 2), np.float32)
    binding = session.io_binding()
    assert isinstance(binding, ort.IOBinding)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_cpu_input("gain", np.array(10, np.float32))
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("noise")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert y.tolist() == binding.copy_outputs_to_cpu()[0].tolist() == [[10, 20]]
    assert binding.get_outputs()[1].shape() == [1, 2]

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    x = ort.OrtValue.ortvalue_from_numpy(X.copy())
    result = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", result)
    x.update_inplace(-X)
    session.run_with_iobinding(binding)
    assert result.numpy().tolist() == [[-3, -6]] and result.is_tensor()
    assert (result.data_type(), result.element_type()) == ("tensor(float)", 1)
    assert result.device_name() == "cpu" and result.data_ptr() == np.from_dlpack(result).ctypes.data


def exceptions() -> None:
    raises(errors.NoSuchFile, lambda: ort.InferenceSession(GAIN.with_name("absent.onnx")))
    refusal = raises(errors.InvalidProtobuf, lambda: ort.InferenceSession(b"no model"))
    for kind in (errors.InvalidGraph, errors.NotImplemented, errors.Fail):
        assert isinstance(refusal, kind)
    for kind in (errors.EPFail, errors.EngineError, errors.NoModel, errors.RuntimeException):
        assert issubclass(kind, Exception)


functions()
running()
providers()
with tempfile.TemporaryDirectory() as scratch:
    session_options(scratch)
bindings()
exceptions()
print(f"the stand-in's client of 0.2 works with {tenon.__version__}")
