//! Packets in.

use std::iter;

use uet_wire::pds::{
    Control, ControlType, Destination, Flags, Header, Nack, NackCode, NextHeader, PacketType,
    Request,
};
use uet_wire::{PdcId, Psn};

use crate::burst::Outcome;
use crate::fragments::Joined;
use crate::pdc::{Pdc, Phase, Role};
use crate::receiver::{EarlyPacket, PsnClass, Urgency};
use crate::sender::Feedback;
use crate::table::{SynKey, SynLookup};
use crate::{
    Arrival, Cause, Delivery, GuaranteedResponse, IncomingPackets, Instant, Mode, PdcHandle, Pds,
    Trim, Upper, WINDOW,
};

/// A probe that is repeated this often shows that no answer reaches the peer.
const UNHEARD_PROBES: u8 = 4;

/// A packet's PDC, or the NACK for it if it deserves one.
type Lookup = Result<PdcHandle, Option<Nack>>;

/// A request or control packet that has found its PDC.
#[derive(Clone, Copy)]
struct Incoming<'a> {
    now: Instant,
    pdc: PdcHandle,
    request: &'a Request,
    marked: bool,
}

impl Pds {
    /// Takes one packet and, if it is a request, as many of the `later` ones as continue it.
    ///
    /// RUDI and UUD packets have no PDC, and are the caller's to handle. The arrival must have been
    /// [normalized](crate::NetworkProfile::normalize).
    #[inline]
    pub fn receive<'a>(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        header: Header<'_>,
        body: &'a [u8],
        later: &mut (impl Iterator<Item = &'a [u8]> + Clone),
        upper: &mut impl Upper,
    ) {
        if let Some(trim) = arrival.trim {
            return self.on_trimmed(now, arrival, header, trim);
        }
        match header {
            Header::Request(request, credit) => {
                let Some(incoming) = self.find_or_open(now, arrival, request) else {
                    return;
                };
                self.on_clear(incoming, request.clear_psn());
                if let Some(&demand) = credit {
                    let size = (1, body.len() as u32);
                    self.on_credit_target(
                        now,
                        incoming.pdc,
                        (request, demand),
                        size,
                        arrival.marked,
                    );
                }
                match request.prologue.next_header() {
                    NextHeader::FRAGMENT => self.on_fragment(incoming, body, upper),
                    next => self.accept(incoming, next, body, later, upper),
                }
            }
            Header::Ack(ack, sack, state) => {
                let feedback = Feedback {
                    ack,
                    sack,
                    state,
                    body,
                    is_backlogged: self.is_backlogged,
                };
                self.on_ack(now, arrival, feedback, upper);
            }
            Header::Nack(nack) => self.on_nack(now, arrival, nack, upper),
            Header::Control(control) => self.on_control(now, arrival, control, upper),
            Header::Rudi(_) | Header::Uud(_) => self.counters.drop_malformed += 1,
        }
    }

    /// Asks for a trimmed request again. Nothing has checked it, so it changes no state of
    /// its PDC.
    #[cold]
    fn on_trimmed(&mut self, now: Instant, arrival: &Arrival, header: Header<'_>, trim: Trim) {
        let Header::Request(request, credit) = header else {
            return;
        };
        let code = NackCode::from(trim);
        match request.destination() {
            Destination::Syn { start } => {
                match self.table.by_syn(&SynKey::of(arrival, request, start)) {
                    // Answers would keep its sender from ever timing out.
                    SynLookup::Closed => self.counters.drop_stale += 1,
                    // Under TSS only a known PDC's peer is worth an answer.
                    SynLookup::Unknown if arrival.domain.is_secure() => {
                        self.counters.drop_stale += 1
                    }
                    _ => self.nack_stray(arrival, Nack::of(request, code)),
                }
            }
            Destination::Open(id) => match self.table.by_id(id).map(|it| (it, &self.table[it])) {
                Some((handle, pdc))
                    if pdc.accepts(arrival, request.source()) && pdc.is_fresh(now, arrival) =>
                {
                    let entropy = arrival.echo.unwrap_or(pdc.reply_route.entropy);
                    (self.outbox).nack_on(entropy, pdc, request, code, arrival.marked);
                    if let Some(&demand) = credit {
                        self.on_trimmed_target(now, handle, demand, trim);
                    }
                }
                _ => self.counters.drop_stale += 1,
            },
        }
    }

