//! A client's accelerator memory, which the engine reaches by asking the client to copy it.
//!
//! The engine waits for each copy, so the client has an allowance of time. Past it, copies fail.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use uet_regmap::descriptor::Segment;
use uet_softnic::Fault;

use crate::shared::stage::{ASKED, CAPACITY, FAILED, Order, READY, Stage, TAKEN, WITHDRAWN};

/// Enough for a copy and for waking a thread. What a copy takes beyond it comes out of the credit.
const PROMPT_COPY: Duration = Duration::from_millis(2);
/// Enough for a client that is descheduled. Credit comes back at half the rate that time passes.
const MAX_CREDIT: Duration = Duration::from_millis(500);

pub struct Accelerator {
    /// The credit that was left at that time.
    credit: Cell<(Instant, Duration)>,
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
    pub fn new() -> Self {
        Self {
            credit: Cell::new((Instant::now(), MAX_CREDIT)),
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
        let (start, (since, credit)) = (Instant::now(), self.credit.get());
        let credit = (credit + (start - since) / 2).min(MAX_CREDIT);
        stage.set_order(order);
        stage.announce(state, ASKED).then_some(()).ok_or(Fault)?;
        let answer = stage.wait_while(&[ASKED, TAKEN], Some(start + PROMPT_COPY + credit));
        stage.announce(ASKED, WITHDRAWN);
        let spent = start.elapsed().saturating_sub(PROMPT_COPY);
        self.credit.set((start, credit.saturating_sub(spent)));
        (answer == READY).then_some(()).ok_or(Fault)
    }
}
