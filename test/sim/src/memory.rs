//! The memory of all simulated hosts. It notes every access, and panics at a forbidden one.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use uet_regmap::descriptor::Segment;
use uet_softnic::Fault;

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
    /// An access to any of these bytes fails.
    pub unmapped: Option<Range<usize>>,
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
}

/// The one [`Memory`] of a run. It must not be locked while a NIC runs.
#[derive(Clone)]
pub struct SharedMemory(Arc<Mutex<Memory>>);

impl Default for SharedMemory {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Memory {
            buffers: vec![Buffer::default()],
            clock: Tick::default(),
        })))
    }
}

impl SharedMemory {
    pub fn lock(&self) -> MutexGuard<'_, Memory> {
        self.0.try_lock().expect("a run has one thread")
    }
}

fn range_of(at: &Segment) -> Range<usize> {
    let start = at.address as u32 as usize;
    start..start + at.length as usize
}

impl Memory {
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

    fn is_unmapped(&self, at: &Segment) -> bool {
        let (bytes, unmapped) = (range_of(at), self[BufferId::of(at)].unmapped.as_ref());
        unmapped.is_some_and(|gap| gap.start < bytes.end && bytes.start < gap.end)
    }

    fn access(&mut self, at: &Segment) -> Result<&mut [u8], Fault> {
        let (id, now, is_unmapped) = (BufferId::of(at), self.tick(), self.is_unmapped(at));
        let buffer = &mut self[id];
        assert!(
            !buffer.released,
            "{id:?} was touched after the application got it back"
        );
        buffer.first_access.get_or_insert(now);
        if is_unmapped {
            return Err(Fault);
        }
        Ok(&mut buffer.bytes[range_of(at)])
    }

    pub fn read(&mut self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        if BufferId::of(at) != BufferId::BLANK {
            into.copy_from_slice(self.access(at)?);
        }
        Ok(())
    }

    /// All or nothing, so that the retry after a fault does not look like a second delivery.
    pub fn write(&mut self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        if let Some((at, _)) = pieces.iter().find(|(at, _)| self.is_unmapped(at)) {
            self.access(at)?;
        }
        for (at, from) in pieces {
            let id = BufferId::of(at);
            if id != BufferId::BLANK {
                self.access(at)?.copy_from_slice(from);
                self[id].last_write = Some(self.clock);
                self[id].written += from.len();
            }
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
