//! Rails: the host's other interfaces, as more routes of the same PDCs.
//!
//! The transport knows only home addresses. This file moves each burst onto a rail on its way out,
//! and gives it its home addresses back on its way in. [`probing`] finds the rails and watches them.
//! Under TSS each secure domain has rails of its own, so no job can steer another's packets.

mod pairing;
mod peer;
mod ports;
mod probing;
mod rail;

use hashbrown::HashMap;
use peer::Peer;
use ports::RailPorts;
pub(crate) use probing::OutgoingProbe;
use slab::Slab;
use uet_link::{Entropy, Instant, Interface, Link, Path, PortId};
use uet_pds::{Arrival, Pds};
use uet_wire::pds::{ControlType, Flags, PacketType, Prologue};
use uet_wire::rails::RailProbe;

use crate::WireOptions;

/// Any more peers are reached between the home ports alone.
const MAX_PEERS: usize = 16_384;
/// The probes and replies that wait to be looked at. Any more are lost.
const MAX_RECEIVED: usize = 256;

pub(crate) struct Rails {
    ports: RailPorts,
    peers: Slab<Peer>,
    /// A peer by its home path, and by the ends of each rail that it has answered on.
    by_path: HashMap<Path, usize>,
    by_wire: HashMap<Path, usize>,
    /// Each with the ends that it came between, and its size.
    received: Vec<(Path, RailProbe, usize)>,
    due: Instant,
    /// The peers' timers are looked at no sooner.
    next_tick: Instant,
    /// Nonces are a keyed hash of a count.
    seed: u64,
    nonces: u64,
    options: WireOptions,
    /// What has been sent other than between home ports.
    pub tx_bytes: u64,
}

/// Whether a packet is a resend or a probe, or answers one.
#[inline]
fn shows_loss(packet: &[u8]) -> bool {
    uet_wire::split::<Prologue>(packet).is_ok_and(|(prologue, _)| match prologue.kind() {
        PacketType::CONTROL => prologue.control_type() == ControlType::PROBE,
        PacketType::ACK_CC => prologue.flags().intersects(Flags::PROBE | Flags::RETX),
        _ => prologue.has(Flags::RETX),
    })
}

impl Rails {
    /// Rail ports get `number` where that is free.
    pub fn new(interfaces: &[Interface], number: u16, seed: u64, options: WireOptions) -> Self {
        Self {
            ports: RailPorts::new(interfaces, number),
            peers: Slab::new(),
            by_path: HashMap::new(),
            by_wire: HashMap::new(),
            received: Vec::new(),
            due: Instant::NEVER,
            next_tick: Instant::default(),
            seed,
            nonces: 0,
            options,
            tx_bytes: 0,
        }
    }

    /// Otherwise there is no need to route or admit anything.
    #[inline]
    pub fn has_interfaces(&self) -> bool {
        self.ports.has_interfaces()
    }

    /// When [`Self::serve`] is next needed.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.due
    }

    pub fn rails_up(&self) -> usize {
        self.peers.iter().map(|(_, peer)| peer.rails_up()).sum()
    }

    pub fn rails_up_along(&self, path: &Path) -> usize {
        (self.by_path.get(path)).map_or(0, |&index| self.peers[index].rails_up())
    }

    /// The ports and the entropy value for a burst that the transport sends along `path`.
    #[inline(never)]
    pub fn route(&mut self, path: &Path, entropy: Entropy, burst: &[u8]) -> (Path, Entropy) {
        // A probe names its own rail.
        let is_probe = RailProbe::parse(burst).is_some();
        let Some(index) = (!is_probe).then(|| self.find_or_add(path)).flatten() else {
            return (*path, entropy);
        };
        let peer = &mut self.peers[index];
        peer.on_burst(burst.len(), shows_loss(burst));
        self.due = self.due.min(self.next_tick);
        let (wire, entropy) = peer.route(entropy);
        self.tx_bytes += if wire == *path { 0 } else { burst.len() as u64 };
        let class = path.class;
        (Path { class, ..wire }, entropy)
    }

    fn find_or_add(&mut self, path: &Path) -> Option<usize> {
        self.by_path.get(path).copied().or_else(|| {
            (self.peers.len() < MAX_PEERS && !uet_sys::heap::is_short()).then(|| {
                let index = self.peers.insert(Peer::new(*path));
                self.by_path.insert(*path, index);
                index
            })
        })
    }

    /// Keeps the probes among some packets, and says how the transport is to see their arrival.
    /// None if they came to a rail port from nobody who may send there.
    #[inline(never)]
    pub fn admit<'a>(
        &mut self,
        arrival: &Arrival,
        mut packets: impl Iterator<Item = &'a [u8]> + Clone,
        pds: &Pds,
    ) -> Option<Arrival> {
        let wire = arrival.path();
        for packet in packets.clone().filter(|_| arrival.trim.is_none()) {
            if let Some(probe) = RailProbe::parse(packet)
                && self.received.len() < MAX_RECEIVED
            {
                self.received.push((wire, *probe, packet.len()));
                self.due = Instant::default();
            }
        }
        match self.home_path(&wire, packets.next()?, pds) {
            Some(path) => Some(Arrival {
                port: path.local,
                source: path.remote,
                ..*arrival
            }),
            None => (self.ports.home_of(wire.local) == wire.local).then_some(*arrival),
        }
    }

    /// The peer at the far end of a rail. The port of one that is silent may be another process's by now.
    fn answering_on(&self, wire: &Path) -> Option<&Peer> {
        let peer = &self.peers[*self.by_wire.get(wire)?];
        let answers = (peer.rails.iter()).any(|rail| rail.wire == *wire && rail.answers());
        answers.then_some(peer)
    }

    /// Whose rail a packet came over. Several processes share each address, and the source port
    /// of an entropy value tells nothing, so it is then the packet's PDC that names the peer.
    fn home_path(&self, wire: &Path, packet: &[u8], pds: &Pds) -> Option<Path> {
        if self.by_wire.is_empty() {
            return None;
        }
        if let Some(peer) = self.answering_on(wire) {
            return Some(peer.path);
        }
        let ends = |path: &Path| (path.local, path.remote.ip(), path.domain);
        let path = pds
            .path_of(packet)
            .filter(|path| ends(path) != ends(wire))?;
        let mut rails = self.peers[*self.by_path.get(&path)?].rails.iter();
        (rails.any(|rail| rail.is_verified() && ends(&rail.wire) == ends(wire))).then_some(path)
    }

    /// Follows the close of a home port.
    pub fn close_port(&mut self, link: &mut dyn Link, home: PortId) {
        (self.received).retain(|(wire, ..)| self.ports.home_of(wire.local) != home);
        self.ports.close(link, home);
        self.forget(|peer| peer.path.local == home);
    }

    fn forget(&mut self, is_gone: impl Fn(&Peer) -> bool) {
        let count = self.peers.len();
        self.peers.retain(|_, peer| !is_gone(peer));
        if self.peers.len() < count {
            self.by_path.retain(|_, index| self.peers.contains(*index));
            self.by_wire.retain(|_, index| self.peers.contains(*index));
        }
    }
}
