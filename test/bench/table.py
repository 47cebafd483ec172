"""The results as a Markdown table."""

from collections.abc import Sequence
from statistics import median, quantiles

from rows import BARE, KIB, UET, Row, Samples, size_name

QUARTERS = 4


def good_times(samples: Samples, row: Row, size: int, provider: str) -> list[float]:
    return [time for time in samples.get((row.name, size, provider), []) if time]


def median_time(samples: Samples, row: Row, size: int, provider: str) -> float | None:
    times = good_times(samples, row, size, provider)
    return median(times) if times else None


def speed_up(samples: Samples, row: Row, size: int, over: str) -> float | None:
    ours, theirs = (median_time(samples, row, size, provider) for provider in (UET, over))
    return theirs / ours if ours and theirs else None


def quartile_speed_ups(samples: Samples, row: Row, size: int) -> str:
    """On a machine with a fast and a slow state, two medians can fall into different ones."""
    ours, theirs = (good_times(samples, row, size, provider) for provider in (UET, row.baseline))
    if min(len(ours), len(theirs)) < QUARTERS:
        return ""
    fast, _, slow = (them / us for us, them in zip(quantiles(ours), quantiles(theirs), strict=True))
    return f"{fast:.2f}x, {slow:.2f}x"


def figure(samples: Samples, row: Row, size: int, provider: str) -> str:
    time = median_time(samples, row, size, provider)
    failures = samples.get((row.name, size, provider), []).count(None)
    if time is None:
        return "failed" if failures else ""
    if row.is_latency:
        text = f"{time * 1e6:.1f} us"
    elif size < 4 * KIB:
        text = f"{1e-6 / time:.2f} M/s"
    else:
        text = f"{size / time / 1e9:.2f} GB/s"
    return f"{text} ({failures} failed)" if failures else text


def verdict(samples: Samples, row: Row, size: int) -> list[str]:
    ratio, required = speed_up(samples, row, size, row.baseline), row.required(size)
    of_bare = speed_up(samples, row, size, BARE)
    return [
        f"{of_bare:.2f}x" if of_bare else "",
        f"{ratio:.2f}x {row.baseline}" if ratio else "",
        quartile_speed_ups(samples, row, size),
        f"{required:.1f}x" if required else "",
        ("yes" if ratio >= required else "NO") if ratio and required else "",
    ]


def sizes_measured(samples: Samples, row: Row) -> list[int]:
    return sorted({size for name, size, _ in samples if name == row.name})


def render(samples: Samples, rows: Sequence[Row], providers: Sequence[str]) -> str:
    ratios = ["uet against bare", "uet's speed", "Fast, slow quartile"]
    header = ["Benchmark", "Size", *providers, *ratios, "Required", "Met"]
    body = [
        [row.title, size_name(size)]
        + [figure(samples, row, size, provider) for provider in providers]
        + verdict(samples, row, size)
        for row in rows
        for size in sizes_measured(samples, row)
    ]
    columns = [column for column in zip(header, *body, strict=True) if any(column[1:])]
    padded = []
    for index, column in enumerate(columns):
        width = max(map(len, column))
        cells = [cell.rjust(width) if index else cell.ljust(width) for cell in column]
        padded.append([cells[0], "-" * (width - 1) + (":" if index else "-"), *cells[1:]])
    table = "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))
    verdicts = [line[-1] for line in body if line[-1]]
    return table + (
        f"\n{verdicts.count('yes')} of {len(verdicts)} requirements are met.\n" if verdicts else ""
    )
