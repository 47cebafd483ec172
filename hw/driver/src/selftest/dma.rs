//! The DMA stages. TEST_DMA copies between ring memory, which the admin queue has shown to work,
//! and a mapped buffer.

use std::sync::Arc;

use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::TestDma;
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::ContextId;

use super::{Outcome, compare, pattern};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::mapped::Mapped;

type Page = [u8; PAGE_SIZE];

/// Offsets and lengths: a whole page, one byte, and odd at both ends.
const RANGES: [(usize, usize); 3] = [(0, PAGE_SIZE), (63, 1), (1021, 2051)];

/// Heap memory that the device may write at any time, so no reference to it is kept.
pub(super) struct Buffer(*mut [u8]);

impl Buffer {
    pub fn new(contents: Vec<u8>) -> Self {
        Self(Box::into_raw(contents.into_boxed_slice()))
    }

    pub fn segment(&self) -> Segment {
        Segment {
            address: self.0.expose_provenance() as u64,
            length: self.0.len() as u64,
            ..Segment::default()
        }
    }

    pub fn contents(&self) -> Vec<u8> {
        // SAFETY: the offset lies in the allocation.
        (0..self.0.len())
            .map(|offset| unsafe { self.0.cast::<u8>().add(offset).read_volatile() })
            .collect()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

fn copy(
    device: &Device,
    source: u64,
    destination: u64,
    (offset, length): (usize, usize),
) -> Result<()> {
    let offset = offset as u64;
    let command = TestDma {
        source: source + offset,
        destination: destination + offset,
        length: length as u64,
    };
    device.call(ContextId::NONE, &command).map(drop)
}

/// A zeroed page after one range of `data` has been copied into it.
fn after_copy(data: &[u8], (offset, length): (usize, usize)) -> Vec<u8> {
    let mut page = vec![0; PAGE_SIZE];
    page[offset..][..length].copy_from_slice(&data[offset..][..length]);
    page
}

pub(super) fn from_host(device: &Arc<Device>) -> Outcome {
    let data = pattern(1, PAGE_SIZE);
    let buffer = Buffer::new(data.clone());
    let mapped = Mapped::new(device, buffer.segment(), false)?;
    for range in RANGES {
        let page = device.allocate(PAGE_SIZE)?;
        copy(device, mapped.segment.address, page.device_address, range)?;
        compare(
            "TEST_DMA's destination",
            &after_copy(&data, range),
            &page.mapping.load::<Page>(0),
        )?;
    }
    Ok(())
}

pub(super) fn to_host(device: &Arc<Device>) -> Outcome {
    let data = pattern(2, PAGE_SIZE);
    let page = device.allocate(PAGE_SIZE)?;
    page.mapping
        .store::<Page>(0, std::array::from_fn(|offset| data[offset]));
    for range in RANGES {
        let buffer = Buffer::new(vec![0; PAGE_SIZE]);
        let mapped = Mapped::new(device, buffer.segment(), true)?;
        copy(device, page.device_address, mapped.segment.address, range)?;
        compare(
            "TEST_DMA's destination",
            &after_copy(&data, range),
            &buffer.contents(),
        )?;
    }
    Ok(())
}

pub(super) fn to_unmapped(device: &Arc<Device>) -> Outcome {
    let data = pattern(3, PAGE_SIZE);
    let (zeros, buffer) = (device.allocate(PAGE_SIZE)?, Buffer::new(data.clone()));
    let revoked = Mapped::new(device, buffer.segment(), true)?.segment.address;
    match copy(device, zeros.device_address, revoked, RANGES[0]) {
        // A PCIe write has no reply, so a device need not notice that it was blocked.
        Ok(()) | Err(Error::Command { .. } | Error::Stopped(_)) => {}
        Err(error) => return Err(error.into()),
    }
    compare("a buffer that had been unmapped", &data, &buffer.contents())
}
