//! The responder, which is the target's side: requests, from their packets to their completions.
//!
//! Whichever packet of a message arrives first decides its [`Placement`]. Every packet, even one that
//! its sender gave up, stands for a range of the message's bytes, and the message ends when all of
//! them are accounted for.

mod access;
mod atomic;
mod chains;
mod cookies;
mod info;
mod late;
mod matching;
mod message;
mod receive;
mod rendezvous;
mod reply;
mod request;
mod response;
mod rudi;
mod shape_indexes;
mod staging;
mod tagged_atomic;

use access::{Grant, check_standard_atomic};
use atomic::AtomicUnit;
use cookies::Cookies;
use hashbrown::HashMap;
use late::Landing;
pub(crate) use matching::Queues;
use message::Message;
pub(crate) use message::MessageKey;
use receive::Receive;
pub(crate) use receive::ReceiveKey;
use reply::Replies;
pub(crate) use reply::ReplyKey;
pub(crate) use request::{Request, is_ours};
pub(crate) use response::guaranteed;
use rudi::RudiReplies;
use staging::{FailedWrite, Staging};
use uet_pds::{
    Delivery, Followers, GuaranteedResponse, Instant, Path, PdcHandle, Pds, Verdict, WINDOW,
};
use uet_regmap::ids::{EndpointId, RegionId};
use uet_regmap::status::Status;
use uet_sys::heap;
use uet_wire::ses::{Opcode, ReturnCode};
use uet_wire::{MessageId, Psn};

use crate::buffers::Buffers;
use crate::dispatch::EventContext;
use crate::gather::Gather;
use crate::initiator::{ControlRequest, Initiator};
use crate::objects::Objects;
use crate::table::Table;
use crate::{Fault, HostAccess};

/// Messages that have arrived in part, over all PDCs. A PDC that has none may still start one.
const MAX_INBOUND: usize = 1 << 16;

/// Where the packets of a message go.
#[derive(Clone, Copy, Debug)]
enum Placement {
    Message(MessageKey),
    Access(Grant),
    Read(ReplyKey),
    /// The message has just been deferred, and its sender must be told.
    Deferring,
    /// Every later response repeats that.
    Deferred,
    /// It has run, and its one packet gets this.
    Answered(GuaranteedResponse),
    /// It was placed whole, and only this many bytes fitted.
    Truncated(u32),
    /// Nowhere: the message was placed whole, or given up before any of it had arrived.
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
    id: MessageId,
    /// It has an entry in `Responder::inbound`.
    is_listed: bool,
    placement: Placement,
    opcode: Opcode,
    length: u32,
    /// Bytes that no packet has stood for yet.
    remaining: u32,
    /// The sender gave some of it up, or some could not be written.
    aborted: bool,
}

/// What lasts from one packet of a burst to the next.
pub(crate) struct BurstState<'a> {
    pdc: PdcHandle,
    /// Messages that wait to go back on the PDC.
    backlog: usize,
    /// The unfinished message of the packet before. Its entry in `Responder::inbound` is out of date.
    message: Option<Inbound>,
    staging: Staging<'a>,
    /// The count of late copies before the burst.
    late_copies: u32,
}

impl BurstState<'_> {
    #[inline]
    pub fn new(delivery: &Delivery<'_>, late_copies: u32) -> Self {
        Self {
            pdc: delivery.pdc,
            backlog: delivery.backlog,
            message: None,
            staging: Staging::new(delivery.pdc),
            late_copies,
        }
    }
}

