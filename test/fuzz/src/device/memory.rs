//! The host behind a function: some pages for rings, and a stretch of data.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use uet_link::Interface;
use uet_regmap::address::{
    AvEntry, AvFlags, EndpointAddress, MAX_BLOCKS, STANDARD_PORT, block_size,
};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::{JobId, Vector};
use uet_sim::driver::{Dma, Driver};
use uet_sim::host::FEATURES;
use uet_softnic::{Fault, FunctionConfig, Host, Limits, Nic};
use uet_sys::shared_memory::Window;
use zerocopy::{FromZeros, IntoBytes};

/// The device address of the data, and its size.
pub const DATA: u64 = 1 << 40;
pub const DATA_SIZE: usize = 1 << 18;
/// The device address at which an address vector's block is found.
pub const AV_BLOCK: u64 = 1 << 41;
/// The PIDonFEP and index of each entry in such a block.
pub const PEERS: [(u16, u16); 7] = [(0, 0), (0, 1), (0, 2), (0, 0), (0, 99), (1, 0), (2, 0)];

/// The NIC's own address, which is the only one that an address vector ever holds.
pub const FEP: SocketAddr = SocketAddr::new(Interface::LOOPBACK.ip, STANDARD_PORT);
pub const CONTEXTS: u32 = 3;

pub struct Memory {
    job: JobId,
    pub dma: Arc<Dma>,
    pub data: Mutex<Vec<u8>>,
}

impl Memory {
    pub fn new(job: JobId) -> Arc<Self> {
        Arc::new(Self {
            job,
            dma: Arc::default(),
            data: Mutex::new(vec![0; DATA_SIZE]),
        })
    }

    /// Gives the NIC a function with this memory.
    pub fn attach(self: &Arc<Self>, nic: &mut Nic, sets_keys: bool) -> Driver {
        let config = FunctionConfig {
            default_job: self.job,
            max_contexts: CONTEXTS,
            sets_keys,
            // Small enough to be reached.
            limits: Limits {
                eager_size: 32_768,
                pdcs: 64,
                endpoints: 4,
                cqs: 4,
                counters: 4,
                regions: 8,
                unexpected_bytes: 1 << 16,
                operations: 32,
            },
            ..FunctionConfig::default()
        };
        let process = Box::new(Process(self.clone()));
        Driver::attach(nic, self.dma.clone(), process, config)
    }

    /// Each block is a copy of its own, so that no garbage can become an address to send to.
    fn av_block(&self, len: usize) -> Window {
        let block = Window::of(self.dma.new_pages(len));
        for (position, (pid, index)) in PEERS.into_iter().enumerate() {
            let mut flags = AvFlags::VALID | FEATURES[(position + 2) % FEATURES.len()];
            flags.set(AvFlags::ABSOLUTE, position == 3);
            let entry = AvEntry {
                address: EndpointAddress::new(FEP, pid, index),
                job: JobId::UNSPECIFIED,
                flags,
                ..AvEntry::new_zeroed()
            };
            block.copy_in(position * size_of::<AvEntry>(), entry.as_bytes());
        }
        block
    }
}

fn range_of(at: &Segment, len: usize) -> Result<Range<usize>, Fault> {
    assert_eq!(at.length, len as u64);
    let start = at.address.checked_sub(DATA).ok_or(Fault)? as usize;
    let inside = start <= DATA_SIZE && len <= DATA_SIZE - start && at.memory == MemoryType::HOST;
    inside.then(|| start..start + len).ok_or(Fault)
}

struct Process(Arc<Memory>);

impl Host for Process {
    fn map(&self, address: u64, len: usize) -> Option<Window> {
        if (0..MAX_BLOCKS).any(|block| block_size(block) == len) {
            return (address == AV_BLOCK).then(|| self.0.av_block(len));
        }
        self.0.dma.window(address)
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
