//! Does to received packets what a bad network would.

use std::collections::BTreeMap;
use std::time::Duration;

use uet_pds::{Arrival, Instant};

use crate::Faults;

/// A reordered packet, or a duplicate, is late by up to this long.
const MAX_DELAY: Duration = Duration::from_micros(500);
/// With this many packets waiting, others are on time.
const MAX_DELAYED: usize = 4096;

/// Where a packet came from, and the UDP port that it came to.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub arrival: Arrival,
    pub socket_port: u16,
}

pub(crate) struct Injector {
    faults: Faults,
    rng: fastrand::Rng,
    /// By when they are due, then by a running count.
    delayed: BTreeMap<(Instant, u64), (Origin, Vec<u8>)>,
    delays: u64,
}

impl Injector {
    pub fn new(faults: Faults) -> Self {
        Self {
            faults,
            rng: fastrand::Rng::with_seed(faults.seed),
            delayed: BTreeMap::new(),
            delays: 0,
        }
    }

    /// Returns whether the packet arrives now. Only one that `has_crc` is ever changed: damage to
    /// any other fails the UDP checksum, and is a loss.
    pub fn pass(&mut self, now: Instant, from: Origin, packet: &mut [u8], has_crc: bool) -> bool {
        // Every packet takes the same draws, so that its fate depends on its position alone.
        let faults = self.faults;
        let [drop, duplicate, reorder, corrupt] = [
            faults.drop,
            faults.duplicate,
            faults.reorder,
            faults.corrupt,
        ]
        .map(|chance| self.rng.f64() < chance);
        let [place, copy_delay, delay] = [(); 3].map(|()| self.rng.f64());
        if drop || (corrupt && !has_crc) {
            return false;
        }
        if duplicate {
            self.delay(now + MAX_DELAY.mul_f64(copy_delay), from, packet);
        }
        let bit = (place * (packet.len() * 8) as f64) as usize;
        if corrupt && let Some(byte) = packet.get_mut(bit / 8) {
            *byte ^= 1 << (bit % 8);
        }
        !(reorder && self.delay(now + MAX_DELAY.mul_f64(delay), from, packet))
    }

    fn delay(&mut self, until: Instant, from: Origin, packet: &[u8]) -> bool {
        let has_room = self.delayed.len() < MAX_DELAYED;
        if has_room {
            self.delays += 1;
            self.delayed
                .insert((until, self.delays), (from, packet.to_vec()));
        }
        has_room
    }

    /// When the next late packet arrives.
    pub fn deadline(&self) -> Instant {
        let first = self.delayed.first_key_value();
        first.map_or(Instant::NEVER, |((due, _), _)| *due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<(Origin, Vec<u8>)> {
        let first = self.delayed.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}
