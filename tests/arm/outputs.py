"""Makes a model's inputs, and judges outputs by those of LiteRT's own kernels on this machine."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from jobs import TOOLS, digest

#: How far an output may be from the reference, as a share of the reference's norm. Engines round
#: integers differently, and a deep network makes several steps of that.
FLOAT_TOLERANCE = 1e-3
INTEGER_TOLERANCE = 0.2


def noise(generator: np.random.Generator, shape: list[int], kind: np.dtype[Any]) -> Any:
    """Floats are from 0 to 1, bytes have any value, and indices are 0 or 1."""
    if kind.kind == "f":
        return generator.random(shape).astype(kind)
    return generator.integers(0, 256 if kind.itemsize == 1 else 2, shape).astype(kind)


def reference(model: Path) -> Any:
    """Without XNNPACK, unless the model has an operator that only XNNPACK knows."""
    try:
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(model), experimental_op_resolver_type=plain)
        interpreter.allocate_tensors()
    except RuntimeError:
        interpreter = Interpreter(str(model))
        interpreter.allocate_tensors()
    return interpreter


def prepare(model: Path) -> Path:
    """A folder with the model, its inputs and the expected outputs, from which jobs are copied."""
    folder = TOOLS / "models" / f"{model.stem}-{digest(model)}"
    if folder.exists():
        return folder
    interpreter, generator = reference(model), np.random.default_rng(0)
    folder.parent.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(dir=folder.parent))
    shutil.copyfile(model, work / "model.tflite")
    for place, port in enumerate(interpreter.get_input_details()):
        array = noise(generator, port["shape"], np.dtype(port["dtype"]))
        array.tofile(work / f"input{place}")
        interpreter.set_tensor(port["index"], array)
    interpreter.invoke()
    ports = interpreter.get_output_details()
    np.savez(work / "expected.npz", *(interpreter.get_tensor(port["index"]) for port in ports))
    # A float output of a quantized model is no finer than the integers behind it.
    is_quantized = any(tensor["quantization"][0] for tensor in interpreter.get_tensor_details())
    np.savez(
        work / "measure.npz",
        zero_points=[port["quantization"][1] for port in ports],
        tolerance=INTEGER_TOLERANCE if is_quantized else FLOAT_TOLERANCE,
    )
    return work.rename(folder)


def is_flat(folder: Path) -> bool:
    """Whether every expected output has the same value throughout."""
    return all(np.unique(array).size == 1 for array in np.load(folder / "expected.npz").values())


def deviation(job: Path) -> tuple[float, bool]:
    """The largest relative error of an output, and whether every output is right."""
    expected = list(np.load(job / "expected.npz").values())
    measure, worst = np.load(job / "measure.npz"), 0.0
    for place, zero_point in enumerate(measure["zero_points"]):
        found = np.fromfile(job / f"output{place}", expected[place].dtype).astype("float64")
        wanted = expected[place].astype("float64").ravel()
        if found.size != wanted.size or np.isfinite(found).sum() != np.isfinite(wanted).sum():
            return float("inf"), False
        error = np.linalg.norm(np.nan_to_num(found - wanted))
        size = np.linalg.norm(np.nan_to_num(wanted - zero_point))
        worst = max(worst, float(error / (size or 1)))
    return worst, worst <= float(measure["tolerance"])
