//! Joins consecutive packets into segmented sends.
//!
//! Headers and inline payloads are copied into an arena. A payload in this process's memory is
//! only pointed at, and the kernel gathers it.

use std::io;
use std::ops::Range;

use libc::iovec;
use uet_pds::{Entropy, PacketSink, Path};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_ses::{Blame, ContextKey};
use uet_wire::pds::{ControlType, Flags, PacketType, Prologue};
use uet_wire::split;

use super::Network;
use super::send::{MAX_PACKETS, Run, is_refusal, part};
use crate::function::Hosts;
use crate::prefetch::prefetch;

/// The largest UDP payload over IPv4.
const MAX_BYTES: usize = 65_507;
/// As much of a payload as arrives from memory while the next packet is being made.
const PREFETCHED: usize = 1024;
/// Enough of a packet to hold its PDS header.
const QUOTE: usize = 32;

enum Piece {
    Arena(Range<usize>),
    Memory {
        address: usize,
        owner: ContextKey,
        at: Segment,
        blame: Blame,
    },
}

/// Space that is reused from one transmit to the next, and what went wrong in the last.
#[derive(Default)]
pub(crate) struct Batch {
    arena: Vec<u8>,
    pieces: Vec<Piece>,
    /// For each packet of the run, where its pieces end.
    packet_ends: Vec<usize>,
    parts: Vec<iovec>,
    /// Transfers whose memory could not be read.
    pub faults: Vec<Blame>,
    /// Some packet has carried an accelerator's memory.
    pub met_accelerator: bool,
    /// The start of packets that were too large for their path.
    pub oversized: Vec<(Path, [u8; QUOTE])>,
}

// SAFETY: `parts` holds pointers only during one send.
unsafe impl Send for Batch {}

/// Sends the packets that it is given. [`Self::finish`] sends the last of them.
pub(crate) struct Transmitter<'a> {
    batch: &'a mut Batch,
    network: &'a mut Network,
    hosts: &'a Hosts,
    run: Option<Run>,
    packet: Draft,
}

/// The packet being written.
#[derive(Default)]
struct Draft {
    /// Its route, unless that is the run's.
    route: Option<(Path, Entropy)>,
    /// It may take the run's source port, whatever that is.
    rides: bool,
    /// Where its pieces and its bytes in the arena start.
    first_piece: usize,
    first_byte: usize,
    /// The end of the arena's bytes that are in a piece.
    pieced: usize,
    /// The bytes that it only points at.
    pointed: usize,
    /// One of its pieces could not be read.
    faulted: bool,
}

impl<'a> Transmitter<'a> {
    pub fn new(batch: &'a mut Batch, network: &'a mut Network, hosts: &'a Hosts) -> Self {
        Self {
            batch,
            network,
            hosts,
            run: None,
            packet: Draft::default(),
        }
    }

    pub fn finish(mut self) {
        self.flush();
        self.batch.arena.clear();
    }

    /// Makes a piece of what has been put into the arena since the last one.
    #[inline(always)]
    fn close_piece(&mut self) {
        let end = self.batch.arena.len();
        let start = std::mem::replace(&mut self.packet.pieced, end);
        if start < end {
            self.batch.pieces.push(Piece::Arena(start..end));
        }
    }

    #[inline]
    fn joins(&self, run: &Run, bytes: usize, any_port: bool) -> bool {
        self.packet.route.is_none()
            && (any_port == run.any_port || self.packet.rides)
            && bytes <= run.segment
            && run.bytes == run.segment * run.packets
            && run.bytes + bytes <= MAX_BYTES
            && run.packets < MAX_PACKETS
            && self.network.segmentation_offload
    }

    fn route(&self) -> Option<(Path, Entropy)> {
        let of_run = || self.run.as_ref().map(|run| (run.path, run.entropy));
        self.packet.route.or_else(of_run)
    }

    /// Sends the run, and makes the packet the start of the next.
    fn start_run(&mut self, bytes: usize, any_port: bool) {
        let route = self.route();
        self.flush();
        self.run = route.map(|(path, entropy)| Run {
            path,
            entropy: if self.packet.rides {
                Entropy::HOME
            } else {
                entropy
            },
            any_port,
            segment: bytes,
            packets: 1,
            bytes,
        });
    }

