//! The initiator's side: operations, from posting to completion.
//!
//! An operation is posted (`post`), waits for any trigger or fence, is launched on a PDC (or
//! on none: `rudi`), hears from its target (`feedback`, `read`), may be deferred and restarted
//! (`deferral`) or be read by its target (`rendezvous`), and is finished.

mod backoff;
mod control;
mod deferral;
mod feedback;
mod flow;
mod late;
mod op;
mod orphans;
mod post;
mod profile;
mod read;
mod rendezvous;
mod rendezvous_read;
mod rudi;

use std::collections::VecDeque;
use std::net::SocketAddr;

use backoff::Backoffs;
pub(crate) use control::{ControlOutcome, ControlRequest};
pub(crate) use deferral::RestartRequest;
use flow::{Flow, FlowKey, FlowName, Lane, Support};
pub use flow::{PauseChange, Peer};
use hashbrown::HashMap;

pub(crate) use op::OpKey;
use op::{Extension, LocalData, Op, Purpose, Stage};
use orphans::Orphans;
pub(crate) use rendezvous::SendGrant;
pub(crate) use rendezvous_read::ReadRequest;
use rudi::RudiTransfers;
use uet_pds::{
    Class, DeliveryHeader, Entropy, Instant, OutgoingPackets, Path, PdcHandle, Pds, SecureDomain,
};
use uet_regmap::address::{AvFlags, EndpointAddress};
use uet_regmap::completion::{CompletionFlags, CompletionKind};
use uet_regmap::descriptor::TxFlags;
use uet_regmap::ids::{CounterId, EndpointId, JobId};
use uet_regmap::status::Status;
use uet_wire::pds::{Flags, PacketType, Prologue, Uud};
use uet_wire::ses::{Opcode, ReturnCode};
use uet_wire::{MessageId, Psn};

use crate::buffers::Buffers;
use crate::dispatch::{EventContext, Owner};
use crate::gather::Gather;
use crate::objects::Objects;
use crate::objects::endpoint::Endpoint;
use crate::table::Table;
use crate::{BurstSink, HostAccess};

/// The load at which a context takes no more descriptors. It is below the number of message ids,
/// and far above what one paused peer can hold.
const MAX_LOAD: u32 = 49_152;
const MAX_INLINE_BYTES: usize = 64 << 20;

/// What the initiator keeps for one of its PDCs.
#[derive(Clone, Copy)]
struct PdcUse {
    flow: FlowKey,
    lane: Lane,
    next_message: MessageId,
    /// Reads whose data is still to come.
    reads: u32,
}

#[derive(Default)]
pub(crate) struct Initiator {
    ops: Table<OpKey, Op>,
    flows: Table<FlowKey, Flow>,
    flows_by_name: HashMap<FlowName, FlowKey>,
    /// The flow that was last joined. It may have gone, and its key be another's.
    latest_flow: Option<FlowKey>,
    /// By PDC slot.
    pdcs: Vec<Option<PdcUse>>,
    reads: HashMap<(PdcHandle, MessageId), OpKey>,
    /// Those of them that have been sent with a short header.
    short_reads: HashMap<(PdcHandle, Psn), OpKey>,
    backoffs: Backoffs,
    /// Deferrable and rendezvous sends.
    tokens: HashMap<u32, OpKey>,
    last_token: u32,
    /// Operations to hand to a PDC, in order.
    launching: VecDeque<OpKey>,
    /// Operations of a failing PDC that a new one may carry.
    relaunching: Vec<OpKey>,
    datagrams: VecDeque<OpKey>,
    pub rudi: RudiTransfers,
    buffers: Buffers,
    orphans: Orphans,
    pub pauses: Vec<PauseChange>,
    pub outcomes: Vec<ControlOutcome>,
    /// Rendezvous reads that wait for others of their flow to end.
    queued_reads: HashMap<FlowKey, VecDeque<OpKey>>,
    /// For the data of reads.
    gather: Gather<OpKey>,
    /// Operations that wait for late copies.
    landing: Vec<OpKey>,
    pub rendezvous_sends: u64,
    /// Under TSS each job is a secure domain, with flows of its own.
    pub is_secure: bool,
}

