//! An address vector: a table in host memory that posting threads and the device read with no lock.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::{Arc, Mutex, OnceLock};

use uet_regmap::address::{self, AvEntry, AvFlags, AvRef, EndpointAddress, MAX_BLOCKS, Pause};
use uet_regmap::admin::{CreateAv, ExtendAv};
use uet_regmap::ids::{AvId, JobId};

use crate::barrier;
use crate::bus::{DmaMemory, Mapping};
use crate::context::Context;
use crate::device::lock;
use crate::error::{Error, Result};
use crate::object::{Backing, Object};

const ADDRESS: usize = offset_of!(AvEntry, address);
const JOB: usize = offset_of!(AvEntry, job);
const GENERATION: usize = offset_of!(AvEntry, generation);
const FLAGS: usize = offset_of!(AvEntry, flags);
const PAUSE: usize = offset_of!(AvEntry, pause);

/// What an entry says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub address: EndpointAddress,
    /// The job of transfers to this peer, or UNSPECIFIED for the endpoint's first.
    pub job: JobId,
    /// Whether the peer uses absolute addressing.
    pub absolute: bool,
    /// Which of [`AvFlags::FEATURES`] it has.
    pub features: AvFlags,
}

impl From<AvEntry> for Peer {
    fn from(entry: AvEntry) -> Self {
        Self {
            address: entry.address,
            job: entry.job,
            absolute: entry.flags.contains(AvFlags::ABSOLUTE),
            features: entry.flags & AvFlags::FEATURES,
        }
    }
}

type Blocks = [OnceLock<DmaMemory>; MAX_BLOCKS];

impl Backing for Blocks {
    fn into_memory(self) -> impl IntoIterator<Item = DmaMemory> {
        self.into_iter().filter_map(OnceLock::into_inner)
    }
}

/// The indices not in use: those removed, and all from `end` up.
#[derive(Default)]
struct Vacant {
    removed: BTreeSet<u32>,
    end: u32,
}

pub struct AddressVector {
    object: Object<AvId, Blocks>,
    vacant: Mutex<Vacant>,
}

impl AddressVector {
    pub fn create(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (object, _) = Object::create(context, &CreateAv::default(), Blocks::default(), AvId)?;
        Ok(Arc::new(Self {
            object,
            vacant: Mutex::default(),
        }))
    }

    pub fn id(&self) -> AvId {
        self.object.id
    }

    /// Writes `peer` at the lowest free index.
    pub fn insert(&self, peer: &Peer) -> Result<AvRef> {
        let mut vacant = lock(&self.vacant);
        let index = vacant.removed.first().copied().unwrap_or(vacant.end);
        let (block, entry) = match self.locate(index) {
            Some(place) => place,
            None => (self.extend(address::locate(index).0)?, 0),
        };
        if vacant.removed.pop_first().is_none() {
            vacant.end += 1;
        }
        let mut flags = AvFlags::VALID | peer.features;
        flags.set(AvFlags::ABSOLUTE, peer.absolute);
        block.store(entry + ADDRESS, peer.address);
        block.store(entry + JOB, peer.job);
        block.store(entry + PAUSE, Pause::empty());
        barrier::to_device();
        block.store(entry + FLAGS, flags);
        Ok(AvRef {
            index,
            generation: block.load(entry + GENERATION),
            context: 0,
        })
    }

    /// Takes from the peer at `index` any feature that is not among these.
    pub fn keep_features(&self, index: u32, features: AvFlags) {
        let _exclusive = lock(&self.vacant);
        if let Some((block, entry)) = self.in_use(index) {
            let mut flags: AvFlags = block.load(entry + FLAGS);
            flags.remove(AvFlags::FEATURES - features);
            block.store(entry + FLAGS, flags);
        }
    }

    /// Frees entries, after the device has fetched the operations already posted to them.
    /// If one is not in use, none is removed.
    pub fn remove(&self, indices: &[u32]) -> Result<()> {
        let mut vacant = lock(&self.vacant);
        if !indices.iter().all(|&index| self.in_use(index).is_some()) {
            return Err(Error::Invalid("the address vector has no such entry"));
        }
        self.object.context.synchronize()?;
        for &index in indices {
            if let Some((block, entry)) = self.in_use(index) {
                block.store(entry + FLAGS, AvFlags::empty());
                let generation: u16 = block.load(entry + GENERATION);
                block.store(entry + GENERATION, generation.wrapping_add(1));
                vacant.removed.insert(index);
            }
        }
        Ok(())
    }

    /// What a descriptor calls entry `index`, if that is in use.
    #[inline]
    pub fn reference(&self, index: u32) -> Option<AvRef> {
        let (block, entry) = self.in_use(index)?;
        Some(AvRef {
            index,
            generation: block.load(entry + GENERATION),
            context: 0,
        })
    }

    /// The peer at `index`, if that is in use.
    pub fn get(&self, index: u32) -> Option<Peer> {
        let (block, entry) = self.in_use(index)?;
        Some(block.load::<AvEntry>(entry).into())
    }

    /// Fails with BUSY while an endpoint uses the table.
    pub fn close(&self) -> Result<()> {
        self.object.close()
    }

    /// The classes of operation that the device wants no more of for this peer.
    #[inline]
    pub(crate) fn paused(&self, index: u32) -> Pause {
        self.locate(index)
            .map_or(Pause::empty(), |(block, entry)| block.load(entry + PAUSE))
    }

    /// The block that holds entry `index`, and the entry's offset in it.
    #[inline]
    fn locate(&self, index: u32) -> Option<(&Mapping, usize)> {
        let (block, position) = address::locate(index);
        let memory = self.object.backing().get(block)?.get()?;
        Some((&memory.mapping, position * size_of::<AvEntry>()))
    }

    #[inline]
    fn in_use(&self, index: u32) -> Option<(&Mapping, usize)> {
        let (block, entry) = self.locate(index)?;
        let flags: AvFlags = block.load(entry + FLAGS);
        barrier::from_device();
        flags.contains(AvFlags::VALID).then_some((block, entry))
    }

    fn extend(&self, block: usize) -> Result<&Mapping> {
        let context = &self.object.context;
        let slot = self.object.backing().get(block);
        let slot = slot.ok_or(Error::Invalid("the address vector is full"))?;
        let memory = context.device().allocate(address::block_size(block))?;
        let command = ExtendAv {
            av: self.id(),
            reserved: 0,
            address: memory.device_address,
        };
        if let Err(error) = self.object.call(&command) {
            context.dispose_after(&error, [memory]);
            return Err(error);
        }
        Ok(&slot.get_or_init(|| memory).mapping)
    }
}
