"""An SVG for each row that was measured at several sizes: the figures, and their ratio to the baseline."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from rows import BARE, SHM, UET, UET_OVER_UDP, Provider, Row, Samples, size_name
from table import median_time, sizes_measured, speed_up

COLOURS = {
    UET: "#d55e00",
    "tcp": "#0072b2",
    "tcp;ofi_rxm": "#56b4e9",
    "udp;ofi_rxd": "#009e73",
    BARE: "#777777",
    SHM: "#0072b2",
    UET_OVER_UDP: "#e69f00",
}
NO_FIGURE = float("nan")


def draw(samples: Samples, row: Row, providers: Sequence[str], path: Path) -> None:
    sizes = sizes_measured(samples, row)

    def times(provider: str) -> list[float]:
        return [median_time(samples, row, size, provider) or NO_FIGURE for size in sizes]

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(row.title + (", within one host" if row.one_host else ""))
    absolute, relative = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    suited = [provider for provider in providers if row.suits(Provider(provider))]
    baseline = row.baseline if row.baseline in suited else suited[-1]
    for provider in suited:
        points = zip(sizes, times(provider), strict=True)
        values = [time * 1e6 if row.is_latency else size / time / 1e6 for size, time in points]
        ratios = [speed_up(samples, row, size, provider, baseline) or NO_FIGURE for size in sizes]
        (line,) = absolute.plot(sizes, values, ".-", color=COLOURS.get(provider), label=provider)
        relative.plot(sizes, ratios, ".-", color=line.get_color(), label=provider)

    absolute.set_ylabel("microseconds (lower is better)" if row.is_latency else "MB/s (higher is better)")
    relative.set_ylabel(f"speed as a multiple of {baseline}'s")
    for axes in (absolute, relative):
        axes.set_xscale("log", base=2)
        axes.set_yscale("log")
        axes.set_xticks(sizes, [size_name(size) for size in sizes], rotation=45)
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend()
    relative.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "uet"}):
        figure.savefig(path, metadata={"Date": None})
