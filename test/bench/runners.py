"""Runs one row once over one provider, with a client on host a and a server on host b or a."""

import os
import re
import select
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rows import BARE, CIPHER, MIB, Case, Link, Provider, Row

# The same as the project's client uses.
MAX_WINDOW = 64
WINDOW_BYTES = 64 * MIB

# Under fabtests each side of an RMA test starts its own clock, up to a window apart. Over a few windows,
# a provider whose directions take turns would seem up to twice as fast as it is.
LEAST_RMA_WINDOWS = 16

# How many steps away.c takes for each second of --seconds.
STEPS_PER_SECOND = 210

ALLTOALL_RANKS = 64

DEADLINE_SECONDS = 120
# How long one side may outlast the other. Some providers wait for ever for a last packet that was lost.
GRACE_SECONDS = 5
FABTESTS_PORT = 9228
FABTESTS = {
    "pingpong": ["fi_rdm_tagged_pingpong"],
    "stream": ["fi_rdm_tagged_bw"],
    "write": ["fi_rma_bw", "-e", "rdm", "-o", "write"],
    "read": ["fi_rma_bw", "-e", "rdm", "-o", "read"],
}

# Seconds per message, or for the figure that is named.
Times = dict[Case, float]


class RunError(Exception):
    pass


def hosts(*command: object) -> None:
    """Calls a function of test/lib.sh."""
    library = Path(os.environ["ROOT"], "test/lib.sh")
    subprocess.run(["bash", "-c", 'source "$1"; "${@:2}"', "-", library, *map(str, command)], check=True)


def set_link(link: Link) -> None:
    hosts("set_mtu", link.mtu)
    hosts("set_loss", link.loss_percent, link.loss_unit)


def library_folder(provider: Provider) -> Path:
    return Path(os.environ["RELEASE_DIR" if provider.is_release else "FI_PROVIDER_PATH"])


def program(name: str) -> Path:
    return Path(os.environ["PROGRAMS"], name)


def mpiexec(mpich: Path) -> list[object]:
    return ["env", "MPIR_CVAR_CH4_NETMOD=ofi", "MPIR_CVAR_NOLOCAL=1", mpich / "bin/mpiexec"]


def figures(output: str) -> Times:
    return {name: float(seconds) for name, seconds in re.findall(r"^(.+): ([\d.]+)$", output, re.MULTILINE)}


def times_by_size(output: str) -> Times:
    lines = re.findall(r"^size=(\d+) messages=(\d+) seconds=(\S+)", output, re.MULTILINE)
    return {int(size): float(seconds) / int(messages) for size, messages, seconds in lines}


def daemon_socket(host: str) -> Path:
    return Path(f"/run/{host}/nicd.sock")


