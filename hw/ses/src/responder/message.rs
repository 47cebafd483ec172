//! Incoming messages: placed, buffered or deferred, and in the end reported.

use std::hash::BuildHasher;

use uet_pds::Path;
use uet_regmap::admin::{EndpointFlags, EndpointKind};
use uet_regmap::completion::Completion;
use uet_regmap::ids::EndpointId;
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, RequestFlags, ReturnCode, Tokens};

use super::chains::Links;
use super::info::MessageInfo;
use super::receive::{Receive, Slot};
use super::rendezvous::Rendezvous;
use super::request::Request;
use super::shape_indexes::MAX_INDEXES;
use super::tagged_atomic::{TaggedAtomic, status_of};
use super::{Placement, Rejection, Responder};
use crate::HostAccess;
use crate::buffers::Buffers;
use crate::dispatch::EventContext;
use crate::initiator::{ControlOutcome, ControlRequest, RestartRequest};
use crate::objects::Objects;
use crate::table::key;

/// What an unexpected message costs beyond its payload: its entry, and its share of the indexes
/// and of their spare capacity.
const MESSAGE_COST: usize = 384;
const _: () = assert!(size_of::<Message>() <= MESSAGE_COST * 2 / 3);

key! {
    /// An incoming message.
    pub(crate) struct MessageKey;
}

/// Who will get a message.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MatchState {
    /// Whichever receive matches first.
    Unexpected,
    Claimed,
    Matched(Slot),
    /// Nobody: it was discarded, or has been reported already.
    Discarded,
}

/// The header of a deferred message, and the progress of its RTR.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deferred {
    path: Path,
    tokens: Tokens,
    asking: bool,
    /// A sweep has passed since the RTR was acknowledged.
    overdue: bool,
}

/// Where a message's bytes are.
#[derive(Debug)]
pub(super) enum Body {
    /// They go straight into the matched slot.
    Placed,
    Buffered {
        bytes: Vec<u8>,
        complete: bool,
        /// Some have come out of order, so `bytes` may have gaps.
        disordered: bool,
        /// They are its operands.
        atomic: Option<TaggedAtomic>,
    },
    /// Still with the sender.
    Deferred(Deferred),
    /// The sender has begun again, and they go straight into the matched slot.
    Restarted(Deferred),
    /// They are read from the sender, but for an eager part that goes straight into the matched slot.
    Rendezvous(Rendezvous),
}

pub(crate) struct Message {
    pub endpoint: EndpointId,
    pub info: MessageInfo,
    pub state: MatchState,
    pub by_tag: Links,
    pub by_age: Links,
    pub by_shape: [Links; MAX_INDEXES],
    pub(super) body: Body,
    /// Its share of the room for unexpected messages.
    cost: u32,
    status: Status,
}

impl Message {
    #[inline(always)]
    pub(super) fn new(
        endpoint: EndpointId,
        info: MessageInfo,
        slot: Option<Slot>,
        body: Body,
    ) -> Self {
        Self {
            endpoint,
            info,
            state: slot.map_or(MatchState::Unexpected, MatchState::Matched),
            by_tag: Links::default(),
            by_age: Links::default(),
            by_shape: Default::default(),
            body,
            cost: 0,
            status: Status::OK,
        }
    }

    /// Takes room for an unexpected message, of which `kept` bytes will be buffered.
    #[inline(always)]
    pub(super) fn charge(
        &mut self,
        objects: &mut Objects,
        request: &Request<'_>,
        kept: usize,
        overtaken: bool,
    ) -> Result<(), Rejection> {
        // A peek must see the header data, which only the first packet has.
        let lacks_data = request.header.has(RequestFlags::HEADER_DATA) && self.info.data.is_none();
        let context = &mut objects.contexts[objects.endpoints[self.endpoint].context];
        let (limit, cost) = (context.limits.unexpected_bytes, cost_of(kept));
        if lacks_data || !(context.unexpected).admit(limit, self.sender_hash(), cost, overtaken) {
            return Err(Rejection::Busy);
        }
        self.cost = cost as u32;
        Ok(())
    }

