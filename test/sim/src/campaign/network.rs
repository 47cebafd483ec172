//! A network that loses, repeats, delays and marks packets at random, and can be cut.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use uet_pds::Instant;

use super::plan::{Weather, up_to};
use crate::nic::Packet;

pub struct Network {
    pub weather: Weather,
    rng: Rng,
    /// By arrival time, then sending order.
    in_flight: BTreeMap<(Instant, u64), Packet>,
    pub sent: u64,
    /// The directions that are cut, and until when.
    cuts: BTreeMap<(usize, usize), Instant>,
}

impl Network {
    pub fn new(weather: Weather, rng: Rng) -> Self {
        Self {
            weather,
            rng,
            in_flight: BTreeMap::new(),
            sent: 0,
            cuts: BTreeMap::new(),
        }
    }

    /// No packet is under way for longer.
    pub fn lifetime(&self) -> Duration {
        self.weather.latency + self.weather.lateness
    }

    pub fn cut(&mut self, from: usize, to: usize, until: Instant) {
        let end = self.cuts.entry((from, to)).or_default();
        *end = until.max(*end);
    }

    pub fn send(&mut self, now: Instant, mut packet: Packet) {
        let cut = self
            .cuts
            .get(&(packet.from, packet.to))
            .is_some_and(|&until| now < until);
        if cut || self.rng.f32() < self.weather.loss {
            return;
        }
        packet.marked = self.rng.f32() < self.weather.marking;
        if self.rng.f32() < self.weather.duplication {
            self.carry(now, packet.clone(), true);
        }
        let late = self.rng.f32() < self.weather.reordering;
        self.carry(now, packet, late);
    }

    fn carry(&mut self, now: Instant, packet: Packet, late: bool) {
        let mut at = now + self.weather.latency;
        if late {
            at = at + up_to(&mut self.rng, self.weather.lateness);
        }
        self.sent += 1;
        self.in_flight.insert((at, self.sent), packet);
    }

    pub fn next_arrival(&self) -> Instant {
        self.in_flight
            .first_key_value()
            .map_or(Instant::NEVER, |(&(at, _), _)| at)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Packet> {
        self.in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
            .map(|entry| entry.remove())
    }
}
