//! Posting operations: the two halves of an enabled endpoint.

mod tracked;

use std::sync::Arc;

use uet_regmap::address::Pause;
use uet_regmap::descriptor::{
    MAX_INLINE, MAX_SEGMENTS, RxDescriptor, RxOpcode, Segment, TxDescriptor, TxFlags, TxOpcode,
};
use uet_regmap::ids::CqId;
use zerocopy::IntoBytes;

use crate::address_vector::AddressVector;
use crate::error::{Error, Result};
use crate::work_ring::WorkRing;

/// The local data of a transmit operation.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// Pieces of payload, copied into the ring at once.
    Inline(&'a [&'a [u8]]),
    /// Buffers that the device reads, or for an RMA read writes, until the operation ends.
    Segments(&'a [Segment]),
}

/// Where an endpoint's sends, RMA and atomics are posted.
pub struct TxRing {
    ring: WorkRing,
    av: Arc<AddressVector>,
}

impl TxRing {
    pub(crate) fn new(ring: WorkRing, av: Arc<AddressVector>) -> Self {
        Self { ring, av }
    }

    /// Posts one operation. The descriptor's `length`, `segments` and INLINE flag are filled in
    /// from `body`. With `more`, the doorbell waits for a later post or [`Self::flush`].
    ///
    /// # Safety
    /// The segments, and the descriptor's `result`, are handed to the device. They must stay
    /// valid, and unused by this process where the device writes, until the operation ends or
    /// the endpoint is closed.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        mut descriptor: TxDescriptor,
        body: Body,
        more: bool,
    ) -> Result<()> {
        describe_body(&mut descriptor, body)?;
        let class = match descriptor.opcode {
            TxOpcode::SEND | TxOpcode::TAGGED_SEND => Pause::SENDS,
            _ => Pause::RMA,
        };
        let paused = || self.av.paused(descriptor.peer.index).contains(class);
        self.ring.reserve(descriptor.units(), paused)?;
        self.ring.unrung_bytes += u64::from(descriptor.length);
        if self.ring.context().tracker().is_some() && !tracked::is_anonymous(&descriptor) {
            return tracked::push_transmit(&mut self.ring, descriptor, body, more);
        }
        match body {
            Body::Inline(pieces) => self.ring.push(descriptor.as_bytes(), pieces, more),
            Body::Segments(list) => self
                .ring
                .push(descriptor.as_bytes(), &[list.as_bytes()], more),
        }
        Ok(())
    }

    /// Rings the doorbell for operations posted with `more`.
    #[inline]
    pub fn flush(&mut self) {
        self.ring.flush();
    }
}

/// Where an endpoint's receives, peeks, claims and cancellations are posted.
pub struct RxRing {
    ring: WorkRing,
}

impl RxRing {
    pub(crate) fn new(ring: WorkRing) -> Self {
        Self { ring }
    }

    /// Posts one command. The descriptor's `segments` is filled in. With `more`, the doorbell
    /// waits for a later post or [`Self::flush`].
    ///
    /// # Safety
    /// The segments are handed to the device. They must stay valid, and unused by this process,
    /// until the operation ends or the endpoint is closed.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        mut descriptor: RxDescriptor,
        segments: &[Segment],
        more: bool,
    ) -> Result<()> {
        descriptor.segments = count(segments)?;
        self.ring.reserve(descriptor.units(), || false)?;
        if self.ring.context().tracker().is_some() {
            return tracked::push_receive(&mut self.ring, descriptor, segments, more);
        }
        self.ring
            .push(descriptor.as_bytes(), &[segments.as_bytes()], more);
        Ok(())
    }

    /// Names the queue in which its operations fail if the device stops.
    pub(crate) fn report_to(&mut self, cq: CqId) {
        self.ring.cq = cq;
        if let Some(tracker) = self.ring.context().tracker() {
            tracker.redirect(self.ring.endpoint(), cq);
        }
    }

    pub(crate) fn progress(&self) -> (u32, u32) {
        self.ring.progress()
    }

    /// Ends one unmatched receive or untriggered operation that has `cookie`, if there is one.
    pub fn cancel(&mut self, cookie: u64) -> Result<()> {
        let descriptor = RxDescriptor {
            opcode: RxOpcode::CANCEL,
            cookie,
            ..RxDescriptor::default()
        };
        // SAFETY: it names no buffer.
        unsafe { self.post(descriptor, &[], false) }
    }

    /// Rings the doorbell for commands posted with `more`.
    #[inline]
    pub fn flush(&mut self) {
        self.ring.flush();
    }
}

#[inline]
fn describe_body(descriptor: &mut TxDescriptor, body: Body) -> Result<()> {
    let (length, segments) = match body {
        Body::Inline(pieces) => {
            let length: usize = pieces.iter().map(|piece| piece.len()).sum();
            if length > MAX_INLINE {
                return Err(Error::Invalid("the payload is too long to go inline"));
            }
            (length as u64, 0)
        }
        Body::Segments(list) => {
            let length = list
                .iter()
                .map(|segment| segment.length)
                .fold(0, u64::saturating_add);
            (length, count(list)?)
        }
    };
    descriptor.length =
        u32::try_from(length).map_err(|_| Error::Invalid("the transfer is 4 GiB or longer"))?;
    descriptor.segments = segments;
    descriptor
        .flags
        .set(TxFlags::INLINE, matches!(body, Body::Inline(_)));
    Ok(())
}

#[inline]
pub(crate) fn count(segments: &[Segment]) -> Result<u8> {
    if segments.len() > MAX_SEGMENTS {
        return Err(Error::Invalid(
            "there are more segments than the device takes",
        ));
    }
    Ok(segments.len() as u8)
}
