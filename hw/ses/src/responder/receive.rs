//! Posted receives, and the commands of the receive ring.

use uet_regmap::address::EndpointAddress;
use uet_regmap::admin::EnableEndpoint;
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{RxDescriptor, RxFlags, RxOpcode, Segment};
use uet_regmap::ids::{CounterId, CqId, EndpointId, JobId};
use uet_regmap::status::Status;

use super::Responder;
use super::chains::Links;
use super::info::MessageInfo;
use super::matching::Pattern;
use super::message::{MatchState, MessageKey};
use crate::dispatch::EventContext;
use crate::objects::Objects;
use crate::objects::counter::{Action, Triggered};
use crate::scatter::{Scatter, Segments};
use crate::table::key;
use crate::{ContextKey, Fault, HostAccess, Peer};

key! {
    /// A receive buffer.
    pub(crate) struct ReceiveKey;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReceiveState {
    /// In no queue yet.
    Unposted,
    Posted,
    /// It takes no more messages, and ends with the last one that it has.
    Retired,
}

pub(crate) struct Receive {
    pub context: ContextKey,
    pub endpoint: EndpointId,
    pub memory: Scatter,
    pub pattern: Pattern,
    /// Its place in posting order, and in the chain of its pattern.
    pub sequence: u64,
    pub chain: u64,
    pub links: Links,
    pub cookie: u64,
    pub by_cookie: Links,
    flags: RxFlags,
    counter: CounterId,
    cq: CqId,
    state: ReceiveState,
    /// Bytes given to messages.
    used: u64,
    /// Messages that have a slot and have not ended.
    open_slots: u32,
    /// How the buffer itself ends, once its messages have.
    status: Status,
}

/// The part of a receive buffer that one message has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub receive: ReceiveKey,
    pub offset: u64,
    /// Less than the message's length if it is truncated.
    pub length: u32,
}

impl Receive {
    pub fn is_posted(&self) -> bool {
        self.state == ReceiveState::Posted
    }

    /// Writes as much as fits `slot` of a message's bytes from `offset` on.
    #[inline(always)]
    pub fn place(
        &self,
        host: &mut impl HostAccess,
        slot: Slot,
        offset: usize,
        bytes: &[u8],
    ) -> Status {
        let fitting = bytes
            .len()
            .min((slot.length as usize).saturating_sub(offset));
        let at = slot.offset + offset as u64;
        match (self.memory).write_posted(host, self.context, at, &bytes[..fitting]) {
            Ok(()) => Status::OK,
            Err(Fault) => Status::LOCAL_FAULT,
        }
    }

    /// Makes a shared receive report as the endpoint `id` would, and returns the counter for that.
    #[inline(never)]
    fn report_through(&mut self, objects: &Objects, id: EndpointId) -> CounterId {
        let bindings = &objects.endpoints[id].bindings;
        self.cq = bindings.rx_cq;
        counter_of(self.counter, self.flags, bindings)
    }

    fn is_multi(&self) -> bool {
        self.flags.contains(RxFlags::MULTI)
    }

    fn queue(&self) -> usize {
        self.flags.contains(RxFlags::TAGGED).into()
    }

    /// A multi-receive buffer that is partly used gives way, rather than truncate a message.
    fn gives_way_to(&self, length: u32) -> bool {
        self.used > 0 && self.memory.length() - self.used < length.into()
    }

    fn completion(&self, kind: CompletionKind) -> Completion {
        let mut flags = CompletionFlags::empty();
        flags.set(
            CompletionFlags::TAGGED,
            self.flags.contains(RxFlags::TAGGED),
        );
        flags.set(CompletionFlags::MULTI, self.is_multi());
        Completion {
            cookie: self.cookie,
            endpoint: self.endpoint,
            flags,
            kind,
            ..Completion::default()
        }
    }
}

/// What counts a receive that names `own`.
#[inline(always)]
fn counter_of(own: CounterId, flags: RxFlags, bindings: &EnableEndpoint) -> CounterId {
    match own {
        CounterId::NONE if !flags.contains(RxFlags::UNCOUNTED) => bindings.counters.receive,
        counter => counter,
    }
}

fn pattern_of(descriptor: &RxDescriptor, peer: Option<&Peer>) -> Pattern {
    match peer.filter(|_| descriptor.flags.contains(RxFlags::DIRECTED)) {
        Some(peer) => directed_pattern(descriptor, peer),
        None => pattern_with(descriptor, None, descriptor.job),
    }
}

