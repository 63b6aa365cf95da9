"""Measures Tenon beside each format's own runtime, on a series of calls as an application makes
them: from Python, with new data and often new shapes. See docs/performance.md."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import report
from figures import Figures, Race
from peer import megabytes

Feed = dict[str, Any]
#: Takes a model and a thread count, and gives what makes one call.
Load = Callable[[str, int], Callable[[Feed], object]]

GENERATED_CALLS = 100


def tenon() -> Load:
    from tenon import Session

    def load(model: str, threads: int) -> Callable[[Feed], object]:
        session = Session(model, threads=threads)
        return lambda feed: session.run(None, feed)

    return load


def onnx_runtime() -> Load:
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load(model: str, threads: int) -> Callable[[Feed], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return load


def provider() -> Load:
    import onnxruntime
    import onnxruntime_ep_tenon as package

    onnxruntime.disable_telemetry_events()
    onnxruntime.register_execution_provider_library("tenon", package.get_library_path())

    def load(model: str, threads: int) -> Callable[[Feed], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [(package.get_ep_name(), {"backends": "CpuAcc,CpuRef"})]
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        return lambda feed: session.run(None, feed)

    return load


def xnnpack() -> Load:
    from ai_edge_litert.interpreter import Interpreter

    def load(model: str, threads: int) -> Callable[[Feed], object]:
        interpreter = Interpreter(model, num_threads=threads)
        interpreter.allocate_tensors()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        shapes = [tuple(port["shape"]) for port in inputs]

        def call(feed: Feed) -> object:
            wanted = [feed[port["name"]].shape for port in inputs]
            if wanted != shapes:
                for port, shape in zip(inputs, wanted, strict=True):
                    interpreter.resize_tensor_input(port["index"], shape)
                interpreter.allocate_tensors()
                shapes[:] = wanted
            for port in inputs:
                interpreter.set_tensor(port["index"], feed[port["name"]])
            interpreter.invoke()
            return [interpreter.get_tensor(port["index"]) for port in outputs]

        return call

    return load


PEERS = {".onnx": ("ONNX Runtime", onnx_runtime), ".tflite": ("XNNPACK", xnnpack)}


def recorded_feeds(archive: Path) -> list[Feed]:
    """The archive's keys are `CALL/INPUT`."""
    feeds: dict[str, Feed] = {}
    for key, array in np.load(archive).items():
        call, _, name = key.partition("/")
        feeds.setdefault(call, {})[name] = array
    return list(feeds.values())


def generated_feeds(model: Path, sizes: range) -> list[Feed]:
    """An open first axis is 1, and all other open axes of a call share one size. Integers are 1."""
    from tenon import Session

    generator, ports, feeds = np.random.default_rng(0), Session(model).get_inputs(), []
    for size in generator.choice(sizes, GENERATED_CALLS):
        feed = {}
        for port in ports:
            sizes_if_open = [1] + [size] * len(port.shape)
            axes = zip(port.shape, sizes_if_open, strict=False)
            shape = [fixed if isinstance(fixed, int) else other for fixed, other in axes]
            is_float = np.dtype(port.dtype).kind == "f"
            values = generator.uniform(-1, 1, shape) if is_float else np.ones(shape)
            feed[port.name] = values.astype(port.dtype)
        feeds.append(feed)
    return feeds


def measure(engine: Callable[[], Load], model: Path, feeds: list[Feed], threads: int) -> Figures:
    load = engine()
    # The feeds' way into this process must not count as the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), time.perf_counter()
    call = load(str(model), threads)
    call(feeds[0])
    started = time.perf_counter()
    for feed in feeds[1:]:
        call(feed)
    each = (time.perf_counter() - started) / (len(feeds) - 1)
    return Figures(1e3 * each, 1e3 * (started - began), megabytes("VmHWM") - before)


def race(model: Path, feeds: list[Feed], threads: int, rounds: int, is_provider: bool) -> Race:
    """Each measurement is a process of its own, and the engines take turns."""
    subject = provider if is_provider else tenon
    name, peer = ("Session", tenon) if is_provider else PEERS[model.suffix.lower()]
    ours, theirs = list[Figures](), list[Figures]()
    for engine, found in [(peer, theirs), (subject, ours)] * rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found.append(process.submit(measure, engine, model, feeds, threads).result())
    return Race(model.stem, threads, Figures.best(ours), {name: Figures.best(theirs)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="each with its calls in MODEL.npz")
    parser.add_argument(
        "--sizes", type=int, nargs=2, default=[5, 50], help="of open axes, where that is missing"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--provider", action="store_true", help="races the execution provider against Session"
    )
    arguments = parser.parse_args()
    races, (least, most) = [], arguments.sizes
    for model in arguments.models:
        archive = model.with_suffix(".npz")
        if archive.exists():
            feeds = recorded_feeds(archive)
        else:
            feeds = generated_feeds(model, range(least, most + 1))
        for threads in arguments.threads:
            races.append(race(model, feeds, threads, arguments.rounds, arguments.provider))
    print(report.speed_table(races), report.start_table(races), sep="\n\n")


if __name__ == "__main__":
    main()
