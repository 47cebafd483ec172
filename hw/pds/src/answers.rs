//! ACKs and NACKs in.

use uet_wire::pds::{Flags, Nack, NackCode};
use uet_wire::{PdcId, Psn};

use crate::pdc::{Pdc, Phase, Role};
use crate::sender::Feedback;
use crate::{Arrival, Cause, Instant, Pds, Trim, Upper};

impl Pds {
    #[inline(never)]
    pub(crate) fn on_ack(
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
            pdc.on_foreign_answer(arrival);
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
    pub(crate) fn on_nack(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        nack: &Nack,
        upper: &mut impl Upper,
    ) {
        self.counters.rx_nacks += 1;
        let (psn, source) = (Psn(nack.psn.get()), PdcId(nack.spdcid.get()));
        let Some(handle) = self.table.by_id(PdcId(nack.dpdcid.get())) else {
            return self.counters.drop_stale += 1;
        };
        let pdc = &mut self.table[handle];
        if !pdc.is_nacked_by(arrival, source, psn) {
            pdc.on_foreign_answer(arrival);
            return self.counters.drop_stale += 1;
        }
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
