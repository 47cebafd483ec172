//! Finds the host behind a context, for the semantic sublayer.

use slab::Slab;
use uet_link::{Link, PacketBuffer, Path};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::ContextId;
use uet_ses::{ContextKey, ElementUpdate, Fault, MIN_PAYLOAD};
use uet_sys::UserMemory;

use super::FunctionId;
use super::tokens::Tokens;
use crate::{Host, WireOptions, payload_for};

/// How far beyond a packet its buffer is prefetched, for the packets that will follow.
const LOOK_AHEAD: usize = 8192;

#[derive(Default)]
pub(crate) struct Hosts {
    /// By function.
    pub hosts: Slab<Box<dyn Host>>,
    /// By the slot of a context's key.
    owners: Vec<Option<(FunctionId, ContextId)>>,
    pub tokens: Tokens,
    /// What takes room beside a payload.
    pub wire: WireOptions,
}

impl Hosts {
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
    pub fn user_memory(
        &self,
        owner: ContextKey,
        at: &Segment,
        is_posted: bool,
    ) -> Option<UserMemory> {
        let host = self.of_context(owner).ok()?;
        match is_posted {
            true => host.posted_memory(at),
            false => host.user_memory(at),
        }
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

/// The hosts' memory and the link's routes, for one call into the semantic sublayer.
pub(crate) struct SesHost<'a> {
    hosts: &'a Hosts,
    pub link: &'a mut dyn Link,
    /// Where the packets lie that are being received, if any.
    rx_buffer: Option<&'a PacketBuffer>,
}

impl<'a> SesHost<'a> {
    #[inline]
    pub fn new(hosts: &'a Hosts, link: &'a mut dyn Link) -> Self {
        Self {
            hosts,
            link,
            rx_buffer: None,
        }
    }

    #[inline]
    pub fn receiving_from<'b>(&'b mut self, buffer: &'b PacketBuffer) -> SesHost<'b> {
        SesHost {
            rx_buffer: Some(buffer),
            ..SesHost::new(self.hosts, self.link)
        }
    }
}

impl uet_ses::HostAccess for SesHost<'_> {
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
            && let Some(memory) = host.user_memory(at)
        {
            memory.prefetch(LOOK_AHEAD);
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
            .map(|(at, from)| (host.user_memory(at), *from));
        match self.rx_buffer.and_then(|buffer| buffer.scatter(local)) {
            Some(outcome) => outcome.or(Err(Fault)),
            None => host.write(pieces),
        }
    }

    fn update_shared(
        &mut self,
        owner: ContextKey,
        at: &Segment,
        size: usize,
        change: ElementUpdate<'_>,
    ) -> usize {
        (self.hosts.of_context(owner)).map_or(0, |host| host.update_shared(at, size, change))
    }

    fn payload_size(&mut self, path: &Path) -> Option<u16> {
        (self.link.mtu_toward(path.remote)).map(|mtu| payload_for(mtu, &self.hosts.wire))
    }

    fn lossless_window(&mut self, path: &Path) -> Option<u32> {
        self.link.lossless_window(path)
    }

    fn is_standard(&self, path: &Path) -> bool {
        self.link.is_standard(path)
    }

    fn is_stopped(&mut self, path: &Path) -> bool {
        self.link.is_stopped(path)
    }

    fn unheard(&mut self, path: &Path) {
        self.link.stop_using_ecn(path.remote.ip());
    }
}
