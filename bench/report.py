"""Medians and spreads as Markdown tables, and the ingest rates as a chart."""

from collections.abc import Iterable
from itertools import groupby
from statistics import median

from side_by_side import OURS, WORK

# The runs of each system, for each row.
Rows = dict[str, dict[str, list[float]]]

CHART_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 720, 150, 440, 20


def by_row(figures: Iterable[tuple[str, str, float]]) -> Rows:
    rows: Rows = {}
    for row, system, value in figures:
        rows.setdefault(row, {}).setdefault(system, []).append(value)
    return rows


def number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def cell(runs: list[float]) -> str:
    """The median, and half the range as a share of it."""
    middle = median(runs)
    spread = f" ±{(max(runs) - min(runs)) / 2 / middle:.0%}" if len(runs) > 1 and middle else ""
    return number(middle) + spread


def tables(rows: Rows) -> str:
    """One table for each set of systems."""
    lines = []
    for systems, names in groupby(sorted(rows, key=lambda name: list(rows[name])), lambda name: list(rows[name])):
        lines += ["", f"| | {' | '.join(systems)} |", "|---|" + "--:|" * len(systems)]
        lines += [f"| {name} | {' | '.join(map(cell, rows[name].values()))} |" for name in names]
    return "\n".join(lines)


def chart(rows: Rows) -> str:
    shapes, y = [], 0
    for work in WORK:
        rates = {system: median(runs) for system, runs in rows.get(f"{work.name}: records/s", {}).items()}
        y += LINE + 8
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{work.name}: acknowledged records a second</text>')
        for system, rate in sorted(rates.items(), key=lambda item: -item[1]):
            y += LINE
            width, colour = LONGEST_BAR * rate / max(rates.values()), "#0b6e99" if system == OURS else "#a9b4bc"
            note = " (no sync)" if system == "RabbitMQ streams" else ""
            shapes.append(
                f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{system}</text>'
                f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>'
                f'<text x="{LABEL_WIDTH + width + 6:.0f}" y="{y}">{number(rate)}{note}</text>'
            )
    size = f'width="{CHART_WIDTH}" height="{y + LINE}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
