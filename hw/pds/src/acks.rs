//! ACKs and NACKs out.

use uet_wire::pds::{
    Ack, CreditState, Flags, MPR_UNIT, Nack, NackCode, NextHeader, NsccState, PacketType, Prologue,
    Request, Sack,
};
use uet_wire::{Psn, U24};
use zerocopy::IntoBytes;

use crate::pdc::{Pdc, Phase, Role};
use crate::receiver::{PendingAck, Urgency};
use crate::reorder::ReorderBuffer;
use crate::{Arrival, Entropy, Instant, PacketSink, Path, PdcHandle, Pds, WINDOW};

/// Replies beyond this many are dropped, as the network might have done.
const MAX_REPLIES: usize = 1024;
const SACK_BITS: u32 = 64;

/// What to do with an ACK that the sender waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckPolicy {
    /// Keep it: the application may be about to answer, and one send can carry both.
    Hold,
    Send,
    /// Send even those that nobody waits for, since the caller is going to sleep.
    Flush,
}

/// ACKs to write, and replies that outlive or never had a PDC.
#[derive(Default)]
pub(crate) struct Outbox {
    pub acks_now: Vec<PdcHandle>,
    pub acks_soon: Vec<PdcHandle>,
    /// Some ACK in `acks_soon` was asked for.
    pub is_requested: bool,
    pub acks_delayed: Vec<PdcHandle>,
    nacks: Vec<(Path, Entropy, Nack)>,
    others: Vec<Reply>,
}

enum Reply {
    CloseAck(Path, Entropy, Ack),
    Credit(PdcHandle),
}

impl Outbox {
    #[inline]
    pub fn has_output(&self) -> bool {
        !(self.acks_now.is_empty() && self.nacks.is_empty() && self.others.is_empty())
    }

    /// Turns back a packet of `pdc`.
    pub fn nack(&mut self, pdc: &Pdc, request: &Request, code: NackCode, is_marked: bool) {
        self.nack_on(pdc.reply_route.choose(), pdc, request, code, is_marked);
    }

    pub fn nack_on(
        &mut self,
        entropy: Entropy,
        pdc: &Pdc,
        request: &Request,
        code: NackCode,
        is_marked: bool,
    ) {
        let nack = Nack {
            spdcid: pdc.id.0.into(),
            ..Nack::of(request, code).echoing(is_marked)
        };
        self.push_nack(pdc.path, entropy, nack);
    }

    fn push_nack(&mut self, path: Path, entropy: Entropy, nack: Nack) {
        if self.nacks.len() < MAX_REPLIES {
            self.nacks.push((path, entropy, nack));
        }
    }

    /// Has a credit packet sent, with the total that the PDC has by then.
    pub fn send_credit(&mut self, handle: PdcHandle, pdc: &mut Pdc) {
        if let Some(credit) = &mut pdc.credit
            && !std::mem::replace(&mut credit.is_due, true)
        {
            self.others.push(Reply::Credit(handle));
        }
    }

    pub fn acknowledge_close(&mut self, pdc: &Pdc, psn: Psn) {
        let prologue = Prologue::new(PacketType::ACK, NextHeader::NONE, Flags::empty());
        self.others.push(Reply::CloseAck(
            pdc.path,
            pdc.reply_route.choose(),
            pdc.ack_header(prologue, psn, 0),
        ));
    }
}

impl Pds {
    /// Turns back a packet that has no PDC. One that is repeated may mean that the home port's
    /// route is dead, so half of those try another. The rest must not: a connected socket hears
    /// only the home port.
    pub(crate) fn nack_stray(&mut self, arrival: &Arrival, nack: Nack) {
        let entropy = match nack.prologue.has(Flags::RETX) && self.rng.bool() {
            true => Entropy(self.rng.u16(..self.config.first_entropies())),
            false => Entropy::HOME,
        };
        let entropy = arrival.reply_route(entropy);
        (self.outbox).push_nack(arrival.path(), entropy, nack.echoing(arrival.marked));
    }

    /// Whether [`AckPolicy::Hold`] is keeping an ACK back.
    #[inline]
    pub fn holds_acks(&self) -> bool {
        !self.outbox.acks_soon.is_empty()
    }

