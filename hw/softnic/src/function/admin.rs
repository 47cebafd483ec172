//! Admin commands.

use std::io;
use std::net::SocketAddr;

use uet_link::{Instant, Link, PortId};
use uet_regmap::PAGE_SIZE;
use uet_regmap::address::{EndpointAddress, MAX_PID_OR_INDEX};
use uet_regmap::admin::{
    self, AdminOpcode as Op, AdminSlot, Command, EndpointRole, JobScope, Placement, Reply,
};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{AvId, ContextId, Doorbell, EndpointId, JobId};
use uet_regmap::registers::doorbell_page;
use uet_regmap::status::Status;
use uet_ses::{Fault, Name, Ses};
use uet_sys::heap;
use zerocopy::IntoBytes;

use super::context::{Context, EndpointRings, av_slot};
use super::doorbells::{Bell, Doorbells};
use super::rings::{AddressVector, CompletionRing, CounterMirror, IrqArm, WorkRing};
use super::{ContextSlot, Function, FunctionId, Hosts, SesHost};
use crate::keys::Keys;
use crate::ports::Ports;
use crate::{Dscp, FunctionConfig};

const MAX_AVS: usize = 4096;
const MAX_HELD_JOBS: usize = 4096;

/// The parts of the NIC that commands work on.
pub(crate) struct AdminContext<'a> {
    pub now: Instant,
    pub ses: &'a mut Ses,
    pub hosts: &'a mut Hosts,
    pub link: &'a mut dyn Link,
    pub ports: &'a mut Ports,
    pub dscp: &'a Dscp,
    /// None without TSS.
    pub keys: &'a mut Option<Keys>,
}

impl AdminContext<'_> {
    pub fn split(&mut self) -> (&mut Ses, SesHost<'_>) {
        (self.ses, SesHost::new(self.hosts, self.link))
    }

    pub fn dismantle(&mut self, context: &Context) {
        let now = self.now;
        let (ses, mut host) = self.split();
        ses.destroy_context(now, &mut host, context.key);
        self.hosts.set_owner(context.key, None);
        self.hosts.tokens.forget(context.key);
        context
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.holds_port)
            .for_each(|endpoint| self.leave_port(endpoint.port));
    }

    /// Lets the PDCs of a port finish, once nobody uses it.
    pub fn leave_port(&mut self, id: PortId) {
        let now = self.now;
        if self.ports.leave(now, id) {
            let (ses, mut host) = self.split();
            ses.drain_port(now, &mut host, id);
        }
    }
}

pub(super) fn body<C: Command>(slot: &AdminSlot) -> C {
    let mut command = C::new_zeroed();
    let bytes = command.as_mut_bytes();
    bytes.copy_from_slice(&slot.command.as_bytes()[..bytes.len()]);
    command
}

/// Whether a command can be repeated until memory runs out.
fn takes_memory(slot: &AdminSlot) -> bool {
    match slot.opcode {
        Op::UPDATE_COUNTER => !body::<admin::UpdateCounter>(slot).trigger.counter.is_none(),
        opcode => matches!(
            opcode,
            Op::CREATE_CONTEXT
                | Op::CREATE_CQ
                | Op::CREATE_COUNTER
                | Op::CREATE_AV
                | Op::CREATE_ENDPOINT
                | Op::CREATE_REGION
                | Op::EXPORT_MEMORY
                | Op::IMPORT_MEMORY
        ),
    }
}

fn created(handle: u32, doorbells: [Doorbell; 2]) -> Reply {
    Reply {
        handle,
        doorbells,
        ..Reply::default()
    }
}

