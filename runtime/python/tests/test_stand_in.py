"""`tenon.onnxruntime`, which stands in for ONNX Runtime."""

import json
import logging
import queue
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import ADDITION, ARITHMETIC, DIGITS, FEED, FOUR, identity, model, port
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import tenon
import tenon.onnxruntime as ort
from tenon.onnxruntime import _process
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as state

CPU, TENON = "CPUExecutionProvider", "TenonExecutionProvider"


@pytest.fixture(autouse=True)
def fresh_settings(monkeypatch):
    monkeypatch.setattr(_process, "settings", {})
    monkeypatch.setattr(_process, "default_seed", None)


@pytest.fixture(scope="module")
def addition():
    return ort.InferenceSession(ADDITION)


def python(program, *arguments):
    """`install` lasts as long as its process."""
    command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_install_answers_every_way_of_asking_for_onnx_runtime():
    python(
        """
        import importlib.metadata, importlib.util, sys
        import tenon

        for _ in range(2):
            tenon.onnxruntime.install({"backends": "Absent"})
        import onnxruntime
        import onnxruntime.capi._pybind_state as C
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, SessionOptions
        from onnxruntime.transformers.io_binding_helper import TypeHelper

        assert onnxruntime is tenon.onnxruntime
        assert C.Fail is Fail and SessionOptions is onnxruntime.SessionOptions
        assert TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__ == "float64"
        assert importlib.util.find_spec("onnxruntime")
        assert not importlib.util.find_spec("onnxruntime.quantization")
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__ == "1.32.0"
        assert "onnxruntime" in importlib.metadata.packages_distributions()["onnxruntime"]
        assert not list(importlib.metadata.distributions(name="onnxruntime-gpu"))
        try:
            InferenceSession(sys.argv[1])
        except tenon.Error as error:
            assert "Absent" in str(error)
        else:
            sys.exit("the settings did not reach the session")
        """,
        DIGITS,
    )


def test_install_refuses_to_come_too_late(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", onnx)
    with pytest.raises(ImportError, match="call install.. before"):
        ort.install()


def test_a_run_takes_what_programs_feed(addition):
    feed = {"x": ort.OrtValue.ortvalue_from_numpy(FOUR), "y": [1, 1, 1, 1], "unused": None}
    assert_array_equal(addition.run(["z"], feed, ort.RunOptions()), [FOUR + 1])
    values = {name: ort.OrtValue.ortvalue_from_numpy(FOUR) for name in FEED}
    assert_array_equal(addition.run_with_ort_values(None, values)[0].numpy(), 2 * FOUR)


def test_an_asynchronous_run_calls_back_with_outputs_or_an_error(addition):
    calls = queue.Queue()
    addition.run_async(None, FEED, lambda *arguments: calls.put(arguments), "mine")
    outputs, *rest = calls.get(timeout=60)
    assert_array_equal(outputs, [2 * FOUR])
    assert rest == ["mine", ""]
    addition.run_async(["absent"], FEED, lambda *arguments: calls.put(arguments), None)
    assert "absent" in calls.get(timeout=60)[2]


def test_ports_are_described_in_lists_that_a_program_may_change():
    x, y = ort.InferenceSession(ARITHMETIC).get_inputs()
    x.shape[0] = 1
    assert (x.name, x.type, x.shape, y.shape) == ("x", "tensor(float)", ["batch", None, 2], [])


def test_metadata_reaches_both_kinds_of_session(addition):
    described = onnx.load_from_string(ADDITION)
    described.producer_name, described.producer_version, described.domain = "pen", "2", "org.x"
    described.model_version, described.doc_string, described.graph.doc_string = 3, "sum", "adds"
    helper.set_model_props(described, {"alphabet": "ä\nb"})
    expected = tenon.ModelMetadata(
        producer_name="pen",
        producer_version="2",
        domain="org.x",
        version=3,
        description="sum",
        graph_name="graph",
        graph_description="adds",
        custom_metadata_map={"alphabet": "ä\nb"},
    )
    for kind in (tenon.Session, ort.InferenceSession):
        assert kind(described.SerializeToString()).get_modelmeta() == expected
    assert tenon.Session(ADDITION).get_modelmeta().version is None
    assert addition.get_modelmeta().version == 2**63 - 1


def test_a_provider_that_is_absent_gives_a_warning_and_the_cpu():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        providers = [("CUDAExecutionProvider", {"device_id": 0}), CPU]
        session = ort.InferenceSession(DIGITS, providers=providers)
    assert session.get_providers() == ort.get_available_providers() == [CPU]
    assert session.get_provider_options() == {CPU: {}}
    assert session._model_path == str(DIGITS)


def test_tenons_provider_takes_tenons_settings():
    def backends():
        return {layer.backend for layer in session._tenon.get_placement()}

    session = ort.InferenceSession(ADDITION, None, [CPU, TENON], [{}, {"backends": "CpuRef"}])
    assert (session.get_providers(), backends()) == ([TENON, CPU], {"CpuRef"})
    with pytest.raises(state.InvalidArgument, match="backend"):
        session.set_providers([(TENON, {"backend": "CpuRef"})])
    assert session.get_providers() == [TENON, CPU]
    session.set_providers([CPU])
    assert (session.get_providers(), backends()) == ([CPU], {"CpuAcc"})


def test_a_session_keeps_its_own_copy_of_the_options():
    options = ort.SessionOptions()
    options.intra_op_num_threads = np.int64(3)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    session = ort.InferenceSession(ADDITION, options)
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert ("threads", "3") in session._tenon._settings


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        (ort.SessionOptions, "intra_op_threads", 1, AttributeError),
        (ort.SessionOptions, "intra_op_num_threads", "1", TypeError),
        (ort.SessionOptions, "graph_optimization_level", 99, TypeError),
        (ort.RunOptions, "terminated", True, AttributeError),
    ],
)
def test_a_mistaken_option_is_an_error(kind, name, value, error):
    with pytest.raises(error):
        setattr(kind(), name, value)


