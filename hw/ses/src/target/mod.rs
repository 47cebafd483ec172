//! The target's side: requests, from their packets to their completions.
//!
//! Whichever packet of a message arrives first decides its [`Sink`]. Every packet, even one that
//! its sender gave up, stands for a run of the message's bytes, and the message ends when all of
//! them are accounted for.

mod access;
mod chains;
mod cookies;
mod expected;
mod heading;
mod matching;
mod message;
mod receive;
mod reply;
mod request;
mod rudi;
mod staging;
mod stride;

use access::Grant;
use cookies::Cookies;
use hashbrown::HashMap;
pub(crate) use matching::Queues;
use message::{Message, MessageKey};
use receive::Receive;
pub(crate) use receive::ReceiveKey;
use reply::Replies;
pub(crate) use reply::ReplyKey;
pub(crate) use request::{Position, Request, refusal};
use rudi::RudiReplies;
use staging::Staging;
use uet_pds::{Path, PdcHandle, Pds, Verdict, WINDOW};
use uet_regmap::ids::{EndpointId, RegionId};
use uet_regmap::status::Status;
use uet_wire::ses::{Opcode, ReturnCode};
use uet_wire::{MessageId, Psn};

use crate::buffers::Buffers;
use crate::dispatch::Env;
use crate::gather::Gather;
use crate::initiator::RestartRequest;
use crate::objects::Objects;
use crate::table::Table;
use crate::{Fault, Host};

/// Messages that have arrived in part, over all PDCs. A PDC that has none may still start one.
const MAX_INBOUND: usize = 1 << 16;

/// Where the packets of a message go.
#[derive(Clone, Copy, Debug)]
enum Sink {
    Message(MessageKey),
    Access(Grant),
    Read(ReplyKey),
    /// The message has just been deferred, and its sender must be told.
    Deferring,
    /// Nowhere: the message was placed whole, deferred, or given up before any of it had arrived.
    Void,
    Refused(ReturnCode),
}

/// Why a message does not begin.
pub(crate) enum Rejection {
    Refused(ReturnCode),
    Busy,
}

impl From<ReturnCode> for Rejection {
    fn from(code: ReturnCode) -> Self {
        Self::Refused(code)
    }
}

/// A message of which some packets have arrived.
#[derive(Clone, Copy, Debug)]
struct Inbound {
    sink: Sink,
    opcode: Opcode,
    length: u32,
    /// Bytes that no packet has stood for yet.
    remaining: u32,
    /// The sender gave some of it up.
    aborted: bool,
}

/// What the target keeps for one of its PDCs.
#[derive(Clone, Copy, Default)]
struct PdcUse {
    /// Its entries in `inbound`.
    inbound: u32,
    /// Where the latest message began that needs more from its sender. Those before it must not
    /// be turned back: it would wait behind them, and the application may be waiting for it.
    needy: Option<Psn>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub refusals: u64,
    pub unexpected: u64,
    pub deferred: u64,
}

#[derive(Default)]
pub(crate) struct Target {
    inbound: HashMap<(PdcHandle, MessageId), Inbound>,
    /// By PDC slot.
    pdcs: Vec<PdcUse>,
    receives: Table<ReceiveKey, Receive>,
    cookies: Cookies,
    messages: Table<MessageKey, Message>,
    claims: HashMap<(EndpointId, u64), MessageKey>,
    /// By the sender's token.
    deferred: HashMap<(Path, u32), MessageKey>,
    last_token: u32,
    buffers: Buffers,
    scratch: Vec<u8>,
    gather: Gather<MessageKey>,
    pub staging: Staging,
    pub replies: Replies,
    pub rudi: RudiReplies,
    pub restart_requests: Vec<RestartRequest>,
    pub counts: Counts,
}

impl Target {
    pub fn is_idle(&self) -> bool {
        self.inbound.is_empty()
            && self.messages.is_empty()
            && self.replies.is_empty()
            && self.rudi.is_empty()
    }

    pub fn expects(&self, pdc: PdcHandle) -> bool {
        self.pdcs
            .get(pdc.slot())
            .is_some_and(|used| used.inbound > 0)
    }