impl Initiator {
    /// Tokens start at `first_token`, so that a restarted process does not repeat them.
    pub fn new(first_token: u32) -> Self {
        Self {
            last_token: first_token,
            rudi: RudiTransfers::new(first_token),
            ..Self::default()
        }
    }

    pub fn is_idle(&self) -> bool {
        self.ops.is_empty()
            && self.reads.is_empty()
            && self.short_reads.is_empty()
            && self.tokens.is_empty()
            && self
                .flows
                .iter()
                .all(|(_, flow)| flow.users == 0 && !flow.is_unused())
    }

    /// See [`crate::Ses::pending`].
    pub fn pending(&self) -> impl Iterator<Item = (SocketAddr, u32)> {
        (self.flows.iter())
            .map(|(_, flow)| (flow.path.remote, flow.started + flow.held.len() as u32))
            .filter(|&(_, count)| count > 0)
    }

    #[inline]
    pub fn has_room(&self, objects: &Objects, endpoint: &Endpoint) -> bool {
        let context = &objects.contexts[endpoint.context];
        context.usage.load < MAX_LOAD
            && context.usage.inline_bytes < MAX_INLINE_BYTES
            && context.usage.transmits < context.limits.operations
            && self.ops.admits(context.usage.transmits as usize)
            && objects.cqs.has_room(endpoint.bindings.tx_cq)
    }

    #[inline(always)]
    fn join_flow(
        &mut self,
        id: EndpointId,
        endpoint: &Endpoint,
        (peer, class): (&EndpointAddress, Class),
        job: JobId,
    ) -> FlowKey {
        let domain = match self.is_secure {
            true => SecureDomain::of(job.0),
            false => SecureDomain::NONE,
        };
        let name = FlowName::new(id, peer, class, domain);
        let is_named = |&key: &FlowKey| self.flows.get(key).is_some_and(|flow| flow.name == name);
        let key = self.latest_flow.filter(is_named).unwrap_or_else(|| {
            *self.flows_by_name.entry(name).or_insert_with(|| {
                let path = Path {
                    local: endpoint.name.port,
                    remote: peer.fep(),
                    class,
                    domain,
                };
                (self.flows).insert(Flow::new(name, path, endpoint.bindings.flags))
            })
        });
        self.latest_flow = Some(key);
        self.flows[key].users += 1;
        key
    }

    #[inline]
    fn forget_if_unused(&mut self, key: FlowKey) {
        if self.flows[key].is_unused() {
            self.flows_by_name.remove(&self.flows.remove(key).name);
            self.forget_closed_endpoints();
        }
    }

    /// Starts an operation whose trigger has fired, unless it must wait its turn.
    pub fn admit(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &mut self.ops[key];
        if op.start_or_hold(key, objects, &mut self.flows[op.flow]) {
            self.launching.push_back(key);
        }
    }

    pub fn has_launches(&self) -> bool {
        !self.launching.is_empty()
    }

    /// Hands started operations to their PDCs.
    pub fn launch(&mut self, cx: &mut EventContext<'_, impl HostAccess>, pds: &mut Pds) {
        while let Some(key) = self.launching.pop_front() {
            self.launch_one(cx, pds, key);
        }
    }

    #[inline(always)]
    fn launch_one(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pds: &mut Pds,
        key: OpKey,
    ) {
        let op = &self.ops[key];
        let result = match op.opcode() {
            _ if op.status != Status::OK || op.voided => Err(Status::CANCELLED),
            Opcode::DATAGRAM_SEND => self.launch_datagram(cx, key),
            _ if self.suits_rudi(op) => self.launch_rudi(cx.host, key),
            _ => self.launch_reliable(cx, pds, key),
        };
        if let Err(status) = result {
            self.ops[key].fail(status);
            self.finish(cx.objects, key);
        }
    }

    #[inline(never)]
    fn launch_datagram(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: OpKey,
    ) -> Result<(), Status> {
        let op = &self.ops[key];
        let payload_size = cx
            .host
            .payload_size(&self.flows[op.flow].path)
            .ok_or(Status::UNREACHABLE)?;
        if op.length() > payload_size.into() {
            return Err(Status::PATH_MTU);
        }
        self.ops[key].choose_format(|| payload_size);
        self.load_payload(cx, key)?;
        self.datagrams.push_back(key);
        Ok(())
    }

