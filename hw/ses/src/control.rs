//! Making and destroying objects. Every handle is checked against the context that names it.

use std::sync::{Arc, Mutex};

use uet_pds::{Instant, PortId};
use uet_regmap::address::MAX_PID_OR_INDEX;
use uet_regmap::admin::{
    Access, BindRegionCounter, CounterOp, CreateEndpoint, CreateRegion, DropTriggered,
    EnableEndpoint, EndpointKind, EndpointRole, JobScope, UpdateCounter,
};
use uet_regmap::ids::{CounterId, CqId, EndpointId, JobId, RegionId};
use uet_regmap::status::Status;
use zerocopy::transmute;

use crate::objects::context::Context;
use crate::objects::counter::{Action, Counter, Triggered};
use crate::objects::cq::Cq;
use crate::objects::endpoint::{Endpoint, MAX_JOBS};
use crate::objects::region::{Region, Uses};
use crate::scatter::Scatter;
use crate::{ContextKey, HostAccess, Limits, Name, Ses};

/// Bounds the table of names. A receive context holds one of its parent's a second time.
const MAX_INDICES: u32 = 2 * (MAX_PID_OR_INDEX as u32 + 1);

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn owned_by(context: ContextKey, owner: Option<ContextKey>) -> Result<(), Status> {
    require(owner == Some(context), Status::BAD_HANDLE)
}

fn counters_of(bindings: &EnableEndpoint) -> [CounterId; 6] {
    transmute!(bindings.counters)
}

fn only_adds_counters(old: &EnableEndpoint, new: &EnableEndpoint) -> bool {
    let counters = old.counters;
    let mut places = counters_of(old).into_iter().zip(counters_of(new));
    new != old
        && EnableEndpoint { counters, ..*new } == *old
        && places.all(|(old, new)| old.is_none() || old == new)
}

impl Ses {
    /// The most jobs of one endpoint.
    pub const MAX_JOBS: u32 = MAX_JOBS as u32;

    /// Gives the UDP port number of a home port, before an endpoint is made on it.
    pub fn set_port_number(&mut self, now: Instant, port: PortId, number: u16) {
        self.pds.on_port_held(now, port);
        self.pds.set_port_number(port, number);
    }

    /// Runs each packet of an atomic under `lock`, which other NICs that reach the same memory
    /// take too. Only the first call has an effect.
    pub fn share_atomics(&self, lock: Arc<Mutex<()>>) {
        self.responder.atomics.lock.get_or_init(|| lock);
    }

    pub fn create_context(&mut self, limits: Limits) -> ContextKey {
        self.objects.contexts.insert(Context::new(limits))
    }

    /// Makes a context leave nothing behind when it is destroyed, not even injected messages.
    pub fn cut_off(&mut self, context: ContextKey) {
        self.objects.contexts[context].is_cut_off = true;
    }

    /// Destroys a context and all that it owns.
    pub fn destroy_context(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        context: ContextKey,
    ) {
        self.withdraw(usize::MAX, false, |_, work| work.context == context);
        for id in (self.objects.regions.table).select(|region| region.context == context) {
            self.remove_region(id);
        }
        let endpoints = &self.objects.endpoints.table;
        let mut owned = endpoints.select(|endpoint| endpoint.context == context);
        owned.sort_by_key(|&id| endpoints[id].users > 0);
        for id in owned {
            self.remove_endpoint(now, host, id);
        }
        for id in self.objects.cqs.table.select(|cq| cq.context == context) {
            self.remove_cq(id);
        }
        for id in (self.objects.counters.table).select(|counter| counter.context == context) {
            self.objects.counters.table.remove(id);
        }
        self.objects.contexts.remove(context);
    }

    pub fn create_cq(&mut self, context: ContextKey) -> Result<CqId, Status> {
        let Context { limits, usage, .. } = &mut self.objects.contexts[context];
        require(usage.cqs < limits.cqs, Status::LIMIT)?;
        usage.cqs += 1;
        Ok(self.objects.cqs.table.insert(Cq {
            context,
            backlog: Default::default(),
        }))
    }

    fn check_cq(&self, context: ContextKey, id: CqId) -> Result<(), Status> {
        owned_by(context, self.objects.cqs.table.get(id).map(|cq| cq.context))
    }

    fn any_binding(&self, uses: impl Fn(&EnableEndpoint) -> bool) -> bool {
        self.objects
            .endpoints
            .table
            .iter()
            .any(|(_, endpoint)| uses(&endpoint.bindings))
    }

