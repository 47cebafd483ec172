//! Deciding that packets are lost.
//!
//! A packet is lost once a later one has arrived and it has had time to follow. Where nothing
//! later was sent, a probe plays that part. So silence alone never resends data, which matters
//! when the peer is a process that has merely been descheduled.

use std::time::Duration;

use uet_wire::Psn;

use super::{InFlight, Packet, Sender, Serial, State};
use crate::rtt::Rtt;
use crate::{Config, Entropy, Instant, Trim};

/// Packets that must overtake one on its own route to prove it lost at once.
const REORDER_THRESHOLD: u64 = 3;
/// The most time allowed for reordering, in quarters of a round trip.
const MAX_REORDER_QUARTERS: u8 = 8;
/// A fabric that trims sprays every packet, so it always gets this much.
const TRIMMING_REORDER_QUARTERS: u8 = 4;
/// One false alarm allows another quarter, until this many losses have been real.
const LOSSES_PER_QUARTER: u8 = 16;
/// Where routes are known to take several paths, one path's queue may be this much longer than
/// another's.
const PATH_SKEW: Duration = Duration::from_millis(20);
pub(super) const ROUTES: usize = uet_link::ENTROPIES as usize;
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const MAX_PAUSE_DOUBLINGS: u8 = 6;

/// One sending of a packet.
#[derive(Clone, Copy, Default)]
pub(super) struct Transmission {
    pub serial: Serial,
    pub entropy: Entropy,
}

/// The evidence that arrivals and probes give about the packets before them.
#[derive(Default)]
pub(super) struct LossDetector {
    newest_arrival: Transmission,
    /// The same for each entropy value, modulo their number on sockets.
    newest_on_route: [Serial; ROUTES],
    /// When a packet that others have overtaken counts as lost.
    deadline: Option<Instant>,
    /// How often packets that were taken for lost have turned up.
    reordering: u8,
    /// The latest probe's opaque value, the last transmission before it, and the oldest PSN then.
    probe: (u16, Serial, Psn),
    has_probed: bool,
}

impl LossDetector {
    #[inline]
    pub fn note_arrival(&mut self, packet: &Packet) {
        let on_route = &mut self.newest_on_route[usize::from(packet.entropy.0) % ROUTES];
        *on_route = packet.serial.max(*on_route);
        if packet.serial > self.newest_arrival.serial {
            self.newest_arrival = Transmission {
                serial: packet.serial,
                entropy: packet.entropy,
            };
        }
    }

    pub fn newest_arrival(&self) -> Transmission {
        self.newest_arrival
    }

    /// A packet that was taken for lost has arrived after all.
    pub fn note_false_alarm(&mut self) {
        self.reordering = (self.reordering + LOSSES_PER_QUARTER)
            .min((MAX_REORDER_QUARTERS - 1) * LOSSES_PER_QUARTER);
    }

    pub fn note_real_loss(&mut self) {
        self.reordering = self.reordering.saturating_sub(1);
    }

    /// The first lost packet from position `from` on. Those that may yet prove lost set the deadline.
    fn find(
        &mut self,
        now: Instant,
        config: &Config,
        rtt: &Rtt,
        is_multipath: bool,
        packets: &InFlight,
        from: usize,
    ) -> Option<usize> {
        let (newest, entropy) = (self.newest_arrival.serial, self.newest_arrival.entropy);
        let quarters = match config.network.trims {
            true => TRIMMING_REORDER_QUARTERS,
            false => 1 + self.reordering.div_ceil(LOSSES_PER_QUARTER),
        };
        for (packet, position) in packets.range(from..).zip(from..) {
            if packet.serial >= newest && !packet.is_resent() {
                break;
            }
            if packet.state != State::InFlight || packet.serial >= newest {
                continue;
            }
            let on_route = self.newest_on_route[usize::from(packet.entropy.0) % ROUTES];
            let mut deadline = packet.sent_at + rtt.reorder_limit(quarters);
            if is_multipath && on_route < packet.serial {
                deadline = deadline + PATH_SKEW;
            }
            let overtaken = quarters == 1
                && packet.entropy == entropy
                && newest.0 - packet.serial.0 >= REORDER_THRESHOLD;
            if overtaken || deadline <= now {
                return Some(position);
            }
            self.deadline = Some(self.deadline.map_or(deadline, |d| d.min(deadline)));
        }
        None
    }
}