def start(command: Sequence[object]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(*processes: subprocess.Popen[str]) -> list[str]:
    """Waits for all, and returns their outputs. If one fails, the rest are ended."""
    outputs = []
    deadline = time.monotonic() + DEADLINE_SECONDS
    while all(process.poll() is None for process in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        if any(other.returncode for other in processes):
            process.terminate()
        try:
            outputs.append(process.communicate(timeout=GRACE_SECONDS)[0])
        except subprocess.TimeoutExpired:
            process.terminate()
            outputs.append(process.communicate()[0] + "it did not end\n")
    if any(process.returncode for process in processes):
        raise RunError(f"exit status {[process.returncode for process in processes]}\n{''.join(outputs)}")
    return outputs


def await_listener(server: subprocess.Popen[str]) -> None:
    folder = Path(f"/proc/{server.pid}/net")
    deadline = time.monotonic() + 10
    while server.poll() is None and time.monotonic() < deadline:
        tables = "".join((folder / name).read_text() for name in ("tcp", "udp", "udp6"))
        # The shm provider listens by a file.
        if re.search(f":{FABTESTS_PORT:04X} 0+:0000 ", tables) or any(
            Path("/dev/shm").glob(f"*{FABTESTS_PORT}*")
        ):
            return
        time.sleep(0.005)


def await_serving(daemon: subprocess.Popen[str]) -> None:
    assert daemon.stdout
    said = b""
    while b"serving" not in said:
        ready = select.select([daemon.stdout], [], [], GRACE_SECONDS)[0]
        if not ready or not (more := os.read(daemon.stdout.fileno(), 4096)):
            raise RunError(f"uet-nicd did not start\n{said.decode()}")
        said += more


@dataclass
class Runner:
    seconds: float
    cpus: Sequence[int]
    fabtests: Path | None
    default_buffers: bool
    # fabtests takes a count, not a time; the project's client finds one that lasts as long.
    estimates: dict[tuple[str, Provider], Times] = field(default_factory=dict)

    def run(self, row: Row, provider: Provider, sizes: Sequence[int]) -> Times:
        with self.daemons(provider):
            times = self.measure(row, provider, sizes)
        if missing := [case for case in row.figures or sizes if not times.get(case)]:
            raise RunError(f"no figure was printed for {missing}")
        return times

    def measure(self, row: Row, provider: Provider, sizes: Sequence[int]) -> Times:
        if provider.name == CIPHER:
            cipher = Path(os.environ["TARGET"], "release/examples/cipher")
            return times_by_size(finish(start([*self.on("a", provider), cipher, self.seconds, *sizes]))[0])
        if row.imb:
            return self.imb(row, provider, sizes)
        if row.test == "alltoall":
            return self.alltoall(provider)
        if row.test == "idle":
            return figures(finish(start([*self.on("a", provider), program("bench-idle")]))[0])
        if row.figures:
            return self.away(row, provider)
        if not self.fabtests or provider.name == BARE or provider.is_shared:
            return self.client(row, provider, sizes)
        estimates = self.estimates.setdefault((row.name, provider), {})
        if unknown := [size for size in sizes if size not in estimates]:
            estimates.update(self.client(row, provider, unknown))
        return {size: self.fabtest(self.fabtests, row, provider, size) for size in sizes}

    def groups(self, row: Row, sizes: Sequence[int]) -> list[Sequence[int]]:
        """The sizes of each turn. The machine drifts, so runs that are compared should follow each other."""
        return [sizes] if row.imb or row.figures else [[size] for size in sizes]

    @contextmanager
    def daemons(self, provider: Provider) -> Iterator[None]:
        """Runs a shared NIC on each host, with the provider's settings, if the provider needs one."""
        command = [library_folder(provider) / "uet-nicd", "--iface", os.environ["FI_UET_IFACE"]]
        daemons = [
            start([*self.on(host, provider), *command, "--socket", daemon_socket(host)])
            for host in ("ab" if provider.is_shared else "")
        ]
        try:
            for daemon in daemons:
                await_serving(daemon)
            yield
        finally:
            for daemon in daemons:
                daemon.terminate()
                daemon.communicate(timeout=GRACE_SECONDS)

    def duration(self, row: Row) -> float:
        # Losses are rare and some cost 200 ms, so a short run would say little.
        return self.seconds * (5 if row.link.loss_percent else 1)

    def on(self, host: str, provider: Provider, mpich: Path | None = None, cores: str = "") -> list[object]:
        """The start of a command line: a host, its core or those of the hosts named, and the environment."""
        cpus = ",".join(str(self.cpus["ab".index(core)]) for core in cores or host)
        libraries = mpich / "lib" if mpich else Path(os.environ["UET_TEST_LIBFABRIC2"]).parent
        # IMB comes with Intel MPI, whose binary interface MPICH shares.
        preloads = [libraries / "libmpi.so.12"] if mpich else []
        if self.default_buffers:
            preloads.append(Path(os.environ["DEFAULT_BUFFERS"]))
        return [
            *("ip", "netns", "exec", host, "taskset", "-c", cpus, "env"),
            f"LD_LIBRARY_PATH={libraries}",
            f"LD_PRELOAD={':'.join(map(str, preloads))}",
            f"FI_PROVIDER_PATH={library_folder(provider)}",
            *([f"FI_UET_DEVICE={daemon_socket(host)}"] if provider.is_shared else []),
            *(
                [f"FI_UET_KEY_FILE={os.environ['KEY_FILE']}"]
                if "FI_UET_PROTECTION=tss" in provider.settings
                else []
            ),
            *provider.settings,
        ]

    def sides(self, row: Row, provider: Provider) -> tuple[list[object], list[object]]:
        """The start of the client's command line, and of the server's."""
        return self.on("a", provider), self.on("a" if row.one_host else "b", provider, cores="b")

    def alltoall(self, provider: Provider) -> Times:
        mpich = Path(os.environ["MPICH"])
        rank = [*self.on("a", provider, mpich, cores="ab"), "FI_PROVIDER=uet", program("bench-alltoall")]
        return figures(finish(start([*mpiexec(mpich), "-n", ALLTOALL_RANKS, *rank]))[0])

    def away(self, row: Row, provider: Provider) -> Times:
        steps = max(3, min(1000, round(self.seconds * STEPS_PER_SECOND)))
        command = [program("bench-away"), steps, provider.libfabric_name, row.test]
        client = start([*self.on("a", provider), *command, "client"])
        server = start([*self.on("b", provider), *command, "server"])
        return figures(finish(client, server)[0])

    def client(self, row: Row, provider: Provider, sizes: Sequence[int]) -> Times:
        def side(prefix: list[object], address: str, role: str) -> subprocess.Popen[str]:
            bare = provider.name == BARE
            path = program("bench-socket" if bare else "bench-fabric")
            via = os.environ[address] if bare else provider.libfabric_name
            return start([*prefix, path, "-s", self.duration(row), via, row.test, *sizes, role])

        client, server = self.sides(row, provider)
        output = finish(side(client, "HOST_A", "client"), side(server, "HOST_B", "server"))[0]
        return times_by_size(output)

    def fabtest(self, folder: Path, row: Row, provider: Provider, size: int) -> float:
        messages = self.duration(row) / self.estimates[row.name, provider][size]
        name, *options = FABTESTS[row.test]
        command = [folder / name, *options, "-p", provider.libfabric_name, "-S", size, "-m"]
        if row.test == "pingpong":
            # Under loss, a few rounds might meet none.
            command += ["-I", max(500 if row.link.loss_percent else 10, round(messages / 2))]
        else:
            window = max(1, min(MAX_WINDOW, WINDOW_BYTES // max(size, 1)))
            windows = max(LEAST_RMA_WINDOWS if row.is_rma else 1, round(messages / window))
            # A whole window of warm-up touches every buffer before the clock starts.
            command += ["-W", window, "-w", window, "-I", window * windows]
        # Trading addresses out of band, with -E, would add a second's sleep to every run.
        near, far = self.sides(row, provider)
        address = os.environ["HOST_A" if row.one_host else "HOST_B"]
        server = start([*far, *command, "-s", address, "-B", FABTESTS_PORT])
        await_listener(server)
        client = start([*near, *command, "-P", FABTESTS_PORT, address])
        outputs = finish(client, server)
        # RMA goes both ways, and one side may end early by starving the other. So the later one counts.
        timed = outputs if row.is_rma else outputs[:1]
        return max(map(float, re.findall(r"usec/xfer: ([\d.]+)", "".join(timed))), default=0) / 1e6

    def imb(self, row: Row, provider: Provider, sizes: Sequence[int]) -> Times:
        mpich = Path(os.environ["MPICH"])
        Path("sizes").write_text("".join(f"{size}\n" for size in sizes))
        rank = [
            f"FI_PROVIDER={provider.libfabric_name}",
            Path(os.environ["INTELMPI"], "bin/IMB-MPI1"),
            *(
                row.test,
                "-msglen",
                "sizes",
                "-iter",
                f"{round(self.seconds * 3e4)},{round(self.seconds * 1e3)}",
            ),
        ]
        a, b = (["-n", 1, *self.on(host, provider, mpich), *rank] for host in "ab")
        output = finish(start([*mpiexec(mpich), *a, ":", *b]))[0]
        lines = [line.split() for line in output.splitlines() if re.match(r" +\d+ +\d+ ", line)]
        # PingPong prints one time; the others print the least, the most and the mean over the ranks.
        column = 2 if row.test == "PingPong" else 4
        return {int(line[0]): float(line[column]) / 1e6 for line in lines}
