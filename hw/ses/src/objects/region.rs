//! Regions, and the checks that stand between a request and their memory.

use std::cell::Cell;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use uet_regmap::admin::{Access, JobScope};
use uet_regmap::ids::{CounterId, EndpointId, JobId, MemoryKey, RegionId};
use uet_regmap::status::Status;
use uet_wire::ses::ReturnCode;

use super::endpoint::{Endpoint, Endpoints};
use crate::ContextKey;
use crate::scatter::Scatter;
use crate::table::Table;

/// How many more accesses a region takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Uses {
    Any,
    One,
    /// It keeps its key until it is destroyed.
    None,
}

pub(crate) struct Region {
    pub context: ContextKey,
    /// None if every endpoint of the context serves it.
    pub endpoint: EndpointId,
    pub key: MemoryKey,
    /// The remote address of the first byte.
    pub base: u64,
    pub memory: Scatter<1>,
    pub access: Access,
    pub scope: JobScope,
    pub job: JobId,
    pub counter: CounterId,
    pub counted: Access,
    pub uses: Cell<Uses>,
}

/// What a key must be unique in, together with the job under relative addressing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    context: ContextKey,
    endpoint: EndpointId,
    key: u64,
}

impl Identity {
    fn new(context: ContextKey, endpoint: EndpointId, key: MemoryKey) -> Self {
        // An optimized key stands in for the index, so it names no endpoint.
        let endpoint = if key.is_optimized() {
            EndpointId::NONE
        } else {
            endpoint
        };
        Self {
            context,
            endpoint,
            key: key.0 & !MemoryKey::IDEMPOTENT_SAFE,
        }
    }
}

impl Region {
    fn identity(&self) -> Identity {
        Identity::new(self.context, self.endpoint, self.key)
    }

    fn admits(&self, endpoint: &Endpoint, job: JobId) -> bool {
        match self.scope {
            JobScope::ONE => self.job == job,
            JobScope::ENDPOINT => endpoint.jobs.contains(&job),
            _ => true,
        }
    }

    /// Whether one request could name both regions, given that they have one identity.
    fn clashes_with(&self, other: &Self, endpoints: &Endpoints) -> bool {
        let (Some(mine), Some(theirs)) = (
            endpoints.table.get(self.endpoint),
            endpoints.table.get(other.endpoint),
        ) else {
            return true;
        };
        if (mine.name.port, mine.name.pid, mine.is_relative())
            != (theirs.name.port, theirs.name.pid, theirs.is_relative())
        {
            return false;
        }
        let both_admit = |&job: &JobId| {
            theirs.jobs.contains(&job) && self.admits(mine, job) && other.admits(theirs, job)
        };
        let twins =
            self.endpoint == other.endpoint && (self.scope, self.job) == (other.scope, other.job);
        !mine.is_relative() || twins || mine.jobs.iter().any(both_admit)
    }

    /// The offset in the region of `length` bytes at a remote address.
    pub fn locate(&self, address: u64, length: u32) -> Result<u64, ReturnCode> {
        let offset = address.checked_sub(self.base).ok_or(ReturnCode::BAD_ADDR)?;
        match offset.checked_add(length.into()) {
            Some(end) if end <= self.memory.length() => Ok(offset),
            _ => Err(ReturnCode::BAD_ADDR),
        }
    }
}

#[derive(Default)]
pub(crate) struct Regions {
    pub table: Table<RegionId, Region>,
    by_identity: HashTable<RegionId>,
    hasher: DefaultHashBuilder,
}

impl Regions {
    fn with_identity(&self, identity: Identity) -> impl Iterator<Item = (RegionId, &Region)> {
        let candidates = self.by_identity.iter_hash(self.hasher.hash_one(identity));
        candidates
            .map(|&id| (id, &self.table[id]))
            .filter(move |(_, r)| r.identity() == identity)
    }

    pub fn insert(&mut self, region: Region, endpoints: &Endpoints) -> Result<RegionId, Status> {
        let identity = region.identity();
        if self
            .with_identity(identity)
            .any(|(_, other)| region.clashes_with(other, endpoints))
        {
            return Err(Status::KEY_IN_USE);
        }
        let id = self.table.insert(region);
        let rehash = |&id: &RegionId| self.hasher.hash_one(self.table[id].identity());
        self.by_identity
            .insert_unique(self.hasher.hash_one(identity), id, rehash);
        Ok(id)
    }

    pub fn remove(&mut self, id: RegionId) -> Region {
        let region = self.table.remove(id);
        let hash = self.hasher.hash_one(region.identity());
        if let Ok(entry) = self.by_identity.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
        region
    }

    /// The region that `job` reaches with `key` through an endpoint. Another job's region is not
    /// told from no region, so that valid keys stay hidden.
    pub fn find(
        &self,
        id: EndpointId,
        endpoint: &Endpoint,
        key: MemoryKey,
        job: JobId,
    ) -> Option<RegionId> {
        [id, EndpointId::NONE, endpoint.parent]
            .into_iter()
            .find_map(|bound_to| {
                let mut candidates =
                    self.with_identity(Identity::new(endpoint.context, bound_to, key));
                candidates
                    .find(|(_, r)| {
                        r.endpoint == bound_to && r.key == key && r.admits(endpoint, job)
                    })
                    .map(|(id, _)| id)
            })
    }
}
