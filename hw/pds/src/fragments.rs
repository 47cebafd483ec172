//! Packets that proved too large for their path, resent in pieces.
//!
//! A packet cannot be cut into new ones, since its first copy may yet arrive. So the pieces share
//! its PSN, and the receiver joins them before anything else looks at them.

use std::collections::VecDeque;
use std::time::Duration;

use uet_sys::heap;
use uet_wire::Psn;
use uet_wire::pds::{Fragment, NextHeader};

use crate::{Instant, PdcHandle};

/// Packets that may be in pieces at once, over all PDCs. The oldest gives way.
const MAX_PARTIALS: usize = 512;
/// A piece is joined only to others of which the last came within this time, which is too short
/// for a PSN to come round again.
const LIFETIME: Duration = Duration::from_secs(5);
const PIECE: usize = Fragment::PAYLOAD as usize;

struct Partial {
    name: (PdcHandle, Psn),
    expires: Instant,
    /// One bit for each piece that is still to come.
    missing: u32,
    body: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Reassembly {
    partials: VecDeque<Partial>,
}

pub(crate) enum Joined {
    Whole(NextHeader, Vec<u8>),
    Incomplete,
    Malformed,
}

impl Reassembly {
    pub fn add(&mut self, now: Instant, name: (PdcHandle, Psn), bytes: &[u8]) -> Joined {
        let Ok((fragment, rest)) = uet_wire::split::<Fragment>(bytes) else {
            return Joined::Malformed;
        };
        // A message that was given up has lost its payload.
        let Some((headers, piece)) = rest
            .split_at_checked(fragment.header_size.into())
            .filter(|(_, piece)| !piece.is_empty())
        else {
            return Joined::Whole(fragment.next_header, rest.to_vec());
        };
        let (length, start) = (
            usize::from(fragment.payload_length.get()),
            usize::from(fragment.index) * PIECE,
        );
        if length > 16 * PIECE || piece.len() != length.saturating_sub(start).min(PIECE) {
            return Joined::Malformed;
        }
        let position = self.find_or_start(now, name, headers.len(), length);
        let partial = &mut self.partials[position];
        partial.body[..headers.len()].copy_from_slice(headers);
        partial.body[headers.len() + start..][..piece.len()].copy_from_slice(piece);
        partial.expires = now + LIFETIME;
        partial.missing &= !(1 << fragment.index);
        if partial.missing != 0 {
            return Joined::Incomplete;
        }
        let body = std::mem::take(&mut partial.body);
        self.partials.remove(position);
        Joined::Whole(fragment.next_header, body)
    }

    fn find_or_start(
        &mut self,
        now: Instant,
        name: (PdcHandle, Psn),
        headers: usize,
        length: usize,
    ) -> usize {
        let fits =
            |p: &Partial| p.name == name && now < p.expires && p.body.len() == headers + length;
        self.partials.iter().rposition(fits).unwrap_or_else(|| {
            if self.partials.len() == MAX_PARTIALS || !heap::admits(self.partials.len(), || false) {
                self.partials.pop_front();
            }
            self.partials.push_back(Partial {
                name,
                expires: now + LIFETIME,
                missing: (1 << length.div_ceil(PIECE)) - 1,
                body: vec![0; headers + length],
            });
            self.partials.len() - 1
        })
    }

    pub fn forget(&mut self, pdc: PdcHandle) {
        self.partials.retain(|partial| partial.name.0 != pdc);
    }
}
