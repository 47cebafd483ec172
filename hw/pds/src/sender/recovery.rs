//! Deciding that packets are lost.
//!
//! A packet is lost once a later one has arrived and it has had time to follow. Where nothing
//! later was sent, a probe plays that part. So silence alone never resends data, which matters
//! when the peer is a process that has merely been descheduled.

use std::time::Duration;

use uet_wire::Psn;

use super::{Sender, Serial, State};
use crate::{Entropy, Instant};

/// Packets that must overtake one on its own route to prove it lost at once.
const REORDER_THRESHOLD: u64 = 3;
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const MAX_PAUSE_DOUBLINGS: u8 = 6;

impl Sender {
    pub(super) fn note_arrival(&mut self, serial: Serial, entropy: Entropy) {
        if serial > self.newest_arrival.0 {
            self.newest_arrival = (serial, entropy);
        }
    }

    pub(super) fn detect_losses(&mut self, now: Instant) {
        let (newest, entropy) = self.newest_arrival;
        self.reorder_deadline = Instant::NEVER;
        for position in 0..self.packets.len() {
            let packet = &self.packets[position];
            if packet.serial >= newest && !packet.resent {
                break;
            }
            if packet.state != State::InFlight || packet.serial >= newest {
                continue;
            }
            let deadline = packet.sent_at + self.rtt.reorder_limit();
            let overtaken =
                packet.entropy == entropy && newest.0 - packet.serial.0 >= REORDER_THRESHOLD;
            if overtaken || deadline <= now {
                self.declare_lost(position);
            } else {
                self.reorder_deadline = self.reorder_deadline.min(deadline);
            }
        }
    }

    fn declare_lost(&mut self, position: usize) {
        self.congestion
            .on_congestion(self.packets[position].serial, self.serial);
        self.set_state(position, State::Lost);
    }

    /// Returns the opaque value for a new probe.
    pub fn start_probe(&mut self) -> u16 {
        // A probe with nothing new before it repeats the value, so a slow answer still counts.
        if self.probe.0 != self.serial {
            self.probe = (self.serial, self.probe.1.wrapping_add(1));
        }
        self.clear_due = self.cack != self.clear_psn();
        self.probe.1
    }

    pub(super) fn on_probe_answer(&mut self, opaque: u16) {
        if opaque != self.probe.1 {
            return;
        }
        for position in 0..self.packets.len() {
            let packet = &self.packets[position];
            if packet.state == State::InFlight && packet.serial <= self.probe.0 {
                self.declare_lost(position);
            }
        }
        // The target may have turned back a packet that it had SACKed, or its response was lost.
        if self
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

    /// The network or the target says that a packet did not get through.
    pub fn on_dropped(&mut self, psn: Psn) {
        if let Some(position) = self.position(psn)
            && self.packets[position].state == State::InFlight
        {
            self.declare_lost(position);
        }
    }

    /// The target had no room for a packet, which says nothing about the network.
    pub fn on_busy(&mut self, now: Instant, psn: Psn) {
        let Some(position) = self.position(psn) else {
            return;
        };
        if self.packets[position].state == State::Answered {
            return;
        }
        // It got there, so what was sent before it and is still missing may be lost.
        let packet = self.packets[position];
        self.note_arrival(packet.serial, packet.entropy);
        self.set_state(position, State::Lost);
        self.detect_losses(now);
        self.trial = true;
        if self.paused_until.is_none() {
            self.paused_until = Some(now + FIRST_PAUSE * (1 << self.pauses));
            self.pauses = (self.pauses + 1).min(MAX_PAUSE_DOUBLINGS);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.reorder_deadline
            .min(self.paused_until.unwrap_or(Instant::NEVER))
    }

    pub fn on_timer(&mut self, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
        if self.reorder_deadline <= now {
            self.detect_losses(now);
        }
    }
}
