"""Loading a model, and looking at it."""

import dataclasses
import json
import logging
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cases import Maker
from forking import in_fork
from models import ADDITION, ARITHMETIC, DIGITS, FAIL, FEED, FOUR, model, order, port, product
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from recurrent import lstm

import tenon

PICTURES = {"picture": np.random.default_rng(0).random((3, 8, 8, 1), "float32")}


def test_ports_read_as_in_onnx_runtime():
    session = tenon.Session(ARITHMETIC)
    assert [(port.name, port.type, port.shape) for port in session.get_inputs()] == [
        ("x", "tensor(float)", ["batch", None, 2]),
        ("y", "tensor(float)", []),
    ]
    assert [port.name for port in session.get_outputs()] == ["sum", "negated"]


def test_quantization_is_shown():
    case = Maker([0], "int8").dequantize()
    session, [source] = tenon.Session(case.serialize()), case.fed()
    [port] = session.get_inputs()
    assert port.quantization == tenon.Quantization(source.scales, [source.zero_point], None, None)
    assert session.get_outputs()[0].quantization is None
    real = (source.data.astype(int) - source.zero_point) * source.scales[0]
    assert_allclose(session.run(None, {port.name: source.data})[0], real, rtol=1e-6)


def test_every_source_gives_the_reference_result():
    [expected] = tenon.Session(DIGITS, backends=["CpuRef"]).run(None, PICTURES)
    content = DIGITS.read_bytes()
    for source in (DIGITS, str(DIGITS), content, bytearray(content), memoryview(content)):
        for mmap in (False, True):
            session = tenon.Session(source, backends=("CpuAcc",), threads=2, mmap=mmap)
            assert_allclose(session.run(None, PICTURES)[0], expected, atol=1e-5)


def test_the_file_may_be_overwritten(tmp_path):
    path = shutil.copy(DIGITS, tmp_path / "zählen.tflite")
    session = tenon.Session(path, backends=["CpuRef"])
    expected = session.run(None, PICTURES)
    path.write_bytes(b"")
    assert_array_equal(session.run(None, PICTURES), expected)


@pytest.mark.parametrize("copy", [False, True])
def test_a_file_that_is_overwritten_before_a_plan_needs_it(tmp_path, copy):
    weights = np.arange(256 * 256, dtype=np.float32).reshape(256, 256)
    path = tmp_path / "product.onnx"
    path.write_bytes(product(weights))
    session = tenon.Session(path, copy=copy)
    path.write_bytes(product(-weights))
    feed = {"x": np.eye(256, dtype=np.float32)}
    if copy:
        assert_array_equal(session.run(None, feed)[0], weights)
    else:
        with pytest.raises(OSError, match="product.onnx: the file has changed"):
            session.run(None, feed)


def test_state_lasts_until_it_is_reset():
    case = lstm(Maker([0], "float32"))
    session = tenon.Session(case.serialize())
    feed = {session.get_inputs()[0].name: case.fed()[0].data}
    first, second = session.run(None, feed), session.run(None, feed)
    assert not np.allclose(first, second)
    session.reset_state()
    session.profile(feed)
    assert_array_equal(session.run(None, feed), first)


def test_a_forked_child_never_goes_on_without_the_state(probe):
    def start_anew():
        with pytest.raises(tenon.StateLost, match="reset_state"):
            session.run(None, feed)
        session.reset_state()
        return session.run(None, feed)

    # The child of a process with a plugin loads the model again.
    case = lstm(Maker([0], "float32"))
    session = tenon.Session(case.serialize(), **probe | {"backends": ["Probe", "CpuAcc", "CpuRef"]})
    feed = {session.get_inputs()[0].name: case.fed()[0].data}
    first = in_fork(lambda: session.run(None, feed))
    assert_array_equal(session.run(None, feed), first)
    assert_array_equal(in_fork(start_anew), first)
    session.reset_state()
    assert_array_equal(in_fork(lambda: session.run(None, feed)), first)


