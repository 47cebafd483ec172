//! Finding rails, and finding out which of them work.
//!
//! A probe between the home ports is answered with the peer's addresses. Each pair of addresses then
//! gets a short probe, and only once that has come back, one as long as a full packet. Every reply
//! must have the nonce of its rail and name the peer's home address. So nobody off the path can
//! announce an address, and no peer can turn data toward a port that is not its own.

use std::hash::{DefaultHasher, Hasher};
use std::net::SocketAddr;

use uet_link::{Entropy, Instant, Link, Path};
use uet_wire::pds::Request;
use uet_wire::rails::RailProbe;
use uet_wire::ses::StandardRequest;

use super::peer::Peer;
use super::ports::End;
use super::rail::{PROBE_INTERVAL, Rail};
use super::{Rails, pairing};
use crate::{WireOptions, payload_for};

const HEADERS: usize = size_of::<Request>() + size_of::<StandardRequest>();

/// A probe or a reply to send, from the port itself and not from one of its entropy values.
pub(crate) struct OutgoingProbe {
    pub wire: Path,
    pub probe: RailProbe,
    pub padding: usize,
}

/// The size of the packets that the transport sends to a peer.
fn full_size(link: &mut dyn Link, peer: &Peer, options: &WireOptions) -> usize {
    let mtu = (link.mtu_toward(peer.path.remote)).unwrap_or(link.properties().interface.mtu);
    HEADERS + options.congestion.overhead() + usize::from(payload_for(mtu, options))
}

impl Rails {
    /// Looks at the probes that have come and at the timers, and returns what is to be sent.
    pub fn serve(&mut self, now: Instant, link: &mut dyn Link) -> Vec<OutgoingProbe> {
        let mut outgoing = Vec::new();
        for (wire, probe, size) in std::mem::take(&mut self.received) {
            let peer = match probe.is_reply {
                0 => self.on_probe(link, wire, &probe, size, &mut outgoing),
                _ => self.on_reply(now, link, wire, &probe),
            };
            if let Some(index) = peer {
                self.probe_peer(now, link, index, &mut outgoing);
            }
        }
        self.due = self.next_tick;
        if self.next_tick <= now {
            self.forget(|peer| peer.has_expired(now));
            let mut due = Instant::NEVER;
            for index in 0..self.peers.capacity() {
                if self.peers.contains(index) {
                    due = due.min(self.probe_peer(now, link, index, &mut outgoing));
                }
            }
            self.next_tick = now + PROBE_INTERVAL;
            self.due = due.max(self.next_tick);
        }
        outgoing
    }

    fn new_rail(&mut self, now: Instant, wire: Path, speed_mbps: u32) -> Rail {
        let mut hasher = DefaultHasher::new();
        self.nonces += 1;
        hasher.write_u64(self.seed);
        hasher.write_u64(self.nonces);
        Rail::new(now, wire, speed_mbps, hasher.finish())
    }

    /// Sends a peer the probes that are due, and returns when the next is.
    fn probe_peer(
        &mut self,
        now: Instant,
        link: &mut dyn Link,
        index: usize,
        outgoing: &mut Vec<OutgoingProbe>,
    ) -> Instant {
        let path = self.peers[index].path;
        if self.peers[index].take_wish_to_ask() && !self.is_on_this_host(link, &path) {
            let rail = self.new_rail(now, path, link.properties().interface.speed_mbps);
            self.peers[index].rails.push(rail);
        }
        let peer = &mut self.peers[index];
        if !peer.is_active(now) {
            return Instant::NEVER;
        }
        for position in 0..peer.rails.len() {
            if peer.rails[position].due <= now {
                // The way between the home ports is used whatever its MTU.
                let is_padded = position > 0 && peer.rails[position].is_verified();
                let size = if is_padded {
                    full_size(link, peer, &self.options)
                } else {
                    0
                };
                let rail = &mut peer.rails[position];
                rail.on_probe_sent(now);
                outgoing.push(OutgoingProbe {
                    wire: rail.wire,
                    probe: RailProbe::new(rail.nonce),
                    padding: size.saturating_sub(size_of::<RailProbe>()),
                });
                peer.choose_rails();
            }
        }
        peer.next_probe()
    }

