//! What one client holds, and the NIC's view of that client.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use uet_regmap::PAGE_SIZE;
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::{JobId, Vector};
use uet_softnic::{Fault, Host, adjoin};
use uet_sys::EventFd;
use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, Window, sealed_file};

use super::accelerator::Accelerator;
use super::events::Interrupter;
use super::grants::{self, Right};
use super::memory::Copier;
use super::quota::{Charge, Quota};
use crate::shared::protocol::STAGE_ADDRESS;
use crate::shared::stage::{self, Stage};
use crate::threads::lock;

/// Enough for every completion queue and counter that a context can have.
const MAX_VECTORS: u32 = 8192;

/// Device addresses of allocations lie above any virtual address, and as far apart as the most
/// queue memory that a client can have.
const FIRST_ALLOCATION: u64 = 0x5545 << 48;
const ALLOCATION_STRIDE: u64 = 1 << 32;

/// A ring or table. It counts against its client until the NIC too has let go of it.
struct Allocation {
    pages: Pages,
    _charges: [Charge; 2],
}

/// The client's thread changes these, and makes no system call while it holds a lock on one.
pub struct Holdings {
    /// By device address, which means nothing for any other client.
    allocations: Mutex<HashMap<u64, Arc<Allocation>>>,
    vectors: Mutex<HashMap<Vector, (Arc<EventFd>, Charge)>>,
    pub rights: Mutex<Vec<Right>>,
    queue_bytes: Arc<Quota>,
    handles: Arc<Quota>,
}

fn not_held() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "this client holds no such thing")
}

impl Holdings {
    pub fn new(queue_bytes: usize, handles: Arc<Quota>) -> Self {
        let unit = "bytes of queue memory for each client (--max-queue-memory)";
        Self {
            allocations: Mutex::default(),
            vectors: Mutex::default(),
            rights: Mutex::default(),
            queue_bytes: Quota::new(queue_bytes, unit),
            handles,
        }
    }

    /// Returns a device address, and the memory file behind it.
    pub fn allocate(&self, len: u64) -> io::Result<(u64, PrivateFd)> {
        let len = (len.max(1) as usize).checked_next_multiple_of(PAGE_SIZE);
        let len = len.unwrap_or(usize::MAX);
        let _charges = [self.queue_bytes.charge(len)?, self.handles.charge(1)?];
        let file = sealed_file(c"uet-ring", len)?;
        let pages = Pages::of_sealed_file(file.as_fd(), len)?;
        let mut allocations = lock(&self.allocations);
        // Until something has been freed, the first try is free.
        let mut address = FIRST_ALLOCATION + allocations.len() as u64 * ALLOCATION_STRIDE;
        while allocations.contains_key(&address) {
            address += ALLOCATION_STRIDE;
        }
        allocations.insert(address, Arc::new(Allocation { pages, _charges }));
        Ok((address, file))
    }

    pub fn free(&self, address: u64) -> io::Result<()> {
        let allocation = lock(&self.allocations).remove(&address);
        allocation.map(drop).ok_or_else(not_held)
    }

    pub fn open_vector(&self) -> io::Result<(Vector, Arc<EventFd>)> {
        let (charge, event) = (self.handles.charge(1)?, Arc::new(EventFd::new()?));
        let mut vectors = lock(&self.vectors);
        let Some(vector) = (vectors.len() as u32 + 1..=MAX_VECTORS)
            .chain(1..=MAX_VECTORS)
            .map(Vector)
            .find(|vector| !vectors.contains_key(vector))
        else {
            let message = format!("uet-nicd allows {MAX_VECTORS} wait objects for each client");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, message));
        };
        vectors.insert(vector, (Arc::clone(&event), charge));
        Ok((vector, event))
    }

    pub fn close_vector(&self, vector: Vector) -> io::Result<()> {
        let event = lock(&self.vectors).remove(&vector);
        event.map(drop).ok_or_else(not_held)
    }
}

pub struct ClientHost {
    pub holdings: Arc<Holdings>,
    pub memory: Copier,
    /// None without `--accelerators`.
    pub accelerator: Option<Accelerator>,
    pub registers: Window,
    pub interrupter: Arc<Interrupter>,
}

fn host_address(at: &Segment) -> Result<u64, Fault> {
    (at.memory == MemoryType::HOST)
        .then_some(at.address)
        .ok_or(Fault)
}

impl ClientHost {
    /// The allocation that holds `len` bytes at `address`, and their offset in it.
    #[cold]
    fn allocation_at(&self, address: u64, len: usize) -> Result<(Window, usize), Fault> {
        let offset = address % ALLOCATION_STRIDE;
        let window = self.map(address - offset, len).ok_or(Fault)?;
        (offset as usize + len <= window.size())
            .then_some((window, offset as usize))
            .ok_or(Fault)
    }

    fn accelerator(&self) -> Result<&Accelerator, Fault> {
        self.accelerator.as_ref().ok_or(Fault)
    }

    fn stage(&self) -> Result<Stage, Fault> {
        let address = (self.registers.double_word(STAGE_ADDRESS)).load(Ordering::Acquire);
        (self.map(address, stage::SIZE).and_then(Stage::new)).ok_or(Fault)
    }

    fn write_host(&self, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        match host_address(at)? {
            address @ ..FIRST_ALLOCATION => self.memory.write(address, from),
            address => (self.allocation_at(address, from.len()))
                .map(|(window, offset)| window.copy_in(offset, from)),
        }
    }
}

impl Host for ClientHost {
    fn map(&self, address: u64, _len: usize) -> Option<Window> {
        let allocation = Arc::clone(lock(&self.holdings.allocations).get(&address)?);
        let (base, len) = (allocation.pages.base(), allocation.pages.size());
        // SAFETY: a mapping starts on a page, its file is sealed, and the allocation keeps it.
        Some(unsafe { Window::new(base, len, allocation) })
    }

    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        if at.memory == MemoryType::ACCELERATOR {
            return self.accelerator()?.read(&self.stage()?, at, into);
        }
        match host_address(at)? {
            address @ ..FIRST_ALLOCATION => self.memory.read(address, into),
            address => (self.allocation_at(address, into.len()))
                .map(|(window, offset)| window.copy_out(offset, into)),
        }
    }

    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        let mut runs = pieces.chunk_by(|(at, _), (next, _)| adjoin(at, next));
        runs.try_for_each(|run| match run[0].0.memory {
            MemoryType::ACCELERATOR => self.accelerator()?.write(&self.stage()?, run),
            _ => (run.iter()).try_for_each(|(at, from)| self.write_host(at, from)),
        })
    }

    fn interrupt(&self, vector: Vector) {
        if let Some((event, _)) = lock(&self.holdings.vectors).get(&vector) {
            self.interrupter.signal(event.as_fd());
        }
    }

    fn may_use(&self, job: JobId) -> bool {
        grants::permits(&lock(&self.holdings.rights), job)
    }
}
