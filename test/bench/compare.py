"""Compares uet with other providers and a bare UDP socket, between two network namespaces and within one.

Providers take turns within each repeat, each side is pinned to one core, and figures are medians.
The first provider is compared with each of the others, by the median of each repeat's ratio.
With FABTESTS_BIN set, fabtests' benchmarks take the place of the project's own client.
"""

import argparse
import json
import os
import platform
import re
import sys
import time
from itertools import product
from pathlib import Path

import table
from rows import (
    BARE,
    CIPHER,
    KIB,
    MIB,
    PROVIDERS,
    RELEASE,
    RELEASE_SHARED,
    ROWS,
    Link,
    Provider,
    Row,
    Samples,
)
from runners import RunError, Runner, set_link


def row_list(text: str) -> list[Row]:
    by_name = {row.name: row for row in ROWS}
    if unknown := [name for name in text.split(",") if name not in by_name]:
        raise argparse.ArgumentTypeError(f"no row is called {unknown[0]}; there are {', '.join(by_name)}")
    return [by_name[name] for name in text.split(",")]


def size_list(text: str) -> list[int]:
    sizes = set()
    for word in text.split(","):
        if not (found := re.fullmatch(r"([1-9]\d*)([km]?)", word.lower())):
            raise argparse.ArgumentTypeError(f"{word} is not a size such as 8, 16k or 1m")
        sizes.add(int(found[1]) * {"": 1, "k": KIB, "m": MIB}[found[2]])
    return sorted(sizes)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="test/bench/run.sh", description=__doc__)
    add = parser.add_argument
    add("--rows", type=row_list, default=ROWS, help=f"any of {', '.join(row.name for row in ROWS)}")
    add("--sizes", type=size_list, help="such as 8,16k,1m, in place of each row's own")
    add(
        "--providers",
        type=lambda text: text.split(","),
        default=PROVIDERS,
        help=f"default: {','.join(PROVIDERS)}. {RELEASE} and {RELEASE_SHARED} are the last release. "
        f"{CIPHER} is the time that encryption alone takes. "
        "Settings follow a plus, as in uet+FI_UET_PROTECTION=crc",
    )
    add("--repeats", type=int, default=7, help="default: %(default)s")
    add("--seconds", type=float, default=0.1, help="the length of one measurement; default: %(default)s")
    add(
        "--host-buffers",
        action="store_true",
        help="allow any socket buffer that this host and user can have; default: Linux's default limits",
    )
    add("--output", type=Path, help="the folder for the table, samples and plots; default: target/bench")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.seconds <= 0:
        parser.error("--repeats and --seconds must be above 0")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmark needs two cores")
    return arguments


def collect(runner: Runner, rows: list[Row], arguments: argparse.Namespace) -> Samples:
    samples: Samples = {}
    link = Link()
    started = time.monotonic()
    for repeat in range(arguments.repeats):
        # Rotating the order keeps any one provider from always running first.
        first = repeat % len(arguments.providers)
        providers = arguments.providers[first:] + arguments.providers[:first]
        for row in rows:
            if row.link != link:
                set_link(link := row.link)
            elapsed = time.monotonic() - started
            print(
                f"{elapsed:4.0f} s  repeat {repeat + 1} of {arguments.repeats}  {row.name}", file=sys.stderr
            )
            suited = filter(row.suits, map(Provider, providers))
            for sizes, provider in product(runner.groups(row, arguments.sizes or row.sizes), suited):
                try:
                    times = runner.run(row, provider, sizes)
                except RunError as error:
                    print(f"{row.name} failed over {provider.label}: {error}", file=sys.stderr)
                    times = {}
                for case in row.figures or sizes:
                    samples.setdefault((row.name, case, provider.label), []).append(times.get(case))
    return samples


def method(runner: Runner, repeats: int, first: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    client = "fabtests" if runner.fabtests else "the project's client"
    buffers = "Linux's default limits" if runner.default_buffers else "this host's limits for this user"
    return (
        f"Medians of {repeats} interleaved runs of {client}. Hosts are joined by veth, at MTU 9000 unless stated.\n"
        f"Cores {runner.cpus[0]} and {runner.cpus[1]} of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release()}. '{BARE}' is a UDP socket with no protocol.\n"
        f"Socket buffers are within {buffers}.\n"
        f"'{BARE}', the shared NIC and the rows with computing always use the project's client.\n"
        f"'Against' is the speed of {first} as a multiple of another's: the median of each repeat's ratio.\n"
    )


def save(samples: Samples, rows: list[Row], providers: list[str], report: str, folder: Path) -> None:
    (folder / "results.md").write_text(report)
    records = [
        json.dumps({"row": row, "case": case, "provider": provider, "seconds": times})
        for (row, case, provider), times in samples.items()
    ]
    (folder / "samples.jsonl").write_text("\n".join(records) + "\n")
    for row in rows:
        if len(table.sizes_measured(samples, row)) > 1:
            # matplotlib is slow to load, and a short run draws nothing.
            import plots

            plots.draw(samples, row, providers, folder / f"{row.name}.svg")


def main() -> int:
    arguments = parse_arguments()
    fabtests = Path(os.environ["FABTESTS_BIN"]).resolve() if os.environ.get("FABTESTS_BIN") else None
    if fabtests and not (fabtests / "fi_rdm_tagged_bw").exists():
        sys.exit(f"error: FABTESTS_BIN is {fabtests}, which holds no fi_rdm_tagged_bw")
    folder = (arguments.output or Path(os.environ["TARGET"], "bench")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # The two sides meet through a socket in their working folder.
    os.chdir(os.environ["TMPDIR"])

    rows = [row for row in arguments.rows if not row.needs_mpi or "MPICH" in os.environ]
    runner = Runner(
        arguments.seconds, sorted(os.sched_getaffinity(0))[:2], fabtests, not arguments.host_buffers
    )
    samples = collect(runner, rows, arguments)
    if not samples:
        sys.exit("error: none of those providers can run any of those rows")
    report = method(runner, arguments.repeats, arguments.providers[0])
    for one_host, title in ((False, "Between two hosts"), (True, "Within one host")):
        if text := table.render(
            samples, [row for row in rows if row.one_host == one_host], arguments.providers
        ):
            report += f"\n## {title}\n\n{text}"
    print(f"\n{report}", flush=True)
    save(samples, rows, arguments.providers, report, folder)
    print(f"The table, samples and plots are in {folder}")
    return any(None in times for (_, _, provider), times in samples.items() if Provider(provider).is_uet)


if __name__ == "__main__":
    sys.exit(main())
