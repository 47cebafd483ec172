//! A client's accelerator memory, which the engine reaches by asking the client to copy it.
//!
//! The engine waits for each copy, so the client has an allowance of time. Past it, copies fail.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use uet_regmap::descriptor::Segment;
use uet_softnic::Fault;

use super::memory::AddressSpace;
use crate::shared::stage::{ASKED, BUSY, CAPACITY, FAILED, Order, READY, Stage, WITHDRAWN};

/// Enough for a copy and for waking a thread. What a copy takes beyond it comes out of the credit.
const PROMPT_COPY: Duration = Duration::from_millis(2);
/// Enough for a client that is descheduled.
const MAX_CREDIT: Duration = Duration::from_millis(500);
/// What a prompt copy earns. A stream of them leaves little time in which credit could come back.
const REWARD: Duration = Duration::from_micros(100);
/// How often a wait looks whether the client has ended.
const SLICE: Duration = Duration::from_millis(2);

/// How long slow copies may still keep the engine waiting.
#[derive(Clone, Copy)]
struct Credit {
    left: Duration,
    /// When the last wait ended.
    since: Instant,
}

impl Credit {
    fn full() -> Self {
        Self {
            left: MAX_CREDIT,
            since: Instant::now(),
        }
    }

    /// It comes back at half the rate that time passes between waits.
    fn at(self, now: Instant) -> Duration {
        (self.left + (now - self.since) / 2).min(MAX_CREDIT)
    }

    fn after_wait(self, start: Instant, end: Instant) -> Self {
        let left = match (end - start).checked_sub(PROMPT_COPY) {
            Some(excess) => self.at(start).saturating_sub(excess),
            None => (self.at(start) + REWARD).min(MAX_CREDIT),
        };
        Self { left, since: end }
    }
}

pub struct Accelerator {
    space: Arc<AddressSpace>,
    /// The client's PIDonFEP.
    pid: u16,
    /// Another process may have the stage mapped, and go on making it look idle.
    has_ended: Cell<bool>,
    credit: Cell<Credit>,
    /// Working space for neighbouring writes.
    joined: RefCell<Vec<u8>>,
}

fn order(at: &Segment, index: usize, len: usize, writes: bool) -> Order {
    Order {
        address: at.address.wrapping_add((index * CAPACITY) as u64),
        len: len as u64,
        instance: at.instance,
        writes: writes.into(),
    }
}

/// The state of a stage that can take an order.
fn idle_state(stage: &Stage) -> Result<u32, Fault> {
    Some(stage.state())
        .filter(|state| [READY, FAILED].contains(state))
        .ok_or(Fault)
}

impl Accelerator {
    pub fn new(space: Arc<AddressSpace>, pid: u16) -> Self {
        Self {
            space,
            pid,
            has_ended: Cell::new(false),
            credit: Cell::new(Credit::full()),
            joined: RefCell::default(),
        }
    }

    pub fn read(&self, stage: &Stage, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        for (index, part) in into.chunks_mut(CAPACITY).enumerate() {
            let state = idle_state(stage)?;
            self.ask(stage, state, &order(at, index, part.len(), false))?;
            stage.unload(part);
        }
        Ok(())
    }

    /// Writes pieces that adjoin as one, since each copy is slow to start.
    pub fn write(&self, stage: &Stage, run: &[(Segment, &[u8])]) -> Result<(), Fault> {
        let mut joined = self.joined.borrow_mut();
        joined.clear();
        (run.iter()).for_each(|(_, from)| joined.extend_from_slice(from));
        for (index, part) in joined.chunks(CAPACITY).enumerate() {
            let state = idle_state(stage)?;
            stage.load(part);
            self.ask(stage, state, &order(&run[0].0, index, part.len(), true))?;
        }
        Ok(())
    }

    fn ask(&self, stage: &Stage, state: u32, order: &Order) -> Result<(), Fault> {
        if self.has_ended.get() {
            return Err(Fault);
        }
        let (start, credit) = (Instant::now(), self.credit.get());
        stage.set_order(order);
        stage.announce(state, ASKED).then_some(()).ok_or(Fault)?;
        let answer = self.wait(stage, start + PROMPT_COPY + credit.at(start));
        stage.announce(ASKED, WITHDRAWN);
        self.credit.set(credit.after_wait(start, Instant::now()));
        (answer == READY).then_some(()).ok_or(Fault)
    }

    /// Waits in slices, since nothing wakes the engine when the client is killed.
    fn wait(&self, stage: &Stage, deadline: Instant) -> u32 {
        loop {
            let until = deadline.min(Instant::now() + SLICE);
            let state = stage.wait_while(&BUSY, Some(until));
            if !BUSY.contains(&state) || until == deadline || self.space.is_stalled() {
                return state;
            }
            if self.space.has_ended() {
                note!("PIDonFEP {} ended during an accelerator copy", self.pid);
                self.has_ended.set(true);
                return state;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The credit that is left after waits of these many microseconds, with no pause between.
    fn left_after(waits: impl IntoIterator<Item = u64>) -> Duration {
        let wait = |credit: Credit, micros| {
            credit.after_wait(credit.since, credit.since + Duration::from_micros(micros))
        };
        let credit = waits.into_iter().fold(Credit::full(), wait);
        credit.at(credit.since)
    }

    #[test]
    fn waiting_earns_no_credit() {
        assert_eq!(left_after([402_000]), Duration::from_millis(100));
        assert_eq!(left_after([3000; 500]), Duration::ZERO);
    }

    #[test]
    fn credit_comes_back_between_waits() {
        let credit = Credit::full();
        let end = credit.since + 2 * MAX_CREDIT;
        let spent = credit.after_wait(credit.since, end);
        assert_eq!(spent.at(end + MAX_CREDIT), MAX_CREDIT / 2);
        assert_eq!(spent.at(end + 9 * MAX_CREDIT), MAX_CREDIT);
    }

    #[test]
    fn quick_copies_make_up_for_a_thread_that_is_sometimes_descheduled() {
        let waits = (0..100_000).map(|copy| if copy % 100 == 0 { 10_000 } else { 50 });
        assert_eq!(left_after(waits), MAX_CREDIT);
    }
}
