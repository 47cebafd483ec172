//! The link over UDP sockets. A burst is one segmented send (GSO), and one read (GRO).

mod address;
mod host_queue;
mod link_state;
mod port;
mod receive;
mod socket;
mod transmit;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use hashbrown::HashMap;
use host_queue::HostQueue;
use link_state::LinkState;
use port::{ENTROPIES, Port};
use receive::Backlog;
use slab::Slab;
pub use socket::BUFFER_SIZE;
use socket::Socket;
use uet_sys::Watch;

use crate::{
    Counters, Entropy, Instant, Interface, Link, Path, PortId, Properties, Received, TxBurst,
    Unmapped,
};

/// Enough for 256 KiB. An ACK that waits meanwhile may say that a message should stop.
const BURSTS_PER_ROUND: usize = 5;
/// How long the routes' MTUs are remembered, and for how many peers.
const MTU_LIFETIME: Duration = Duration::from_secs(1);
const MAX_MTUS: usize = 4096;
/// How much is kept of a packet that was too big to send: enough for its first header.
const QUOTE: usize = 32;

pub struct UdpLink {
    properties: Properties,
    dscp: u8,
    ports: Slab<Port>,
    backlog: Backlog,
    too_big: VecDeque<(Path, [u8; QUOTE])>,
    /// Connected to each peer in turn, to ask for its route. It sends nothing.
    probe_socket: Socket,
    mtus: HashMap<IpAddr, u32>,
    mtus_expire: Instant,
    link_state: LinkState,
    host_queue: HostQueue,
    counters: Counters,
}

impl UdpLink {
    /// Its packets carry the code point `dscp`.
    pub fn new(interface: Interface, dscp: u8) -> io::Result<Self> {
        let sample = Socket::new(interface, dscp)?;
        Ok(Self {
            properties: Properties {
                interface,
                entropies: ENTROPIES,
                // The kernel may charge a packet twice its size, and a peer can have several flows.
                queue_bytes: (sample.buffer_size()? / 3) as u32,
                gathers: true,
                segmentation_offload: sample.has_segmentation_offload(),
                receive_offload: sample.has_receive_offload(),
                shares_memory: false,
            },
            dscp,
            ports: Slab::new(),
            backlog: Backlog::default(),
            too_big: VecDeque::new(),
            probe_socket: Socket::plain(interface)?.bind(0)?,
            mtus: HashMap::new(),
            mtus_expire: Instant::default(),
            link_state: LinkState::new(interface.ip),
            host_queue: HostQueue::default(),
            counters: Counters::default(),
        })
    }
}

impl Link for UdpLink {
    fn properties(&self) -> Properties {
        self.properties
    }

    fn counters(&self) -> Counters {
        self.counters
    }

    fn now(&self) -> Instant {
        Instant(uet_sys::monotonic_nanos())
    }

    fn has_carrier(&mut self) -> bool {
        self.link_state.is_up(self.now(), &self.probe_socket)
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let opened = Port::open(self.properties.interface, self.dscp, number);
        let (port, number) = opened.map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
                io::Error::new(io::ErrorKind::QuotaExceeded, error)
            }
            _ => error,
        })?;
        Ok((PortId(self.ports.insert(port) as u16), number))
    }

    fn close_port(&mut self, port: PortId) {
        self.ports.remove(port.0.into()).close();
        self.too_big.retain(|(path, _)| path.local != port);
    }

    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32> {
        let now = self.now();
        if now >= self.mtus_expire || self.mtus.len() >= MAX_MTUS {
            self.mtus.clear();
            self.mtus_expire = now + MTU_LIFETIME;
        }
        if peer.is_ipv6() != self.properties.interface.ip.is_ipv6()
            || peer.port() == 0
            || peer.ip().is_unspecified()
        {
            return None;
        }
        if let Some(&mtu) = self.mtus.get(&peer.ip()) {
            return Some(mtu);
        }
        let mtu = self.probe_socket.route_mtu(peer).ok()?;
        self.mtus.insert(peer.ip(), mtu);
        Some(mtu)
    }

    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        let port = self.ports.get_mut(path.local.0.into())?;
        Some(port.route(path.remote, entropy)?.0.address())
    }

    fn tx_budget(&self) -> usize {
        BURSTS_PER_ROUND
    }

    fn is_backlogged(&mut self) -> bool {
        let (now, port) = (self.now(), self.ports.get(self.host_queue.port.0.into()));
        self.host_queue.is_long(now, self.counters.tx_bytes, port)
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        self.send_burst(burst)
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        self.read_next(now, buffer)
    }

    fn scan(&mut self) {
        self.backlog.needs_scan = true;
    }

    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        for (_, port) in &mut self.ports {
            port.before_sleep();
            for socket in port.sockets.iter().flatten() {
                watch.add(socket.as_raw_fd());
            }
        }
        if !self.too_big.is_empty() {
            watch.limit(Duration::ZERO);
        }
    }
}
