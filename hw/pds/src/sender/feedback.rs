//! What a sender learns from an ACK.

use std::time::Duration;

use uet_wire::Psn;
use uet_wire::pds::{Ack, CcState, Flags, MPR_UNIT, NextHeader, Sack};
use uet_wire::ses::{ResponseOpcode, ResponseStart};

use super::recovery::Transmission;
use super::{Sender, State};
use crate::congestion::Report;
use crate::network::STANDARD_PACKET;
use crate::{Chunk, Config, Instant, Upper, WINDOW};

/// An ACK, parsed.
#[derive(Clone, Copy)]
pub(crate) struct Feedback<'a> {
    pub ack: &'a Ack,
    pub sack: Option<&'a Sack>,
    pub state: CcState<'a>,
    /// The SES response, if there is one.
    pub body: &'a [u8],
    /// This host's own transmit queue is too long.
    pub is_backlogged: bool,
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

    fn back_pressure(&self) -> u8 {
        match self.state {
            CcState::Nscc(state) => state.back_pressure,
            _ => 0,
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

/// What the packets that one ACK covers show together.
struct Arrivals {
    now: Instant,
    /// The last transmission that earlier ACKs covered.
    leader: Transmission,
    /// That one took another route than a burst that was sent before it, and is covered only now.
    has_overtaken: bool,
}

impl Sender {
    /// Whether an ACK's CACK could have come from this PDC's peer.
    pub fn is_plausible(&self, ack: &Ack) -> bool {
        let behind = self.next_psn().previous() - ack.cack_psn();
        (0..=4 * WINDOW as i32).contains(&behind)
    }

    pub fn on_ack(
        &mut self,
        now: Instant,
        config: &Config,
        feedback: Feedback<'_>,
        upper: &mut impl Upper,
    ) {
        let (cack, in_flight) = (feedback.ack.cack_psn(), self.in_flight.bytes());
        let mut report = Report {
            back_pressure: feedback.back_pressure(),
            is_backlogged: feedback.is_backlogged,
            payload_size: self.mtu.route,
            ..Report::default()
        };
        let mut arrivals = Arrivals {
            now,
            leader: self.losses.newest_arrival(),
            has_overtaken: false,
        };
        if let Some(position) = feedback
            .ack
            .ack_psn()
            .and_then(|psn| self.in_flight.position(psn))
        {
            self.on_named(&mut arrivals, config, position, feedback, &mut report);
            self.take_response(&mut arrivals, position, feedback, upper);
        }
        if let Some(sack) = feedback.sack {
            self.on_sack(&mut arrivals, cack, sack);
        }
        self.peer.cack = self.peer.cack.later(cack);
        self.retire(&mut arrivals, upper);
        report.bytes = in_flight - self.in_flight.bytes();
        // A network that is known has switches that mark.
        if arrivals.has_overtaken && !config.network.is_known() {
            self.congestion.on_overtaking();
            self.route_delays.get_or_insert_default();
            self.routes.widen(config.entropies);
        }
        if self.in_flight.bytes() == 0 {
            self.pacer.reset();
        }
        if report.bytes > 0 || report.back_pressure != 0 {
            self.congestion
                .on_ack(now, config, report, self.in_flight.bytes());
        }
        match feedback.ack.probe_opaque() {
            Some(opaque) => self.on_probe_answer(now, config, opaque),
            None => self.detect_losses(now, config),
        }
        let window = self.congestion.window();
        let burst = (self.congestion.burst().saturating_sub(STANDARD_PACKET)).min(window / 3);
        self.pacing.window_filled &= self.in_flight.bytes() + burst > window;
    }

    /// Takes the round-trip sample and the mark of the packet that an ACK names.
    fn on_named(
        &mut self,
        arrivals: &mut Arrivals,
        config: &Config,
        position: usize,
        feedback: Feedback<'_>,
        report: &mut Report,
    ) {
        let (packet, prologue) = (self.in_flight[position], feedback.ack.prologue);
        let now = arrivals.now;
        match (
            packet.state,
            packet.is_resent() == prologue.has(Flags::RETX),
        ) {
            (State::InFlight, true) => self.losses.note_arrival(&packet),
            (State::InFlight, false) | (State::Lost, true) => {
                arrivals.has_overtaken |= packet.entropy != arrivals.leader.entropy;
                return self.losses.note_false_alarm();
            }
            _ => return,
        }
        if packet.is_resent() {
            self.losses.note_real_loss();
        }
        if let Some(service_time) = feedback.service_time().filter(|_| packet.resends <= 1) {
            let rtt = (now - packet.sent_at).saturating_sub(service_time);
            self.rtt.sample(rtt, &config.network);
            report.rtt = Some(rtt);
        }
        report.marked = prologue.has(Flags::MARKED);
        if report.marked {
            self.in_flight.set_ends_burst(position, false);
            self.routes
                .on_congested(now, packet.entropy, self.rtt.smoothed());
        }
    }

    fn take_response(
        &mut self,
        arrivals: &mut Arrivals,
        position: usize,
        feedback: Feedback<'_>,
        upper: &mut impl Upper,
    ) {
        let (packet, prologue) = (self.in_flight[position], feedback.ack.prologue);
        if let Some(opcode) = feedback.response_opcode()
            && packet.state != State::Answered
        {
            self.arrive(arrivals, position, State::Answered);
            if opcode != ResponseOpcode::DEFAULT && !packet.is_noop {
                upper.response(packet.chunk, prologue.next_header(), feedback.body);
            }
        }
    }

    fn on_sack(&mut self, arrivals: &mut Arrivals, cack: Psn, sack: &Sack) {
        if sack.mpr != 0 && self.peer.cack.is_before(cack) {
            self.peer.window = (u32::from(sack.mpr) * MPR_UNIT).min(WINDOW);
        }
        let base = cack.offset(sack.sack_psn_offset.get().into());
        // What the CACK covers is about to be retired anyway.
        let covered = (cack + 1 - base).max(0) as u32;
        let mut bits = sack.bitmap.get() & u64::MAX.checked_shl(covered).unwrap_or(0);
        while bits != 0 {
            if let Some(position) = self.in_flight.position(base + bits.trailing_zeros())
                && self.in_flight[position].state != State::Answered
            {
                self.arrive(arrivals, position, State::Arrived);
            }
            bits &= bits - 1;
        }
    }

    #[inline(always)]
    fn arrive(&mut self, arrivals: &mut Arrivals, position: usize, state: State) {
        let packet = &self.in_flight[position];
        if packet.state == state {
            return;
        }
        if packet.state == State::InFlight {
            self.pause.end_trial();
            if packet.ends_burst {
                let leader = arrivals.leader;
                arrivals.has_overtaken |=
                    leader.serial > packet.serial && leader.entropy != packet.entropy;
                self.routes.on_good(packet.entropy);
                if let Some(delays) = &mut self.route_delays {
                    delays.on_arrival(arrivals.now, packet);
                }
            }
            if !packet.is_resent() {
                self.losses.note_arrival(packet);
            }
        }
        self.mtu.on_arrival(packet.payload);
        self.in_flight.set_state(position, state);
    }

    /// Hands up the packets at the start of the window whose verdict is known.
    fn retire(&mut self, arrivals: &mut Arrivals, upper: &mut impl Upper) {
        while let Some(packet) = self.in_flight.front()
            && (packet.state == State::Answered || !self.peer.cack.is_before(self.in_flight.base()))
        {
            let (mut chunk, is_noop) = (packet.chunk, packet.is_noop);
            if packet.is_middle {
                self.mtu.on_arrival(packet.payload);
                let skipped = self.in_flight.pop_middles(self.peer.cack);
                let last = self.in_flight[0].chunk;
                chunk = Chunk {
                    offset: chunk.offset,
                    length: last.length + skipped,
                    ..last
                };
            }
            self.arrive(arrivals, 0, State::Answered);
            self.in_flight.pop();
            self.pause.note_progress();
            if !is_noop {
                upper.acknowledged(chunk);
            }
        }
    }
}
