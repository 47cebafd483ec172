//! The sublayer's data path. Its admin commands are in `control`.

use std::collections::VecDeque;
use std::time::Duration;

use uet_pds::{AckPolicy, Arrival, Cause, Config, Instant, Path, Pds, PortId, Upper};
use uet_regmap::completion::Completion;
use uet_regmap::descriptor::{RxDescriptor, RxOpcode, Segment, Trigger, TxDescriptor};
use uet_regmap::failure::Incident;
use uet_regmap::ids::{CounterId, CqId, EndpointId};
use uet_regmap::ring::CounterValues;
use uet_regmap::statistics::Statistics;
use uet_regmap::status::Status;
use uet_wire::pds::{Flags, Header, PacketType};

use crate::dispatch::{Contents, Dispatch, EventContext, Owner, status_of};
use crate::initiator::Initiator;
use crate::objects::Objects;
use crate::objects::counter::{Action, Triggered};
use crate::responder::Responder;
use crate::stateless::StatelessCounters;
use crate::{Body, BurstSink, ContextKey, HostAccess, MIN_PAYLOAD, PauseChange, Peer, TransferId};

/// Spreads sweeps out when many messages are deferred, so that asking about them stays cheap.
const SWEEP_TIME_PER_MESSAGE: Duration = Duration::from_micros(50);

/// The semantic sublayer of one NIC, with its packet delivery sublayer.
pub struct Ses {
    pub(crate) pds: Pds,
    pub(crate) objects: Objects,
    pub(crate) initiator: Initiator,
    pub(crate) responder: Responder,
    /// When to look after deferred messages.
    next_sweep: Instant,
    pub(crate) stateless: StatelessCounters,
}

impl Ses {
    pub fn new(config: Config) -> Self {
        let first_token = fastrand::Rng::with_seed(!config.seed).u32(..);
        Self {
            pds: Pds::new(config),
            objects: Objects::default(),
            initiator: Initiator::new(first_token),
            responder: Responder::default(),
            next_sweep: Instant::NEVER,
            stateless: StatelessCounters::default(),
        }
    }

    /// Makes each job a secure domain of TSS. Must precede the first operation.
    pub fn secure_jobs(&mut self) {
        self.initiator.is_secure = true;
    }

    pub fn pds(&self) -> &Pds {
        &self.pds
    }

    /// See [`Pds::set_backlogged`].
    pub fn set_backlogged(&mut self, is_backlogged: bool) {
        self.pds.set_backlogged(is_backlogged);
    }

    /// Whether a sender waits for a receive to be posted here.
    #[inline]
    pub fn has_deferred_messages(&self) -> bool {
        self.responder.deferred_messages() > 0
    }

    /// Whether no operation, message or packet is held. Posted receives do not count.
    pub fn is_idle(&self) -> bool {
        let mut usages = self
            .objects
            .contexts
            .iter()
            .map(|(_, context)| context.usage);
        self.pds.is_idle()
            && self.initiator.is_idle()
            && self.responder.is_idle()
            && usages.all(|usage| usage.load == 0 && usage.inline_bytes == 0)
    }

    /// Whether it is idle, and has no object and no PDC either.
    pub fn holds_nothing(&self) -> bool {
        self.is_idle() && self.objects.is_empty() && self.pds.open_pdcs() == 0
    }

    /// The counts that this sublayer and the one below keep; the link's are 0.
    pub fn statistics(&self) -> Statistics {
        let (pds, target) = (self.pds.counters(), &self.responder.counts);
        Statistics {
            tx_acks: pds.tx_acks,
            tx_nacks: pds.tx_nacks + self.stateless.tx_nacks,
            rx_nacks: pds.rx_nacks + self.stateless.rx_nacks,
            resends: pds.resends + self.initiator.rudi.resends,
            probes: pds.probes,
            timeouts: pds.timeouts,
            drop_duplicate: pds.drop_duplicate,
            // A request that names another job than its domain's has been counted as both.
            drop_malformed: pds.drop_malformed + self.stateless.malformed - self.stateless.unbound,
            drop_stale: pds.drop_stale + self.stateless.stale,
            drop_no_resource: pds.drop_no_resource + self.stateless.no_resource,
            drop_binding: self.stateless.unbound,
            refusals: target.refusals,
            unexpected: target.unexpected,
            deferred: target.deferred,
            rendezvous: self.initiator.rendezvous_sends,
            pdc_failures: pds.pdc_failures,
            pdcs_open: self.pds.open_pdcs() as u64,
            unexpected_bytes: self.queued().unexpected_bytes,
            ..Statistics::default()
        }
    }

