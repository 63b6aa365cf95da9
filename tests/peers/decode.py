"""Measures a language model's prompt and tokens on Tenon and its peers. See docs/performance.md."""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Container
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import report
from peer import megabytes

PROMPT, TIMED, LENGTHS = 256, 32, (64, 1024)
CAPACITY = LENGTHS[-1] + TIMED

#: Takes new tokens and the number of earlier ones, which is 0 for a new conversation.
Step = Callable[[list[int], int], object]
#: Imports an engine, and gives what loads a model for some threads.
Engine = Callable[[], Callable[[Path, int], Step]]


def feed(names: Container[str], tokens: list[int], earlier: int) -> dict[str, Any]:
    total = earlier + len(tokens)
    usual = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(earlier, total)[None],
    }
    return {name: array for name, array in usual.items() if name in names}


def ordinary_loop(session: Any, head_size: int) -> Step:
    inputs = {port.name: port.shape for port in session.get_inputs()}
    pasts = [name for name in inputs if name.startswith("past_key_values")]
    outputs = ["logits"] + [name.replace("past_key_values", "present") for name in pasts]
    cache: dict[str, Any] = {}

    def step(tokens: list[int], earlier: int) -> None:
        if not earlier:
            cache.update({it: np.zeros((1, inputs[it][1], 0, head_size), "f4") for it in pasts})
        presents = session.run(outputs, feed(inputs, tokens, earlier) | cache)[1:]
        cache.update(zip(pasts, presents, strict=True))

    return step


def tenon_keeping(capacity: int) -> Callable[[Path, int], Step]:
    from tenon import Session

    def load(model: Path, threads: int) -> Step:
        session = Session(model, threads=threads, kv_cache=capacity, logits_to_keep=1)
        inputs = {port.name for port in session.get_inputs()}

        def step(tokens: list[int], earlier: int) -> None:
            session.truncate_cache(earlier)
            session.run(None, feed(inputs, tokens, earlier))

        return step

    return load


def tenon_fed(head_size: int) -> Callable[[Path, int], Step]:
    from tenon import Session

    return lambda model, threads: ordinary_loop(Session(model, threads=threads), head_size)


def onnx_runtime(head_size: int) -> Callable[[Path, int], Step]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load(model: Path, threads: int) -> Step:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return ordinary_loop(session, head_size)

    return load


def genai(has_provider: bool) -> Callable[[Path, int], Step]:
    import onnxruntime_ep_tenon as package
    import onnxruntime_genai as genai

    genai.register_execution_provider_library(package.get_ep_name(), package.get_library_path())

    def load(model: Path, threads: int) -> Step:
        config = genai.Config(str(model.parent))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        if has_provider:
            config.append_provider(package.get_ep_name())
        engine = genai.Model(config)
        parameters = genai.GeneratorParams(engine)
        parameters.set_search_options(max_length=CAPACITY + 1)
        generator = genai.Generator(engine, parameters)

        def step(tokens: list[int], earlier: int) -> None:
            if not earlier:
                generator.rewind_to(0)
            generator.append_tokens(tokens)

        return step

    return load


def llama_cpp() -> Callable[[Path, int], Step]:
    from llama_cpp import Llama

    def load(model: Path, threads: int) -> Step:
        counts = {"n_threads": threads, "n_threads_batch": threads}
        engine = Llama(str(model), n_ctx=CAPACITY, verbose=False, **counts)

        def step(tokens: list[int], earlier: int) -> None:
            engine.n_tokens = earlier
            engine.eval(tokens)

        return step

    return load


def measure(engine: Engine, model: Path, threads: int) -> tuple[list[float], float]:
    """Tokens a second for a prompt and around each of `LENGTHS`, and the peak megabytes."""
    text, load = np.random.default_rng(0).integers(0, 1000, CAPACITY).tolist(), engine()
    before = megabytes("VmRSS")
    step = load(model, threads)
    step(text[:2], 0)

    def rate(first: int, end: int, chunk: int) -> float:
        began = time.perf_counter()
        for earlier in range(first, end, chunk):
            step(text[earlier : min(earlier + chunk, end)], earlier)
        return (end - first) / (time.perf_counter() - began)

    rates = [rate(0, PROMPT, PROMPT)]
    for length in LENGTHS:
        rate(0, length - TIMED // 2, PROMPT)
        rates.append(rate(length - TIMED // 2, length + TIMED // 2, 1))
    return rates, megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX, GGUF or genai_config.json")
    parser.add_argument("--head-size", type=int, default=64, help="which some files leave open")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    engines: dict[str, dict[str, Engine]] = {
        ".onnx": {
            "Tenon, `kv_cache`": partial(tenon_keeping, CAPACITY),
            "Tenon, `kv_cache=32768`": partial(tenon_keeping, 32768),
            "Tenon, ordinary loop": partial(tenon_fed, arguments.head_size),
            "ONNX Runtime": partial(onnx_runtime, arguments.head_size),
        },
        ".json": {
            "GenAI with Tenon's provider": partial(genai, True),
            "GenAI": partial(genai, False),
        },
        ".gguf": {"llama.cpp": llama_cpp},
    }
    entrants = [(model, name) for model in arguments.models for name in engines[model.suffix]]
    rounds: dict[tuple[Path, str], list[tuple[list[float], float]]] = {it: [] for it in entrants}
    for model, name in entrants * arguments.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(measure, engines[model.suffix][name], model, arguments.threads)
            rounds[model, name].append(job.result())
    rows = []
    for (model, name), results in rounds.items():
        best = [*np.max([rates for rates, _ in results], 0), min(peak for _, peak in results)]
        label = model.parent.name if model.stem in ("model", "genai_config") else model.stem
        rows.append([f"{label}: {name}", *map(report.number, best)])
    lengths = [f"Tokens/s at {length:,}" for length in LENGTHS]
    print(report.table(["Model", "Prompt, tokens/s", *lengths, "Peak memory, MB"], rows))


if __name__ == "__main__":
    main()
