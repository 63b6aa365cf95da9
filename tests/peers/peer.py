"""Measures one peer in this process: `peer.py NAME MODEL INPUTS.npz THREADS SECONDS`."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from figures import Figures

#: Takes a model, its inputs and a thread count, and gives what runs it once.
Load = Callable[[str, list[Any], int], Callable[[], object]]


def xnnpack() -> Load:
    from ai_edge_litert.interpreter import Interpreter

    def load(model: str, inputs: list[Any], threads: int) -> Callable[[], object]:
        interpreter = Interpreter(model, num_threads=threads)
        interpreter.allocate_tensors()
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array)
        return lambda: interpreter.invoke()

    return load


def onnx_runtime() -> Load:
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load(model: str, inputs: list[Any], threads: int) -> Callable[[], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        feeds = dict(zip([port.name for port in session.get_inputs()], inputs, strict=True))
        return lambda: session.run(None, feeds)

    return load


def open_vino() -> Load:
    import openvino

    core = openvino.Core()
    # Opens the CPU plugin, which is no part of loading a model.
    core.get_versions("CPU")

    def load(model: str, inputs: list[Any], threads: int) -> Callable[[], object]:
        graph = core.read_model(model)
        graph.reshape({place: list(array.shape) for place, array in enumerate(inputs)})
        # Left alone, it computes in bfloat16 where the processor can.
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(graph, "CPU", settings).create_infer_request()
        for place, array in enumerate(inputs):
            request.set_input_tensor(place, openvino.Tensor(array))
        return lambda: request.infer(share_outputs=True)

    return load


PEERS = {"XNNPACK": xnnpack, "ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def measure(load: Load, model: str, inputs: list[Any], threads: int, seconds: float) -> Figures:
    """Python and the imported library are left out of the memory and of the time."""
    before, start = megabytes("VmRSS"), time.perf_counter()
    run = load(model, inputs, threads)
    run()
    marks = [time.perf_counter()]
    while len(marks) <= 5 or marks[-1] - marks[0] < seconds:
        run()
        marks.append(time.perf_counter())
    median = statistics.median(later - mark for mark, later in zip(marks, marks[1:], strict=False))
    return Figures(1e3 * median, 1e3 * (marks[0] - start), megabytes("VmHWM") - before)


if __name__ == "__main__":
    name, path, archive, thread_count, duration = sys.argv[1:]
    arrays = list(np.load(archive).values())
    figures = measure(PEERS[name](), path, arrays, int(thread_count), float(duration))
    print(json.dumps(asdict(figures)))
