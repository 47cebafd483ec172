//! Address vectors. An `fi_addr_t` is an index into the device's table, for either type of vector.

mod calls;
mod insert;
mod named;

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, OnceLock};

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use libfabric_sys::*;
use uet_driver::{AddressVector, JobHold, Peer};
use uet_regmap::address::{AvRef, EndpointAddress};
use uet_regmap::ids::JobId;

pub use calls::open;
use named::NamedVector;

use crate::abi::{lock, with_host_state_saved};
use crate::address::Address;
use crate::domain::Domain;
use crate::eq::Eq;
use crate::error::{Errno, Result, require_memory};

/// The handle of an authorization key is its job ID plus this, so that no address equals one.
const KEY_HANDLE: fi_addr_t = 1 << 40;
/// What the host keeps for an entry, in use or removed, at most.
const INDEX_BYTES: usize = 32;
const FEW_NAMES: usize = 4096;

pub struct Av {
    pub table: Arc<AddressVector>,
    /// How many of an `fi_addr_t`'s top bits name a receive context.
    context_bits: u32,
    /// The entries that `table` follows, if the vector is shared between processes.
    shared: Option<NamedVector>,
    index: Mutex<Index>,
    /// `FI_AV_USER_ID` at open: an entry has no name in completions until it is given one.
    named_by_user: bool,
    /// `FI_EVENT`: insertions report to the event queue.
    reports_events: bool,
    eq: OnceLock<Arc<Eq>>,
    pub domain: Arc<Domain>,
}

/// What the host knows beyond the device's table. An ordinary address is only in `by_address`.
#[derive(Default)]
struct Index {
    by_address: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// How many more times than once an entry has been inserted.
    repeats: HashMap<u32, u32>,
    user_ids: HashMap<fi_addr_t, fi_addr_t>,
    /// Authorization keys, oldest first. Each endpoint enabled with one shares its hold.
    keys: Vec<Arc<JobHold>>,
}

impl Index {
    fn find(
        &self,
        table: &AddressVector,
        address: &EndpointAddress,
        wanted: impl Fn(Peer) -> bool,
    ) -> Option<u32> {
        let matches = |&index: &u32| {
            table
                .get(index)
                .is_some_and(|peer| peer.address == *address && wanted(peer))
        };
        self.by_address
            .find(self.hasher.hash_one(address), matches)
            .copied()
    }

    fn key_position(&self, handle: fi_addr_t) -> Result<usize> {
        let position = self
            .keys
            .iter()
            .position(|key| key_handle(key.job()) == handle);
        position.ok_or_else(|| {
            errno!(
                FI_EINVAL,
                "{handle:#x} is not a handle from fi_av_insert_auth_key"
            )
        })
    }
}

fn key_handle(job: JobId) -> fi_addr_t {
    KEY_HANDLE + fi_addr_t::from(job.0)
}

fn cannot_share(cause: std::io::Error) -> Errno {
    Errno::of_io("use the named address vector", &cause)
}

#[cold]
fn no_entry(name: fi_addr_t) -> Errno {
    errno!(
        FI_EINVAL,
        "fi_addr_t {name:#x} is not in the address vector"
    )
}

impl Av {
    pub fn empty(domain: &Arc<Domain>) -> Result<Self> {
        Ok(Self {
            table: AddressVector::create(&domain.context)?,
            context_bits: 0,
            shared: None,
            index: Mutex::default(),
            named_by_user: false,
            reports_events: false,
            eq: OnceLock::new(),
            domain: Arc::clone(domain),
        })
    }

    /// What a descriptor calls the peer.
    #[inline]
    pub fn reference(&self, name: fi_addr_t) -> Result<AvRef> {
        match self.plain_reference(name) {
            Some(reference) => Ok(reference),
            None => self.unusual_reference(name),
        }
    }

