"""Runs jobs on a peer, in an emulated Python: `peer.py NAME FOLDER...`. See jobs.py."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

#: Loads the job in the working directory. Gives what runs it, and what then reads its outputs.
Load = Callable[[], tuple[Callable[[], object], Callable[[], list[Any]]]]


def xnnpack() -> Load:
    from ai_edge_litert.interpreter import Interpreter

    def load() -> tuple[Callable[[], object], Callable[[], list[Any]]]:
        interpreter = Interpreter("model.tflite", num_threads=1)
        interpreter.allocate_tensors()
        for place, port in enumerate(interpreter.get_input_details()):
            array = np.fromfile(f"input{place}", port["dtype"]).reshape(port["shape"])
            interpreter.set_tensor(port["index"], array)
        outputs = [port["index"] for port in interpreter.get_output_details()]
        return interpreter.invoke, lambda: [interpreter.get_tensor(index) for index in outputs]

    return load


def arm_nn() -> Load:
    import pyarmnn as ann

    # Its public wrapper lacks int64, which Arm NN itself has.
    from pyarmnn._generated.pyarmnn import DataType_Signed64, Tensor

    # One for the process, since dropping a runtime unregisters CpuAcc.
    creation = ann.CreationOptions()
    creation.m_DynamicBackendsPath = f"{sys.prefix}/lib/aarch64-linux-gnu/armnn33"
    runtime = ann.IRuntime(creation)
    types = {
        ann.DataType_Float32: "float32",
        ann.DataType_QAsymmS8: "int8",
        ann.DataType_QAsymmU8: "uint8",
        ann.DataType_QSymmS16: "int16",
        ann.DataType_Signed32: "int32",
        DataType_Signed64: "int64",
    }

    def load() -> tuple[Callable[[], object], Callable[[], list[Any]]]:
        parser = ann.ITfLiteParser()
        network = parser.CreateNetworkFromBinaryFile("model.tflite")
        settings = ann.BackendOptions(ann.BackendId("CpuAcc"))
        settings.AddOption(ann.BackendOption("NumberOfThreads", 1))
        # This permits Winograd convolutions, which Tenon uses by default.
        settings.AddOption(ann.BackendOption("FastMathEnabled", True))
        shapes = ann.ShapeInferenceMethod_InferAndValidate
        options = ann.OptimizerOptions(False, False, False, shapes, False, [settings])
        backends = [ann.BackendId("CpuAcc"), ann.BackendId("CpuRef")]
        optimized, _ = ann.Optimize(network, backends, runtime.GetDeviceSpec(), options)
        loaded, _ = runtime.LoadNetwork(optimized)

        names = parser.GetSubgraphInputTensorNames(0), parser.GetSubgraphOutputTensorNames(0)
        ports = [parser.GetNetworkInputBindingInfo(0, name) for name in names[0]]
        arrays = [
            np.fromfile(f"input{place}", types[info.GetDataType()])
            for place, (_, info) in enumerate(ports)
        ]
        inputs = ann.make_input_tensors(ports, arrays)
        outputs, results = [], []
        for name in names[1]:
            binding, info = parser.GetNetworkOutputBindingInfo(0, name)
            results.append(np.empty(info.GetNumElements(), types[info.GetDataType()]))
            outputs.append((binding, Tensor(info, results[-1].data)))
        return lambda: runtime.EnqueueWorkload(loaded, inputs, outputs), lambda: results

    return load


PEERS = {"XNNPACK": xnnpack, "Arm NN": arm_nn}


def run_job(load: Load) -> None:
    run, read_outputs = load()
    run()
    for place, array in enumerate(read_outputs()):
        array.tofile(f"output{place}")
    # The tracer records between these two system calls.
    os.getppid()
    run()
    os.getppid()


if __name__ == "__main__":
    peer = PEERS[sys.argv[1]]()
    for folder in sys.argv[2:]:
        os.chdir(folder)
        Path("started").touch()
        try:
            run_job(peer)
        except (KeyError, RuntimeError, ValueError) as error:
            Path("refusal").write_text(str(error))
