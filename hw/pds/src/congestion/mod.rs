//! NSCC: how many bytes a PDC may have in flight.
//!
//! | | Delay below target | Delay at or above it |
//! |---|---|---|
//! | No mark | Grow in proportion to the room | Grow by a fixed step |
//! | Mark | Leave it to the choice of route | Shrink in proportion to the excess |
//!
//! Delay alone never shrinks the window, since it may be a descheduled peer's. A loss counts as a
//! mark, for networks that set none. Times are in nanoseconds and sizes in bytes.
//!
//! Those steps are scaled to a short path. [`measured`] takes over where a path proves to be otherwise.

mod measured;
mod rounds;
mod slow_path;

use std::time::Duration;

use measured::MeasuredPath;

use crate::network::STANDARD_PACKET;
use crate::{Config, Instant};

/// The largest window, in bandwidth-delay products.
const MAX_WINDOW: f32 = 1.5;
/// The first flight takes this share of the peer's queue at most, since others may start with it.
const FIRST_FLIGHT_SHARE: f32 = 2.0 / 3.0;
/// The steps below are in units of one standard packet for each 150,000 bytes of that product.
const UNIT_PER_BYTE: f32 = 4096.0 / 150_000.0;
/// Growth in a round trip: with an empty queue (alpha), at the target (fi), and always (eta).
const PROPORTIONAL_STEP: f32 = 4.0;
const FAIR_STEP: f32 = 5.0;
const STEADY_STEP: f32 = 0.15;
/// Where the path is not known, the first samples may come through a queue that others filled.
/// So only this share of the shortest round trip adds to the target, and the steps are modest.
const MEASURED_SHARE: f32 = 0.125;
const MEASURED_FAIR_STEP: f32 = 4096.0;
/// Growth for each byte acknowledged while there is no queue at all (fi_scale).
const FAST_GAIN: f32 = 0.25 / 4096.0;
/// A delay below this share of the target counts as no queue.
const NO_QUEUE_DELAY: f32 = 0.1;
const DECREASE_GAIN: f32 = 0.8;
const LARGEST_DECREASE: f32 = 0.5;
const AVERAGE_WEIGHT: f32 = 0.0125;
/// Growth is applied after this many bytes, or after a round trip.
const ADJUST_BYTES: f32 = 8.0 * STANDARD_PACKET as f32;
/// Quick adapt needs this many targets of delay, and less than this share of the largest window.
const QUICK_ADAPT_DELAY: f32 = 4.0;
const QUICK_ADAPT_GATE: f32 = 0.125;

fn nanos(span: Duration) -> f32 {
    uet_link::nanos(span) as f32
}

/// The constants for one path.
#[derive(Clone, Copy, Debug)]
struct Scale {
    /// The shortest round trip seen.
    base_rtt: f32,
    /// The queueing delay to aim for.
    target: f32,
    unit: f32,
    /// Growth in a round trip at the target.
    fair_step: f32,
    /// Only congestion takes the window below this.
    min_window: f32,
    max_window: f32,
}

impl Scale {
    fn new(config: &Config, base_rtt: Duration) -> Self {
        let (network, limit) = (&config.network, config.max_window as f32);
        let base_rtt = base_rtt.min(network.longest_round_trip);
        let unforeseen = nanos(base_rtt.saturating_sub(network.round_trip));
        let unit = UNIT_PER_BYTE * network.bytes_in(network.round_trip).min(limit / MAX_WINDOW);
        let share = if network.trims { 0.75 } else { 1.0 };
        let min_window = ((network.burst / 2).max(STANDARD_PACKET) as f32).min(limit);
        Self {
            base_rtt: nanos(base_rtt),
            target: share * nanos(network.round_trip)
                + MEASURED_SHARE * unforeseen
                + nanos(network.host_delay),
            unit,
            fair_step: match network.is_known() {
                true => FAIR_STEP * unit,
                false => MEASURED_FAIR_STEP,
            },
            min_window,
            max_window: (MAX_WINDOW * network.bytes_in(base_rtt + network.host_delay))
                .clamp(min_window, limit),
        }
    }

    /// A loaded round trip after `now`.
    fn round_after(&self, now: Instant) -> Instant {
        Instant(now.0 + (self.base_rtt + self.target) as u64)
    }
}

/// The window of a path that is as long as the network allows.
pub(crate) fn largest_window(config: &Config) -> i32 {
    Scale::new(config, config.network.longest_round_trip).max_window as i32
}

/// What a sender may send before it has heard anything.
pub(crate) fn first_window(config: &Config) -> f32 {
    let network = &config.network;
    let scale = Scale::new(config, network.longest_round_trip);
    (MAX_WINDOW * network.bytes_in(network.round_trip))
        .min(FIRST_FLIGHT_SHARE * config.max_window as f32)
        .clamp(scale.min_window, scale.max_window)
}