impl Function {
    pub(super) fn execute(
        &mut self,
        slot: &AdminSlot,
        nic: &mut AdminContext<'_>,
    ) -> Result<Reply, Status> {
        let host = nic.hosts.of_function(self.id);
        match slot.opcode {
            _ if takes_memory(slot) && !heap::recover() => return Err(Status::NO_MEMORY),
            Op::SYNC => {}
            Op::TEST_DMA => test_dma(host, &body(slot))?,
            Op::TEST_INTERRUPT => host.interrupt(body::<admin::TestInterrupt>(slot).vector),
            Op::SET_KEY | Op::DELETE_KEY => match nic.keys {
                Some(keys) if self.config.sets_keys => keys.execute(slot)?,
                _ => return Err(Status::UNSUPPORTED),
            },
            Op::CREATE_CONTEXT => return self.create_context(nic),
            Op::DESTROY_CONTEXT => match self
                .contexts
                .get_mut((slot.context.0 as usize).wrapping_sub(1))
                .map(std::mem::take)
            {
                Some(ContextSlot::Running(context)) => nic.dismantle(&context),
                Some(ContextSlot::Stopped) => {}
                Some(ContextSlot::Free) | None => return Err(Status::BAD_HANDLE),
            },
            _ => {
                let context = match self
                    .contexts
                    .get_mut((slot.context.0 as usize).wrapping_sub(1))
                {
                    Some(ContextSlot::Running(context)) => context,
                    Some(ContextSlot::Stopped) => return Err(Status::DEVICE_FAILED),
                    Some(ContextSlot::Free) | None => return Err(Status::BAD_HANDLE),
                };
                return ContextCommands {
                    function: self.id,
                    config: &self.config,
                    context,
                    nic,
                }
                .execute(slot);
            }
        }
        Ok(Reply::default())
    }

    fn create_context(&mut self, nic: &mut AdminContext<'_>) -> Result<Reply, Status> {
        let is_free = |slot: &ContextSlot| matches!(slot, ContextSlot::Free);
        if !self.contexts.iter().any(is_free)
            && self.contexts.len() < self.config.max_contexts as usize
        {
            self.contexts.push(ContextSlot::Free);
        }
        let index = self
            .contexts
            .iter()
            .position(is_free)
            .ok_or(Status::LIMIT)?;
        let id = ContextId(index as u32 + 1);
        let key = nic.ses.create_context(self.config.limits);
        nic.hosts.set_owner(key, Some((self.id, id)));
        let doorbells = Doorbells::new(self.registers.bar.clone(), doorbell_page(id));
        self.contexts[index] = ContextSlot::Running(Box::new(Context::new(key, doorbells)));
        self.registers.set_context_status(id, Status::OK);
        Ok(created(id.0, Default::default()))
    }
}

fn test_dma(host: &dyn crate::Host, command: &admin::TestDma) -> Result<(), Status> {
    let mut page = [0; PAGE_SIZE];
    let bytes = page
        .get_mut(..command.length as usize)
        .ok_or(Status::BAD_FIELD)?;
    let segment = |address: u64| {
        address
            .checked_add(command.length)
            .ok_or(Status::BAD_FIELD)?;
        Ok(Segment {
            address,
            length: command.length,
            ..Segment::default()
        })
    };
    let (source, destination) = (segment(command.source)?, segment(command.destination)?);
    host.read(&source, bytes)
        .and_then(|()| host.write(&[(destination, bytes)]))
        .map_err(|Fault| Status::LOCAL_FAULT)
}

/// A command within one context.
struct ContextCommands<'a, 'b> {
    function: FunctionId,
    config: &'a FunctionConfig,
    context: &'a mut Context,
    nic: &'a mut AdminContext<'b>,
}

impl ContextCommands<'_, '_> {
    fn execute(&mut self, slot: &AdminSlot) -> Result<Reply, Status> {
        match slot.opcode {
            Op::CREATE_CQ => self.create_cq(&body(slot)),
            Op::CREATE_COUNTER => self.create_counter(&body(slot)),
            Op::CREATE_AV => self.create_av(),
            Op::CREATE_ENDPOINT => self.create_endpoint(&body(slot)),
            Op::CREATE_REGION => self.create_region(&body(slot)),
            Op::EXPORT_MEMORY | Op::REVOKE_MEMORY | Op::IMPORT_MEMORY | Op::RELEASE_MEMORY => {
                (self.nic.hosts.tokens).execute(self.context.key, self.config, slot)
            }
            _ => self.change(slot).map(|()| Reply::default()),
        }
    }

