"""Decoders: the session's key-value cache, the ordinary loop, and the chat example."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from forking import in_fork
from models import ROOT, identity, port
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

import tenon

WORDS = ["<end>", "<user>", "<model>", *"abcdefghijkl"]
WIDTH, POSITIONS = 16, 64
random = np.random.default_rng(2)
WEIGHTS = {
    name: random.standard_normal(shape).astype("float32")
    for name, shape in {
        "words": (len(WORDS), WIDTH),
        "places": (POSITIONS, WIDTH),
        "to_query": (WIDTH, WIDTH),
        "to_key": (WIDTH, WIDTH),
        "to_value": (WIDTH, WIDTH),
        "to_logits": (WIDTH, len(WORDS)),
    }.items()
}


def decoder():
    """One head of causal attention, with the ports of an export by Optimum."""
    node, projections = helper.make_node, ["query", "key", "value"]
    pasts = ["past_key_values.0.key", "past_key_values.0.value"]
    presents = ["present.0.key", "present.0.value"]
    nodes = [
        node("Gather", ["words", "input_ids"], ["meaning"]),
        node("Gather", ["places", "position_ids"], ["place"]),
        node("Add", ["meaning", "place"], ["x"]),
        *(node("MatMul", ["x", f"to_{name}"], [name]) for name in projections),
        node(
            "Attention",
            [*projections, "", *pasts],
            ["mixed", *presents],
            is_causal=1,
            q_num_heads=1,
            kv_num_heads=1,
            scale=0.02,
        ),
        node("MatMul", ["mixed", "to_logits"], ["logits"]),
    ]
    inputs = [port(name, ["batch", "tokens"], "int64") for name in ["input_ids", "position_ids"]]
    inputs += [port(name, ["batch", 1, "past_length", WIDTH]) for name in pasts]
    outputs = [port("logits", ["batch", "tokens", len(WORDS)])]
    outputs += [port(name, ["batch", 1, "length", WIDTH]) for name in presents]
    weights = [numpy_helper.from_array(value, name) for name, value in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]).SerializeToString()


def last_logits(tokens):
    x = WEIGHTS["words"][tokens] + WEIGHTS["places"][: len(tokens)]
    weights = np.exp(0.02 * (x @ WEIGHTS["to_key"]) @ (x[-1] @ WEIGHTS["to_query"]))
    return weights / weights.sum() @ x @ WEIGHTS["to_value"] @ WEIGHTS["to_logits"]


def feed(tokens, start):
    return {"input_ids": [tokens], "position_ids": [list(range(start, start + len(tokens)))]}


def check_step(session, history, tokens):
    [logits] = session.run(None, feed(tokens, len(history)))
    assert_allclose(logits, [[last_logits(history + tokens)]], atol=1e-3)
    assert session.cache_length == len(history + tokens)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_session_keeps_the_cache(isolate):
    session = tenon.Session(decoder(), kv_cache=8, logits_to_keep=1, isolate=isolate)
    assert [port.name for port in session.get_inputs()] == ["input_ids", "position_ids"]
    check_step(session, [], [3, 4, 5])
    check_step(session, [3, 4, 5], [6])
    check_step(session, [3, 4, 5, 6], [7, 8])
    with pytest.raises(tenon.CacheFull, match="6 of at most 8"):
        session.run(None, feed([1, 2, 3], 6))
    session.truncate_cache(2)
    check_step(session, [3, 4], [9])
    assert pickle.loads(pickle.dumps(session)).cache_length == 0
    session.reset_state()
    check_step(session, [], [10])


def test_looking_at_a_step_leaves_the_cache():
    session = tenon.Session(decoder(), kv_cache=8, logits_to_keep=1)
    check_step(session, [], [3, 4, 5])
    assert "layer" in {event.kind for event in session.profile(feed([9], 3))}
    assert "UpdateSlice" in {layer.kind for layer in session.get_placement(feed([9], 3))}
    check_step(session, [3, 4, 5], [6])


def test_a_forked_child_never_goes_on_without_the_tokens(probe):
    def go_on():
        check_step(session, [3, 4, 5], [6])

    def start_anew():
        with pytest.raises(tenon.StateLost, match="reset_state"):
            go_on()
        session.reset_state()
        check_step(session, [], [7])

    session = tenon.Session(decoder(), kv_cache=8, logits_to_keep=1, backends=["CpuAcc", "CpuRef"])
    check_step(session, [], [3, 4, 5])
    in_fork(go_on)

    # The child of a process with a plugin loads the model again.
    arguments = probe | {"backends": ["CpuAcc", "Probe", "CpuRef"]}
    session = tenon.Session(decoder(), kv_cache=8, logits_to_keep=1, **arguments)
    in_fork(lambda: check_step(session, [], [7]))
    check_step(session, [], [3, 4, 5])
    in_fork(start_anew)
    go_on()


def test_wrong_lengths_and_models_are_refused():
    session = tenon.Session(decoder(), kv_cache=8)
    for length in [-1, 1, 2**70]:
        with pytest.raises(tenon.InvalidArgument, match=str(length)):
            session.truncate_cache(length)
    with pytest.raises(tenon.ModelError, match="past_key_values"):
        tenon.Session(identity(), kv_cache=8)
    plain = tenon.Session(identity())
    assert plain.cache_length == 0
    with pytest.raises(tenon.InvalidArgument, match="kv-cache"):
        plain.truncate_cache(0)


def test_the_ordinary_loop_feeds_the_presents_back():
    session, tokens = tenon.Session(decoder()), [3, 4, 5, 6, 7]
    names = [port.name for port in session.get_inputs()[2:]]
    pasts = [np.zeros((1, 1, 0, WIDTH), "float32")] * 2
    for length, token in enumerate(tokens):
        inputs = feed([token], length) | dict(zip(names, pasts, strict=True))
        logits, *pasts = session.run(None, inputs)
        assert_allclose(logits[0, 0], last_logits(tokens[: length + 1]), atol=1e-3)


def test_an_outputs_memory_is_reused_only_when_no_array_is_left():
    session = tenon.Session(identity())

    def run(value, size=10_000):
        return session.run(None, {"x": np.full(size, value, "float32")})[0]

    first = run(1)
    address, view = first.ctypes.data, first[5:]
    del first
    second = run(2)
    assert_array_equal(view, 1)
    del view
    longer = run(3, 11_000)
    assert longer.ctypes.data == address
    session = None
    assert_array_equal(second, 2)
    assert_array_equal(longer, np.full(11_000, 3))


def test_the_chat_example(tmp_path):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}'
    )
    # Like those that drop a model's reasoning, it rewrites earlier replies: it keeps two words.
    (tmp_path / "chat_template.jinja").write_text(
        "{% for turn in messages %}"
        "{% if turn.role == 'user' %}<user> {{ turn.content }} <model> "
        "{% else %}{{ turn.content.split()[:2] | join(' ') }} <end> {% endif %}"
        "{% endfor %}"
    )
    (tmp_path / "model.onnx").write_bytes(decoder())

    questions, history, replies = ["a b c", "d", "e f"], [], []
    for question in questions:
        history += [WORDS.index(word) for word in f"<user> {question} <model>".split()]
        reply = []
        while len(reply) < 5 and (token := last_logits(history + reply).argmax()) != 0:
            reply.append(token)
        replies.append(" ".join(WORDS[token] for token in reply))
        history += [*reply[:2], 0]
    assert all(len(reply.split()) > 3 for reply in replies), "no turn would cut the cache back"

    def chat(capacity):
        script = ROOT / "runtime/python/examples/chat.py"
        words = [script, tmp_path / "model.onnx", "--reply", "5", "--capacity", str(capacity)]
        text = "\n".join(questions)
        return subprocess.run([sys.executable, *words], input=text, capture_output=True, text=True)

    assert chat(POSITIONS).stdout.splitlines() == replies
    cramped = chat(12)
    assert cramped.returncode == 1 and "raise --capacity" in cramped.stderr