    #[cold]
    fn on_fragment(&mut self, incoming: Incoming<'_>, body: &[u8], upper: &mut impl Upper) {
        let (pdc, psn) = (incoming.pdc, incoming.request.psn());
        if matches!(
            self.table[pdc].receiver.classify(psn),
            PsnClass::Duplicate | PsnClass::OutOfWindow
        ) {
            return self.accept_one(incoming, NextHeader::NONE, &[], upper);
        }
        match self.reassembly.add(incoming.now, (pdc, psn), body) {
            Joined::Whole(next_header, body) => {
                self.accept_one(incoming, next_header, &body, upper)
            }
            Joined::Incomplete => {}
            Joined::Malformed => self.counters.drop_malformed += 1,
        }
    }

    /// Replaces the default verdict on a packet that has not been acknowledged yet.
    pub fn amend(&mut self, now: Instant, pdc: PdcHandle, psn: Psn, response: GuaranteedResponse) {
        self.table[pdc]
            .receiver
            .amend(psn, response, &mut self.reorder);
        self.want_ack(now, pdc, Urgency::Now);
    }

    #[inline(always)]
    fn find_or_open<'a>(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        request: &'a Request,
    ) -> Option<Incoming<'a>> {
        if request.source() == PdcId::NONE {
            self.counters.drop_malformed += 1;
            return None;
        }
        let found = match request.destination() {
            Destination::Syn { start } => self.find_by_syn(now, arrival, request, start),
            Destination::Open(id) => self.find_by_id(arrival, request, id),
        };
        let handle = match found {
            Ok(handle) => handle,
            Err(nack) => {
                self.refuse(now, arrival, nack);
                return None;
            }
        };
        let pdc = &mut self.table[handle];
        if !pdc.take_stamp(now, arrival) {
            self.refuse(now, arrival, None);
            return None;
        }
        pdc.peer_id = Some(request.source());
        pdc.reply_route.echo = arrival.echo;
        pdc.heard(now);
        if pdc.receiver.is_suspended {
            self.outbox
                .nack(pdc, request, NackCode::RCVD_SES_PROCG, arrival.marked);
            return None;
        }
        Some(Incoming {
            now,
            pdc: handle,
            request,
            marked: arrival.marked,
        })
    }

    #[cold]
    fn refuse(&mut self, now: Instant, arrival: &Arrival, nack: Option<Nack>) {
        let is_challenge = nack.is_some_and(|nack| nack.code == NackCode::NEW_START_PSN);
        self.counters.drop_stale += u64::from(!is_challenge);
        if let Some(mut nack) = nack {
            self.add_port_age(now, arrival, &mut nack);
            self.nack_stray(arrival, nack);
        }
    }

    #[inline(always)]
    fn find_by_id(&self, arrival: &Arrival, request: &Request, id: PdcId) -> Lookup {
        let nack = |code| Some(Nack::of(request, code));
        let handle = (self.table.by_id(id)).ok_or_else(|| nack(NackCode::INV_DPDCID))?;
        let pdc = &self.table[handle];
        if !pdc.accepts(arrival, request.source()) {
            return Err(nack(NackCode::PDC_HDR_MISMATCH));
        }
        if request.prologue.kind() != PacketType::CONTROL
            && request.is_rod() != pdc.receives_in_order()
        {
            return Err(nack(NackCode::PDC_MODE_MISMATCH));
        }
        // Read data can overtake the first ACK. Its PSN must then vouch for its spdcid.
        if pdc.peer_id.is_none() && !(0..WINDOW as i32).contains(&(request.psn() - pdc.start)) {
            return Err(None);
        }
        Ok(handle)
    }

    #[inline(never)]
    fn find_by_syn(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        request: &Request,
        start: Psn,
    ) -> Lookup {
        let key = SynKey::of(arrival, request, start);
        let mode = match request.is_rod() {
            true => Mode::Rod,
            false => Mode::Rud,
        };
        let nack = |code| Some(Nack::of(request, code));
        // An empty request opens a PDC whatever its type, as a control packet does.
        if request.prologue.kind() != PacketType::CONTROL
            && request.prologue.next_header() != NextHeader::NONE
            && request.has_credit_target() != self.config.congestion.has_credit()
        {
            return Err(Some(Nack::of_mismatch(request)));
        }
        match self.table.by_syn(&key) {
            SynLookup::Open(handle) if self.table[handle].mode == mode => {
                if request.prologue.has(Flags::RETX) && self.config.network.common_port.is_some() {
                    self.table[handle]
                        .reply_route
                        .on_resent_syn(now, &self.config);
                }
                Ok(handle)
            }
            SynLookup::Open(_) => Err(nack(NackCode::PDC_MODE_MISMATCH)),
            SynLookup::Closed => Err(None),
            SynLookup::Unknown if request.psn() - start >= WINDOW as i32 => {
                Err(nack(NackCode::INVALID_SYN))
            }
            SynLookup::Unknown => {
                let is_secure = arrival.domain.is_secure();
                if is_secure
                    && let Err(Psn(wanted)) =
                        self.challenges
                            .check(now, &key, arrival.stamp, &self.config)
                {
                    return Err(Some(Nack {
                        payload: wanted.into(),
                        ..Nack::of(request, NackCode::NEW_START_PSN)
                    }));
                }
                // A PDC's first PSN seeds its routes, which a simulator's seed alone must decide.
                let first = if is_secure {
                    Psn(self.rng.u32(..))
                } else {
                    start
                };
                let mut pdc = Pdc::new(now, Role::Target, mode, key.path, first, &self.config);
                if is_secure {
                    pdc.renumber(start);
                }
                pdc.peer_id = Some(key.source);
                let handle = self.insert(pdc).ok_or(nack(NackCode::NO_PDC_AVAIL))?;
                if is_secure {
                    self.challenges.on_opened(&key, arrival.stamp);
                }
                Ok(handle)
            }
        }
    }

    #[inline]
    fn on_clear(&mut self, incoming: Incoming<'_>, up_to: Psn) {
        let receiver = &mut self.table[incoming.pdc].receiver;
        if !receiver.stored.is_empty()
            && up_to.is_before(receiver.next())
            && receiver.clear(up_to, &mut self.reorder)
        {
            self.want_ack(incoming.now, incoming.pdc, Urgency::Now);
        }
    }

    #[inline(never)]
    fn accept_one(
        &mut self,
        incoming: Incoming<'_>,
        next_header: NextHeader,
        body: &[u8],
        upper: &mut impl Upper,
    ) {
        self.accept(incoming, next_header, body, &mut iter::empty(), upper);
    }

    /// Takes a request, and those of `later` that have the next PSNs and are as new as it is.
    #[inline]
    fn accept<'a>(
        &mut self,
        incoming: Incoming<'_>,
        next_header: NextHeader,
        body: &'a [u8],
        later: &mut (impl Iterator<Item = &'a [u8]> + Clone),
        upper: &mut impl Upper,
    ) {
        let Incoming {
            now,
            pdc: handle,
            request,
            marked,
        } = incoming;
        let (psn, mut flags) = (request.psn(), request.prologue.flags());
        let pdc = &mut self.table[handle];
        let had_gap = pdc.receiver.next() != pdc.receiver.end();
        let outcome = match pdc.receiver.classify(psn) {
            PsnClass::Duplicate => {
                self.counters.drop_duplicate += 1;
                pdc.receiver.replay(psn);
                (pdc.receiver).name(now, psn, psn, flags, marked, &self.config.network);
                return self.want_ack(now, handle, Urgency::Now);
            }
            PsnClass::OutOfWindow => return self.counters.drop_stale += 1,
            _ if pdc.phase == Phase::Closing => return self.counters.drop_stale += 1,
            PsnClass::Early if pdc.receives_in_order() => match self.reorder.keep(body) {
                Some(copy) => {
                    pdc.receiver.keep_early(EarlyPacket {
                        psn,
                        next_header,
                        body: copy,
                    });
                    Outcome::one(body)
                }
                None => Outcome {
                    is_busy: true,
                    ..Outcome::default()
                },
            },
            PsnClass::Next | PsnClass::Early => {
                self.deliver(incoming, next_header, body, later, upper)
            }
        };
        if outcome.count > 0 {
            let receiver = &mut self.table[handle].receiver;
            if receiver.record(psn, outcome.count, outcome.bytes) || outcome.requests_ack {
                flags |= Flags::ACK_REQUEST;
            }
            let last = psn + (outcome.count - 1);
            let urgency = receiver.name(now, psn, last, flags, marked, &self.config.network);
            receiver.ack.response = outcome.response;
            receiver.advance();
            self.want_ack(now, handle, urgency);
            if let Some(demand) = outcome.demand {
                let size = (outcome.count - 1, outcome.bytes - body.len() as u32);
                self.on_credit_target(now, handle, (request, demand), size, marked);
            }
        }
        self.answer(incoming, &outcome);
        if had_gap && outcome.count > 0 {
            self.deliver_early(incoming, upper);
        }
    }

    #[inline]
    fn deliver<'a>(
        &mut self,
        incoming: Incoming<'_>,
        next_header: NextHeader,
        body: &'a [u8],
        later: &mut (impl Iterator<Item = &'a [u8]> + Clone),
        upper: &mut impl Upper,
    ) -> Outcome {
        if next_header == NextHeader::NONE {
            return Outcome::one(body);
        }
        let pdc = &mut self.table[incoming.pdc];
        let delivery = Delivery {
            pdc: incoming.pdc,
            path: &pdc.path,
            next_header,
            at_target: pdc.role == Role::Target,
            backlog: pdc.sender.backlog(),
        };
        let mut burst = IncomingPackets {
            request: incoming.request,
            body,
            later,
            receiver: &mut pdc.receiver,
            reorder: &mut self.reorder,
            outcome: Outcome::default(),
        };
        upper.deliver(delivery, &mut burst);
        burst.outcome
    }

    /// Sees to the stored responses of a burst, and to the packet that ended it.
    #[inline(always)]
    fn answer(&mut self, incoming: Incoming<'_>, outcome: &Outcome) {
        if outcome.has_stored {
            self.want_ack(incoming.now, incoming.pdc, Urgency::Now);
        }
        self.counters.drop_malformed += u64::from(outcome.is_malformed);
        if outcome.is_busy {
            self.counters.drop_no_resource += 1;
            let request = incoming.request.after(outcome.count);
            (self.outbox).nack(
                &self.table[incoming.pdc],
                &request,
                NackCode::NO_RESOURCE,
                incoming.marked,
            );
        }
    }

    /// Delivers the packets that waited for a gap to fill.
    #[inline(never)]
    fn deliver_early(&mut self, incoming: Incoming<'_>, upper: &mut impl Upper) {
        let handle = incoming.pdc;
        while let Some(early) = self.table[handle].receiver.take_early() {
            let request = &Request {
                psn: early.psn.0.into(),
                ..*incoming.request
            };
            let (incoming, none) = (
                Incoming {
                    request,
                    ..incoming
                },
                &mut iter::empty(),
            );
            let outcome = self.deliver(incoming, early.next_header, &early.body, none, upper);
            self.reorder.release(early.body);
            self.answer(incoming, &outcome);
            if outcome.count == 0 {
                return self.table[handle].receiver.forget_next();
            }
            self.table[handle].receiver.advance();
        }
    }

    #[inline(never)]
    fn on_control(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        control: &Control,
        upper: &mut impl Upper,
    ) {
        let (request, kind) = (&control.request, control.request.prologue.control_type());
        let may_open = matches!(
            kind,
            ControlType::NOOP | ControlType::NEGOTIATION | ControlType::PROBE
        );
        if kind.name().is_none() || (request.prologue.has(Flags::SYN) && !may_open) {
            return self.counters.drop_malformed += 1;
        }
        if kind == ControlType::CREDIT {
            return self.on_credit_packet(now, arrival, control);
        }
        let mut arrival = *arrival;
        if kind == ControlType::PROBE && request.prologue.has(Flags::SYN) {
            match control.payload.get() as u16 {
                0 => return self.counters.drop_malformed += 1,
                home_port => arrival.source.set_port(home_port),
            }
        }
        let Some(incoming) = self.find_or_open(now, &arrival, request) else {
            return;
        };
        let handle = incoming.pdc;
        let pdc = &mut self.table[handle];
        match kind {
            ControlType::NOOP | ControlType::NEGOTIATION => {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
            }
            ControlType::CLOSE_REQUEST => {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
                self.drain(now, handle, upper);
            }
            ControlType::ACK_REQUEST
                if pdc.receiver.classify(request.psn()) == PsnClass::Duplicate =>
            {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
            }
            ControlType::ACK_REQUEST => {
                self.outbox
                    .nack(pdc, request, NackCode::PKT_NOT_RCVD, incoming.marked)
            }
            ControlType::CLEAR_COMMAND => self.on_clear(incoming, Psn(control.payload.get())),
            ControlType::CLEAR_REQUEST => {
                pdc.sender.repeat_clear();
                self.schedule(handle);
            }
            ControlType::CLOSE_COMMAND => self.on_close_command(now, handle, request.psn(), upper),
            ControlType::PROBE => self.on_probe(now, handle, control, upper),
            ControlType::CREDIT_REQUEST if pdc.credit.is_some() => {
                self.on_credit_request(now, handle, control)
            }
            ControlType::CREDIT_REQUEST => self.nack_stray(&arrival, Nack::of_mismatch(request)),
            _ => {}
        }
    }

    fn on_probe(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        probe: &Control,
        upper: &mut impl Upper,
    ) {
        let (pdc, opaque) = (&mut self.table[handle], probe.probe_opaque());
        let route = &mut pdc.reply_route;
        let heard_at = std::mem::replace(&mut route.probed_at, now);
        let is_repeated = route.last_probe.replace(opaque) == Some(opaque)
            || probe.request.prologue.has(Flags::SYN);
        if is_repeated {
            route.move_on(&self.config);
        }
        // Probes that waited while this process was not running come all at once, and show nothing.
        let is_spaced = now - heard_at >= self.config.network.resend_timeout;
        route.repeats = u8::from(is_repeated) * route.repeats.saturating_add(is_spaced.into());
        if route.repeats == UNHEARD_PROBES {
            upper.unheard(&pdc.path);
        }
        let sack_base = (!probe.request.prologue.has(Flags::SYN)).then(|| Psn(probe.payload.get()));
        pdc.receiver.answer_probe(opaque, sack_base);
        self.want_ack(now, handle, Urgency::Now);
    }

    #[inline(never)]
    fn on_ack(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        feedback: Feedback<'_>,
        upper: &mut impl Upper,
    ) {
        let ack = feedback.ack;
        let source = PdcId(ack.spdcid.get());
        let Some(handle) = self.table.by_id(PdcId(ack.dpdcid.get())) else {
            return self.counters.drop_stale += 1;
        };
        let pdc = &mut self.table[handle];
        let from_peer = source != PdcId::NONE && pdc.accepts(arrival, source);
        if from_peer && pdc.phase == Phase::Closing {
            if ack.cack_psn() == pdc.sender.next_psn() {
                self.remove(now, handle);
            }
            return;
        }
        if !(from_peer && pdc.sender.is_plausible(ack) && pdc.take_stamp(now, arrival)) {
            return self.counters.drop_stale += 1;
        }
        pdc.peer_id = Some(source);
        pdc.answered(now);
        if pdc.credit.is_some() && self.on_credit_ack(now, handle, &feedback).is_err() {
            return self.fail(now, handle, Cause::Congestion, None, upper);
        }
        let pdc = &mut self.table[handle];
        let before = pdc.sender.clear_psn();
        pdc.sender.on_ack(now, &self.config, feedback, upper);
        if pdc.sender.clear_psn() != before
            || (pdc.sender.can_send() && !pdc.sender.mtu.is_suspect())
        {
            pdc.progressed(now);
        }
        if pdc.role == Role::Initiator
            && (pdc.phase == Phase::Draining || ack.prologue.has(Flags::PLEASE_CLOSE))
        {
            self.drain(now, handle, upper);
        } else {
            self.reschedule(handle);
        }
    }

    #[inline(never)]
    fn on_nack(&mut self, now: Instant, arrival: &Arrival, nack: &Nack, upper: &mut impl Upper) {
        self.counters.rx_nacks += 1;
        let (psn, source) = (Psn(nack.psn.get()), PdcId(nack.spdcid.get()));
        let found = self.table.by_id(PdcId(nack.dpdcid.get()));
        let Some(handle) =
            found.filter(|&handle| self.table[handle].is_nacked_by(arrival, source, psn))
        else {
            return self.counters.drop_stale += 1;
        };
        let pdc = &mut self.table[handle];
        // It may have lain in the socket while this process was stopped.
        if source == PdcId::NONE && pdc.is_stale_syn(now, &self.config) {
            return self.fail(now, handle, Cause::Silence, None, upper);
        }
        let is_unseen =
            !nack.prologue.has(Flags::RETX) && pdc.believes_unseen(now, nack, &self.config);
        let refused = is_unseen.then_some(psn);
        if source == PdcId::NONE && pdc.has_other_sender(arrival) {
            return self.fail(now, handle, Cause::Reset, refused, upper);
        } else if !pdc.take_stamp(now, arrival) {
            return self.counters.drop_stale += 1;
        }
        pdc.answered(now);
        if nack.code == NackCode::NEW_START_PSN {
            return self.on_challenge(now, handle, (psn, Psn(nack.payload.get())), upper);
        } else if source != PdcId::NONE {
            pdc.peer_id = Some(source);
        }
        match nack.code {
            NackCode::INV_DPDCID | NackCode::PDC_HDR_MISMATCH | NackCode::CLOSING => {
                return self.fail(now, handle, Cause::Reset, refused, upper);
            }
            NackCode::UNEXP_EVENT if nack.vendor_code == Nack::OTHER_CONGESTION_CONTROL => {
                return self.fail(now, handle, Cause::Congestion, None, upper);
            }
            NackCode::CLOSING_IN_ERR
            | NackCode::GTD_RESP_UNAVAIL
            | NackCode::INVALID_SYN
            | NackCode::PDC_MODE_MISMATCH
            | NackCode::UNEXP_EVENT
            | NackCode::EXPERIMENTAL_FATAL => {
                return self.fail(now, handle, Cause::Rejected, None, upper);
            }
            NackCode::NO_PDC_AVAIL
            | NackCode::NO_CCC_AVAIL
            | NackCode::NO_BITMAP
            | NackCode::NO_PKT_BUFFER
            | NackCode::NO_GTD_DEL_AVAIL
            | NackCode::NO_SES_MSG_AVAIL
            | NackCode::NO_RESOURCE
            | NackCode::RCVD_SES_PROCG => pdc.sender.on_busy(now, &self.config, psn),
            NackCode::TRIMMED => pdc.sender.on_trimmed(now, &self.config, psn, Trim::Fabric),
            NackCode::TRIMMED_LASTHOP => {
                pdc.sender.on_trimmed(now, &self.config, psn, Trim::LastHop)
            }
            _ => pdc.sender.on_dropped(now, &self.config, psn),
        }
        pdc.progressed(now);
        self.end_speculation(handle);
        self.reschedule(handle);
    }
}

impl Pdc {
    /// Whether a NACK answers one of this PDC's packets. A close command has the next PSN.
    fn is_nacked_by(&self, arrival: &Arrival, source: PdcId, psn: Psn) -> bool {
        let source = self
            .peer_id
            .filter(|_| source == PdcId::NONE)
            .unwrap_or(source);
        let is_control =
            self.peer_id.is_some() && (psn == self.control_psn() || psn == self.sender.next_psn());
        self.accepts(arrival, source) && (self.sender.is_unacknowledged(psn) || is_control)
    }
}
