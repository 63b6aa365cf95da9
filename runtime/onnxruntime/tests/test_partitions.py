"""Which nodes the provider takes, and which it leaves to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from rig import WHOLE, agree, noise, parse, partitions, session
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

# CpuAcc has no Asinh.
AROUND = parse("""g (float[n, 4] x) => (float[n, 4] y) {
    a = Relu(x)  b = Asinh(a)  c = Neg(x)  d = Add(a, b)  y = Mul(d, c)
}""")


def test_what_only_cpu_ref_would_run_is_left_and_splits_the_graph(capfd):
    ours = session(AROUND, log_severity_level=1)
    assert partitions(ours) == [["Add", "Mul"], ["Neg", "Relu"]]
    log = capfd.readouterr().err
    assert "takes 4 of 5 nodes, in 2 partitions" in log
    assert "ONNX Runtime keeps Asinh `b`: CpuAcc: " in log
    agree(ours, AROUND, *({"x": noise(rows, 4)} for rows in (3, 1, 0, 100, 3)))


def test_cpu_ref_runs_it_if_it_is_named():
    ours = session(AROUND, **WHOLE)
    assert len(partitions(ours)) == 1
    agree(ours, AROUND, {"x": noise(3, 4)})


def test_a_session_that_may_not_fall_back_says_why_it_fails(capfd):
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        session(AROUND, config=WHOLE["config"])
    assert "ONNX Runtime keeps Asinh `b`" in capfd.readouterr().err


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_are_split_without_cycles(seed):
    random, names, nodes = np.random.default_rng(seed), ["x"], []
    for index in range(40):
        operator = random.choice(["Asinh", "Tanh", "Sub", "Max"])
        reads = random.choice(names[-8:], 1 if operator.endswith("h") else 2)
        nodes.append(f"v{index} = {operator}({', '.join(reads)})")
        names.append(f"v{index}")
    nodes.append(f"y = Concat<axis = 0>({', '.join(names)})")
    model = parse(f"g (float[n] x) => (float[m] y) {{ {'  '.join(nodes)} }}")
    level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    ours = session(model, graph_optimization_level=level)
    taken = sum(partitions(ours), [])
    assert "Asinh" not in taken
    assert len(taken) == sum("Asinh" not in node for node in nodes)
    agree(ours, model, {"x": noise(5)})


def test_a_scikit_learn_pipeline_is_split_between_the_two():
    features, labels = load_iris(return_X_y=True)
    features = features.astype(np.float32)
    forest = RandomForestClassifier(5, random_state=0)
    pipeline = make_pipeline(PCA(3), forest).fit(features, labels)
    model = to_onnx(pipeline, features[:1]).SerializeToString()
    ours = session(model)
    taken = sum(partitions(ours), [])
    assert {"MatMul", "Sub"} <= set(taken)
    assert not {"TreeEnsembleClassifier", "ZipMap"} & set(taken)
    predicted, chances = ours.run(None, {"X": features})
    np.testing.assert_array_equal(predicted, pipeline.predict(features))
    chances = [list(row.values()) for row in chances]
    np.testing.assert_allclose(chances, pipeline.predict_proba(features), atol=1e-6)


def test_strings_are_left():
    model = parse("""g (string[n] text) => (string[n] y, int64[1] count) {
        x = Cast<to = 1>(text)  a = Neg(x)  y = Cast<to = 8>(a)  count = Shape(text)
    }""")
    ours = session(model, WHOLE["options"])
    assert partitions(ours) == [["Neg"]]
    agree(ours, model, {"text": np.array(["1.5", "-2"])})


def test_a_sequence_stays_inside_a_partition_or_outside():
    nodes = "a = Neg(x)  s = SequenceConstruct(a, x)  y = ConcatFromSequence<axis = 0>(s)"
    inside = parse(f"g (float[n] x) => (float[m] y) {{ {nodes} }}")
    agree(session(inside, **WHOLE), inside, {"x": noise(3)})
    outside = parse(f"g (float[n] x) => (float[m] y, seq(float[n]) s) {{ {nodes} }}")
    ours = session(outside)
    assert partitions(ours) == [["Neg"]]
    agree(ours, outside, {"x": noise(3)})


def test_an_operator_that_tenon_lacks_is_left(capfd):
    model = parse("""g (float[2, 2] x) => (float[2, 2] y) {
        a = Neg(x)  b = com.microsoft.Inverse(a)  y = Relu(b)
    }""")
    ours = session(model, WHOLE["options"], log_severity_level=1)
    assert partitions(ours) == [["Neg"], ["Relu"]]
    assert "ONNX Runtime keeps Inverse `b`" in capfd.readouterr().err
    agree(ours, model, {"x": noise(2, 2)})


def test_nodes_after_a_shape_that_depends_on_data_are_still_tried():
    model = parse("""g (float[n] x, int64[k] shape) => (float[] y) {
        a = Reshape(x, shape)  b = Relu(a)  c = Asinh(b)  y = Neg(c)
    }""")
    ours = session(model)
    assert partitions(ours) == [["Neg"], ["Relu", "Reshape"]]
    agree(ours, model, *({"x": noise(6), "shape": np.array(it)} for it in ([2, 3], [3, 1, 2])))


def test_a_guess_that_does_not_suit_the_model_leaves_nothing_behind():
    text = "g (float[n] x) => (float[m, 7] y) { a = Reshape(x, shape)  y = Tanh(a) }"
    model = parse(text, shape=[-1, 7])
    ours = session(model)
    assert partitions(ours) == [["Reshape", "Tanh"]]
    agree(ours, model, {"x": noise(14)})
    with pytest.raises(Exception, match=r"Tenon: node `a` \(Reshape\)"):
        ours.run(None, {"x": noise(15)})


def test_an_accelerator_alone_gets_only_what_it_has_accepted(device):
    model = parse("""g (float[n] x, int64[2] shape) => (float[a, b] y) {
        s = Add(x, x)  r = Reshape(s, shape)  t = Tanh(r)  y = Neg(t)
    }""")
    ours = session(model, device)
    assert partitions(ours) == [["Add"], ["Neg"]]
    agree(ours, model, {"x": noise(6), "shape": np.array([2, 3])})


def test_an_accelerator_is_spared_only_the_transposes_that_tenon_adds(plugins):
    text = """g (float[5, 2] x) => (float[3, 2] y) {
        a = Gemm<transA = 1>(x, w)  b = Relu(a)  y = Transpose(b)
    }"""
    model, level = parse(text, w=noise(5, 3)), onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options = {"backend-file": plugins / "sample_backend.so", "backends": "SampleC"}
    ours = session(model, options, graph_optimization_level=level)
    assert partitions(ours) == [["Gemm", "Relu"]]
    agree(ours, model, {"x": noise(5, 2)})


def test_a_partition_that_its_compiler_rejects_is_left(device):
    model = parse("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    ours = session(model, device | {"Device.fault": "compile"})
    assert partitions(ours) == []
    agree(ours, model, {"x": noise(4)})


def test_cpu_ref_steps_in_at_a_shape_that_the_backends_refuse(device, capfd):
    model = parse("g (float[n] x, float[m] z) => (float[k] y) { y = Add(x, z) }")
    agree(session(model, device), model, *({"x": noise(n), "z": noise(1)} for n in (4, 5)))
    log = capfd.readouterr().err
    assert "CpuRef helps with the inputs [[4], [1]]" in log
    assert log.count("CpuRef helps") == 1


def test_a_refusal_that_only_the_guess_causes_does_not_count():
    text = """g (float[1, n] x) => (float y) {
        a = Slice(x, one, end, one)  y = ReduceSum<keepdims = 0>(a)
    }"""
    model = parse(text, one=[1], end=[1000])
    ours = session(model)
    assert partitions(ours) == [["ReduceSum", "Slice"]]
    agree(ours, model, {"x": noise(1, 5)})


def test_a_quantized_weight_goes_with_each_of_its_readers():
    text = """g (float[n, 8] x) => (float[n, 8] y) {
        w = DequantizeLinear(stored, scale)  a = MatMul(x, w)  b = Asinh(a)  y = MatMul(b, w)
    }"""
    model = parse(text, stored=(noise(8, 8) * 100).astype(np.int8), scale=np.float32(0.01))
    ours = session(model)
    assert partitions(ours) == [["DequantizeLinear", "MatMul"]] * 2
    x, w = noise(3, 8), (noise(8, 8) * 100).astype(np.int8) * np.float32(0.01)
    np.testing.assert_allclose(ours.run(None, {"x": x})[0], np.arcsinh(x @ w) @ w, atol=1e-5)


def loop(operator):
    text = f"""g (float[n] x, int64 turns) => (float[n] y) {{
        step = Tanh(x)
        y = Loop<body = b (int64 i, bool go, float[n] old) => (bool on, float[n] new) {{
            on = Identity(go)  sum = Add(old, step)  scaled = Mul(sum, half)
            new = {operator}(scaled)
        }}>(turns, , x)
    }}"""
    return parse(text, half=np.float32(0.5))


TURNS = [{"x": noise(3), "turns": np.array(turns)} for turns in (1, 5, 300)]


def test_a_loop_is_taken_whole():
    ours = session(loop("Relu"), config=WHOLE["config"])
    assert partitions(ours) == [["Loop", "Tanh"]]
    agree(ours, loop("Relu"), *TURNS)


def test_a_loop_with_a_refused_node_is_left_and_the_rest_of_its_body_is_taken():
    ours = session(loop("Asinh"))
    taken = sum(partitions(ours), [])
    assert {"Add", "Mul", "Tanh"} <= set(taken)
    assert not {"Asinh", "Loop"} & set(taken)
    agree(ours, loop("Asinh"), *TURNS)


@pytest.mark.parametrize("operator", ["Relu", "Asinh"])
def test_both_branches_give_their_results(operator):
    model = parse(f"""g (float[n] x, bool which) => (float[m] y) {{
        y = If<then_branch = t () => (float[n] a) {{ a = {operator}(x) }},
               else_branch = e () => (float[m] b) {{ b = Concat<axis = 0>(x, x) }}>(which)
    }}""")
    ours = session(model)
    assert partitions(ours) == ([["If"]] if operator == "Relu" else [["Concat"]])
    agree(ours, model, *({"x": noise(3), "which": np.array(it)} for it in (True, False, True)))


def test_an_initializer_can_be_overridden():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=noise(2))
    feeds = [{"x": noise(2)}, {"x": noise(2), "w": noise(2, seed=1)}, {"x": noise(2)}]
    agree(session(model, **WHOLE), model, *feeds)


@pytest.mark.parametrize("stale", [[1, 4], [4], []])
def test_a_shape_that_the_file_states_wrongly_does_not_fail_a_run(stale):
    model = parse("g (float[] x) => (float[] y) { a = Asinh(x)  y = Neg(a) }")
    model = onnx.load_from_string(model)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, stale))
    model = model.SerializeToString()
    ours = session(model)
    assert partitions(ours) == [["Neg"]]
    agree(ours, model, {"x": noise(3, 4)})


def test_the_body_of_a_sequence_map_is_left():
    model = parse("""g (seq(float[n]) s) => (seq(float[n]) t) {
        t = SequenceMap<body = b (float[n] x) => (float[n] y) { y = Neg(x) }>(s)
    }""")
    agree(session(model), model, {"s": [noise(2), noise(3)]})
