"""Reads what the tracer wrote."""

import bisect
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jobs import PYTHON
from numpy.typing import NDArray


@dataclass(frozen=True)
class Block:
    """Instructions that run one after another."""

    file: Path
    offset: int
    words: list[int]


@dataclass(frozen=True)
class Recording:
    blocks: list[Block]
    #: The blocks in the order that they ran.
    trace: NDArray[np.uint32]

    @classmethod
    def read(cls, job: Path) -> "Recording":
        """Python's interpreter is left out, since it is no part of an inference."""
        regions = [line.split(maxsplit=5) for line in (job / "maps").read_text().splitlines()]
        starts = [int(region[0].partition("-")[0], 16) for region in regions]
        blocks = []
        for line in (job / "blocks").read_text().splitlines():
            address, *words = (int(word, 16) for word in line.split())
            place = bisect.bisect_right(starts, address) - 1
            _, _, offset, _, _, *file = regions[place]
            start = starts[place] - int(offset, 16)
            blocks.append(Block(Path(*file or ["anonymous"]), address - start, words))
        python = PYTHON.resolve()
        is_counted = np.array([block.file != python for block in blocks])
        trace = np.fromfile(job / "trace", np.uint32)
        return cls(blocks, trace[is_counted[trace]])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(block.words) for block in self.blocks])

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.trace, minlength=len(self.blocks))