/// Backing off from a target that is short of room.
#[derive(Default)]
pub(super) struct Pause {
    until: Option<Instant>,
    doublings: u8,
    /// After a pause one packet goes alone, to see whether there is room.
    trial: bool,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.until.is_some()
    }

    pub fn is_trial(&self) -> bool {
        self.trial
    }

    pub fn end_trial(&mut self) {
        self.trial = false;
    }

    pub fn note_progress(&mut self) {
        (self.doublings, self.trial) = (0, false);
    }

    fn start(&mut self, now: Instant) {
        self.trial = true;
        if self.until.is_none() {
            self.until = Some(now + FIRST_PAUSE * (1 << self.doublings));
            self.doublings = (self.doublings + 1).min(MAX_PAUSE_DOUBLINGS);
        }
    }
}

impl Sender {
    pub(super) fn detect_losses(&mut self, now: Instant, config: &Config) {
        let mut from = 0;
        self.losses.deadline = None;
        let is_multipath = self.congestion.is_multipath();
        while let Some(lost) =
            (self.losses).find(now, config, &self.rtt, is_multipath, &self.in_flight, from)
        {
            self.declare_lost(now, config, lost);
            from = lost + 1;
        }
    }

    fn declare_lost(&mut self, now: Instant, config: &Config, position: usize) {
        let packet = self.in_flight[position];
        self.congestion.on_loss(
            now,
            config,
            packet.nominal_size(),
            packet.sent_at,
            self.rtt.smoothed(),
        );
        let probe_interval = Duration::from_nanos(self.rtt.ack_timeout(&config.network));
        self.routes.on_failed(now, packet.entropy, probe_interval);
        if let Some(delays) = &mut self.route_delays {
            delays.on_loss(now, &packet);
        }
        if position == 0 {
            self.mtu.on_oldest_lost(now, packet.payload);
        }
        self.in_flight.set_state(position, State::Lost);
    }

    /// Returns the opaque value for a probe, and whether the last one had it too.
    pub fn start_probe(&mut self) -> (u16, bool) {
        // A probe with nothing new before it repeats the value, so a slow answer still counts.
        let ((opaque, before, _), serial) = (self.losses.probe, self.in_flight.serial());
        let opaque = opaque.wrapping_add((before != serial).into());
        self.losses.probe = (opaque, serial, self.in_flight.base());
        self.peer.repeats_clear = self.peer.cack != self.clear_psn();
        let has_probed = std::mem::replace(&mut self.losses.has_probed, true);
        (opaque, has_probed && before == serial)
    }

    pub(super) fn on_probe_answer(&mut self, now: Instant, config: &Config, opaque: u16) {
        let (latest, serial, oldest) = self.losses.probe;
        if opaque != latest {
            return;
        }
        self.routes.on_probe_answer();
        for position in 0..self.in_flight.len() {
            let packet = &self.in_flight[position];
            if packet.state == State::InFlight && packet.serial <= serial {
                self.declare_lost(now, config, position);
            }
        }
        // The target may have turned back a packet that it had SACKed, or its response was lost.
        if self.in_flight.base() == oldest
            && self
                .in_flight
                .front()
                .is_some_and(|packet| packet.state == State::Arrived)
        {
            self.in_flight.set_state(0, State::Lost);
        }
    }

    /// Resends the oldest packet. A PDC that is still opening has no id to probe. Trims may have
    /// shrunk the window. If it `insists`, as many more count as lost as it takes to let one out.
    pub fn resend_oldest(&mut self, insists: bool) {
        while let Some(position) = self
            .in_flight
            .iter()
            .position(|p| p.state == State::InFlight)
        {
            self.in_flight.set_state(position, State::Lost);
            if !insists || self.can_send() {
                break;
            }
        }
    }

