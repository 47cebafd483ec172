//! Copies payloads from host memory into their packets.
//!
//! Each copy is a system call or, from an accelerator, slower still to start. So neighbouring
//! payloads are read as one chunk, and then dealt out.

use uet_regmap::descriptor::{MemoryType, Segment};
use uet_ses::{ContextKey, TransferId, adjoin};

use crate::function::Hosts;

/// The most that is read from an accelerator before any of it is sent.
const CHUNK: usize = 256 * 1024;

/// A place in the transmit buffer, and the host memory that belongs there.
#[derive(Clone, Copy)]
pub(super) struct Hole {
    pub offset: usize,
    pub owner: ContextKey,
    pub at: Segment,
    pub transfer: TransferId,
}

/// Whether bursts should wait for the next, so that their accelerator memory takes one copy.
#[inline]
pub(super) fn wants_more(holes: &[Hole]) -> bool {
    let last = holes.last();
    last.is_some_and(|last| last.at.memory == MemoryType::ACCELERATOR && last.offset < CHUNK)
}

#[derive(Default)]
pub(super) struct Staging {
    /// It never shrinks, so that it is zeroed only once.
    chunk: Vec<u8>,
}

impl Staging {
    /// Returns the holes whose memory could not be read.
    pub fn fill(&mut self, holes: &[Hole], hosts: &Hosts, buffer: &mut [u8]) -> Vec<Hole> {
        let mut unfilled = Vec::new();
        for neighbours in holes.chunk_by(|a, b| a.owner == b.owner && adjoin(&a.at, &b.at)) {
            if neighbours.len() > 1 && self.fill_as_one(neighbours, hosts, buffer) {
                continue;
            }
            unfilled.extend(neighbours.iter().filter(|hole| {
                let place = &mut buffer[hole.offset..][..hole.at.length as usize];
                hosts.read(hole.owner, &hole.at, place).is_err()
            }));
        }
        unfilled
    }

    /// Says whether all could be read.
    fn fill_as_one(&mut self, holes: &[Hole], hosts: &Hosts, buffer: &mut [u8]) -> bool {
        let length = holes.iter().map(|hole| hole.at.length).sum();
        let whole = Segment {
            length,
            ..holes[0].at
        };
        self.chunk.resize(self.chunk.len().max(length as usize), 0);
        let chunk = &mut self.chunk[..length as usize];
        if hosts.read(holes[0].owner, &whole, chunk).is_err() {
            return false;
        }
        for hole in holes {
            let (start, len) = (
                (hole.at.address - whole.address) as usize,
                hole.at.length as usize,
            );
            buffer[hole.offset..][..len].copy_from_slice(&chunk[start..][..len]);
        }
        true
    }
}