    fn pdc_use(&mut self, pdc: PdcHandle) -> &mut PdcUse {
        if self.pdcs.len() <= pdc.slot() {
            self.pdcs.resize(pdc.slot() + 1, PdcUse::default());
        }
        &mut self.pdcs[pdc.slot()]
    }

    pub(super) fn is_overtaken(&self, position: Position) -> bool {
        let needy = self
            .pdcs
            .get(position.pdc.slot())
            .and_then(|used| used.needy);
        needy.is_some_and(|needy| (1..=WINDOW as i32).contains(&(needy - position.psn)))
    }

    /// Takes one packet of a send, RMA or atomic. `batch` holds the packets that came with it.
    #[inline(always)]
    pub fn on_request(
        &mut self,
        env: &mut Env<'_, impl Host>,
        request: &Request<'_>,
        position: Position,
        batch: &[u8],
    ) -> Verdict {
        let known = match request.is_whole() {
            true => None,
            false if self.take_middles(env, (request, position), std::iter::empty(), batch) > 0 => {
                // An ACK carries only the response to the newest packet.
                let is_newest = request.payload.as_ptr_range().end == batch.as_ptr_range().end;
                return match is_newest {
                    true => request.accepted(),
                    false => Verdict::Default(None),
                };
            }
            false => (self.inbound.get(&(position.pdc, request.message_id()))).copied(),
        };
        let inbound = match known {
            Some(inbound) if !inbound.continues_with(request) => return Verdict::Malformed,
            Some(Inbound {
                sink: Sink::Read(_),
                ..
            }) if !self.replies.has_room(position.backlog) => return Verdict::Busy,
            Some(inbound) => inbound,
            None => match self.begin(env, request, position, batch) {
                Some(Inbound {
                    sink: Sink::Void, ..
                }) if request.is_whole() => return request.accepted(),
                Some(inbound) => inbound,
                None => return Verdict::Busy,
            },
        };
        self.go_on(env, (known.is_some(), inbound), request, position, batch)
    }

    /// Takes a packet into a message that has begun, with it or before.
    #[inline(never)]
    fn go_on(
        &mut self,
        env: &mut Env<'_, impl Host>,
        (known, mut inbound): (bool, Inbound),
        request: &Request<'_>,
        position: Position,
        batch: &[u8],
    ) -> Verdict {
        let name = (position.pdc, request.message_id());
        inbound.remaining -= request.span;
        let verdict = self.take(env, &mut inbound, request, position, batch);
        match (known, inbound.remaining) {
            (false, 0) => {}
            (true, 0) => {
                self.inbound.remove(&name);
                self.pdc_use(position.pdc).inbound -= 1;
            }
            _ => {
                self.remember(name, inbound);
                return verdict;
            }
        }
        self.end(
            env,
            &inbound,
            if inbound.aborted {
                Status::SENDER_ABORTED
            } else {
                Status::OK
            },
        );
        verdict
    }

    fn remember(&mut self, name: (PdcHandle, MessageId), inbound: Inbound) {
        if self.inbound.insert(name, inbound).is_none() {
            self.pdc_use(name.0).inbound += 1;
        }
    }

