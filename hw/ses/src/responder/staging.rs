//! Writes to regions, gathered over a burst.
//!
//! A region may have been unmapped, so only the kernel may copy into it, and that takes a system
//! call. Staged packets are accepted at once; should their copy fail, the verdict is amended
//! before any ACK has left.

use smallvec::SmallVec;
use uet_pds::PdcHandle;
use uet_regmap::descriptor::{MAX_SEGMENTS, MemoryType, Segment};
use uet_wire::Psn;

use super::response::Addressee;
use crate::objects::region::Region;
use crate::{ContextKey, HostAccess};

/// With this many pieces staged, the next packet starts another copy.
const MAX_PIECES: usize = 64;
const CAPACITY: usize = MAX_PIECES + MAX_SEGMENTS;

/// A packet whose copy failed, as much as is needed to refuse it.
pub(super) struct FailedWrite {
    pub pdc: PdcHandle,
    pub psn: Psn,
    pub addressee: Addressee,
}

pub(super) struct Staging<'a> {
    pdc: PdcHandle,
    owner: Option<ContextKey>,
    pieces: SmallVec<[(Segment, &'a [u8]); CAPACITY]>,
    /// The packet of each piece.
    packets: SmallVec<[(Psn, Addressee); CAPACITY]>,
}

impl<'a> Staging<'a> {
    #[inline]
    pub fn new(pdc: PdcHandle) -> Self {
        Self {
            pdc,
            owner: None,
            pieces: SmallVec::new(),
            packets: SmallVec::new(),
        }
    }

    /// Whether a write to `region` can share a copy with those that are staged.
    #[inline]
    pub fn has_room_for(&self, region: &Region) -> bool {
        self.owner == Some(region.context) && self.pieces.len() < MAX_PIECES
    }

    /// Whether what was staged last, if anything, is for host memory.
    #[inline]
    pub fn is_for_host(&self) -> bool {
        self.owner.is_none()
            || (self.pieces.last()).is_none_or(|(at, _)| at.memory == MemoryType::HOST)
    }

    #[inline(always)]
    pub fn stage(
        &mut self,
        region: &Region,
        offset: u64,
        payload: &'a [u8],
        psn: Psn,
        addressee: Addressee,
    ) {
        self.owner = Some(region.context);
        region.memory.for_each_piece(
            offset,
            payload.len(),
            #[inline(always)]
            |to, from| {
                self.pieces
                    .push((to, &payload[from..][..to.length as usize]));
                self.packets.push((psn, addressee));
            },
        );
    }

    #[inline]
    pub fn flush(&mut self, host: &mut impl HostAccess, failed: &mut Vec<FailedWrite>) {
        if let Some(owner) = self.owner.take() {
            self.copy(host, owner, failed);
        }
    }

    fn copy(
        &mut self,
        host: &mut impl HostAccess,
        owner: ContextKey,
        failed: &mut Vec<FailedWrite>,
    ) {
        if !self.pieces.is_empty() && host.write_region(owner, &self.pieces).is_err() {
            for (&piece, &(psn, addressee)) in self.pieces.iter().zip(&self.packets) {
                let known = failed.last().is_some_and(|write| write.psn == psn);
                if !known && host.write_region(owner, &[piece]).is_err() {
                    let pdc = self.pdc;
                    failed.push(FailedWrite {
                        pdc,
                        psn,
                        addressee,
                    });
                }
            }
        }
        self.pieces.clear();
        self.packets.clear();
    }
}
