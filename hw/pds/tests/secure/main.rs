//! How PDCs open under TSS, and what recorded or forged packets can do to them.

#[path = "../common/nic.rs"]
mod nic;
mod opening;
mod replays;

use std::time::Duration;

use nic::{Nic, PAYLOAD, Packet, Piece};
use uet_pds::{Instant, PdcHandle};

const TICK: Duration = Duration::from_millis(5);

struct Pair {
    initiator: Nic,
    target: Nic,
    /// What [`Self::settle`] and [`Self::challenged`] have carried to the target.
    recorded: Vec<Packet>,
    /// Message `n` has the `n`th.
    lengths: Vec<u32>,
}

impl Pair {
    fn new() -> Self {
        Self {
            initiator: Nic::start(1, Instant(1)),
            target: Nic::start(2, Instant(1)),
            recorded: Vec::new(),
            lengths: Vec::new(),
        }
    }

    fn submit(&mut self, pdc: PdcHandle, length: u32) {
        (self.initiator).submit(pdc, self.lengths.len() as u32, length);
        self.lengths.push(length);
    }

    fn open(&mut self, lengths: &[u32]) -> PdcHandle {
        let pdc = self.initiator.open();
        lengths.iter().for_each(|&length| self.submit(pdc, length));
        pdc
    }

    /// Carries the first syns and their challenges, and returns the renumbered syns.
    fn challenged(&mut self) -> Vec<Packet> {
        let syns = self.initiator.transmit();
        let challenges = self.target.answer(&syns);
        self.recorded.extend(syns);
        self.initiator.answer(&challenges)
    }

    /// Whatever the two send meanwhile is lost.
    fn wait(&mut self, time: Duration) {
        self.initiator.wait(time);
        self.target.wait(time);
    }

    fn restart_target(&mut self) {
        self.target = Nic::start(3, self.target.now);
    }

    /// Carries `packets` and all that follows, until every message has ended.
    fn settle(&mut self, mut packets: Vec<Packet>) {
        for _ in 0..100 {
            packets.extend(self.initiator.transmit());
            let mut replies = self.target.answer(&packets);
            self.recorded.extend(packets);
            replies.extend(self.target.wait(TICK));
            packets = self.initiator.answer(&replies);
            packets.extend(self.initiator.wait(TICK));
            if packets.is_empty() && self.initiator.pds.is_idle() {
                return;
            }
        }
        panic!("the messages do not end");
    }

    fn assert_each_ran_once(&self) {
        let pieces = |(number, &length): (u32, &u32)| {
            let piece = move |offset: u32| {
                let size = PAYLOAD.min(length - offset);
                [number, offset, size, (offset + size == length).into()]
            };
            (0..length.max(1)).step_by(PAYLOAD as usize).map(piece)
        };
        let expected: Vec<Piece> = (0..).zip(&self.lengths).flat_map(pieces).collect();
        // Several PDCs keep no order among them, but each message keeps its own.
        let mut delivered = self.target.log.delivered.clone();
        delivered.sort_by_key(|piece| piece[0]);
        assert_eq!(delivered, expected);
        let mut completed = self.initiator.log.completed.clone();
        completed.sort_unstable();
        assert!(completed.into_iter().eq(0..self.lengths.len() as u32));
        assert_eq!(self.initiator.log.failed, []);
    }
}