    fn flush(&mut self) {
        let Some(run) = self.run.take() else { return };
        let packets = self.batch.packet_ends.len();
        let end = self.batch.packet_ends[packets - 1];
        match self.send(&run, 0..end, packets) {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => {
                let lacks_offload = matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL));
                let all_sent = self.send_singly(&run);
                self.network.segmentation_offload &= !(all_sent && packets > 1 && lacks_offload);
            }
            // The transport's timers decide whether it is fatal.
            Err(_) => self.network.unsent += packets as u64,
        }
        self.batch.pieces.drain(..end);
        self.batch.packet_ends.clear();
    }

    #[cold]
    fn send_singly(&mut self, run: &Run) -> bool {
        let (mut start, unsent) = (0, self.network.unsent);
        for packet in 0..self.batch.packet_ends.len() {
            let pieces = start..self.batch.packet_ends[packet];
            start = pieces.end;
            let Err(error) = self.send(run, pieces.clone(), 1) else {
                continue;
            };
            self.network.unsent += 1;
            match error.raw_os_error() {
                Some(libc::EFAULT) => self.find_faults(pieces),
                Some(libc::EMSGSIZE) => self.note_oversized(run.path, pieces.start),
                _ => {}
            }
        }
        self.network.unsent == unsent
    }

    fn find_faults(&mut self, pieces: Range<usize>) {
        for piece in &self.batch.pieces[pieces] {
            if let Piece::Memory {
                owner, at, blame, ..
            } = piece
                && self
                    .hosts
                    .read(*owner, at, &mut vec![0; at.length as usize])
                    .is_err()
            {
                self.batch.faults.push(*blame);
            }
        }
    }

    fn note_oversized(&mut self, path: Path, first_piece: usize) {
        if let Piece::Arena(headers) = &self.batch.pieces[first_piece]
            && let Some(quote) = self.batch.arena[headers.clone()].first_chunk()
        {
            self.batch.oversized.push((path, *quote));
        }
    }

    fn send(&mut self, run: &Run, pieces: Range<usize>, packets: usize) -> io::Result<()> {
        let bytes = self.batch.gather(pieces);
        let run = Run {
            packets,
            bytes,
            ..*run
        };
        self.network.send(&run, &self.batch.parts)
    }
}

/// Whether a packet is a request or a control packet that the peer finds by its PDC's id.
#[inline]
fn is_on_open_pdc(packet: &[u8]) -> bool {
    split::<Prologue>(packet).is_ok_and(|(prologue, _)| {
        matches!(
            prologue.kind(),
            PacketType::RUD_REQ | PacketType::ROD_REQ | PacketType::CONTROL
        ) && !prologue.has(Flags::SYN)
    })
}

#[inline]
fn is_probe(packet: &[u8]) -> bool {
    split::<Prologue>(packet).is_ok_and(|(prologue, _)| {
        prologue.kind() == PacketType::CONTROL && prologue.control_type() == ControlType::PROBE
    })
}

impl Batch {
    /// Fills `parts` with as few entries as will do, and returns their size.
    #[inline]
    fn gather(&mut self, pieces: Range<usize>) -> usize {
        self.parts.clear();
        let mut bytes = 0;
        for piece in &self.pieces[pieces] {
            let (address, len) = match piece {
                Piece::Arena(range) => (
                    self.arena[range.clone()].as_ptr().expose_provenance(),
                    range.len(),
                ),
                Piece::Memory { address, at, .. } => (*address, at.length as usize),
            };
            bytes += len;
            match self.parts.last_mut() {
                Some(last) if last.iov_base.addr().wrapping_add(last.iov_len) == address => {
                    last.iov_len += len
                }
                _ => self.parts.push(part(address, len)),
            }
        }
        bytes
    }
}

impl PacketSink for Transmitter<'_> {
    #[inline(always)]
    fn begin(&mut self, path: &Path, entropy: Entropy) {
        let rides = entropy == Entropy::ANY;
        let is_shared = |run: &Run| (rides || run.entropy == entropy) && run.path == *path;
        let first_byte = self.batch.arena.len();
        let packet = &mut self.packet;
        packet.route = None;
        if !self.run.as_ref().is_some_and(is_shared) {
            packet.route = Some((*path, entropy));
        }
        (packet.rides, packet.faulted) = (rides, false);
        (packet.first_piece, packet.pointed) = (self.batch.pieces.len(), 0);
        (packet.first_byte, packet.pieced) = (first_byte, first_byte);
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.batch.arena.extend_from_slice(bytes);
    }

    #[inline]
    fn end(&mut self) {
        if self.packet.faulted {
            self.network.unsent += 1;
            return self.batch.pieces.truncate(self.packet.first_piece);
        }
        self.close_piece();
        let copied = &self.batch.arena[self.packet.first_byte..];
        let (bytes, any_port) = (copied.len() + self.packet.pointed, is_on_open_pdc(copied));
        if is_probe(copied)
            && let Some((path, entropy)) = self.route()
        {
            self.network.doubt_route(&path, entropy);
        }
        let joins = (self.run.as_ref()).is_some_and(|run| self.joins(run, bytes, any_port));
        match &mut self.run {
            Some(run) if joins => (run.packets, run.bytes) = (run.packets + 1, run.bytes + bytes),
            _ => self.start_run(bytes, any_port),
        }
        self.batch.packet_ends.push(self.batch.pieces.len());
    }
}

impl uet_ses::Link for Transmitter<'_> {
    #[inline(always)]
    fn put_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame) {
        if let Some(address) = self.hosts.local_address(owner, at) {
            prefetch(address, (at.length as usize).min(PREFETCHED));
            self.close_piece();
            self.batch.pieces.push(Piece::Memory {
                address,
                owner,
                at: *at,
                blame,
            });
            self.packet.pointed += at.length as usize;
        } else {
            self.copy_memory(owner, at, blame);
        }
    }
}

impl Transmitter<'_> {
    #[inline(never)]
    fn copy_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame) {
        self.batch.met_accelerator |= at.memory == MemoryType::ACCELERATOR;
        let start = self.batch.arena.len();
        self.batch.arena.resize(start + at.length as usize, 0);
        if self
            .hosts
            .read(owner, at, &mut self.batch.arena[start..])
            .is_err()
        {
            self.batch.faults.push(blame);
            self.packet.faulted = true;
        }
    }
}
