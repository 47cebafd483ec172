//! The host behind a function: some pages for rings, and a stretch of data.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use uet_regmap::address::{AvEntry, AvFlags, EndpointAddress, MAX_BLOCKS, block_size};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::{JobId, Vector};
use uet_softnic::{Fault, Host};
use uet_sys::shared_memory::{Pages, Window};
use zerocopy::{FromZeros, IntoBytes};

/// The device address of the data, and its size.
pub const DATA: u64 = 1 << 40;
pub const DATA_SIZE: usize = 1 << 18;
/// The device address at which an address vector's block is found.
pub const AV_BLOCK: u64 = 1 << 41;
/// The PIDonFEP and index of each entry in such a block.
pub const PEERS: [(u16, u16); 7] = [(0, 0), (0, 1), (0, 2), (0, 0), (0, 99), (1, 0), (2, 0)];

const ALLOCATION_SIZE: usize = 1 << 16;

pub struct Memory {
    pub job: JobId,
    /// The NIC's own address, which is the only one that an address vector ever holds.
    pub fep: OnceLock<SocketAddr>,
    pub data: Mutex<Vec<u8>>,
    /// None once the device may no longer map it anew.
    allocations: Mutex<Vec<Option<Arc<Pages>>>>,
    /// All that was ever handed out.
    pages: Mutex<Vec<Arc<Pages>>>,
}

impl Memory {
    pub fn new(job: JobId) -> Arc<Self> {
        Arc::new(Self {
            job,
            fep: OnceLock::new(),
            data: Mutex::new(vec![0; DATA_SIZE]),
            allocations: Mutex::default(),
            pages: Mutex::default(),
        })
    }

    pub fn new_pages(&self, len: usize) -> Arc<Pages> {
        let pages = Arc::new(Pages::anonymous(len).unwrap());
        self.pages.lock().unwrap().push(pages.clone());
        pages
    }

    /// Returns the device address.
    pub fn allocate(&self) -> u64 {
        let mut allocations = self.allocations.lock().unwrap();
        allocations.push(Some(self.new_pages(ALLOCATION_SIZE)));
        (allocations.len() * ALLOCATION_SIZE) as u64
    }

    pub fn window(&self, address: u64) -> Option<Window> {
        let address = Some(address as usize).filter(|a| a.is_multiple_of(ALLOCATION_SIZE))?;
        let allocations = self.allocations.lock().unwrap();
        let pages = allocations.get((address / ALLOCATION_SIZE).checked_sub(1)?)?;
        pages.clone().map(Window::of)
    }

    /// Keeps later commands from naming what has been allocated so far.
    pub fn seal(&self) {
        self.allocations.lock().unwrap().fill(None);
    }

    /// Whether anything else still holds a window.
    pub fn is_mapped(&self) -> bool {
        self.seal();
        let pages = self.pages.lock().unwrap();
        pages.iter().any(|pages| Arc::strong_count(pages) > 1)
    }

    /// Each block is a copy of its own, so that no garbage can become an address to send to.
    fn av_block(&self, len: usize) -> Option<Window> {
        let (fep, block) = (*self.fep.get()?, Window::of(self.new_pages(len)));
        for (position, (pid, index)) in PEERS.into_iter().enumerate() {
            let mut flags = AvFlags::VALID;
            flags.set(AvFlags::ABSOLUTE, position == 3);
            let entry = AvEntry {
                address: EndpointAddress::new(fep, pid, index),
                job: JobId::UNSPECIFIED,
                flags,
                ..AvEntry::new_zeroed()
            };
            block.copy_in(position * size_of::<AvEntry>(), entry.as_bytes());
        }
        Some(block)
    }
}

fn range_of(at: &Segment, len: usize) -> Result<Range<usize>, Fault> {
    assert_eq!(at.length, len as u64);
    let start = at.address.checked_sub(DATA).ok_or(Fault)? as usize;
    let inside = start <= DATA_SIZE && len <= DATA_SIZE - start && at.memory == MemoryType::HOST;
    inside.then(|| start..start + len).ok_or(Fault)
}

pub struct Process(pub Arc<Memory>);

impl Host for Process {
    fn map(&self, address: u64, len: usize) -> Option<Window> {
        if (0..MAX_BLOCKS).any(|block| block_size(block) == len) {
            return self.0.av_block(len).filter(|_| address == AV_BLOCK);
        }
        self.0.window(address)
    }

    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        into.copy_from_slice(&self.0.data.lock().unwrap()[range_of(at, into.len())?]);
        Ok(())
    }

    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        for (at, from) in pieces {
            self.0.data.lock().unwrap()[range_of(at, from.len())?].copy_from_slice(from);
        }
        Ok(())
    }

    fn interrupt(&self, _vector: Vector) {}

    fn may_use(&self, job: JobId) -> bool {
        job == self.0.job
    }
}
