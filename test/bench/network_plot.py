"""Draws the table that networks.sh prints: a bar for uet and one for TCP, in each row that has both."""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from plots import COLOURS, save
from rows import UET

BAR = 0.4


def read(table: Path) -> list[tuple[str, float, float]]:
    lines = table.read_text().splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return [
        (f"{network}: {traffic}", float(uet), float(tcp))
        for network, traffic, uet, tcp, _ in rows
        if uet and tcp
    ]


def draw(rows: list[tuple[str, float, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 1 + 0.45 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    titles, uet, tcp = zip(*rows, strict=True)
    for provider, rates, shift in ((UET, uet, -BAR / 2), ("tcp", tcp, BAR / 2)):
        places = [place + shift for place in range(len(rows))]
        bars = axes.barh(places, rates, BAR, color=COLOURS[provider], label=provider)
        axes.bar_label(bars, fmt="%.0f", padding=2)
    axes.set_yticks(range(len(rows)), titles)
    axes.invert_yaxis()
    axes.set_xlabel("MB/s (higher is better)")
    axes.legend()
    save(figure, path)


if __name__ == "__main__":
    if found := read(Path(sys.argv[1])):
        draw(found, Path(sys.argv[2]))
