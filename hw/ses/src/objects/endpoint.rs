//! Endpoints, and finding the one that a request names.

use std::cell::Cell;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;
use smallvec::SmallVec;
use uet_pds::{Class, PortId};
use uet_regmap::admin::{
    CreateEndpoint, EnableEndpoint, EndpointFlags, EndpointKind, EndpointRole,
};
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

impl Name {
    /// This name and those with the next indices, `count` in all.
    pub fn run(self, count: u16) -> impl Iterator<Item = Self> {
        (self.index..self.index.saturating_add(count)).map(move |index| Self { index, ..self })
    }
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
    pub role: EndpointRole,
    /// The scalable endpoint of a context.
    pub parent: EndpointId,
    /// How many names it holds, from `name` on.
    pub indices: u16,
    /// Whose queues its messages go through: its own, or those of its shared receives.
    pub matcher: EndpointId,
    /// The first is the default.
    pub jobs: SmallVec<[JobId; 2]>,
    pub enabled: bool,
    /// It is enabled, and its role is one that takes requests.
    is_reachable: bool,
    pub bindings: EnableEndpoint,
    /// That of its requests. The NIC has turned any label in `bindings` into a code point.
    pub class: Class,
    pub multi_recv_minimum: u64,
    /// The regions, contexts and endpoints that need it.
    pub users: u32,
    /// For untagged and for tagged messages.
    pub queues: [Queues; 2],
}

impl Endpoint {
    pub fn new(context: ContextKey, name: Name, command: &CreateEndpoint) -> Self {
        Self {
            context,
            name,
            kind: command.kind,
            role: command.role,
            parent: command.parent,
            indices: match command.role {
                EndpointRole::SCALABLE => command.indices,
                EndpointRole::WHOLE | EndpointRole::RECEIVE => 1,
                _ => 0,
            },
            matcher: EndpointId::NONE,
            is_reachable: false,
            jobs: SmallVec::new(),
            enabled: false,
            bindings: EnableEndpoint::default(),
            class: Class::OWN,
            multi_recv_minimum: 0,
            users: 0,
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
        self.is_reachable
            && self.is_relative() == sender.relative
            && (!sender.relative || self.has_job(sender.job))
    }

    /// Whether it admits the same requests as `other`.
    fn admits_like(&self, other: &Self) -> bool {
        let mode = EndpointFlags::ABSOLUTE | EndpointFlags::OWN_JOBS_ONLY;
        self.jobs == other.jobs && self.bindings.flags & mode == other.bindings.flags & mode
    }

    fn names(&self) -> impl Iterator<Item = Name> + use<> {
        self.name.run(self.indices)
    }

    /// The endpoints that it needs.
    fn needs(&self) -> impl Iterator<Item = EndpointId> + use<> {
        let needed = [self.parent, self.bindings.shared_receive];
        needed.into_iter().filter(|id| !id.is_none())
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

    /// The other holders of an endpoint's names, its parent aside.
    fn namesakes(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Endpoint> {
        let holders = endpoint.names().filter_map(|name| self.by_name.get(&name));
        let others = holders.flatten().filter(|&&id| id != endpoint.parent);
        others.map(|&id| &self.table[id])
    }

    /// Two contexts may ask for one name: their jobs, which come later, may differ.
    pub fn insert(&mut self, endpoint: Endpoint) -> Result<EndpointId, Status> {
        if (self.namesakes(&endpoint)).any(|other| other.context == endpoint.context) {
            return Err(Status::ADDRESS_IN_USE);
        }
        endpoint.needs().for_each(|id| self.table[id].users += 1);
        let names = endpoint.names();
        let id = self.table.insert(endpoint);
        self.table[id].matcher = id;
        names.for_each(|name| self.by_name.entry(name).or_default().push(id));
        Ok(id)
    }

    pub fn enable(&mut self, bindings: &EnableEndpoint) -> Result<(), Status> {
        let id = bindings.endpoint;
        self.table[id].bindings = *bindings;
        if let Err(status) = self.check_admission(&self.table[id]) {
            self.table[id].bindings = EnableEndpoint::default();
            return Err(status);
        }
        if let Some(shared) = self.table.get_mut(bindings.shared_receive) {
            shared.users += 1;
            self.table[id].matcher = bindings.shared_receive;
        }
        let endpoint = &mut self.table[id];
        endpoint.enabled = true;
        endpoint.class = bindings
            .traffic_class
            .code_point()
            .map_or(Class::OWN, Class::of);
        endpoint.is_reachable =
            matches!(endpoint.role, EndpointRole::WHOLE | EndpointRole::RECEIVE);
        Ok(())
    }

    /// No request may fit two endpoints. For a context, its parent has seen to that.
    fn check_admission(&self, endpoint: &Endpoint) -> Result<(), Status> {
        let clashes = |other: &Endpoint| other.enabled && !endpoint.can_share_name(other);
        match self.table.get(endpoint.parent) {
            Some(parent) if parent.enabled && endpoint.admits_like(parent) => Ok(()),
            Some(_) => Err(Status::BAD_STATE),
            None if self.namesakes(endpoint).any(clashes) => Err(Status::ADDRESS_IN_USE),
            None => Ok(()),
        }
    }

    pub fn remove(&mut self, id: EndpointId) {
        let endpoint = self.table.remove(id);
        endpoint.needs().for_each(|id| self.table[id].users -= 1);
        for name in endpoint.names() {
            if let Some(namesakes) = self.by_name.get_mut(&name) {
                namesakes.retain(|other| *other != id);
                if namesakes.is_empty() {
                    self.by_name.remove(&name);
                }
            }
        }
    }

    /// Where an endpoint's unexpected messages wait.
    #[inline]
    pub fn queue_of(&mut self, id: EndpointId, is_tagged: bool) -> &mut Queues {
        let matcher = self.table[id].matcher;
        &mut self.table[matcher].queues[usize::from(is_tagged)]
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