    #[inline]
    pub fn completion(&self) -> Completion {
        self.info.completion(self.endpoint, self.status)
    }

    /// Keeps the first failure.
    #[inline]
    pub(super) fn fail(&mut self, status: Status) {
        if self.status == Status::OK {
            self.status = status;
        }
    }

    /// Where its bytes go, unless they are buffered or unwanted.
    #[inline]
    pub(super) fn slot(&self) -> Option<Slot> {
        match (&self.body, self.state) {
            (Body::Buffered { .. }, _) => None,
            (_, MatchState::Matched(slot)) => Some(slot),
            _ => None,
        }
    }

    /// Takes one packet's payload. `slot` is [`Self::slot`], with its receive.
    #[inline(always)]
    pub(super) fn fill(
        &mut self,
        host: &mut impl HostAccess,
        slot: Option<(&Receive, Slot)>,
        offset: usize,
        payload: &[u8],
    ) {
        if let Some((receive, slot)) = slot {
            let status = receive.place(host, slot, offset, payload);
            if status != Status::OK {
                self.status = status;
            }
        } else if let Body::Buffered {
            bytes, disordered, ..
        } = &mut self.body
        {
            if bytes.len() == offset {
                return bytes.extend_from_slice(payload);
            }
            *disordered = true;
            bytes.resize(bytes.len().max(offset + payload.len()), 0);
            bytes[offset..offset + payload.len()].copy_from_slice(payload);
        }
    }

    /// Picks the sender's share of the room for unexpected messages, alike in every run.
    fn sender_hash(&self) -> u64 {
        foldhash::fast::FixedState::default().hash_one(self.info.envelope.source) >> 32
    }
}

/// The room that an unexpected message takes, if `kept` of its bytes are buffered.
fn cost_of(kept: usize) -> usize {
    MESSAGE_COST + Buffers::capacity(kept)
}

/// The endpoint that takes a send, and the one whose receives it matches.
#[inline(always)]
pub(super) fn admit(
    objects: &Objects,
    request: &Request<'_>,
) -> Result<(EndpointId, EndpointId), Rejection> {
    let (id, endpoint) = (objects.endpoints).resolve(request.target(), request.credentials())?;
    if (endpoint.kind == EndpointKind::DATAGRAM) != (request.opcode() == Opcode::DATAGRAM_SEND) {
        Err(ReturnCode::UNSUPPORTED_OP.into())
    } else if endpoint.has(EndpointFlags::OWN_JOBS_ONLY) && !endpoint.jobs.contains(&request.job())
    {
        Err(ReturnCode::PERM_VIOLATION.into())
    } else if !objects.cqs.has_room(endpoint.bindings.rx_cq) {
        Err(Rejection::Busy)
    } else {
        Ok((id, endpoint.matcher))
    }
}

impl Responder {
    /// Gives a send, at the first of its packets to arrive, its place in match order. One that
    /// is whole and expected also ends here. `is_overtaken` says whether a later message waits
    /// behind it.
    #[inline(always)]
    pub(super) fn begin_send(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        request: &Request<'_>,
        is_overtaken: impl FnOnce(&Self) -> bool,
    ) -> Result<Placement, Rejection> {
        let objects = &mut *cx.objects;
        let deferrable = matches!(
            request.opcode(),
            Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND
        );
        let tokens = deferrable.then(|| Tokens::from_bits(request.header.buffer_offset));
        if let Some(tokens) = tokens.filter(|tokens| tokens.target != 0) {
            return self.begin_restart(request, tokens);
        }
        let (id, matcher) = admit(objects, request)?;
        let info = MessageInfo::of(request);
        let slot = self.find_slot(objects, matcher, &info);
        if let Some(slot) = slot.filter(|_| request.is_whole()) {
            let status = self.receives[slot.receive].place(cx.host, slot, 0, request.payload);
            self.close_slot(objects, slot, info.completion(id, status));
            return Ok(match request.truncation(slot) {
                Some(length) => Placement::Truncated(length),
                None => Placement::Void,
            });
        }
        let message = Message::new(id, info, slot, Body::Placed);
        if slot.is_some() {
            return Ok(Placement::Message(self.messages.insert(message)));
        }
        let overtaken = is_overtaken(self);
        self.keep_unexpected(objects, message, request, tokens, overtaken)
    }

