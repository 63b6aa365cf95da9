"""What is measured of one engine on one model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figures:
    #: The median of repeated runs, or the mean of a series of different calls.
    run_ms: float
    #: Loading the model, and its first run.
    start_ms: float
    peak_megabytes: float

    @staticmethod
    def best(rounds: list["Figures"]) -> "Figures":
        """The least of each figure, since a neighbour on the machine only ever adds to them."""
        return Figures(
            min(each.run_ms for each in rounds),
            min(each.start_ms for each in rounds),
            min(each.peak_megabytes for each in rounds),
        )


@dataclass(frozen=True)
class Race:
    model: str
    threads: int
    tenon: Figures
    peers: dict[str, Figures]

    def best_peer(self, figure: str) -> tuple[str, float]:
        values = {name: getattr(figures, figure) for name, figures in self.peers.items()}
        return min(values.items(), key=lambda item: item[1])

    @property
    def speed_up(self) -> float:
        return self.best_peer("run_ms")[1] / self.tenon.run_ms
