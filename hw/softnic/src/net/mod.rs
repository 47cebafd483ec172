//! The UDP side of the NIC: its ports, and what it knows about routes.

mod address;
mod batch;
mod capture;
mod carrier;
mod favourites;
mod partner;
mod peek;
mod send;
mod socket;
mod transmitter;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use address::RawAddress;
pub(crate) use batch::Batch;
pub(crate) use capture::Capture;
use carrier::Carrier;
use favourites::{FAVOURITES, Favourites, Standing};
use hashbrown::HashMap;
use partner::Partner;
pub(crate) use peek::Peek;
pub(crate) use send::{MAX_PACKETS, Run, SourcePort, is_refusal, part};
use slab::Slab;
pub(crate) use socket::{Received, Socket};
pub(crate) use transmitter::Transmitter;
use uet_pds::{Entropy, Instant, Path, PortId};

use crate::config::payload_for;
use crate::{Link, Protection, WireOptions, clock};

/// Source ports of one home port, its own included.
pub(crate) const ENTROPIES: u16 = 8;
/// Where a port keeps the two sockets that requests arrive at.
pub(crate) const HOME: usize = 0;
pub(crate) const PARTNER: usize = ENTROPIES as usize + FAVOURITES;
/// How long the routes' MTUs are remembered, and for how many peers.
const ROUTE_LIFETIME: Duration = Duration::from_secs(1);
const MAX_ROUTES: usize = 4096;

/// A fabric endpoint of this NIC.
pub(crate) struct Port {
    pub number: u16,
    /// By entropy value. The first is the home port's; the others are opened on first use.
    /// After them come the sockets of favourite routes, and then the partner's.
    pub sockets: [Option<Socket>; PARTNER + 1],
    favourites: Favourites,
    pub partner: Partner,
    pub endpoints: u32,
    /// Its last endpoint has gone: it closes when its PDCs have, or at this time.
    pub closes_by: Option<Instant>,
}

impl Port {
    pub fn home(&self) -> Option<&Socket> {
        self.sockets[HOME].as_ref()
    }

    /// Counts a send to `peer` from any source port, and returns the index of a socket that is
    /// connected to that peer, if it has one.
    #[inline(always)]
    fn connected_to(&mut self, link: &Link, peer: &SocketAddr, entropy: Entropy) -> Option<usize> {
        let index = match self.favourites.vote(peer, entropy) {
            Standing::Ordinary => return None,
            Standing::Favourite(place) => usize::from(ENTROPIES) + place,
            Standing::Promoted(place) => self.reconnect(place, Some((link, peer))),
            Standing::Vacated(place) => self.reconnect(place, None),
        };
        self.sockets[index].is_some().then_some(index)
    }

    /// The connected socket of the last request, once, if that went to `peer`.
    fn trailing(&mut self, peer: &SocketAddr) -> Option<usize> {
        let index = usize::from(ENTROPIES) + self.favourites.trail(peer)?;
        self.sockets[index].is_some().then_some(index)
    }

    /// Replaces a favourite's socket, and returns its index.
    #[cold]
    fn reconnect(&mut self, place: usize, to: Option<(&Link, &SocketAddr)>) -> usize {
        let index = usize::from(ENTROPIES) + place;
        self.sockets[index] = to.and_then(|(link, peer)| {
            let socket = Socket::open(link, 0, self.home()?.dscp).ok()?;
            socket.connect(&RawAddress::new(*peer, link)).ok()?;
            Some(socket)
        });
        index
    }

    #[cold]
    fn seat_partner(&mut self, link: &Link) {
        let home = self.sockets[HOME].as_ref();
        let open = |source| home?.twin(link, source).ok();
        self.sockets[PARTNER] = self.partner.seat(clock::now(), open);
    }

    /// After an error, some socket is still readable, so whoever sleeps on them comes back.
    fn stop_lingering(&mut self) -> io::Result<()> {
        (self.sockets.iter_mut().flatten()).try_for_each(Socket::stop_lingering)
    }

    /// Its socket must have been diverted, and then emptied.
    pub fn dismiss_partner(&mut self) {
        (self.sockets[PARTNER], self.partner) = Default::default();
    }

    /// The home port's socket stands in for one that cannot be opened.
    fn socket(&mut self, link: &Link, entropy: Entropy) -> Option<&Socket> {
        let index = usize::from(entropy.0 % ENTROPIES);
        if self.sockets[index].is_none() {
            self.sockets[index] = Socket::open(link, 0, self.home()?.dscp).ok();
        }
        self.sockets[index].as_ref().or(self.home())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub packets: u64,
    pub bytes: u64,
    pub batches: u64,
}

pub(crate) struct Network {
    pub link: Link,
    pub options: WireOptions,
    carrier: Carrier,
    pub ports: Slab<Port>,
    /// Connected to each peer in turn, to ask for its route.
    scout: Socket,
    routes: HashMap<IpAddr, u16>,
    routes_expire: Instant,
    pub segmentation_offload: bool,
    pub receive_offload: bool,
    /// Packets of an open PDC may leave from a connected socket.
    pub connects: bool,
    /// What a socket can buffer, and so presumably a peer's.
    pub buffer_size: u32,
    /// A socket's error queue may hold reports.
    pub errors_pending: bool,
    pub peek: Peek,
    pub sent: Traffic,
    pub received: Traffic,
    pub unsent: u64,
    pub capture: Option<Capture>,
}

impl Network {
    pub fn new(link: Link, options: WireOptions) -> io::Result<Self> {
        let sample = Socket::open(&link, 0, options.dscp.data)?;
        Ok(Self {
            link,
            options,
            carrier: Carrier::new(link.ip),
            ports: Slab::new(),
            scout: Socket::plain(&link, 0)?,
            routes: HashMap::new(),
            routes_expire: Instant::default(),
            segmentation_offload: sample.knows_segmentation(),
            receive_offload: sample.receive_offload,
            buffer_size: sample.buffer_size()?,
            // The CRC covers the source port, which must be known before the send.
            connects: options.protection == Protection::None,
            errors_pending: false,
            peek: Peek::default(),
            sent: Traffic::default(),
            received: Traffic::default(),
            unsent: 0,
            capture: None,
        })
    }