    /// Takes the NOOP that stands in for a probe until the PDC is open, whatever the window says.
    /// It has one PSN, however often it is sent.
    #[cold]
    pub fn take_noop(&mut self, now: Instant) -> Psn {
        let (entropy, end) = (self.routes.current, self.in_flight.len());
        let (position, noop) = match self.in_flight.iter().position(|packet| packet.is_noop) {
            None => (end, Packet::noop(now, entropy)),
            Some(position) => {
                self.in_flight.set_state(position, State::Lost);
                (position, self.in_flight[position].again(now, entropy))
            }
        };
        self.in_flight.record(position, noop, 1, noop.chunk);
        self.in_flight.set_ends_burst(position, true);
        self.in_flight.base() + position as u32
    }

    fn position_in_flight(&self, psn: Psn) -> Option<usize> {
        self.in_flight
            .position(psn)
            .filter(|&position| self.in_flight[position].state == State::InFlight)
    }

    /// The target says that a packet did not get through.
    pub fn on_dropped(&mut self, now: Instant, config: &Config, psn: Psn) {
        if let Some(position) = self.position_in_flight(psn) {
            self.declare_lost(now, config, position);
        }
    }

    /// The target wants a newer copy of a packet, which says nothing about the network.
    pub fn on_overtaken(&mut self, psn: Psn) {
        if let Some(position) = self.position_in_flight(psn) {
            self.in_flight.set_state(position, State::Lost);
        }
    }

    /// A switch had no room for a packet, and sent its headers on.
    pub fn on_trimmed(&mut self, now: Instant, config: &Config, psn: Psn, trim: Trim) {
        let Some(position) = self.position_in_flight(psn) else {
            return;
        };
        let packet = self.in_flight[position];
        self.in_flight.set_state(position, State::Lost);
        // The last hop is the receiver's to manage, if it gives credit.
        if trim == Trim::Fabric || !config.congestion.has_credit() {
            self.congestion
                .on_trim(now, packet.nominal_size(), self.in_flight.bytes());
        }
        if trim == Trim::Fabric {
            self.routes
                .on_congested(now, packet.entropy, self.rtt.smoothed());
        }
    }

    /// The target had no room for a packet, which says nothing about the network.
    pub fn on_busy(&mut self, now: Instant, config: &Config, psn: Psn) {
        let Some(position) = self.in_flight.position(psn) else {
            return;
        };
        let packet = self.in_flight[position];
        if packet.state == State::Answered {
            return;
        }
        // It got there, so what was sent before it and is still missing may be lost.
        self.losses.note_arrival(&packet);
        self.mtu.on_arrival(packet.payload);
        self.in_flight.set_state(position, State::Lost);
        self.detect_losses(now, config);
        self.pause.start(now);
    }

    /// The host says that the route, which takes `payload_size` bytes, is too narrow for a packet.
    /// Returns whether a smaller one might do.
    pub fn on_oversized(&mut self, now: Instant, psn: Psn, payload_size: u16) -> bool {
        let Some(position) = self.in_flight.position(psn) else {
            return true;
        };
        let payload = self.in_flight[position].payload;
        if !self.mtu.on_oversized(now, payload, payload_size) {
            return false;
        }
        if self.in_flight[position].state == State::InFlight {
            self.in_flight.set_state(position, State::Lost);
        }
        true
    }

    pub fn deadline(&self) -> Instant {
        let at = |deadline: Option<Instant>| deadline.unwrap_or(Instant::NEVER);
        let held = at(self.pause.until).min(at(self.pacer.deadline()));
        at(self.losses.deadline).min(held)
    }

    pub fn on_timer(&mut self, now: Instant, config: &Config) {
        self.pause.until.take_if(|until| *until <= now);
        self.pacer.on_timer(now);
        if self.losses.deadline.is_some_and(|at| at <= now) {
            self.detect_losses(now, config);
        }
    }
}