    pub fn destroy_cq(&mut self, context: ContextKey, id: CqId) -> Result<(), Status> {
        self.check_cq(context, id)?;
        require(
            !self.any_binding(|bound| bound.tx_cq == id || bound.rx_cq == id),
            Status::BUSY,
        )?;
        self.remove_cq(id);
        Ok(())
    }

    fn remove_cq(&mut self, id: CqId) {
        self.objects.cqs.pending.retain(|&pending| pending != id);
        let context = self.objects.cqs.table.remove(id).context;
        self.objects.contexts[context].usage.cqs -= 1;
    }

    pub fn create_counter(
        &mut self,
        context: ContextKey,
        counts_bytes: bool,
    ) -> Result<CounterId, Status> {
        let Context { limits, usage, .. } = &mut self.objects.contexts[context];
        require(usage.counters < limits.counters, Status::LIMIT)?;
        usage.counters += 1;
        Ok(self
            .objects
            .counters
            .table
            .insert(Counter::new(context, counts_bytes)))
    }

    fn check_counter(&self, context: ContextKey, id: CounterId) -> Result<(), Status> {
        let counter = self.objects.counters.table.get(id);
        owned_by(context, counter.map(|counter| counter.context))
    }

    pub(crate) fn check_optional_counter(
        &self,
        context: ContextKey,
        id: CounterId,
    ) -> Result<(), Status> {
        if id.is_none() {
            Ok(())
        } else {
            self.check_counter(context, id)
        }
    }

    pub fn destroy_counter(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        context: ContextKey,
        id: CounterId,
    ) -> Result<(), Status> {
        self.check_counter(context, id)?;
        let regions = &self.objects.regions.table;
        let counts_region = regions.iter().any(|(_, region)| region.counter == id);
        require(
            !counts_region && !self.any_binding(|bound| counters_of(bound).contains(&id)),
            Status::BUSY,
        )?;
        self.withdraw(usize::MAX, true, |watched, work| {
            watched == id || matches!(work.action, Action::Update(changed, ..) if changed == id)
        });
        self.initiator.forget_counter(id);
        self.responder.forget_counter(id);
        self.objects.counters.table.remove(id);
        self.objects.contexts[context].usage.counters -= 1;
        self.drain_work_queue(now, host);
        Ok(())
    }

    pub fn update_counter(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        context: ContextKey,
        command: &UpdateCounter,
    ) -> Result<(), Status> {
        self.check_counter(context, command.counter)?;
        self.check_trigger(context, &command.trigger)?;
        require(command.op <= CounterOp::SET_ERRORS, Status::BAD_FIELD)?;
        if command.trigger.counter.is_none() {
            self.objects
                .counters
                .update(command.counter, command.op, command.value);
        } else {
            let Context { limits, usage, .. } = &mut self.objects.contexts[context];
            require(usage.transmits < limits.operations, Status::LIMIT)?;
            usage.transmits += 1;
            let action = Action::Update(command.counter, command.op, command.value);
            let work = Triggered {
                context,
                endpoint: EndpointId::NONE,
                cookie: command.cookie,
                name: None,
                action,
            };
            self.objects.counters.wait(&command.trigger, work);
        }
        self.drain_work_queue(now, host);
        Ok(())
    }

    pub fn drop_triggered(
        &mut self,
        context: ContextKey,
        command: &DropTriggered,
    ) -> Result<(), Status> {
        self.check_optional_counter(context, command.counter)?;
        let all = command.all != 0;
        let is_named = |work: &Triggered| {
            work.cookie == command.cookie
                && (command.name == 0 || work.name.is_none_or(|name| name == command.name))
        };
        let dropped = self.withdraw(usize::MAX, false, |watched, work| {
            work.context == context
                && (command.counter.is_none() || command.counter == watched)
                && (all || is_named(work))
        });
        require(all || dropped > 0, Status::NO_MESSAGE)
    }

    /// Whether any endpoint has this name, in whatever job.
    pub fn is_name_taken(&self, name: &Name) -> bool {
        self.objects.endpoints.is_taken(name)
    }

    /// The name of the context of a scalable endpoint that `command` asks for.
    pub fn name_of_context(
        &mut self,
        context: ContextKey,
        command: &CreateEndpoint,
    ) -> Result<Name, Status> {
        let parent = self.endpoint_mut(context, command.parent)?;
        require(parent.role == EndpointRole::SCALABLE, Status::BAD_HANDLE)?;
        let position = match command.role {
            EndpointRole::TRANSMIT => 0,
            EndpointRole::RECEIVE => command.index,
            _ => return Err(Status::BAD_FIELD),
        };
        let mut names = parent.name.run(parent.indices);
        names.nth(position.into()).ok_or(Status::BAD_FIELD)
    }

