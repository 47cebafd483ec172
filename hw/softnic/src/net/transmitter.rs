//! Joins consecutive packets into segmented sends.

use uet_pds::{Entropy, PacketSink, Path, Stride};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_ses::{Blame, ContextKey, Link, MiddleHeader, put_singly};
use uet_wire::pds::{ControlType, Flags, PacketType, Prologue, Request};
use uet_wire::split;

use super::Network;
use super::batch::{Batch, Piece, Source};
use super::send::{MAX_PACKETS, Run, SourcePort, is_refusal};
use crate::function::Hosts;
use crate::prefetch::prefetch;

/// The largest UDP payload over IPv4.
const MAX_BYTES: usize = 65_507;

/// Sends the packets that it is given. [`Self::finish`] sends the last of them.
pub(crate) struct Transmitter<'a> {
    batch: &'a mut Batch,
    network: &'a mut Network,
    hosts: &'a Hosts,
    run: Option<Run>,
    packet: Draft,
}

/// The packet being written. The pieces before its first are the run's.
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

/// What a packet means for the choice of its socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Addressing {
    /// The peer may go by its source port.
    Fixed,
    /// The peer finds it by its PDC's id, so any source port will do.
    Free,
    Resend,
    /// It must leave from the port that a resend would fall back on.
    Probe,
    /// Only probes can show that its route is dead, and they search the routes' own ports.
    Ack,
}

impl Addressing {
    #[inline]
    fn of(packet: &[u8]) -> Self {
        let Ok((prologue, _)) = split::<Prologue>(packet) else {
            return Self::Fixed;
        };
        match prologue.kind() {
            _ if prologue.has(Flags::SYN) => Self::Fixed,
            PacketType::RUD_REQ | PacketType::ROD_REQ if prologue.has(Flags::RETX) => Self::Resend,
            PacketType::CONTROL if prologue.control_type() == ControlType::PROBE => Self::Probe,
            PacketType::RUD_REQ | PacketType::ROD_REQ | PacketType::CONTROL => Self::Free,
            PacketType::ACK_CC => Self::Ack,
            _ => Self::Fixed,
        }
    }

    #[inline]
    fn port(self) -> SourcePort {
        match self {
            Self::Fixed | Self::Probe => SourcePort::Own,
            Self::Free | Self::Resend => SourcePort::Any,
            Self::Ack => SourcePort::Trailing,
        }
    }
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
        self.flush(self.batch.pieces.len());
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

    /// Counts the draft, which is `packets` of `size` bytes, into the run or else into a new one.
    #[inline(always)]
    fn add(&mut self, (packets, size): (usize, usize), port: SourcePort) {
        match &mut self.run {
            Some(run)
                if self.packet.route.is_none()
                    && (port == run.port || self.packet.rides)
                    && (size == run.segment || (size < run.segment && packets == 1))
                    && run.bytes == run.segment * run.packets
                    && run.bytes + packets * size <= MAX_BYTES
                    && run.packets + packets <= MAX_PACKETS
                    && self.network.segmentation_offload =>
            {
                run.packets += packets;
                run.bytes += packets * size;
            }
            _ => self.start_run((packets, size), port),
        }
    }

    fn route(&self) -> Option<(Path, Entropy)> {
        let of_run = || self.run.as_ref().map(|run| (run.path, run.entropy));
        self.packet.route.or_else(of_run)
    }

    /// Sends the run, and makes the draft the start of the next.
    fn start_run(&mut self, (packets, size): (usize, usize), port: SourcePort) {
        let route = self.route();
        self.flush(self.packet.first_piece);
        self.run = route.map(|(path, entropy)| Run {
            path,
            entropy: if self.packet.rides {
                Entropy::HOME
            } else {
                entropy
            },
            port,
            segment: size,
            packets,
            bytes: packets * size,
        });
    }