    #[inline]
    pub(crate) fn split<'a, H>(
        &'a mut self,
        now: Instant,
        host: &'a mut H,
    ) -> (&'a mut Pds, Dispatch<'a, H>) {
        let objects = &mut self.objects;
        let upper = Dispatch {
            cx: EventContext { now, objects, host },
            initiator: &mut self.initiator,
            responder: &mut self.responder,
            stateless: &mut self.stateless,
        };
        (&mut self.pds, upper)
    }

    /// Takes packets that came together.
    pub fn receive<'a>(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        arrival: &Arrival,
        mut packets: impl Iterator<Item = &'a [u8]> + Clone,
    ) {
        let arrival = &self.pds.config().network.normalize(arrival);
        let (pds, mut upper) = self.split(now, host);

        while let Some(packet) = packets.next() {
            match Header::parse(packet) {
                Ok((Header::Uud(uud), body)) => upper.on_datagram(arrival, uud, body),
                Ok((Header::Rudi(rudi), body)) => upper.on_rudi(arrival, rudi, body),
                Ok((Header::Nack(nack), _)) if nack.prologue.has(Flags::RUDI) => {
                    upper.on_rudi_nack(&arrival.path(), nack)
                }
                Ok((header, body)) => {
                    pds.receive(now, arrival, header, body, &mut packets, &mut upper);
                    upper.responder.amend_faults(now, pds);
                }
                Err(_) => upper.stateless.malformed += 1,
            }
        }
        self.drain_work_queue(now, host);
    }

    /// Carries out what the last event left to do, and whatever that leads to. Every call that
    /// takes a `host` ends with this.
    #[inline]
    pub fn drain_work_queue(&mut self, now: Instant, host: &mut impl HostAccess) {
        if self.has_queued_work() {
            self.run_queued_work(now, host);
        }
        let waiting = self.initiator.deferrable_sends() + self.responder.deferred_messages();
        if waiting == 0 {
            self.next_sweep = Instant::NEVER;
        } else if self.next_sweep == Instant::NEVER {
            self.plan_sweep(now, waiting as u32);
        }
    }

    #[inline(never)]
    fn plan_sweep(&mut self, now: Instant, waiting: u32) {
        let interval = self.pds.config().watch_interval();
        self.next_sweep = now + interval.max(SWEEP_TIME_PER_MESSAGE * waiting);
    }

    #[inline(never)]
    fn run_queued_work(&mut self, now: Instant, host: &mut impl HostAccess) {
        let Self {
            pds,
            objects,
            initiator,
            responder,
            ..
        } = self;
        let cx = &mut EventContext { now, objects, host };
        loop {
            if let Some(work) = cx.objects.counters.fired.pop_front() {
                match work.action {
                    Action::Transmit(key) => initiator.admit(cx.objects, key),
                    Action::Receive(key) => responder.offer(cx, key),
                    Action::Update(counter, op, value) => {
                        cx.objects.contexts[work.context].usage.transmits -= 1;
                        cx.objects.counters.update(counter, op, value);
                    }
                }
            } else if !responder.requests.is_empty() {
                (responder.requests.drain(..)).for_each(|r| initiator.request(cx.objects, r));
            } else if initiator.has_launches() {
                initiator.launch(cx, pds);
            } else if !initiator.outcomes.is_empty() {
                (initiator.outcomes.drain(..)).for_each(|o| responder.on_outcome(cx, o));
            } else if responder.replies.has_queued() {
                responder.replies.submit(cx, pds);
            } else {
                break;
            }
        }
    }

    /// Whether an enabled endpoint has room for another transmit descriptor.
    #[inline]
    pub fn can_transmit(&self, endpoint: EndpointId) -> bool {
        (self.initiator).has_room(&self.objects, &self.objects.endpoints[endpoint])
            && self.pds.has_memory_for_pdc()
    }

    /// Whether an enabled endpoint has room for its next receive descriptor. A lack of memory holds
    /// back only new buffers, since the other commands may be what frees some.
    #[inline]
    pub fn can_receive(&self, endpoint: EndpointId, next: impl FnOnce() -> RxOpcode) -> bool {
        let endpoint = &self.objects.endpoints[endpoint];
        let context = &self.objects.contexts[endpoint.context];
        context.usage.receives < context.limits.operations
            && (self.responder.admits_receive(context.usage.receives)
                || next() != RxOpcode::RECEIVE)
            && self.objects.cqs.has_room(endpoint.bindings.rx_cq)
    }

    #[inline(always)]
    fn check_posted_trigger(&self, endpoint: EndpointId, trigger: &Trigger) -> Result<(), Status> {
        match trigger.counter.is_none() && trigger.completion_counter.is_none() {
            true => Ok(()),
            false => self.check_trigger(self.objects.endpoints[endpoint].context, trigger),
        }
    }

    pub(crate) fn check_trigger(
        &self,
        context: ContextKey,
        trigger: &Trigger,
    ) -> Result<(), Status> {
        self.check_optional_counter(context, trigger.counter)?;
        self.check_optional_counter(context, trigger.completion_counter)
    }

    /// Takes a transmit descriptor of an enabled endpoint, with a body of the size that it states.
    /// `peer` is None if it names no address. An error means that it breaks the ABI.
    pub fn post_transmit(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        endpoint: EndpointId,
        descriptor: &TxDescriptor,
        body: &(impl Body + ?Sized),
        peer: Option<&Peer>,
    ) -> Result<(), Status> {
        self.check_posted_trigger(endpoint, &descriptor.trigger)?;
        let cx = &mut EventContext {
            now,
            objects: &mut self.objects,
            host,
        };
        (self.initiator).post(cx, &mut self.pds, endpoint, descriptor, peer, body)?;
        self.drain_work_queue(now, host);
        Ok(())
    }

    /// Takes a receive descriptor, as [`Self::post_transmit`] takes a transmit descriptor.
    pub fn post_receive(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        endpoint: EndpointId,
        descriptor: &RxDescriptor,
        segments: &[Segment],
        peer: Option<&Peer>,
    ) -> Result<(), Status> {
        self.check_posted_trigger(endpoint, &descriptor.trigger)?;
        if descriptor.opcode != RxOpcode::CANCEL {
            let cx = &mut EventContext {
                now,
                objects: &mut self.objects,
                host,
            };
            self.responder
                .post(cx, endpoint, descriptor, peer, segments)?;
        } else if !self
            .responder
            .cancel(&mut self.objects, endpoint, descriptor.cookie)
        {
            self.withdraw(1, true, |_, work| {
                work.endpoint == endpoint && work.cookie == descriptor.cookie
            });
        }
        self.drain_work_queue(now, host);
        Ok(())
    }

    /// Ends up to `limit` operations that wait for a trigger, and returns how many.
    pub(crate) fn withdraw(
        &mut self,
        limit: usize,
        report: bool,
        select: impl Fn(CounterId, &Triggered) -> bool,
    ) -> usize {
        let withdrawn = self.objects.counters.withdraw(limit, select);
        for work in &withdrawn {
            match work.action {
                Action::Transmit(key) => self.initiator.withdraw(&mut self.objects, key, report),
                Action::Receive(key) if report => {
                    self.responder
                        .end_receive(&mut self.objects, key, Status::CANCELLED)
                }
                Action::Receive(key) => self.responder.drop_receive(&mut self.objects, key),
                Action::Update(..) => self.objects.contexts[work.context].usage.transmits -= 1,
            }
        }
        withdrawn.len()
    }

    /// The host reports that `packet` cannot be delivered.
    pub fn on_undeliverable(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        path: &Path,
        packet: &[u8],
        cause: Cause,
    ) {
        let (pds, mut upper) = self.split(now, host);
        if let Ok((Header::Rudi(rudi), _)) = Header::parse(packet) {
            if rudi.prologue.kind() == PacketType::RUDI_REQ {
                let id = rudi.packet_id.get();
                (upper.initiator).on_rudi_undeliverable(upper.cx.objects, path, id, cause);
            }
        } else if cause == Cause::PathMtu {
            let payload_size = upper.cx.host.payload_size(path).unwrap_or(MIN_PAYLOAD);
            pds.on_oversized(now, path, packet, payload_size, &mut upper);
        } else {
            pds.on_undeliverable(now, path, packet, cause, &mut upper);
        }
        self.drain_work_queue(now, host);
    }

    /// The link has given a peer up.
    pub fn on_disconnected(
        &mut self,
        now: Instant,
        host: &mut impl HostAccess,
        path: &Path,
        cause: Cause,
    ) {
        let (pds, mut upper) = self.split(now, host);
        // What waits on no PDC fails first, and should say as much.
        (pds.observations().filter(|pdc| pdc.path.ends() == *path))
            .for_each(|pdc| upper.failing(&pdc));
        (upper.initiator).on_disconnected(upper.cx.objects, path, status_of(cause));
        pds.fail_path(now, path, cause, &mut upper);
        (upper.responder).on_disconnected(&mut upper.cx, path, status_of(cause));
        self.drain_work_queue(now, host);
    }

    /// The link could not read memory that it was given in the last [`Self::transmit`].
    pub fn on_memory_fault(&mut self, transfer: TransferId) {
        match transfer.0.into() {
            Owner::Op(key) => self.initiator.on_memory_fault(key),
            Owner::Reply(key) => {
                let is_refused = (self.responder.replies).on_memory_fault(&mut self.initiator, key);
                self.responder.counts.refusals += u64::from(is_refused);
            }
        }
    }

    /// When [`Self::on_timeout`] is next needed.
    #[inline]
    pub fn deadline(&self) -> Instant {
        let own = (self.initiator.rudi.deadline()).min(self.initiator.orphan_deadline());
        let own = own.min(self.initiator.backoff_deadline());
        (self.pds.deadline().min(self.next_sweep)).min(own.min(self.objects.late.deadline()))
    }

    pub fn on_timeout(&mut self, now: Instant, host: &mut impl HostAccess) {
        if self.objects.late.holds() {
            self.settle_late_copies(now, host);
        }
        let (pds, mut upper) = self.split(now, host);
        pds.on_timeout(now, &mut upper);
        upper.cx.objects.incidents.is_abandoning = true;
        while let Some(pdc) = upper.initiator.next_expired(now, upper.cx.objects) {
            pds.fail(now, pdc, Cause::Silence, None, &mut upper);
        }
        self.objects.incidents.is_abandoning = false;
        self.initiator.on_rudi_timeout(now);
        if self.initiator.backoff_deadline() <= now {
            self.initiator.end_backoffs(now, &self.pds);
        }
        if self.next_sweep <= now {
            self.next_sweep = Instant::NEVER;
            self.initiator.sweep();
            self.responder.sweep();
        }
        self.drain_work_queue(now, host);
    }

    /// Whether [`Self::transmit`] has packets to send, held ACKs aside.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.pds.has_output()
            || self.initiator.has_datagrams()
            || self.has_rudi()
            || self.has_queued_work()
    }

    fn has_rudi(&self) -> bool {
        self.initiator.rudi.has_output() || !self.responder.rudi.is_empty()
    }

    #[inline]
    fn has_queued_work(&self) -> bool {
        self.initiator.has_launches()
            || !self.objects.counters.fired.is_empty()
            || !self.responder.requests.is_empty()
            || !self.initiator.outcomes.is_empty()
            || self.responder.replies.has_queued()
    }

    /// Sends datagrams and RUDI packets, at most `bursts` bursts from PDCs, and replies.
    /// A datagram ends as it is sent; call [`Self::drain_work_queue`] afterwards for what waited on it.
    pub fn transmit(
        &mut self,
        now: Instant,
        bursts: usize,
        acks: AckPolicy,
        sink: &mut impl BurstSink,
    ) {
        if self.initiator.has_datagrams() {
            self.initiator.send_datagrams(&mut self.objects, sink);
        }
        if self.has_rudi() {
            let deadline = now + self.pds.config().network.resend_timeout;
            self.initiator.send_rudi(deadline, sink);
            self.responder.rudi.send(sink);
        }
        let mut contents = Contents {
            objects: &self.objects,
            initiator: &mut self.initiator,
            responder: &self.responder,
        };
        self.pds.transmit(now, bursts, acks, &mut contents, sink);
    }

    /// Offers each queue's completions to `write`, which takes from the front what it has room for.
    #[inline]
    pub fn drain_completions(
        &mut self,
        mut write: impl FnMut(ContextKey, CqId, &mut VecDeque<Completion>),
    ) {
        let cqs = &mut self.objects.cqs;
        for position in (0..cqs.pending.len()).rev() {
            let id = cqs.pending[position];
            let cq = &mut cqs.table[id];
            write(cq.context, id, &mut cq.backlog);
            if cq.backlog.is_empty() {
                cqs.pending.swap_remove(position);
            }
        }
    }

    /// The contexts that have completions left after [`Self::drain_completions`].
    pub fn backlogged(&self) -> impl Iterator<Item = ContextKey> {
        let cqs = &self.objects.cqs;
        cqs.pending.iter().map(|&id| cqs.table[id].context)
    }

    /// Reports the counters that have changed.
    pub fn drain_counters(&mut self, report: impl FnMut(ContextKey, CounterId, CounterValues)) {
        self.objects.counters.drain_changed(report);
    }

    /// The pause bits that wait to be changed, those of an endpoint just destroyed included.
    pub fn pauses(&self) -> &[PauseChange] {
        &self.initiator.pauses
    }

    /// Reports the pause bits to change for the endpoints that still exist, in order.
    pub fn drain_pauses(&mut self, mut report: impl FnMut(ContextKey, &PauseChange)) {
        for change in self.initiator.pauses.drain(..) {
            if let Some(endpoint) = self.objects.endpoints.table.get(change.endpoint) {
                report(endpoint.context, &change);
            }
        }
    }

    #[inline]
    pub fn has_incidents(&self) -> bool {
        !self.objects.incidents.is_empty()
    }

    /// Takes the failures that the user must hear of. Call it now and then even if there are none.
    pub fn drain_incidents(&mut self) -> impl Iterator<Item = Incident> {
        self.objects.incidents.drain()
    }

    /// Whether there are completions, counter changes or pause bits to drain.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.objects.cqs.pending.is_empty() || self.has_counters_or_pauses()
    }

    #[inline]
    pub fn has_counters_or_pauses(&self) -> bool {
        self.objects.counters.has_changed() || !self.initiator.pauses.is_empty()
    }

    /// Starts to close the PDCs of a port that has no endpoint left. It is done when
    /// [`Pds::uses_port`] is false.
    pub fn drain_port(&mut self, now: Instant, host: &mut impl HostAccess, port: PortId) {
        let (pds, mut upper) = self.split(now, host);
        pds.drain_port(now, port, &mut upper);
        self.drain_work_queue(now, host);
    }

    /// Closes idle PDCs, if memory is too short for another.
    #[cold]
    pub fn make_room_for_pdcs(&mut self, now: Instant, host: &mut impl HostAccess) {
        if !self.pds.has_memory_for_pdc() {
            let (pds, mut upper) = self.split(now, host);
            pds.drain_idle(now, &mut upper);
            self.drain_work_queue(now, host);
        }
    }

    /// Gives up whatever is left on a port.
    pub fn abort_port(&mut self, now: Instant, host: &mut impl HostAccess, port: PortId) {
        self.objects.incidents.is_abandoning = true;
        // Failing one operation can start another that was fenced behind it.
        while self.pds.uses_port(port) {
            let (pds, mut upper) = self.split(now, host);
            pds.abort_port(now, port, &mut upper);
            self.drain_work_queue(now, host);
        }
        self.objects.incidents.is_abandoning = false;
    }
}
