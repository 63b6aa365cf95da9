"""The options of `load_delegate`, and wrong calls."""

import ctypes
import re
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import load_delegate
from rig import DIGITS, LIBRARY, assert_agree, delegated, noise, operators, plain

PICTURES = noise(2, 8, 8, 1)


@pytest.mark.parametrize("backends", ["GpuAcc, Card,CpuAcc", ["GpuAcc", "Card", "CpuAcc"]])
def test_unavailable_backends_are_dropped_with_the_reason(plugins, capfd, backends):
    ours = delegated(DIGITS, {"backends": backends, "dynamic-backends-path": plugins})
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(DIGITS), PICTURES)
    log = capfd.readouterr().err
    assert "going on with CpuAcc, since there is no backend `GpuAcc`" in log
    assert re.search("going on with CpuAcc, since .*Card.*no card is in the slot", log)


@pytest.mark.parametrize("kind", [str, Path])
def test_a_list_gives_several_paths_or_none(plugins, tmp_path, kind):
    folders = [kind(tmp_path), kind(plugins)]
    options = {"backend-path": folders, "backend-file": [], "limit": [], "backends": "SampleC"}
    assert "DELEGATE" in operators(delegated(DIGITS, options))


def test_it_fails_when_no_backend_is_left(plugins):
    with pytest.raises(ValueError, match=r"(?s)none of the backends.*GpuAcc.*no card is in"):
        load_delegate(LIBRARY, {"backends": "GpuAcc,Card", "dynamic-backends-path": plugins})


def test_an_installed_backend_without_its_device_is_reported(plugins, capfd):
    delegated(DIGITS, {"dynamic-backends-path": plugins})
    assert capfd.readouterr().err.count("no card is in the slot") == 1
    strict = {"dynamic-backends-path": plugins, "disable-tflite-runtime-fallback": True}
    for options in (strict, strict | {"backends": "Card,CpuAcc"}):
        with pytest.raises(ValueError, match="no card is in the slot"):
            load_delegate(LIBRARY, options)


def test_a_damaged_plugin_is_named_when_a_backend_is_missing(tmp_path):
    (tmp_path / "npu_backend.so").write_bytes(b"no library")
    with pytest.raises(ValueError, match=r"no backend `Npu`.*npu_backend\.so"):
        load_delegate(LIBRARY, {"backends": "Npu", "dynamic-backends-path": tmp_path})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("backend", "CpuAcc", "did you mean `backends`"),
        ("colour", "red", "choose from backend-path"),
        ("backends", " , ", "names no backend"),
        ("number-of-threads", -1, "must be a count, but is `-1`"),
        ("signature", "serving", "does not apply here"),
        ("number-of-threads", 10**6, "too many"),
        ("logging-severity", "loud", "`loud` is none of"),
        ("enable-internal-profiling", "maybe", "`maybe` is none of"),
        ("limits", "rank=4,height=3", "the limits are rank"),
        ("CpuAcc.isa", "abacus", "abacus"),
        ("CpuAcc.colour", "red", "colour"),
    ],
)
def test_a_bad_option_is_an_error(name, value, message):
    with pytest.raises(ValueError, match=message):
        load_delegate(LIBRARY, {name: value})


def test_it_is_silent_unless_an_option_has_no_effect(capfd):
    assert_agree(delegated(DIGITS, {"number-of-threads": 2}), plain(DIGITS), PICTURES)
    assert "tenon" not in capfd.readouterr().err
    load_delegate(LIBRARY, {"gpu-tuning-level": 2})
    assert "`gpu-tuning-level` has no effect" in capfd.readouterr().err
    load_delegate(LIBRARY, {"gpu-tuning-level": 2, "logging-severity": "error"})
    assert capfd.readouterr().err == ""


def test_what_passes_a_limit_stays_with_litert(capfd):
    ours = delegated(DIGITS, {"limits": "rank=3"})
    assert "DELEGATE" not in operators(ours)
    assert "the limit `rank` is 3" in capfd.readouterr().err


def test_it_takes_the_settings_of_the_other_fronts(capfd):
    forbid = ["kind:Softmax=CpuAcc"]
    ours = delegated(DIGITS, {"threads": 1, "forbid": forbid, "logging-severity": "info"})
    assert sorted(operators(ours)) == ["DELEGATE", "SOFTMAX"]
    assert_agree(ours, plain(DIGITS), PICTURES)
    assert "CpuAcc: the caller forbids it there" in capfd.readouterr().err


def test_the_profile_is_logged_when_the_interpreter_ends(capfd):
    ours = delegated(DIGITS, {"enable-internal-profiling": 1})
    for _ in range(3):
        assert_agree(ours, plain(DIGITS), PICTURES)
    del ours
    assert re.search(r"(?s)mean of 3 runs.*CpuAcc Layer `#0 ", capfd.readouterr().err)


def test_a_backend_runs_isolated():
    helper = Path(LIBRARY).with_name("tenon")
    ours = delegated(DIGITS, {"backends": "CpuAcc", "isolate": True, "isolation-helper": helper})
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(DIGITS), PICTURES)
    with pytest.raises(ValueError, match="no-such-helper"):
        load_delegate(
            LIBRARY, {"backends": "CpuAcc", "isolate": True, "isolation-helper": "/no-such-helper"}
        )


def test_null_pointers_are_errors():
    library, messages = ctypes.CDLL(LIBRARY), []
    create, destroy = library.tflite_plugin_create_delegate, library.tflite_plugin_destroy_delegate
    create.restype, destroy.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    report = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(messages.append)
    name, null = (ctypes.c_char_p * 1)(b"backends"), (ctypes.c_char_p * 1)()
    for keys, values in [(None, None), (name, None), (name, null), (null, name)]:
        assert create(keys, values, 1, report) is None
        assert b"null pointer" in messages.pop()
        assert create(keys, values, 1, None) is None
    delegate = create(None, None, 0, None)
    assert delegate
    destroy(delegate)
    destroy(None)
