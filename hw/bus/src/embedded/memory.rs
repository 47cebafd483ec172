//! How an embedded NIC reaches its own process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use libc::iovec;
use smallvec::SmallVec;
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::{JobId, Vector};
use uet_softnic::{ElementUpdate, Fault, Host, adjoin};
use uet_sys::shared_memory::{Pages, Window};
use uet_sys::{EventFd, UserMemory};

use super::copy::KernelCopy;
use super::hmem_copier::HmemCopier;
use super::shared_page::SharedPages;
use crate::threads::lock;

/// What the bus has handed to the driver. An entry dies with the driver's handle.
#[derive(Default)]
pub(super) struct Resources {
    allocations: Mutex<HashMap<u64, Weak<Pages>>>,
    /// By vector, less one.
    vectors: Mutex<Vec<Weak<EventFd>>>,
    pub accelerator: OnceLock<HmemCopier>,
}

impl Resources {
    /// Returns the pages' device address, which is their virtual address.
    pub fn add_allocation(&self, pages: &Arc<Pages>) -> u64 {
        let address = pages.base().as_ptr().addr() as u64;
        let mut allocations = lock(&self.allocations);
        // Only in place of growing, so that many allocations do not take quadratic time.
        if allocations.len() == allocations.capacity() {
            allocations.retain(|_, pages| pages.strong_count() > 0);
        }
        allocations.insert(address, Arc::downgrade(pages));
        address
    }

    pub fn add_vector(&self, event: &Arc<EventFd>) -> Vector {
        let mut vectors = lock(&self.vectors);
        let index = vectors
            .iter()
            .position(|event| event.strong_count() == 0)
            .unwrap_or_else(|| {
                vectors.push(Weak::new());
                vectors.len() - 1
            });
        vectors[index] = Arc::downgrade(event);
        Vector(index as u32 + 1)
    }
}

pub(super) struct ThisProcess {
    resources: Arc<Resources>,
    copy: KernelCopy,
    shared_pages: SharedPages,
}

fn local_address(at: &Segment) -> Option<usize> {
    (at.memory == MemoryType::HOST).then_some(at.address as usize)
}

fn part(address: usize, len: usize) -> iovec {
    iovec {
        iov_base: std::ptr::with_exposed_provenance_mut(address),
        iov_len: len,
    }
}

impl ThisProcess {
    pub fn new(resources: Arc<Resources>) -> Self {
        let copy = KernelCopy::default();
        Self {
            resources,
            copy,
            shared_pages: SharedPages::default(),
        }
    }

    fn accelerator(&self, at: &Segment) -> Result<&HmemCopier, Fault> {
        (self.resources.accelerator.get())
            .filter(|_| at.memory == MemoryType::ACCELERATOR)
            .ok_or(Fault)
    }

    /// Writes pieces of which some are for an accelerator.
    #[cold]
    fn write_mixed(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        for neighbours in pieces.chunk_by(|(at, _), (next, _)| adjoin(at, next)) {
            match &neighbours[0].0 {
                at if at.memory == MemoryType::HOST => self.write(neighbours)?,
                at => self.accelerator(at)?.write(neighbours)?,
            }
        }
        Ok(())
    }
}

impl Host for ThisProcess {
    fn map(&self, address: u64, _len: usize) -> Option<Window> {
        lock(&self.resources.allocations)
            .get(&address)?
            .upgrade()
            .map(Window::of)
    }

    fn user_memory(&self, at: &Segment) -> Option<UserMemory> {
        // SAFETY: the NIC asks only about segments that the application has posted or registered,
        // and only while they are.
        local_address(at).map(|address| unsafe { UserMemory::new(address, at.length as usize) })
    }

    fn posted_memory(&self, at: &Segment) -> Option<UserMemory> {
        // SAFETY: the application must keep a buffer until its operation completes.
        self.user_memory(at)
            .map(|memory| unsafe { memory.posted() })
    }

    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        let Some(address) = local_address(at) else {
            return self.accelerator(at)?.read(at, into);
        };
        let ours = part(into.as_mut_ptr().expose_provenance(), into.len());
        // SAFETY: `ours` is `into`.
        unsafe { self.copy.read(&[ours], &[part(address, into.len())]) }
    }

    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        let (mut ours, mut theirs) = (
            SmallVec::<[iovec; 72]>::new(),
            SmallVec::<[iovec; 72]>::new(),
        );
        for (at, from) in pieces {
            let Some(address) = local_address(at) else {
                return self.write_mixed(pieces);
            };
            ours.push(part(from.as_ptr().expose_provenance(), from.len()));
            // The kernel pins pages once for each remote part, so neighbours are joined.
            match theirs.last_mut() {
                Some(last) if last.iov_base.addr().wrapping_add(last.iov_len) == address => {
                    last.iov_len += from.len()
                }
                _ => theirs.push(part(address, from.len())),
            }
        }
        if ours.is_empty() {
            Ok(())
        } else {
            // SAFETY: the application registered or posted these segments.
            unsafe { self.copy.write(&ours, &theirs) }
        }
    }

    fn write_posted(&self, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        match local_address(at) {
            None => self.write_mixed(&[(*at, from)]),
            Some(0) => Err(Fault),
            Some(address) => {
                let into = std::ptr::with_exposed_provenance_mut(address);
                // SAFETY: the application posted this buffer, and must keep it until it completes.
                unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), into, from.len()) };
                Ok(())
            }
        }
    }

    fn update_shared(&self, at: &Segment, size: usize, change: ElementUpdate<'_>) -> usize {
        local_address(at).map_or(0, |address| {
            // SAFETY: the application registered this segment.
            unsafe { (self.shared_pages).update((address, at.length as usize), size, change) }
        })
    }

    fn interrupt(&self, vector: Vector) {
        let event = lock(&self.resources.vectors)
            .get((vector.0 as usize).wrapping_sub(1))
            .and_then(Weak::upgrade);
        if let Some(event) = event {
            event.signal();
        }
    }

    /// Nothing more privileged than the process is there to say no.
    fn may_use(&self, _job: JobId) -> bool {
        true
    }
}
