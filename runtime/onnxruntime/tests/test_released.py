"""The options that a release took, and the EPContext models that it wrote."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rig import ROOT, agree, noise, parse, partitions, session

RELEASED = ROOT / "tests/released/0.2"


@pytest.fixture
def level_1(tmp_path, monkeypatch):
    """The options for the frozen C plugin, which is in `plugins` below the working folder."""
    monkeypatch.chdir(tmp_path)
    for folder in "plugins", "more-plugins":
        (tmp_path / folder).mkdir()
    source, library = ROOT / "tests/released/0.1/c-plugin/plugin.c", "plugins/level1_backend.so"
    subprocess.run(["cc", "-std=c11", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"backend-file": library, "backends": "Level1,CpuRef"}


def test_every_released_option_is_taken(level_1):
    model = parse("g (float[4] x) => (float[4] y) { y = Mul(x, x) }")
    for line in (RELEASED / "provider-options.txt").read_text().splitlines():
        ours = session(model, dict([line.split("=", 1)]))
        assert partitions(ours) == [["Mul"]], line
        agree(ours, model, {"x": noise(4)})


# Each holds Abs(x × [[1, 0, -1], [2, -3, 0], [0, 1, 1], [-1, 2, 4]] + [0.5, -20, 1]).
X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = [[0.5, 15, 15], [7.5, 15, 31]]


@pytest.mark.parametrize("name", ["embedded_ctx.onnx", "beside_ctx.onnx"])
def test_a_released_model_runs_what_was_compiled(level_1, name):
    path = RELEASED / "stored" / name
    assert_array_equal(session(path, level_1).run(None, {"x": X})[0], Y)
    with pytest.raises(Exception, match="it needs the backend Level1"):
        session(path)


def test_a_released_model_without_a_compiled_file_takes_any_backend_and_shape():
    ours = session(RELEASED / "stored/open_ctx.onnx")
    for rows in 2, 1:
        assert_array_equal(ours.run(None, {"x": X[:rows]})[0], Y[:rows])