    fn change(&mut self, slot: &AdminSlot) -> Result<(), Status> {
        let (key, now) = (self.context.key, self.nic.now);
        let (ses, mut host) = self.nic.split();
        match slot.opcode {
            Op::HOLD_JOB => self.hold_job(body::<admin::HoldJob>(slot).job),
            Op::RELEASE_JOB => self.release_job(body::<admin::ReleaseJob>(slot).job),
            Op::DESTROY_CQ => self.destroy_cq(&body(slot)),
            Op::DESTROY_COUNTER => self.destroy_counter(&body(slot)),
            Op::UPDATE_COUNTER => ses.update_counter(now, &mut host, key, &body(slot)),
            Op::DROP_TRIGGERED => ses.drop_triggered(key, &body(slot)),
            Op::EXTEND_AV => self.extend_av(&body(slot)),
            Op::EXTEND_DOORBELLS => {
                let host = self.nic.hosts.of_function(self.function);
                (self.context.doorbells).extend(host, body::<admin::ExtendDoorbells>(slot).address)
            }
            Op::DESTROY_AV => self.destroy_av(body::<admin::DestroyAv>(slot).av),
            Op::ADD_ENDPOINT_JOB => self.add_endpoint_job(&body(slot)),
            Op::ENABLE_ENDPOINT => self.enable_endpoint(&body(slot)),
            Op::SET_MULTI_RECV_MINIMUM => {
                let command: admin::SetMultiRecvMinimum = body(slot);
                ses.set_multi_recv_minimum(key, command.endpoint, command.minimum)
            }
            Op::DESTROY_ENDPOINT => {
                self.destroy_endpoint(body::<admin::DestroyEndpoint>(slot).endpoint)
            }
            Op::STOP_SHARING_MEMORY => self.stop_sharing_memory(&body(slot)),
            Op::BIND_REGION_COUNTER => ses.bind_region_counter(key, &body(slot)),
            Op::DESTROY_REGION => {
                ses.destroy_region(key, body::<admin::DestroyRegion>(slot).region)
            }
            _ => Err(Status::BAD_OPCODE),
        }
    }

    fn host(&self) -> &dyn crate::Host {
        self.nic.hosts.of_function(self.function)
    }

    fn hold_job(&mut self, job: JobId) -> Result<(), Status> {
        if !job.is_valid() {
            return Err(Status::BAD_FIELD);
        } else if !self.host().may_use(job) {
            return Err(Status::JOB_DENIED);
        } else if (self.nic.keys.as_ref()).is_some_and(|keys| !keys.admit(job)) {
            return Err(Status::NO_KEY);
        } else if self.context.jobs.len() >= MAX_HELD_JOBS && !self.context.jobs.contains_key(&job)
        {
            return Err(Status::LIMIT);
        }
        let holds = self.context.jobs.entry(job).or_insert(0);
        *holds = holds.saturating_add(1);
        Ok(())
    }

    fn release_job(&mut self, job: JobId) -> Result<(), Status> {
        let holds = self.context.jobs.get_mut(&job).ok_or(Status::BAD_HANDLE)?;
        *holds -= 1;
        if *holds == 0 {
            self.context.jobs.remove(&job);
        }
        Ok(())
    }

    fn check_job(&self, job: JobId) -> Result<(), Status> {
        if self.context.jobs.contains_key(&job) && self.host().may_use(job) {
            Ok(())
        } else {
            Err(Status::JOB_DENIED)
        }
    }

    /// Takes two doorbells for the object that `create` makes.
    fn with_doorbells<T>(
        &mut self,
        create: impl FnOnce(&mut Self) -> Result<T, Status>,
    ) -> Result<(T, [Doorbell; 2]), Status> {
        let doorbells = self.context.doorbells.take()?;
        create(self)
            .map(|made| (made, doorbells))
            .inspect_err(|_| self.context.doorbells.give(doorbells))
    }

    fn start(&self, doorbells: [Doorbell; 2]) -> [Bell; 2] {
        doorbells.map(|number| self.context.doorbells.start(number))
    }

    fn create_cq(&mut self, command: &admin::CreateCq) -> Result<Reply, Status> {
        let window = CompletionRing::map(self.host(), &command.ring)?;
        let (id, doorbells) =
            self.with_doorbells(|admin| admin.nic.ses.create_cq(admin.context.key))?;
        let ring = CompletionRing::new(
            window,
            command.ring.entries,
            IrqArm::new(command.vector, self.start(doorbells)),
        );
        self.context.cqs.insert(id, ring);
        Ok(created(id.0, doorbells))
    }

    fn destroy_cq(&mut self, command: &admin::DestroyCq) -> Result<(), Status> {
        self.nic.ses.destroy_cq(self.context.key, command.cq)?;
        let ring = self
            .context
            .cqs
            .remove(&command.cq)
            .ok_or(Status::BAD_HANDLE)?;
        self.context.doorbells.give(ring.irq.doorbells());
        Ok(())
    }