    #[inline(always)]
    fn launch_reliable(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pds: &mut Pds,
        key: OpKey,
    ) -> Result<(), Status> {
        let op = &self.ops[key];
        let (flow, lane) = (op.flow, op.lane());
        let is_matched = matches!(lane, Lane::Sends | Lane::TaggedAtomics);
        // An older release would not even refuse it.
        if lane == Lane::TaggedAtomics && self.flows[flow].hpc == Support::No {
            self.ops[key].refuse(ReturnCode::UNSUPPORTED_OP);
            return Err(Status::REFUSED);
        } else if let Extension::Atomic(..) = op.extension {
            self.load_payload(cx, key)?;
            // With no `initiator` field, it would be held to UET's rules and not libfabric's.
            if cx.host.is_standard(&self.flows[flow].path) {
                self.ops[key].peer.remove(AvFlags::SMALL_HEADERS);
            }
        }
        if self.flows[flow].is_disabled && self.flows[flow].route(lane).0 == Lane::Sends {
            self.backoffs.keep_unsent(flow, key);
            return Ok(());
        }
        let pdc = match self.flows[flow].pdc(lane) {
            Some(pdc) => pdc,
            None => self.open_pdc(cx, pds, flow, lane)?,
        };
        let Some(used) = &mut self.pdcs[pdc.slot()] else {
            return Err(Status::DEVICE_FAILED);
        };
        let op = &mut self.ops[key];
        if used.reads >= u16::MAX.into() {
            return Err(Status::LIMIT);
        }
        while used.reads > 0 && self.reads.contains_key(&(pdc, used.next_message)) {
            used.next_message = used.next_message.next();
        }
        op.header.message_id = used.next_message;
        if is_matched {
            op.header.ri_generation = self.flows[flow].generation;
        }
        op.choose_format(|| pds.current_payload_size(cx.now, pdc));
        let id = used.next_message;
        used.next_message = id.next();
        let mut message = op.message(Owner::Op(key).into());
        if op.opcode().fetches() {
            op.unread = op.report.length;
        } else if op.is_read() {
            op.unread = op.length();
            used.reads += 1;
            self.reads.insert((pdc, id), key);
            if op.asks_at_once() {
                message.length = 0;
            }
        } else if op.deferral.token != 0 {
            message = self.plan_push(cx.objects, pds, pdc, key);
        }
        pds.submit(cx.now, pdc, message);
        Ok(())
    }

    #[cold]
    fn open_pdc(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pds: &mut Pds,
        key: FlowKey,
        lane: Lane,
    ) -> Result<PdcHandle, Status> {
        let flow = &mut self.flows[key];
        let (lane, mode) = flow.route(lane);

        let limits = cx.host.path_limits(&flow.path).ok_or(Status::UNREACHABLE)?;
        // Among rivals, none gets more than is left over, so the greedy cannot take the last.
        let left = match cx.objects.contexts.len() {
            1 => u32::MAX,
            _ => pds.free_pdcs() as u32,
        };
        let context = cx.objects.context_of(flow.name.endpoint);
        if (context.as_ref())
            .is_some_and(|context| context.usage.pdcs >= context.limits.pdcs.min(left))
        {
            return Err(Status::LIMIT);
        }
        let pdc = pds.open(cx.now, flow.path, mode).ok_or(Status::LIMIT)?;
        if let Some(context) = context {
            context.usage.pdcs += 1;
        }
        pds.set_limits(pdc, limits);
        flow.pdcs[lane as usize] = Some(pdc);
        if self.pdcs.len() <= pdc.slot() {
            self.pdcs.resize(pdc.slot() + 1, None);
        }
        self.pdcs[pdc.slot()] = Some(PdcUse {
            flow: key,
            lane,
            next_message: MessageId(1),
            reads: 0,
        });
        Ok(pdc)
    }

    pub fn has_datagrams(&self) -> bool {
        !self.datagrams.is_empty()
    }

    pub fn send_datagrams(&mut self, objects: &mut Objects, sink: &mut impl BurstSink) {
        while let Some(key) = self.datagrams.pop_front() {
            let op = &self.ops[key];
            let prologue = Prologue::new(
                PacketType::UUD_REQ,
                op.header.format.next_header(),
                Flags::empty(),
            );
            let header = Uud {
                prologue,
                ..Uud::default()
            };
            let path = &self.flows[op.flow].path;
            op.fill(
                &OutgoingPackets::single(path, Entropy::HOME, header, op.chunk(key)),
                sink,
            );
            self.finish(objects, key);
        }
    }

