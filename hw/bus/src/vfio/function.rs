//! The PCI function itself: configuration space, reset and the BAR.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use uet_driver::bus::Mapping;
use uet_regmap::PAGE_SIZE;
use uet_regmap::registers::CONTEXT_LIMIT;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::Pages;
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_RESET, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_REGION_INFO_FLAG_MMAP,
    vfio_device_info, vfio_region_info,
};

use super::container::Container;
use super::explain;
use super::ioctl::{self, argument};
use super::models::PciId;
use crate::interface::PciAddress;

// PCI configuration space.
const VENDOR_ID: u64 = 0x00;
const DEVICE_ID: u64 = 0x02;
const COMMAND: u64 = 0x04;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;

pub struct Function(pub PrivateFd);

/// The register page and the doorbell pages.
pub struct Window {
    pages: Pages,
    /// Where the register page is in `pages`.
    start: usize,
}

/// Maps the registers behind a copy of another process's VFIO device descriptor.
pub fn borrow_registers(device: PrivateFd) -> io::Result<Mapping> {
    Arc::new(Function(device).map_window()?).page(0)
}

impl Function {
    pub fn open(container: &Container, address: PciAddress) -> io::Result<Self> {
        container
            .open_device(address)
            .map(Self)
            .map_err(|error| explain(error, "vfio-pci would not open it (see dmesg)"))
    }

    /// Resets the function if PCI has a way to, then lets it answer and do DMA.
    pub fn start(&self) -> io::Result<()> {
        // SAFETY: the request's own structure.
        let info =
            unsafe { ioctl::DEVICE_GET_INFO.exchange(&self.0, argument!(vfio_device_info {})) }?;
        if info.flags & VFIO_DEVICE_FLAGS_RESET != 0 {
            // SAFETY: the request takes no argument.
            unsafe { ioctl::DEVICE_RESET.send(&self.0, 0) }
                .map_err(|error| explain(error, "its PCI reset failed"))?;
        }
        let command = self.read_config(COMMAND)? | MEMORY_SPACE | BUS_MASTER;
        let at = self.region(VFIO_PCI_CONFIG_REGION_INDEX)?.offset + COMMAND;
        self.0
            .with_file(|file| file.write_all_at(&command.to_le_bytes(), at))
    }

    pub fn map_window(&self) -> io::Result<Window> {
        let id = PciId {
            vendor: self.read_config(VENDOR_ID)?,
            device: self.read_config(DEVICE_ID)?,
        };
        let unsupported = |message: String| io::Error::new(ErrorKind::Unsupported, message);
        let model = id
            .model()
            .ok_or_else(|| unsupported(format!("{id} is not a known UET device")))?;
        let bar = self.region(model.bar)?;
        if bar.flags & VFIO_REGION_INFO_FLAG_MMAP == 0
            || bar.size < (model.offset + PAGE_SIZE) as u64
        {
            return Err(unsupported(format!(
                "BAR {} cannot be mapped, or is too small at {} bytes. Check the device's line in \
                 hw/bus/src/vfio/models.rs against lspci -v",
                model.bar, bar.size
            )));
        }
        let wanted = model.offset + (1 + CONTEXT_LIMIT as usize) * PAGE_SIZE;
        let len = bar.size.min(wanted as u64) as usize;
        // SAFETY: the range lies in the BAR, whose size is fixed.
        let pages = unsafe { Pages::of_file(self.0.as_fd(), bar.offset, len) }?;
        Ok(Window {
            pages,
            start: model.offset,
        })
    }

    fn region(&self, index: u32) -> io::Result<vfio_region_info> {
        // SAFETY: the request's own structure.
        unsafe {
            ioctl::DEVICE_GET_REGION_INFO.exchange(&self.0, argument!(vfio_region_info { index }))
        }
    }

    fn read_config(&self, offset: u64) -> io::Result<u16> {
        let mut bytes = [0; 2];
        let at = self.region(VFIO_PCI_CONFIG_REGION_INDEX)?.offset + offset;
        self.0
            .with_file(|file| file.read_exact_at(&mut bytes, at))?;
        Ok(u16::from_le_bytes(bytes))
    }
}

impl Window {
    /// The page at `offset` from the register page.
    pub fn page(self: &Arc<Self>, offset: usize) -> io::Result<Mapping> {
        let offset = self.start + offset;
        if offset + PAGE_SIZE > self.pages.size() {
            return Err(io::Error::other(format!(
                "the BAR ends before offset {offset:#x}"
            )));
        }
        // SAFETY: the page lies in the window, which the mapping keeps.
        Ok(unsafe { Mapping::new(self.pages.base().add(offset), PAGE_SIZE, Arc::clone(self)) })
    }
}
