"""Estimates a recording's cycles with llvm-mca.

A block's cost depends on what ran before it, so no block is timed alone. llvm-mca runs windows of
the real stream of instructions, across branches and calls. A block is charged the cycles from the
retirement of the instruction before it to that of its last. Its mean charge in the windows, times
its exact count in the whole trace, is its part of the estimate.
"""

import json
import math
import re
import subprocess
from pathlib import Path

import numpy as np
from jobs import Core
from numpy.typing import NDArray
from recording import Recording

#: How many places in a trace are drawn, unless it has no more instructions than `WHOLE`.
DRAWS, WHOLE = 200, 50_000
#: The instructions of a window that only fill the pipeline, and those that are then timed.
LEAD, TIMED = 128, 192
#: LLVM has no timings for atomic updates, so each counts as a load. Only locks have them.
ATOMIC = re.compile(r"(cas|swp|(ld|st)(add|clr|eor|set)).*")


def llvm(tool: str, core: Core, flags: list[str], lines: list[str]) -> str:
    command = [f"llvm-{tool}-22", f"-mcpu={core.llvm}", *flags]
    done = subprocess.run(command, input="\n".join(lines) + "\n", capture_output=True, text=True)
    if done.returncode != 0 or "invalid instruction encoding" in done.stderr:
        raise RuntimeError(f"{command[0]} failed as a {core.title}: {done.stderr[-1000:]}")
    return done.stdout


def disassemble(core: Core, words: list[int]) -> dict[int, str]:
    distinct = sorted(set(words))
    encoded = [" ".join(map(hex, word.to_bytes(4, "little"))) for word in distinct]
    lines = llvm("mc", core, ["-triple=aarch64", "--disassemble"], encoded).splitlines()
    texts = (" ".join(line.partition("//")[0].split()) for line in lines)
    return dict(zip(distinct, (it for it in texts if it and it != ".text"), strict=True))


def retirements(core: Core, words: list[int]) -> NDArray[np.int64]:
    """The cycle by which each instruction of a stream, and all before it, have retired."""
    texts = {
        word: "ldar x0, [sp]" if ATOMIC.fullmatch(text) else text
        for word, text in disassemble(core, words).items()
    }
    flags = ["-mtriple=aarch64", "-iterations=1", "-json", "-all-views=false"]
    flags += ["-timeline", "-timeline-max-cycles=0"]
    # The stream has the instructions of whatever is called.
    flags += ["-call-latency=1"]
    [region] = json.loads(llvm("mca", core, flags, [texts[word] for word in words]))["CodeRegions"]
    cycles = [entry["CycleRetired"] for entry in region["TimelineView"]["TimelineInfo"]]
    if len(cycles) != len(words):
        raise RuntimeError(f"llvm-mca timed {len(cycles)} of {len(words)} instructions")
    return np.maximum.accumulate(cycles)


def draw(recording: Recording, ends: NDArray[np.int64]) -> list[tuple[int, float]]:
    """The places in the trace at which windows start, each with the draws that it stands for."""
    generator = np.random.default_rng(0)
    # One draw in each equal part, at a random place so that none keeps step with a loop.
    drawn = np.searchsorted(ends, (np.arange(DRAWS) + generator.random(DRAWS)) * ends[-1] / DRAWS)
    windows = []
    for block in np.unique(recording.trace[drawn]):
        # Windows in one hot loop are much alike, so a few stand for the rest.
        alike = drawn[recording.trace[drawn] == block]
        kept = generator.choice(alike, math.ceil(math.sqrt(len(alike))), replace=False)
        windows += [(int(first), len(alike) / len(kept)) for first in kept]
    return sorted(windows)


def sample(recording: Recording) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    """The blocks of all windows in a row, and the weight of each. A short trace is taken whole."""
    trace, lengths = recording.trace, recording.lengths
    ends = np.cumsum(lengths[trace])
    if ends[-1] <= WHOLE:
        return trace, np.ones(len(trace))
    pieces, weights = [], []
    for first, weight in draw(recording, ends):
        start = ends[first] - lengths[trace[first]]
        lead = np.searchsorted(ends, start - LEAD, side="right")
        end = min(np.searchsorted(ends, start + TIMED) + 1, len(trace))
        pieces.append(trace[lead:end])
        weights.append(weight * (np.arange(lead, end) >= first))
    return np.concatenate(pieces), np.concatenate(weights)


def price(recording: Recording, core: Core) -> NDArray[np.float64]:
    """The mean cycles of each block."""
    stream, weights = sample(recording)
    lengths = recording.lengths
    retired = retirements(core, [word for at in stream for word in recording.blocks[at].words])
    charges = np.diff(retired[np.cumsum(lengths[stream]) - 1], prepend=0)
    seen = np.bincount(stream, weights, len(lengths))
    spent = np.bincount(stream, weights * charges, len(lengths))
    # A block that no window has is a rare one, so it gets the rate of the rarer half of the rest.
    rare = seen <= np.median(seen[seen > 0])
    rate = spent[rare].sum() / (lengths * seen)[rare].sum()
    return np.where(seen > 0, spent / np.maximum(seen, 1), rate * lengths)


def price_once(job: Path, recording: Recording, core: Core) -> NDArray[np.float64]:
    """The prices are kept in the job's folder."""
    kept = job / f"prices-{core.llvm}-{DRAWS}-{LEAD}-{TIMED}.npy"
    if not kept.exists():
        np.save(kept, price(recording, core))
    return np.asarray(np.load(kept))