    #[inline(always)]
    pub fn is_abandoned(&self, key: OpKey) -> bool {
        self.ops[key].is_abandoned()
    }

    #[inline(always)]
    pub fn fill(
        &mut self,
        key: OpKey,
        burst: &OutgoingPackets<'_, impl DeliveryHeader>,
        sink: &mut impl BurstSink,
    ) {
        let op = &self.ops[key];
        op.fill(burst, sink);
        if op.is_read() && op.header.format.is_short() {
            self.note_short_read(key, burst.header.as_bytes());
        }
    }

    pub fn on_memory_fault(&mut self, key: OpKey) {
        if let Some(op) = self.ops.get_mut(key) {
            op.voided = true;
            op.fail(Status::LOCAL_FAULT);
        }
    }

    /// Ends an operation that no PDC refers to any more, unless its target's read must end first.
    fn finish(&mut self, objects: &mut Objects, key: OpKey) {
        if objects.late.holds() && self.hold_op(key) {
            return;
        }
        let op = &mut self.ops[key];
        let (flow_key, flow) = (op.flow, &mut self.flows[op.flow]);
        if op.deferral.token != 0 {
            if op.awaits_read(flow) {
                return;
            }
            self.tokens.remove(&op.deferral.token);
        }
        op.shed_weight(objects, flow, &mut self.pauses);
        if let Purpose::Application(kind) = op.purpose {
            match op.status {
                Status::OK => op.report_success(objects),
                _ => op.report_failure(objects, kind, &flow.name.peer),
            }
            op.uncharge(objects);
            if op.stage != Stage::Held {
                flow.started -= 1;
                flow.reads -= u32::from(op.is_read());
            }
            if let LocalData::Inline(bytes) = &mut op.payload {
                self.buffers.give(std::mem::take(bytes));
            }
            self.ops.delete(key);
        } else {
            self.finish_control(objects, key);
        }
        let flow = &mut self.flows[flow_key];
        while let Some(&next) = flow.held.front()
            && self.ops[next].try_start(objects, flow)
        {
            flow.held.pop_front();
            self.launching.push_back(next);
        }
        flow.users -= 1;
        if flow.users == 0 && flow.is_unused() {
            self.forget_if_unused(flow_key);
        }
    }

    /// Ends an operation that still waits for its trigger: with CANCELLED, or silently.
    pub fn withdraw(&mut self, objects: &mut Objects, key: OpKey, report: bool) {
        if report {
            self.ops[key].status = Status::CANCELLED;
        } else {
            self.detach(objects, key);
        }
        self.finish(objects, key);
    }

    /// Cuts an operation off from its endpoint and its memory. An inline payload still goes.
    fn detach(&mut self, objects: &mut Objects, key: OpKey) {
        let op = &mut self.ops[key];
        op.shed_weight(objects, &mut self.flows[op.flow], &mut self.pauses);
        if let Purpose::Application(kind) = op.purpose {
            op.uncharge(objects);
            op.voided |=
                matches!(op.payload, LocalData::Memory(_)) || kind == CompletionKind::FETCH_ATOMIC;
        }
        (op.report.endpoint, op.report.counter) = (EndpointId::NONE, CounterId::NONE);
    }

    /// Lets go of an endpoint that has no triggered operations left, and returns its PDCs.
    /// What they have not delivered by `deadline` is given up.
    pub fn close_endpoint(
        &mut self,
        objects: &mut Objects,
        id: EndpointId,
        deadline: Instant,
    ) -> Vec<PdcHandle> {
        self.detach_rendezvous_reads(id);
        let (mut pdcs, flows) = (
            Vec::new(),
            self.flows.select(|flow| flow.name.endpoint == id),
        );
        for &key in &flows {
            let flow = &mut self.flows[key];
            flow.resume(|_| true, &mut self.pauses);
            self.flows_by_name.remove(&flow.name);
            flow.name.endpoint = EndpointId::NONE;
            pdcs.extend(flow.pdcs.iter().flatten());
        }
        if let Some(context) = objects.context_of(id) {
            context.usage.pdcs -= pdcs.len() as u32;
        }
        let ops = self.ops.select(|op| op.report.endpoint == id);
        self.adopt(&flows, &ops, deadline);
        ops.iter().for_each(|&key| self.detach(objects, key));
        for key in ops {
            if self.ops[key].stage == Stage::AwaitingTarget {
                self.finish(objects, key);
            }
        }
        flows
            .into_iter()
            .for_each(|flow| self.cancel_backoff(objects, flow));
        pdcs
    }

