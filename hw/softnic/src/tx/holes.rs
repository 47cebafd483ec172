//! Places in the transmit buffer whose bytes are still in host memory, and copying those in.

use std::ops::Range;

use uet_link::{Gather, PacketBuffer};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_ses::{ContextKey, TransferId, adjoin};

use super::Slots;
use crate::function::Hosts;

/// A copy from an accelerator is slow to start, so about this much is read before any is sent.
pub(super) const CHUNK: usize = 256 * 1024;

/// The memory of one transfer, less the bytes at its start that are `skipped`.
pub(super) struct Source<'a> {
    pub owner: ContextKey,
    pub memory: &'a [Segment],
    pub skipped: usize,
    pub transfer: TransferId,
    pub is_posted: bool,
}

/// Equal holes in consecutive packets, and the one piece of memory that fills them.
#[derive(Clone, Copy)]
pub(super) struct Hole {
    pub offset: usize,
    len: usize,
    segment_size: usize,
    owner: ContextKey,
    at: Segment,
    pub transfer: TransferId,
}

impl Hole {
    /// Each packet's hole.
    fn parts(self) -> impl Iterator<Item = Self> + Clone {
        (0..self.at.length as usize / self.len).map(move |index| Self {
            offset: self.offset + index * self.segment_size,
            at: Segment {
                address: self.at.address + (index * self.len) as u64,
                length: self.len as u64,
                ..self.at
            },
            ..self
        })
    }
}

#[derive(Default)]
pub(super) struct Holes {
    holes: Vec<Hole>,
    /// The holes whose memory is in this process, packet by packet.
    gathers: Vec<Gather>,
    /// Some memory is elsewhere.
    has_foreign: bool,
    /// The application's own thread runs the NIC, and so is not freeing a buffer that it posted.
    pub is_in_call: bool,
    /// Room for neighbouring payloads. It never shrinks, so that it is zeroed only once.
    staging: Vec<u8>,
}

impl Holes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.holes.is_empty()
    }

    #[inline]
    pub fn are_gatherable(&self) -> bool {
        !self.has_foreign
    }

    #[inline]
    pub fn gathers(&self) -> &[Gather] {
        &self.gathers
    }

    #[inline]
    pub fn clear(&mut self) {
        self.holes.clear();
        self.gathers.clear();
        self.has_foreign = false;
    }

    /// Whether a burst should wait for the next, so that their accelerator memory takes one copy.
    #[inline]
    pub fn want_more(&self, burst: Range<usize>) -> bool {
        let is_staged = |hole: &Hole| hole.at.memory == MemoryType::ACCELERATOR;
        self.holes.last().is_some_and(is_staged) && burst.end < CHUNK
    }

    /// Adds a hole of `len` bytes at each of `slots`.
    #[inline(never)]
    pub fn add(&mut self, hosts: &Hosts, source: &Source<'_>, slots: &Slots, len: usize) {
        let (mut skip, mut done) = (source.skipped, 0);
        for segment in source.memory {
            let mut used = skip.min(segment.length as usize);
            skip -= used;
            while let left @ 1.. = (segment.length as usize - used).min(slots.count * len - done) {
                // Whole packets, or else as much of one as this segment has.
                let (packet, filled) = (done / len, done % len);
                let part = left.min(len - filled);
                let length = if part == len { left - left % len } else { part };
                let hole = Hole {
                    offset: slots.start + packet * slots.segment_size + filled,
                    len: part,
                    segment_size: slots.segment_size,
                    owner: source.owner,
                    at: Segment {
                        address: segment.address + used as u64,
                        length: length as u64,
                        ..*segment
                    },
                    transfer: source.transfer,
                };
                self.push(hosts, hole, source.is_posted && self.is_in_call);
                (used, done) = (used + length, done + length);
            }
        }
    }

    fn push(&mut self, hosts: &Hosts, hole: Hole, is_posted: bool) {
        self.holes.push(hole);
        let Some(memory) = hosts.user_memory(hole.owner, &hole.at, is_posted) else {
            return self.has_foreign = true;
        };
        memory.prefetch(0);
        self.gathers
            .extend((0..memory.size() / hole.len).map(|index| Gather {
                offset: hole.offset + index * hole.segment_size,
                memory: memory.slice(index * hole.len..(index + 1) * hole.len),
            }));
    }

    /// Leaves no hole, and returns those of single packets whose memory could not be read.
    pub fn fill(&mut self, hosts: &Hosts, buffer: &mut PacketBuffer) -> Vec<Hole> {
        let mut unfilled = Vec::new();
        if self.has_foreign || !matches!(buffer.gather(&self.gathers), Some(Ok(()))) {
            let adjoins = |a: &Hole, b: &Hole| a.owner == b.owner && adjoin(&a.at, &b.at);
            for neighbours in self.holes.chunk_by(adjoins) {
                let parts = neighbours.iter().flat_map(|hole| hole.parts());
                if parts.clone().nth(1).is_none()
                    || !stage(&mut self.staging, neighbours, hosts, buffer)
                {
                    unfilled.extend(parts.filter(|part| {
                        let place = &mut buffer[part.offset..][..part.len];
                        hosts.read(part.owner, &part.at, place).is_err()
                    }));
                }
            }
        }
        self.clear();
        unfilled
    }
}

/// Reads neighbouring payloads with one copy, and deals them out. Says whether all could be read.
fn stage(staging: &mut Vec<u8>, holes: &[Hole], hosts: &Hosts, buffer: &mut [u8]) -> bool {
    let length = holes.iter().map(|hole| hole.at.length).sum();
    let whole = Segment {
        length,
        ..holes[0].at
    };
    staging.resize(staging.len().max(length as usize), 0);
    if hosts
        .read(holes[0].owner, &whole, &mut staging[..length as usize])
        .is_err()
    {
        return false;
    }
    for part in holes.iter().flat_map(|hole| hole.parts()) {
        let from = &staging[(part.at.address - whole.address) as usize..][..part.len];
        buffer[part.offset..][..part.len].copy_from_slice(from);
    }
    true
}