/// What the responder keeps for one of its PDCs.
#[derive(Clone, Copy, Default)]
struct PdcUse {
    /// Its entries in `inbound`.
    inbound: u32,
    /// Where the latest message began that needs more from its sender. Those before it must not
    /// be turned back: it would wait behind them, and the application may be waiting for it.
    latest_unfinished: Option<Psn>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ResponderCounters {
    pub refusals: u64,
    pub unexpected: u64,
    pub deferred: u64,
}

#[derive(Default)]
pub(crate) struct Responder {
    inbound: HashMap<(PdcHandle, MessageId), Inbound>,
    /// By PDC slot.
    pdcs: Vec<PdcUse>,
    receives: Table<ReceiveKey, Receive>,
    cookies: Cookies,
    messages: Table<MessageKey, Message>,
    claims: HashMap<(EndpointId, u64), MessageKey>,
    /// Deferred and rendezvous messages, by the sender's token.
    deferred: HashMap<(Path, u32), MessageKey>,
    last_token: u32,
    buffers: Buffers,
    pub atomics: AtomicUnit,
    gather: Gather<MessageKey>,
    failed_writes: Vec<FailedWrite>,
    landing: Landing,
    pub replies: Replies,
    pub rudi: RudiReplies,
    pub requests: Vec<ControlRequest>,
    pub counts: ResponderCounters,
}

impl Responder {
    pub fn is_idle(&self) -> bool {
        self.inbound.is_empty()
            && self.messages.is_empty()
            && self.replies.is_empty()
            && self.rudi.is_empty()
    }

    #[inline]
    pub fn admits_receive(&self, held: u32) -> bool {
        self.receives.admits(held as usize)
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

    fn is_overtaken(&self, pdc: PdcHandle, psn: Psn) -> bool {
        let latest = (self.pdcs.get(pdc.slot())).and_then(|used| used.latest_unfinished);
        latest.is_some_and(|latest| (1..=WINDOW as i32).contains(&(latest - psn)))
    }

    /// Takes the next packet of a burst of sends, RMA and atomics, and those of `later` that lie
    /// behind it in the middle of its message. [`Self::end_burst`] follows the last. A read may
    /// name one of the rendezvous sends of `sends`.
    #[inline(always)]
    pub fn on_request<'a, 'p: 'a>(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        sends: &mut Initiator,
        burst: &mut BurstState<'a>,
        request: &Request<'a>,
        later: &mut Followers<impl Iterator<Item = &'p [u8]> + Clone>,
    ) -> Verdict {
        let (id, is_whole) = (request.header.message_id, request.is_whole());
        if request.opcode() == Opcode::READ && !self.replies.has_room(burst.backlog) {
            return Verdict::Busy;
        }
        if (burst.message.as_ref()).is_some_and(|message| is_whole || message.id != id) {
            self.save_message(burst);
        }
        if burst.message.is_none() {
            // No message may overtake a late copy for the one before it.
            if !burst.staging.is_for_host() {
                burst.staging.flush(cx.host, &mut self.failed_writes);
            }
            if cx.objects.late.copies.count() != burst.late_copies {
                return Verdict::Busy;
            }
            if !is_whole {
                burst.message = self.inbound.get(&(burst.pdc, id)).copied();
            }
        }
        let inbound = match &mut burst.message {
            Some(inbound) if !inbound.continues_with(request) => return Verdict::Malformed,
            Some(inbound) => inbound,
            none => match self.begin(cx, sends, &mut burst.staging, burst.pdc, request, later) {
                Err(Rejection::Busy) => return Verdict::Busy,
                Ok(Placement::Void) if is_whole => return request.accepted(),
                Ok(placement) => none.insert(Inbound::new(placement, request)),
                Err(Rejection::Refused(code)) => {
                    none.insert(Inbound::new(self.refuse(code), request))
                }
            },
        };
        let verdict = self.take(cx, &mut burst.staging, inbound, request, later);
        if inbound.remaining == 0 {
            let is_late = cx.objects.late.copies.count() != burst.late_copies;
            self.end(cx, sends, burst.pdc, inbound, is_late);
            burst.message = None;
        }
        verdict
    }

    #[inline]
    pub fn end_burst(&mut self, host: &mut impl HostAccess, burst: &mut BurstState<'_>) {
        if burst.message.is_some() {
            self.save_message(burst);
        }
        burst.staging.flush(host, &mut self.failed_writes);
    }

    fn save_message(&mut self, burst: &mut BurstState<'_>) {
        if let Some(inbound) = &mut burst.message {
            if !std::mem::replace(&mut inbound.is_listed, true) {
                self.pdc_use(burst.pdc).inbound += 1;
            }
            self.inbound.insert((burst.pdc, inbound.id), *inbound);
            burst.message = None;
        }
    }

