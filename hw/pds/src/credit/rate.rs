//! Credit by the clock, where the link's rate is known.
//!
//! Without NSCC no sender reacts to a congested core, so the receiver lowers its rate instead.

use std::time::Duration;

use super::TURN;
use super::grants::{Evidence, Turn};
use crate::network::STANDARD_PACKET;
use crate::{Config, Instant};

/// The most that is granted, as a share of the link's rate. The rest drains its queue.
const FULL_RATE: f32 = 0.99;
/// The rate changes once in this many round trips.
const INTERVAL: f32 = 1.5;
const AVERAGE_WEIGHT: f32 = 0.5;
/// The share of marked bytes that is tolerated. What is above it, and the share of trimmed bytes,
/// each take off so much of the rate.
const TOLERATED_MARKS: f32 = 0.2;
const MARK_GAIN: f32 = 0.1;
const TRIM_GAIN: f32 = 0.25;
/// What each change adds, even one that takes more off, so that competing rates even out. It
/// doubles while nothing is marked.
const STEP: f32 = 0.012;

pub(super) struct Rate {
    /// When the link will have carried what has been granted.
    free_at: Instant,
    credit_rate: f32,
    step: f32,
    average_marks: f32,
    /// The bytes that have come since `adjusted_at`: all, marked, and trimmed.
    adjusted_at: Instant,
    bytes: f32,
    marked: f32,
    trimmed: f32,
}

impl Rate {
    pub fn new(now: Instant) -> Self {
        Self {
            free_at: now,
            credit_rate: FULL_RATE,
            step: STEP,
            average_marks: 0.0,
            adjusted_at: now,
            bytes: 0.0,
            marked: 0.0,
            trimmed: 0.0,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.free_at
    }

    /// Grants `bytes` if the link, of which so many `rivals` have an equal share, is free.
    pub fn turn(&mut self, now: Instant, config: &Config, bytes: i32, rivals: usize) -> Turn {
        if bytes <= 0 {
            return Turn::Skip;
        } else if now < self.free_at {
            return Turn::Wait;
        }
        // At a low rate, whole turns would be far apart, and each would meet the queues at once.
        let bytes = bytes
            .min(((self.credit_rate / FULL_RATE * TURN as f32) as i32).max(STANDARD_PACKET as i32));
        let rate = self.credit_rate * config.network.link_rate as f32 / (rivals + 1) as f32;
        self.free_at = now + Duration::from_secs_f32(bytes as f32 / rate);
        Turn::Grant(bytes)
    }

    pub fn on_evidence(&mut self, now: Instant, config: &Config, evidence: Evidence) {
        let bytes = evidence.bytes as f32;
        self.bytes += bytes;
        self.marked += bytes * f32::from(evidence.is_congested);
        self.trimmed += bytes * f32::from(evidence.is_trimmed);
        if self.bytes > 0.0 && now - self.adjusted_at >= config.network.round_trip.mul_f32(INTERVAL)
        {
            self.adjust();
            (self.adjusted_at, self.bytes, self.marked, self.trimmed) = (now, 0.0, 0.0, 0.0);
        }
    }

    fn adjust(&mut self) {
        self.average_marks += AVERAGE_WEIGHT * (self.marked / self.bytes - self.average_marks);
        let excess = (self.average_marks - TOLERATED_MARKS).max(0.0);
        let kept = (1.0 - TRIM_GAIN * self.trimmed / self.bytes) * (1.0 - MARK_GAIN * excess);
        self.step = match kept < 1.0 || self.marked > 0.0 {
            true => STEP,
            false => (2.0 * self.step).min(FULL_RATE),
        };
        self.credit_rate = (self.credit_rate * kept + self.step).min(FULL_RATE);
    }
}
