//! The earliest of many deadlines, at most one for each PDC.

use crate::{Instant, PdcHandle};

const ABSENT: u32 = u32::MAX;

/// A binary heap that knows where each PDC's entry is.
#[derive(Default)]
pub(crate) struct Timers {
    heap: Vec<(Instant, PdcHandle)>,
    positions: Vec<u32>,
}

impl Timers {
    pub fn earliest(&self) -> Instant {
        self.heap.first().map_or(Instant::NEVER, |&(at, _)| at)
    }

    /// Makes the timer fire at `at` or sooner. Firing early is harmless, and cheaper than moving
    /// a deadline back for every packet.
    #[inline(always)]
    pub fn fire_by(&mut self, pdc: PdcHandle, at: Instant) {
        if self.positions.len() <= pdc.slot() {
            self.positions.resize(pdc.slot() + 1, ABSENT);
        }
        let position = match self.positions[pdc.slot()] {
            ABSENT => {
                self.heap.push((at, pdc));
                self.heap.len() - 1
            }
            position if at < self.heap[position as usize].0 => position as usize,
            _ => return,
        };
        self.sift(position, (at, pdc));
    }

    pub fn cancel(&mut self, pdc: PdcHandle) {
        let Some(position) = self.positions.get_mut(pdc.slot()) else {
            return;
        };
        let position = std::mem::replace(position, ABSENT);
        if position != ABSENT
            && let Some(last) = self.heap.pop()
            && last.1 != pdc
        {
            self.sift(position as usize, last);
        }
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<PdcHandle> {
        let &(_, pdc) = self.heap.first().filter(|&&(at, _)| at <= now)?;
        self.cancel(pdc);
        Some(pdc)
    }

    /// Puts `entry` where it belongs, starting from the hole at `position`.
    fn sift(&mut self, mut position: usize, entry: (Instant, PdcHandle)) {
        while position > 0 && entry.0 < self.heap[(position - 1) / 2].0 {
            position = self.fill(position, (position - 1) / 2);
        }
        while let Some(child) = self
            .earlier_child(position)
            .filter(|&c| self.heap[c].0 < entry.0)
        {
            position = self.fill(position, child);
        }
        self.heap[position] = entry;
        self.positions[entry.1.slot()] = position as u32;
    }

    fn earlier_child(&self, position: usize) -> Option<usize> {
        (2 * position + 1..self.heap.len().min(2 * position + 3)).min_by_key(|&c| self.heap[c].0)
    }

    /// Moves the entry at `from` into `hole`, and returns the new hole.
    fn fill(&mut self, hole: usize, from: usize) -> usize {
        self.heap[hole] = self.heap[from];
        self.positions[self.heap[hole].1.slot()] = hole as u32;
        from
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn agrees_with_a_plain_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Timers::default(), HashMap::new());
        for _ in 0..20_000 {
            let (pdc, at) = (PdcHandle(rng.u32(..40)), Instant(rng.u64(..1000)));
            match rng.u8(..4) {
                0 => {
                    timers.cancel(pdc);
                    model.remove(&pdc);
                }
                1 => {
                    let earliest = timers.earliest();
                    let fired = timers.pop_due(at).and_then(|pdc| model.remove(&pdc));
                    assert_eq!(fired, (earliest <= at).then_some(earliest));
                }
                _ => {
                    timers.fire_by(pdc, at);
                    model
                        .entry(pdc)
                        .and_modify(|old| *old = at.min(*old))
                        .or_insert(at);
                }
            }
            assert_eq!(
                timers.earliest(),
                model.values().copied().min().unwrap_or(Instant::NEVER)
            );
        }
    }
}
