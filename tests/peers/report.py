"""Tables in Markdown, and a chart in SVG."""

import math
from html import escape
from statistics import geometric_mean

from figures import Race


def grouped(races: list[Race]) -> tuple[list[int], list[list[Race]]]:
    """The thread counts, and each model's races in their order."""
    counts = list(dict.fromkeys(race.threads for race in races))
    return counts, [races[at : at + len(counts)] for at in range(0, len(races), len(counts))]


def threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def number(value: float) -> str:
    """To three digits, or whole."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---" if "peer" in title or title == "Model" else "--:" for title in header]
    lines = [[cell.replace("|", r"\|") for cell in row] for row in [header, rule, *rows]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def beside(race: Race, figure: str) -> list[str]:
    name, value = race.best_peer(figure)
    return [number(getattr(race.tenon, figure)), f"{number(value)} {name}"]


def speed_table(races: list[Race]) -> str:
    counts, models = grouped(races)
    header, means = ["Model"], ["Geometric mean"]
    rows = [[model[0].model] for model in models]
    for column, count in enumerate(counts):
        header += [threads(count), "Fastest peer", "Speed-up"]
        means += ["", "", f"{geometric_mean(model[column].speed_up for model in models):.2f}×"]
        for row, model in zip(rows, models, strict=True):
            row += [*beside(model[column], "run_ms"), f"{model[column].speed_up:.2f}×"]
    return table(header, [*rows, means])


def start_table(races: list[Race]) -> str:
    """For the first thread count."""
    header = ["Model", "Load and first run, ms", "Best peer", "Peak memory, MB", "Best peer"]
    firsts = [model[0] for model in grouped(races)[1]]
    return table(
        header,
        [[it.model, *beside(it, "start_ms"), *beside(it, "peak_megabytes")] for it in firsts],
    )


def chart(races: list[Race]) -> str:
    """A bar for each race, from a tie to its speed-up, on a scale of ratios."""
    counts, models = grouped(races)
    models.sort(key=lambda model: -model[0].speed_up)
    colours, bar, top, left, width = ["#1f5fa8", "#e08a1e", "#3a9a5c"], 10, 44, 270, 760
    pitch = bar * len(counts) + 8
    bottom = top + pitch * len(models)
    low = min(0.8, *(race.speed_up for race in races))
    high = max(2.0, *(race.speed_up for race in races))

    def x(ratio: float) -> int:
        return round(left + (width - left - 50) * math.log(ratio / low) / math.log(high / low))

    def text(at: tuple[int, int], words: str, style: str = "") -> str:
        return f'<text x="{at[0]}" y="{at[1]}" {style}>{escape(words)}</text>'

    shapes = [text((10, 20), "Speed-up over each model's fastest peer", 'font-weight="bold"')]
    for tick in (it for it in [0.25, 0.5, 0.8, 1, 1.25, 1.5, 2, 3, 4, 8] if low <= it <= high):
        colour = "#333" if tick == 1 else "#ddd"
        shapes.append(f'<path d="M{x(tick)} {top - 6}V{bottom}" stroke="{colour}"/>')
        shapes.append(text((x(tick), bottom + 14), f"{tick}×", 'text-anchor="middle"'))
    for column, count in enumerate(counts):
        fill = f'fill="{colours[column % len(colours)]}"'
        shapes.append(text((left + 80 + 90 * column, 20), f"■ {threads(count)}", fill))
        for row, model in enumerate(models):
            y, ratio = top + row * pitch + column * bar, model[column].speed_up
            start, end = sorted([x(1), x(ratio)])
            shapes.append(f'<path d="M{start} {y}H{end}v{bar - 1}H{start}z" {fill}/>')
            shapes.append(text((end + 4, y + bar - 2), f"{ratio:.2f}", 'font-size="9"'))
    for row, model in enumerate(models):
        y = top + row * pitch + pitch // 2
        shapes.append(text((left - 8, y), model[0].model, 'text-anchor="end"'))
    size = f'width="{width}" height="{bottom + 24}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif"'
    lines = [f'{opening} font-size="12">', f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"]
    return "\n".join(lines)
