//! The link over a packet socket, which reads and writes whole frames.
//!
//! A path between two standard ports is *standard*. Its packets have checksum 0 or no UDP header,
//! and entropy value N is the Nth source port after the standard one, so a reply can echo any. On
//! other paths the packets are those of the UDP link.
//!
//! A [`UdpLink`] stands behind it. Its sockets hold the port numbers, so that the kernel answers no
//! packet with an error, and they take ICMP reports.

mod filter;
mod next_hop;
mod packet;
mod receive;
mod transmit;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use hashbrown::HashMap;
use next_hop::NextHops;
use packet::UET_OVER_IP;
use uet_sys::Watch;
use uet_sys::packet_socket::{PacketSocket, SLOTS};
use uet_sys::socket::{queued_bytes, set_filter};

use crate::udp::{BUFFER_SIZE, PeerSet, Socket, UdpLink, index_of, name_shortage};
use crate::{
    Counters, ENTROPIES, Entropy, Instant, Interface, Link, OVER_IP, Path, PortId, Properties,
    Received, RxBurst, TxBurst, Unmapped,
};

/// Half of what the ring holds in packets of the smallest payload size.
const RING_BYTES: u32 = SLOTS as u32 * 1024 / 2;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The UDP port that standard devices send to, in both directions.
    pub standard_port: u16,
    /// Standard paths go directly over IP, unless the peer has last used UDP.
    pub is_over_ip: bool,
    /// The code points of trimmed packets, whose UDP length and checksum are wrong.
    pub trimmed: [Option<u8>; 2],
}

pub struct RawLink {
    options: Options,
    frames: PacketSocket,
    /// It sends what has no next hop, and keeps the kernel from refusing UET over IP.
    ip_socket: Socket,
    sockets: UdpLink,
    interface_index: u32,
    /// By number.
    ports: HashMap<u16, PortId>,
    standard: Option<PortId>,
    next_hops: NextHops,
    /// The peers that have last used the encapsulation that is not this link's own. None expires,
    /// since it might not hear the other.
    other_encapsulation: PeerSet<IpAddr>,
    has_segmentation_offload: bool,
    /// As of the last receive.
    now: Instant,
}

fn name_missing_right(error: io::Error) -> io::Error {
    let advice = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "the raw link needs CAP_NET_RAW; run as root, use `setcap cap_net_raw+ep PROGRAM`, \
             or give a service AmbientCapabilities=CAP_NET_RAW"
        }
        Some(libc::EAFNOSUPPORT) => {
            "the raw link needs CAP_NET_RAW and packet sockets; a service needs AF_PACKET in \
             RestrictAddressFamilies"
        }
        _ => return error,
    };
    io::Error::new(ErrorKind::PermissionDenied, advice)
}

impl RawLink {
    /// `sockets` must have no port yet. Nothing needs a privilege after this call.
    pub fn new(sockets: UdpLink, options: Options) -> io::Result<Self> {
        let interface = sockets.properties().interface;
        Ok(Self {
            options,
            frames: PacketSocket::open(BUFFER_SIZE).map_err(name_missing_right)?,
            ip_socket: Socket::raw(interface, UET_OVER_IP.0)?,
            interface_index: index_of(interface.ip).ok_or(ErrorKind::AddrNotAvailable)?,
            ports: HashMap::new(),
            standard: None,
            next_hops: NextHops::new(interface.scope_id)?,
            other_encapsulation: PeerSet::new(),
            has_segmentation_offload: true,
            now: sockets.now(),
            sockets: sockets.behind_ring(options.standard_port),
        })
    }

    fn on_ports_changed(&mut self) -> io::Result<()> {
        self.standard = self.ports.get(&self.options.standard_port).copied();
        let (ip, numbers) = (self.properties().interface.ip, self.ports.keys().copied());
        let program = filter::program(ip, self.interface_index, numbers, self.standard.is_some());
        set_filter(self.frames.as_fd(), &program)
    }
}

impl Link for RawLink {
    fn properties(&self) -> Properties {
        let sockets = self.sockets.properties();
        Properties {
            queue_bytes: sockets.queue_bytes.min(RING_BYTES),
            segmentation_offload: self.has_segmentation_offload,
            ..sockets
        }
    }

    fn counters(&self) -> Counters {
        self.sockets.counters()
    }

    fn now(&self) -> Instant {
        self.sockets.now()
    }

    fn has_carrier(&mut self) -> bool {
        self.sockets.has_carrier()
    }

    fn open_port(&mut self, number: u16) -> io::Result<(PortId, u16)> {
        let (port, number) = self.sockets.open_port(number)?;
        self.ports.insert(number, port);
        if let Err(error) = self.on_ports_changed() {
            self.close_port(port);
            return Err(name_shortage(error));
        }
        Ok((port, number))
    }

    fn open_rail_port(&mut self, _: Interface, _: u16) -> io::Result<(PortId, u16)> {
        Err(ErrorKind::Unsupported.into())
    }

    fn close_port(&mut self, port: PortId) {
        self.ports.retain(|_, open| *open != port);
        // If the old filter stays, the port's frames are dropped when they are read.
        let _ = self.on_ports_changed();
        self.sockets.close_port(port);
    }

    fn mtu_toward(&mut self, peer: SocketAddr) -> Option<u32> {
        self.sockets.mtu_toward(peer)
    }

    #[inline]
    fn is_standard(&self, path: &Path) -> bool {
        self.standard == Some(path.local) && path.remote.port() == self.options.standard_port
    }

    #[inline]
    fn source(&mut self, path: &Path, entropy: Entropy) -> Option<SocketAddr> {
        if entropy.0 < ENTROPIES || !self.is_standard(path) {
            return self.sockets.source(path, entropy);
        }
        let port = self.options.standard_port.wrapping_add(entropy.0);
        Some(SocketAddr::new(self.properties().interface.ip, port))
    }

    #[inline]
    fn destination(&self, path: &Path) -> SocketAddr {
        let (ip, others) = (path.remote.ip(), &self.other_encapsulation);
        match self.is_standard(path) && self.options.is_over_ip != others.contains(&ip) {
            true => SocketAddr::new(ip, OVER_IP),
            false => path.remote,
        }
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        self.sockets.is_stopped(path)
    }

    fn stop_using_ecn(&mut self, peer: IpAddr) {
        self.sockets.stop_using_ecn(peer);
    }

    fn tx_budget(&self) -> usize {
        self.sockets.tx_budget()
    }

    fn is_backlogged(&mut self) -> bool {
        (self.sockets).is_backlogged_with(|| queued_bytes(self.frames.as_fd()))
    }

    fn transmit(&mut self, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        self.send_burst(burst)
    }

    fn receive(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        self.now = now;
        // The ring comes first: a peer's last packets must be taken before the news that it has gone.
        (self.read_ring(buffer)).or_else(|| self.sockets.read_strays(buffer))
    }

    fn on_authenticated(&mut self, burst: &RxBurst) {
        self.learn_encapsulation(burst);
    }

    fn scan(&mut self) {
        self.sockets.scan();
    }

    fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        watch.add(self.frames.as_fd().as_raw_fd());
        self.sockets.prepare_to_sleep(watch);
    }
}
