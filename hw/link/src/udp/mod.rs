//! The link over UDP sockets. A burst is one segmented send (GSO), and one read (GRO).

mod address;
mod controls;
mod host_queue;
mod link_state;
mod numbers;
mod opener;
mod peer_set;
mod port;
mod receive;
mod socket;
mod spread;
mod stopped;
mod transmit;
mod wildcard;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use hashbrown::HashMap;
use host_queue::HostQueue;
use link_state::LinkState;
pub(crate) use link_state::{LOOPBACK_INDEX, index_of};
pub use numbers::PortRange;
use opener::SocketOpener;
pub(crate) use peer_set::PeerSet;
use port::Port;
use receive::Backlog;
use slab::Slab;
pub use socket::BUFFER_SIZE;
pub(crate) use socket::Socket;
use stopped::Checks;
use uet_sys::Watch;
use wildcard::Wildcard;

use crate::{
    Counters, ENTROPIES, Entropy, Instant, Interface, Link, MAX_BURST_PACKETS, Path, PortId,
    Properties, Received, RxBurst, TxBurst, Unmapped,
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
    opener: SocketOpener,
    ports: Slab<Port>,
    /// How many of them serve no rail.
    home_ports: usize,
    /// The most packets that the kernel takes in one send.
    most_segments: usize,
    without_ecn: PeerSet<IpAddr>,
    checks: Checks,
    backlog: Backlog,
    too_big: VecDeque<(Path, [u8; QUOTE])>,
    /// Connected to each peer in turn, to ask for its route. It sends nothing.
    probe_socket: Socket,
    mtus: HashMap<IpAddr, u32>,
    mtus_expire: Instant,
    had_route: PeerSet<IpAddr>,
    link_state: LinkState,
    host_queue: HostQueue,
    pub(crate) counters: Counters,
}

impl UdpLink {
    /// Its packets carry the code point `dscp`, and the ports that it chooses lie in `range`.
    pub fn new(interface: Interface, dscp: u8, range: Option<PortRange>) -> io::Result<Self> {
        let (sample, probe_socket) = (Socket::new(interface, dscp)?, Socket::plain(interface)?);
        probe_socket.try_bind(0)?;
        probe_socket.disconnect();
        Ok(Self {
            properties: Properties {
                interface,
                entropies: ENTROPIES,
                // The kernel may charge a packet twice its size. Several flows get more sockets.
                queue_bytes: (sample.buffer_size()? / 2) as u32,
                gathers: true,
                segmentation_offload: sample.has_segmentation_offload(),
                receive_offload: sample.has_receive_offload(),
                shares_memory: false,
            },
            opener: SocketOpener::new(interface, dscp, range),
            ports: Slab::new(),
            home_ports: 0,
            most_segments: MAX_BURST_PACKETS,
            without_ecn: PeerSet::new(),
            checks: Checks::default(),
            backlog: Backlog::default(),
            too_big: VecDeque::new(),
            probe_socket,
            mtus: HashMap::new(),
            mtus_expire: Instant::default(),
            had_route: PeerSet::new(),
            link_state: LinkState::new(interface.ip),
            host_queue: HostQueue::default(),
            counters: Counters::default(),
        })
    }

    /// For a NIC that authenticates its packets, before any port is open. The MTU that an ICMP
    /// message claims then stops no send, and only an authentic packet chooses a reply's address.
    pub fn distrusting(mut self) -> Self {
        self.opener.is_distrusting = true;
        self
    }

    pub(crate) fn is_distrusting(&self) -> bool {
        self.opener.is_distrusting
    }

    /// For the raw link, before any port is open. Its ring takes what comes to a home port, so
    /// those sockets drop it. The entropy values of `standard_port` get the numbers after that.
    pub(crate) fn behind_ring(mut self, standard_port: u16) -> Self {
        self.opener.behind_ring = Some(standard_port);
        self
    }

    /// [`Link::is_backlogged`], where `others` gives the bytes that wait in other sockets.
    pub(crate) fn is_backlogged_with(&mut self, others: impl FnOnce() -> usize) -> bool {
        let (now, port) = (self.now(), self.ports.get(self.host_queue.port.0.into()));
        let queued = || port.map_or(0, Port::queued_bytes) + others();
        self.host_queue.is_long(now, self.counters.tx_bytes, queued)
    }

