//! How fast the window grows on a [slow path](super::rounds): one that is long, or has a queue.
//!
//! Such a path is likely to carry TCP too. Behind a queue the window grows as CUBIC's does at the
//! least, by half a packet each round trip. With no queue it doubles, at first. Once losses keep
//! showing the same limit, it waits ever longer before it tries to pass that limit again.

use super::rounds::Round;

/// The growth in a round trip behind a queue, in packets. Together with [`DECREASE`] it takes the
/// same share as Reno (RFC 9438, section 4.3).
const PACKETS_PER_ROUND: f32 = 0.53;
/// What is left of the window after a loss or a mark.
pub(super) const DECREASE: f32 = 0.7;
/// A smaller window may be one of many in a queue, and never have seen the path without it. So it
/// gains only this share, and only until it has met a limit.
const LEAST_WINDOW_FOR_GAIN: f32 = 48.0 * 1024.0;
const SMALL_GAIN: f32 = 0.5;
/// A window is near the last loss up to this multiple of it, and grows by this share there.
const NEAR: f32 = 1.5;
const CAUTIOUS_GAIN: f32 = 0.125;
const MAX_PATIENCE: u8 = 16;

/// The most to grow in a round trip behind a queue. What a flow adds to a full queue is lost, so a
/// small window takes small steps. They are larger in proportion, so that shares even out.
pub(super) fn largest_step(window: f32) -> f32 {
    512.0 + window / 40.0
}

#[derive(Debug, Default)]
pub(super) struct SlowPath {
    /// Growth for each byte that is acknowledged: now, and behind a queue.
    gain: f32,
    steady_gain: f32,
    /// The window at the last loss behind a queue.
    lost_at: f32,
    /// Rounds in a row with no queue and no loss, and how many it takes to grow quickly.
    calm_rounds: u8,
    patience: u8,
    /// It has grown quickly since the last loss.
    was_probing: bool,
}

impl SlowPath {
    pub fn gain(&self) -> f32 {
        self.gain
    }

    pub fn on_round(&mut self, round: &Round, window: f32, packet_size: f32) {
        self.calm_rounds = match round.has_queue {
            true => 0,
            false => self.calm_rounds.saturating_add(1),
        };
        let is_small = window < LEAST_WINDOW_FOR_GAIN;
        let is_calm = self.calm_rounds > self.patience && !(is_small && self.lost_at > 0.0);
        self.was_probing |= is_calm;
        self.steady_gain = (PACKETS_PER_ROUND * packet_size).min(largest_step(window)) / window;
        self.gain = match is_calm {
            true if is_small => SMALL_GAIN,
            true if window > NEAR * self.lost_at => 1.0,
            true => CAUTIOUS_GAIN,
            false => self.steady_gain,
        };
    }

    pub fn on_queue(&mut self) {
        self.gain = self.steady_gain;
    }

    /// A packet was lost or marked. With no queue, that may say nothing about the path's limit:
    /// the first packets to a host are lost while its address is resolved.
    pub fn on_congestion(&mut self, window: f32, has_queue: bool) {
        let had_losses = self.patience > 0;
        let is_same_limit = window < NEAR * self.lost_at && self.lost_at < NEAR * window;
        self.patience = match is_same_limit {
            true if self.was_probing => (2 * self.patience).min(MAX_PATIENCE),
            true => self.patience,
            false => 1,
        };
        if has_queue || had_losses {
            self.lost_at = window;
        }
        (self.calm_rounds, self.was_probing, self.gain) = (0, false, self.steady_gain);
    }
}