def test_placement_and_fallbacks(probe):
    nodes = [("Add", ["x", "y"], "sum"), ("Tanh", ["sum"], "z")]
    content = model(nodes, [port("x", ["n"]), port("y", ["n"])], [port("z", ["n"])])
    session = tenon.Session(content, **probe | {"backends": ["Probe", "CpuRef"]})
    with pytest.raises(tenon.InvalidArgument, match="no default shape"):
        session.get_placement()
    assert_allclose(session.run(None, FEED)[0], np.tanh(2 * FOUR), rtol=1e-6)
    fallback = tenon.Layer("z", "Unary", "CpuRef", {"Probe": "no such layer"})
    assert session.get_fallbacks() == [fallback]
    assert session.get_placement(FEED) == [tenon.Layer("sum", "Binary", "Probe", {}), fallback]
    with pytest.raises(tenon.BackendError, match="Probe: no such layer"):
        tenon.Session(content, **probe).run(None, FEED)
    session = tenon.Session(content, **probe | {"backends": ["Probe", "CpuAcc"]})
    session.run(None, FEED)
    assert session.get_fallbacks() == [tenon.Layer("z", "Unary", "CpuAcc", fallback.refusals)]


def test_reports_are_plain_objects(tmp_path):
    (tmp_path / "bad_backend.so").write_bytes(b"no library")
    session = tenon.Session(DIGITS, backend_paths=[tmp_path])
    events, discovery = session.profile(PICTURES), session.get_discovery()
    layers = session.get_placement()
    assert {layer.backend for layer in layers} == {"CpuAcc"}
    timed = [event for event in events if event.kind == "layer"]
    assert timed
    assert {event.name for event in timed} <= {layer.name for layer in layers}
    assert all(event.duration > 0 for event in events if event.kind == "subgraph")
    assert discovery == tenon.discover(backend_paths=[tmp_path])
    assert [(b.id, b.origin) for b in discovery.backends][-1] == ("CpuRef", "built-in")
    assert discovery.searched[0] == str(tmp_path)
    assert [skipped.path for skipped in discovery.skipped] == [str(tmp_path / "bad_backend.so")]
    json.dumps([dataclasses.asdict(report) for report in (discovery, *events, *layers)])


def test_limits_hold_at_each_new_shape():
    session = tenon.Session(ARITHMETIC, limits={"tensor_bytes": "1K", "run_work": None})
    [found] = session.run(["sum"], {"x": np.zeros((1, 128, 2), "float32"), "y": 1})
    assert_array_equal(found, np.ones((1, 128, 2)))
    with pytest.raises(tenon.ModelError, match="the limit `tensor_bytes` is 1024"):
        session.run(None, {"x": np.zeros((1, 129, 2), "float32"), "y": 1})


def test_a_name_stays_text_in_messages():
    name = "x\x1b[2J"
    session = tenon.Session(model([("Neg", [name], "y")], [port(name, [4])], [port("y", [4])]))
    assert session.get_inputs()[0].name == name
    for wrong in ("text", FOUR[:3]):
        with pytest.raises(tenon.InvalidArgument, match=r"x\\(x1b|u\{1b\})\[2J"):
            session.run(None, {name: wrong})


def test_the_log_goes_to_logging(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "tenon"):
        tenon.discover(backend_paths=[tmp_path / "absent"])
    assert ("tenon", logging.INFO, f"skipped {tmp_path}/absent: there is no such folder") in (
        caplog.record_tuples
    )


def test_options_reach_a_backend(build_plugin, tmp_path):
    build_plugin("plugins/sample-c/sample.c", tmp_path / "sample_backend.so")
    found = tenon.discover(backend_paths=[tmp_path], options={"SampleC.grain": 7})
    assert [b.options["grain"] for b in found.backends if b.id == "SampleC"] == ["7"]


def test_a_backend_that_fails_leaves_the_session_usable(probe):
    session = tenon.Session(ADDITION, **probe)
    with pytest.raises(tenon.BackendError, match=r"Probe: .*told to fail"):
        session.run(None, order(FAIL))
    assert_array_equal(session.run(None, FEED), [2 * FOUR])


