"""Tries the installed wheels on this machine.

python tests/wheels/check.py                    # needs ai-edge-litert and onnxruntime
python tests/wheels/check.py session command    # or only these checks
"""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from numpy.typing import NDArray

import tenon

EXAMPLES = Path(__file__).parents[1] / "examples"
DIGITS = EXAMPLES / "digits.tflite"
PICTURE = np.random.default_rng(0).random((1, 8, 8, 1), np.float32)


def scores(backend: str, isolate: bool = False) -> NDArray[Any]:
    loaded = tenon.Session(DIGITS, backends=[backend], threads=2, isolate=isolate)
    return loaded.run(None, {"picture": PICTURE})[0]


def session() -> None:
    assert_allclose(scores("CpuAcc"), scores("CpuRef"), atol=1e-5)


def isolation() -> None:
    assert_allclose(scores("CpuAcc", isolate=True), scores("CpuRef"), atol=1e-5)


def command() -> None:
    words = "run digits.tflite --input seven.png --labels labels.txt --top 1 --backends CpuAcc"
    shown = subprocess.check_output([sys.executable, "-m", "tenon", *words.split()], cwd=EXAMPLES)
    assert b"seven" in shown, shown


def delegate() -> None:
    from ai_edge_litert.interpreter import Interpreter, load_delegate

    options = {"backends": "CpuAcc", "disable-tflite-runtime-fallback": "true"}
    loaded = load_delegate(tenon.get_delegate_path(), options)
    interpreter = Interpreter(model_path=str(DIGITS), experimental_delegates=[loaded])
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], PICTURE)
    interpreter.invoke()
    found = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_allclose(found, scores("CpuRef"), atol=1e-5)


def provider() -> None:
    import onnxruntime
    import onnxruntime_ep_tenon as ep
    from onnxruntime.datasets import get_example

    onnxruntime.register_execution_provider_library("tenon", ep.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    providers = [(ep.get_ep_name(), {"backends": "CpuAcc"})]
    loaded = onnxruntime.InferenceSession(
        get_example("sigmoid.onnx"), options, providers=providers, enable_fallback=False
    )
    x = np.linspace(-4, 4, 60, dtype=np.float32).reshape(3, 4, 5)
    assert_allclose(loaded.run(None, {"x": x})[0], 1 / (1 + np.exp(-x)), atol=1e-5)


CHECKS = {check.__name__: check for check in [session, isolation, command, delegate, provider]}

for name in sys.argv[1:] or CHECKS:
    CHECKS[name]()
    print(f"{name} works on", platform.machine(), *platform.libc_ver())
