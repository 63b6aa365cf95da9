"""A program that was written against Tenon 0.2, and uses each name and argument that it added.

It is never edited: when it stops working, the fault is in the package.
"""

import ctypes
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tenon

MODELS = Path(__file__).parents[1] / "models"
DIGITS = Path(__file__).parents[2] / "0.1/models/digits.tflite"
# Its output `y` is `x` times `gain`, which is 3 unless it is fed. Its other output is noise.
GAIN = MODELS / "gain.onnx"
FEED = {"x": np.array([[1, 2]], np.float32)}
PICTURE = {"picture": np.ones((1, 8, 8, 1), np.float32)}


def raises(kind: type[Exception], call: Callable[[], object]) -> None:
    try:
        call()
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def describing() -> None:
    session = tenon.Session(GAIN, copy=True, strict=True, backends=["CpuAcc"])
    [gain] = session.get_overridable_initializers()
    assert isinstance(gain, tenon.NodeArg) and (gain.name, gain.shape) == ("gain", [])
    assert session.run(["y"], FEED)[0].tolist() == [[3, 6]]
    assert session.run(["y"], FEED | {"gain": 10.0})[0].tolist() == [[10, 20]]

    about = session.get_modelmeta()
    assert isinstance(about, tenon.ModelMetadata)
    assert (about.producer_name, about.producer_version) == ("tenon", "0.2")
    assert (about.domain, about.version, about.description) == ("example", 7, "x times gain")
    assert (about.graph_name, about.graph_description) == ("amplifier", "multiplies")
    assert about.custom_metadata_map == {"unit": "volt"}


def seeds() -> None:
    def two_runs(seed: int) -> list[object]:
        session = tenon.Session(GAIN, seed=seed)
        return [session.run(["noise"], FEED)[0].tolist() for _ in range(2)]

    first, second = two_runs(1)
    assert first != second and two_runs(1) == [first, second] != two_runs(2)


def preparing() -> None:
    three = {"x": np.ones((3, 2), np.float32)}
    assert "planning" in [event.kind for event in tenon.Session(GAIN).profile(three)]
    session = tenon.Session(GAIN, options={"compile-in-runs": False})
    raises(tenon.Error, lambda: session.run(None, three))
    assert session.prepare(input_shapes={"x": (3, 2)}) is None
    assert session.prepare_like(input_feed=FEED) is None
    assert [session.run(None, feed)[0].sum() for feed in (three, FEED)] == [18, 9]


def steering() -> None:
    options = {"backends": ["CpuAcc", "CpuRef"], "pin": ["kind:Softmax=CpuRef", "kind:Pool2d=CpuRef"]}
    fallbacks = tenon.Session(DIGITS, options=options).get_fallbacks()
    assert {layer.kind for layer in fallbacks} == {"Softmax", "Pool2d"}
    assert "CpuAcc" in [it.id for it in tenon.discover(options={"default-paths": False}).backends]
    raises(tenon.BackendError, lambda: tenon.Session(DIGITS, backend_paths=["nowhere"], strict=True))


def decoding() -> None:
    """decoder.onnx appends its tokens, of two floats each, to its cache, and gives the row `pick`."""
    session = tenon.Session(MODELS / "decoder.onnx", kv_cache=3, logits_to_keep=1)
    names = [port.name for port in session.get_inputs()]

    def step(tokens: list[list[int]], pick: int) -> list[float]:
        return session.run(None, dict(zip(names, [[tokens], [pick]])))[0].ravel().tolist()

    assert step([[1, 2], [3, 4]], 1) == [3, 4] and session.cache_length == 2
    raises(tenon.CacheFull, lambda: step([[0, 0], [0, 0]], 0))
    assert session.truncate_cache(length=1) is None
    assert step([[5, 6]], 1) == [5, 6] and step([[7, 8]], 0) == [1, 2]
    session.reset_state()
    assert session.cache_length == 0
    assert issubclass(tenon.CacheFull, tenon.Error) and issubclass(tenon.StateLost, tenon.BackendError)


def stored_files(folder: Path) -> None:
    compiled, tuned = folder / "digits.compiled", folder / "digits.json"
    for verb, file in [("compile", compiled), ("tune", tuned)]:
        steer = ["--backends", "CpuAcc", "--pin", "kind:Softmax=CpuRef"]
        command = [sys.executable, "-m", "tenon", verb, DIGITS, *steer, "--output", file]
        subprocess.run(command, check=True, capture_output=True)
    [expected] = tenon.Session(DIGITS).run(None, PICTURE)
    for session in [
        tenon.Session(compiled),
        tenon.Session(compiled.read_bytes()),
        tenon.Session(DIGITS, compiled=compiled),
        tenon.Session(DIGITS, tuned=tuned),
    ]:
        assert np.allclose(session.run(None, PICTURE)[0], expected, atol=1e-5)
        assert [it.kind for it in session.get_placement() if it.backend == "CpuRef"] == ["Softmax"]


def delegate() -> None:
    library = ctypes.CDLL(tenon.get_delegate_path())
    library.tflite_plugin_create_delegate.restype = ctypes.c_void_p
    made = library.tflite_plugin_create_delegate(None, None, 0, None)
    assert made
    library.tflite_plugin_destroy_delegate(ctypes.c_void_p(made))


describing()
seeds()
preparing()
steering()
decoding()
with tempfile.TemporaryDirectory() as scratch:
    stored_files(Path(scratch))
delegate()
print(f"the client of 0.2 works with {tenon.__version__}")
