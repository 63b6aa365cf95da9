"""Decoders with GroupQueryAttention, whose pasts and presents may share their buffers."""

import json

import numpy as np
import onnxruntime
import onnxruntime_ep_tenon
import onnxruntime_genai as genai
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rig import NAME, WHOLE, noise, parse, partitions, plain, session

LAYERS, HEADS, GROUPS, HEAD, WORDS, CAPACITY = 2, 4, 2, 16, 50, 40
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def decoder(activation="Tanh"):
    """A tiny model in the form that GenAI's builder gives."""
    angles = np.outer(np.arange(CAPACITY), 0.7 ** np.arange(HEAD // 2)).astype(np.float32)
    width, packed = HEADS * HEAD, (HEADS + 2 * GROUPS) * HEAD
    weights = {"table": noise(WORDS, width), "head": noise(width, WORDS, seed=1)}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles), "one": 1, "axes": [1]}
    nodes = """
        seen = ReduceSum<keepdims = 0>(attention_mask, axes)  last = Sub(seen, one)
        lasts = Cast<to = 6>(last)
        sizes = Shape(attention_mask)  size = Gather(sizes, one)  total = Cast<to = 6>(size)
        h0 = Gather(table, input_ids)"""
    for i in range(LAYERS):
        weights[f"w{i}"] = noise(width, packed, seed=2 + i) / 2
        nodes += f"""
            p{i} = MatMul(h{i}, w{i})
            a{i}, "present.{i}.key", "present.{i}.value" = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {GROUPS}, do_rotary = 1>
                (p{i}, , , "past_key_values.{i}.key", "past_key_values.{i}.value",
                 lasts, total, cos, sin)
            s{i} = Add(a{i}, h{i})  h{i + 1} = {activation}(s{i})"""
    pasts = [f'float[batch, {GROUPS}, past, {HEAD}] "past_key_values.{it}"' for it in CACHES]
    presents = [f'float[batch, {GROUPS}, total, {HEAD}] "present.{it}"' for it in CACHES]
    text = f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask,
        {", ".join(pasts)})
        => (float[batch, new, {WORDS}] logits, {", ".join(presents)})
        {{ {nodes}  logits = MatMul(h{LAYERS}, head) }}"""
    return parse(text, **weights)


def steps(counts, batch):
    total = 0
    for count in counts:
        total += count
        tokens = np.random.default_rng(total).integers(0, WORDS, (batch, count))
        yield {"input_ids": tokens, "attention_mask": np.ones((batch, total), np.int64)}


def ordinary_loop(engine, feeds, batch):
    pasts = [np.zeros((batch, GROUPS, 0, HEAD), np.float32)] * len(CACHES)
    for feed in feeds:
        fed = {f"past_key_values.{name}": past for name, past in zip(CACHES, pasts, strict=True)}
        logits, *pasts = engine.run(None, feed | fed)
        yield logits, pasts


def shared_loop(engine, feeds, batch):
    caches = [np.full((batch, GROUPS, CAPACITY, HEAD), 7, np.float32) for _ in CACHES]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(cache) for cache in caches]
    for feed in feeds:
        binding = engine.io_binding()
        binding.bind_output("logits")
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(CACHES, values, strict=True):
            binding.bind_ortvalue_input(f"past_key_values.{name}", value)
            binding.bind_ortvalue_output(f"present.{name}", value)
        engine.run_with_iobinding(binding)
        yield binding.get_outputs()[0].numpy(), caches


@pytest.mark.parametrize("loop", [ordinary_loop, shared_loop])
@pytest.mark.parametrize("activation", ["Tanh", "Asinh"])
@pytest.mark.parametrize(("counts", "batch"), [([5, 1, 1, 4, 1, 28], 1), ([1, 1], 1), ([3, 1], 2)])
def test_a_loop_gives_onnx_runtime_s_results(loop, activation, counts, batch):
    model, feeds = decoder(activation), list(steps(counts, batch))
    ours = session(model)
    assert len(partitions(ours)) == (1 if activation == "Tanh" else LAYERS + 1)
    laps = zip(loop(ours, feeds, batch), ordinary_loop(plain(model), feeds, batch), strict=True)
    for (logits, caches), (wanted, presents) in laps:
        assert_allclose(logits, wanted, atol=1e-3, strict=True)
        for cache, present in zip(caches, presents, strict=True):
            assert_allclose(cache[:, :, : present.shape[2]], present, atol=1e-3)
            # A shared buffer has had only its new rows written.
            assert_array_equal(cache[:, :, present.shape[2] :], 7)


def test_rows_of_a_batch_may_have_other_lengths():
    model, feeds = decoder(), list(steps([6, 1, 1], 2))
    for feed in feeds:
        feed["attention_mask"][1, 3:6] = 0
    laps = zip(
        shared_loop(session(model), feeds, 2), shared_loop(plain(model), feeds, 2), strict=True
    )
    for (logits, _), (wanted, _) in laps:
        assert_allclose(logits[:, :3], wanted[:, :3], atol=1e-3)


def test_a_past_with_room_to_spare_need_not_be_shared():
    model, [_, feed] = decoder(), steps([5, 1], 1)
    feed |= {f"past_key_values.{it}": noise(1, GROUPS, CAPACITY, HEAD) for it in CACHES}
    for got, wanted in zip(
        session(model).run(None, feed), plain(model).run(None, feed), strict=True
    ):
        assert_allclose(got, wanted, atol=1e-3, strict=True)


def test_genai_generates_the_same_tokens(tmp_path):
    (tmp_path / "model.onnx").write_bytes(decoder())
    sizes = {"head_size": HEAD, "hidden_size": HEADS * HEAD, "num_hidden_layers": LAYERS}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": GROUPS}
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "vocab_size": WORDS}
    model = {"type": "llama", "context_length": CAPACITY, **tokens}
    model["decoder"] = {"filename": "model.onnx", **sizes}
    search = {"past_present_share_buffer": True, "max_length": CAPACITY, "min_length": CAPACITY}
    genai.register_execution_provider_library(NAME, onnxruntime_ep_tenon.get_library_path())

    def generate(has_provider):
        model["decoder"]["session_options"] = WHOLE["config"] if has_provider else {}
        (tmp_path / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))
        config = genai.Config(str(tmp_path))
        if has_provider:
            config.append_provider(NAME)
            config.set_provider_option(NAME, "backends", "CpuAcc")
        engine = genai.Model(config)
        generator = genai.Generator(engine, genai.GeneratorParams(engine))
        generator.append_tokens([5, 9, 30])
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0).tolist()

    ours = generate(has_provider=True)
    assert len(ours) == CAPACITY
    assert len(set(ours)) > 5
    assert ours == generate(has_provider=False)


def test_a_decoder_shares_its_buffers_as_an_ep_context_node(tmp_path):
    model, feeds, path = decoder(), list(steps([4, 1, 1], 1)), tmp_path / "m_ctx.onnx"
    session(model, config={"ep.context_enable": 1, "ep.context_file_path": path})
    *_, (logits, caches) = shared_loop(session(path), feeds, 1)
    *_, (wanted, _) = ordinary_loop(plain(model), feeds, 1)
    assert_allclose(logits, wanted, atol=1e-3)
    assert_array_equal(caches[0][:, :, 6:], 7)
