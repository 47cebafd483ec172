//! What both sides know of the serving side's endpoints, regions and memory.

use std::ops::Range;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    AiBase,
    AiFull,
    Hpc,
}

impl Profile {
    pub const ALL: [Self; 3] = [Self::AiBase, Self::AiFull, Self::Hpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::AiBase => "AI Base",
            Self::AiFull => "AI Full",
            Self::Hpc => "HPC",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    /// It has both of the device's jobs.
    Relative,
    /// It takes messages of any job.
    Absolute,
    /// Absolute, for messages of the first job alone.
    Private,
    /// Relative, with every order that the device offers.
    Ordered,
    Datagram,
}

impl Endpoint {
    pub const ALL: [Self; 5] = [
        Self::Relative,
        Self::Absolute,
        Self::Private,
        Self::Ordered,
        Self::Datagram,
    ];

    pub fn is_absolute(self) -> bool {
        matches!(self, Self::Absolute | Self::Private)
    }
}

/// The keys of the regions that the relative and the absolute endpoint have.
pub mod key {
    /// All 48 bits of the RKEY count.
    pub const OPEN: u64 = 0x8123_4567_89AB;
    /// No region has it.
    pub const UNKNOWN: u64 = 1;
    pub const READ_ONLY: u64 = 2;
    pub const WRITE_ONLY: u64 = 3;
    /// The others admit any job that reaches the endpoint.
    pub const FIRST_JOB_ONLY: u64 = 4;
    pub const IDEMPOTENT_SAFE: u64 = 1 << 63 | 5;
    /// Only the relative endpoint has it.
    pub const OPTIMIZED: u64 = 1 << 62 | 0x6C6;
}

/// The largest payload of a packet.
pub const MAX_PAYLOAD: usize = 8192;
/// What every region covers. A page on each side catches an access that strays.
pub const REGION: Range<usize> = 4096..4096 + 4 * MAX_PAYLOAD;
/// Where receives and the device's own transfers have their buffers.
pub const BUFFERS: Range<usize> = REGION.end + 4096..REGION.end + 4096 + 6 * MAX_PAYLOAD;
pub const MEMORY_SIZE: usize = BUFFERS.end;

/// What the memory holds when a case begins. The period is prime, so a wrong offset shows.
pub fn initial(range: Range<usize>) -> Vec<u8> {
    range.map(|offset| (offset % 251) as u8).collect()
}