    /// Sends the ACKs that were asked for on `path`, with the first burst of a reply. Their
    /// peer may not post its receive until it has them.
    pub(crate) fn piggyback_acks(
        &mut self,
        now: Instant,
        path: &Path,
        entropy: Entropy,
        sink: &mut impl PacketSink,
    ) {
        for &handle in &self.outbox.acks_soon {
            if let Some(pdc) = self.table.get_mut(handle)
                && pdc.path == *path
                && pdc.receiver.ack.urgency == Urgency::Requested
            {
                self.counters.tx_acks += pdc.send_acks(now, entropy, &self.reorder, sink);
            }
        }
    }

    pub(crate) fn send_replies(
        &mut self,
        now: Instant,
        policy: AckPolicy,
        mut last_burst: Option<(Path, Entropy)>,
        sink: &mut impl PacketSink,
    ) {
        let outbox = &mut self.outbox;
        if policy != AckPolicy::Hold && !outbox.acks_soon.is_empty() {
            outbox.acks_now.append(&mut outbox.acks_soon);
            outbox.is_requested = false;
        }
        if policy == AckPolicy::Flush {
            for handle in outbox.acks_delayed.drain(..) {
                if let Some(pdc) = self.table.get_mut(handle) {
                    pdc.receiver.listed = false;
                    outbox.acks_now.push(handle);
                }
            }
        }
        if !outbox.has_output() {
            return;
        }
        for handle in outbox.acks_now.drain(..) {
            if let Some(pdc) = self.table.get_mut(handle)
                && pdc.receiver.ack.urgency != Urgency::None
            {
                // An ACK that follows a burst to its peer shares that burst's route, and so its send.
                last_burst.take_if(|(path, _)| *path != pdc.path);
                let entropy = last_burst.map_or(pdc.reply_route.entropy, |(_, entropy)| entropy);
                self.counters.tx_acks += pdc.send_acks(now, entropy, &self.reorder, sink);
            }
        }
        self.counters.tx_nacks += outbox.nacks.len() as u64;
        for (path, entropy, nack) in outbox.nacks.drain(..) {
            sink.send(&path, entropy, &[nack.as_bytes()]);
        }
        for reply in outbox.others.drain(..) {
            match reply {
                Reply::CloseAck(path, entropy, ack) => sink.send(&path, entropy, &[ack.as_bytes()]),
                Reply::Credit(handle) => {
                    let pdc = self.table.get_mut(handle);
                    self.counters.tx_acks += pdc.map_or(0, |pdc| pdc.send_credit(sink));
                }
            }
        }
    }
}