@pytest.mark.parametrize(
    ("named", "change"),
    [
        ("add_initializer", lambda it: it.add_initializer("y", None)),
        ("add_external_initializers", lambda it: it.add_external_initializers(["y"], [None])),
        ("ops.so", lambda it: it.register_custom_ops_library("ops.so")),
        ("optimized_model_filepath", lambda it: setattr(it, "optimized_model_filepath", "a.onnx")),
        ("denormal", lambda it: it.add_session_config_entry("session.set_denormal_as_zero", "1")),
        ("BNHS", lambda it: it.add_session_config_entry("session.gqa_value_layout", "BNHS")),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(named, change):
    options = ort.SessionOptions()
    with pytest.raises(state.NotImplemented, match=named):
        change(options)
        ort.InferenceSession(ADDITION, options)


def test_a_profile_has_an_event_for_each_run(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "sum")
    session = ort.InferenceSession(ADDITION, options)
    for _ in range(2):
        session.run(None, FEED)
    path = Path(session.end_profiling())
    assert list(tmp_path.glob("sum_*.json")) == [path]
    first, second = json.loads(path.read_text())
    assert first["name"] == second["name"] == "model_run"
    assert 0 <= first["ts"] <= first["ts"] + first["dur"] <= second["ts"]
    assert session.end_profiling() == ""


def test_an_override_fixes_a_free_dimension():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 3)
    session = ort.InferenceSession(ARITHMETIC, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, None, 2]
    y = np.ones((), "float32")
    assert session.run(["sum"], {"x": np.ones((3, 1, 2), "float32"), "y": y})[0].sum() == 12
    with pytest.raises(state.InvalidArgument, match="asks for 3"):
        session.run(None, {"x": np.ones((1, 3, 2), "float32"), "y": y})


def test_a_seed_makes_later_sessions_repeatable():
    noise = model([("RandomUniformLike", ["x"], "y")], [port("x", [4])], [port("y", [4])])

    def draw(seed):
        ort.set_seed(seed)
        return ort.InferenceSession(noise).run(None, {"x": FOUR})[0].tolist()

    first = draw(1)
    assert first == draw(1) != draw(-1)
    _process.settings["seed"] = 1
    assert draw(2) == first, "the settings of `install` come first"


def test_the_severity_is_the_level_of_tenons_logger(caplog):
    with caplog.at_level(logging.INFO, "tenon"):
        ort.set_default_logger_severity(3)
        assert logging.getLogger("tenon").level == logging.ERROR


def test_errors_have_onnx_runtimes_classes(addition, tmp_path):
    with pytest.raises(state.NoSuchFile, match="absent.onnx"):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(state.InvalidProtobuf, match="truncated"):
        ort.InferenceSession(ADDITION[:30])
    with pytest.raises(state.InvalidGraph, match="Nope"):
        ort.InferenceSession(model([("Nope", ["x"], "y")], [port("x", [1])], [port("y", [1])]))
    with pytest.raises(ValueError, match="lacks"):
        addition.run(None, {"x": FOUR})
    with pytest.raises(state.InvalidArgument, match="float32.4."):
        addition.run(None, FEED | {"x": FOUR[:2]})
    inputs = [port("x", [4]), port("shape", [1], "int64")]
    reshape = model([("Reshape", ["x", "shape"], "y")], inputs, [port("y", None)])
    with pytest.raises(state.Fail, match="Reshape"):
        ort.InferenceSession(reshape).run(None, {"x": FOUR, "shape": [3]})
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(state.Fail, match="terminate"):
        addition.run(None, FEED, options)


def test_a_value_shares_its_arrays_memory():
    array = FOUR.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(FOUR + 1)
    assert_array_equal(array, FOUR + 1)
    assert (value.shape(), value.data_type(), value.element_type()) == ([4], "tensor(float)", 1)
    assert value.data_ptr() == array.ctypes.data == np.from_dlpack(value).ctypes.data
    assert ort.OrtValue.from_dlpack(array).data_ptr() == array.ctypes.data
    with pytest.raises(RuntimeError, match="given 3"):
        value.update_inplace(FOUR[:3])
    with pytest.raises(RuntimeError, match="cuda"):
        ort.OrtValue.ortvalue_from_numpy(array, "cuda")


def test_a_value_takes_onnxs_number_for_a_type():
    bits = np.array([0x3F80], "uint16")
    one = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert (one.data_type(), float(one.numpy()[0])) == ("tensor(bfloat16)", 1)
    for name in ["bool", "float16", "float64", "int8", "int16", "int32", "int64", "uint8"]:
        number = helper.np_dtype_to_tensor_dtype(np.dtype(name))
        assert ort.OrtValue.ortvalue_from_shape_and_type([2], number).numpy().dtype == name


def test_bound_pointers_are_read_and_written_at_each_run(addition):
    total, binding = FOUR.copy(), addition.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, (4,), total.ctypes.data)
    binding.bind_cpu_input("y", FOUR)
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, [4], total.ctypes.data)
    for _ in range(2):
        addition.run_with_iobinding(binding)
    assert_array_equal(total, 3 * FOUR)
    assert binding.get_outputs()[0].data_ptr() == total.ctypes.data
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[0], total)


