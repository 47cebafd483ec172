//! Finds the host behind a context, for the semantic sublayer.

use slab::Slab;
use uet_pds::Path;
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::ContextId;
use uet_ses::{ContextKey, Fault, MIN_PAYLOAD};

use super::FunctionId;
use super::tokens::Tokens;
use crate::Host;
use crate::landing::Unloader;
use crate::net::Network;
use crate::prefetch::prefetch;

/// How far beyond a packet its buffer is prefetched, for the packets that will follow.
const LOOK_AHEAD: usize = 8192;

pub(crate) struct Hosts {
    unloader: Unloader,
    /// By function.
    pub hosts: Slab<Box<dyn Host>>,
    /// By the slot of a context's key.
    owners: Vec<Option<(FunctionId, ContextId)>>,
    pub tokens: Tokens,
}

impl Hosts {
    pub fn new(unloader: Unloader) -> Self {
        Self {
            unloader,
            hosts: Slab::new(),
            owners: Vec::new(),
            tokens: Tokens::default(),
        }
    }

    pub fn set_owner(&mut self, key: ContextKey, owner: Option<(FunctionId, ContextId)>) {
        self.owners
            .resize(self.owners.len().max(key.slot() + 1), None);
        self.owners[key.slot()] = owner;
    }

    #[inline]
    pub fn owner(&self, key: ContextKey) -> Option<(FunctionId, ContextId)> {
        *self.owners.get(key.slot())?
    }

    #[inline]
    pub fn of_function(&self, function: FunctionId) -> &dyn Host {
        &*self.hosts[function.0]
    }

    #[inline]
    fn of_context(&self, key: ContextKey) -> Result<&dyn Host, Fault> {
        self.owner(key)
            .map(|(function, _)| self.of_function(function))
            .ok_or(Fault)
    }

    #[inline]
    pub fn local_address(&self, owner: ContextKey, at: &Segment) -> Option<usize> {
        self.of_context(owner).ok()?.local_address(at)
    }

    pub fn read(&self, owner: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        if at.memory != MemoryType::IMPORTED {
            return self.of_context(owner)?.read(at, into);
        }
        let (exporter, mut pieces) = self.tokens.resolve(owner, at, false)?;
        let host = self.of_context(exporter)?;
        pieces.try_for_each(|(at, start)| host.read(&at, &mut into[start..][..at.length as usize]))
    }

    /// Nobody has promised to keep imported memory, so it is written as a region is.
    fn write(&self, owner: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        if at.memory != MemoryType::IMPORTED {
            return self.of_context(owner)?.write(&[(*at, from)]);
        }
        let (exporter, mut pieces) = self.tokens.resolve(owner, at, true)?;
        let host = self.of_context(exporter)?;
        pieces.try_for_each(|(at, start)| host.write(&[(at, &from[start..][..at.length as usize])]))
    }
}

/// The world as the semantic sublayer sees it.
pub(crate) struct Surroundings<'a> {
    pub hosts: &'a Hosts,
    pub network: &'a mut Network,
}

impl uet_ses::Host for Surroundings<'_> {
    fn read(&mut self, owner: ContextKey, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        self.hosts.read(owner, at, into)
    }

    #[inline]
    fn write_posted(&mut self, owner: ContextKey, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        if at.memory == MemoryType::IMPORTED {
            return self.hosts.write(owner, at, from);
        }
        let host = self.hosts.of_context(owner)?;
        if from.len() >= MIN_PAYLOAD.into()
            && let Some(address) = host.local_address(at)
        {
            prefetch(address.wrapping_add(LOOK_AHEAD), from.len());
        }
        host.write_posted(at, from)
    }

    fn write_region(
        &mut self,
        owner: ContextKey,
        pieces: &[(Segment, &[u8])],
    ) -> Result<(), Fault> {
        if (pieces.iter()).any(|(at, _)| at.memory == MemoryType::IMPORTED) {
            return (pieces.iter()).try_for_each(|(at, from)| self.hosts.write(owner, at, from));
        }
        let host = self.hosts.of_context(owner)?;
        let local = pieces
            .iter()
            .map(|(at, from)| (host.local_address(at), *from));
        (self.hosts.unloader)
            .copy(local, self.network)
            .unwrap_or_else(|| host.write(pieces))
    }

    fn payload_size(&mut self, path: &Path) -> Option<u16> {
        self.network.payload_size(path.remote)
    }
}