    fn create_counter(&mut self, command: &admin::CreateCounter) -> Result<Reply, Status> {
        let window = CounterMirror::map(self.host(), command.address)?;
        let counts_bytes = command.counts_bytes != 0;
        let (id, doorbells) = self.with_doorbells(|admin| {
            admin
                .nic
                .ses
                .create_counter(admin.context.key, counts_bytes)
        })?;
        let irq = IrqArm::new(command.vector, self.start(doorbells));
        (self.context.counters).insert(id, CounterMirror::new(window, irq));
        Ok(created(id.0, doorbells))
    }

    fn destroy_counter(&mut self, command: &admin::DestroyCounter) -> Result<(), Status> {
        let now = self.nic.now;
        let (ses, mut host) = self.nic.split();
        ses.destroy_counter(now, &mut host, self.context.key, command.counter)?;
        let mirror = self
            .context
            .counters
            .remove(&command.counter)
            .ok_or(Status::BAD_HANDLE)?;
        self.context.doorbells.give(mirror.irq.doorbells());
        Ok(())
    }

    fn create_av(&mut self) -> Result<Reply, Status> {
        if self.context.avs.len() >= MAX_AVS {
            return Err(Status::LIMIT);
        }
        Ok(created(
            self.context.avs.insert(AddressVector::default()) as u32 + 1,
            Default::default(),
        ))
    }

    fn extend_av(&mut self, command: &admin::ExtendAv) -> Result<(), Status> {
        let av = self
            .context
            .avs
            .get_mut(av_slot(command.av))
            .ok_or(Status::BAD_HANDLE)?;
        av.extend(self.nic.hosts.of_function(self.function), command.address)
    }

    fn destroy_av(&mut self, id: AvId) -> Result<(), Status> {
        if self
            .context
            .endpoints
            .iter()
            .any(|endpoint| endpoint.av == Some(id))
        {
            return Err(Status::BUSY);
        }
        self.context
            .avs
            .try_remove(av_slot(id))
            .map(drop)
            .ok_or(Status::BAD_HANDLE)
    }

    fn create_endpoint(&mut self, command: &admin::CreateEndpoint) -> Result<Reply, Status> {
        let (tx, rx) = (
            WorkRing::map(self.host(), &command.tx)?,
            WorkRing::map(self.host(), &command.rx)?,
        );
        let (key, holds_port) = (self.context.key, command.parent.is_none());
        let (name, number) = match holds_port {
            true => self.place(command)?,
            false => (self.nic.ses.name_of_context(key, command)?, 0),
        };
        let port = name.port;
        let made = self.with_doorbells(|admin| admin.nic.ses.create_endpoint(key, name, command));
        if made.is_err() && holds_port {
            self.nic.leave_port(port);
        }
        let (id, doorbells) = made?;
        let [tx_bell, rx_bell] = self.start(doorbells);
        let tx = WorkRing::new(tx, command.tx.entries, tx_bell);
        let rx = WorkRing::new(rx, command.rx.entries, rx_bell);
        self.context.endpoints.push(EndpointRings {
            id,
            port,
            holds_port,
            tx,
            rx,
            av: None,
        });
        let fep = SocketAddr::new(self.nic.link.properties().interface.ip, number);
        Ok(Reply {
            address: EndpointAddress::new(fep, name.pid, name.index),
            ..created(id.0, doorbells)
        })
    }

