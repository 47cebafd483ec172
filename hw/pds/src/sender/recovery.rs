//! Deciding that packets are lost.
//!
//! A packet is lost once a later one has arrived and it has had time to follow. Where nothing
//! later was sent, a probe plays that part. So silence alone never resends data, which matters
//! when the peer is a process that has merely been descheduled.

use std::time::Duration;

use uet_wire::Psn;

use super::{Packet, Sender, State};
use crate::{Config, Instant, Trim};

/// Packets that must overtake one on its own route to prove it lost at once.
const REORDER_THRESHOLD: u64 = 3;
/// The most time allowed for reordering, in quarters of a round trip.
const MAX_REORDER_QUARTERS: u8 = 8;
/// A fabric that trims sprays every packet, so it always gets this much.
const TRIMMING_REORDER_QUARTERS: u8 = 4;
/// One false alarm allows another quarter, until this many losses have been real.
const LOSSES_PER_QUARTER: u8 = 16;
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const MAX_PAUSE_DOUBLINGS: u8 = 6;

impl Sender {
    pub(super) fn note_arrival(&mut self, packet: &Packet) {
        if packet.serial > self.newest_arrival.0 {
            self.newest_arrival = (packet.serial, packet.entropy);
        }
    }

    /// A packet that was taken for lost has arrived after all.
    pub(super) fn note_reordering(&mut self) {
        self.reordering = (self.reordering + LOSSES_PER_QUARTER)
            .min((MAX_REORDER_QUARTERS - 1) * LOSSES_PER_QUARTER);
    }

    pub(super) fn detect_losses(&mut self, now: Instant, config: &Config) {
        let (newest, entropy) = self.newest_arrival;
        let quarters = if config.fabric.trims {
            TRIMMING_REORDER_QUARTERS
        } else {
            1 + self.reordering.div_ceil(LOSSES_PER_QUARTER)
        };
        self.reorder_deadline = Instant::NEVER;
        for position in 0..self.packets.len() {
            let packet = &self.packets[position];
            if packet.serial >= newest && !packet.is_resent() {
                break;
            }
            if packet.state != State::InFlight || packet.serial >= newest {
                continue;
            }
            let deadline = packet.sent_at + self.rtt.reorder_limit(quarters);
            let overtaken = quarters == 1
                && packet.entropy == entropy
                && newest.0 - packet.serial.0 >= REORDER_THRESHOLD;
            if overtaken || deadline <= now {
                self.declare_lost(now, config, position);
            } else {
                self.reorder_deadline = self.reorder_deadline.min(deadline);
            }
        }
    }

    fn declare_lost(&mut self, now: Instant, config: &Config, position: usize) {
        let packet = self.packets[position];
        self.congestion.on_loss(
            now,
            packet.nominal_size(),
            packet.sent_at,
            self.rtt.smoothed(),
        );
        self.routes
            .on_failed(now, packet.entropy, self.rtt.patience(&config.fabric));
        if position == 0 {
            self.mtu.on_oldest_lost(now, packet.payload);
        }
        self.set_state(position, State::Lost);
    }

    /// Returns the opaque value for a new probe.
    pub fn start_probe(&mut self) -> u16 {
        // A probe with nothing new before it repeats the value, so a slow answer still counts.
        if self.probe.0 != self.serial {
            self.probe = (self.serial, self.probe.1.wrapping_add(1));
        }
        self.probed = self.base;
        self.clear_due = self.cack != self.clear_psn();
        self.probe.1
    }

    pub(super) fn on_probe_answer(&mut self, now: Instant, config: &Config, opaque: u16) {
        if opaque != self.probe.1 {
            return;
        }
        self.routes.on_probe_answer();
        for position in 0..self.packets.len() {
            let packet = &self.packets[position];
            if packet.state == State::InFlight && packet.serial <= self.probe.0 {
                self.declare_lost(now, config, position);
            }
        }
        // The target may have turned back a packet that it had SACKed, or its response was lost.
        if self.base == self.probed
            && self
                .packets
                .front()
                .is_some_and(|packet| packet.state == State::Arrived)
        {
            self.set_state(0, State::Lost);
        }
    }

    /// Resends the oldest packet. A PDC that is still opening has no id to probe.
    pub fn resend_oldest(&mut self) {
        if let Some(position) = self.packets.iter().position(|p| p.state == State::InFlight) {
            self.set_state(position, State::Lost);
        }
    }

    fn in_flight(&self, psn: Psn) -> Option<usize> {
        self.position(psn)
            .filter(|&position| self.packets[position].state == State::InFlight)
    }

    /// The target says that a packet did not get through.
    pub fn on_dropped(&mut self, now: Instant, config: &Config, psn: Psn) {
        if let Some(position) = self.in_flight(psn) {
            self.declare_lost(now, config, position);
        }
    }

    /// A switch had no room for a packet, and sent its headers on.
    pub fn on_trimmed(&mut self, now: Instant, psn: Psn, trim: Trim) {
        let Some(position) = self.in_flight(psn) else {
            return;
        };
        let packet = self.packets[position];
        self.set_state(position, State::Lost);
        self.congestion
            .on_trim(now, packet.nominal_size(), self.in_flight_bytes);
        if trim == Trim::Fabric {
            self.routes
                .on_congested(now, packet.entropy, self.rtt.smoothed());
        }
    }

    /// The target had no room for a packet, which says nothing about the network.
    pub fn on_busy(&mut self, now: Instant, config: &Config, psn: Psn) {
        let Some(position) = self.position(psn) else {
            return;
        };
        let packet = self.packets[position];
        if packet.state == State::Answered {
            return;
        }
        // It got there, so what was sent before it and is still missing may be lost.
        self.note_arrival(&packet);
        self.mtu.on_arrival(packet.payload);
        self.set_state(position, State::Lost);
        self.detect_losses(now, config);
        self.trial = true;
        if self.paused_until.is_none() {
            self.paused_until = Some(now + FIRST_PAUSE * (1 << self.pauses));
            self.pauses = (self.pauses + 1).min(MAX_PAUSE_DOUBLINGS);
        }
    }

    /// The host says that the route, which takes `payload_size` bytes, is too narrow for a packet.
    /// Returns whether a smaller one might do.
    pub fn on_oversized(&mut self, now: Instant, psn: Psn, payload_size: u16) -> bool {
        let Some(position) = self.position(psn) else {
            return true;
        };
        let payload = self.packets[position].payload;
        if !self.mtu.on_oversized(now, payload, payload_size) {
            return false;
        }
        if self.packets[position].state == State::InFlight {
            self.set_state(position, State::Lost);
        }
        true
    }

    pub fn deadline(&self) -> Instant {
        self.reorder_deadline
            .min(self.paused_until.unwrap_or(Instant::NEVER))
    }

    pub fn on_timer(&mut self, now: Instant, config: &Config) {
        self.paused_until.take_if(|until| *until <= now);
        if self.reorder_deadline <= now {
            self.detect_losses(now, config);
        }
    }
}
