//! The links that carry a software NIC's packets.
//!
//! A [`Link`] moves bursts of opaque packets between ports. It knows no UET header, descriptor or
//! region. [`udp`] and [`raw`] are the real network, [`shm`] reaches NICs on the same host, and
//! [`memory`] is a network in virtual time. [`Capture`] and [`FaultInjector`] are [`Wrapper`]s
//! around any link.
//!
//! ```
//! use uet_link::memory::MemoryNetwork;
//! use uet_link::{Entropy, Interface, Link, Path, Properties, Received, TxBurst};
//!
//! let network = MemoryNetwork::direct();
//! let mut link = network.link(Properties::new(Interface::LOOPBACK));
//! let (local, number) = link.open_port(0)?;
//! let path = Path::new(local, (Interface::LOOPBACK.ip, number).into());
//! link.transmit(&TxBurst::new(&path, Entropy::HOME, b"onetwo3", 3)).unwrap();
//!
//! let mut buffer = [0; 100];
//! let Some(Received::Burst(burst)) = link.receive(link.now(), &mut buffer) else { panic!() };
//! assert!(buffer[..burst.len].chunks(burst.segment_size).eq([&b"one"[..], b"two", b"3"]));
//! # std::io::Result::Ok(())
//! ```

mod buffer;
mod burst;
mod capture;
mod faults;
pub mod memory;
mod quota;
pub mod raw;
pub mod shm;
mod time;
pub mod udp;
mod wrapper;

use std::hash::{Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

pub use buffer::PacketBuffer;
pub use burst::{
    Counters, Disconnection, Gather, MAX_BURST_BYTES, MAX_BURST_PACKETS, Obstacle, Received,
    RxBurst, TxBurst, Undeliverable, Unmapped,
};
pub use capture::Capture;
pub use faults::{FaultInjector, Faults};
pub use time::{Instant, nanos};
use uet_sys::Watch;
pub use wrapper::Wrapper;

/// A home port of this NIC: the UDP port that peers send to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PortId(pub u16);

/// A traffic class: the code point that packets leave with, where the link has any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Class(u8);

impl Class {
    /// That which the link was opened with.
    pub const OWN: Self = Self(0);
    const IS_SET: u8 = 64;

    #[inline]
    pub const fn of(code_point: u8) -> Self {
        Self(Self::IS_SET | code_point)
    }

    /// None for [`Self::OWN`].
    #[inline]
    pub fn code_point(self) -> Option<u8> {
        self.0.checked_sub(Self::IS_SET)
    }
}

/// The secure domain whose key protects a packet, under TSS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SecureDomain(u32);

impl SecureDomain {
    /// Without TSS.
    pub const NONE: Self = Self(0);
    const IS_SET: u32 = 1 << 24;

    /// `sdi` has 24 bits.
    #[inline]
    pub const fn of(sdi: u32) -> Self {
        Self(Self::IS_SET | sdi)
    }

    #[inline]
    pub fn sdi(self) -> Option<u32> {
        self.0.checked_sub(Self::IS_SET)
    }

    #[inline]
    pub fn is_secure(self) -> bool {
        self != Self::NONE
    }
}

/// A pair of fabric endpoints, within a secure domain.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Path {
    pub local: PortId,
    /// The peer's IP address and home port.
    pub remote: SocketAddr,
    /// That of the packets sent along it. Paths that differ only in this are equal: all classes
    /// share a peer's channel, its rails and the news of its death.
    pub class: Class,
    /// Paths that differ in this share only what a link keeps, which knows them by their [ends](Self::ends).
    pub domain: SecureDomain,
}

impl Path {
    pub const fn new(local: PortId, remote: SocketAddr) -> Self {
        Self {
            local,
            remote,
            class: Class::OWN,
            domain: SecureDomain::NONE,
        }
    }

    /// The same fabric endpoints, in no domain.
    #[inline]
    pub const fn ends(&self) -> Self {
        Self::new(self.local, self.remote)
    }
}

impl PartialEq for Path {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.local == other.local && self.remote == other.remote && self.domain == other.domain
    }
}

impl Hash for Path {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.local, self.remote, self.domain).hash(state);
    }
}

/// The source ports of one home port on sockets, its own included.
pub const ENTROPIES: u16 = 16;

/// Selects the UDP source port, and with it the route through the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entropy(pub u16);

impl Entropy {
    /// The home port.
    pub const HOME: Self = Self(0);
}

/// The destination port of a packet that has an entropy header in place of UDP's.
pub const OVER_IP: u16 = 0;

