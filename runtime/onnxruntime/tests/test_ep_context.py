"""Models whose partitions travel as EPContext nodes."""

import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from rig import NAME, agree, noise, parse, partitions, session

SPLIT = parse(
    "g (float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w)  b = Asinh(a)  y = Sub(b, a) }",
    w=noise(64, 64),
)
FIXED = parse("g (float[4] x) => (float[4] y) { a = Neg(x)  y = Mul(a, x) }")


def export(model, folder, is_embedded, options=None):
    """Gives the new model, in a folder that has been moved and no longer has the source."""
    (folder / "made").mkdir()
    (source := folder / "made/m.onnx").write_bytes(model)
    config = {"ep.context_enable": 1, "ep.context_embed_mode": int(is_embedded)}
    session(source, options, config)
    source.unlink()
    return shutil.move(folder / "made", folder / "moved") / "m_ctx.onnx"


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_model_travels_and_takes_any_shape(tmp_path, is_embedded):
    path = export(SPLIT, tmp_path, is_embedded)
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == ["EPContext", "Asinh", "EPContext"]
    assert not graph.initializer
    assert len(list(path.parent.iterdir())) == (1 if is_embedded else 3)
    ours = session(path.read_bytes() if is_embedded else path)
    assert partitions(ours) == [["EPContext"]] * 2
    agree(ours, SPLIT, {"x": noise(1, 64)}, {"x": noise(9, 64)})


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_backend_s_compiler_runs_only_in_the_export(device, tmp_path, is_embedded):
    path, journal = export(FIXED, tmp_path, is_embedded, device), device["Device.journal"]
    assert "compile" in journal.read_text()
    journal.unlink()
    agree(session(path, device), FIXED, {"x": noise(4)})
    assert "run" in journal.read_text()
    assert "compile" not in journal.read_text()
    with pytest.raises(Exception, match="it needs the backend Device"):
        session(path)


def test_onnx_runtime_s_compiler_makes_such_a_model():
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(
        [it for it in onnxruntime.get_ep_devices() if it.ep_name == NAME], {}
    )
    model = onnxruntime.ModelCompiler(options, SPLIT, embed_compiled_data_into_model=True)
    agree(session(model.compile_to_bytes()), SPLIT, {"x": noise(2, 64)})


def test_content_that_is_missing_or_damaged_fails_the_session(tmp_path):
    path = export(FIXED, tmp_path, is_embedded=False)
    with pytest.raises(Exception, match="load the model by its path"):
        session(path.read_bytes())
    agree(session(path.read_bytes(), config={"ep.context_file_path": path}), FIXED, {"x": noise(4)})
    [content] = set(path.parent.iterdir()) - {path}
    content.write_bytes(content.read_bytes()[:-20])
    with pytest.raises(Exception, match=f"{content.name}: the ONNX model is truncated"):
        session(path)
    content.write_bytes(parse("g (float[4] x, float[4] z) => (float[4] y) { y = Add(x, z) }"))
    with pytest.raises(Exception, match="its content belongs to another node"):
        session(path)
    content.unlink()
    with pytest.raises(Exception, match=f"cannot read .*{content.name}"):
        session(path)


@pytest.mark.parametrize("declared", ["INT32", "DOUBLE", "STRING"])
def test_content_of_another_type_than_its_node_fails_the_run(tmp_path, declared):
    model = onnx.load(export(FIXED, tmp_path, is_embedded=True))
    model.graph.ClearField("value_info")
    model.graph.output[0].type.tensor_type.elem_type = getattr(onnx.TensorProto, declared)
    with pytest.raises(Exception, match="but the model declares another type"):
        session(model.SerializeToString()).run(None, {"x": noise(4)})


def test_content_is_not_read_from_outside_the_model_s_folder(tmp_path):
    path = export(FIXED, tmp_path, is_embedded=False)
    model = onnx.load(path)
    [name] = [it for it in model.graph.node[0].attribute if it.name == "ep_cache_context"]
    name.s = b"../moved/" + name.s
    onnx.save(model, path)
    with pytest.raises(Exception, match="outside the model's folder"):
        session(path)


def test_partitions_that_share_a_computed_weight_travel(tmp_path):
    text = """g (float[n, 4] x) => (float[n, 4] y) {
        d = DequantizeLinear(w, scale)  e = Transpose(d)
        a = Mul(x, e)  b = Asinh(a)  y = Mul(b, e)
    }"""
    model = parse(text, w=np.int8([[1], [2], [3], [4]]), scale=np.float32(0.5))
    for ours in session(model), session(export(model, tmp_path, is_embedded=True)):
        assert len(partitions(ours)) == 2
        agree(ours, model, {"x": noise(2, 4)})


def test_an_initializer_that_was_an_input_travels(tmp_path):
    model = parse("g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", w=noise(4))
    agree(session(export(model, tmp_path, is_embedded=True)), model, {"x": noise(4)})


def test_the_same_export_again_writes_only_a_file_that_is_damaged(tmp_path):
    path = tmp_path / "m_ctx.onnx"
    config = {"ep.context_enable": 1, "ep.context_file_path": path}
    session(FIXED, config=config)
    path.unlink()
    [content] = tmp_path.iterdir()
    os.utime(content, (1, 1))
    session(FIXED, config=config)
    assert content.stat().st_mtime == 1
    path.unlink()
    content.write_bytes(content.read_bytes()[:-1])
    session(FIXED, config=config)
    agree(session(path), FIXED, {"x": noise(4)})


def test_a_later_export_leaves_an_earlier_one_as_it_was(tmp_path):
    text, path = "g (float[4] x) => (float[4] y) { y = Add(x, w) }", tmp_path / "m_ctx.onnx"
    models = [parse(text, w=noise(4, seed=seed)) for seed in range(2)]
    for number, model in enumerate(models):
        session(model, config={"ep.context_enable": 1, "ep.context_file_path": path})
        path.rename(tmp_path / f"{number}.onnx")
    for number, model in enumerate(models):
        agree(session(tmp_path / f"{number}.onnx"), model, {"x": noise(4)})
    with pytest.raises(Exception, match="export the original"):
        session(tmp_path / "0.onnx", config={"ep.context_enable": 1})