    #[inline(never)]
    fn keep_unexpected(
        &mut self,
        objects: &mut Objects,
        mut message: Message,
        request: &Request<'_>,
        tokens: Option<Tokens>,
        overtaken: bool,
    ) -> Result<Placement, Rejection> {
        let context = &objects.contexts[objects.endpoints[message.endpoint].context];
        let may_buffer = message.info.length <= context.limits.eager_size
            && !request.header.has(RequestFlags::DELIVERY_COMPLETE)
            && context.unexpected.is_roomy(
                context.limits.unexpected_bytes,
                cost_of(message.info.length as usize),
            );
        let tokens = tokens.filter(|_| !may_buffer);
        let clashes = tokens.is_some_and(|tokens| {
            self.deferred
                .contains_key(&(*request.path, tokens.initiator))
        });
        let kept = if tokens.is_some() {
            0
        } else {
            message.info.length as usize
        };
        if clashes {
            return Err(Rejection::Busy);
        }
        message.charge(objects, request, kept, overtaken)?;
        message.body = match tokens {
            Some(Tokens { initiator, .. }) => {
                self.last_token = self.last_token.wrapping_add(1).max(1);
                let tokens = Tokens {
                    initiator,
                    target: self.last_token,
                };
                Body::Deferred(Deferred {
                    path: *request.path,
                    tokens,
                    asking: false,
                    overdue: false,
                })
            }
            None => Body::Buffered {
                bytes: self.buffers.take(kept),
                complete: false,
                disordered: false,
                atomic: None,
            },
        };
        let key = self.list(objects, message);
        let Some(tokens) = tokens else {
            return Ok(Placement::Message(key));
        };
        self.counts.deferred += 1;
        self.deferred.insert((*request.path, tokens.initiator), key);
        Ok(Placement::Deferring)
    }

    /// Puts an unexpected message in its queue.
    #[inline(always)]
    pub(super) fn list(&mut self, objects: &mut Objects, message: Message) -> MessageKey {
        let queue = (objects.endpoints).queue_of(message.endpoint, message.info.is_tagged());
        let key = self.messages.insert(message);
        queue.list(key, &mut self.messages);
        self.counts.unexpected += 1;
        key
    }

    fn unlist(&mut self, objects: &mut Objects, key: MessageKey) {
        let message = &self.messages[key];
        let queue = (objects.endpoints).queue_of(message.endpoint, message.info.is_tagged());
        queue.unlist(key, &mut self.messages);
    }

    /// Takes a message of a closing endpoint out of the shared receives, which live on.
    pub(super) fn leave_shared_receives(&mut self, objects: &mut Objects, key: MessageKey) {
        let message = &mut self.messages[key];
        message.status = Status::CANCELLED;
        match (message.state, message.completion()) {
            (MatchState::Unexpected, _) => self.unlist(objects, key),
            (MatchState::Matched(slot), about) => self.close_slot(objects, slot, about),
            (MatchState::Claimed | MatchState::Discarded, _) => {}
        }
    }