    /// Decides where a message goes, at the first of its packets to arrive.
    #[inline(always)]
    fn begin<'p>(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        sends: &mut Initiator,
        staging: &mut Staging<'_>,
        pdc: PdcHandle,
        request: &Request<'_>,
        later: &Followers<impl Iterator<Item = &'p [u8]> + Clone>,
    ) -> Result<Placement, Rejection> {
        let (psn, is_whole) = (later.psn(), request.is_whole());
        let placement = match request.opcode() {
            _ if !is_whole && !self.has_room_for_inbound() && self.expects(pdc) => {
                Err(Rejection::Busy)
            }
            _ if request.is_void() => Ok(Placement::Void),
            _ if !request.suits_format() => Err(ReturnCode::UNSUPPORTED_OP.into()),
            Opcode::SEND
            | Opcode::TAGGED_SEND
            | Opcode::DEFERRABLE_SEND
            | Opcode::DEFERRABLE_TSEND => {
                // A message may tell its receiver that an earlier write has landed.
                staging.flush(cx.host, &mut self.failed_writes);
                self.begin_send(cx, request, |this| this.is_overtaken(pdc, psn))
            }
            Opcode::ATOMIC
            | Opcode::FETCHING_ATOMIC
            | Opcode::TSEND_ATOMIC
            | Opcode::TSEND_FETCH_ATOMIC
                if !is_ours(&request.header)
                    && cx.host.is_standard(request.path)
                    && let Err(code) = check_standard_atomic(cx.objects, request) =>
            {
                Err(code.into())
            }
            Opcode::WRITE | Opcode::ATOMIC | Opcode::FETCHING_ATOMIC => {
                Grant::claim(cx.objects, request).map(Placement::Access)
            }
            Opcode::READ => {
                self.replies
                    .open(cx.objects, sends, (pdc, psn), request, later.is_alone())
            }
            Opcode::TSEND_ATOMIC | Opcode::TSEND_FETCH_ATOMIC => {
                staging.flush(cx.host, &mut self.failed_writes);
                self.begin_tagged_atomic(cx, request, psn, self.is_overtaken(pdc, psn))
            }
            Opcode::RENDEZVOUS_SEND | Opcode::RENDEZVOUS_TSEND => {
                self.begin_rendezvous(cx.objects, request, self.is_overtaken(pdc, psn))
            }
            _ => Err(ReturnCode::UNSUPPORTED_OP.into()),
        };
        let needs_more = match placement {
            Err(Rejection::Busy) => false,
            Ok(Placement::Deferring) => true,
            _ => !is_whole,
        };
        if needs_more && !self.is_overtaken(pdc, psn) {
            self.pdc_use(pdc).latest_unfinished = Some(psn);
        }
        placement
    }

    fn has_room_for_inbound(&self) -> bool {
        self.inbound.len() < MAX_INBOUND && heap::admits(self.inbound.len(), || false)
    }

    fn refuse(&mut self, code: ReturnCode) -> Placement {
        self.counts.refusals += 1;
        Placement::Refused(code)
    }