/// Inlined, it would be computed from an absent peer too and then discarded, which Valgrind reports.
#[inline(never)]
fn directed_pattern(descriptor: &RxDescriptor, peer: &Peer) -> Pattern {
    let source = EndpointAddress {
        reserved: 0,
        ..peer.entry.address
    };
    let job = match descriptor.job {
        JobId::UNSPECIFIED => peer.entry.job,
        job => job,
    };
    pattern_with(descriptor, Some(source), job)
}

#[inline(always)]
fn pattern_with(descriptor: &RxDescriptor, source: Option<EndpointAddress>, job: JobId) -> Pattern {
    let job = (job != JobId::UNSPECIFIED).then_some(job);
    match descriptor.flags.contains(RxFlags::TAGGED) {
        true => Pattern::new(descriptor.tag, descriptor.ignore, source, job),
        false => Pattern::new(0, 0, source, job),
    }
}

/// The completion of a command that has no buffer of its own.
fn answer(
    id: EndpointId,
    descriptor: &RxDescriptor,
    kind: CompletionKind,
    status: Status,
) -> Completion {
    let mut flags = CompletionFlags::empty();
    flags.set(
        CompletionFlags::TAGGED,
        descriptor.flags.contains(RxFlags::TAGGED),
    );
    Completion {
        cookie: descriptor.cookie,
        tag: descriptor.tag,
        endpoint: id,
        status,
        flags,
        kind,
        ..Completion::default()
    }
}

#[inline(always)]
fn complete(objects: &mut Objects, completion: Completion) {
    objects.cqs.push(
        objects.endpoints[completion.endpoint].bindings.rx_cq,
        completion,
    );
}

impl Responder {
    /// Takes a RECEIVE, PEEK or CLAIM. An error means that the descriptor breaks the ABI.
    pub fn post(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        id: EndpointId,
        descriptor: &RxDescriptor,
        peer: Option<&Peer>,
        segments: &[Segment],
    ) -> Result<(), Status> {
        let (triggered, multi) = (
            !descriptor.trigger.counter.is_none(),
            descriptor.flags.contains(RxFlags::MULTI),
        );
        let is_receive = descriptor.opcode == RxOpcode::RECEIVE;
        if ((triggered || multi) && !is_receive) || (multi && segments.len() > 1) {
            return Err(Status::BAD_FIELD);
        }
        let (memory, pattern) = (Segments::check(segments)?, pattern_of(descriptor, peer));
        let kind = if is_receive {
            CompletionKind::RECEIVE
        } else {
            CompletionKind::PEEK
        };
        match descriptor.opcode {
            RxOpcode::CLAIM => self.claim(cx, id, descriptor, memory),
            RxOpcode::RECEIVE | RxOpcode::PEEK
                if descriptor.flags.contains(RxFlags::DIRECTED) && peer.is_none() =>
            {
                complete(cx.objects, answer(id, descriptor, kind, Status::BAD_PEER));
            }
            RxOpcode::PEEK => self.peek(cx.objects, id, descriptor, &pattern),
            RxOpcode::RECEIVE => {
                let key = self.add_receive(cx.objects, id, descriptor, memory, pattern);
                if triggered {
                    let (context, cookie) = (self.receives[key].context, descriptor.cookie);
                    let work = Triggered {
                        context,
                        endpoint: id,
                        cookie,
                        name: Some(descriptor.claim),
                        action: Action::Receive(key),
                    };
                    cx.objects.counters.wait(&descriptor.trigger, work);
                } else {
                    self.offer(cx, key);
                }
            }
            _ => return Err(Status::BAD_OPCODE),
        }
        Ok(())
    }

    #[inline(always)]
    fn add_receive(
        &mut self,
        objects: &mut Objects,
        id: EndpointId,
        descriptor: &RxDescriptor,
        memory: Segments<'_>,
        pattern: Pattern,
    ) -> ReceiveKey {
        let endpoint = &objects.endpoints[id];
        let own = descriptor.trigger.completion_counter;
        let counter = counter_of(own, descriptor.flags, &endpoint.bindings);
        objects.contexts[endpoint.context].usage.receives += 1;
        let (key, receive) = self.receives.insert_with(
            #[inline(always)]
            || Receive {
                context: endpoint.context,
                endpoint: id,
                memory: Scatter::default(),
                pattern,
                sequence: 0,
                chain: 0,
                links: Links::default(),
                cookie: descriptor.cookie,
                by_cookie: Links::default(),
                flags: descriptor.flags,
                counter,
                cq: endpoint.bindings.rx_cq,
                state: ReceiveState::Unposted,
                used: 0,
                open_slots: 0,
                status: Status::OK,
            },
        );
        receive.memory.set(memory);
        key
    }

