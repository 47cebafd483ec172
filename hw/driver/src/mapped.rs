//! A buffer of the process that the device can reach.

use std::sync::Arc;

use uet_regmap::descriptor::Segment;

use crate::device::Device;
use crate::error::{Error, Result};

/// The mapping ends on drop.
pub(crate) struct Mapped {
    device: Arc<Device>,
    pub process_address: u64,
    pub segment: Segment,
}

impl Mapped {
    pub fn new(device: &Arc<Device>, buffer: Segment, device_writes: bool) -> Result<Self> {
        let segment = device
            .bus()
            .map(buffer, device_writes)
            .map_err(Error::bus("map a buffer"))?;
        Ok(Self {
            device: Arc::clone(device),
            process_address: buffer.address,
            segment,
        })
    }

    /// The process's address of a device address in the buffer, or just after it.
    pub fn translate(&self, device_address: u64) -> Option<u64> {
        let offset = device_address.checked_sub(self.segment.address)?;
        (offset <= self.segment.length).then(|| self.process_address + offset)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // A child shares the parent's mappings, and must leave them alone.
        if self.device.bus().needs_unmap() && !self.device.is_inherited() {
            self.device.bus().unmap(self.segment);
        }
    }
}
