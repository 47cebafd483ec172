//! How a NIC reaches the guest: only through the IOMMU.

use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};

use uet_regmap::PAGE_SIZE;
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{JobId, Vector};
use uet_softnic::{Fault as MemoryFault, Host};
use uet_sys::EventFd;
use uet_sys::shared_memory::{Pages, Window};

use crate::fault::Fault;
use crate::iommu::{Iommu, READ, WRITE};

/// A ring that the NIC has mapped, and where its first page was then.
struct Ring {
    pages: Weak<Pages>,
    iova: u64,
    physical: usize,
}

#[derive(Clone)]
pub struct Guest {
    iommu: Arc<Iommu>,
    slot: u8,
    fault: Fault,
    vectors: Arc<[EventFd]>,
    rings: Arc<Mutex<Vec<Ring>>>,
}

/// Puts the page at `offset` of a file in place of page `index` of `pages`.
pub fn overlay(pages: &Pages, index: usize, file: &impl AsRawFd, offset: usize) {
    assert!((index + 1) * PAGE_SIZE <= pages.size());
    let place = pages.base().as_ptr().wrapping_add(index * PAGE_SIZE).cast();
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_SHARED | libc::MAP_FIXED,
    );
    // SAFETY: the page belongs to `pages`, and stays readable and writable.
    let mapped = unsafe {
        libc::mmap(
            place,
            PAGE_SIZE,
            protection,
            flags,
            file.as_raw_fd(),
            offset as libc::off_t,
        )
    };
    assert_eq!(mapped, place);
}

impl Guest {
    pub fn new(iommu: Arc<Iommu>, slot: u8, fault: Fault, vectors: Arc<[EventFd]>) -> Self {
        Self {
            iommu,
            slot,
            fault,
            vectors,
            rings: Arc::default(),
        }
    }

    /// Whether a ring has been unmapped under the NIC, as when its process has died. Rings are
    /// translated only once, so the NIC must then be stopped as the IOMMU would stop it.
    pub fn lost_a_ring(&self) -> bool {
        let mut rings = self.rings.lock().unwrap();
        rings.retain(|ring| ring.pages.strong_count() > 0);
        rings
            .iter()
            .any(|ring| self.translate(ring.iova, READ | WRITE) != Some(ring.physical))
    }

    fn translate(&self, iova: u64, rights: u64) -> Option<usize> {
        self.iommu.translate(self.slot, iova, rights)
    }

    /// For each page of a segment, its physical address and its range of the segment.
    fn pieces(&self, at: &Segment, rights: u64) -> Result<Vec<(usize, Range<usize>)>, MemoryFault> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < at.length as usize {
            let iova = at.address.checked_add(done as u64).ok_or(MemoryFault)?;
            let Some(physical) = self.translate(iova, rights) else {
                eprintln!("slot {:02x}: the IOMMU refuses {iova:#x}", self.slot);
                return Err(MemoryFault);
            };
            let end = (done + PAGE_SIZE - physical % PAGE_SIZE).min(at.length as usize);
            pieces.push((physical, done..end));
            done = end;
        }
        Ok(pieces)
    }
}

impl Host for Guest {
    fn map(&self, address: u64, len: usize) -> Option<Window> {
        let length = len.next_multiple_of(PAGE_SIZE);
        let ring = Segment {
            address,
            length: length as u64,
            ..Segment::default()
        };
        let pieces = self.pieces(&ring, READ | WRITE).ok()?;
        let pages = Arc::new(Pages::anonymous(length).ok()?);
        for (index, (physical, _)) in pieces.iter().enumerate() {
            overlay(&pages, index, &self.iommu.ram_file, *physical);
        }
        let ring = Ring {
            pages: Arc::downgrade(&pages),
            iova: address,
            physical: pieces.first()?.0,
        };
        self.rings.lock().unwrap().push(ring);
        Some(Window::of(pages))
    }

    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), MemoryFault> {
        for (physical, range) in self.pieces(at, READ)? {
            self.iommu.ram().copy_out(physical, &mut into[range]);
        }
        if self.fault == Fault::WrongDma {
            into.rotate_left(1);
        }
        Ok(())
    }

    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), MemoryFault> {
        for (at, from) in pieces {
            for (physical, range) in self.pieces(at, WRITE)? {
                self.iommu.ram().copy_in(physical, &from[range]);
            }
        }
        Ok(())
    }

    fn interrupt(&self, vector: Vector) {
        let entry = self.vectors.get((vector.0 as usize).wrapping_sub(1));
        if let Some(entry) = entry.filter(|_| self.fault != Fault::MissingInterrupt) {
            entry.signal();
        }
    }

    fn may_use(&self, _job: JobId) -> bool {
        true
    }
}
