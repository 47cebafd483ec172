//! Writes to an accelerator, gathered into chunks, since each copy to one is slow to start.
//!
//! A transfer's bytes may wait here between its packets. It must be [flushed](Gather::flush)
//! before it is reported or its last packet acknowledged, or else [forgotten](Gather::forget).

use uet_pds::Path;
use uet_regmap::descriptor::{MemoryType, Segment};

use crate::{ContextKey, ElementUpdate, Fault, HostAccess, adjoin};

/// A chunk is copied once it has this many bytes.
const CHUNK: usize = 256 * 1024;
/// Any further transfers are copied packet by packet.
const MAX_TRANSFERS: usize = 16;

struct Chunk<K> {
    transfer: K,
    owner: ContextKey,
    /// As long as `bytes`.
    to: Segment,
    bytes: Vec<u8>,
    /// The outcome of the transfer's copies so far.
    outcome: Result<(), Fault>,
}

impl<K> Chunk<K> {
    fn add(&mut self, host: &mut impl HostAccess, at: &Segment, from: &[u8]) {
        if !adjoin(&self.to, at) {
            self.copy(host);
            self.to = Segment { length: 0, ..*at };
        }
        self.bytes.extend_from_slice(from);
        self.to.length += at.length;
        if self.bytes.len() >= CHUNK {
            self.copy(host);
        }
    }

    fn copy(&mut self, host: &mut impl HostAccess) {
        if !self.bytes.is_empty() {
            let copied = host.write_posted(self.owner, &self.to, &self.bytes);
            self.outcome = self.outcome.and(copied);
            self.bytes.clear();
            self.to.length = 0;
        }
    }
}

pub(crate) struct Gather<K> {
    chunks: Vec<Chunk<K>>,
    spare: Vec<Vec<u8>>,
}

impl<K> Default for Gather<K> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            spare: Vec::new(),
        }
    }
}

impl<K: Copy + PartialEq> Gather<K> {
    /// `host`, with its writes to posted accelerator memory held back for `transfer`.
    #[inline]
    pub fn before<'a, H>(&'a mut self, host: &'a mut H, transfer: K) -> Gathering<'a, K, H> {
        Gathering {
            gather: self,
            host,
            transfer,
        }
    }

    /// Copies what is left of a transfer, and says whether all of it has been placed.
    #[inline]
    pub fn flush(&mut self, host: &mut impl HostAccess, transfer: K) -> Result<(), Fault> {
        let Some(position) = self.position(transfer) else {
            return Ok(());
        };
        self.chunks[position].copy(host);
        self.remove(position)
    }

    pub fn forget(&mut self, transfer: K) {
        if let Some(position) = self.position(transfer) {
            let _ = self.remove(position);
        }
    }

    fn remove(&mut self, position: usize) -> Result<(), Fault> {
        let mut chunk = self.chunks.swap_remove(position);
        chunk.bytes.clear();
        self.spare.push(chunk.bytes);
        chunk.outcome
    }

    fn position(&self, transfer: K) -> Option<usize> {
        self.chunks
            .iter()
            .position(|chunk| chunk.transfer == transfer)
    }

    fn chunk(&mut self, transfer: K, owner: ContextKey, at: &Segment) -> Option<&mut Chunk<K>> {
        let position = self.position(transfer).unwrap_or(self.chunks.len());
        if position == self.chunks.len() && position < MAX_TRANSFERS {
            self.chunks.push(Chunk {
                transfer,
                owner,
                to: Segment { length: 0, ..*at },
                bytes: self.spare.pop().unwrap_or_default(),
                outcome: Ok(()),
            });
        }
        self.chunks.get_mut(position)
    }
}

pub(crate) struct Gathering<'a, K, H> {
    gather: &'a mut Gather<K>,
    host: &'a mut H,
    transfer: K,
}

impl<K: Copy + PartialEq, H: HostAccess> HostAccess for Gathering<'_, K, H> {
    #[inline(always)]
    fn write_posted(&mut self, owner: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        if at.memory == MemoryType::ACCELERATOR
            && let Some(chunk) = self.gather.chunk(self.transfer, owner, at)
        {
            chunk.add(self.host, at, from);
            return Ok(());
        }
        self.host.write_posted(owner, at, from)
    }

    fn read(&mut self, owner: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        self.host.read(owner, at, into)
    }

    fn write_region(
        &mut self,
        owner: ContextKey,
        pieces: &[(Segment, &[u8])],
    ) -> Result<(), Fault> {
        self.host.write_region(owner, pieces)
    }

    fn update_shared(
        &mut self,
        owner: ContextKey,
        at: &Segment,
        size: usize,
        change: ElementUpdate<'_>,
    ) -> usize {
        self.host.update_shared(owner, at, size, change)
    }

    fn payload_size(&mut self, path: &Path) -> Option<u16> {
        self.host.payload_size(path)
    }

    fn lossless_window(&mut self, path: &Path) -> Option<u32> {
        self.host.lossless_window(path)
    }

    fn is_standard(&self, path: &Path) -> bool {
        self.host.is_standard(path)
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        self.host.is_stopped(path)
    }

    fn unheard(&mut self, path: &Path) {
        self.host.unheard(path);
    }
}