/// Sets the window to what got through in one round trip, when that is far less.
#[derive(Clone, Copy, Debug, Default)]
struct QuickAdapt {
    period_ends: Option<Instant>,
    achieved: f32,
    triggered: bool,
    /// Bytes that were in flight when it fired. Their marks are old news.
    ignoring: f32,
}

/// What one ACK says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Report {
    /// Newly acknowledged.
    pub bytes: u32,
    pub rtt: Option<Duration>,
    pub marked: bool,
    /// `restore_cwnd:1 rcv_cwnd_pend:7`.
    pub back_pressure: u8,
    /// This host's own transmit queue is too long.
    pub is_backlogged: bool,
    pub payload_size: u16,
}

impl Report {
    pub const RESTORE: u8 = 0x80;
    pub const MAX_PENALTY: u8 = 0x7F;
}

#[derive(Debug)]
pub(crate) struct Congestion {
    window: f32,
    /// The same, rounded down, since it is read for every packet.
    whole_window: u32,
    /// Congestion takes it no lower. With credit alone, the window is always the path's largest.
    floor: f32,
    scale: Scale,
    /// The latest sample, and the moving average.
    delay: f32,
    average_delay: f32,
    /// Growth that is still to be applied, times the window, and the bytes that earned it.
    earned: f32,
    received: f32,
    adjusted_at: Instant,
    decreased_at: Instant,
    /// Bytes in a row that met no queue.
    uncongested_bytes: f32,
    /// No signal has come yet, so the window doubles each round trip.
    starting: bool,
    quick: QuickAdapt,
    /// The window before the receiver pushed back.
    saved: Option<f32>,
    /// The path has a window of its own, and has shown no congestion.
    is_fixed: bool,
    measured: MeasuredPath,
}

impl Congestion {
    pub fn new(config: &Config) -> Self {
        let network = &config.network;
        let scale = Scale::new(config, network.longest_round_trip);
        let window = first_window(config);
        Self {
            window,
            whole_window: window as u32,
            floor: match config.congestion.has_nscc() {
                true => STANDARD_PACKET as f32,
                false => f32::INFINITY,
            },
            scale,
            delay: 0.0,
            average_delay: 0.0,
            earned: 0.0,
            received: 0.0,
            adjusted_at: Instant::default(),
            decreased_at: Instant::default(),
            uncongested_bytes: 0.0,
            starting: true,
            quick: QuickAdapt::default(),
            saved: None,
            is_fixed: false,
            measured: MeasuredPath::new(network.burst),
        }
    }

    pub fn window(&self) -> u32 {
        self.whole_window
    }

    /// Keeps the window at `bytes` until the first sign of congestion.
    pub fn fix_window(&mut self, bytes: u32) {
        (self.whole_window, self.is_fixed) = (bytes, true);
    }

    pub fn is_fixed(&self) -> bool {
        self.is_fixed
    }

    fn set_window(&mut self, window: f32) {
        self.is_fixed = false;
        let largest = self.scale.max_window.max(self.measured.ceiling);
        self.window = window
            .max(self.floor)
            .min(largest)
            .max(STANDARD_PACKET as f32);
        self.whole_window = self.window as u32;
    }

    pub fn on_ack(&mut self, now: Instant, config: &Config, report: Report, in_flight: u32) {
        if self.is_fixed && !report.marked && report.back_pressure == 0 {
            return;
        }
        let bytes = report.bytes as f32;
        self.quick.achieved += bytes;
        self.quick.ignoring -= bytes;
        let held_back = self.back_pressure(report, in_flight);
        if let Some(rtt) = report.rtt {
            self.sample(config, rtt, report.marked);
        }
        self.starting &= !report.marked;
        if !config.network.is_known() && self.on_measured_ack(now, config, report, held_back) {
            return;
        }
        self.quick.triggered |= report.marked && self.delay > QUICK_ADAPT_DELAY * self.scale.target;
        if self.quick_adapt(now, report.marked, in_flight) {
            return;
        }
        if !report.marked && !held_back {
            self.increase(now, config, bytes);
        } else if report.marked && self.delay >= self.scale.target {
            let interval = self.scale.base_rtt + nanos(config.network.host_delay);
            if nanos(now - self.decreased_at) >= interval {
                self.decrease(now, self.average_delay);
            }
        }
    }

    /// Returns whether the receiver is pushing back.
    fn back_pressure(&mut self, report: Report, in_flight: u32) -> bool {
        let penalty = report.back_pressure & Report::MAX_PENALTY;
        if penalty > 0 {
            self.saved.get_or_insert(self.window);
            let cut = f32::from(penalty) * report.bytes as f32 / 128.0;
            self.set_window(self.window.min(in_flight as f32) - cut);
        } else if let Some(saved) = self
            .saved
            .take_if(|_| report.back_pressure == Report::RESTORE)
        {
            self.set_window(saved);
        }
        penalty > 0
    }

