//! What to read next: a ring, the network or the sockets.
//!
//! Reading a ring takes no system call, so the other two wait while rings are busy.

use std::collections::VecDeque;
use std::time::Duration;

use super::ShmLink;
use super::channel::Phase;
use crate::{Instant, Link, Received, RxBurst};

/// How many empty rings every poll reads. The others have their doorbells rung.
const MAX_IDLE_POLLED: usize = 4;
/// The rings count as busy for this long after a record either way.
const RINGS_BUSY: Duration = Duration::from_micros(20);
/// While they are, the network is left unread for this share of the time that it has been idle, and
/// for this long at most.
const NETWORK_IDLE_SHARE: u32 = 16;
const MAX_NETWORK_INTERVAL: Duration = Duration::from_micros(100);
/// How often the sockets are asked for calls and hang-ups.
const SOCKET_INTERVAL: Duration = Duration::from_micros(100);
/// How often every ring is looked at, in case one peer has cleared another's doorbell.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Schedule {
    /// The channels that every poll reads. The one that last had a record is at the back.
    pub polled: VecDeque<usize>,
    /// The channels with records that wait for room.
    pub blocked: Vec<usize>,
    /// The channels whose peers may not wake this side: they are new, or have done so once.
    pub unarmed: Vec<usize>,
    scan_due: Instant,
    pub sockets_due: Instant,
    pub network_due: Instant,
    /// Something has been sent to the network, or to a ring, since that was last read.
    pub sent_to_network: bool,
    pub sent_to_ring: bool,
    network_idle_since: Instant,
    rings_busy_until: Instant,
    /// The last burst came from the network, so the rings go first.
    network_had_turn: bool,
}

impl<N: Link> ShmLink<N> {
    #[inline]
    pub(super) fn read_next(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        // A wake-up that was taken must count as work, or nobody would ask for the next one.
        let had_news = self.schedule.sockets_due <= now && self.check_peers(now, buffer);
        (self.read_burst(now, buffer)).or(had_news.then_some(Received::Dropped))
    }

    #[inline]
    fn read_burst(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        if self.channels.is_empty() {
            return self.network.receive(now, buffer);
        }
        if !self.schedule.blocked.is_empty() {
            self.flush_blocked();
        }
        let is_due = self.schedule.network_due <= now;
        let goes_first = is_due && !self.schedule.network_had_turn;
        if goes_first && let received @ Some(_) = self.read_network(now, buffer) {
            return received;
        }
        if let received @ Some(_) = self.read_rings(now, buffer) {
            return received;
        }
        if std::mem::take(&mut self.schedule.sent_to_ring) {
            self.schedule.rings_busy_until = now + RINGS_BUSY;
        }
        let goes_last = !goes_first && (is_due || self.schedule.rings_busy_until <= now);
        goes_last.then(|| self.read_network(now, buffer))?
    }

    /// Serves the sockets, and makes any scan. Says whether a socket had something.
    #[inline(never)]
    fn check_peers(&mut self, now: Instant, buffer: &mut [u8]) -> bool {
        self.schedule.sockets_due = now + SOCKET_INTERVAL;
        let was_ready = self.serve_sockets(now, buffer);
        if self.schedule.scan_due <= now {
            self.schedule.scan_due = now + SCAN_INTERVAL;
            (0..self.channels.capacity()).for_each(|index| self.poll_if_news(index));
        }
        was_ready
    }

    /// Asks the peers to wake this side. Says whether there is something to do already.
    pub(super) fn arm_channels(&mut self) -> bool {
        while let Some(index) = self.schedule.unarmed.pop() {
            self.channels[index].ask_to_be_woken();
            self.poll_if_news(index);
        }
        let (channels, schedule) = (&mut self.channels, &self.schedule);
        (schedule.polled.iter()).any(|&index| channels[index].has_news())
            || (schedule.blocked.iter()).any(|&index| channels[index].ask_for_room())
    }

    pub(super) fn note_unarmed(&mut self, index: usize) {
        if !self.schedule.unarmed.contains(&index) {
            self.schedule.unarmed.push(index);
        }
    }

    pub(super) fn poll_if_news(&mut self, index: usize) {
        if (self.channels.get(index)).is_some_and(|channel| channel.has_news()) {
            self.start_polling(index);
        }
    }

    pub(super) fn start_polling(&mut self, index: usize) {
        if let Some(channel) = self.channels.get_mut(index).filter(|c| !c.is_polled) {
            channel.set_polled(true);
            self.schedule.polled.push_back(index);
        }
    }

    #[inline(never)]
    fn flush_blocked(&mut self) {
        self.schedule.blocked.retain(|&index| {
            self.channels[index].flush();
            self.channels[index].is_blocked()
        });
    }

    #[inline(never)]
    fn read_network(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        let (received, schedule) = (self.network.receive(now, buffer), &mut self.schedule);
        schedule.network_had_turn = received.is_some();
        if std::mem::take(&mut schedule.sent_to_network) || received.is_some() {
            schedule.network_idle_since = now;
        }
        let interval = (now - schedule.network_idle_since) / NETWORK_IDLE_SHARE;
        schedule.network_due = now + interval.min(MAX_NETWORK_INTERVAL);
        received
    }

    #[inline]
    fn read_rings(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Received> {
        if self.doorbells.have_rung() {
            (self.doorbells.take()).for_each(|index| self.start_polling(index));
        }
        let mut position = 0;
        while let Some(&index) = self.schedule.polled.get(position) {
            if self.channels[index].has_news() {
                return Some(self.read_ring(now, position, buffer));
            }
            if self.schedule.polled.len() <= MAX_IDLE_POLLED || !self.stop_polling(position) {
                position += 1;
            }
        }
        None
    }

    /// Leaves a channel to its doorbell, unless a record has just come. Says whether it did.
    #[inline(never)]
    fn stop_polling(&mut self, position: usize) -> bool {
        let channel = &mut self.channels[self.schedule.polled[position]];
        channel.set_polled(false);
        if channel.has_news() {
            channel.set_polled(true);
            return false;
        }
        self.schedule.polled.remove(position);
        true
    }

    #[inline]
    fn read_ring(&mut self, now: Instant, position: usize, buffer: &mut [u8]) -> Received {
        let (index, schedule) = (self.schedule.polled[position], &mut self.schedule);
        if position + 1 < schedule.polled.len() {
            schedule.polled.remove(position);
            schedule.polled.push_back(index);
        }
        (schedule.rings_busy_until, schedule.network_had_turn) = (now + RINGS_BUSY, false);
        let channel = &mut self.channels[index];
        let Some(record) = channel.receive(buffer) else {
            return match channel.phase {
                Phase::Open => Received::Dropped,
                Phase::Ended | Phase::Broken => self.end_channel(index, buffer),
            };
        };
        let burst = RxBurst {
            port: channel.path.local,
            source: channel.path.remote,
            destination: channel.address,
            traffic_class: 0,
            len: record.len,
            segment_size: record.segment_size,
            may_overtake: false,
            echo: None,
        };
        self.counters.count_rx(&burst);
        Received::Burst(burst)
    }
}