    /// Opens a port, any free one for 0, or takes back one that is still closing.
    pub fn open_port(&mut self, number: u16) -> io::Result<PortId> {
        if let Some((slot, port)) = self
            .ports
            .iter_mut()
            .find(|(_, port)| port.number == number)
        {
            port.closes_by = None;
            return Ok(PortId(slot as u16));
        }
        let socket = Socket::open(&self.link, number, self.options.dscp.data)?;
        let mut port = Port {
            number: socket.port,
            sockets: Default::default(),
            favourites: Favourites::default(),
            partner: Partner::default(),
            endpoints: 0,
            closes_by: None,
        };
        port.sockets[HOME] = Some(socket);
        Ok(PortId(self.ports.insert(port) as u16))
    }

    /// A probe means that a route may be dead, or only that its peer was descheduled.
    #[cold]
    fn doubt_route(&mut self, path: &Path, entropy: Entropy) {
        if let Some(port) = self.ports.get_mut(path.local.0.into()) {
            port.favourites.doubt(path.remote, entropy);
        }
    }

    /// A resend after a probe means that packets were lost. The port of the route's connected socket
    /// may be why, and answers to probes from the other port would keep both ends trying it.
    #[cold]
    fn blame_route(&mut self, path: &Path, entropy: Entropy) {
        if let Some(port) = self.ports.get_mut(path.local.0.into())
            && let Some(place) = port.favourites.demote_if_doubted(path.remote, entropy)
        {
            port.reconnect(place, None);
        }
    }

    /// Opens the sockets that have been earned. Every port must just have been found empty, so that
    /// no packet is overtaken.
    #[inline]
    pub fn seat_partners(&mut self) {
        for (_, port) in &mut self.ports {
            if port.partner.has_earned_socket() {
                port.seat_partner(&self.link);
                // The home socket may now be quiet for good.
                self.errors_pending |= port.stop_lingering().is_err();
            }
        }
    }

    /// Sends the partner's traffic to the home socket again. What its own has queued stays there.
    #[cold]
    pub fn divert_partner(&self, port: PortId) {
        // Nothing is ever sent from the scout.
        let silent = RawAddress::new(self.scout.address(&self.link), &self.link);
        if let Some(socket) = self.socket(port, PARTNER) {
            let _ = socket.connect(&silent);
        }
    }

    #[inline]
    pub fn port_mut(&mut self, id: PortId) -> &mut Port {
        &mut self.ports[id.0.into()]
    }

    #[inline]
    pub fn socket(&self, port: PortId, entropy: usize) -> Option<&Socket> {
        self.ports.get(port.0.into())?.sockets[entropy].as_ref()
    }

    #[inline]
    pub fn socket_mut(&mut self, port: PortId, entropy: usize) -> Option<&mut Socket> {
        self.ports.get_mut(port.0.into())?.sockets[entropy].as_mut()
    }

    /// Makes the sockets readable only for packets that have not been read, as `poll` needs.
    pub fn stop_lingering(&mut self) {
        for (_, port) in &mut self.ports {
            self.errors_pending |= port.stop_lingering().is_err();
        }
    }

    /// The address and UDP port that a packet with this entropy leaves from.
    pub fn source(&mut self, port: PortId, entropy: Entropy) -> Option<SocketAddr> {
        let port = self.ports.get_mut(port.0.into())?;
        let number = port.socket(&self.link, entropy)?.port;
        Some(SocketAddr::new(self.link.ip, number))
    }

    pub fn is_link_up(&mut self, now: Instant) -> bool {
        self.carrier.is_up(now, &self.scout)
    }

    /// Every socket, with its port and its entropy value.
    pub fn sockets(&self) -> impl Iterator<Item = (PortId, usize, &Socket)> {
        self.ports.iter().flat_map(|(slot, port)| {
            let open = port
                .sockets
                .iter()
                .enumerate()
                .filter_map(|(index, s)| Some((index, s.as_ref()?)));
            open.map(move |(index, socket)| (PortId(slot as u16), index, socket))
        })
    }

    /// The packet payload that fits the route to `peer`, if there is one.
    pub fn payload_size(&mut self, peer: SocketAddr) -> Option<u16> {
        let now = clock::now();
        if now >= self.routes_expire || self.routes.len() >= MAX_ROUTES {
            self.forget_routes();
            self.routes_expire = now + ROUTE_LIFETIME;
        }
        if peer.is_ipv6() != self.link.ip.is_ipv6()
            || peer.port() == 0
            || peer.ip().is_unspecified()
        {
            return None;
        }
        if let Some(&size) = self.routes.get(&peer.ip()) {
            return Some(size);
        }
        let size = payload_for(
            self.scout
                .route_mtu(&RawAddress::new(peer, &self.link))
                .ok()?,
        );
        self.routes.insert(peer.ip(), size);
        Some(size)
    }

    pub fn forget_routes(&mut self) {
        self.routes.clear();
    }
}