    fn is_on_this_host(&self, link: &mut dyn Link, path: &Path) -> bool {
        let ip = path.remote.ip();
        ip == link.properties().interface.ip
            || self.ports.has_ip(ip)
            || link.lossless_window(path).is_some()
    }

    /// The ends that rails from a home port can have here, its own first.
    fn ends(&self, link: &mut dyn Link, path: &Path) -> Vec<End> {
        let home = link.source(path, Entropy::HOME).map(|address| End {
            port: path.local,
            address,
            speed_mbps: link.properties().interface.speed_mbps,
        });
        home.into_iter().chain(self.ports.of(path.local)).collect()
    }

    /// Replies, and returns the peer if that is known. Only a peer that this NIC has sent to learns
    /// its addresses.
    fn on_probe(
        &mut self,
        link: &mut dyn Link,
        wire: Path,
        probe: &RailProbe,
        size: usize,
        outgoing: &mut Vec<OutgoingProbe>,
    ) -> Option<usize> {
        let (local, asker) = (
            self.ports.home_of(wire.local),
            self.by_path.get(&wire).copied(),
        );
        if asker.is_some() {
            self.ports.open(link, local);
        }
        // Nobody has been told of a rail here.
        self.ports.of(local).next()?;
        let peer = asker.or(self.by_wire.get(&wire).copied());
        let mut reply = RailProbe {
            is_reply: 1,
            accepts: (asker.is_some() || self.answering_on(&wire).is_some()).into(),
            probe_size: (size as u16).into(),
            ..RailProbe::new(probe.nonce.get())
        };
        let ends = self.ends(link, &Path { local, ..wire });
        let count = if asker.is_some() { ends.len() } else { 1 };
        reply.set_addresses(ends.iter().map(|end| end.address).take(count));
        outgoing.push(OutgoingProbe {
            wire,
            probe: reply,
            padding: 0,
        });
        self.peers[peer?].on_probe();
        peer
    }

    fn on_reply(
        &mut self,
        now: Instant,
        link: &mut dyn Link,
        wire: Path,
        reply: &RailProbe,
    ) -> Option<usize> {
        let (local, remote) = (self.ports.home_of(wire.local), reply.addresses().next()?);
        let path = Path {
            local,
            remote,
            ..wire
        };
        let index = *self.by_path.get(&path)?;
        let peer = &mut self.peers[index];
        let is_asked = |rail: &Rail| rail.wire == wire && rail.nonce == reply.nonce.get();
        let position = peer.rails.iter().position(is_asked)?;
        let is_wide = position == 0
            || usize::from(reply.probe_size.get()) >= full_size(link, peer, &self.options);
        peer.rails[position].on_reply(now, is_wide && reply.accepts != 0);
        if position > 0 {
            self.by_wire.insert(wire, index);
        } else if reply.accepts != 0 && !reply.addresses().eq(peer.addresses.iter().copied()) {
            self.lay_rails(now, link, index, reply.addresses().collect());
        }
        self.peers[index].choose_rails();
        Some(index)
    }

    /// Takes a peer's addresses: its first, or those that it has after a restart.
    fn lay_rails(
        &mut self,
        now: Instant,
        link: &mut dyn Link,
        index: usize,
        theirs: Vec<SocketAddr>,
    ) {
        for old in self.peers[index].rails.drain(1..) {
            self.by_wire.remove(&old.wire);
        }
        let path = self.peers[index].path;
        self.ports.open(link, path.local);
        let ours = self.ends(link, &path);
        let our_ips: Vec<_> = ours.iter().map(|end| end.address.ip()).collect();
        let their_ips: Vec<_> = theirs.iter().map(SocketAddr::ip).collect();
        for (i, j) in pairing::pair(&our_ips, &their_ips) {
            let (local, remote) = (ours[i].port, theirs[j]);
            let rail = self.new_rail(
                now,
                Path {
                    domain: path.domain,
                    ..Path::new(local, remote)
                },
                ours[i].speed_mbps,
            );
            self.peers[index].rails.push(rail);
        }
        self.peers[index].addresses = theirs;
    }
}
