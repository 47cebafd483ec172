//! Memory that safe code can hand to a device.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use uet_regmap::descriptor::{RxDescriptor, Segment, TxDescriptor, TxOpcode};
use uet_sys::shared_memory::{Pages, Window};

use crate::{Body, Context, Error, Region, RegionSpec, Result, RxRing, TxRing};

/// It is never freed, and the process reaches it only by atomic copies. So no operation can
/// outlive it, and the device may write it at any time.
pub struct StaticBuffer {
    window: Window,
    address: u64,
}

impl StaticBuffer {
    pub fn new(len: usize) -> Result<Self> {
        let pages = Arc::new(Pages::anonymous(len).map_err(Error::bus("allocate a buffer"))?);
        mem::forget(Arc::clone(&pages));
        Ok(Self {
            address: pages.base().as_ptr().expose_provenance() as u64,
            window: Window::of(pages),
        })
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    fn segment(&self, range: &Range<usize>) -> Result<Segment> {
        if range.start > range.end || range.end > self.window.size() {
            return Err(Error::Invalid("the range lies outside the buffer"));
        }
        Ok(Segment {
            address: self.address + range.start as u64,
            length: range.len() as u64,
            ..Segment::default()
        })
    }

    /// [`Region::create`] on a range.
    pub fn register(
        &self,
        context: &Arc<Context>,
        spec: &RegionSpec,
        range: &Range<usize>,
    ) -> Result<Region> {
        // SAFETY: see the type.
        unsafe { Region::create(context, spec, &[self.segment(range)?]) }
    }

    /// [`RxRing::post`] into a range.
    pub fn receive(
        &self,
        ring: &mut RxRing,
        descriptor: RxDescriptor,
        range: &Range<usize>,
    ) -> Result<()> {
        // SAFETY: see the type.
        unsafe { ring.post(descriptor, &[self.segment(range)?], false) }
    }

    /// [`TxRing::post`] with a range as the local data. A fetching atomic takes its operand from
    /// there, and puts the old value in its place.
    pub fn transmit(
        &self,
        ring: &mut TxRing,
        mut descriptor: TxDescriptor,
        range: &Range<usize>,
    ) -> Result<()> {
        let (segment, mut operand) = (self.segment(range)?, Vec::new());
        descriptor.result = Segment::default();
        let body = if descriptor.opcode == TxOpcode::FETCH_ATOMIC {
            descriptor.result = segment;
            (self.window).append_to(range.start, range.len(), &mut operand);
            Body::Inline(&[&operand])
        } else {
            Body::Segments(&[segment])
        };
        // SAFETY: see the type.
        unsafe { ring.post(descriptor, body, false) }
    }
}
