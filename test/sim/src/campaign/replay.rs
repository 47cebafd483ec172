//! Someone on the network who records packets, lost ones too, and plays them again at any time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use uet_link::Instant;

use super::World;
use super::plan::{one_in, up_to};
use crate::packet::Packet;

/// So many packets are kept of each opening, and played in a row at most.
const STRETCH: usize = 24;
/// So many of the latest packets are kept, and as many of the older ones.
const KEPT: usize = 256;
/// It outlasts all that a NIC remembers of a closed PDC.
const LONGEST_DELAY: Duration = Duration::from_secs(100);

#[derive(Default)]
pub struct Recording {
    /// The first packets between two processes, by sender, receiver and their restarts.
    openings: BTreeMap<[(usize, u32); 2], Vec<Packet>>,
    latest: VecDeque<Packet>,
    older: Vec<Packet>,
    /// When the last replay that is under way arrives.
    ends_at: Instant,
}

impl World {
    pub(super) fn record_packet(&mut self, packet: &Packet) {
        let ends = [packet.from, packet.to].map(|host| (host, self.ledger.lives[host].process));
        let recording = &mut self.recording;
        let opening = recording.openings.entry(ends).or_default();
        if opening.len() < STRETCH {
            opening.push(packet.clone());
        }
        recording.latest.push_back(packet.clone());
        if recording.latest.len() > KEPT {
            recording.older.extend(recording.latest.pop_front());
        }
        if recording.older.len() > KEPT {
            recording.older.swap_remove(self.rng.usize(..=KEPT));
        }
    }

    fn play(&mut self, at: Instant, packets: Vec<Packet>) {
        self.totals.replays += packets.len() as u64;
        self.recording.ends_at = self.recording.ends_at.max(at);
        (packets.into_iter()).for_each(|packet| self.network.deliver_at(at, packet));
    }

    /// Plays a whole opening or some other packets, now or later.
    pub(super) fn replay_something(&mut self) {
        let (recording, rng) = (&self.recording, &mut self.rng);
        let source: Vec<_> = match rng.u8(..3) {
            0 => (rng
                .choice(recording.openings.values())
                .into_iter()
                .flatten())
            .collect(),
            1 => recording.latest.iter().collect(),
            _ => recording.older.iter().collect(),
        };
        let start = rng.usize(..=source.len().saturating_sub(STRETCH));
        let packets = source.into_iter().skip(start).take(STRETCH).cloned();
        let delay = match one_in(rng, 2) {
            true => up_to(rng, LONGEST_DELAY),
            false => Duration::ZERO,
        };
        self.play(self.now + delay, packets.collect());
    }

    /// Greets a host's next process with the first and the last packets that the others got.
    pub(super) fn replay_to_restarted(&mut self, host: usize, at: Instant) {
        let recording = &self.recording;
        let packets = (recording.openings.values().flatten()).chain(&recording.latest);
        self.play(at, packets.filter(|it| it.to == host).cloned().collect());
    }

    /// Once every PDC has been closed and forgotten, no recorded packet may open one.
    pub(super) fn replay_everything(&mut self) {
        self.run_until((self.now + LONGEST_DELAY).max(self.recording.ends_at));
        let all = std::mem::take(&mut self.recording);
        let packets = all.openings.into_values().flatten();
        for stretch in (packets
            .chain(all.older)
            .chain(all.latest)
            .collect::<Vec<_>>())
        .chunks(STRETCH)
        {
            self.play(self.now, stretch.to_vec());
            self.run_until(self.now + Duration::from_millis(1));
            for (host, node) in self.nodes.iter().enumerate() {
                let open = node.ses().pds().open_pdcs();
                assert_eq!(open, 0, "a replay has opened a PDC on host {host}");
            }
        }
        self.settle("answer the replays", |node| node.host.queued() == 0);
    }
}
