//! The producer's end of a transmit or receive ring.

use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use uet_regmap::ids::{CqId, Doorbell, EndpointId};
use uet_regmap::ring::{RingHeader, UNIT};

use crate::barrier;
use crate::bus::{Mapping, Notice};
use crate::context::Context;
use crate::endpoint::Shared;
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Transmit,
    Receive,
}

/// All counts are of units, and run freely.
pub(crate) struct WorkRing {
    endpoint: Arc<Shared>,
    side: Side,
    /// Where its completions go.
    pub cq: CqId,
    units: u32,
    doorbell: Doorbell,
    written: u32,
    /// What the doorbell holds.
    rung: u32,
    /// The length of the transmit operations that have been written since the doorbell rang.
    pub unrung_bytes: u64,
    /// The device's count when last read. Reading it seldom leaves its cache line with the device.
    fetched: u32,
}

impl WorkRing {
    pub fn new(
        endpoint: Arc<Shared>,
        (side, cq): (Side, CqId),
        units: u32,
        doorbell: Doorbell,
    ) -> Self {
        Self {
            endpoint,
            side,
            cq,
            units,
            doorbell,
            written: 0,
            rung: 0,
            unrung_bytes: 0,
            fetched: 0,
        }
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.endpoint.object.context
    }

    pub fn endpoint(&self) -> EndpointId {
        self.endpoint.object.id
    }

    /// What the doorbell holds, and how far the device has fetched.
    pub fn progress(&self) -> (u32, u32) {
        (
            self.rung,
            self.memory().load(offset_of!(RingHeader, fetched)),
        )
    }

    /// Succeeds if `units` fit and the peer is not `paused`, if need be after giving the device
    /// one chance to catch up.
    #[inline(always)]
    pub fn reserve(&mut self, units: u32, paused: impl Fn() -> bool) -> Result<()> {
        self.endpoint.object.check_open()?;
        self.context().check_cached()?;
        if self.has_room(units) && !paused() {
            return Ok(());
        }
        self.make_room(units, paused)
    }

    #[cold]
    fn make_room(&mut self, units: u32, paused: impl Fn() -> bool) -> Result<()> {
        // Deferred descriptors may be what fills the ring.
        self.flush();
        self.context().poll()?;
        if self.has_room(units) && !paused() {
            Ok(())
        } else {
            Err(Error::Again)
        }
    }

    /// Writes a descriptor and its body into reserved units, and rings unless `more` follow.
    #[inline(always)]
    pub fn push(&mut self, descriptor: &[u8], body: &[&[u8]], more: bool) {
        let start = self.written as usize * UNIT;
        let mut position = self.copy(start, descriptor);
        for piece in body {
            position = self.copy(position, piece);
        }
        self.written = self
            .written
            .wrapping_add(uet_regmap::ring::units(position - start));
        if !more {
            self.flush();
        }
    }

    /// Rings the doorbell, if it is behind.
    #[inline]
    pub fn flush(&mut self) {
        if self.rung == self.written || self.endpoint.object.check_open().is_err() {
            return;
        }
        self.rung = self.written;
        let bytes = std::mem::take(&mut self.unrung_bytes);
        let context = self.context();
        context.ring(self.doorbell, self.rung);
        context.bus().notify(match self.side {
            Side::Transmit => Notice::Transmit { bytes },
            Side::Receive => Notice::Receive,
        });
    }

    #[inline]
    fn memory(&self) -> &Mapping {
        &self.endpoint.object.backing()[self.side as usize].mapping
    }

    #[inline]
    fn has_room(&mut self, units: u32) -> bool {
        let fits = |ring: &Self| ring.written.wrapping_sub(ring.fetched) <= ring.units - units;
        if !fits(self) {
            self.fetched = self.memory().load(offset_of!(RingHeader, fetched));
            barrier::from_device();
        }
        fits(self)
    }

    /// Copies `bytes` to the running byte `position`, wrapping, and returns the position after them.
    #[inline(always)]
    fn copy(&self, position: usize, bytes: &[u8]) -> usize {
        let size = self.units as usize * UNIT;
        let offset = position & (size - 1);
        match bytes.split_at_checked(size - offset) {
            None => self.put(offset, bytes),
            Some((before, after)) => self.put_wrapped(offset, before, after),
        }
        position + bytes.len()
    }

    #[inline(always)]
    fn put(&self, offset: usize, part: &[u8]) {
        assert!(offset + part.len() <= self.units as usize * UNIT);
        let to = self.memory().at::<u8>(size_of::<RingHeader>() + offset);
        // SAFETY: the range lies in the ring, in units that the device is done with.
        unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to.as_ptr(), part.len()) };
    }

    /// It stands apart so that the usual copy of a descriptor has a constant size.
    #[cold]
    #[inline(never)]
    fn put_wrapped(&self, offset: usize, before: &[u8], after: &[u8]) {
        self.put(offset, before);
        self.put(0, after);
    }
}

impl Drop for WorkRing {
    fn drop(&mut self) {
        if !self.context().device().is_inherited() {
            self.flush();
        }
    }
}
