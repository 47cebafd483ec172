//! A network that loses, repeats, delays, damages and marks packets at random, and can be cut.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use uet_pds::{Instant, Trim};

use super::plan::{Weather, pick, up_to};
use crate::packet::Packet;

/// The largest UDP payload on a narrow path: the smallest UET payload, behind the longest headers.
const NARROW_SIZE: usize = 1124;
/// What a switch leaves of a packet, and what an ICMP message quotes.
const HEADER_SIZE: usize = 32;

pub struct Network {
    pub weather: Weather,
    rng: Rng,
    /// By arrival time, then sending order.
    in_flight: BTreeMap<(Instant, u64), Packet>,
    pub sent: u64,
    /// The start of packets whose senders are to be told that they were too large.
    pub oversized: Vec<Packet>,
    route_salt: usize,
    narrow_size: usize,
    /// The directions that are cut, and until when.
    cuts: BTreeMap<(usize, usize), Instant>,
    /// The same for a host's first interface, or for its rail's.
    outages: BTreeMap<(usize, bool), Instant>,
}

impl Network {
    pub fn new(weather: Weather, overhead: usize, mut rng: Rng) -> Self {
        Self {
            weather,
            route_salt: rng.usize(..8),
            narrow_size: NARROW_SIZE + overhead,
            oversized: Vec::new(),
            rng,
            in_flight: BTreeMap::new(),
            sent: 0,
            cuts: BTreeMap::new(),
            outages: BTreeMap::new(),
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

    pub fn take_down(&mut self, host: usize, is_rail: bool, until: Instant) {
        self.outages.insert((host, is_rail), until);
    }

    pub fn send(&mut self, now: Instant, mut packet: Packet) {
        let ends =
            [packet.from, packet.to].map(|host| self.outages.get(&(host, packet.is_on_rail)));
        let cuts = ends
            .into_iter()
            .chain([self.cuts.get(&(packet.from, packet.to))]);
        let cut = cuts.flatten().any(|&until| now < until);
        // Three of the eight routes are dead.
        let route =
            (3 * usize::from(packet.entropy.0) + packet.from + 2 * packet.to + self.route_salt) % 8;
        if cut || (self.weather.dead_routes && route < 3) || self.rng.f32() < self.weather.loss {
            return;
        }
        if let Some(reported) = self
            .weather
            .narrow
            .filter(|_| packet.size() > self.narrow_size)
        {
            packet.bytes.truncate(HEADER_SIZE);
            return self
                .oversized
                .extend((self.rng.f32() < reported).then_some(packet));
        }
        if packet.size() > 2 * HEADER_SIZE && self.rng.f32() < self.weather.trimming {
            packet.bytes.truncate(HEADER_SIZE);
            packet.trim = Some(pick(&mut self.rng, &[Trim::Fabric, Trim::LastHop]));
        }
        if packet.trim.is_none() && self.rng.f32() < self.weather.damage {
            let bit = self.rng.usize(..packet.size() * 8);
            packet.bytes[bit / 8] ^= 1 << (bit % 8);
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
        self.deliver_at(at, packet);
    }

    /// No weather and no cut stands in its way.
    pub fn deliver_at(&mut self, at: Instant, packet: Packet) {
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