/// The host's network interface that a link sends on.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    pub ip: IpAddr,
    /// The interface's index, which link-local IPv6 addresses need.
    pub scope_id: u32,
    pub mtu: u32,
    /// 0 if unknown.
    pub speed_mbps: u32,
}

impl Interface {
    pub const LOOPBACK: Self = Self {
        ip: IpAddr::V4(Ipv4Addr::LOCALHOST),
        scope_id: 0,
        mtu: 65_536,
        speed_mbps: 0,
    };
}

/// What a link can do.
#[derive(Clone, Copy, Debug)]
pub struct Properties {
    pub interface: Interface,
    /// The source ports of one home port, its own included.
    pub entropies: u16,
    /// The bytes that a peer can be expected to queue while it is not reading.
    pub queue_bytes: u32,
    /// It takes [`TxBurst::gathers`].
    pub gathers: bool,
    /// A whole burst leaves, or arrives, in one step.
    pub segmentation_offload: bool,
    pub receive_offload: bool,
    /// It may share memory with other NICs.
    pub shares_memory: bool,
}

impl Properties {
    /// Those of a link with no limit on its queues, and no offload.
    pub fn new(interface: Interface) -> Self {
        Self {
            interface,
            entropies: 8,
            queue_bytes: u32::MAX,
            gathers: false,
            segmentation_offload: false,
            receive_offload: false,
            shares_memory: false,
        }
    }
}

/// A network, as a NIC sees it. No method blocks.
pub trait Link: Send {
    fn properties(&self) -> Properties;

    fn counters(&self) -> Counters;

    /// The link's clock, which is the NIC's only source of time.
    fn now(&self) -> Instant;

    fn has_carrier(&mut self) -> bool;

    /// Opens a home port, any free one for 0, and returns it with its number. Running out of
    /// descriptors or memory is [`io::ErrorKind::QuotaExceeded`].
    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)>;

    /// As [`Self::open_port`], for one that peers reach at any address of the host.
    fn open_wildcard_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        self.open_port(number)
    }

    /// As [`Self::open_port`], for a port on another interface of the host, which serves rails.
    fn open_rail_port(&mut self, interface: Interface, number: u16) -> io::Result<(PortId, u16)>;

    /// Nothing more is received for the port.
    fn close_port(&mut self, port: PortId);

    /// Leaves the port to the network from now on, and loses nothing.
    fn stop_sharing_memory(&mut self, _port: PortId) {}

    /// Whether packets along `path` go through shared memory now.
    fn shares_memory_along(&self, _path: &Path) -> bool {
        false
    }

    /// The IP MTU toward `peer`, or None if there is no route.
    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32>;

    /// How many bytes `path` holds for a peer that is not reading, if it loses none.
    fn lossless_window(&mut self, _path: &Path) -> Option<u32> {
        None
    }

    /// Whether packets along `path` are exactly UET's, so that any device may be at its other end.
    fn is_standard(&self, _path: &Path) -> bool {
        false
    }

    /// The address that the next burst with this entropy leaves from, unless the port is closed.
    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr>;

    /// The address that the next burst goes to. Its port may be [`OVER_IP`].
    fn destination(&self, path: &Path) -> SocketAddr {
        path.remote
    }

    /// Whether a peer that is silent has a live process, which is not running. Finding out takes
    /// seconds, so ask again every second or so.
    fn is_stopped(&mut self, _path: &Path) -> bool {
        false
    }

    /// Sends to `peer` without ECN for a while, since some networks drop what has it.
    fn stop_using_ecn(&mut self, _peer: IpAddr) {}

    /// How many bursts to transmit before receiving again. It is 0 while the link is busy.
    fn tx_budget(&self) -> usize;

    /// Whether more of our packets wait to leave this host than keeps its interface busy. Call it
    /// every few milliseconds.
    fn is_backlogged(&mut self) -> bool {
        false
    }

    /// Whether bursts have lately been leaving without a system call.
    fn sends_cheaply(&self) -> bool {
        false
    }

    /// Sends a burst. Packets that the link cannot send are lost, as they might be further on.
    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped>;

    /// Takes the next burst or report into `buffer`, which has room for 64 KiB.
    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received>;

    /// A packet of a burst has proved to come from its source. See [`udp::UdpLink::distrusting`].
    fn on_authenticated(&mut self, _burst: &RxBurst) {}

    /// Makes the next receives cover the places where something seldom arrives. Call it now and
    /// then, when an answer is overdue, and after a sleep.
    fn scan(&mut self) {}

    /// Makes `watch` wake when there is something to receive.
    fn prepare_to_sleep(&mut self, watch: &mut Watch);
}