    /// If the command has a parent, `name` comes from [`Self::name_of_context`].
    pub fn create_endpoint(
        &mut self,
        context: ContextKey,
        name: Name,
        command: &CreateEndpoint,
    ) -> Result<EndpointId, Status> {
        let is_complete = match command.role {
            EndpointRole::WHOLE | EndpointRole::SHARED_RECEIVE => true,
            EndpointRole::SCALABLE => command.indices > 0,
            EndpointRole::TRANSMIT | EndpointRole::RECEIVE => !command.parent.is_none(),
            _ => false,
        };
        let endpoint = Endpoint::new(context, name, command);
        let last = name.index.saturating_add(endpoint.indices.max(1) - 1);
        require(
            is_complete
                && command.kind <= EndpointKind::DATAGRAM
                && name.pid.max(last) <= MAX_PID_OR_INDEX,
            Status::BAD_FIELD,
        )?;
        let Context { limits, usage, .. } = &mut self.objects.contexts[context];
        let indices = usage.indices + u32::from(endpoint.indices);
        require(
            usage.endpoints < limits.endpoints && indices <= MAX_INDICES,
            Status::LIMIT,
        )?;
        let id = self.objects.endpoints.insert(endpoint)?;
        (usage.endpoints, usage.indices) = (usage.endpoints + 1, indices);
        Ok(id)
    }

    fn endpoint_mut(
        &mut self,
        context: ContextKey,
        id: EndpointId,
    ) -> Result<&mut Endpoint, Status> {
        let endpoint = self.objects.endpoints.table.get_mut(id);
        endpoint
            .filter(|endpoint| endpoint.context == context)
            .ok_or(Status::BAD_HANDLE)
    }

    /// The caller vouches that the context may use the job.
    pub fn add_endpoint_job(
        &mut self,
        context: ContextKey,
        id: EndpointId,
        job: JobId,
    ) -> Result<(), Status> {
        let endpoint = self.endpoint_mut(context, id)?;
        require(!endpoint.enabled, Status::BAD_STATE)?;
        require(job.is_valid(), Status::BAD_FIELD)?;
        if !endpoint.jobs.contains(&job) {
            require(endpoint.jobs.len() < MAX_JOBS, Status::LIMIT)?;
            endpoint.jobs.push(job);
        }
        Ok(())
    }

    /// Whether an endpoint or a region of the context has the job.
    pub fn uses_job(&self, context: ContextKey, job: JobId) -> bool {
        let (endpoints, regions) = (&self.objects.endpoints.table, &self.objects.regions.table);
        (endpoints.iter()).any(|(_, e)| e.context == context && e.jobs.contains(&job))
            || (regions.iter()).any(|(_, region)| region.context == context && region.job == job)
    }

    pub fn enable_endpoint(
        &mut self,
        context: ContextKey,
        bindings: &EnableEndpoint,
    ) -> Result<(), Status> {
        let endpoint = self.endpoint_mut(context, bindings.endpoint)?;
        let (is_running, role) = (endpoint.enabled, endpoint.role);
        let is_allowed = match is_running {
            _ if role == EndpointRole::SHARED_RECEIVE => true,
            true => only_adds_counters(&endpoint.bindings, bindings),
            false => !endpoint.jobs.is_empty(),
        };
        require(is_allowed, Status::BAD_STATE)?;
        if !bindings.shared_receive.is_none() {
            require(role == EndpointRole::WHOLE, Status::BAD_FIELD)?;
            let shared = self.endpoint_mut(context, bindings.shared_receive)?;
            require(
                shared.role == EndpointRole::SHARED_RECEIVE,
                Status::BAD_HANDLE,
            )?;
        }
        for cq in [bindings.tx_cq, bindings.rx_cq]
            .into_iter()
            .filter(|cq| !cq.is_none())
        {
            self.check_cq(context, cq)?;
        }
        for counter in counters_of(bindings) {
            self.check_optional_counter(context, counter)?;
        }
        if is_running {
            self.objects.endpoints.table[bindings.endpoint].bindings = *bindings;
            return Ok(());
        }
        self.objects.endpoints.enable(bindings)
    }

    pub fn set_multi_recv_minimum(
        &mut self,
        context: ContextKey,
        id: EndpointId,
        minimum: u64,
    ) -> Result<(), Status> {
        self.endpoint_mut(context, id)
            .map(|endpoint| endpoint.multi_recv_minimum = minimum)
    }