    /// Joins the port that an endpoint asks for, and returns its name and the port's number.
    fn place(&mut self, command: &admin::CreateEndpoint) -> Result<(Name, u16), Status> {
        let number = match command.placement {
            Placement::ANY | Placement::NAMED | Placement::FREE_NAME => None,
            Placement::OWN_PORT | Placement::WILDCARD_PORT if self.config.endpoint_ports => {
                Some(command.port)
            }
            Placement::OWN_PORT | Placement::WILDCARD_PORT => return Err(Status::UNSUPPORTED),
            _ => return Err(Status::BAD_FIELD),
        };
        let is_wildcard = command.placement == Placement::WILDCARD_PORT;
        let joined = self.nic.ports.join(self.nic.link, number, is_wildcard);
        let (port, number) = joined.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse if number.unwrap_or(0) == 0 => Status::NO_FREE_PORT,
            io::ErrorKind::AddrInUse => Status::ADDRESS_IN_USE,
            io::ErrorKind::QuotaExceeded => Status::LIMIT,
            _ => Status::ADDRESS_UNAVAILABLE,
        })?;
        self.nic.ses.set_port_number(self.nic.now, port, number);
        let name = self.choose_name(port, command);
        Ok((name.inspect_err(|_| self.nic.leave_port(port))?, number))
    }

    fn choose_name(
        &mut self,
        port: PortId,
        command: &admin::CreateEndpoint,
    ) -> Result<Name, Status> {
        let count = match command.role {
            EndpointRole::SCALABLE => command.indices.clamp(1, MAX_PID_OR_INDEX),
            _ => 1,
        };
        let is_free =
            |name: Name| name.index <= MAX_PID_OR_INDEX && !self.nic.ses.is_name_taken(&name);
        if command.placement == Placement::FREE_NAME {
            let pids = u64::from(self.config.named_pids.min(MAX_PID_OR_INDEX + 1));
            // Starting anywhere, it seldom gives a name that peers still have for another endpoint.
            let mut names = (0..pids).map(|step| Name {
                port,
                pid: ((self.nic.now.0 + step) % pids) as u16,
                index: command.index,
            });
            return (names.find(|first| first.run(count).all(is_free))).ok_or(Status::LIMIT);
        } else if command.placement != Placement::ANY {
            if command.pid >= self.config.named_pids && command.pid != self.config.pid {
                return Err(Status::ADDRESS_UNAVAILABLE);
            }
            return Ok(Name {
                port,
                pid: command.pid,
                index: command.index,
            });
        }
        let indices =
            (0..=MAX_PID_OR_INDEX).map(|step| (self.context.next_index + step) & MAX_PID_OR_INDEX);
        let mut names = indices.map(|index| Name {
            port,
            pid: self.config.pid,
            index,
        });
        let name = loop {
            let first = names.next().ok_or(Status::LIMIT)?;
            match first.run(count).position(|name| !is_free(name)) {
                None => break first,
                // No run that starts before the obstacle can pass it.
                Some(free) => names.by_ref().take(free).for_each(drop),
            }
        };
        self.context.next_index = name.index + count;
        Ok(name)
    }

    fn add_endpoint_job(&mut self, command: &admin::AddEndpointJob) -> Result<(), Status> {
        self.check_job(command.job)?;
        self.nic
            .ses
            .add_endpoint_job(self.context.key, command.endpoint, command.job)
    }

    fn position_of(&self, id: EndpointId) -> Result<usize, Status> {
        self.context
            .endpoints
            .iter()
            .position(|endpoint| endpoint.id == id)
            .ok_or(Status::BAD_HANDLE)
    }

    fn enable_endpoint(&mut self, command: &admin::EnableEndpoint) -> Result<(), Status> {
        let position = self.position_of(command.endpoint)?;
        self.context
            .avs
            .get(av_slot(command.av))
            .ok_or(Status::BAD_HANDLE)?;
        let bindings = admin::EnableEndpoint {
            traffic_class: (self.nic.dscp.resolve(command.traffic_class))
                .ok_or(Status::BAD_FIELD)?,
            ..*command
        };
        self.nic.ses.enable_endpoint(self.context.key, &bindings)?;
        self.context.endpoints[position].av = Some(command.av);
        Ok(())
    }

    fn stop_sharing_memory(&mut self, command: &admin::StopSharingMemory) -> Result<(), Status> {
        let port = self.context.endpoints[self.position_of(command.endpoint)?].port;
        if !self.nic.link.properties().shares_memory {
            return Err(Status::BAD_OPCODE);
        }
        self.nic.link.stop_sharing_memory(port);
        Ok(())
    }

    fn destroy_endpoint(&mut self, id: EndpointId) -> Result<(), Status> {
        let (position, now) = (self.position_of(id)?, self.nic.now);
        let (ses, mut host) = self.nic.split();
        ses.destroy_endpoint(now, &mut host, self.context.key, id)?;
        // Its pauses must be lifted while its address vector can still be found.
        if let Some(av) = self.context.av_of(id) {
            ses.pauses()
                .iter()
                .filter(|change| change.endpoint == id)
                .for_each(|change| av.set_pause(change));
        }
        let rings = self.context.endpoints.swap_remove(position);
        self.context
            .doorbells
            .give([rings.tx.doorbell.number, rings.rx.doorbell.number]);
        if rings.holds_port {
            self.nic.leave_port(rings.port);
        }
        Ok(())
    }

    fn create_region(&mut self, command: &admin::CreateRegion) -> Result<Reply, Status> {
        if command.scope == JobScope::ONE {
            self.check_job(command.job)?;
        }
        (self.nic.hosts.tokens).check_region(self.context.key, command)?;
        let id = self.nic.ses.create_region(self.context.key, command)?;
        Ok(created(id.0, Default::default()))
    }
}
