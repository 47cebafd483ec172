//! The memory of all simulated hosts. It notes every access, and panics at a forbidden one.

use std::ops::Range;

use uet_pds::Path;
use uet_regmap::descriptor::Segment;
use uet_ses::{ContextKey, Fault, HostAccess};

use crate::nic::host_of;

/// A buffer's number is the upper half of its device addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(u32);

impl BufferId {
    /// Has any length and no contents, for runs that only measure time.
    pub const BLANK: Self = Self(0);

    pub fn segment(self, range: Range<usize>) -> Segment {
        Segment {
            address: u64::from(self.0) << 32 | range.start as u64,
            length: range.len() as u64,
            ..Segment::default()
        }
    }

    pub fn of(segment: &Segment) -> Self {
        Self((segment.address >> 32) as u32)
    }
}

/// Orders all accesses and events of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

#[derive(Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    /// Accesses fail.
    pub unmapped: bool,
    /// The application has it back, so an access is a fault of the NIC.
    pub released: bool,
    /// Bytes written, counting repeats.
    pub written: usize,
    pub first_access: Option<Tick>,
    pub last_write: Option<Tick>,
}

pub struct Memory {
    buffers: Vec<Buffer>,
    clock: Tick,
    /// The packet payload on the route to each host.
    payload_sizes: Vec<u16>,
}

impl Memory {
    pub fn new(payload_sizes: Vec<u16>) -> Self {
        Self {
            buffers: vec![Buffer::default()],
            clock: Tick::default(),
            payload_sizes,
        }
    }

    pub fn add(&mut self, bytes: Vec<u8>) -> BufferId {
        self.buffers.push(Buffer {
            bytes,
            ..Buffer::default()
        });
        BufferId(self.buffers.len() as u32 - 1)
    }

    pub fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    pub fn access(&mut self, at: &Segment) -> Result<&mut [u8], Fault> {
        let (id, now) = (BufferId::of(at), self.tick());
        let buffer = &mut self[id];
        assert!(
            !buffer.released,
            "{id:?} was touched after the application got it back"
        );
        buffer.first_access.get_or_insert(now);
        if buffer.unmapped {
            return Err(Fault);
        }
        Ok(&mut buffer.bytes[at.address as u32 as usize..][..at.length as usize])
    }

    fn write(&mut self, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        let id = BufferId::of(at);
        if id != BufferId::BLANK {
            self.access(at)?.copy_from_slice(from);
            self[id].last_write = Some(self.clock);
            self[id].written += from.len();
        }
        Ok(())
    }
}

impl std::ops::Index<BufferId> for Memory {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }
}

impl std::ops::IndexMut<BufferId> for Memory {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.0 as usize]
    }
}

impl HostAccess for Memory {
    fn read(&mut self, _: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        self.access(at).map(|bytes| into.copy_from_slice(bytes))
    }

    fn write_posted(&mut self, _: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        self.write(at, from)
    }

    /// All or nothing, so that the retry after a fault does not look like a second delivery.
    fn write_region(&mut self, _: ContextKey, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        if pieces.iter().any(|(at, _)| self[BufferId::of(at)].unmapped) {
            return Err(Fault);
        }
        pieces
            .iter()
            .try_for_each(|(at, from)| self.write(at, from))
    }

    fn payload_size(&mut self, path: &Path) -> Option<u16> {
        self.payload_sizes.get(host_of(path.remote)).copied()
    }
}
