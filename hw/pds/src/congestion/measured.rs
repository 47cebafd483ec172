//! The window, the bursts and their pace on a path of which nothing was known.
//!
//! [`rounds`](super::rounds) tells what kind of path it is. On a short one, the window fits the
//! peer's socket and NSCC sets it. Several paths let it grow past that. A slow path takes the steps
//! of [`slow_path`], and is paced.

use std::time::Duration;

use super::rounds::{Round, Rounds, SLOW_RTT};
use super::slow_path::{self, SlowPath};
use super::{Congestion, MEASURED_FAIR_STEP, Report, nanos};
use crate::network::STANDARD_PACKET;
use crate::{Config, Instant, WINDOW};

/// What all PSNs carry with the largest payload.
const LARGEST_WINDOW: f32 = WINDOW as f32 * 2.0 * STANDARD_PACKET as f32;
/// What is left of the window after a backlog in this host, and of the part
/// above the peer's queue after a round trip with no sign that the network holds it.
const YIELD: f32 = 0.875;
/// Once every one of several paths has a queue, more than this only makes a message's last bursts
/// late. A smaller window goes on growing, or TCP would push it out.
const AMPLE_WINDOW: f32 = 512.0 * 1024.0;
/// The backlog is looked at no more often.
const YIELD_INTERVAL: Duration = Duration::from_millis(4);
/// A burst holds no more than is sent in this time.
const BURST_TIME: f32 = 1_000_000.0;
/// A window has at least this many bursts: on one path, and over several.
const BURSTS_PER_WINDOW: f32 = 4.0;
const SPRAYED_BURSTS_PER_WINDOW: f32 = 16.0;
/// Overtaking shows that there are several paths, for this many round trips.
const MULTIPATH_ROUNDS: u8 = 16;
/// The paced rate is a window in each round trip, times the first figure. A window that doubles
/// needs the second on top.
const PACING_GAIN: f32 = 1.1;
const DOUBLING_PACING_GAIN: f32 = 0.4;

#[derive(Debug)]
pub(super) struct MeasuredPath {
    rounds: Rounds,
    /// The round trip, while the path is slow.
    slow_rtt: Option<f32>,
    slow_path: SlowPath,
    /// Rounds for which the routes still count as taking several paths.
    multipath_rounds: u8,
    /// How far the window may go above the scale's largest.
    pub ceiling: f32,
    /// The window at the last decrease, less what else has been lost of it.
    pub survivors: f32,
    /// When the window last shrank for a backlog in this host.
    yielded_at: Instant,
    burst: u32,
}

impl MeasuredPath {
    pub fn new(burst: u32) -> Self {
        Self {
            rounds: Rounds::new(),
            slow_rtt: None,
            slow_path: SlowPath::default(),
            multipath_rounds: 0,
            ceiling: 0.0,
            survivors: f32::MAX,
            yielded_at: Instant::default(),
            burst,
        }
    }

    /// Whether a loss means congestion even with no sign of a queue. A first flight of which nothing
    /// came through may have met any.
    pub fn counts_every_loss(&self) -> bool {
        self.slow_rtt.is_some() || !self.rounds.has_sample()
    }
}

impl Congestion {
    /// Whether the routes have lately proved to take several paths.
    pub fn is_multipath(&self) -> bool {
        self.measured.multipath_rounds > 0
    }

    /// A burst has been overtaken by one on another route.
    pub fn on_overtaking(&mut self) {
        self.measured.multipath_rounds = MULTIPATH_ROUNDS;
    }

    /// The most bytes to send in one burst.
    pub fn burst(&self) -> u32 {
        self.measured.burst
    }

    /// How long `bytes` take at the paced rate, if there is one.
    #[inline]
    pub fn time_to_send(&self, bytes: u32) -> Option<Duration> {
        let rtt = self.measured.slow_rtt?;
        let per_round =
            self.window * (PACING_GAIN + DOUBLING_PACING_GAIN * self.measured.slow_path.gain());
        Some(Duration::from_nanos(
            (rtt * bytes as f32 / per_round) as u64,
        ))
    }

    /// Returns whether the path is slow, so that NSCC has nothing to add.
    #[inline]
    pub(super) fn on_measured_ack(
        &mut self,
        now: Instant,
        config: &Config,
        report: Report,
        held_back: bool,
    ) -> bool {
        // One quick answer shows that the peer was slow, and not the path.
        if report.rtt.is_some_and(|rtt| nanos(rtt) < SLOW_RTT) {
            self.measured.slow_rtt = None;
        }
        if let Some(round) = self.measured.rounds.on_ack(now, report) {
            self.on_round(now, config, &round, report);
        }
        let Some(rtt) = self.measured.slow_rtt else {
            return false;
        };
        if self.measured.rounds.has_queue() {
            self.measured.slow_path.on_queue();
        }
        if report.marked && nanos(now - self.decreased_at) > rtt {
            self.back_off(now);
        } else if !report.marked && !held_back {
            self.set_window(self.window + report.bytes as f32 * self.measured.slow_path.gain());
        }
        true
    }

    /// A loss `is_new` if its packet was sent after the last decrease.
    pub(super) fn on_congestion_loss(&mut self, now: Instant, bytes: u32, is_new: bool) {
        if is_new {
            return self.back_off(now);
        }
        self.measured.survivors -= bytes as f32;
        self.set_window(self.window.min(self.measured.survivors));
    }

    fn on_round(&mut self, now: Instant, config: &Config, round: &Round, report: Report) {
        self.measured.slow_rtt = round.is_slow.then_some(round.rtt);
        self.measured.multipath_rounds = self.measured.multipath_rounds.saturating_sub(1);
        let is_multipath = self.is_multipath();
        if !round.is_slow && !is_multipath {
            self.measured.ceiling = YIELD * self.measured.ceiling.min(self.window);
            self.measured.burst = config.network.burst;
            return;
        }
        // A window that the application does not fill says nothing about a larger one.
        let is_used = 4.0 * round.bytes >= self.window;
        let fills_every_path = is_multipath && round.has_long_queue && self.window > AMPLE_WINDOW;
        let yields = report.is_backlogged || fills_every_path;
        self.measured.ceiling = match (yields, is_used, round.is_slow) {
            (true, ..) | (_, false, _) => self.window,
            (false, true, true) => LARGEST_WINDOW,
            (false, true, false) => self.window + MEASURED_FAIR_STEP,
        };
        if yields && now - self.measured.yielded_at >= YIELD_INTERVAL {
            (self.measured.ceiling, self.measured.yielded_at) = (YIELD * self.window, now);
            self.set_window(
                self.measured
                    .ceiling
                    .max(self.scale.min_window.min(self.window)),
            );
        }
        self.starting &= !round.has_queue && !report.is_backlogged;
        (self.measured.slow_path).on_round(round, self.window, report.payload_size.into());
        let bursts = match is_multipath {
            true => SPRAYED_BURSTS_PER_WINDOW,
            false => BURSTS_PER_WINDOW,
        };
        let burst = self.window / bursts.max(round.rtt / BURST_TIME);
        self.measured.burst = (burst as u32).min(config.network.burst);
    }

    fn back_off(&mut self, now: Instant) {
        self.measured
            .slow_path
            .on_congestion(self.window, self.measured.rounds.has_queue());
        (self.measured.survivors, self.decreased_at) = (self.window, now);
        self.uncongested_bytes = 0.0;
        self.set_window(slow_path::DECREASE * self.window);
    }
}
