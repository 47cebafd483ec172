//! One direction between two NICs: a ring of records in a sealed memory file.
//!
//! | Offset | Written by | Contents |
//! |---|---|---|
//! | 0 | Reader | The head: the offset of the first unread record, and `WRITER_WAITS` |
//! | 128 | Reader | `POLLED` and `ASLEEP`, which say how it is to be told of a record |
//! | 132 | Writer | How often it has restarted |
//! | 256 | Writer | Records, each on a cache line's boundary |
//!
//! A record is a word with its length and segment size, and then some whole packets of a burst. The
//! word is written last, and that of the next record is zeroed first. So a writer that dies leaves
//! whole records only.
//!
//! Pages cost memory and a fault when they are first used. So a writer that finds the ring empty
//! may restart at its beginning, and a pair that sends little keeps to one page.
//!
//! The other side can write anything here at any time. Each side keeps its own position, and
//! checks every word that it reads.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, Window, sealed_file};

use super::copier::{Copier, write_file};
use crate::burst::{Part, Parts};
use crate::{MAX_BURST_BYTES, MAX_BURST_PACKETS, TxBurst};

/// The size of a ring's file.
pub const RING_BYTES: usize = 256 * 1024;

const HEAD: usize = 0;
const FLAGS: usize = 128;
const RESTARTS: usize = 132;
const RECORDS: usize = 256;
const CAPACITY: usize = RING_BYTES - RECORDS;
const PAGE: usize = 4096;
const ALIGNMENT: usize = 64;
const HEADER: usize = size_of::<u64>();
/// Before a record of this size, a look at the head costs next to nothing.
const LONG_RECORD: usize = 16 * 1024;
/// In place of a record's word: the next record is at the start.
const WRAP: u64 = u64::MAX;

/// The writer sleeps until there is room. The reader clears this, and wakes it.
const WRITER_WAITS: u32 = 1;
/// The reader looks at this ring in every poll, so its doorbell need not ring.
const POLLED: u32 = 1;
/// The reader may be asleep. The writer clears this, and wakes it.
const ASLEEP: u32 = 2;

/// The ring holds something that no writer would have put there.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Corrupt;

/// Why a record was not written.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum WriteError {
    Full,
    Unmapped,
}

/// What the reader has asked for, now that there is a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Signals {
    pub doorbell: bool,
    pub wake: bool,
}

/// A record that has been copied out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub len: usize,
    pub segment_size: usize,
    pub wakes_writer: bool,
}

#[derive(Clone)]
struct Ring(Window);

impl Ring {
    fn map(file: BorrowedFd<'_>) -> io::Result<Self> {
        let pages = Pages::of_sealed_file_apart(file, RING_BYTES)?;
        Ok(Self(Window::of(Arc::new(pages))))
    }

    #[inline]
    fn head(&self) -> &AtomicU32 {
        self.0.word(HEAD)
    }

    #[inline]
    fn flags(&self) -> &AtomicU32 {
        self.0.word(FLAGS)
    }

    #[inline]
    fn restarts(&self) -> &AtomicU32 {
        self.0.word(RESTARTS)
    }

    fn read_head(&self) -> usize {
        (self.head().load(Acquire) & !WRITER_WAITS) as usize
    }

    #[inline]
    fn header(&self, offset: usize) -> &AtomicU64 {
        self.0.double_word(RECORDS + offset)
    }
}

#[inline]
fn record_size(len: usize) -> usize {
    (HEADER + len).next_multiple_of(ALIGNMENT)
}

pub(super) struct Writer {
    ring: Ring,
    /// Writing to it is a kernel copy, which fails cleanly on unmapped memory.
    file: PrivateFd,
    tail: usize,
    /// As last read. It is only ever compared, so a false one can spoil records and no more.
    head: usize,
    /// Where the pages end that have been used.
    used: usize,
}

