"""Where a model's layers run, and where its time goes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """A layer with its backend, and the reason of each backend that refused it before."""

    name: str
    kind: str
    backend: str
    refusals: dict[str, str]


@dataclass(frozen=True)
class ProfileEvent:
    """A "planning", "subgraph", "layer", "copy" or "backend" event, in seconds from the start."""

    kind: str
    name: str
    detail: str
    backend: str
    start: float
    duration: float