    /// The same, for a name that is just an index into the device's table.
    #[inline]
    pub fn plain_reference(&self, name: fi_addr_t) -> Option<AvRef> {
        self.table.reference(u32::try_from(name).ok()?)
    }

    #[cold]
    fn unusual_reference(&self, name: fi_addr_t) -> Result<AvRef> {
        let entry = name & u64::MAX >> self.context_bits;
        let context = (name ^ entry).rotate_left(self.context_bits) as u16;
        if self.shared.is_some() && self.plain_reference(entry).is_none() {
            self.catch_up(&mut lock(&self.index))?;
        }
        let reference = self.plain_reference(entry).ok_or_else(|| no_entry(name))?;
        ensure!(
            context == 0 || self.domain.has_roles,
            FI_EOPNOTSUPP,
            "this NIC cannot name a receive context"
        );
        Ok(AvRef {
            context,
            ..reference
        })
    }

    fn peer(&self, name: fi_addr_t) -> Result<Peer> {
        self.table
            .get(self.reference(name)?.index)
            .ok_or_else(|| no_entry(name))
    }

    /// What completions call a sender, if it has been inserted with its job or with none.
    pub fn name_of(&self, source: &EndpointAddress, job: JobId) -> Option<fi_addr_t> {
        let mut index = lock(&self.index);
        let find = |index: &Index| {
            let with = |job| index.find(&self.table, source, |peer| peer.job == job);
            with(job).or_else(|| with(JobId::UNSPECIFIED))
        };
        let entry =
            find(&index).or_else(|| self.catch_up(&mut index).ok().and_then(|()| find(&index)))?;
        Some(self.user_name(&index, entry.into()))
    }

    /// What completions call the job of a sender that has not been inserted.
    pub fn name_of_job(&self, job: JobId) -> fi_addr_t {
        let (index, handle) = (lock(&self.index), key_handle(job));
        match index.keys.iter().any(|key| key.job() == job) {
            true => self.user_name(&index, handle),
            false => FI_ADDR_NOTAVAIL,
        }
    }

    fn user_name(&self, index: &Index, name: fi_addr_t) -> fi_addr_t {
        let default = if self.named_by_user {
            FI_ADDR_NOTAVAIL
        } else {
            name
        };
        index.user_ids.get(&name).copied().unwrap_or(default)
    }

    /// Inserting a peer again gives the same name, which lasts until it is removed as often.
    fn insert(&self, address: Address, job: JobId) -> Result<fi_addr_t> {
        let ip = address.ip();
        ensure!(
            !ip.is_unspecified() && !ip.is_multicast(),
            FI_EINVAL,
            "{address} is no endpoint's address"
        );
        let peer = Peer {
            address: address.endpoint,
            job,
            absolute: address.absolute,
            features: address.features,
        };
        require_memory(INDEX_BYTES)?;
        let mut index = lock(&self.index);
        let turn = self
            .shared
            .as_ref()
            .map(NamedVector::take_turn)
            .transpose()
            .map_err(cannot_share)?;
        self.catch_up(&mut index)?;
        let is_same = |known: Peer| (known.job, known.absolute) == (peer.job, peer.absolute);
        if let Some(entry) = index.find(&self.table, &peer.address, is_same) {
            // Another release may have taken its port.
            self.table.keep_features(entry, peer.features);
            *index.repeats.entry(entry).or_default() += 1;
            return Ok(entry.into());
        }
        if let Some(turn) = turn {
            turn.append(index.by_address.len(), &peer)
                .map_err(cannot_share)?;
        }
        self.add(&mut index, &peer)
    }

    /// Copies the entries that other processes have added to a shared vector.
    fn catch_up(&self, index: &mut Index) -> Result<()> {
        let Some(shared) = &self.shared else {
            return Ok(());
        };
        with_host_state_saved(|| {
            let peers = shared
                .read_from(index.by_address.len())
                .map_err(cannot_share)?;
            peers
                .iter()
                .try_for_each(|peer| self.add(index, peer).map(drop))
        })
    }