impl Writer {
    pub fn new() -> io::Result<Self> {
        let file = sealed_file(c"uet-ring", RING_BYTES)?;
        Ok(Self {
            ring: Ring::map(file.as_fd())?,
            file,
            tail: 0,
            head: 0,
            used: 0,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Adds some whole packets of a burst as one record.
    #[inline]
    pub fn write(
        &mut self,
        burst: &TxBurst<'_>,
        copier: Copier,
        packets: Range<usize>,
    ) -> Result<Signals, WriteError> {
        let (len, size) = (packets.len(), record_size(packets.len()));
        if self.tail + size >= self.used || size >= LONG_RECORD {
            self.restart_if_empty(size);
        }
        let offset = self.find_room(size).ok_or(WriteError::Full)?;
        match copier {
            Copier::Processor => self.copy_in(RECORDS + offset + HEADER, burst, packets),
            Copier::Kernel => self.gather(RECORDS + offset + HEADER, burst, packets)?,
        }
        self.ring.header(offset + size).store(0, Relaxed);
        let word = (len as u64) << 32 | burst.segment_size.min(len) as u64;
        self.ring.header(offset).store(word, SeqCst);
        if offset != self.tail {
            self.ring.header(self.tail).store(WRAP, SeqCst);
        }
        self.tail = offset + size;
        let (word, flags) = (self.ring.flags(), self.ring.flags().load(SeqCst));
        Ok(Signals {
            doorbell: flags & POLLED == 0,
            wake: flags & ASLEEP != 0 && word.fetch_and(!ASLEEP, SeqCst) & ASLEEP != 0,
        })
    }

    /// Precedes a record of `size` bytes.
    #[inline(never)]
    fn restart_if_empty(&mut self, size: usize) {
        self.head = self.ring.read_head();
        if self.head == self.tail && self.tail > 0 {
            (self.head, self.tail) = (0, 0);
            self.ring.head().store(0, Relaxed);
            self.ring.header(0).store(0, Relaxed);
            self.ring.restarts().fetch_add(1, SeqCst);
            // Whoever sees the next record's bytes must see the restart too.
            fence(SeqCst);
        }
        let end = (RECORDS + self.tail + size + HEADER).next_multiple_of(PAGE);
        self.used = self.used.max(end - RECORDS);
    }

    #[inline]
    fn copy_in(&self, offset: usize, burst: &TxBurst<'_>, packets: Range<usize>) {
        let (window, first) = (&self.ring.0, packets.start);
        burst.for_each_part(packets, |at, part| match part {
            Part::Bytes(bytes) => window.copy_in(offset + at - first, bytes),
            Part::Memory(memory) => window.copy_in_posted(offset + at - first, memory),
        });
    }

    fn gather(
        &self,
        offset: usize,
        burst: &TxBurst<'_>,
        packets: Range<usize>,
    ) -> Result<(), WriteError> {
        let (len, mut parts) = (packets.len(), Parts::new());
        burst.list_parts(packets, &mut parts);
        (write_file(&self.file, offset, &parts) == Some(len))
            .then_some(())
            .ok_or(WriteError::Unmapped)
    }

    /// The head lies in a line that the reader keeps changing, so it is read only when need be.
    #[inline]
    fn find_room(&mut self, size: usize) -> Option<usize> {
        self.known_room(size).or_else(|| {
            self.head = self.ring.read_head();
            self.known_room(size)
        })
    }

    /// Where a record fits, with the word that follows it.
    #[inline]
    fn known_room(&self, size: usize) -> Option<usize> {
        let (head, tail) = (self.head, self.tail);
        if tail + size < CAPACITY && (head <= tail || tail + size < head) {
            return Some(tail);
        }
        (head <= tail && size < head).then_some(0)
    }

    /// Asks to be woken when a record is read. Says whether there is room for `len` bytes already.
    pub fn prepare_to_sleep(&mut self, len: usize) -> bool {
        self.ring.head().fetch_or(WRITER_WAITS, SeqCst);
        self.find_room(record_size(len)).is_some()
    }

    /// Calls `take` with each record that the reader has left, in `buffer`.
    pub fn take_unread(self, buffer: &mut [u8], mut take: impl FnMut(&[u8], usize)) {
        let (Ok(mut reader), mut left) = (Reader::at_head(self.ring), CAPACITY) else {
            return;
        };
        while let Ok(Some(record)) = reader.read(buffer)
            && record_size(record.len) <= left
        {
            left -= record_size(record.len);
            take(&buffer[..record.len], record.segment_size);
        }
    }
}

pub(super) struct Reader {
    ring: Ring,
    head: usize,
    /// The writer's restarts that `head` follows.
    restarts: u32,
}

impl Reader {
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        Self::at_head(Ring::map(file)?).map_err(|Corrupt| io::ErrorKind::InvalidData.into())
    }

    /// It skips what the writer has [taken back](Writer::take_unread).
    fn at_head(ring: Ring) -> Result<Self, Corrupt> {
        let (head, restarts) = (ring.read_head(), ring.restarts().load(Acquire));
        if head >= CAPACITY || !head.is_multiple_of(ALIGNMENT) {
            return Err(Corrupt);
        }
        Ok(Self {
            ring,
            head,
            restarts,
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        // The shortest message has a second line, which then arrives together with the first.
        self.ring.0.prefetch(RECORDS + self.head + ALIGNMENT);
        self.ring.header(self.head).load(SeqCst) == 0
            && self.ring.restarts().load(SeqCst) == self.restarts
    }

    /// Copies the next record to `buffer`, which has room for any burst.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<Option<Record>, Corrupt> {
        // The word counts only if no restart came before it, since records may cover it then.
        let mut word = self.ring.header(self.head).load(Acquire);
        let restarts = self.ring.restarts().load(Acquire);
        if restarts != self.restarts {
            (self.head, self.restarts) = (0, restarts);
            word = self.ring.header(0).load(Acquire);
        }
        let (offset, word) = match word {
            0 => return Ok(None),
            WRAP => (0, self.ring.header(0).load(Acquire)),
            word => (self.head, word),
        };
        let (len, segment_size) = ((word >> 32) as usize, word as u32 as usize);
        let is_burst = (1..=len).contains(&segment_size)
            && len <= MAX_BURST_BYTES.min(MAX_BURST_PACKETS * segment_size);
        if !is_burst || offset + record_size(len) >= CAPACITY {
            return Err(Corrupt);
        }
        (self.ring.0).copy_out(RECORDS + offset + HEADER, &mut buffer[..len]);
        self.head = offset + record_size(len);
        Ok(Some(Record {
            len,
            segment_size,
            wakes_writer: self.ring.head().swap(self.head as u32, SeqCst) & WRITER_WAITS != 0,
        }))
    }

    /// Says whether the ring is read in every poll. After that ends, it must be looked at once more.
    pub fn set_polled(&self, is_polled: bool) {
        match is_polled {
            true => self.ring.flags().fetch_or(POLLED, SeqCst),
            false => self.ring.flags().fetch_and(!POLLED, SeqCst),
        };
    }

    /// Asks to be woken by the next record. The ring must then be looked at once more.
    pub fn prepare_to_sleep(&self) {
        self.ring.flags().fetch_or(ASLEEP, SeqCst);
    }
}

#[cfg(test)]
mod tests;
