//! What joins a home port to one local peer: a ring each way, and a socket.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::copier::Copier;
use super::ring::{Corrupt, Record, WriteError, Writer};
use super::socket::{Connection, Peer};
use crate::{Entropy, Path, TxBurst, Unmapped};

/// A longer burst is cut into several records, so that the peer copies one out while the next is
/// copied in.
const RECORD_BYTES: usize = 34 * 1024;
/// What may wait for room in one ring. Any more is lost, as it would be at a full socket.
const MAX_WAITING_BYTES: usize = 4 << 20;
/// What a waiting record costs beside its bytes.
const WAITING_OVERHEAD: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The socket has hung up. The channel goes once its ring has been read.
    Ended,
    /// The peer has written garbage.
    Broken,
}

/// Records that found the ring full, each with its segment size.
#[derive(Default)]
struct Waiting {
    records: VecDeque<(Vec<u8>, usize)>,
    bytes: usize,
}

impl Waiting {
    fn push(&mut self, record: &[u8], segment_size: usize) -> bool {
        let mut copy = Vec::new();
        let has_room = self.bytes < MAX_WAITING_BYTES
            && copy.try_reserve_exact(record.len()).is_ok()
            && self.records.try_reserve(1).is_ok();
        if has_room {
            copy.extend_from_slice(record);
            self.bytes += copy.len() + WAITING_OVERHEAD;
            self.records.push_back((copy, segment_size));
        }
        has_room
    }

    fn pop(&mut self) {
        if let Some((record, _)) = self.records.pop_front() {
            self.bytes -= record.len() + WAITING_OVERHEAD;
        }
    }
}

pub(super) struct Channel {
    pub path: Path,
    /// That of the home port.
    pub address: SocketAddr,
    pub connection: Connection,
    writer: Writer,
    waiting: Waiting,
    /// None until the peer has answered. What is written before then waits in the ring.
    pub peer: Option<Peer>,
    pub phase: Phase,
    /// It is among the channels that every poll reads.
    pub is_polled: bool,
    /// How many more times the peer is called when the channel ends.
    pub calls_left: u8,
}

impl Channel {
    pub fn new(path: Path, address: SocketAddr, connection: Connection, writer: Writer) -> Self {
        Self {
            path,
            address,
            connection,
            writer,
            waiting: Waiting::default(),
            peer: None,
            phase: Phase::Open,
            is_polled: false,
            calls_left: 0,
        }
    }

    /// Returns how many of the burst's bytes were not lost.
    #[inline]
    pub fn transmit(&mut self, burst: &TxBurst<'_>, copier: Copier) -> Result<usize, Unmapped> {
        let (len, mut sent) = (burst.bytes.len(), 0);
        let step = match len <= RECORD_BYTES {
            true => len,
            false => (RECORD_BYTES / burst.segment_size).max(1) * burst.segment_size,
        };
        if self.is_blocked() {
            self.flush();
        }
        while sent < len {
            let packets = sent..len.min(sent + step);
            let written = match self.is_blocked() {
                true => Err(WriteError::Full),
                false => self.writer.write(burst, copier, packets.clone()),
            };
            match written {
                Ok(signals) => self.signal(signals.doorbell, signals.wake),
                Err(WriteError::Full) if burst.gathers.is_empty() => {
                    if !(self.waiting).push(&burst.bytes[packets.clone()], burst.segment_size) {
                        break;
                    }
                }
                // Only bytes that are at hand can wait.
                Err(_) => return Err(Unmapped { sent }),
            }
            sent = packets.end;
        }
        Ok(sent)
    }

    /// Whether records wait for room in the ring.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.waiting.records.is_empty()
    }

    /// Writes the waiting records that there is room for.
    #[inline(never)]
    pub fn flush(&mut self) {
        while let Some((bytes, segment_size)) = self.waiting.records.front()
            && let burst = TxBurst::new(&self.path, Entropy::HOME, bytes, *segment_size)
            && let Ok(signals) = self.writer.write(&burst, Copier::Processor, 0..bytes.len())
        {
            self.signal(signals.doorbell, signals.wake);
            self.waiting.pop();
        }
    }

    #[inline]
    pub fn signal(&self, doorbell: bool, wake: bool) {
        if doorbell && let Some(peer) = &self.peer {
            peer.doorbell.ring();
        }
        if wake {
            self.connection.wake();
        }
    }

    /// Whether [`Self::receive`] would find a record, or the channel is to go.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.phase != Phase::Open || (self.peer.as_ref()).is_some_and(|p| !p.reader.is_empty())
    }

    #[inline]
    pub fn receive(&mut self, buffer: &mut [u8]) -> Option<Record> {
        match self.peer.as_mut()?.reader.read(buffer) {
            Ok(record) => record.inspect(|record| self.signal(false, record.wakes_writer)),
            Err(Corrupt) => {
                self.phase = Phase::Broken;
                None
            }
        }
    }

    pub fn set_polled(&mut self, is_polled: bool) {
        self.is_polled = is_polled;
        if let Some(peer) = &self.peer {
            peer.reader.set_polled(is_polled);
        }
    }

    /// The next record then wakes this side, once.
    pub fn ask_to_be_woken(&self) {
        if let Some(peer) = &self.peer {
            peer.reader.prepare_to_sleep();
        }
    }

    /// Asks to be woken when the peer reads. Says whether a waiting record fits already.
    pub fn ask_for_room(&mut self) -> bool {
        let first = self.waiting.records.front();
        first.is_some_and(|(record, _)| self.writer.prepare_to_sleep(record.len()))
    }

    /// Hangs up, and returns what was sent and never read.
    pub fn close(self) -> Unread {
        Unread(self.writer, self.waiting)
    }
}

pub(super) struct Unread(Writer, Waiting);

impl Unread {
    /// Calls `take` with each record and its segment size, in order.
    pub fn for_each(self, buffer: &mut [u8], mut take: impl FnMut(&[u8], usize)) {
        self.0.take_unread(buffer, &mut take);
        (self.1.records.iter()).for_each(|(record, segment_size)| take(record, *segment_size));
    }
}
