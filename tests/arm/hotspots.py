"""Says where an estimate's cycles go: by function, and block by block."""

import bisect
import functools
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
from cycles import disassemble
from jobs import Core
from numpy.typing import NDArray
from recording import Block, Recording

#: A function with a smaller share of the cycles is not listed.
LEAST_SHARE = 0.003


def output_of(*command: object) -> str:
    return subprocess.run([str(it) for it in command], capture_output=True, text=True).stdout


@functools.cache
def functions_of(file: Path) -> list[tuple[int, int, str]]:
    """Each function's start and end in the file, and its name, in the file's order."""
    segments = output_of("llvm-readelf-22", "--program-headers", file)
    code = re.search(r"LOAD +(\w+) (\w+) .* R E ", segments)
    shift = int(code[2], 16) - int(code[1], 16) if code else 0
    flags = ["--defined-only", "--print-size", "--demangle"]
    symbols = output_of("llvm-nm-22", *flags, file) or output_of("llvm-nm-22", "-D", *flags, file)
    return sorted(
        (int(start, 16) - shift, int(start, 16) - shift + int(size, 16), name)
        for start, size, name in re.findall(r"^(\w+) (\w+) [tTwW] (.*)$", symbols, re.MULTILINE)
        if int(size, 16)
    )


def function_of(block: Block) -> tuple[str, int]:
    """Its name, and the block's offset in it. Code without a symbol is named by its page."""
    functions = functions_of(block.file)
    place = bisect.bisect_right(functions, block.offset, key=lambda function: function[0]) - 1
    if place >= 0 and block.offset < functions[place][1]:
        start, _, name = functions[place]
        return name, block.offset - start
    return f"{block.file.name}+{block.offset & ~0xFFF:#x}", block.offset & 0xFFF


def profile(recording: Recording, prices: NDArray[np.float64], core: Core, shown: int) -> str:
    """Lists the `shown` dearest blocks with their instructions."""
    counts, blocks = recording.counts, recording.blocks
    cycles, instructions = counts * prices, counts * recording.lengths
    total = cycles.sum()
    spent, ran = Counter[str](), Counter[str]()
    for place in np.flatnonzero(counts):
        name, _ = function_of(blocks[place])
        spent[name] += round(cycles[place])
        ran[name] += instructions[place]

    lines = [f"{'Share':>6} {'Cycles':>12} {'Instructions':>13}  Function"]
    for name, amount in spent.most_common():
        if amount >= LEAST_SHARE * total:
            lines.append(f"{amount / total:6.1%} {amount:12,} {ran[name]:13,}  {name}")
    dearest = np.argsort(-cycles)[:shown]
    texts = disassemble(core, [word for place in dearest for word in blocks[place].words])
    for place in dearest:
        name, offset = function_of(blocks[place])
        words = blocks[place].words
        figures = f"{counts[place]:,} times {len(words)} instructions in {prices[place]:.1f} cycles"
        lines += ["", f"{cycles[place] / total:.1%}: {figures}, at {name}+{offset:#x}"]
        lines += [f"    {texts[word]}" for word in words]
    return "\n".join(lines)
