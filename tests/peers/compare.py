"""Measures `tenon` beside XNNPACK, ONNX Runtime and OpenVINO. See docs/performance.md."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import report
from figures import Figures, Race

PEERS = {".tflite": ["XNNPACK", "OpenVINO"], ".onnx": ["ONNX Runtime", "OpenVINO"]}
SECONDS_A_ROUND = 0.5


def output_of(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return json.loads(done.stdout)


def seeded_inputs(tenon: Path, model: Path, archive: Path) -> Path:
    """Noise, for a model that leaves at most its batch open. Indices are 0 or 1."""
    generator, arrays = np.random.default_rng(0), {}
    for port in output_of(tenon, "inspect", model, "--json")["inputs"]:
        shape, kind = port["shape"], np.dtype(port["type"])
        if shape and not isinstance(shape[0], int):
            shape[0] = 1
        if shape is None or not all(isinstance(size, int) for size in shape):
            sys.exit(f"{model} has open shapes: give its inputs as {model.stem}.npz in --inputs")
        if kind.kind == "f":
            values = generator.uniform(-1, 1, shape)
        else:
            values = generator.integers(0, 256 if kind.itemsize == 1 else 2, shape)
        arrays[port["name"]] = values.astype(kind)
    np.savez(archive, **arrays)
    return archive


def measure_tenon(tenon: Path, model: Path, inputs: Path, threads: int, count: int) -> Figures:
    flags = ["--input", inputs, "--threads", threads, "--iterations", count, "--json"]
    found = output_of(tenon, "bench", model, "--backend-path", tenon.parent, *flags)
    start_ms = found["load_ms"] + found["first_ms"]
    return Figures(
        found["median_ms"], start_ms, (found["peak_rss_bytes"] - found["start_rss_bytes"]) / 1e6
    )


def race(tenon: Path, model: Path, inputs: Path, threads: int, rounds: int) -> Race:
    """Each measurement is a process of its own, and the engines take turns."""
    script = Path(__file__).with_name("peer.py")
    ours, theirs = [], dict[str, list[Figures]]()
    for _ in range(rounds):
        for name in PEERS[model.suffix.lower()]:
            try:
                flags = [name, model, inputs, threads, SECONDS_A_ROUND]
                found = output_of(sys.executable, script, *flags)
                theirs.setdefault(name, []).append(Figures(**found))
            except RuntimeError as error:
                print(f"{name} does not run {model.name}: {error}", file=sys.stderr)
        if not theirs:
            sys.exit(f"no peer runs {model}")
        fastest_ms = min(figures[-1].run_ms for figures in theirs.values())
        count = max(5, round(1e3 * SECONDS_A_ROUND / fastest_ms))
        ours.append(measure_tenon(tenon, model, inputs, threads, count))
    peers = {name: Figures.best(figures) for name, figures in theirs.items()}
    return Race(model.stem, threads, Figures.best(ours), peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="TFLite and ONNX files")
    parser.add_argument("--tenon", type=Path, default=Path("target/release/tenon"))
    parser.add_argument("--inputs", type=Path, help="a folder with MODEL.npz, in the inputs' order")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    tenon = arguments.tenon

    listed = output_of(tenon, "backends", "--json", "--backend-path", tenon.parent)["backends"]
    if not any(each["id"] == "CpuAcc" and each["origin"] != "built-in" for each in listed):
        sys.exit(f"there is no CpuAcc library beside {tenon}: run `cargo build --release`")
    races = []
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            inputs = (arguments.inputs or Path(folder)) / f"{model.stem}.npz"
            if not inputs.exists():
                inputs = seeded_inputs(tenon, model, Path(folder) / "noise.npz")
            for threads in arguments.threads:
                races.append(race(tenon, model, inputs, threads, arguments.rounds))
                print(races[-1], file=sys.stderr)
    print(report.speed_table(races), report.start_table(races), sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(report.chart(races), encoding="utf-8")


if __name__ == "__main__":
    main()