    pub fn destroy_endpoint(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        context: ContextKey,
        id: EndpointId,
    ) -> Result<(), Status> {
        require(self.endpoint_mut(context, id)?.users == 0, Status::BUSY)?;
        self.remove_endpoint(now, host, id);
        Ok(())
    }

    fn remove_endpoint(&mut self, now: Instant, host: &mut impl HostAccess, id: EndpointId) {
        self.initiator.end_rudi(id);
        self.drain_work_queue(now, host);
        self.withdraw(usize::MAX, false, |_, work| work.endpoint == id);
        let is_cut_off = self.objects.contexts[self.objects.endpoints[id].context].is_cut_off;
        let deadline = if is_cut_off {
            now
        } else {
            now + self.pds.config().timeout
        };
        let pdcs = (self.initiator).close_endpoint(&mut self.objects, id, deadline);
        self.responder.close_endpoint(&mut self.objects, id);
        let endpoint = &self.objects.endpoints[id];
        let usage = &mut self.objects.contexts[endpoint.context].usage;
        usage.endpoints -= 1;
        usage.indices -= u32::from(endpoint.indices);
        self.objects.endpoints.remove(id);
        self.drain_work_queue(now, host);
        let (pds, mut upper) = self.split(now, host);
        pdcs.into_iter()
            .for_each(|pdc| pds.drain(now, pdc, &mut upper));
        if is_cut_off {
            self.on_timeout(now, host);
        }
    }

    /// The caller vouches that the context may use the region's job.
    pub fn create_region(
        &mut self,
        context: ContextKey,
        command: &CreateRegion,
    ) -> Result<RegionId, Status> {
        require(command.key.is_valid(), Status::KEY_REJECTED)?;
        require(command.scope <= JobScope::ENDPOINT, Status::BAD_FIELD)?;
        if !command.endpoint.is_none() {
            require(
                self.endpoint_mut(context, command.endpoint)?.enabled,
                Status::BAD_STATE,
            )?;
        }
        self.check_optional_counter(context, command.counter)?;
        require(
            (command.counter.is_none() && command.single_use == 0)
                || !command.key.is_idempotent_safe(),
            Status::KEY_REJECTED,
        )?;
        let segments = command
            .segments
            .get(..command.segment_count.into())
            .ok_or(Status::BAD_FIELD)?;
        let region = Region {
            context,
            endpoint: command.endpoint,
            key: command.key,
            base: command.base,
            memory: Scatter::new(segments)?,
            access: command.access & Access::all(),
            scope: command.scope,
            job: if command.scope == JobScope::ONE {
                command.job
            } else {
                JobId::UNSPECIFIED
            },
            counter: command.counter,
            counted: command.counted,
            uses: if command.single_use == 0 {
                Uses::Any
            } else {
                Uses::One
            }
            .into(),
        };
        let Context { limits, usage, .. } = &mut self.objects.contexts[context];
        require(usage.regions < limits.regions, Status::LIMIT)?;
        let id = self
            .objects
            .regions
            .insert(region, &self.objects.endpoints)?;
        usage.regions += 1;
        if let Some(endpoint) = self.objects.endpoints.table.get_mut(command.endpoint) {
            endpoint.users += 1;
        }
        Ok(id)
    }

    fn region_mut(&mut self, context: ContextKey, id: RegionId) -> Result<&mut Region, Status> {
        let region = self.objects.regions.table.get_mut(id);
        region
            .filter(|region| region.context == context)
            .ok_or(Status::BAD_HANDLE)
    }

    pub fn bind_region_counter(
        &mut self,
        context: ContextKey,
        command: &BindRegionCounter,
    ) -> Result<(), Status> {
        self.check_optional_counter(context, command.counter)?;
        let region = self.region_mut(context, command.region)?;
        require(!region.key.is_idempotent_safe(), Status::KEY_REJECTED)?;
        (region.counter, region.counted) = (command.counter, command.counted);
        Ok(())
    }

    pub fn destroy_region(&mut self, context: ContextKey, id: RegionId) -> Result<(), Status> {
        self.region_mut(context, id)?;
        self.remove_region(id);
        Ok(())
    }

    fn remove_region(&mut self, id: RegionId) {
        self.responder.close_region(&mut self.objects, id);
        let region = self.objects.regions.remove(id);
        self.objects.contexts[region.context].usage.regions -= 1;
        if let Some(endpoint) = self.objects.endpoints.table.get_mut(region.endpoint) {
            endpoint.users -= 1;
        }
    }
}
