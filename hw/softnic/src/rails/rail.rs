//! One rail, and when it is probed.

use std::time::Duration;

use uet_link::{Instant, Path};

/// Between probes at first. It doubles after every third, up to 16 times as long.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(25);
const MAX_DOUBLINGS: u8 = 4;
/// A rail that leaves so many unanswered, for so many round trips, carries no more data.
const MISSED_PROBES: u8 = 3;
const MISSED_ROUND_TRIPS: u32 = 4;
/// An address that has never answered gets so many, and then none for so long.
const FIRST_PROBES: u8 = 4;
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The peer has announced it, and nothing has come back over it.
    Unverified,
    /// It answers. But no probe of full size has crossed it, or the peer takes no data over it yet.
    Answering,
    Up,
    Silent,
}

pub(super) struct Rail {
    /// The ports at its two ends.
    pub wire: Path,
    /// Of the interface at this end.
    pub speed_mbps: u32,
    pub nonce: u64,
    pub state: State,
    /// When the next probe is to leave.
    pub due: Instant,
    /// Probes since it was last up, or paused.
    probes: u8,
    /// Probes since its last answer, and when the first of them left.
    unanswered: u8,
    asked_at: Instant,
    /// The shortest seen.
    round_trip: Option<Duration>,
}

impl Rail {
    pub fn new(now: Instant, wire: Path, speed_mbps: u32, nonce: u64) -> Self {
        Self {
            wire,
            speed_mbps,
            nonce,
            state: State::Unverified,
            due: now,
            probes: 0,
            unanswered: 0,
            asked_at: now,
            round_trip: None,
        }
    }

    pub fn is_verified(&self) -> bool {
        self.state != State::Unverified
    }

    pub fn answers(&self) -> bool {
        matches!(self.state, State::Answering | State::Up)
    }

    /// Packets are being lost, perhaps here. A rail that is up gets no probe otherwise.
    pub fn suspect(&mut self, now: Instant) {
        if self.due == Instant::NEVER {
            self.due = now;
        }
    }

    pub fn on_probe_sent(&mut self, now: Instant) {
        if self.unanswered == 0 {
            self.asked_at = now;
        }
        let patience = self.round_trip.unwrap_or_default() * MISSED_ROUND_TRIPS;
        if self.answers() && self.unanswered >= MISSED_PROBES && now - self.asked_at > patience {
            self.state = State::Silent;
        }
        self.unanswered = self.unanswered.saturating_add(1);
        self.probes = self.probes.saturating_add(1);
        self.due = now + PROBE_INTERVAL * (1 << (self.probes / 3).min(MAX_DOUBLINGS));
        if !self.is_verified() && self.probes == FIRST_PROBES {
            (self.due, self.probes, self.unanswered) = (now + PAUSE, 0, 0);
        }
    }

    /// `is_usable` if the probe had full size, and the peer takes data.
    pub fn on_reply(&mut self, now: Instant, is_usable: bool) {
        if std::mem::take(&mut self.unanswered) > 0 {
            let sample = now - self.asked_at;
            self.round_trip = Some(self.round_trip.map_or(sample, |least| least.min(sample)));
        }
        if is_usable {
            return (self.state, self.due, self.probes) = (State::Up, Instant::NEVER, 0);
        }
        // The peer does not know yet, or no longer, that this end answers.
        if self.state != State::Answering {
            (self.state, self.due, self.probes) = (State::Answering, now, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use uet_link::PortId;

    use super::*;

    fn rail() -> Rail {
        let (local, remote) = (PortId(0), "192.0.2.1:4793".parse().unwrap());
        Rail::new(Instant(0), Path::new(local, remote), 0, 1)
    }

    /// Sends the probes that are due before `end`, and counts them.
    fn probe_until(rail: &mut Rail, end: Instant) -> usize {
        let send = || (rail.due < end).then(|| rail.on_probe_sent(rail.due));
        std::iter::from_fn(send).count()
    }

    #[test]
    fn an_address_that_never_answers_gets_four_probes_a_minute() {
        let mut rail = rail();
        assert_eq!(probe_until(&mut rail, Instant(0) + 10 * PAUSE), 40);
        assert_eq!(rail.state, State::Unverified);
    }

    #[test]
    fn silence_is_judged_by_the_round_trip() {
        for (round_trip, is_silent) in [(1, true), (100, false)] {
            let (mut rail, now) = (rail(), Instant(0) + Duration::from_millis(round_trip));
            rail.on_probe_sent(Instant(0));
            rail.on_reply(now, true);
            assert_eq!(probe_until(&mut rail, now + PAUSE), 0);
            rail.suspect(now);
            probe_until(&mut rail, now + Duration::from_millis(150));
            assert_eq!(rail.state == State::Silent, is_silent);
        }
    }
}