    /// Sends the run, which has this many pieces.
    fn flush(&mut self, pieces: usize) {
        let Some(run) = self.run.take() else { return };
        self.batch.gather(pieces);
        match self.network.send(&run, &self.batch.parts) {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => {
                let lacks_offload = matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL));
                let all_sent = self.send_singly(&run, pieces);
                self.network.segmentation_offload &=
                    !(all_sent && run.packets > 1 && lacks_offload);
            }
            // The transport's timers decide whether it is fatal.
            Err(_) => self.network.unsent += run.packets as u64,
        }
        self.batch.pieces.drain(..pieces);
    }

    /// Says whether all have left.
    #[cold]
    fn send_singly(&mut self, run: &Run, pieces: usize) -> bool {
        let (mut unsent, mut faulted) = (0, false);
        for start in (0..run.bytes).step_by(run.segment) {
            let bytes = run.segment.min(run.bytes - start);
            let packet = self.batch.excerpt(start..start + bytes);
            let single = Run {
                packets: 1,
                bytes,
                ..*run
            };
            if let Err(error) = self.network.send(&single, &packet) {
                unsent += 1;
                faulted |= error.raw_os_error() == Some(libc::EFAULT);
                if error.raw_os_error() == Some(libc::EMSGSIZE) {
                    self.batch.note_oversized(run.path, &packet);
                }
            }
        }
        if faulted {
            self.batch.find_faults(pieces, self.hosts);
        }
        self.network.unsent += unsent;
        unsent == 0
    }

    #[inline(always)]
    fn source(&self, owner: ContextKey, at: &Segment, blame: Blame) -> Option<Source> {
        let address = self.hosts.local_address(owner, at)?;
        Some(Source {
            address,
            owner,
            at: *at,
            blame,
        })
    }

    #[inline(never)]
    fn copy_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame) {
        self.batch.met_accelerator |= at.memory == MemoryType::ACCELERATOR;
        let start = self.batch.arena.len();
        self.batch.arena.resize(start + at.length as usize, 0);
        let copy = &mut self.batch.arena[start..];
        if self.hosts.read(owner, at, copy).is_err() {
            self.batch.faults.push(blame);
            self.packet.faulted = true;
        }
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
        let (size, addressing) = (copied.len() + self.packet.pointed, Addressing::of(copied));
        match (addressing, self.route()) {
            (Addressing::Probe, Some((path, entropy))) => self.network.doubt_route(&path, entropy),
            (Addressing::Resend, Some((path, entropy))) => self.network.blame_route(&path, entropy),
            _ => {}
        }
        self.add((1, size), addressing.port());
    }
}

impl Link for Transmitter<'_> {
    #[inline(always)]
    fn put_memory(&mut self, owner: ContextKey, at: &Segment, blame: Blame) {
        let Some(source) = self.source(owner, at, blame) else {
            return self.copy_memory(owner, at, blame);
        };
        prefetch(source.address, at.length as usize);
        self.close_piece();
        self.batch.pieces.push(Piece::Memory(source));
        self.packet.pointed += at.length as usize;
    }

    #[inline(always)]
    fn put_stride(
        &mut self,
        stride: &Stride<'_>,
        header: impl MiddleHeader,
        (owner, at): (ContextKey, &Segment),
    ) {
        let count = stride.count as usize;
        let size = size_of::<Request>() + size_of_val(&header) + stride.chunk.length as usize;
        let is_one_send =
            self.network.segmentation_offload && count <= MAX_PACKETS && count * size <= MAX_BYTES;
        let Some(payloads) = self
            .source(owner, at, stride.into())
            .filter(|_| is_one_send)
        else {
            return put_singly(self, stride, header, (owner, at));
        };
        // The split of a message into bursts is meant, so the last burst's send takes no more.
        if stride.starts_burst {
            self.flush(self.batch.pieces.len());
        }
        prefetch(payloads.address, at.length as usize);
        self.begin(stride.path, stride.entropy);
        self.batch.add_stride(stride, header, payloads);
        self.add((count, size), SourcePort::Any);
    }
}