    /// None if there is no room for the message now.
    #[inline(always)]
    fn begin(
        &mut self,
        env: &mut Env<'_, impl Host>,
        request: &Request<'_>,
        position: Position,
        batch: &[u8],
    ) -> Option<Inbound> {
        let crowded = self.inbound.len() >= MAX_INBOUND && self.expects(position.pdc);
        let sink = match request.opcode() {
            _ if crowded && !request.is_whole() => Err(Rejection::Busy),
            _ if request.is_void() => Ok(Sink::Void),
            Opcode::SEND
            | Opcode::TAGGED_SEND
            | Opcode::DEFERRABLE_SEND
            | Opcode::DEFERRABLE_TSEND => {
                // A message may tell its receiver that an earlier write has landed.
                self.staging.flush(env.host, batch);
                self.begin_send(env, request, Some(position))
            }
            Opcode::WRITE | Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => {
                Grant::check(env.objects, request).map(Sink::Access)
            }
            Opcode::READ if !self.replies.has_room(position.backlog) => Err(Rejection::Busy),
            Opcode::READ => Grant::check(env.objects, request).map(|grant| {
                Sink::Read(self.replies.open(grant, position.pdc, request.message_id()))
            }),
            _ => Err(ReturnCode::UNSUPPORTED_OP.into()),
        };
        let sink = match sink {
            Ok(sink) => sink,
            Err(Rejection::Refused(code)) => self.refuse(code),
            Err(Rejection::Busy) => return None,
        };
        if (!request.is_whole() || matches!(sink, Sink::Deferring)) && !self.is_overtaken(position)
        {
            self.pdc_use(position.pdc).needy = Some(position.psn);
        }
        let length = request.length();
        Some(Inbound {
            sink,
            opcode: request.opcode(),
            length,
            remaining: length,
            aborted: false,
        })
    }

    fn refuse(&mut self, code: ReturnCode) -> Sink {
        self.counts.refusals += 1;
        Sink::Refused(code)
    }

    #[inline]
    fn take(
        &mut self,
        env: &mut Env<'_, impl Host>,
        inbound: &mut Inbound,
        request: &Request<'_>,
        position: Position,
        batch: &[u8],
    ) -> Verdict {
        inbound.aborted |= request.is_void();
        match &mut inbound.sink {
            Sink::Read(key) if request.is_void() => self.replies.abandon(*key, request.span),
            _ if request.is_void() => {}
            Sink::Message(key) => {
                self.staging.flush(env.host, batch);
                let host = &mut self.gather.before(env.host, *key);
                self.messages[*key].fill(host, &self.receives, request);
            }
            Sink::Read(key) => {
                self.replies
                    .request(env.objects, *key, request.offset, request.span)
            }
            Sink::Access(grant) => {
                grant.data = request.header.header_data().unwrap_or(grant.data);
                let announces = inbound.remaining == 0 && grant.has_events(env.objects);
                return self
                    .access(env, grant, request, (position, announces), batch)
                    .unwrap_or_else(|code| {
                        inbound.sink = self.refuse(code);
                        request.refused(code)
                    });
            }
            Sink::Deferring => {
                inbound.sink = Sink::Void;
                return request.deferred();
            }
            Sink::Void => {}
            Sink::Refused(code) => return request.refused(*code),
        }
        request.accepted()
    }

    /// Ends a message once the last of its bytes are in place.
    #[inline]
    fn settle_message(&mut self, env: &mut Env<'_, impl Host>, key: MessageKey, status: Status) {
        let status = match self.gather.settle(env.host, key) {
            Ok(()) => status,
            Err(Fault) => Status::LOCAL_FAULT,
        };
        self.end_message(env, key, status);
    }

    /// Runs one packet of a write or an atomic. If it `announces` the end of its message, every
    /// byte must be in place first.
    fn access(
        &mut self,
        env: &mut Env<'_, impl Host>,
        grant: &Grant,
        request: &Request<'_>,
        (position, announces): (Position, bool),
        batch: &[u8],
    ) -> Result<Verdict, ReturnCode> {
        let (region, offset) = grant.place_of(env.objects, request);
        let is_write = request.opcode() == Opcode::WRITE;
        if is_write
            && !announces
            && self
                .staging
                .stage(env.host, batch, (region, offset), request, position)
        {
            return Ok(request.accepted());
        }
        self.staging.flush(env.host, batch);
        if !is_write {
            return grant.run_atomic(env.host, region, request, &mut self.scratch);
        }
        let name = (position.pdc, request.message_id());
        let faulted = self
            .staging
            .faults
            .iter()
            .any(|o| (o.position.pdc, o.start.message_id()) == name);
        if faulted
            || region
                .memory
                .write_region(env.host, region.context, offset, request.payload)
                .is_err()
        {
            return Err(ReturnCode::AT_INVALID);
        }
        Ok(request.accepted())
    }

