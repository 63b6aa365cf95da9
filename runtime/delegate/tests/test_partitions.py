"""Which nodes are delegated, and that the results stay LiteRT's."""

import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, load_delegate
from rig import DIGITS, LIBRARY, ROOT, Writer, assert_agree, delegated, noise, operators, plain, run

INFO = {"logging-severity": "info"}
SHAPE = [2, 4]


def dense(writer, source, weights):
    return writer.node("FULLY_CONNECTED", [source, weights, -1], [writer.tensor(SHAPE)])


def tanh(writer, source):
    return writer.node("TANH", [source], [writer.tensor(SHAPE)])


@pytest.fixture
def sample(plugins):
    return {"backends": "SampleC", "dynamic-backends-path": plugins}


def test_a_whole_model_is_delegated_at_every_size(capfd):
    ours, theirs = delegated(DIGITS, INFO), plain(DIGITS)
    for batch in [1, 5, 1, *range(2, 14)]:
        assert_agree(ours, theirs, noise(batch, 8, 8, 1))
        assert operators(ours) == ["DELEGATE"]
    log = capfd.readouterr().err
    assert "reads `picture` float32[5, 8, 8, 1]" in log
    assert "writes `scores` float32[5, 10]" in log
    assert "CpuRef" not in log


def test_an_input_may_change_its_rank_and_be_empty():
    writer = Writer()
    model = writer.finish(tanh(writer, writer.input(SHAPE)))
    ours, theirs = delegated(model, {"backends": "CpuRef"}), plain(model)
    for shape in [(3, 2, 5), (7,), (2, 4)]:
        assert_agree(ours, theirs, noise(*shape))
    ours.resize_tensor_input(0, [0, 4])
    ours.allocate_tensors()
    ours.invoke()
    assert list(ours.get_output_details()[0]["shape"]) == [0, 4]


def test_a_model_that_is_too_small_until_it_is_resized():
    writer = Writer()
    inputs = [writer.input([1, -1, -1, 2]), writer.constant(noise(3, 5, 5, 2))]
    inputs.append(writer.constant(noise(3)))
    output = writer.tensor([1, -1, -1, 3])
    model = writer.finish(
        writer.node("CONV_2D", inputs, [output], "Conv2D", padding=1, strideH=1, strideW=1)
    )
    ours = delegated(model)
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(model), noise(1, 9, 12, 2))


def test_a_size_that_does_not_work_out_is_an_error_and_no_more():
    ours = delegated(DIGITS)
    with pytest.raises(RuntimeError, match=r"Tenon: node `#0 .*CONV_2D"):
        run(ours, noise(1, 8))
    assert_agree(ours, plain(DIGITS), noise(2, 8, 8, 1))


@pytest.mark.parametrize("with_xnnpack", [False, True])
def test_what_a_backend_refuses_stays_with_litert(sample, capfd, with_xnnpack):
    writer = Writer()
    weights = writer.constant(noise(4, 4))
    first = dense(writer, writer.input(SHAPE), weights)
    model = writer.finish(dense(writer, tanh(writer, first), weights), first)
    if with_xnnpack:
        delegates = [load_delegate(LIBRARY, sample | INFO)]
        ours = Interpreter(model_content=model, experimental_delegates=delegates)
    else:
        ours = delegated(model, sample | INFO)
    assert operators(ours) == ["DELEGATE", "DELEGATE", "TANH"]
    for batch in (2, 7):
        assert_agree(ours, plain(model), noise(batch, 4))
    log = capfd.readouterr().err
    assert "delegated 2 of 3 nodes, in 2 partitions" in log
    assert "LiteRT keeps TANH `#1 t3`: SampleC: " in log

    ours = delegated(model, sample | INFO | {"backends": "SampleC,CpuRef"})
    assert_agree(ours, plain(model), noise(2, 4))
    assert operators(ours) == ["DELEGATE"]
    assert "on CpuRef: Unary `#1 t3` (SampleC: " in capfd.readouterr().err

    with pytest.raises((RuntimeError, ValueError), match=r"LiteRT would run these nodes:\s+TANH"):
        delegated(model, sample | {"disable-tflite-runtime-fallback": True})


