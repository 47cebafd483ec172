//! Does to received packets what a bad network would.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Instant, Link, PortId, Received, RxBurst, Wrapper};

/// A reordered packet, or a duplicate, is late by up to this long.
const MAX_DELAY: Duration = Duration::from_micros(500);
/// With this many packets waiting, others are on time.
const MAX_DELAYED: usize = 4096;

/// The chance, from 0 to 1, of each thing that may befall a packet as it is received.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub drop: f64,
    pub duplicate: f64,
    pub reorder: f64,
    pub corrupt: f64,
    pub seed: u64,
}

impl Faults {
    pub fn any(&self) -> bool {
        self.drop + self.duplicate + self.reorder + self.corrupt > 0.0
    }
}

pub struct FaultInjector {
    faults: Faults,
    is_checked: Box<dyn Fn(&RxBurst) -> bool + Send>,
    rng: fastrand::Rng,
    /// By when they are due, then by a running count.
    delayed: BTreeMap<(Instant, u64), (RxBurst, Vec<u8>)>,
    delays: u64,
}

impl FaultInjector {
    /// Only a packet that `is_checked` further on arrives damaged. Any other is lost instead, as
    /// if it had failed the UDP checksum.
    pub fn new(faults: Faults, is_checked: impl Fn(&RxBurst) -> bool + Send + 'static) -> Self {
        Self {
            faults,
            is_checked: Box::new(is_checked),
            rng: fastrand::Rng::with_seed(faults.seed),
            delayed: BTreeMap::new(),
            delays: 0,
        }
    }

    /// Returns whether the packet arrives now.
    fn pass(&mut self, now: Instant, burst: &RxBurst, packet: &mut [u8]) -> bool {
        // Every packet takes the same draws, so that its fate depends on its position alone.
        let faults = self.faults;
        let chances = [
            faults.drop,
            faults.duplicate,
            faults.reorder,
            faults.corrupt,
        ];
        let [drop, duplicate, reorder, corrupt] = chances.map(|chance| self.rng.f64() < chance);
        let [place, copy_delay, delay] = [(); 3].map(|()| self.rng.f64());
        if drop || (corrupt && !(self.is_checked)(burst)) {
            return false;
        }
        if duplicate {
            self.delay(now + MAX_DELAY.mul_f64(copy_delay), burst, packet);
        }
        let bit = (place * (packet.len() * 8) as f64) as usize;
        if corrupt && let Some(byte) = packet.get_mut(bit / 8) {
            *byte ^= 1 << (bit % 8);
        }
        !(reorder && self.delay(now + MAX_DELAY.mul_f64(delay), burst, packet))
    }

    fn delay(&mut self, until: Instant, burst: &RxBurst, packet: &[u8]) -> bool {
        let has_room = self.delayed.len() < MAX_DELAYED;
        if has_room {
            self.delays += 1;
            let single = RxBurst {
                len: packet.len(),
                may_overtake: false,
                ..*burst
            };
            (self.delayed).insert((until, self.delays), (single, packet.to_vec()));
        }
        has_room
    }
}

impl Wrapper for FaultInjector {
    const LOSES_PACKETS: bool = true;

    fn receive(
        &mut self,
        inner: &mut dyn Link,
        now: Instant,
        buffer: &mut [u8],
    ) -> Option<Received> {
        if self.deadline() <= now {
            let (_, (burst, packet)) = self.delayed.pop_first()?;
            buffer[..packet.len()].copy_from_slice(&packet);
            return Some(Received::Burst(burst));
        }
        let burst = match inner.receive(now, buffer)? {
            Received::Burst(burst) => burst,
            report => return Some(report),
        };
        let mut len = 0;
        for start in (0..burst.len).step_by(burst.segment_size) {
            let packet = start..burst.len.min(start + burst.segment_size);
            if self.pass(now, &burst, &mut buffer[packet.clone()]) {
                buffer.copy_within(packet.clone(), len);
                len += packet.len();
            }
        }
        Some(match len {
            0 if burst.len > 0 => Received::Dropped,
            _ => Received::Burst(RxBurst { len, ..burst }),
        })
    }

    fn close_port(&mut self, port: PortId) {
        self.delayed.retain(|_, (burst, _)| burst.port != port);
    }

    fn deadline(&self) -> Instant {
        let first = self.delayed.first_key_value();
        first.map_or(Instant::NEVER, |((due, _), _)| *due)
    }
}
