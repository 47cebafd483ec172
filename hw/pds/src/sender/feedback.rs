//! What a sender learns from an ACK.

use std::time::Duration;

use uet_wire::Psn;
use uet_wire::pds::{Ack, CcState, Flags, MPR_UNIT, NextHeader, Sack};
use uet_wire::ses::{ResponseOpcode, ResponseStart};

use super::{Sender, State};
use crate::{Instant, Upper, WINDOW};

/// An ACK, parsed.
#[derive(Clone, Copy)]
pub(crate) struct Feedback<'a> {
    pub ack: &'a Ack,
    pub sack: Option<&'a Sack>,
    pub state: CcState<'a>,
    /// The SES response, if there is one.
    pub body: &'a [u8],
}

impl Feedback<'_> {
    /// How long the target sat on the ACK, if that can be told.
    fn service_time(&self) -> Option<Duration> {
        match self.state {
            CcState::Nscc(state) if state.service_time == u16::MAX => None,
            CcState::Nscc(state) => Some(Duration::from_nanos(
                128 * u64::from(state.service_time.get()),
            )),
            _ => Some(Duration::ZERO),
        }
    }

    fn response_opcode(&self) -> Option<ResponseOpcode> {
        if self.ack.prologue.next_header() == NextHeader::NONE {
            return None;
        }
        let (start, _) = uet_wire::split::<ResponseStart>(self.body).ok()?;
        match start.opcode() {
            ResponseOpcode::NO_RESPONSE => None,
            ResponseOpcode::DEFAULT if !start.return_code().is_success() => {
                Some(ResponseOpcode::RESPONSE)
            }
            opcode => Some(opcode),
        }
    }
}

impl Sender {
    /// Whether an ACK's CACK could have come from this PDC's peer.
    pub fn is_plausible(&self, ack: &Ack) -> bool {
        let behind = self.next_psn().previous() - ack.cack_psn();
        (0..=4 * WINDOW as i32).contains(&behind)
    }

    pub fn on_ack(&mut self, now: Instant, feedback: Feedback<'_>, upper: &mut impl Upper) {
        let cack = feedback.ack.cack_psn();
        if let Some(position) = feedback.ack.ack_psn().and_then(|psn| self.position(psn)) {
            self.on_named(now, position, feedback, upper);
        }
        if let Some(sack) = feedback.sack {
            self.on_sack(cack, sack);
        }
        self.cack = self.cack.later(cack);
        self.retire(upper);
        if feedback.ack.prologue.has(Flags::PLEASE_CLEAR) {
            // An idle sender lets its next request carry the clear.
            // A clear that is lost is repeated with the next probe, not for every ACK.
            let is_news = std::mem::replace(&mut self.cleared, self.base) != self.base;
            self.clear_due |= is_news && !self.is_idle() && self.cack != self.clear_psn();
        }
        if feedback.ack.prologue.has(Flags::PROBE) {
            self.on_probe_answer(feedback.ack.ack_psn_offset.get() as u16);
        } else {
            self.detect_losses(now);
        }
    }

    /// Takes the round-trip sample, the mark and the response of the packet that an ACK names.
    fn on_named(
        &mut self,
        now: Instant,
        position: usize,
        feedback: Feedback<'_>,
        upper: &mut impl Upper,
    ) {
        let packet = self.packets[position];
        let prologue = feedback.ack.prologue;
        let is_this_copy = packet.resent == prologue.has(Flags::RETX);
        if packet.state == State::InFlight && is_this_copy {
            self.note_arrival(packet.serial, packet.entropy);
            if let Some(service_time) = feedback.service_time().filter(|_| !packet.resent) {
                self.rtt
                    .sample((now - packet.sent_at).saturating_sub(service_time));
            }
        }
        if prologue.has(Flags::MARKED) {
            self.congestion.on_congestion(packet.serial, self.serial);
        }
        if let Some(opcode) = feedback.response_opcode()
            && packet.state != State::Answered
        {
            self.arrive(position, State::Answered);
            if opcode != ResponseOpcode::DEFAULT {
                upper.response(packet.chunk, prologue.next_header(), feedback.body);
            }
        }
    }

    fn on_sack(&mut self, cack: Psn, sack: &Sack) {
        if sack.mpr != 0 && self.cack.is_before(cack) {
            self.window = (u32::from(sack.mpr) * MPR_UNIT).min(WINDOW);
        }
        let base = cack.offset(sack.sack_psn_offset.get().into());
        let mut bits = sack.bitmap.get();
        while bits != 0 {
            if let Some(position) = self.position(base + bits.trailing_zeros())
                && self.packets[position].state != State::Answered
            {
                self.arrive(position, State::Arrived);
            }
            bits &= bits - 1;
        }
    }

    fn arrive(&mut self, position: usize, state: State) {
        let packet = self.packets[position];
        if packet.state == State::InFlight {
            self.trial = false;
            self.congestion.on_arrival(packet.nominal_size());
            if !packet.resent {
                self.note_arrival(packet.serial, packet.entropy);
            }
        }
        self.set_state(position, state);
    }

    /// Hands up the packets at the start of the window whose verdict is known.
    fn retire(&mut self, upper: &mut impl Upper) {
        while let Some(packet) = self.packets.front()
            && (packet.state == State::Answered || !self.cack.is_before(self.base))
        {
            let chunk = packet.chunk;
            self.arrive(0, State::Answered);
            self.packets.pop_front();
            self.base += 1;
            (self.pauses, self.trial) = (0, false);
            upper.acknowledged(chunk);
        }
    }
}
