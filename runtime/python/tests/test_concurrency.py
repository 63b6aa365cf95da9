"""Threads, pickling and child processes."""

import contextlib
import copy
import faulthandler
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forking import in_fork
from models import ADDITION, CRASH, DIGITS, FEED, FOUR, TELL_PROCESS, WAIT, order
from numpy.testing import assert_array_equal

import tenon

FEEDS = [{"picture": np.random.default_rng(n).random((n, 8, 8, 1), "float32")} for n in (1, 64, 9)]


@pytest.fixture(autouse=True)
def no_hang():
    """Ends the process even if the GIL is never given back."""
    faulthandler.dump_traceback_later(120, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def assert_same(found, expected):
    for outputs, others in zip(found, expected, strict=True):
        assert_array_equal(outputs, others)


@contextlib.contextmanager
def run_under_way(session):
    """Holds another thread inside the backend, where only this one can let it go."""
    (started, tell), (wait, release) = os.pipe(), os.pipe()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, None, order(WAIT, tell, wait))
        os.read(started, 1)
        try:
            yield
        finally:
            os.write(release, b".")
        running.result()


def test_the_gil_is_released_and_runs_overlap(probe):
    session = tenon.Session(ADDITION, **probe)
    with run_under_way(session):
        assert_array_equal(session.run(None, FEED), [2 * FOUR])


def test_threads_share_a_session():
    session = tenon.Session(DIGITS, threads=2)
    expected = [session.run(None, feed) for feed in FEEDS]
    with ThreadPoolExecutor(4) as pool:
        assert_same(pool.map(session.run, [None] * 60, FEEDS * 20), expected * 20)


def test_a_pickle_keeps_the_settings_wherever_it_is_loaded(monkeypatch, tmp_path):
    monkeypatch.chdir(DIGITS.parent)
    session = tenon.Session(DIGITS.name, backends=iter(["CpuRef"]))
    monkeypatch.chdir(tmp_path)
    for other in (pickle.loads(pickle.dumps(session)), copy.deepcopy(session)):
        assert {layer.backend for layer in other.get_placement()} == {"CpuRef"}
        assert_array_equal(other.run(["scores"], FEEDS[0]), session.run(None, FEEDS[0]))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("source", [DIGITS, DIGITS.read_bytes()], ids=["file", "bytes"])
def test_a_pool_of_processes(method, source):
    session = tenon.Session(source, threads=2)
    expected = [session.run(None, feed) for feed in FEEDS]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert_same(pool.starmap(session.run, [(None, feed) for feed in FEEDS]), expected)
        with pytest.raises(tenon.InvalidArgument, match="lacks"):
            pool.apply(session.run, (None, {}))


def test_a_forked_child_uses_what_its_parent_loaded(tmp_path):
    path = tmp_path / "digits.tflite"
    path.write_bytes(DIGITS.read_bytes())
    session = tenon.Session(path, backends=["CpuAcc"], threads=2)
    expected = [session.run(None, feed) for feed in FEEDS]
    path.unlink()
    assert_same(in_fork(lambda: [session.run(None, feed) for feed in FEEDS]), expected)


def test_a_fork_in_the_middle_of_a_run(probe):
    session = tenon.Session(ADDITION, **probe)
    with run_under_way(session):
        assert_array_equal(in_fork(lambda: session.run(None, FEED)), [2 * FOUR])


def test_a_forked_child_starts_a_device_that_only_a_pin_names(build_plugin, tmp_path):
    build_plugin("tests/plugins/device/device.c", tmp_path / "device_backend.so", "-pthread")
    options = {"pin": "z=Device", "Device.journal": tmp_path / "journal"}
    session = tenon.Session(
        ADDITION, backend_paths=[tmp_path], backends=["CpuAcc"], options=options
    )
    found, [layer] = in_fork(lambda: (session.run(None, FEED), session.get_placement()))
    assert_array_equal(found, [2 * FOUR])
    assert layer.backend == "Device"


@pytest.mark.parametrize("isolate", [True, ["Probe"]])
def test_isolation_needs_no_setting_up(probe, monkeypatch, isolate):
    monkeypatch.setenv("PATH", "")
    session = tenon.Session(ADDITION, **probe, isolate=isolate)
    assert [b.isolated for b in session.get_discovery().backends if b.id == "Probe"] == [True]
    assert session.run(None, order(TELL_PROCESS))[0].view("int32")[0] not in (0, os.getpid())
    assert_array_equal(in_fork(lambda: session.run(None, FEED)), [2 * FOUR])
    with pytest.raises(tenon.BackendError, match="Probe"):
        session.run(None, order(CRASH))


def test_a_crashed_backend_leaves_its_layers_to_the_next(probe, caplog):
    session = tenon.Session(ADDITION, **probe | {"backends": ["Probe", "CpuRef"]}, isolate=True)
    assert_array_equal(session.run(None, order(CRASH)), [order(CRASH)["x"] + FOUR])
    assert "Probe" in caplog.text
