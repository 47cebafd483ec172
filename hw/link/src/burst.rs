//! Bursts: packets of one size, but for a shorter last one, laid end to end.

use std::net::SocketAddr;
use std::ops::Range;

use libc::iovec;
use smallvec::SmallVec;
use uet_sys::UserMemory;

use crate::{Entropy, Path, PortId};

/// The limits of a segmented UDP send, over IPv4 and on older kernels.
pub const MAX_BURST_BYTES: usize = 65_507;
pub const MAX_BURST_PACKETS: usize = 64;

/// Packets to send along one route.
#[derive(Clone, Copy)]
pub struct TxBurst<'a> {
    pub path: &'a Path,
    pub entropy: Entropy,
    pub bytes: &'a [u8],
    /// The size of each packet but the last.
    pub segment_size: usize,
    /// Parts of `bytes` that the link takes from the application's memory instead. They are in
    /// order, and each lies within one packet.
    pub gathers: &'a [Gather],
}

#[derive(Clone, Copy, Debug)]
pub struct Gather {
    /// Where in the burst the bytes belong.
    pub offset: usize,
    pub memory: UserMemory,
}

/// Some memory of [`TxBurst::gathers`] was not read. The caller must copy in what can be, and
/// transmit those packets again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped {
    /// The bytes of the burst's first packets, which have left all the same.
    pub sent: usize,
}

/// Consecutive bytes of a burst.
pub(crate) enum Part<'a> {
    Bytes(&'a [u8]),
    Memory(UserMemory),
}

pub(crate) type Parts = SmallVec<[iovec; 2 * MAX_BURST_PACKETS + 8]>;

/// Bytes for the kernel to read.
#[inline(always)]
pub(crate) fn part_of(bytes: &[u8]) -> iovec {
    iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

impl<'a> TxBurst<'a> {
    pub fn new(path: &'a Path, entropy: Entropy, bytes: &'a [u8], segment_size: usize) -> Self {
        Self {
            path,
            entropy,
            bytes,
            segment_size,
            gathers: &[],
        }
    }

    /// Goes through some whole packets, and gives `visit` each part with its offset in the burst.
    #[inline(always)]
    pub(crate) fn for_each_part(&self, packets: Range<usize>, mut visit: impl FnMut(usize, Part)) {
        let mut position = packets.start;
        for gather in self.gathers.iter().filter(|g| packets.contains(&g.offset)) {
            if position < gather.offset {
                visit(position, Part::Bytes(&self.bytes[position..gather.offset]));
            }
            visit(gather.offset, Part::Memory(gather.memory));
            position = gather.offset + gather.memory.size();
        }
        if position < packets.end {
            visit(position, Part::Bytes(&self.bytes[position..packets.end]));
        }
    }

    /// Lists where the kernel finds some whole packets.
    #[inline(always)]
    pub(crate) fn list_parts(&self, packets: Range<usize>, parts: &mut Parts) {
        self.for_each_part(packets, |_, part| {
            parts.push(match part {
                Part::Bytes(bytes) => part_of(bytes),
                Part::Memory(memory) => memory.as_iovec(),
            });
        });
    }
}

/// Packets that arrived together, and lie at the start of the receive buffer.
#[derive(Clone, Copy, Debug)]
pub struct RxBurst {
    pub port: PortId,
    pub source: SocketAddr,
    /// Its UDP port may be the source port of some entropy value, or [`crate::OVER_IP`].
    pub destination: SocketAddr,
    /// The IP header's DSCP and ECN bits.
    pub traffic_class: u8,
    pub len: usize,
    /// The size of each packet but the last. It is never 0.
    pub segment_size: usize,
    /// Older packets may wait in another queue, so receive again before answering these.
    pub may_overtake: bool,
    /// If its sender has the standard home port, the entropy value that echoes its source port.
    pub echo: Option<Entropy>,
}

impl RxBurst {
    /// The ECN bits of a packet that has met congestion.
    pub const CONGESTION_EXPERIENCED: u8 = 0b11;

    pub fn is_marked(&self) -> bool {
        self.traffic_class & Self::CONGESTION_EXPERIENCED == Self::CONGESTION_EXPERIENCED
    }

    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }
}

/// The report of a packet that cannot be delivered. Its first `len` bytes lie in the receive buffer.
#[derive(Clone, Copy, Debug)]
pub struct Undeliverable {
    pub path: Path,
    pub obstacle: Obstacle,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Nothing listens on the peer's port.
    PortClosed,
    /// The packet exceeds the path's MTU.
    TooBig,
}

/// Why a link has given a peer up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnection {
    PortClosed,
    /// What it wrote made no sense.
    Garbage,
}

#[derive(Clone, Copy, Debug)]
pub enum Received {
    Burst(RxBurst),
    Undeliverable(Undeliverable),
    /// Nothing that was sent between these ends will be answered, in any domain.
    Disconnected(Path, Disconnection),
    /// Something came that is of no use. More may be waiting.
    Dropped,
}

/// What has crossed a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub tx_bursts: u64,
    /// Packets that the host would not send.
    pub tx_dropped: u64,
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub rx_bursts: u64,
    /// The share of `tx_bytes` and `rx_bytes` that went through shared memory.
    pub shm_tx_bytes: u64,
    pub shm_rx_bytes: u64,
    /// The channels that are open now.
    pub shm_channels: u64,
}

/// An empty datagram is a packet too.
pub(crate) fn packets(len: usize, segment_size: usize) -> u64 {
    match len <= segment_size {
        true => 1,
        false => len.div_ceil(segment_size) as u64,
    }
}

impl Counters {
    pub(crate) fn count_tx(&mut self, len: usize, segment_size: usize) {
        self.tx_bursts += 1;
        self.tx_bytes += len as u64;
        self.tx_packets += packets(len, segment_size);
    }

    pub(crate) fn count_rx(&mut self, burst: &RxBurst) {
        self.rx_bursts += 1;
        self.rx_bytes += burst.len as u64;
        self.rx_packets += packets(burst.len, burst.segment_size);
    }
}
