//! Adds the trailer to outgoing packets.
//!
//! A CRC is only right for the very bytes that are sent, and a region may change or be unmapped at
//! any time. So payloads are copied first, by the host, with one read for each run of memory.

use std::ops::Range;

use uet_pds::{Entropy, PacketSink, Path};
use uet_regmap::descriptor::Segment;
use uet_ses::{Blame, ContextKey};

use super::Route;
use crate::function::Hosts;
use crate::net::{Batch, Network, Transmitter};

enum Piece {
    Header(Range<usize>),
    /// An index into the loads.
    Payload(usize),
}

/// Host memory that a packet carries.
struct Load {
    owner: ContextKey,
    at: Segment,
    blame: Blame,
    /// Its place among the payloads.
    copy: Range<usize>,
    faulted: bool,
}

impl Load {
    fn is_followed_by(&self, next: &Self) -> bool {
        (self.owner, self.at.memory, self.at.instance)
            == (next.owner, next.at.memory, next.at.instance)
            && self.at.address.checked_add(self.at.length) == Some(next.at.address)
    }
}

struct Packet {
    path: Path,
    entropy: Entropy,
    pieces: Range<usize>,
    /// None if its port has closed.
    route: Option<Route>,
}

/// Collects packets until [`Self::send`].
#[derive(Default)]
pub(crate) struct Sealer {
    packets: Vec<Packet>,
    pieces: Vec<Piece>,
    loads: Vec<Load>,
    headers: Vec<u8>,
    /// It never shrinks, so that it is zeroed only once.
    payloads: Vec<u8>,
}

impl Sealer {
    /// Sends what has been collected. What goes wrong is noted in `batch`.
    pub fn send(&mut self, batch: &mut Batch, network: &mut Network, hosts: &Hosts) {
        self.read_payloads(hosts);
        let faulted = self.loads.iter().filter(|load| load.faulted);
        batch.faults.extend(faulted.map(|load| load.blame));
        for packet in &mut self.packets {
            let source = network.source(packet.path.local, packet.entropy);
            let destination = packet.path.remote;
            packet.route = source.map(|source| Route {
                source,
                destination,
            });
        }
        let mut link = Transmitter::new(batch, network, hosts);
        let packets = self.packets.iter();
        let unsent = packets
            .filter(|p| self.seal(p, &mut link).is_none())
            .count();
        link.finish();
        network.unsent += unsent as u64;
        self.packets.clear();
        self.pieces.clear();
        self.loads.clear();
        self.headers.clear();
    }

    fn payload_bytes(&self) -> usize {
        self.loads.last().map_or(0, |load| load.copy.end)
    }

    fn read_payloads(&mut self, hosts: &Hosts) {
        let size = self.payloads.len().max(self.payload_bytes());
        self.payloads.resize(size, 0);
        for run in self.loads.chunk_by_mut(Load::is_followed_by) {
            let copy = run[0].copy.start..run[run.len() - 1].copy.end;
            let whole = Segment {
                length: copy.len() as u64,
                ..run[0].at
            };
            if (hosts.read(run[0].owner, &whole, &mut self.payloads[copy])).is_err() {
                for load in run {
                    let copy = &mut self.payloads[load.copy.clone()];
                    load.faulted = hosts.read(load.owner, &load.at, copy).is_err();
                }
            }
        }
    }

    /// None if the packet cannot be sent.
    fn seal(&self, packet: &Packet, link: &mut impl PacketSink) -> Option<()> {
        let pieces = &self.pieces[packet.pieces.clone()];
        let faulted = |piece: &Piece| matches!(piece, Piece::Payload(i) if self.loads[*i].faulted);
        let route = packet.route.filter(|_| !pieces.iter().any(faulted))?;
        let parts = pieces.iter().map(|piece| match piece {
            Piece::Header(range) => &self.headers[range.clone()],
            Piece::Payload(index) => &self.payloads[self.loads[*index].copy.clone()],
        });
        link.begin(&packet.path, packet.entropy);
        parts.clone().for_each(|part| link.put(part));
        link.put(&route.trailer(parts));
        link.end();
        Some(())
    }
}

impl PacketSink for Sealer {
    fn begin(&mut self, path: &Path, entropy: Entropy) {
        // The CRC covers the source port, so the choice cannot be left open.
        let entropy = match self.packets.last() {
            _ if entropy != Entropy::ANY => entropy,
            Some(last) if last.path == *path => last.entropy,
            _ => Entropy::HOME,
        };
        self.packets.push(Packet {
            path: *path,
            entropy,
            pieces: self.pieces.len()..self.pieces.len(),
            route: None,
        });
    }

    fn put(&mut self, bytes: &[u8]) {
        let start = self.headers.len();
        self.headers.extend_from_slice(bytes);
        self.pieces.push(Piece::Header(start..self.headers.len()));
    }

    fn end(&mut self) {
        if let Some(packet) = self.packets.last_mut() {
            packet.pieces.end = self.pieces.len();
        }
    }
}

impl uet_ses::Link for Sealer {
    fn put_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame) {
        let start = self.payload_bytes();
        self.pieces.push(Piece::Payload(self.loads.len()));
        self.loads.push(Load {
            owner,
            at: *at,
            blame,
            copy: start..start + at.length as usize,
            faulted: false,
        });
    }
}
