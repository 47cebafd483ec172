//! More room for what arrives, when the home socket has overflowed.
//!
//! A user cannot make a socket's buffer larger than `net.core.rmem_max`, which holds a millisecond
//! of a fast flow by default. But the kernel gives a source's packets to a socket that is connected
//! to it. So the busiest sources each get one, on the home port's number, with a buffer of its own.

use std::net::SocketAddr;
use std::time::Duration;

use crate::Instant;

pub(super) const SPREAD_SOCKETS: usize = 16;
/// Sockets are opened for this long after an overflow, and given up once unused for as long.
const PERIOD: Duration = Duration::from_secs(1);
/// Shorter bursts are not what fills a buffer.
const LEAST_BYTES: usize = 8 * 1024;

#[derive(Clone, Copy, Default, PartialEq)]
enum Slot {
    #[default]
    Free,
    Used(SocketAddr),
    /// Nothing has come in this period.
    Unused,
    /// It is disconnected, and has a period in which to be emptied.
    Closing,
}

/// What is to be done with the socket of a slot.
pub(super) enum Step {
    Disconnect,
    Close,
}

#[derive(Default)]
pub(super) struct Spread {
    slots: [Slot; SPREAD_SOCKETS],
    /// The kernel's count of what the home socket and the connected one have dropped.
    drops: [u32; 2],
    has_overflowed: bool,
    period_ends: Instant,
}

impl Spread {
    pub fn is_active(&self) -> bool {
        self.has_overflowed || self.has_sockets()
    }

    pub fn has_sockets(&self) -> bool {
        self.slots.iter().any(|&slot| slot != Slot::Free)
    }

    /// A burst has come to the home socket or the connected one. Returns a slot for its source, if
    /// that is to get a socket.
    #[inline]
    pub fn on_burst(
        &mut self,
        is_home: bool,
        source: SocketAddr,
        len: usize,
        drops: u32,
    ) -> Option<usize> {
        let known = std::mem::replace(&mut self.drops[usize::from(is_home)], drops);
        self.has_overflowed |= drops > known;
        let has_one = || self.slots.contains(&Slot::Used(source));
        if !self.has_overflowed || !is_home || len < LEAST_BYTES || has_one() {
            return None;
        }
        self.slots.iter().position(|&slot| slot == Slot::Free)
    }

    pub fn on_used(&mut self, slot: usize, source: SocketAddr) {
        if self.slots[slot] != Slot::Closing {
            self.slots[slot] = Slot::Used(source);
        }
    }

    /// No socket could be opened, so none is tried until the next overflow.
    pub fn on_refused(&mut self) {
        self.has_overflowed = false;
    }

    pub fn age(&mut self, now: Instant, mut take: impl FnMut(usize, Step)) {
        if now < self.period_ends {
            return;
        }
        // The first period starts with the overflow.
        self.has_overflowed &= now - self.period_ends > PERIOD;
        self.period_ends = now + PERIOD;
        for (index, slot) in self.slots.iter_mut().enumerate() {
            *slot = match *slot {
                Slot::Free => continue,
                Slot::Used(_) => Slot::Unused,
                Slot::Unused => {
                    take(index, Step::Disconnect);
                    Slot::Closing
                }
                Slot::Closing => {
                    take(index, Step::Close);
                    Slot::Free
                }
            };
        }
    }
}