    fn sample(&mut self, config: &Config, rtt: Duration, marked: bool) {
        if nanos(rtt) < self.scale.base_rtt {
            self.scale = Scale::new(config, rtt);
            self.set_window(self.window);
        }
        self.delay = (nanos(rtt) - self.scale.base_rtt).max(0.0);
        let unexplained = !marked && self.delay > self.scale.target;
        self.average(if unexplained {
            self.scale.base_rtt / 4.0
        } else {
            self.delay
        });
    }

    fn average(&mut self, delay: f32) {
        self.average_delay += AVERAGE_WEIGHT * (delay - self.average_delay);
    }

    /// Returns whether it has fired, now or so lately that a mark means nothing.
    fn quick_adapt(&mut self, now: Instant, marked: bool, in_flight: u32) -> bool {
        let mut fired = marked && self.quick.ignoring > 0.0;
        if !fired && self.quick.period_ends.is_none_or(|ends| ends < now) {
            let QuickAdapt {
                period_ends,
                achieved,
                triggered,
                ..
            } = self.quick;
            fired = period_ends.is_some()
                && triggered
                && achieved < QUICK_ADAPT_GATE * self.scale.max_window;
            self.quick = QuickAdapt {
                period_ends: Some(self.scale.round_after(now)),
                triggered: triggered && period_ends.is_none(),
                ignoring: if fired {
                    in_flight as f32
                } else {
                    self.quick.ignoring
                },
                achieved: 0.0,
            };
            if fired {
                self.set_window(achieved.min(self.window));
            }
        }
        if fired {
            (self.earned, self.received, self.uncongested_bytes) = (0.0, 0.0, 0.0);
        }
        fired
    }

    fn increase(&mut self, now: Instant, config: &Config, bytes: f32) {
        let target = self.scale.target;
        // A window that has grown past the configured path measures a longer one.
        let unit = self
            .scale
            .unit
            .max(UNIT_PER_BYTE * self.window / MAX_WINDOW);
        self.uncongested_bytes = if self.delay < NO_QUEUE_DELAY * target {
            self.uncongested_bytes + bytes
        } else {
            0.0
        };
        let mut window = self.window;
        let fair_step = match config.network.is_known() {
            true => self.scale.fair_step,
            false => self.scale.fair_step.min(slow_path::largest_step(window)),
        };
        if self.starting {
            window += bytes;
        } else if self.uncongested_bytes > window {
            window += bytes * (FAST_GAIN * unit).min(1.0);
        } else if self.delay < target {
            self.earned += PROPORTIONAL_STEP * unit * bytes * (1.0 - self.delay / target);
        } else {
            self.earned += fair_step * bytes;
        }
        self.received += bytes;
        let period_over = self.scale.round_after(self.adjusted_at) < now;
        if self.received > ADJUST_BYTES || period_over {
            window += std::mem::take(&mut self.earned) / window;
            self.received = 0.0;
        }
        if period_over {
            window += fair_step * (STEADY_STEP / FAIR_STEP);
            self.adjusted_at = now;
        }
        self.set_window(window);
    }

    fn decrease(&mut self, now: Instant, delay: f32) {
        self.uncongested_bytes = 0.0;
        if delay > self.scale.target {
            let factor = 1.0 - DECREASE_GAIN * (1.0 - self.scale.target / delay);
            self.set_window(self.window * factor.max(LARGEST_DECREASE));
            (self.measured.survivors, self.decreased_at) = (self.window, now);
        }
    }

    /// A switch cut a packet of `bytes` short.
    pub fn on_trim(&mut self, now: Instant, bytes: u32, in_flight: u32) {
        self.starting = false;
        self.quick.ignoring -= bytes as f32;
        self.quick.triggered = true;
        self.average(self.scale.base_rtt);
        if !self.quick_adapt(now, true, in_flight) {
            self.set_window(self.window - bytes as f32);
        }
    }

    /// A packet vanished. With a queue on the path that is congestion; with none it is noise,
    /// and costs only its own size.
    pub fn on_loss(
        &mut self,
        now: Instant,
        config: &Config,
        bytes: u32,
        sent_at: Instant,
        smoothed_rtt: Duration,
    ) {
        self.starting = false;
        self.quick.ignoring -= bytes as f32;
        let delay = (nanos(smoothed_rtt) - self.scale.base_rtt).min(self.delay);
        let (is_new, has_queue) = (sent_at >= self.decreased_at, delay > self.scale.target);
        if !config.network.is_known() && (has_queue || self.measured.counts_every_loss()) {
            self.on_congestion_loss(now, bytes, is_new);
        } else if is_new {
            let least = self.scale.min_window.min(self.window);
            if has_queue {
                self.decrease(now, delay);
            }
            self.set_window((self.window - bytes as f32).max(least));
        }
    }
}

#[cfg(test)]
mod tests;