    /// Gives a new receive the unexpected messages that it matches, and posts it if it has room left.
    #[inline(always)]
    pub fn offer(&mut self, cx: &mut EventContext<'_, impl HostAccess>, key: ReceiveKey) {
        loop {
            let receive = &self.receives[key];
            let queues = &mut cx.objects.endpoints[receive.endpoint].queues[receive.queue()];
            let Some(message) = queues.find_message(&receive.pattern, &mut self.messages) else {
                self.receives[key].state = ReceiveState::Posted;
                self.cookies.add(key, &mut self.receives);
                return queues.post(key, &mut self.receives);
            };
            let length = self.messages[message].info.length;
            if receive.gives_way_to(length) {
                return self.end_receive(cx.objects, key, Status::OK);
            }
            queues.unlist(message, &mut self.messages);
            let slot = self.take_slot(cx.objects, key, length);
            let is_last = self.receives[key].state == ReceiveState::Retired;
            self.give_slot(cx, message, slot);
            if is_last {
                return;
            }
        }
    }

    /// Finds room for a message that has just arrived.
    #[inline(always)]
    pub(super) fn find_slot(
        &mut self,
        objects: &mut Objects,
        id: EndpointId,
        info: &MessageInfo,
    ) -> Option<Slot> {
        loop {
            let key = objects.endpoints[id].queues[usize::from(info.is_tagged())]
                .find_receive(&info.envelope, &mut self.receives)?;
            if !self.receives[key].gives_way_to(info.length) {
                return Some(self.take_slot(objects, key, info.length));
            }
            self.end_receive(objects, key, Status::OK);
        }
    }

    #[inline(always)]
    fn take_slot(&mut self, objects: &mut Objects, key: ReceiveKey, length: u32) -> Slot {
        let receive = &mut self.receives[key];
        let room = receive.memory.length() - receive.used;
        let slot = Slot {
            receive: key,
            offset: receive.used,
            length: room.min(length.into()) as u32,
        };
        receive.used += u64::from(slot.length);
        receive.open_slots += 1;
        let minimum = || objects.endpoints[receive.endpoint].multi_recv_minimum;
        if !receive.is_multi() || room - u64::from(slot.length) < minimum().max(1) {
            self.retire(objects, key);
        }
        slot
    }

    #[inline(always)]
    fn retire(&mut self, objects: &mut Objects, key: ReceiveKey) {
        let receive = &mut self.receives[key];
        if std::mem::replace(&mut receive.state, ReceiveState::Retired) == ReceiveState::Posted {
            objects.endpoints[receive.endpoint].queues[receive.queue()]
                .unpost(key, &mut self.receives);
            self.cookies.remove(key, &mut self.receives);
        }
    }

    /// Ends a receive otherwise than by a message, once the messages in it have ended.
    #[inline(never)]
    pub fn end_receive(&mut self, objects: &mut Objects, key: ReceiveKey, status: Status) {
        self.retire(objects, key);
        self.receives[key].status = status;
        if self.receives[key].open_slots == 0 {
            self.release(objects, key);
        }
    }

    #[inline(never)]
    fn release(&mut self, objects: &mut Objects, key: ReceiveKey) {
        let receive = &self.receives[key];
        let failed = receive.status != Status::OK;
        let mut completion = receive.completion(if failed {
            CompletionKind::RECEIVE
        } else {
            CompletionKind::RELEASE
        });
        (completion.status, completion.tag) = (receive.status, receive.pattern.tag());
        completion.address = receive.memory.address(0);
        completion
            .flags
            .set(CompletionFlags::RELEASED, receive.is_multi());
        if failed {
            objects.counters.count(receive.counter, false, 0);
        }
        complete(objects, completion);
        self.drop_receive(objects, key);
    }

    #[inline(always)]
    pub fn drop_receive(&mut self, objects: &mut Objects, key: ReceiveKey) {
        let receive = &self.receives[key];
        objects.contexts[receive.context].usage.receives -= 1;
        if receive.is_posted() {
            self.cookies.remove(key, &mut self.receives);
        }
        self.receives.delete(key);
    }

