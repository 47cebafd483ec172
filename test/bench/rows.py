"""What is measured, and over which providers."""

from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20
SWEEP = (8, 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)

UET = "uet"
BARE = "bare"
# The time that TSS's cipher alone takes for a stream's bytes.
CIPHER = "cipher"
RXD = "udp;ofi_rxd"
# uet through uet-nicd, which runs on the same core as its client.
SHARED = "uet-shared"
# The same two, as they were at the last release.
RELEASE = "uet-release"
RELEASE_SHARED = "uet-release-shared"
# These two are for the rows on one host.
SHM = "shm"
UET_OVER_UDP = "uet+FI_UET_LINKS=udp"
PROVIDERS = (UET, SHARED, "tcp", "tcp;ofi_rxm", RXD, BARE, SHM, UET_OVER_UDP)

# One line of the table: a message size, or the name of a figure that a program prints.
Case = int | str
# Seconds, one for each repeat, by row name, case and provider. None is a failed run.
Samples = dict[tuple[str, Case, str], list[float | None]]


@dataclass(frozen=True)
class Provider:
    """A column of the table, such as 'uet+FI_UET_PROTECTION=crc'."""

    label: str

    @property
    def name(self) -> str:
        return self.label.split("+")[0]

    @property
    def settings(self) -> list[str]:
        return self.label.split("+")[1:]

    @property
    def is_uet(self) -> bool:
        return self.name in (UET, SHARED, RELEASE, RELEASE_SHARED)

    @property
    def is_shared(self) -> bool:
        return self.name in (SHARED, RELEASE_SHARED)

    @property
    def is_release(self) -> bool:
        return self.name in (RELEASE, RELEASE_SHARED)

    @property
    def libfabric_name(self) -> str:
        return UET if self.is_uet else self.name


@dataclass(frozen=True)
class Link:
    mtu: int = 9000
    loss_percent: int = 0
    # "packets" turns segmentation offload off, so that each packet is lost alone; "bursts" leaves it on.
    loss_unit: str = "bursts"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # A test of the project's client, or an IMB benchmark.
    test: str
    sizes: tuple[int, ...] = ()
    baseline: str = "tcp"
    link: Link = Link()
    imb: bool = False
    one_host: bool = False
    # The tests of away.c, alltoall.c and idle.c have these in place of sizes.
    figures: tuple[str, ...] = ()
    # The figure that the row's others are compared with.
    reference: str | None = None

    @property
    def is_latency(self) -> bool:
        return self.imb or bool(self.figures) or self.test == "pingpong"

    @property
    def is_rma(self) -> bool:
        return self.test in ("write", "read")

    @property
    def needs_mpi(self) -> bool:
        return self.imb or self.test == "alltoall"

    def suits(self, provider: Provider) -> bool:
        if provider.name == CIPHER:
            return self.test == "stream"
        if self.one_host:
            return not provider.is_shared if provider.is_uet else provider.name == SHM and not self.figures
        if provider.label in (SHM, UET_OVER_UDP):
            return False
        if provider.is_shared:
            return self.link == Link() and not self.imb
        if provider.is_uet:
            return True
        # The other providers move nothing while the application computes.
        if self.figures:
            return False
        return provider.name in ("tcp", self.baseline) or not (self.imb or self.link.loss_percent)


def median_and_worst(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}, {step}" for name in names for step in ("median", "worst"))


LOSSY = Link(loss_percent=1, loss_unit="packets")

ROWS = (
    Row("pingpong", "Tagged ping-pong", "pingpong", SWEEP),
    Row("stream", "Tagged stream", "stream", SWEEP),
    Row("write", "RMA write, both ways at once", "write", (MIB,)),
    Row("read", "RMA read, both ways at once", "read", (MIB,)),
    Row(
        "away-long", "8 B + 8 B + 1 MiB, then computing", "long", figures=median_and_worst("first two", "all")
    ),
    Row("away-short", "4 x 8 B, then computing", "short", figures=median_and_worst("all")),
    Row("away-ack", "Ping-pong, then computing", "ack", figures=median_and_worst("ACK")),
    Row(
        "away-target",
        "8 MB write to a computing target",
        "target",
        figures=("never polls, median", "every 3 ms, median", "every 300 us, median"),
        reference="never polls, median",
    ),
    Row("mtu1500", "Tagged stream, MTU 1500", "stream", (MIB,), link=Link(mtu=1500)),
    Row("loss-pingpong", "Ping-pong, 1% of packets lost", "pingpong", (8,), RXD, LOSSY),
    Row("loss-stream", "Stream, 1% of packets lost", "stream", (MIB,), link=LOSSY),
    Row("loss-bursts", "Stream, 1% of bursts lost", "stream", (MIB,), link=Link(loss_percent=1)),
    Row("imb-pingpong", "IMB PingPong", "PingPong", SWEEP, imb=True),
    Row("imb-sendrecv", "IMB Sendrecv", "Sendrecv", SWEEP, imb=True),
    Row("imb-allreduce", "IMB Allreduce", "Allreduce", SWEEP, imb=True),
    Row("local-pingpong", "Tagged ping-pong", "pingpong", SWEEP, SHM, one_host=True),
    Row("local-stream", "Tagged stream", "stream", SWEEP, SHM, one_host=True),
    Row("local-write", "RMA write, both ways at once", "write", (MIB,), SHM, one_host=True),
    Row("local-read", "RMA read, both ways at once", "read", (MIB,), SHM, one_host=True),
    Row(
        "local-alltoall",
        "All-to-all, 64 ranks on two cores",
        "alltoall",
        one_host=True,
        figures=("1 KiB, the first", "8 B", "1 KiB", "64 KiB, the first", "64 KiB", "all of these"),
    ),
    Row(
        "local-idle",
        "An empty poll",
        "idle",
        one_host=True,
        figures=("1 idle peer", "63 idle peers"),
        reference="1 idle peer",
    ),
)


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