@pytest.mark.parametrize(
    ("source", "arguments", "error", "message"),
    [
        ("absent.onnx", {}, FileNotFoundError, "absent.onnx"),
        (DIGITS.parent, {}, OSError, "examples"),
        (None, {}, TypeError, "NoneType"),
        (b"", {}, tenon.ModelError, "empty"),
        (DIGITS.read_bytes()[:999], {}, tenon.ModelError, "TFLite"),
        (DIGITS, {"signature": "other"}, tenon.ModelError, "no signature `other`"),
        (DIGITS, {"backends": ["CpuAc"]}, tenon.InvalidArgument, "did you mean `CpuAcc`"),
        (DIGITS, {"backends": []}, tenon.InvalidArgument, "empty"),
        (DIGITS, {"backends": "CpuAcc"}, TypeError, r"write \['CpuAcc'\]"),
        (DIGITS, {"backends": [1]}, TypeError, "str"),
        (DIGITS, {"backend_paths": "folder"}, TypeError, "takes a list"),
        (DIGITS, {"limits": {"rank": 2}}, tenon.ModelError, "the limit `rank` is 2"),
        (DIGITS, {"limits": {"rank": -1}}, tenon.InvalidArgument, "a whole number"),
        (DIGITS, {"limits": {"size": 1}}, tenon.InvalidArgument, "the limits are rank"),
        (DIGITS, {"threads": -1}, tenon.InvalidArgument, "`threads` must be a count"),
        (DIGITS, {"options": {"pins": "*=CpuRef"}}, tenon.InvalidArgument, "did you mean `pin`"),
        (DIGITS, {"threads": 10**6}, tenon.InvalidArgument, "too many"),
        (DIGITS, {"threads": 1.5}, TypeError, "integer"),
        (DIGITS, {"options": {"CpuAcc.isa": "abacus"}}, tenon.InvalidArgument, "abacus"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_arguments_of_a_session(source, arguments, error, message):
    with pytest.raises(error, match=message):
        tenon.Session(source, **arguments)


def test_a_plugin_without_its_device_is_a_warning_or_an_error(build_plugin, tmp_path, caplog):
    build_plugin("tests/plugins/minimal.c", tmp_path / "card_backend.so", "-DUNAVAILABLE")
    tenon.Session(ADDITION, backend_paths=[tmp_path], backends=["CpuAcc"], strict=True)
    assert not caplog.records
    tenon.Session(ADDITION, backend_paths=[tmp_path]).run(None, FEED)
    [warning] = caplog.records
    assert warning.levelno == logging.WARNING
    assert "no card is in the slot" in warning.message
    with pytest.raises(tenon.BackendError, match="no card is in the slot"):
        tenon.Session(ADDITION, backend_paths=[tmp_path], strict=True)


def test_an_initializer_that_is_an_input_can_be_fed():
    inputs, gain = [port("x", [4]), port("gain", [])], np.float32(3)
    weights = [numpy_helper.from_array(np.array(gain), "gain")]
    session = tenon.Session(model([("Mul", ["x", "gain"], "y")], inputs, [port("y", [4])], weights))
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["gain"]
    for feed, factor in [({}, 3), ({"gain": 10.0}, 10), ({"gain": [20.0]}, 20), ({}, 3)]:
        assert_array_equal(session.run(None, {"x": FOUR} | feed)[0], FOUR * factor)
    with pytest.raises(tenon.InvalidArgument, match=r"has \['other'\]"):
        session.run(None, {"x": FOUR, "other": FOUR})


def test_fallbacks_include_those_of_runs_that_feed_an_initializer():
    nodes = [("Tanh", ["gain"], "factor"), ("Mul", ["x", "factor"], "y")]
    inputs, weights = [port("x", [4]), port("gain", [4])], [numpy_helper.from_array(FOUR, "gain")]
    content = model(nodes, inputs, [port("y", [4])], weights)
    session = tenon.Session(content, options={"pin": "kind:Unary=CpuRef"})
    assert session.get_fallbacks() == []
    session.run(None, {"x": FOUR, "gain": FOUR})
    assert [layer.name for layer in session.get_fallbacks()] == ["factor"]


def test_a_seed_repeats_the_sequence_of_runs():
    noise = model([("RandomNormalLike", ["x"], "y")], [port("x", [4])], [port("y", [4])])

    def two_runs(**settings):
        session = tenon.Session(noise, **settings)
        return [session.run(None, {"x": FOUR})[0].tolist() for _ in range(2)]

    first, second = two_runs(seed=1)
    assert first != second
    assert two_runs(seed=1) == [first, second]
    assert two_runs() != two_runs()


def test_options_take_any_setting():
    session = tenon.Session(DIGITS, options={"pin": ["kind:Softmax=CpuRef", "kind:Pool2d=CpuRef"]})
    assert {layer.kind for layer in session.get_fallbacks()} == {"Softmax", "Pool2d"}


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_of_backends_in_the_options_keeps_them_all(kind):
    session = tenon.Session(DIGITS, options={"backends": kind(["CpuAcc", "CpuRef"])})
    assert {layer.backend for layer in session.get_placement()} == {"CpuAcc"}


def test_a_relative_path_in_the_options_survives_a_pickle(probe, monkeypatch, tmp_path):
    [folder] = probe["backend_paths"]
    monkeypatch.chdir(folder.parent)
    session = tenon.Session(ADDITION, backends=["Probe"], options={"backend-path": folder.name})
    monkeypatch.chdir(tmp_path)
    assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, FEED), [2 * FOUR])


def test_prepared_shapes_need_no_planning():
    session = tenon.Session(DIGITS, options={"compile-in-runs": False})
    two, three = ({"picture": np.zeros((count, 8, 8, 1), "float32")} for count in (2, 3))
    with pytest.raises(tenon.Error, match="prepare"):
        session.run(None, two)
    session.prepare({"picture": (2, 8, 8, 1)})
    session.prepare_like(three)
    assert [session.run(None, feed)[0].shape for feed in (two, three)] == [(2, 10), (3, 10)]
    for wrong in ({"picture": (2, 8, 8)}, {"picture": (-1, 8, 8, 1)}, {"other": (2, 8, 8, 1)}):
        with pytest.raises(tenon.InvalidArgument, match="picture"):
            session.prepare(wrong)


def test_a_profile_shows_the_planning_of_a_new_shape():
    session, feed = tenon.Session(DIGITS), {"picture": np.zeros((5, 8, 8, 1), "float32")}
    first, second = ([event.kind for event in session.profile(feed)] for _ in range(2))
    assert (first[0], first[1:]) == ("planning", second)


def test_a_compiled_file_runs_alone_or_with_its_model(tmp_path, build_plugin):
    build_plugin("tests/plugins/baker.c", tmp_path / "baker_backend.so")
    bias, source, file = np.arange(64, dtype="float32"), tmp_path / "m.onnx", tmp_path / "m.tenon"
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "bias"], ["y"])],
        "biased",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(bias, "bias")],
    )
    source.write_bytes(helper.make_model(graph).SerializeToString())
    command("compile", source, "--backend-path", tmp_path, "--output", file)

    board = {"backend_paths": [tmp_path], "options": {"Baker.compiler": False}}
    alone, beside = tenon.Session(file, **board), tenon.Session(source, compiled=file, **board)
    one, three = np.ones((1, 64), "float32"), np.ones((3, 64), "float32")
    copies = [tenon.Session(file.read_bytes(), **board), pickle.loads(pickle.dumps(alone))]
    for session in [alone, beside, *copies]:
        assert [layer.backend for layer in session.get_placement({"x": one})] == ["Baker"]
        assert_array_equal(session.run(["y"], {"x": one})[0], one + bias)
    assert alone.get_modelmeta().graph_name == "biased"
    assert_array_equal(beside.run(None, {"x": three})[0], three + bias)
    with pytest.raises(tenon.InvalidArgument, match=r"must be float32\[1, 64\]"):
        alone.run(None, {"x": three})
    with pytest.raises(tenon.Error, match="compiled from another model"):
        tenon.Session(DIGITS, compiled=file, **board)


def test_a_tuned_file_places_the_layers(tmp_path):
    file = tmp_path / "placement.json"
    command("tune", DIGITS, "--backends", "CpuAcc", "--pin", "kind:Softmax=CpuRef", "-o", file)
    assert [layer.kind for layer in tenon.Session(DIGITS, tuned=file).get_fallbacks()] == [
        "Softmax"
    ]
    with pytest.raises(tenon.Error, match="made for another model"):
        tenon.Session(ARITHMETIC, tuned=file)


def command(*arguments):
    subprocess.run([sys.executable, "-m", "tenon", *arguments], check=True, capture_output=True)