    /// Reports the end of the message in `slot`. `about` describes the message.
    #[inline(always)]
    pub(super) fn close_slot(&mut self, objects: &mut Objects, slot: Slot, about: Completion) {
        if objects.late.holds() && self.hold_message(slot, about) {
            return;
        }
        let receive = &mut self.receives[slot.receive];
        receive.open_slots -= 1;
        let counter = match about.endpoint == receive.endpoint {
            true => receive.counter,
            false => receive.report_through(objects, about.endpoint),
        };
        let is_last = receive.state == ReceiveState::Retired && receive.open_slots == 0;
        let own = receive.completion(CompletionKind::RECEIVE);
        let mut completion = Completion {
            cookie: own.cookie,
            kind: own.kind,
            flags: own.flags | about.flags,
            ..about
        };
        completion.address = receive.memory.address(slot.offset);
        (completion.length, completion.overflow) = (slot.length, about.length - slot.length);
        if completion.status == Status::OK && completion.overflow > 0 {
            completion.status = Status::TRUNCATED;
        }
        let success = completion.status == Status::OK;
        let reported = !success || receive.flags.intersects(RxFlags::COMPLETION);
        // A release that this completion cannot carry gets one of its own.
        let releases = is_last && receive.status == Status::OK && (reported || !receive.is_multi());
        completion
            .flags
            .set(CompletionFlags::RELEASED, releases && receive.is_multi());
        objects.counters.count(counter, success, slot.length);
        if !success {
            objects.complete_failed(receive.cq, completion, false);
        } else if reported {
            objects.cqs.push(receive.cq, completion);
        }
        if releases {
            self.drop_receive(objects, slot.receive);
        } else if is_last {
            self.release(objects, slot.receive);
        }
    }

    fn peek(
        &mut self,
        objects: &mut Objects,
        id: EndpointId,
        descriptor: &RxDescriptor,
        pattern: &Pattern,
    ) {
        let queues = &mut objects.endpoints[id].queues
            [usize::from(descriptor.flags.contains(RxFlags::TAGGED))];
        let Some(key) = queues.find_message(pattern, &mut self.messages) else {
            return complete(
                objects,
                answer(id, descriptor, CompletionKind::PEEK, Status::NO_MESSAGE),
            );
        };
        if descriptor
            .flags
            .intersects(RxFlags::RESERVE | RxFlags::DISCARD)
        {
            queues.unlist(key, &mut self.messages);
            self.messages[key].state = MatchState::Claimed;
        }
        self.report_peek(objects, key, descriptor);
        if descriptor.flags.contains(RxFlags::DISCARD) {
            self.discard(objects, key);
        } else if descriptor.flags.contains(RxFlags::RESERVE)
            && let Some(unreachable) = self.claims.insert((id, descriptor.claim), key)
        {
            self.discard(objects, unreachable);
        }
    }

    fn report_peek(&self, objects: &mut Objects, key: MessageKey, descriptor: &RxDescriptor) {
        if descriptor.flags.contains(RxFlags::COMPLETION) {
            let about = self.messages[key].completion();
            complete(
                objects,
                Completion {
                    cookie: descriptor.cookie,
                    kind: CompletionKind::PEEK,
                    status: Status::OK,
                    ..about
                },
            );
        }
    }

    fn claim(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        id: EndpointId,
        descriptor: &RxDescriptor,
        memory: Segments<'_>,
    ) {
        let Some(message) = self.claims.remove(&(id, descriptor.claim)) else {
            return complete(
                cx.objects,
                answer(id, descriptor, CompletionKind::RECEIVE, Status::NO_MESSAGE),
            );
        };
        if descriptor.flags.contains(RxFlags::DISCARD) {
            self.report_peek(cx.objects, message, descriptor);
            return self.discard(cx.objects, message);
        }
        let key = self.add_receive(
            cx.objects,
            id,
            descriptor,
            memory,
            pattern_of(descriptor, None),
        );
        let slot = self.take_slot(cx.objects, key, self.messages[message].info.length);
        self.give_slot(cx, message, slot);
    }

    /// Cancels the oldest posted receive with this cookie, and says whether there was one.
    pub fn cancel(&mut self, objects: &mut Objects, id: EndpointId, cookie: u64) -> bool {
        let Some(key) = self.cookies.oldest(id, cookie, &mut self.receives) else {
            return false;
        };
        self.end_receive(objects, key, Status::CANCELLED);
        true
    }

    pub fn forget_counter(&mut self, id: CounterId) {
        for receive in self
            .receives
            .values_mut()
            .filter(|receive| receive.counter == id)
        {
            receive.counter = CounterId::NONE;
        }
    }
}
