"""Files from `tenon compile` and `tenon tune`, which were made from the model's own file."""

import os
import subprocess

import pytest
from rig import DIGITS, ROOT, Writer, assert_agree, delegated, noise, operators, plain

COMMAND = os.environ.get("TENON_COMMAND", str(ROOT / "target/release/tenon"))


@pytest.fixture
def store(tmp_path):
    def run(command, model, *flags):
        source, file = tmp_path / "model.tflite", tmp_path / command
        source.write_bytes(model)
        subprocess.run([COMMAND, command, source, "--output", file, *flags], check=True)
        return str(file)

    return run


@pytest.fixture(scope="module")
def baker(tmp_path_factory):
    """A folder with Baker, which adds constants and has a compiler."""
    folder = tmp_path_factory.mktemp("baker")
    compiler = ["cc", "-shared", "-fPIC", f"-I{ROOT}/plugin-api/abi/include"]
    source = ROOT / "tests/plugins/baker.c"
    subprocess.run([*compiler, source, "-o", folder / "baker_backend.so"], check=True)
    return str(folder)


def pair(seed=0, operator="SUB"):
    """`x - y` and `y + weights`, whose ports are not in the order of their tensors."""
    writer = Writer()
    y, x, total, difference = (writer.tensor([1, 64]) for _ in range(4))
    writer.graph.inputs = [x, y]
    writer.node("ADD", [y, writer.constant(noise(1, 64, seed=seed))], [total], "Add")
    writer.node(operator, [x, y], [difference], operator.title())
    return writer.finish(difference, total)


ARRAYS = noise(1, 64, seed=7), noise(1, 64, seed=8)


def test_a_compiled_file_needs_no_compiler(store, baker, capfd):
    file = store("compile", pair(), "--backend-path", baker)
    options = {"backend-path": baker, "Baker.compiler": "false", "enable-internal-profiling": True}
    ours = delegated(pair(), {"compiled": file, **options})
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(pair()), *ARRAYS)
    del ours
    log = capfd.readouterr().err
    assert "Baker Subgraph" in log
    assert "no compiler" not in log


@pytest.mark.parametrize("other", [pair(seed=1), pair(operator="MUL"), DIGITS], ids=range(3))
def test_a_compiled_file_for_another_model_is_an_error(store, other):
    file = store("compile", pair())
    with pytest.raises(RuntimeError, match="computes something else than this model"):
        delegated(other, {"compiled": file})


def test_a_compiled_file_for_another_target_is_an_error(store, baker):
    file = store("compile", pair(), "--backend-path", baker)
    with pytest.raises(RuntimeError, match="compiled for `large`, and Baker here is `small`"):
        delegated(pair(), {"compiled": file, "backend-path": baker, "Baker.target": "small"})


def test_a_file_serves_its_own_shapes_and_others_are_compiled(store, capfd):
    file = store("compile", DIGITS, "--shape", "3,8,8,1", "--pin", "kind:Softmax=CpuRef")
    ours = delegated(DIGITS, {"compiled": file, "logging-severity": "info"})
    for batch in [3, 2]:
        assert_agree(ours, plain(DIGITS), noise(batch, 8, 8, 1))
    assert "runs on CpuRef: Softmax" in capfd.readouterr().err


def test_a_tuned_file_places_the_layers(store, capfd):
    file = store("tune", DIGITS, "--backends", "CpuAcc", "--pin", "kind:Softmax=CpuRef")
    ours = delegated(DIGITS, {"tuned": file, "logging-severity": "info"})
    assert_agree(ours, plain(DIGITS), noise(1, 8, 8, 1))
    on_reference = [line for line in capfd.readouterr().err.splitlines() if "on CpuRef" in line]
    assert on_reference
    assert all("Softmax" in line for line in on_reference)
    with pytest.raises(RuntimeError, match="made for another model"):
        delegated(pair(), {"tuned": file})