    fn add_port(&mut self, port: Port) -> PortId {
        self.home_ports += usize::from(!port.is_for_rail());
        let slot = self.ports.insert(port);
        self.on_sockets_changed(slot, 0..1);
        PortId(slot as u16)
    }
}

#[inline]
fn now() -> Instant {
    Instant(uet_sys::monotonic_nanos())
}

pub(crate) fn name_shortage(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
            io::Error::new(io::ErrorKind::QuotaExceeded, error)
        }
        _ => error,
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
        now()
    }

    fn has_carrier(&mut self) -> bool {
        self.link_state.is_up(self.now(), &self.probe_socket)
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let (home, listener) = self.opener.for_home(number).map_err(name_shortage)?;
        let (number, port) = (home.port, Port::new(self.opener, home, listener));
        Ok((self.add_port(port), number))
    }

    fn open_wildcard_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let home = self.opener.for_wildcard(number).map_err(name_shortage)?;
        let (number, mut port) = (home.port, Port::new(self.opener, home, None));
        port.wildcard = Some(Wildcard::new(self.opener.interface.ip));
        Ok((self.add_port(port), number))
    }

    fn open_rail_port(&mut self, interface: Interface, number: u16) -> io::Result<(PortId, u16)> {
        let opener = self.opener.on(interface);
        let socket = opener.for_rail(number).map_err(name_shortage)?;
        let (number, port) = (socket.port, Port::for_rail(opener, socket));
        Ok((self.add_port(port), number))
    }

    fn close_port(&mut self, port: PortId) {
        let closed = self.ports.remove(port.0.into());
        self.home_ports -= usize::from(!closed.is_for_rail());
        closed.close();
        self.on_sockets_changed(port.0.into(), 0..0);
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
        let Ok(mtu) = self.probe_socket.route_mtu(peer) else {
            // A link that flaps takes its routes with it. That may pass, and a rail may serve meanwhile.
            let may_pass = self.had_route.contains(&peer.ip())
                || !self.link_state.is_up_now(&self.probe_socket);
            return may_pass.then_some(self.properties.interface.mtu);
        };
        self.had_route.insert(now, peer.ip());
        self.mtus.insert(peer.ip(), mtu);
        Some(mtu)
    }

    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        let port = self.ports.get_mut(path.local.0.into())?;
        let route = port.route(path.remote, entropy)?;
        let own = route.socket.address();
        Some((route.source.unwrap_or(own.ip()), own.port()).into())
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        let (now, opener) = (self.now(), &self.opener);
        (self.checks).is_stopped(now, opener.interface, opener.range, path.remote)
    }

    fn stop_using_ecn(&mut self, peer: IpAddr) {
        self.without_ecn.insert(self.now(), peer);
    }

    fn tx_budget(&self) -> usize {
        BURSTS_PER_ROUND
    }

    fn is_backlogged(&mut self) -> bool {
        self.is_backlogged_with(|| 0)
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        self.send_burst(burst)
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        self.read_next(now, buffer)
    }

    fn on_authenticated(&mut self, burst: &RxBurst) {
        let port = self.ports.get_mut(burst.port.0.into());
        if let Some(wildcard) = port.and_then(|port| port.wildcard.as_mut()) {
            wildcard.on_received(burst.source.ip(), burst.destination.ip());
        }
    }

    fn scan(&mut self) {
        self.backlog.needs_scan = true;
        self.checks.expire(now);
        self.had_route.expire(now);
        self.without_ecn.expire(now);
        let mut has_shrunk = false;
        for (_, port) in &mut self.ports {
            port.firewalled.expire(now);
            has_shrunk |= port.age_spread(now);
        }
        if has_shrunk {
            self.on_sockets_changed(0, 0..0);
        }
    }

    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        for (_, port) in &mut self.ports {
            port.before_sleep();
            for socket in port.sockets.iter().flatten() {
                watch.add(socket.as_raw_fd());
            }
            if let Some(listener) = &port.listener {
                watch.add(listener.as_raw_fd());
            }
        }
        if !self.too_big.is_empty() {
            watch.limit(Duration::ZERO);
        }
    }
}