    /// Puts a packet, and its followers, where their message goes.
    #[inline(always)]
    fn take<'a, 'p: 'a>(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        staging: &mut Staging<'a>,
        inbound: &mut Inbound,
        request: &Request<'a>,
        later: &mut Followers<impl Iterator<Item = &'p [u8]> + Clone>,
    ) -> Verdict {
        inbound.aborted |= request.is_void();
        inbound.remaining -= request.span;
        let (remaining, addressee) = (&mut inbound.remaining, request.addressee());
        match &mut inbound.placement {
            Placement::Deferred => return Verdict::Default(Some(addressee.deferral())),
            Placement::Refused(code) if request.is_void() => {
                return Verdict::Default(Some(addressee.refusal(*code)));
            }
            Placement::Read(key) if request.is_void() => self.replies.abandon(*key, request.span),
            _ if request.is_void() => {}
            Placement::Message(key) => {
                staging.flush(cx.host, &mut self.failed_writes);
                let (message, host) = (
                    &mut self.messages[*key],
                    &mut self.gather.before(cx.host, *key),
                );
                message.info.data = message.info.data.or(request.header.data());
                let slot = message
                    .slot()
                    .map(|slot| (&self.receives[slot.receive], slot));
                request.for_each_part(
                    later,
                    remaining,
                    #[inline(always)]
                    |_, offset, payload| message.fill(host, slot, offset as usize, payload),
                );
                if let Some(length) = slot.and_then(|(_, slot)| request.truncation(slot)) {
                    return Verdict::Default(Some(addressee.answer(length)));
                }
            }
            Placement::Read(key) => {
                let mut length = 0;
                request.for_each_part(later, remaining, |_, _, _| length += request.span);
                (self.replies).request(cx.objects, *key, request.offset, length);
            }
            Placement::Access(grant) => {
                grant.data = request.header.data().unwrap_or(grant.data);
                if request.opcode() != Opcode::WRITE {
                    staging.flush(cx.host, &mut self.failed_writes);
                    let verdict = grant.run(cx, &mut self.atomics, request, later.psn());
                    return verdict.unwrap_or_else(|code| {
                        inbound.placement = self.refuse(code);
                        request.refused(code)
                    });
                }
                let region = &cx.objects.regions.table[grant.region];
                request.for_each_part(
                    later,
                    remaining,
                    #[inline(always)]
                    |psn, offset, payload| {
                        if !staging.has_room_for(region) {
                            staging.flush(cx.host, &mut self.failed_writes);
                        }
                        staging.stage(
                            region,
                            grant.offset + u64::from(offset),
                            payload,
                            psn,
                            addressee,
                        );
                    },
                );
                // Every byte must be in place before the application hears of the write.
                if inbound.remaining == 0 && grant.has_events(cx.objects) {
                    staging.flush(cx.host, &mut self.failed_writes);
                    let is_own = |write: &FailedWrite| match addressee.message {
                        Some(id) => write.addressee.message == Some(id),
                        None => write.psn == later.psn(),
                    };
                    inbound.aborted |= self.failed_writes.iter().any(is_own);
                }
            }
            Placement::Deferring => {
                inbound.placement = Placement::Deferred;
                return Verdict::Guaranteed(guaranteed(addressee.deferral()));
            }
            Placement::Answered(response) => return Verdict::Guaranteed(*response),
            Placement::Truncated(length) => {
                return Verdict::Default(Some(addressee.answer(*length)));
            }
            Placement::Void => {}
            Placement::Refused(code) => return request.refused(*code),
        }
        request.accepted()
    }

    /// Ends a message once the last of its bytes are in place.
    #[inline]
    fn flush_message(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        key: MessageKey,
        status: Status,
    ) {
        let status = match self.gather.flush(cx.host, key) {
            Ok(()) => status,
            Err(Fault) => Status::LOCAL_FAULT,
        };
        self.end_message(cx, key, status);
    }

    /// Refuses the staged packets whose copy failed, and the rest of their messages.
    #[inline]
    pub fn amend_faults(&mut self, now: Instant, pds: &mut Pds) {
        let mut previous = None;
        while let Some(FailedWrite {
            pdc,
            psn,
            addressee,
        }) = self.failed_writes.pop()
        {
            pds.amend(
                now,
                pdc,
                psn,
                addressee.guaranteed_refusal(ReturnCode::AT_INVALID),
            );
            let name = addressee.message.map(|id| (pdc, id));
            self.counts.refusals += u64::from(name.is_none() || previous != name);
            previous = name;
            if let Some(inbound) = name.and_then(|name| self.inbound.get_mut(&name))
                && let Placement::Access(_) = inbound.placement
            {
                inbound.placement = Placement::Refused(ReturnCode::AT_INVALID);
            }
        }
    }

    /// Every byte of a message is accounted for.
    fn end(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        sends: &mut Initiator,
        pdc: PdcHandle,
        inbound: &Inbound,
        is_late: bool,
    ) {
        if inbound.is_listed {
            self.inbound.remove(&(pdc, inbound.id));
            self.pdc_use(pdc).inbound -= 1;
        }
        match &inbound.placement {
            Placement::Message(key) if inbound.aborted => {
                self.flush_message(cx, *key, Status::SENDER_ABORTED)
            }
            Placement::Message(key) => self.flush_message(cx, *key, Status::OK),
            Placement::Access(_) if inbound.aborted => {}
            Placement::Access(grant) if is_late => self.landing.writes.push(*grant),
            Placement::Access(grant) => grant.announce(cx.objects),
            Placement::Read(key) => self.replies.close(cx.objects, sends, *key),
            _ => {}
        }
    }

    /// Takes a datagram, and says whether there was room for it.
    pub fn on_datagram(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        request: &Request<'_>,
    ) -> bool {
        match self.begin_send(cx, request, |_| false) {
            Ok(Placement::Void | Placement::Truncated(_)) => {}
            Ok(Placement::Message(key)) => {
                // A datagram that found a receive has ended already.
                self.messages[key].fill(cx.host, None, 0, request.payload);
                self.end_message(cx, key, Status::OK);
            }
            Err(Rejection::Busy) => return false,
            _ => self.counts.refusals += 1,
        }
        true
    }

    /// Ends the messages that a PDC left unfinished.
    pub fn on_closed(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        pdc: PdcHandle,
        status: Status,
    ) {
        if std::mem::take(self.pdc_use(pdc)).inbound > 0 {
            let mut unfinished: Vec<_> = self.inbound.extract_if(|(on, _), _| *on == pdc).collect();
            unfinished.sort_unstable_by_key(|((_, id), _)| id.0);
            for (_, inbound) in unfinished {
                if let Placement::Message(key) = inbound.placement {
                    self.flush_message(cx, key, status);
                }
            }
        }
    }

    fn revoke(&mut self, select: impl Fn(&Grant) -> bool, code: ReturnCode) {
        if !self.inbound.is_empty() {
            for inbound in self.inbound.values_mut() {
                if matches!(&inbound.placement, Placement::Access(grant) if select(grant)) {
                    self.counts.refusals += 1;
                    inbound.placement = Placement::Refused(code);
                }
            }
        }
        self.landing.writes.retain(|grant| !select(grant));
        self.replies.revoke(select, code);
    }

    /// Stops every access to a region, those under way too.
    pub fn close_region(&mut self, objects: &mut Objects, id: RegionId) {
        self.announce_held_writes(objects, id);
        self.revoke(|grant| grant.region == id, ReturnCode::BAD_MKEY);
    }

    /// Drops all that an endpoint holds, and refuses the rest of what is arriving for it.
    pub fn close_endpoint(&mut self, objects: &mut Objects, id: EndpointId) {
        self.revoke(|grant| grant.endpoint == id, ReturnCode::CANCELLED);
        for inbound in self.inbound.values_mut() {
            if matches!(inbound.placement, Placement::Message(key) if self.messages[key].endpoint == id)
            {
                inbound.placement = Placement::Refused(ReturnCode::CANCELLED);
            }
        }
        self.drop_held_messages(objects, id);
        (self.claims).retain(|_, key| self.messages[*key].endpoint != id);
        for key in self.messages.select(|message| message.endpoint == id) {
            self.gather.forget(key);
            if objects.endpoints[id].matcher != id {
                self.leave_shared_receives(objects, key);
            }
            self.drop_message(objects, key);
        }
        for key in self.receives.select(|receive| receive.endpoint == id) {
            self.drop_receive(objects, key);
        }
    }
}

impl Inbound {
    #[inline]
    fn new(placement: Placement, request: &Request<'_>) -> Self {
        Self {
            id: request.header.message_id,
            is_listed: false,
            placement,
            opcode: request.opcode(),
            length: request.length,
            remaining: request.length,
            aborted: false,
        }
    }

    #[inline]
    fn continues_with(&self, request: &Request<'_>) -> bool {
        let opcodes = [self.opcode, request.opcode()];
        (self.opcode == request.opcode() || opcodes.contains(&Opcode::MSG_ERROR))
            && self.length == request.length
            && request.span <= self.remaining
    }
}
