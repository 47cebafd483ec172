//! Memory other than the process's own: accelerators, mapped descriptors and imports.
//!
//! A region's `desc` is a tagged number, not a pointer. So a transfer follows nothing to find its
//! memory type, and a region can close while operations that named it are still running.

mod accelerator;
mod cuda;
pub mod foreign;
mod imports;
mod window;

use std::ffi::c_void;
use std::sync::Arc;

use libfabric_sys::*;
use uet_driver::bus::AcceleratorMemory;
use uet_driver::{Bus, Device};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::registers::Capabilities;

use crate::error::{Errno, Result};
use accelerator::Accelerators;
use imports::Imports;
use window::Windows;

/// Where the buffers of a region lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    /// An instance, as in a [`Segment`].
    Accelerator(u32),
    /// A mapped descriptor, which the application addresses as if it lay elsewhere.
    Window(u32),
    /// Another process's, which the application addresses by offset.
    Imported(u32),
}

impl Memory {
    /// No pointer has these high halves.
    const HOST: u64 = 0x5545_5400;
    const ACCELERATOR: u64 = Self::HOST + 1;
    const WINDOW: u64 = Self::HOST + 2;
    const IMPORTED: u64 = Self::HOST + 3;

    pub fn to_desc(self) -> *mut c_void {
        let (tag, number) = match self {
            Self::Host => (Self::HOST, 0),
            Self::Accelerator(instance) => (Self::ACCELERATOR, instance),
            Self::Window(window) => (Self::WINDOW, window),
            Self::Imported(import) => (Self::IMPORTED, import),
        };
        (tag << 32 | u64::from(number)) as *mut c_void
    }

    #[inline]
    pub fn of_desc(desc: *mut c_void) -> Self {
        match desc as u64 >> 32 {
            Self::ACCELERATOR => Self::Accelerator(desc as u32),
            Self::WINDOW => Self::Window(desc as u32),
            Self::IMPORTED => Self::Imported(desc as u32),
            _ => Self::Host,
        }
    }

    /// A segment at an address that needs no translation.
    #[inline]
    pub fn segment(self, address: u64, length: u64) -> Segment {
        let (memory, instance) = match self {
            Self::Accelerator(instance) => (MemoryType::ACCELERATOR, instance),
            Self::Imported(import) => (MemoryType::IMPORTED, import),
            _ => (MemoryType::HOST, 0),
        };
        Segment {
            address,
            length,
            memory,
            instance,
        }
    }
}

/// One domain's accelerators and windows.
pub struct Memories {
    /// `None` if the device cannot reach accelerators.
    accelerators: Option<Arc<Accelerators>>,
    pub windows: Windows,
    pub imports: Imports,
}

impl Memories {
    pub fn new(device: &Device) -> Self {
        let able = device
            .capabilities()
            .contains(Capabilities::ACCELERATOR_MEMORY);
        Self {
            accelerators: able.then(Arc::default),
            windows: Windows::default(),
            imports: Imports::default(),
        }
    }

    fn accelerators(&self) -> Result<&Arc<Accelerators>> {
        (self.accelerators.as_ref())
            .ok_or_else(|| errno!(FI_ENOSYS, "this NIC cannot reach accelerator memory; a shared NIC needs uet-nicd --accelerators"))
    }

    pub fn set_overrides(&self, ops: &fi_hmem_override_ops) -> Result<()> {
        self.accelerators()?.set_overrides(ops)
    }

    pub fn has_overrides(&self) -> bool {
        self.accelerators
            .as_ref()
            .is_some_and(|accelerators| accelerators.has_overrides())
    }

    /// The memory of the buffers at `addresses`, one or more, that are being registered for an accelerator.
    pub fn attach(
        &self,
        bus: &dyn Bus,
        (iface, device): (fi_hmem_iface, u64),
        addresses: &[u64],
    ) -> Result<Memory> {
        let accelerators = self.accelerators()?;
        let instance = accelerators.attach(iface, device, addresses)?;
        // No sooner, since it may cost a thread.
        (bus.set_accelerator_memory(accelerators.clone()))
            .map_err(|cause| Errno::of_io("let the NIC reach accelerator memory", &cause))?;
        Ok(Memory::Accelerator(instance))
    }

    /// A local buffer of a transfer, as the device should see it.
    #[inline(always)]
    pub fn segment(&self, buffer: &iovec, desc: *mut c_void) -> Result<Segment> {
        let (address, length) = (buffer.iov_base as u64, buffer.iov_len as u64);
        match Memory::of_desc(desc) {
            Memory::Window(window) => {
                Ok(Memory::Host.segment(self.windows.translate(window, address, length)?, length))
            }
            memory @ Memory::Imported(import) => {
                self.imports.check(import, address, length)?;
                Ok(memory.segment(address, length))
            }
            memory => {
                ensure!(
                    address != 0 || length == 0,
                    FI_EINVAL,
                    "a buffer of {length} bytes is NULL"
                );
                Ok(memory.segment(address, length))
            }
        }
    }

    /// Copies `segments`, laid end to end, to the start of `into`, and returns their length.
    ///
    /// # Safety
    /// The segments are readable.
    pub unsafe fn gather(&self, segments: &[Segment], into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        for segment in segments.iter().filter(|segment| segment.length > 0) {
            let piece = &mut into[filled..][..segment.length as usize];
            filled += piece.len();
            if segment.memory == MemoryType::HOST {
                // SAFETY: the caller's promise.
                piece.copy_from_slice(unsafe { host_bytes(segment) });
            } else {
                ensure!(
                    segment.memory != MemoryType::IMPORTED,
                    FI_EINVAL,
                    "only the NIC can read imported memory, so it cannot be injected or be the \
                     operand of a fetching atomic"
                );
                let read = self
                    .accelerators()?
                    .read(segment.instance, segment.address, piece);
                read.map_err(|cause| Errno::of_io("read accelerator memory", &cause))?;
            }
        }
        Ok(filled)
    }
}

/// # Safety
/// The segment is readable host memory for `'a`.
#[inline]
pub unsafe fn host_bytes<'a>(segment: &Segment) -> &'a [u8] {
    match segment.length {
        0 => &[],
        // SAFETY: the caller's promise.
        length => unsafe {
            std::slice::from_raw_parts(segment.address as *const u8, length as usize)
        },
    }
}
