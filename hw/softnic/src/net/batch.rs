//! The bytes of one send, as a list of pieces.
//!
//! Headers and inline payloads are copied into an arena. A payload in this process's memory is
//! only pointed at, and the kernel gathers it.

use std::ops::Range;

use libc::iovec;
use uet_pds::{Path, Stride};
use uet_regmap::descriptor::Segment;
use uet_ses::{Blame, ContextKey, MiddleHeader};
use uet_wire::pds::Request;
use zerocopy::IntoBytes;

use super::send::part;
use crate::function::Hosts;

/// Enough of a packet to hold its PDS header.
const QUOTE: usize = 32;

/// Memory of this process that packets carry.
pub(super) struct Source {
    pub address: usize,
    pub owner: ContextKey,
    pub at: Segment,
    pub blame: Blame,
}

pub(super) enum Piece {
    Arena(Range<usize>),
    Memory(Source),
    /// Whole packets, each with an equal share of the headers in the arena and of the payloads.
    Stride {
        count: usize,
        headers: Range<usize>,
        payloads: Source,
    },
}

/// Space that is reused from one transmit to the next, and what went wrong in the last.
#[derive(Default)]
pub(crate) struct Batch {
    pub(super) arena: Vec<u8>,
    pub(super) pieces: Vec<Piece>,
    pub(super) parts: Vec<iovec>,
    /// Transfers whose memory could not be read.
    pub faults: Vec<Blame>,
    /// Some packet has carried an accelerator's memory.
    pub met_accelerator: bool,
    /// The start of packets that were too large for their path.
    pub oversized: Vec<(Path, [u8; QUOTE])>,
}

// SAFETY: `parts` holds pointers only during one send.
unsafe impl Send for Batch {}

/// Appends a part, or lengthens the last one.
#[inline(always)]
fn append(parts: &mut Vec<iovec>, address: usize, len: usize) {
    match parts.last_mut() {
        Some(last) if last.iov_base.addr().wrapping_add(last.iov_len) == address => {
            last.iov_len += len
        }
        _ => parts.push(part(address, len)),
    }
}

impl Batch {
    #[inline(always)]
    pub(super) fn add_stride<H: MiddleHeader>(
        &mut self,
        stride: &Stride<'_>,
        header: H,
        payloads: Source,
    ) {
        let (count, size) = (stride.count as usize, size_of::<Request>() + size_of::<H>());
        let headers = self.arena.len()..self.arena.len() + count * size;
        self.arena.resize(headers.end, 0);
        let places = self.arena[headers.clone()].chunks_exact_mut(size);
        for (place, (request, chunk)) in places.zip(stride.packets()) {
            let (pds, ses) = place.split_at_mut(size_of::<Request>());
            pds.copy_from_slice(request.as_bytes());
            // Changing it first, and then copying it, would stall on the store.
            ses.copy_from_slice(header.as_bytes());
            H::mut_from_bytes(ses)
                .expect("a header has no alignment")
                .move_to(chunk);
        }
        self.pieces.push(Piece::Stride {
            count,
            headers,
            payloads,
        });
    }

    /// Fills `parts` from the first `count` pieces.
    #[inline]
    pub(super) fn gather(&mut self, count: usize) {
        let (parts, arena) = (&mut self.parts, self.arena.as_ptr().expose_provenance());
        parts.clear();
        for piece in &self.pieces[..count] {
            match piece {
                Piece::Arena(range) => append(parts, arena + range.start, range.len()),
                Piece::Memory(source) => append(parts, source.address, source.at.length as usize),
                Piece::Stride {
                    count,
                    headers,
                    payloads,
                } => {
                    let (header, payload) =
                        (headers.len() / count, payloads.at.length as usize / count);
                    parts.extend((0..*count).flat_map(|index| {
                        [
                            part(arena + headers.start + index * header, header),
                            part(payloads.address + index * payload, payload),
                        ]
                    }));
                }
            }
        }
    }

    /// As much of `parts` as holds these bytes of the send.
    pub(super) fn excerpt(&self, bytes: Range<usize>) -> Vec<iovec> {
        let mut end = 0;
        let overlap = |whole: &iovec| {
            let start = end;
            end += whole.iov_len;
            let (from, to) = (bytes.start.max(start), bytes.end.min(end));
            (from < to).then(|| part(whole.iov_base.addr() + (from - start), to - from))
        };
        self.parts.iter().filter_map(overlap).collect()
    }

    /// Notes the transfers among the first `count` pieces whose memory cannot be read.
    pub(super) fn find_faults(&mut self, count: usize, hosts: &Hosts) {
        for piece in &self.pieces[..count] {
            if let Piece::Memory(source)
            | Piece::Stride {
                payloads: source, ..
            } = piece
                && let mut copy = vec![0; source.at.length as usize]
                && hosts.read(source.owner, &source.at, &mut copy).is_err()
            {
                self.faults.push(source.blame);
            }
        }
    }

    /// `packet` is an [excerpt](Self::excerpt), and so starts in the arena.
    pub(super) fn note_oversized(&mut self, path: Path, packet: &[iovec]) {
        let start = packet[0].iov_base.addr() - self.arena.as_ptr().addr();
        if let Some(quote) = self.arena[start..].first_chunk() {
            self.oversized.push((path, *quote));
        }
    }
}
