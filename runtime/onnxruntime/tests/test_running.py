"""Options, tensors, weights, threads and failures."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_tenon
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rig import NAME, WHOLE, agree, noise, parse, partitions, session

SUM = parse("g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }")
PRODUCT = "g (float[n, k] x) => (float[n, m] y) { y = MatMul(x, w) }"


def in_new_process(script, *arguments, path=()):
    start = "import sys, onnxruntime, onnxruntime_ep_tenon as ep, numpy as np, rig\n"
    start += "onnxruntime.register_execution_provider_library('tenon', ep.get_library_path())\n"
    folders = os.pathsep.join(map(str, [*path, Path(__file__).parent, *sys.path]))
    command = [sys.executable, "-c", start + script, *arguments]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders}, text=True)


def test_the_package_names_the_provider_and_needs_nothing():
    assert onnxruntime_ep_tenon.get_ep_names() == [NAME] == [onnxruntime_ep_tenon.get_ep_name()]
    assert not metadata.requires("onnxruntime-ep-tenon")
    [device] = [it for it in onnxruntime.get_ep_devices() if it.ep_name == NAME]
    assert device.ep_metadata["version"] == metadata.version("onnxruntime-ep-tenon")


def test_it_can_be_chosen_by_its_name(capfd):
    providers = [(NAME, {"CpuAcc.isa": "portable", "forbid": "kind:Unary=CpuAcc, y=CpuAcc"})]
    # A provider that is chosen like this is given the process's logger, not the session's.
    onnxruntime.set_default_logger_severity(1)
    ours = onnxruntime.InferenceSession(SUM, providers=providers)
    onnxruntime.set_default_logger_severity(2)
    assert ours.get_providers()[0] == NAME
    assert "keeps Add `y`: CpuAcc: the caller forbids it there" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": "2"}, "there is no setting `thread`; did you mean `threads`"),
        ({"threads": "many"}, "`threads` must be a count"),
        ({"backends": "CpuAc"}, "there is no backend `CpuAc`"),
        ({"pin": "kind:Conv=CpuRef"}, "there is no kind of layer `Conv`"),
        ({"CpuAcc.isa": "z80"}, "isa"),
        ({"kv-cache": "64"}, "`kv-cache` is for a whole model"),
    ],
)
def test_a_wrong_option_fails_the_session(options, message):
    with pytest.raises(Exception, match=message):
        session(SUM, options)


def test_a_vendor_s_wheel_is_found(plugins, tmp_path):
    for name, text in {
        "acme/__init__.py": "",
        "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[tenon.backends]\nacme = acme\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(plugins / "probe_backend.so", tmp_path / "acme")
    (tmp_path / "sum.onnx").write_bytes(SUM)
    script = "print(rig.partitions(rig.session(sys.argv[1], {'backends': 'Probe'})))"
    assert in_new_process(script, tmp_path / "sum.onnx", path=[tmp_path]) == "[['Add']]\n"


def probe(plugins, **options):
    ours = session(
        SUM, {"backend-file": plugins / "probe_backend.so", "backends": "Probe"} | options
    )
    return lambda x: ours.run(None, {"x": x, "z": np.ones(4, np.float32)})[0]


def order(number):
    return np.full(4, number, np.float32)


def test_tensors_pass_without_a_copy(plugins):
    x = order(-1)
    y = probe(plugins)(x)
    assert y.view(np.uintp).tolist() == [x.ctypes.data, y.ctypes.data]


def test_a_plugin_s_failure_is_a_status(plugins):
    run = probe(plugins)
    with pytest.raises(Exception, match="Tenon: backend Probe: .*it was told to fail"):
        run(order(-3))
    assert_array_equal(run(order(1)), order(2))


def test_an_isolated_plugin_s_crash_is_a_status(plugins):
    run = probe(plugins, isolate="Probe", recovery="fail")
    assert run(order(-5)).view(np.int32)[0] != os.getpid()
    with pytest.raises(Exception, match="Tenon: backend Probe: .*SIGABRT"):
        run(order(-4))


def test_an_array_that_is_not_aligned_is_read():
    x = np.frombuffer(b"\0" + noise(5).tobytes(), np.float32, offset=1)
    assert_array_equal(session(SUM, **WHOLE).run(None, {"x": x, "z": x})[0], 2 * noise(5))


def test_an_output_may_be_bound_to_an_input_s_buffer():
    ours = session(parse("g (float[n, n] x) => (float[n, n] y) { y = Transpose(x) }"), **WHOLE)
    value, binding = onnxruntime.OrtValue.ortvalue_from_numpy(noise(40, 40)), ours.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    ours.run_with_iobinding(binding)
    assert_array_equal(value.numpy(), noise(40, 40).T)


@pytest.mark.parametrize("options", [{}, {"threads": 3}])
def test_threads_run_one_session_at_once(options):
    w, inputs = noise(300, 200), [noise(rows, 300, seed=rows) for rows in range(1, 60)]
    ours = session(parse(PRODUCT, w=w), options, intra_op_num_threads=3)
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda x: ours.run(None, {"x": x})[0], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        assert_allclose(y, x @ w, atol=1e-4)


def test_tenon_starts_no_threads_of_its_own():
    before = set(os.listdir("/proc/self/task"))
    ours = session(parse(PRODUCT, w=noise(512, 512)), intra_op_num_threads=1)
    ours.run(None, {"x": noise(512, 512)})
    assert set(os.listdir("/proc/self/task")) <= before


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_held_once(tmp_path, is_external):
    model = onnx.load_from_string(parse(PRODUCT, w=noise(4096, 4096)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external)
    script = """
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
before, ours = resident(), rig.session(sys.argv[1], **rig.WHOLE)
for rows in 1, 7, 64:
    ours.run(None, {"x": rig.noise(rows, 4096)})
