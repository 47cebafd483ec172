//! Copies the payloads of outgoing packets in chunks, and adds the trailer.
//!
//! A CRC is only right for the very bytes that are sent, and a region may change or be unmapped at
//! any time. So payloads are copied first, by the host, with one read for each run of memory.
//!
//! An accelerator's memory comes this way even with no trailer, since each copy from it is slow to
//! start. A chunk is sent before the next is read, and no copy outlives its round.

use std::ops::Range;

use uet_pds::{Entropy, PacketSink, Path};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_ses::{Blame, ContextKey, Link, adjoin};

use super::Route;
use crate::function::Hosts;
use crate::net::{Batch, Network, Transmitter};

/// The most that is read before any of it is sent.
const CHUNK: usize = 256 * 1024;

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
        self.owner == next.owner && adjoin(&self.at, &next.at)
    }
}

struct Packet {
    path: Path,
    entropy: Entropy,
    pieces: Range<usize>,
    /// How many loads it and the packets before it have.
    loads_end: usize,
    /// None if its port has closed.
    route: Option<Route>,
}

/// Collects packets until [`Self::send`].
#[derive(Default)]
pub(crate) struct Sealer {
    /// Packets get no trailer, so host memory need not be copied.
    plain: bool,
    packets: Vec<Packet>,
    pieces: Vec<Piece>,
    loads: Vec<Load>,
    headers: Vec<u8>,
    /// It never shrinks, so that it is zeroed only once.
    payloads: Vec<u8>,
}

impl Sealer {
    pub fn plain() -> Self {
        Self {
            plain: true,
            ..Self::default()
        }
    }

    /// Sends what has been collected. What goes wrong is noted in `batch`.
    pub fn send(&mut self, batch: &mut Batch, network: &mut Network, hosts: &Hosts) {
        let size = self.payloads.len().max(self.payload_bytes());
        self.payloads.resize(size, 0);
        for packet in &mut self.packets {
            let source = network.source(packet.path.local, packet.entropy);
            let destination = packet.path.remote;
            packet.route = source.map(|source| Route {
                source,
                destination,
            });
        }
        let mut link = Transmitter::new(batch, network, hosts);
        let (mut read, mut unsent) = (0, 0);
        for index in 0..self.packets.len() {
            while read < self.packets[index].loads_end {
                read += self.read_chunk(read, hosts);
            }
            unsent += u64::from(self.seal(&self.packets[index], &mut link).is_none());
        }
        link.finish();
        network.unsent += unsent;
        let faulted = self.loads.iter().filter(|load| load.faulted);
        batch.faults.extend(faulted.map(|load| load.blame));
        self.packets.clear();
        self.pieces.clear();
        self.loads.clear();
        self.headers.clear();
    }

    fn payload_bytes(&self) -> usize {
        self.loads.last().map_or(0, |load| load.copy.end)
    }

    /// Reads the loads from `first` on that make one run of memory, and returns their number.
    fn read_chunk(&mut self, first: usize, hosts: &Hosts) -> usize {
        let loads = &mut self.loads[first..];
        let (owner, at, start) = (loads[0].owner, loads[0].at, loads[0].copy.start);
        if self.plain && at.memory == MemoryType::HOST {
            return 1;
        }
        let joins =
            |pair: &&[Load]| pair[0].is_followed_by(&pair[1]) && pair[1].copy.end - start <= CHUNK;
        let count = 1 + loads.windows(2).take_while(joins).count();
        let copy = &mut self.payloads[start..loads[count - 1].copy.end];
        let length = copy.len() as u64;
        if hosts.read(owner, &Segment { length, ..at }, copy).is_err() {
            for load in &mut loads[..count] {
                let copy = &mut self.payloads[load.copy.clone()];
                load.faulted = hosts.read(owner, &load.at, copy).is_err();
            }
        }
        count
    }

    fn bytes(&self, piece: &Piece) -> &[u8] {
        match piece {
            Piece::Header(range) => &self.headers[range.clone()],
            Piece::Payload(index) => &self.payloads[self.loads[*index].copy.clone()],
        }
    }

    fn put_piece(&self, piece: &Piece, link: &mut impl Link) {
        if let Piece::Payload(index) = piece
            && let Load {
                owner, at, blame, ..
            } = &self.loads[*index]
            && self.plain
            && at.memory == MemoryType::HOST
        {
            return link.put_memory(*owner, at, *blame);
        }
        link.put(self.bytes(piece));
    }

    /// None if the packet cannot be sent.
    fn seal(&self, packet: &Packet, link: &mut impl Link) -> Option<()> {
        let pieces = &self.pieces[packet.pieces.clone()];
        let faulted = |piece: &Piece| matches!(piece, Piece::Payload(i) if self.loads[*i].faulted);
        let route = packet.route.filter(|_| !pieces.iter().any(faulted))?;
        link.begin(&packet.path, packet.entropy);
        pieces.iter().for_each(|piece| self.put_piece(piece, link));
        if !self.plain {
            link.put(&route.trailer(pieces.iter().map(|piece| self.bytes(piece))));
        }
        link.end();
        Some(())
    }
}

impl PacketSink for Sealer {
    fn begin(&mut self, path: &Path, entropy: Entropy) {
        // The CRC covers the source port, so the choice cannot be left open.
        let entropy = match self.packets.last() {
            _ if self.plain || entropy != Entropy::ANY => entropy,
            Some(last) if last.path == *path => last.entropy,
            _ => Entropy::HOME,
        };
        self.packets.push(Packet {
            path: *path,
            entropy,
            pieces: self.pieces.len()..self.pieces.len(),
            loads_end: 0,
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
            (packet.pieces.end, packet.loads_end) = (self.pieces.len(), self.loads.len());
        }
    }
}

impl Link for Sealer {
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