    fn add(&self, index: &mut Index, peer: &Peer) -> Result<fi_addr_t> {
        let entry = self.table.insert(peer)?.index;
        let Index {
            by_address, hasher, ..
        } = index;
        let hash = |&entry: &u32| {
            hasher.hash_one(
                self.table
                    .get(entry)
                    .map(|peer| peer.address)
                    .unwrap_or_default(),
            )
        };
        by_address.insert_unique(hash(&entry), entry, hash);
        Ok(entry.into())
    }

    /// Removes every name that is valid, and fails if one was not.
    fn remove(&self, names: &[fi_addr_t]) -> Result<()> {
        ensure!(
            self.shared.is_none(),
            FI_EOPNOTSUPP,
            "a named address vector keeps its addresses until its last user closes it"
        );
        // Removing frees memory, so a shortage stops only a list that the reserve could not serve.
        if names.len() > FEW_NAMES {
            require_memory(names.len() * INDEX_BYTES)?;
        }
        let (mut outcome, mut gone) = (Ok(()), Vec::new());
        let mut index = lock(&self.index);
        for &name in names {
            match self.forget(&mut index, name) {
                Ok(last) => gone.extend(last),
                Err(errno) => outcome = Err(errno),
            }
        }
        self.table.remove(&gone)?;
        outcome
    }

    /// Undoes one insertion, and returns the entry if that was the last.
    fn forget(&self, index: &mut Index, name: fi_addr_t) -> Result<Option<u32>> {
        let (hash, entry) = (index.hasher.hash_one(self.peer(name)?.address), name as u32);
        if let Some(repeats) = index.repeats.remove(&entry) {
            index
                .repeats
                .extend((repeats > 1).then_some((entry, repeats - 1)));
            return Ok(None);
        }
        let found = index.by_address.find_entry(hash, |&known| known == entry);
        found.map_err(|_| no_entry(name))?.remove();
        index.user_ids.remove(&fi_addr_t::from(entry));
        Ok(Some(entry))
    }

    fn set_user_id(&self, name: fi_addr_t, is_key: bool, user_id: fi_addr_t) -> Result<()> {
        let name = match is_key {
            true => lock(&self.index).key_position(name).map(|_| name)?,
            false => self.reference(name)?.index.into(),
        };
        lock(&self.index).user_ids.insert(name, user_id);
        Ok(())
    }

    /// The jobs of an endpoint that is enabled now.
    pub fn keys(&self) -> Vec<Arc<JobHold>> {
        lock(&self.index).keys.clone()
    }

    pub fn job_of_key(&self, handle: fi_addr_t) -> Result<JobId> {
        let index = lock(&self.index);
        Ok(index.keys[index.key_position(handle)?].job())
    }

    fn insert_key(&self, job: JobId) -> Result<fi_addr_t> {
        ensure!(
            self.domain.keys_in_av,
            FI_EINVAL,
            "the domain was not opened with FI_AV_AUTH_KEY"
        );
        let (context, keys) = (&self.domain.context, &mut lock(&self.index).keys);
        if keys.iter().all(|key| key.job() != job) {
            let most = crate::info::limits::JOBS.min(context.device().limits().jobs as usize);
            ensure!(
                keys.len() < most,
                FI_ENOSPC,
                "an address vector holds {most} keys at most"
            );
            keys.push(Arc::new(crate::job::hold(context, job)?));
        }
        Ok(key_handle(job))
    }

    fn remove_key(&self, handle: fi_addr_t) -> Result<()> {
        let mut index = lock(&self.index);
        let position = index.key_position(handle)?;
        let unused = Arc::strong_count(&index.keys[position]) == 1;
        ensure!(
            unused,
            FI_EBUSY,
            "an open endpoint was enabled with this key"
        );
        index.keys.remove(position);
        index.user_ids.remove(&handle);
        Ok(())
    }
}