def test_a_partition_is_compiled_once_though_another_fails_to(tmp_path):
    compiler = ["cc", "-shared", "-fPIC", "-pthread", f"-I{ROOT}/plugin-api/abi/include"]
    source, journal = ROOT / "tests/plugins/device/device.c", tmp_path / "journal"
    subprocess.run([*compiler, source, "-o", tmp_path / "device_backend.so"], check=True)
    writer = Writer()
    x = writer.input(SHAPE)
    last = bent = tanh(writer, writer.node("NEG", [x], [writer.tensor(SHAPE)]))
    # The device accepts each of these, but its compiler has no room for so many.
    for _ in range(40):
        last = writer.node("ADD", [last, bent], [writer.tensor(SHAPE)], "Add")
    model = writer.finish(last)
    options = {"backends": "Device", "backend-path": tmp_path, "Device.journal": journal}
    ours = delegated(model, options)
    assert_agree(ours, plain(model), noise(2, 4))
    assert operators(ours) == [*["ADD"] * 40, "DELEGATE", "TANH"]
    assert journal.read_text().count("create_workload") == 1


def test_a_model_of_which_nothing_is_taken(sample):
    writer = Writer()
    model = writer.finish(tanh(writer, writer.input(SHAPE)))
    ours = delegated(model, sample)
    assert operators(ours) == ["TANH"]
    assert_agree(ours, plain(model), noise(2, 4))


def test_a_size_that_a_backend_refuses_falls_back(plugins, capfd):
    writer = Writer()
    inputs = [writer.input(SHAPE), writer.input(SHAPE)]
    model = writer.finish(writer.node("ADD", inputs, [writer.tensor(SHAPE)], "Add"))
    ours = delegated(model, {"backends": "Minimal", "dynamic-backends-path": plugins})
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(model), noise(2, 4), noise(1, 4))
    assert "CpuRef helps with the inputs [[2, 4], [1, 4]]" in capfd.readouterr().err


@pytest.mark.parametrize("is_output", [False, True])
def test_float16_weights_are_constants_in_every_partition(sample, is_output):
    writer = Writer()
    stored = writer.constant(noise(4, 4).astype("float16"))
    weights = writer.node("DEQUANTIZE", [stored], [writer.tensor([4, 4])])
    last = dense(writer, tanh(writer, dense(writer, writer.input(SHAPE), weights)), weights)
    model = writer.finish(last, *[weights] * is_output)
    ours = delegated(model, sample)
    assert operators(ours) == ["DELEGATE", "DELEGATE", *["DEQUANTIZE"] * is_output, "TANH"]
    assert_agree(ours, plain(model), noise(2, 4))


def test_sparse_weights():
    writer = Writer()
    stored = writer.constant(noise(5), shape=[4, 4])
    rows = schema.DimensionMetadataT(denseSize=4)
    columns = schema.DimensionMetadataT(
        format=1,
        arraySegmentsType=1,
        arraySegments=schema.Int32VectorT([0, 2, 2, 3, 5]),
        arrayIndicesType=1,
        arrayIndices=schema.Int32VectorT([0, 3, 1, 2, 3]),
    )
    writer.graph.tensors[stored].sparsity = schema.SparsityParametersT([0, 1], [], [rows, columns])
    weights = writer.node("DENSIFY", [stored], [writer.tensor([4, 4])])
    model = writer.finish(dense(writer, writer.input(SHAPE), weights))
    ours = delegated(model)
    assert operators(ours) == ["DELEGATE"]
    assert_agree(ours, plain(model), noise(2, 4))


def test_a_shape_that_depends_on_data_is_left_to_litert():
    writer = Writer()
    inputs = [tanh(writer, writer.input(SHAPE)), writer.input([2], "int32")]
    model = writer.finish(tanh(writer, writer.node("RESHAPE", inputs, [writer.tensor([-1, -1])])))
    ours = delegated(model)
    assert operators(ours) == ["DELEGATE", "DELEGATE", "RESHAPE"]
    # LiteRT alone would keep the first shape, so it starts anew each time.
    for shape in ([4, 2], [1, 8], [1, 8], [8, 1]):
        assert_agree(ours, plain(model), noise(2, 4), np.array(shape, "int32"))


