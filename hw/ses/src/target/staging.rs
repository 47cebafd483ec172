//! Writes to regions, gathered over a batch of packets.
//!
//! A region may have been unmapped, so only the kernel may copy into it, and that takes a system
//! call. Staged packets are accepted at once; should their copy fail, the verdict is amended
//! before any ACK has left.

use std::ops::Range;

use smallvec::SmallVec;
use uet_regmap::descriptor::Segment;
use uet_wire::ses::RequestStart;

use super::request::{Position, Request};
use crate::objects::region::Region;
use crate::{ContextKey, Host};

const MAX_PIECES: usize = 64;

/// A staged packet, as much as is needed to refuse it later.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub position: Position,
    pub start: RequestStart,
}

struct Piece {
    to: Segment,
    /// Its bytes within the batch.
    from: Range<usize>,
    origin: Origin,
}

#[derive(Default)]
pub(crate) struct Staging {
    owner: Option<ContextKey>,
    pieces: Vec<Piece>,
    /// Packets whose copy failed.
    pub faults: Vec<Origin>,
}

impl Staging {
    /// Stages a write at `offset` of `region`, unless its bytes will not last as long as `batch`.
    pub fn stage(
        &mut self,
        host: &mut impl Host,
        batch: &[u8],
        (region, offset): (&Region, u64),
        request: &Request<'_>,
        position: Position,
    ) -> bool {
        if !batch.as_ptr_range().contains(&request.payload.as_ptr()) {
            return false;
        }
        if self.owner != Some(region.context) || self.pieces.len() >= MAX_PIECES {
            self.flush(host, batch);
            self.owner = Some(region.context);
        }
        let base = request.payload.as_ptr().addr() - batch.as_ptr().addr();
        let origin = Origin {
            position,
            start: request.header.start,
        };
        for (to, start) in region.memory.pieces(offset, request.payload.len()) {
            self.pieces.push(Piece {
                to,
                from: base + start..base + start + to.length as usize,
                origin,
            });
        }
        true
    }

    #[inline]
    pub fn flush(&mut self, host: &mut impl Host, batch: &[u8]) {
        if let Some(owner) = self.owner.take() {
            self.copy(host, owner, batch);
        }
    }

    fn copy(&mut self, host: &mut impl Host, owner: ContextKey, batch: &[u8]) {
        let copies: SmallVec<[_; MAX_PIECES + 4]> = self
            .pieces
            .iter()
            .map(|piece| (piece.to, &batch[piece.from.clone()]))
            .collect();
        if host.write_region(owner, &copies).is_err() {
            for (piece, copy) in self.pieces.iter().zip(copies) {
                let Position { pdc, psn, .. } = piece.origin.position;
                let known = self
                    .faults
                    .last()
                    .is_some_and(|o| (o.position.pdc, o.position.psn) == (pdc, psn));
                if !known && host.write_region(owner, &[copy]).is_err() {
                    self.faults.push(piece.origin);
                }
            }
        }
        self.pieces.clear();
    }
}
