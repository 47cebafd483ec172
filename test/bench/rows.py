"""What is measured, and what is required of uet there."""

from dataclasses import dataclass, field

KIB = 1 << 10
MIB = 1 << 20
SWEEP = (8, 64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB)

UET = "uet"
BARE = "bare"
RXD = "udp;ofi_rxd"
# uet through uet-nicd, which runs on the same core as its client.
SHARED = "uet-shared"
PROVIDERS = (UET, SHARED, "tcp", "tcp;ofi_rxm", RXD, BARE)

# Seconds per message, one for each repeat, by row name, size and provider. None is a failed run.
Samples = dict[tuple[str, int, str], list[float | None]]


@dataclass(frozen=True)
class Link:
    mtu: int = 9000
    loss_percent: int = 0
    # "packets" turns segmentation offload off, so that each packet is lost alone; "batches" leaves it on.
    loss_unit: str = "batches"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # A test of the project's client, or an IMB benchmark.
    test: str
    sizes: tuple[int, ...]
    # How many times faster than the baseline uet must be, at the sizes that have a target of their own.
    targets: dict[int, float] = field(default_factory=dict)
    baseline: str = "tcp"
    link: Link = Link()
    imb: bool = False

    @property
    def is_latency(self) -> bool:
        return self.imb or self.test == "pingpong"

    @property
    def is_rma(self) -> bool:
        return self.test in ("write", "read")

    def required(self, size: int) -> float | None:
        if size in self.targets:
            return self.targets[size]
        if self.sizes != SWEEP:
            return None
        return 1.0 if size <= 16 * KIB else 0.8

    def suits(self, provider: str) -> bool:
        if provider == BARE:
            return not self.imb and not self.link.loss_percent
        if provider == SHARED and self.link != Link():
            return False
        if self.link.loss_percent:
            return provider in (UET, "tcp", self.baseline)
        return not (self.imb and provider not in (UET, self.baseline))


LOSSY = Link(loss_percent=1, loss_unit="packets")

ROWS = (
    Row("pingpong", "Tagged ping-pong", "pingpong", SWEEP, {8: 1.2}),
    Row("stream", "Tagged stream", "stream", SWEEP, {8: 5.0}),
    Row("write", "RMA write, both ways at once", "write", (MIB,), {MIB: 1.2}),
    Row("read", "RMA read, both ways at once", "read", (MIB,), {MIB: 1.2}),
    Row("mtu1500", "Tagged stream, MTU 1500", "stream", (MIB,), {MIB: 0.7}, link=Link(mtu=1500)),
    Row("loss-pingpong", "Ping-pong, 1% of packets lost", "pingpong", (8,), {8: 1.0}, RXD, LOSSY),
    Row("loss-stream", "Stream, 1% of packets lost", "stream", (MIB,), {MIB: 0.9}, link=LOSSY),
    Row(
        "loss-batches", "Stream, 1% of batches lost", "stream", (MIB,), {MIB: 0.9}, link=Link(loss_percent=1)
    ),
    Row("imb-pingpong", "IMB PingPong", "PingPong", SWEEP, imb=True),
    Row("imb-sendrecv", "IMB Sendrecv", "Sendrecv", SWEEP, imb=True),
    Row("imb-allreduce", "IMB Allreduce", "Allreduce", SWEEP, imb=True),
)


def size_name(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