    pub fn forget_counter(&mut self, id: CounterId) {
        for op in self.ops.values_mut().filter(|op| op.report.counter == id) {
            op.report.counter = CounterId::NONE;
        }
    }
}

impl Op {
    #[inline(always)]
    fn shed_weight(
        &mut self,
        objects: &mut Objects,
        flow: &mut Flow,
        pauses: &mut Vec<PauseChange>,
    ) {
        let weight = std::mem::take(&mut self.weight);
        flow.shed_load(self.class(), weight, pauses);
        if !self.report.endpoint.is_none() {
            objects.contexts[self.report.context].usage.load -= weight;
        }
    }

    #[inline(always)]
    fn uncharge(&self, objects: &mut Objects) {
        if !self.report.endpoint.is_none() {
            let usage = &mut objects.contexts[self.report.context].usage;
            usage.transmits -= 1;
            usage.inline_bytes -= self.payload.inline_bytes();
        }
    }

    /// Starts it, or puts it behind those that wait. Says whether it has started.
    #[inline(always)]
    fn start_or_hold(&mut self, key: OpKey, objects: &mut Objects, flow: &mut Flow) -> bool {
        let has_started = flow.held.is_empty() && self.try_start(objects, flow);
        if !has_started {
            flow.held.push_back(key);
        }
        has_started
    }

    /// Starts it, unless it must wait for operations before it. Says which.
    #[inline(always)]
    fn try_start(&mut self, objects: &mut Objects, flow: &mut Flow) -> bool {
        // A target reads its memory again for each resend, so an ordered write waits for reads,
        // and so does a send that is ordered with them.
        let must_wait = flow.reads > 0
            && (flow.hpc == Support::Asked
                || (!self.is_read() && flow.orders_with_reads(self.lane())));
        if must_wait || (self.report.flags.contains(TxFlags::FENCE) && flow.started > 0) {
            return false;
        }
        flow.started += 1;
        flow.reads += u32::from(self.is_read());
        self.stage = Stage::Sending;
        if self
            .report
            .flags
            .contains(TxFlags::INJECT_COMPLETE | TxFlags::INLINE)
            && self.status == Status::OK
            && !self.opcode().fetches()
        {
            self.report_success(objects);
            (self.report.cookie, self.report.counter) = (0, CounterId::NONE);
            self.report.flags.remove(TxFlags::COMPLETION);
        }
        true
    }

    #[inline(always)]
    fn report_success(&self, objects: &mut Objects) {
        if self.report.flags.contains(TxFlags::COMPLETION)
            && let Purpose::Application(kind) = self.purpose
            && let Some(endpoint) = objects.endpoints.table.get(self.report.endpoint)
        {
            (objects.cqs).push(endpoint.bindings.tx_cq, self.completion(kind));
        }
        (objects.counters).count(self.report.counter, true, self.report.length);
    }

    #[cold]
    fn report_failure(&self, objects: &mut Objects, kind: CompletionKind, peer: &EndpointAddress) {
        let mut completion = self.completion(kind);
        completion.flags |= CompletionFlags::TARGET;
        (completion.source, completion.job) = (*peer, JobId(self.header.job_id));
        if let Some(endpoint) = objects.endpoints.table.get(self.report.endpoint) {
            let cq = endpoint.bindings.tx_cq;
            let is_inject =
                self.report.cookie == 0 && !self.report.flags.contains(TxFlags::COMPLETION);
            objects.complete_failed(cq, completion, is_inject || cq.is_none());
        } else if !self.voided {
            objects.incidents.on_dropped(completion);
        }
        (objects.counters).count(self.report.counter, false, self.report.length);
    }
}
