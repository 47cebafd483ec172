//! Endpoints, and finding the one that a request names.

use std::cell::Cell;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;
use smallvec::SmallVec;
use uet_pds::PortId;
use uet_regmap::admin::{EnableEndpoint, EndpointFlags, EndpointKind};
use uet_regmap::ids::{EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::ses::ReturnCode;

use crate::ContextKey;
use crate::responder::Queues;
use crate::table::Table;

/// The most jobs of one endpoint.
pub(crate) const MAX_JOBS: usize = 1024;

/// An endpoint's address within its NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub port: PortId,
    pub pid: u16,
    pub index: u16,
}

/// Who sends a request, as far as admission goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    pub job: JobId,
    pub relative: bool,
}

pub(crate) struct Endpoint {
    pub context: ContextKey,
    pub name: Name,
    pub kind: EndpointKind,
    /// The first is the default.
    pub jobs: SmallVec<[JobId; 2]>,
    pub enabled: bool,
    pub bindings: EnableEndpoint,
    pub multi_recv_minimum: u64,
    pub regions: u32,
    /// For untagged and for tagged messages.
    pub queues: [Queues; 2],
}

impl Endpoint {
    pub fn new(context: ContextKey, name: Name, kind: EndpointKind) -> Self {
        Self {
            context,
            name,
            kind,
            jobs: SmallVec::new(),
            enabled: false,
            bindings: EnableEndpoint::default(),
            multi_recv_minimum: 0,
            regions: 0,
            queues: Default::default(),
        }
    }

    pub fn has(&self, flags: EndpointFlags) -> bool {
        self.bindings.flags.intersects(flags)
    }

    #[inline(always)]
    pub fn has_job(&self, job: JobId) -> bool {
        self.jobs.first() == Some(&job) || self.jobs.contains(&job)
    }

    pub fn is_relative(&self) -> bool {
        !self.has(EndpointFlags::ABSOLUTE)
    }

    /// Under relative addressing another job does not see the endpoint at all.
    #[inline(always)]
    pub fn is_visible_to(&self, sender: Credentials) -> bool {
        self.enabled
            && self.is_relative() == sender.relative
            && (!sender.relative || self.has_job(sender.job))
    }

    /// Whether two endpoints with one name could be told apart, by mode or by job.
    fn can_share_name(&self, other: &Self) -> bool {
        match (self.is_relative(), other.is_relative()) {
            (true, true) => !self.jobs.iter().any(|job| other.jobs.contains(job)),
            (ours, theirs) => ours != theirs,
        }
    }
}

#[derive(Default)]
pub(crate) struct Endpoints {
    pub table: Table<EndpointId, Endpoint>,
    by_name: HashMap<Name, SmallVec<[EndpointId; 2]>>,
    /// The last to be resolved. It may have gone, and its id be another's.
    latest: Cell<EndpointId>,
}

impl Endpoints {
    pub fn is_taken(&self, name: &Name) -> bool {
        self.by_name.contains_key(name)
    }

    /// Two contexts may ask for one name: their jobs, which come later, may differ.
    pub fn insert(&mut self, endpoint: Endpoint) -> Result<EndpointId, Status> {
        let namesakes = self.by_name.entry(endpoint.name).or_default();
        if namesakes
            .iter()
            .any(|&id| self.table[id].context == endpoint.context)
        {
            return Err(Status::ADDRESS_IN_USE);
        }
        let id = self.table.insert(endpoint);
        namesakes.push(id);
        Ok(id)
    }

    pub fn enable(&mut self, bindings: &EnableEndpoint) -> Result<(), Status> {
        self.table[bindings.endpoint].bindings = *bindings;
        let endpoint = &self.table[bindings.endpoint];
        let mut namesakes = self.by_name[&endpoint.name]
            .iter()
            .map(|&id| &self.table[id]);
        let clash = namesakes.any(|other| other.enabled && !endpoint.can_share_name(other));
        let endpoint = &mut self.table[bindings.endpoint];
        if clash {
            endpoint.bindings = EnableEndpoint::default();
            return Err(Status::ADDRESS_IN_USE);
        }
        endpoint.enabled = true;
        Ok(())
    }

    pub fn remove(&mut self, id: EndpointId) {
        let name = self.table.remove(id).name;
        if let Some(namesakes) = self.by_name.get_mut(&name) {
            namesakes.retain(|other| *other != id);
            if namesakes.is_empty() {
                self.by_name.remove(&name);
            }
        }
    }

    #[inline(always)]
    pub fn resolve(
        &self,
        name: Name,
        sender: Credentials,
    ) -> Result<(EndpointId, &Endpoint), ReturnCode> {
        match self.table.get(self.latest.get()) {
            Some(latest) if latest.name == name && latest.is_visible_to(sender) => {
                Ok((self.latest.get(), latest))
            }
            _ => self.look_up(name, sender).map(|id| (id, &self.table[id])),
        }
    }

    #[inline(never)]
    fn look_up(&self, name: Name, sender: Credentials) -> Result<EndpointId, ReturnCode> {
        let mut namesakes = self.by_name.get(&name).into_iter().flatten();
        let found = namesakes.find(|&&id| self.table[id].is_visible_to(sender));
        (self.latest).set(*found.ok_or_else(|| self.explain_miss(name, sender))?);
        Ok(self.latest.get())
    }

    /// The endpoints of one process that `sender` can see.
    pub fn of_process(&self, name: Name, sender: Credentials) -> impl Iterator<Item = EndpointId> {
        self.of_port(name.port, sender)
            .filter(move |(_, e)| e.name.pid == name.pid)
            .map(|(id, _)| id)
    }

    fn of_port(
        &self,
        port: PortId,
        sender: Credentials,
    ) -> impl Iterator<Item = (EndpointId, &Endpoint)> {
        self.table
            .iter()
            .filter(move |(_, e)| e.name.port == port && e.is_visible_to(sender))
    }

    #[cold]
    pub fn explain_miss(&self, name: Name, sender: Credentials) -> ReturnCode {
        if self.of_process(name, sender).next().is_some() {
            ReturnCode::BAD_INDEX
        } else if sender.relative && self.of_port(name.port, sender).next().is_none() {
            ReturnCode::BAD_JOB_ID
        } else {
            ReturnCode::BAD_PID
        }
    }
}

impl Index<EndpointId> for Endpoints {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, id: EndpointId) -> &Endpoint {
        &self.table[id]
    }
}

impl IndexMut<EndpointId> for Endpoints {
    #[inline(always)]
    fn index_mut(&mut self, id: EndpointId) -> &mut Endpoint {
        &mut self.table[id]
    }
}