impl Pdc {
    /// Sends an ACK for each response that is due, and as many more as the news needs bitmaps.
    /// Returns how many that made.
    fn send_acks(
        &mut self,
        now: Instant,
        entropy: Entropy,
        reorder: &ReorderBuffer,
        sink: &mut impl PacketSink,
    ) -> u64 {
        if self.receiver.is_suspended {
            return 0;
        }
        let entropy = self.reply_route.echo.unwrap_or(entropy);
        let mut pending = std::mem::take(&mut self.receiver.ack);
        pending.back_pressure = self.receiver.back_pressure(reorder);
        let (receiver, mut count) = (&self.receiver, 0);
        let mut send = |ack: &PendingAck, sack_base, next_header, response: &[u8]| {
            let (ack, sack, state) = self.ack_headers(now, ack, sack_base, next_header);
            sink.send(
                &self.path,
                entropy,
                &[ack.as_bytes(), sack.as_bytes(), state.as_bytes(), response],
            );
            count += 1;
        };
        // Older bitmaps go first and name no packet, and the rest carry the newest. The sender
        // would take a packet for lost if it heard of a later one first.
        let first = receiver.cack() + 1;
        let newest = receiver.end().offset(-(SACK_BITS as i32)).later(first);
        let mut base = pending.sack_from.map_or(newest, |from| from.later(first));
        while base.is_before(newest) {
            send(&pending.unnamed(), base, NextHeader::NONE, &[]);
            base += SACK_BITS;
        }
        let named = pending
            .sack_from
            .filter(|_| pending.probe.is_none())
            .map(|_| pending.psn);
        let due = || receiver.stored.iter().filter(|stored| stored.due);
        match (
            due().find(|stored| Some(stored.psn) == named),
            &pending.response,
        ) {
            _ if pending.probe.is_some() => {}
            (Some(own), _) => send(
                &pending,
                newest,
                own.response.next_header(),
                own.response.bytes(),
            ),
            (None, Some(own)) => send(&pending, newest, NextHeader::RESPONSE, own.as_bytes()),
            (None, None) => send(&pending, newest, NextHeader::NONE, &[]),
        }
        // ACKs of one size in a row can share a segmented send, so the two kinds stay apart.
        for stored in due().filter(|stored| Some(stored.psn) != named) {
            let (ack, response) = (pending.for_response(stored.psn), &stored.response);
            send(&ack, newest, response.next_header(), response.bytes());
        }
        for (psn, response) in &receiver.defaults {
            if !(psn.is_before(first) || (Some(*psn) == named && pending.response.is_some())) {
                send(
                    &pending.for_response(*psn),
                    newest,
                    NextHeader::RESPONSE,
                    response.as_bytes(),
                );
            }
        }
        // A probe's answer tells the sender that no more is coming.
        if let Some((_, wanted)) = pending.probe {
            let wanted = wanted.later(first);
            if wanted.is_before(newest) {
                send(&pending.unnamed(), newest, NextHeader::NONE, &[]);
            }
            send(&pending, wanted, NextHeader::NONE, &[]);
        }
        self.receiver.defaults.clear();
        (self.receiver.stored.iter_mut()).for_each(|stored| stored.due = false);
        count
    }

    fn ack_headers(
        &self,
        now: Instant,
        pending: &PendingAck,
        sack_base: Psn,
        next_header: NextHeader,
    ) -> (Ack, Sack, [u8; 8]) {
        let (receiver, cack) = (&self.receiver, self.receiver.cack());
        let is_draining = self.role == Role::Target && self.phase == Phase::Draining;
        let wish = match (is_draining, !receiver.stored.is_empty()) {
            _ if pending.probe.is_some() => Flags::PROBE,
            (true, true) if next_header != NextHeader::NONE => Flags::PLEASE_CLEAR,
            (true, _) => Flags::PLEASE_CLOSE,
            (false, true) => Flags::PLEASE_CLEAR,
            (false, false) => Flags::empty(),
        };
        // An ACK that no packet called for names its CACK.
        let named = pending.sack_from.map_or(0, |_| pending.psn - cack);
        let offset = (pending.probe).map_or(named as i16, |(opaque, _)| opaque as i16);
        let prologue = Prologue::new(PacketType::ACK_CC, next_header, pending.echo | wish);
        let mut sack = Sack {
            cc_type: 0,
            mpr: (WINDOW / MPR_UNIT) as u8,
            sack_psn_offset: ((sack_base - cack) as i16).into(),
            bitmap: receiver.bitmap(sack_base).into(),
        };
        let mut state = NsccState {
            service_time: pending.service_time(now).into(),
            back_pressure: pending.back_pressure,
            rcvd_bytes: U24::new(receiver.received_bytes.div_ceil(256) as u32),
            ooo_count: receiver.out_of_order_count().into(),
        };
        let ack = self.ack_header(prologue, cack, offset);
        match &self.credit {
            None => {}
            // Less credit takes the place of back-pressure.
            Some(credit) if credit.has_nscc => state.back_pressure = 0,
            Some(credit) => {
                sack.cc_type = Sack::CREDIT;
                let state = CreditState {
                    credit: credit.granted.wire(),
                    reserved: U24::default(),
                    ooo_count: state.ooo_count,
                };
                return (ack, sack, zerocopy::transmute!(state));
            }
        }
        (ack, sack, zerocopy::transmute!(state))
    }

    fn ack_header(&self, prologue: Prologue, cack: Psn, offset: i16) -> Ack {
        Ack {
            prologue,
            ack_psn_offset: offset.into(),
            cack_psn: cack.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.peer_id.unwrap_or_default().0.into(),
        }
    }
}
