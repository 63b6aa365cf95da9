"""Ctrl-C, and other signals' handlers."""

import contextlib
import faulthandler
import os
import signal

import numpy as np
import pytest
from models import ADDITION, FEED, FOUR, TELL_PROCESS, WAIT, model, order, port
from numpy.testing import assert_array_equal

import tenon

PRODUCTS = model(
    [("MatMul", ["x", "x"], "y0")] + [("MatMul", [f"y{n}", "x"], f"y{n + 1}") for n in range(999)],
    [port("x", ["size", "size"])],
    [port("y999", ["size", "size"])],
)


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(50, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def soon(handler=signal.default_int_handler):
    """Has Python call `handler` in a moment."""
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    ("backend", "isolate"), [("CpuAcc", False), ("CpuRef", False), ("CpuAcc", True)]
)
def test_ctrl_c_stops_a_run_of_many_minutes(backend, isolate):
    session = tenon.Session(PRODUCTS, backends=[backend], isolate=isolate)
    with pytest.raises(KeyboardInterrupt), soon():
        session.run(None, {"x": np.eye(3000, dtype="float32")})
    assert_array_equal(session.run(None, {"x": np.eye(2, dtype="float32")}), [np.eye(2)])


def helper_of(session):
    return int(session.run(None, order(TELL_PROCESS))[0].view("int32")[0])


def stop(helper):
    """Waits for the signal to take effect, since the helper can answer until then."""
    os.kill(helper, signal.SIGSTOP)
    os.waitid(os.P_PID, helper, os.WSTOPPED)


def test_ctrl_c_ends_the_wait_for_a_stopped_helper(probe, caplog):
    session = tenon.Session(ADDITION, **probe, isolate=True)
    helper = helper_of(session)
    stop(helper)
    with pytest.raises(KeyboardInterrupt), soon():
        session.run(None, FEED)
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)
    assert helper_of(session) not in (helper, os.getpid())
    assert not caplog.records


def test_ctrl_c_ends_the_unloading_of_a_stopped_helper(probe, monkeypatch):
    session, raised = tenon.Session(ADDITION, **probe, isolate=True), []
    monkeypatch.setattr("sys.unraisablehook", lambda report: raised.append(report.exc_type))
    stop(helper_of(session))
    with soon():
        del session
    assert raised == [KeyboardInterrupt]


def test_a_handler_that_does_not_raise_lets_the_run_go_on(probe):
    # The helper inherits both, and waits in its run for a byte that only the handler sends.
    (started, tell), (wait, release) = os.pipe(), os.pipe()
    os.set_inheritable(tell, True)
    os.set_inheritable(wait, True)
    session = tenon.Session(ADDITION, **probe, isolate=True)

    def handler(*_):
        with pytest.raises(RuntimeError, match="signal handler"):
            session.run(None, FEED)
        os.write(release, b".")

    with soon(handler):
        session.run(None, order(WAIT, tell, wait))
    assert os.read(started, 1)
    assert_array_equal(session.run(None, FEED), [2 * FOUR])
