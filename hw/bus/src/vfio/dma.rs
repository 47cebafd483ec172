//! Pinning memory and giving it device addresses.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uet_driver::bus::{DmaMemory, Mapping};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_sys::shared_memory::Pages;

use super::container::Container;
use super::iova::Iovas;

/// Lower addresses are left unmapped, so a device that drops the high half faults at once.
const LOWEST_IOVA: u64 = 1 << 32;

pub struct AddressSpace {
    container: Container,
    iovas: Mutex<Iovas>,
    page: u64,
}

/// Memory for a ring.
struct Allocation {
    space: Arc<AddressSpace>,
    mapped: Segment,
    _pages: Pages,
}

impl AddressSpace {
    pub fn new(container: Container) -> io::Result<Self> {
        raise_memlock_limit();
        // SAFETY: a plain library call.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let usable = |range: Range<u64>| {
            range.start.max(LOWEST_IOVA).next_multiple_of(page)..range.end / page * page
        };
        let iovas = Iovas::new(container.iova_ranges()?.into_iter().map(usable));
        Ok(Self {
            container,
            iovas: Mutex::new(iovas),
            page,
        })
    }

    pub fn allocate(self: &Arc<Self>, len: usize) -> io::Result<DmaMemory> {
        let pages = Pages::anonymous(len)?;
        let base = pages.base();
        let buffer = Segment {
            address: base.addr().get() as u64,
            length: len as u64,
            ..Segment::default()
        };
        let mapped = self.map(buffer, true)?;
        let owner = Allocation {
            space: Arc::clone(self),
            mapped,
            _pages: pages,
        };
        // SAFETY: the owner keeps the pages.
        let mapping = unsafe { Mapping::new(base, len, owner) };
        Ok(DmaMemory {
            mapping,
            device_address: mapped.address,
        })
    }

    pub fn map(&self, buffer: Segment, device_writes: bool) -> io::Result<Segment> {
        if buffer.memory != MemoryType::HOST {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                "VFIO reaches only host memory",
            ));
        }
        if buffer.length == 0 {
            return Ok(Segment::default());
        }
        let pages = self
            .whole_pages(buffer)
            .ok_or_else(|| pin_error(io::Error::from_raw_os_error(libc::EFAULT)))?;
        let size = pages.end - pages.start;
        // An unmapped page follows each buffer, so that an overrun faults.
        let start = self.iovas().take(size + self.page);
        let start = start
            .ok_or_else(|| io::Error::new(ErrorKind::OutOfMemory, "the IOMMU has no room left"))?;
        // A read-only pin of a page not yet written holds the shared zero page, and would miss later
        // writes. So it is only for memory that the process cannot write either.
        let pin = |writable| {
            self.container
                .map(pages.start, &(start..start + size), writable)
        };
        let pinned = match pin(true) {
            Err(error) if !device_writes && error.raw_os_error() == Some(libc::EFAULT) => {
                pin(false)
            }
            result => result,
        };
        if let Err(error) = pinned {
            self.iovas().release(start..start + size + self.page);
            return Err(pin_error(error));
        }
        Ok(Segment {
            address: start + buffer.address % self.page,
            ..buffer
        })
    }

    pub fn unmap(&self, mapped: Segment) {
        // Addresses that could not be unmapped are never used again.
        if mapped.length > 0
            && let Some(iovas) = self.whole_pages(mapped)
            && self.container.unmap(&iovas).is_ok()
        {
            self.iovas().release(iovas.start..iovas.end + self.page);
        }
    }

    fn whole_pages(&self, segment: Segment) -> Option<Range<u64>> {
        let end = segment
            .address
            .checked_add(segment.length)?
            .checked_next_multiple_of(self.page)?;
        end.checked_add(self.page)
            .map(|_| segment.address / self.page * self.page..end)
    }

    fn iovas(&self) -> MutexGuard<'_, Iovas> {
        self.iovas.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.space.unmap(self.mapped);
    }
}

fn pin_error(error: io::Error) -> io::Error {
    let (kind, message) = match error.raw_os_error() {
        Some(libc::EFAULT) => (
            ErrorKind::InvalidInput,
            "the memory is unmapped or protected".into(),
        ),
        Some(libc::ENOMEM) if memlock_limit().rlim_cur != libc::RLIM_INFINITY => (
            ErrorKind::OutOfMemory,
            format!(
                "pinning it would pass RLIMIT_MEMLOCK ({} KiB). Raise that with `ulimit -l unlimited`, \
                 or memlock in /etc/security/limits.conf",
                memlock_limit().rlim_cur / 1024
            ),
        ),
        Some(libc::ENOSPC) => (
            ErrorKind::OutOfMemory,
            "too many buffers are mapped. Raise dma_entry_limit of the vfio_iommu_type1 module"
                .into(),
        ),
        _ => return error,
    };
    io::Error::new(kind, message)
}

fn memlock_limit() -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit
}

/// Root pins without limit, so the limit goes now for pinning to go on after `setuid`.
/// Other users get their hard limit.
fn raise_memlock_limit() {
    for most in [libc::RLIM_INFINITY, memlock_limit().rlim_max] {
        let limit = libc::rlimit {
            rlim_cur: most,
            rlim_max: most,
        };
        // SAFETY: `limit` is readable.
        if unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) } == 0 {
            return;
        }
    }
}