def test_bound_outputs_come_in_the_order_of_binding():
    session, x = ort.InferenceSession(ARITHMETIC), FOUR.reshape(1, 2, 2)
    binding, negated = ort.IOBinding(session), np.empty_like(x)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x))
    binding.bind_cpu_input("y", np.ones((), "float32"))
    binding.bind_ortvalue_output("negated", ort.OrtValue.ortvalue_from_numpy(negated))
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [-x, x + 1])
    assert_array_equal(negated, -x)
    binding.clear_binding_outputs()
    with pytest.raises(RuntimeError, match="at least one output"):
        session.run_with_iobinding(binding)


def test_an_empty_tensor_and_an_initializer_can_be_bound():
    session = ort.InferenceSession(identity(shape=["n"]))
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [0], 0)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0]

    with_default = onnx.load_from_string(ADDITION)
    with_default.graph.initializer.append(numpy_helper.from_array(FOUR, "y"))
    session = ort.InferenceSession(with_default.SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("x", FOUR)
    binding.bind_cpu_input("y", FOUR + 1)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_array_equal(binding.copy_outputs_to_cpu(), [2 * FOUR + 1])


@pytest.mark.parametrize(("dtype", "shape"), [("float32", [2, 4]), ("int32", [4])])
def test_a_buffer_that_does_not_fit_is_left_alone(addition, dtype, shape):
    buffer, binding = np.zeros(shape, dtype), addition.io_binding()
    for name in FEED:
        binding.bind_cpu_input(name, FOUR)
    binding.bind_output("z", "cpu", 0, dtype, shape, buffer.ctypes.data)
    with pytest.raises(RuntimeError, match="'z' is float32.4., but its buffer"):
        addition.run_with_iobinding(binding)
    assert not buffer.any()


def test_a_wrong_binding_is_refused(addition):
    binding = addition.io_binding()
    with pytest.raises(RuntimeError, match="no input 'q'"):
        binding.bind_cpu_input("q", FOUR)
    with pytest.raises(RuntimeError, match="null pointer"):
        binding.bind_input("x", "cpu", 0, np.float32, [4], 0)
    with pytest.raises(RuntimeError, match="cuda"):
        binding.bind_input("x", "cuda", 0, np.float32, [4], FOUR.ctypes.data)
    binding.bind_output("z")
    with pytest.raises(RuntimeError, match="no value until a run"):
        binding.get_outputs()
    with pytest.raises(RuntimeError, match="lacks"):
        addition.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="another session"):
        ort.InferenceSession(ADDITION).run_with_iobinding(binding)
