"""The results as a Markdown table."""

from collections.abc import Sequence
from statistics import median

from rows import KIB, Case, Row, Samples, size_name


def median_time(samples: Samples, row: Row, case: Case, provider: str) -> float | None:
    times = [time for time in samples.get((row.name, case, provider), []) if time]
    return median(times) if times else None


def paired_ratio(above: Sequence[float | None], below: Sequence[float | None]) -> float | None:
    """The median of each repeat's ratio. The machine drifts less within a repeat than between two."""
    ratios = [one / other for one, other in zip(above, below, strict=False) if one and other]
    return median(ratios) if ratios else None


def speed_up(samples: Samples, row: Row, case: Case, of: str, over: str) -> float | None:
    return paired_ratio(samples.get((row.name, case, over), []), samples.get((row.name, case, of), []))


def figure(samples: Samples, row: Row, case: Case, provider: str) -> str:
    times = samples.get((row.name, case, provider), [])
    time, failures = median_time(samples, row, case, provider), times.count(None)
    if time is None:
        return "failed" if failures else ""
    if isinstance(case, str) and time >= 1e-5:
        text = f"{time * 1e3:.3f} ms"
    elif isinstance(case, str) or row.is_latency:
        text = f"{time * 1e6:.2f} us"
    elif case < 4 * KIB:
        text = f"{1e-6 / time:.2f} M/s"
    else:
        text = f"{case / time / 1e9:.2f} GB/s"
    if row.reference and row.reference != case:
        text += f" ({paired_ratio(times, samples[row.name, row.reference, provider]):.2f}x as long)"
    return f"{text} ({failures} failed)" if failures else text


def sizes_measured(samples: Samples, row: Row) -> list[int]:
    return sorted({case for name, case, _ in samples if name == row.name and isinstance(case, int)})


def cells_of(samples: Samples, row: Row, case: Case, providers: Sequence[str]) -> list[str]:
    ratios = [speed_up(samples, row, case, providers[0], other) for other in providers[1:]]
    return [
        row.title,
        case if isinstance(case, str) else size_name(case),
        *(figure(samples, row, case, provider) for provider in providers),
        *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios),
    ]


def render(samples: Samples, rows: Sequence[Row], providers: Sequence[str]) -> str:
    header = ["Benchmark", "Case", *providers, *(f"Against {other}" for other in providers[1:])]
    lines = [
        cells_of(samples, row, case, providers)
        for row in rows
        for case in row.figures or sizes_measured(samples, row)
    ]
    body = [line for line in lines if any(line[2:])]
    columns = [column for column in zip(header, *body, strict=True) if any(column[1:])]
    padded = []
    for index, column in enumerate(columns):
        width = max(map(len, column))
        cells = [cell.rjust(width) if index else cell.ljust(width) for cell in column]
        padded.append([cells[0], "-" * (width - 1) + (":" if index else "-"), *cells[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))