print(resident() - before)"""
    assert 0.9 < int(in_new_process(script, tmp_path / "m.onnx")) / (64 << 20) < 1.5


def test_a_weight_that_the_caller_replaces_is_not_read_from_the_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(parse(PRODUCT, w=noise(64, 64)))
    onnx.save(onnx.load(tmp_path / "m.onnx"), tmp_path / "m.onnx", save_as_external_data=True)
    other, options = noise(64, 64, seed=1), onnxruntime.SessionOptions()
    value = onnxruntime.OrtValue.ortvalue_from_numpy(other)
    options.add_external_initializers(["w"], [value])
    ours = onnxruntime.InferenceSession(tmp_path / "m.onnx", options, [NAME])
    assert_allclose(ours.run(None, {"x": noise(2, 64)})[0], noise(2, 64) @ other, atol=1e-5)


def test_a_file_that_changes_never_gives_other_results(tmp_path):
    path, model = tmp_path / "m.onnx", parse(PRODUCT, w=noise(256, 256))
    path.write_bytes(model)
    reading, copying = session(path), session(path, {"copy": "1"})
    path.write_bytes(parse(PRODUCT, w=noise(256, 256, seed=1)))
    with pytest.raises(Exception, match="m.onnx.*changed"):
        reading.run(None, {"x": noise(2, 256)})
    agree(copying, model, {"x": noise(2, 256)})


def test_a_file_that_is_deleted_goes_on_working(tmp_path):
    path, model = tmp_path / "m.onnx", parse(PRODUCT, w=noise(256, 256))
    path.write_bytes(model)
    ours = session(path)
    path.unlink()
    assert partitions(ours) == [["MatMul"]]
    agree(ours, model, {"x": noise(2, 256)})


def test_a_session_may_outlive_the_library_s_registration(tmp_path):
    (tmp_path / "sum.onnx").write_bytes(SUM)
    script = """ours = rig.session(sys.argv[1])
onnxruntime.unregister_execution_provider_library("tenon")
del ours
print("ended")"""
    assert in_new_process(script, tmp_path / "sum.onnx") == "ended\n"
