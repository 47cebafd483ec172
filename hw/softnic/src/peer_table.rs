//! A NIC's peers, in memory that a tool can read even while the NIC's process is stopped.
//!
//! The NIC writes a record for each thing that it holds, and leaves it to the reader to group them
//! by peer. So writing allocates nothing.

use std::sync::atomic::{Ordering, fence};

use uet_regmap::address::EndpointAddress;
use uet_regmap::status::Status;
use uet_sys::shared_memory::Window;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAX_RECORDS: usize = 16_384;
/// The first word is odd while the table is being written.
const SUMMARY: usize = 8;
const RECORDS: usize = SUMMARY + size_of::<Summary>();

/// What holds for the whole NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Summary {
    /// Only its IP address is set.
    pub own: EndpointAddress,
    pub posted: u64,
    pub unexpected: u64,
    pub unexpected_bytes: u64,
    pub records: u32,
    /// Records for which the table had no room.
    pub omitted: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct RecordFlags(u16);

bitflags::bitflags! {
    impl RecordFlags: u16 {
        /// The record is that of an open PDC.
        const CONNECTION = 1 << 0;
        const ANSWERED = 1 << 1;
        /// The peer owes an answer.
        const AWAITED = 1 << 2;
        /// The peer has turned packets back for lack of room.
        const HELD_BACK = 1 << 3;
        const SHARED_MEMORY = 1 << 4;
    }
}

/// A PDC, or the operations of one endpoint for one peer, or a peer that was given up. Times are
/// those of the link's clock, in nanoseconds, and fields that do not apply are 0.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    pub peer: EndpointAddress,
    /// The peer's last packet or, without ANSWERED, the first that was sent to it.
    pub heard_at: u64,
    pub given_up_at: u64,
    pub round_trip: u64,
    pub resends: u64,
    pub window: u32,
    pub pending: u32,
    /// Why it was given up.
    pub status: Status,
    pub flags: RecordFlags,
    /// Those in use, the way between the home ports aside.
    pub rails: u32,
}

pub struct PeerTable(Window);

impl PeerTable {
    /// The name of its memory file, which changes with the format.
    pub const FILE_NAME: &std::ffi::CStr = c"uet-peers-1";
    /// Only the pages in use cost memory.
    pub const SIZE: usize = RECORDS + MAX_RECORDS * size_of::<Record>();

    /// `memory` has [`Self::SIZE`] bytes.
    pub fn new(memory: Window) -> Self {
        Self(memory)
    }

    pub(crate) fn write(&self, mut summary: Summary, mut records: impl Iterator<Item = Record>) {
        let sequence = self.0.word(0);
        sequence.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::Release);
        for (index, record) in records.by_ref().take(MAX_RECORDS).enumerate() {
            (self.0).copy_in(RECORDS + index * size_of::<Record>(), record.as_bytes());
            summary.records += 1;
        }
        summary.omitted = records.count() as u32;
        self.0.copy_in(SUMMARY, summary.as_bytes());
        sequence.fetch_add(1, Ordering::Release);
    }

    /// None if the NIC was writing meanwhile.
    pub fn read(&self) -> Option<(Summary, Vec<Record>)> {
        let before = self.0.word(0).load(Ordering::Acquire);
        let summary: Summary = self.0.read(SUMMARY);
        let records = (0..MAX_RECORDS.min(summary.records as usize))
            .map(|index| self.0.read(RECORDS + index * size_of::<Record>()))
            .collect();
        fence(Ordering::Acquire);
        (before.is_multiple_of(2) && self.0.word(0).load(Ordering::Relaxed) == before)
            .then_some((summary, records))
    }
}