    #[inline(never)]
    fn begin_restart(
        &mut self,
        request: &Request<'_>,
        tokens: Tokens,
    ) -> Result<Placement, Rejection> {
        let &key = self
            .deferred
            .get(&(*request.path, tokens.initiator))
            .ok_or(ReturnCode::NO_MATCH)?;
        let message = &mut self.messages[key];
        match (&message.body, message.state) {
            (&Body::Deferred(deferred), MatchState::Matched(slot))
                if deferred.tokens == tokens
                    && slot.length == request.length
                    && message.info.envelope.job == request.job() =>
            {
                message.body = Body::Restarted(deferred);
                Ok(Placement::Message(key))
            }
            _ => Err(ReturnCode::NO_MATCH.into()),
        }
    }

    /// No more of a message will come, or of one part of a rendezvous: all of it has, or `status`
    /// says why not.
    #[inline]
    pub(super) fn end_message(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: MessageKey,
        status: Status,
    ) {
        let message = &mut self.messages[key];
        message.fail(status);
        match &mut message.body {
            Body::Buffered { complete, .. } => *complete = true,
            Body::Rendezvous(rendezvous) if rendezvous.open_parts > 1 => {
                rendezvous.open_parts -= 1;
                if let (true, MatchState::Matched(slot)) = (rendezvous.is_read_empty, message.state)
                {
                    let about = message.completion();
                    message.state = MatchState::Discarded;
                    self.close_slot(cx.objects, slot, about);
                }
                return;
            }
            _ => {}
        }
        match message.state {
            MatchState::Matched(slot) => self.deliver(cx, key, slot),
            MatchState::Unexpected if status != Status::OK => {
                self.unlist(cx.objects, key);
                self.drop_message(cx.objects, key);
            }
            MatchState::Discarded => self.drop_message(cx.objects, key),
            MatchState::Unexpected | MatchState::Claimed => {}
        }
    }

    /// Matches an unexpected message that is in no queue any more.
    pub(super) fn give_slot(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: MessageKey,
        slot: Slot,
    ) {
        let message = &mut self.messages[key];
        message.state = MatchState::Matched(slot);
        match message.body {
            Body::Buffered { complete: true, .. } => self.deliver(cx, key, slot),
            Body::Buffered {
                disordered: false,
                atomic: None,
                ..
            } => self.stop_buffering(cx.host, key, slot),
            Body::Deferred(_) | Body::Rendezvous(_) if slot.length == 0 => {
                let about = message.completion();
                self.close_slot(cx.objects, slot, about);
                self.discard(cx.objects, key);
            }
            Body::Deferred(_) => self.ask_for_restart(key),
            Body::Rendezvous(_) => self.read_from(key, 0),
            _ => {}
        }
    }

    /// Moves what has come of a message into its slot, where the rest can then go straight.
    fn stop_buffering(&mut self, host: &mut impl HostAccess, key: MessageKey, slot: Slot) {
        let message = &mut self.messages[key];
        if let Body::Buffered { bytes, .. } = std::mem::replace(&mut message.body, Body::Placed) {
            message.status = self.receives[slot.receive].place(host, slot, 0, &bytes);
            self.buffers.give(bytes);
        }
    }

    /// Drops an unexpected message that is in no queue any more. Its sender sees success.
    pub(super) fn discard(&mut self, objects: &mut Objects, key: MessageKey) {
        self.messages[key].state = MatchState::Discarded;
        match self.messages[key].body {
            Body::Buffered { complete: true, .. } => self.drop_message(objects, key),
            Body::Deferred(_) => self.ask_for_restart(key),
            Body::Rendezvous(_) => self.read_from(key, 0),
            _ => {}
        }
    }

    fn ask_for_restart(&mut self, key: MessageKey) {
        let message = &mut self.messages[key];
        let Body::Deferred(deferred) = &mut message.body else {
            return;
        };
        (deferred.asking, deferred.overdue) = (true, false);
        self.requests.push(ControlRequest::Restart(RestartRequest {
            endpoint: message.endpoint,
            sender: message.info.envelope.source,
            job: message.info.envelope.job,
            tokens: deferred.tokens,
            wanted: if let MatchState::Matched(slot) = message.state {
                slot.length
            } else {
                0
            },
        }));
    }