def test_a_branch_stays_with_litert_and_its_subgraphs_do_not(capfd):
    writer = Writer()
    inputs = [writer.input([1], "bool"), writer.input(SHAPE)]
    branches = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    writer.finish(writer.node("IF", inputs, [writer.tensor(SHAPE)], "If", **branches))
    for operator in ("TANH", "LOGISTIC"):
        writer.begin_subgraph()
        model = writer.finish(writer.node(operator, [writer.input(SHAPE)], [writer.tensor(SHAPE)]))
    ours, theirs = delegated(model, INFO), plain(model)
    assert operators(ours) == ["IF"]
    assert capfd.readouterr().err.count("delegated 1 of 1 nodes") == 2
    for condition, batch in [(True, 2), (False, 2), (True, 3)]:
        assert_agree(ours, theirs, np.array([condition]), noise(batch, 4))


def test_state_lives_in_litert_and_is_reset_with_it():
    writer = Writer()
    inputs = [writer.input(SHAPE), *map(writer.constant, [noise(4, 4), noise(4, 4), noise(4)])]
    inputs.append(writer.tensor(SHAPE, variable=True))
    model = writer.finish(
        writer.node("RNN", inputs, [writer.tensor(SHAPE)], "RNN", fusedActivationFunction=4)
    )
    ours = delegated(model, {"backends": "CpuAcc,CpuRef"})
    assert operators(ours) == ["DELEGATE"]
    [first], [second] = run(ours, noise(2, 4)), run(ours, noise(2, 4))
    assert not np.allclose(first, second)
    ours.reset_all_variables()
    np.testing.assert_array_equal(run(ours, noise(2, 4))[0], first)


def test_a_plugin_supplies_an_operator_that_litert_lacks(sample):
    writer = Writer()
    model = writer.finish(writer.node("SumOfSquares", [writer.input(SHAPE)], [writer.tensor([2])]))
    [found] = run(delegated(model, sample), noise(3, 4))
    np.testing.assert_allclose(found, np.square(noise(3, 4)).sum(1), rtol=1e-5)


def test_one_delegate_serves_several_interpreters():
    delegates = [load_delegate(LIBRARY)]
    first, second = (Interpreter(None, DIGITS, delegates) for _ in range(2))
    assert operators(first) == operators(second) == ["DELEGATE"]
    assert_agree(first, plain(DIGITS), noise(3, 8, 8, 1))
    del first, delegates
    assert_agree(second, plain(DIGITS), noise(2, 8, 8, 1))


@pytest.mark.parametrize("spec", [None, b"nonsense"])
def test_a_quant_spec_stays_with_litert(spec, capfd):
    writer = Writer()
    operands = [writer.input(SHAPE), writer.constant(noise(4, 4)), -1]
    spec = spec and np.frombuffer(spec, np.uint8)
    result = [writer.tensor(SHAPE)]
    writer.node("FULLY_CONNECTED", operands, result, "FullyConnected", quantSpec=spec)
    model = writer.finish(*result)
    if spec is None:
        assert operators(delegated(model)) == ["DELEGATE"]
        return
    with pytest.raises((RuntimeError, ValueError), match="quant_spec"):
        delegated(model, INFO).allocate_tensors()
    assert "a quant_spec is not implemented" in capfd.readouterr().err


@pytest.mark.parametrize("first", ["scales", "input", "zero points"])
def test_blocks_take_tensor_0_as_zero_points_only_if_it_can_be(first):
    scales, stored = np.abs(noise(4, 2)), (noise(4, 64) * 3).astype("int8")
    zero_points = (noise(4, 2, seed=1) * 2).astype("int8") * (first == "zero points")
    writer = Writer()
    makers = {
        "scales": lambda: writer.constant(scales),
        "input": lambda: writer.input([1, 64]),
        "zero points": lambda: writer.constant(zero_points),
    }
    made = {name: makers[name]() for name in dict.fromkeys([first, *makers])}
    weights, blocks = writer.constant(stored), schema.BlockwiseQuantizationT(made["scales"], 0, 32)
    quantization = schema.QuantizationParametersT(detailsType=2, details=blocks)
    writer.graph.tensors[weights].quantization = quantization
    operands, result = [made["input"], weights, -1], [writer.tensor([1, 4])]
    model = writer.finish(writer.node("FULLY_CONNECTED", operands, result))
    [found] = run(delegated(model, {"backends": "CpuRef"}), noise(1, 64))
    real = (stored - zero_points.repeat(32, 1)) * scales.repeat(32, 1)
    np.testing.assert_allclose(found, noise(1, 64) @ real.T, atol=1e-3)