    /// Refuses the staged packets whose copy failed, and the rest of their messages.
    pub fn amend_faults(&mut self, now: uet_pds::Instant, pds: &mut Pds) {
        let mut previous = None;
        for origin in self.staging.faults.drain(..) {
            let Position { pdc, psn, .. } = origin.position;
            pds.amend(
                now,
                pdc,
                psn,
                refusal(&origin.start, ReturnCode::AT_INVALID),
            );
            let name = (pdc, origin.start.message_id());
            self.counts.refusals += u64::from(previous.replace(name) != Some(name));
            if let Some(inbound) = self
                .inbound
                .get_mut(&name)
                .filter(|i| matches!(i.sink, Sink::Access(_)))
            {
                inbound.sink = Sink::Refused(ReturnCode::AT_INVALID);
            }
        }
    }

    #[inline]
    fn end(&mut self, env: &mut Env<'_, impl Host>, inbound: &Inbound, status: Status) {
        match inbound.sink {
            Sink::Message(key) => self.settle_message(env, key, status),
            Sink::Access(grant) if status == Status::OK => grant.announce(env.objects),
            Sink::Read(key) => self.replies.close(env.objects, key),
            _ => {}
        }
    }

    /// Takes a datagram, and says whether there was room for it.
    pub fn on_datagram(&mut self, env: &mut Env<'_, impl Host>, request: &Request<'_>) -> bool {
        match self.begin_send(env, request, None) {
            Ok(Sink::Void) => {}
            Ok(Sink::Message(key)) => {
                self.messages[key].fill(env.host, &self.receives, request);
                self.end_message(env, key, Status::OK);
            }
            Err(Rejection::Busy) => return false,
            _ => self.counts.refusals += 1,
        }
        true
    }

    /// Ends the messages that a PDC left unfinished.
    pub fn on_closed(&mut self, env: &mut Env<'_, impl Host>, pdc: PdcHandle, status: Status) {
        if std::mem::take(self.pdc_use(pdc)).inbound > 0 {
            let mut unfinished: Vec<_> = self.inbound.extract_if(|(on, _), _| *on == pdc).collect();
            unfinished.sort_unstable_by_key(|((_, id), _)| id.0);
            for (_, inbound) in unfinished {
                if let Sink::Message(key) = inbound.sink {
                    self.settle_message(env, key, status);
                }
            }
        }
        self.replies.on_closed(pdc);
    }

    fn revoke(&mut self, select: impl Fn(&Grant) -> bool, code: ReturnCode) {
        if !self.inbound.is_empty() {
            for inbound in self.inbound.values_mut() {
                if matches!(&inbound.sink, Sink::Access(grant) if select(grant)) {
                    self.counts.refusals += 1;
                    inbound.sink = Sink::Refused(code);
                }
            }
        }
        self.replies.revoke(select, code);
    }

    /// Stops every access to a region, those under way too.
    pub fn close_region(&mut self, id: RegionId) {
        self.revoke(|grant| grant.region == id, ReturnCode::BAD_MKEY);
    }

    /// Drops all that an endpoint holds, and refuses the rest of what is arriving for it.
    pub fn close_endpoint(&mut self, objects: &mut Objects, id: EndpointId) {
        self.revoke(|grant| grant.endpoint == id, ReturnCode::CANCELLED);
        for inbound in self.inbound.values_mut() {
            if matches!(inbound.sink, Sink::Message(key) if self.messages[key].endpoint == id) {
                inbound.sink = Sink::Refused(ReturnCode::CANCELLED);
            }
        }
        self.claims.retain(|(endpoint, _), _| *endpoint != id);
        for key in self.messages.select(|message| message.endpoint == id) {
            self.gather.forget(key);
            self.drop_message(objects, key);
        }
        for key in self.receives.select(|receive| receive.endpoint == id) {
            self.drop_receive(objects, key);
        }
    }
}

impl Inbound {
    fn continues_with(&self, request: &Request<'_>) -> bool {
        let opcodes = [self.opcode, request.opcode()];
        (self.opcode == request.opcode() || opcodes.contains(&Opcode::MSG_ERROR))
            && self.length == request.length()
            && request.span <= self.remaining
    }
}