    pub fn on_outcome(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        outcome: ControlOutcome,
    ) {
        let (path, tokens, status) = match outcome {
            ControlOutcome::Restart {
                path,
                tokens,
                status,
            } => (path, tokens, status),
            ControlOutcome::Read {
                message,
                mut status,
            } => {
                if let Body::Rendezvous(rendezvous) = &mut self.messages[message].body
                    && std::mem::take(&mut rendezvous.is_read_empty)
                {
                    status = Status::OK;
                }
                return self.end_message(cx, message, status);
            }
        };
        let Some(&key) = self.deferred.get(&(path, tokens.initiator)) else {
            return;
        };
        let message = &mut self.messages[key];
        if let Body::Deferred(deferred) = &mut message.body
            && deferred.tokens == tokens
        {
            deferred.asking = false;
            if status != Status::OK || matches!(message.state, MatchState::Discarded) {
                self.end_message(cx, key, status);
            }
        }
    }

    /// Fails the receives that wait for a restart from a sender which the link has given up.
    pub fn on_disconnected(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        path: &Path,
        status: Status,
    ) {
        let waits = |message: &Message| matches!((&message.body, message.state), (Body::Deferred(deferred), MatchState::Matched(_)) if deferred.path.ends() == *path);
        for key in self.messages.select(waits) {
            self.end_message(cx, key, status);
        }
    }

    /// Answers a deferred send's inquiry.
    pub fn holds_deferred(&self, path: &Path, tokens: Tokens) -> bool {
        self.deferred.contains_key(&(*path, tokens.initiator))
    }

    pub fn deferred_messages(&self) -> usize {
        self.deferred.len()
    }

    /// Repeats the RTRs whose restart has not begun, which shows whether the sender lives.
    pub fn sweep(&mut self) {
        let mut due = Vec::new();
        for &key in self.deferred.values() {
            let message = &mut self.messages[key];
            if let (Body::Deferred(deferred), MatchState::Matched(_)) =
                (&mut message.body, message.state)
                && !deferred.asking
                && std::mem::replace(&mut deferred.overdue, true)
            {
                due.push((deferred.tokens.target, key));
            }
        }
        // The order of a hash map differs from run to run, and a simulation must not.
        due.sort_unstable_by_key(|&(token, _)| token);
        due.into_iter()
            .for_each(|(_, key)| self.ask_for_restart(key));
    }

    #[inline]
    fn deliver(&mut self, cx: &mut EventContext<'_, impl HostAccess>, key: MessageKey, slot: Slot) {
        let (message, receive) = (&mut self.messages[key], &self.receives[slot.receive]);
        if let Body::Buffered { bytes, atomic, .. } = &message.body
            && message.status == Status::OK
        {
            message.status = match atomic {
                None => receive.place(cx.host, slot, 0, bytes),
                Some(atomic) => {
                    status_of(&atomic.run(cx, &mut self.atomics, (receive, slot), bytes))
                }
            };
        }
        let about = message.completion();
        self.close_slot(cx.objects, slot, about);
        self.drop_message(cx.objects, key);
    }

    #[inline]
    pub(super) fn drop_message(&mut self, objects: &mut Objects, key: MessageKey) {
        let message = self.messages.remove(key);
        if message.cost > 0 {
            let context = &mut objects.contexts[objects.endpoints[message.endpoint].context];
            context
                .unexpected
                .release(message.sender_hash(), message.cost as usize);
        }
        match message.body {
            Body::Placed => {}
            Body::Buffered { bytes, .. } => self.buffers.give(bytes),
            Body::Deferred(deferred) | Body::Restarted(deferred) => {
                self.deferred
                    .remove(&(deferred.path, deferred.tokens.initiator));
            }
            Body::Rendezvous(rendezvous) => {
                if let Some(name) = rendezvous.name() {
                    self.deferred.remove(&name);
                }
            }
        }
    }
}
