"""Estimates the Arm cycles of one inference on Tenon, XNNPACK and Arm NN. It ignores memory."""

import argparse
import sys
from pathlib import Path

import cycles
import hotspots
import jobs
import outputs
from jobs import CORES, Core
from recording import Recording
from table import Estimate, Result, table

PEERS = ["XNNPACK", "Arm NN"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("estimate", description=__doc__, allow_abbrev=False)
    parser.add_argument("models", type=Path, nargs="+", help="TFLite files")
    parser.add_argument("--core", choices=CORES, action="append", help="by default, each")
    parser.add_argument(
        "--plugin",
        type=Path,
        default=jobs.BUILT / "libtenon_cpuacc_backend.so",
        help="an aarch64 build of CpuAcc, in place of building this tree's",
    )
    parser.add_argument("--option", action="append", default=[], help="such as CpuAcc.isa=neon")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--profile", choices=["Tenon", *PEERS], help="say where its cycles go")
    parser.add_argument("--blocks", type=int, default=6, help="how many a profile disassembles")
    arguments = parser.parse_args()
    for file in [*arguments.models, arguments.plugin]:
        if not file.is_file():
            parser.error(f"there is no file {file}")
    return arguments


def result_of(job: Path, core: Core) -> Result:
    if (job / "refusal").exists():
        return (job / "refusal").read_text().strip()
    recording = Recording.read(job)
    counts, prices = recording.counts, cycles.price_once(job, recording, core)
    return Estimate(int(counts @ recording.lengths), int(counts @ prices), *outputs.deviation(job))


def main() -> int:
    arguments = parse_arguments()
    engines = [jobs.tenon(arguments.plugin, arguments.option)]
    engines += [] if arguments.alone else map(jobs.peer, PEERS)
    prepared = []
    for model in arguments.models:
        try:
            prepared.append(outputs.prepare(model))
        except (RuntimeError, ValueError) as error:
            sys.exit(f"LiteRT does not run {model}, so nothing can judge its outputs: {error}")
        if outputs.is_flat(prepared[-1]):
            print(f"warning: noise gives {model} a flat output, a weak check", file=sys.stderr)

    is_tenon_right = True
    for core in (CORES[name] for name in arguments.core or CORES):
        rows: list[tuple[str, list[Result]]] = [(model.stem, []) for model in arguments.models]
        for engine in engines:
            for (model, row), job in zip(rows, jobs.run(engine, core, prepared), strict=True):
                row.append(result := result_of(job, core))
                print(f"{core.title}, {engine.name}, {model}: {result}", file=sys.stderr)
                if engine.name == arguments.profile and isinstance(result, Estimate):
                    recording = Recording.read(job)
                    prices = cycles.price_once(job, recording, core)
                    print(f"\n{engine.name} on {model}, as a {core.title}\n")
                    print(hotspots.profile(recording, prices, core, arguments.blocks))
        print(f"\nAs a {core.title}: millions of instructions / of estimated cycles\n")
        print(table([engine.name for engine in engines], rows), flush=True)
        is_tenon_right &= all(isinstance(row[0], Estimate) and row[0].is_right for _, row in rows)
    return 0 if is_tenon_right else 1


if __name__ == "__main__":
    sys.exit(main())
