//! Packets in, and the delivery of requests.

use std::iter;

use uet_wire::Psn;
use uet_wire::pds::{Destination, Flags, Header, Nack, NackCode, NextHeader, Request};

use crate::burst::Outcome;
use crate::fragments::Joined;
use crate::lookup::Incoming;
use crate::pdc::{Phase, Role};
use crate::receiver::{EarlyPacket, PsnClass, Urgency};
use crate::sender::Feedback;
use crate::table::{SynKey, SynLookup};
use crate::{
    Arrival, Delivery, GuaranteedResponse, IncomingPackets, Instant, PdcHandle, Pds, Trim, Upper,
};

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
                    let entropy = arrival.reply_route(pdc.reply_route.entropy);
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

    #[inline]
    pub(crate) fn on_clear(&mut self, incoming: Incoming<'_>, up_to: Psn) {
        let receiver = &mut self.table[incoming.pdc].receiver;
        if !receiver.stored.is_empty()
            && up_to.is_before(receiver.next())
            && receiver.clear(up_to, &mut self.reorder)
        {
            self.want_ack(incoming.now, incoming.pdc, Urgency::Now);
        }
    }

    #[inline(never)]
    pub(crate) fn accept_one(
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
}
