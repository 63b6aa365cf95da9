"""The results for one core, in Markdown."""

from dataclasses import dataclass
from statistics import geometric_mean


@dataclass(frozen=True)
class Estimate:
    instructions: int
    cycles: float
    #: The largest relative error of an output.
    deviation: float
    is_right: bool


#: An estimate, or the reason for which there is none.
Result = Estimate | str


def cell(result: Result) -> str:
    if isinstance(result, str):
        return "refuses"
    figures = f"{result.instructions / 1e6:#.3g} / {result.cycles / 1e6:#.3g}".replace(". ", " ")
    return figures.removesuffix(".") + ("" if result.is_right else ", wrong")


def ratio(results: list[Result]) -> float | None:
    """The better peer's cycles over Tenon's, which is first. Only right outputs count."""
    ours, *theirs = (it.cycles if isinstance(it, Estimate) and it.is_right else 0 for it in results)
    return min(filter(None, theirs)) / ours if ours and any(theirs) else None


def table(engines: list[str], rows: list[tuple[str, list[Result]]]) -> str:
    ratios = [ratio(results) for _, results in rows]
    lines = [["Model", *engines, "Ratio"], ["---", *["--:"] * (len(engines) + 1)]]
    for (model, results), lead in zip(rows, ratios, strict=True):
        lines.append([model, *map(cell, results), f"{lead:.2f}" if lead else ""])
    if known := [lead for lead in ratios if lead]:
        title = "Geometric mean" + (f" of {len(known)}" if len(known) < len(rows) else "")
        lines.append([title, *[""] * len(engines), f"{geometric_mean(known):.2f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
