"""The command and the LiteRT delegate that the wheel carries, and the wheels of vendors."""

import json
import logging
import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from models import ADDITION, DIGITS, FEED, FOUR
from numpy.testing import assert_allclose, assert_array_equal

import tenon

COMMAND = Path(sysconfig.get_path("scripts")) / "tenon"
PICTURE = np.random.default_rng(0).random((1, 8, 8, 1), np.float32)


def command(*arguments, **environment):
    words = [COMMAND, *arguments]
    return subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)


def test_the_wheel_is_abi3_and_typed():
    distribution = metadata.distribution("tenon-runtime")
    assert distribution.version == tenon.__version__
    assert "-abi3-" in distribution.read_text("WHEEL")
    assert {"py.typed", "_native.pyi"} <= {file.name for file in distribution.files}
    assert all(getattr(tenon, name) for name in tenon.__all__)


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
def test_the_command_runs_a_model(flags):
    picture, labels = DIGITS.with_name("seven.png"), DIGITS.with_name("labels.txt")
    arguments = ["--input", picture, "--labels", labels, "--top", "1", "--backends", "CpuAcc"]
    finished = command("run", DIGITS, *arguments, *flags)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "seven" in finished.stdout


def test_the_command_keeps_its_statuses():
    assert command("inspect", "absent.onnx").returncode == 1
    usage = command("--no-such-flag")
    assert usage.returncode == 2
    assert "Usage: tenon" in usage.stderr


def delegate(**options):
    return load_delegate(tenon.get_delegate_path(), {"logging-severity": "info"} | options)


def scores_in_litert(*delegates):
    interpreter = Interpreter(model_path=str(DIGITS), experimental_delegates=list(delegates))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], PICTURE)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("options", [{}, {"isolate": "CpuAcc", "helper": COMMAND}])
def test_the_delegate_runs_a_model_in_litert(options, capfd):
    scores = scores_in_litert(delegate(backends="CpuAcc", **options))
    assert "delegated 7 of 7 nodes" in capfd.readouterr().err
    assert_allclose(scores, scores_in_litert(), atol=1e-5)


def test_the_delegate_and_sessions_keep_their_own_logs(tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO, "tenon")
    (tmp_path / "damaged_backend.so").write_text("no library")
    tenon.Session(ADDITION)
    living = delegate()
    scores_in_litert(living)
    tenon.Session(ADDITION, backend_paths=[tmp_path])
    stderr = capfd.readouterr().err
    assert "delegated" in stderr and "delegated" not in caplog.text
    assert "damaged_backend" in caplog.text and "damaged_backend" not in stderr


@pytest.fixture(scope="module")
def vendor_site(tmp_path_factory):
    """A folder in which the wheel of a new backend is installed."""
    folder = tmp_path_factory.mktemp("vendor")
    source = folder / "acme"
    assert command("new", source, "--lang", "c", "--wheel").returncode == 0
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "-w", folder, source], check=True)
    [wheel] = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", wheel], check=True)
    return folder / "site"


def test_a_vendors_wheel_is_for_any_python_on_one_platform(vendor_site):
    [wheel] = vendor_site.parent.glob("*.whl")
    assert wheel.name == f"tenon_acme-0.1.0-py3-none-linux_{os.uname().machine}.whl"
    [distribution] = metadata.distributions(path=[str(vendor_site)])
    assert "Root-Is-Purelib: false" in distribution.read_text("WHEEL")


def test_a_vendors_wheel_adds_a_backend(vendor_site, monkeypatch):
    assert "Acme" not in [backend.id for backend in tenon.discover().backends]
    monkeypatch.syspath_prepend(vendor_site)
    session = tenon.Session(ADDITION, backends=["Acme"])
    assert_array_equal(session.run(None, FEED), [2 * FOUR])
    listed = json.loads(command("backends", "--json", PYTHONPATH=str(vendor_site)).stdout)
    origins = {backend["id"]: backend["origin"] for backend in listed["backends"]}
    assert origins["Acme"] == str(vendor_site / "tenon_acme/libacme_backend.so")


def test_an_entry_point_may_be_a_function_or_be_broken(probe, tmp_path, monkeypatch, caplog):
    [folder] = probe["backend_paths"]
    (tmp_path / "acme.py").write_text(f"def folder(): return {str(folder)!r}")
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = "[tenon.backends]\nbroken = no_such_module\nworking = acme:folder\n"
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    found = tenon.discover()
    assert "Probe" in [backend.id for backend in found.backends]
    [skipped] = found.skipped
    assert skipped.path == "broken = no_such_module"
    assert skipped.reason.startswith("ModuleNotFoundError")
    tenon.Session(ADDITION)
    assert caplog.text.count("no_such_module: ModuleNotFoundError") == 1
    with pytest.raises(tenon.BackendError, match="no_such_module"):
        tenon.Session(ADDITION, strict=True)


def test_entry_points_are_searched_again_only_after_an_install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    os.utime(tmp_path, (0, 0))
    assert not tenon.discover().skipped
    with monkeypatch.context() as patch:
        patch.delattr("tenon._vendors._has_own_finder")
        tenon.Session(ADDITION)
    (tmp_path / "late-1.dist-info").mkdir()
    (tmp_path / "late-1.dist-info/METADATA").write_text("Name: late\nVersion: 1\n")
    (tmp_path / "late-1.dist-info/entry_points.txt").write_text("[tenon.backends]\nlate = absent\n")
    assert [skipped.path for skipped in tenon.discover().skipped] == ["late = absent"]
