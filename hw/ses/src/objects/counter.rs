//! Counters, and the work that waits for them to reach a threshold.

use std::collections::{BTreeMap, VecDeque};

use uet_regmap::admin::CounterOp;
use uet_regmap::descriptor::Trigger;
use uet_regmap::ids::{CounterId, EndpointId};
use uet_regmap::ring::CounterValues;

use crate::ContextKey;
use crate::initiator::OpKey;
use crate::responder::ReceiveKey;
use crate::table::Table;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Transmit(OpKey),
    Receive(ReceiveKey),
    Update(CounterId, CounterOp, u64),
}

/// Work that waits for a trigger.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Triggered {
    pub context: ContextKey,
    /// None for a counter change.
    pub endpoint: EndpointId,
    pub cookie: u64,
    /// None for a counter change, whose cookie the driver is free to make unique.
    pub name: Option<u64>,
    pub action: Action,
}

pub(crate) struct Counter {
    pub context: ContextKey,
    pub values: CounterValues,
    counts_bytes: bool,
    changed: bool,
    /// By threshold, then posting order.
    waiting: BTreeMap<(u64, u64), Triggered>,
}

impl Counter {
    pub fn new(context: ContextKey, counts_bytes: bool) -> Self {
        let (values, waiting) = Default::default();
        Self {
            context,
            values,
            counts_bytes,
            changed: false,
            waiting,
        }
    }

    fn fire(&mut self, fired: &mut VecDeque<Triggered>) {
        let level = self.values.successes.saturating_add(self.values.errors);
        while let Some(entry) = self
            .waiting
            .first_entry()
            .filter(|entry| entry.key().0 <= level)
        {
            fired.push_back(entry.remove());
        }
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub table: Table<CounterId, Counter>,
    changed: Vec<CounterId>,
    /// Work whose threshold has been reached.
    pub fired: VecDeque<Triggered>,
    posted: u64,
}

impl Counters {
    /// ResponderCounters the end of an operation of `bytes`, if there is a counter.
    #[inline(always)]
    pub fn count(&mut self, id: CounterId, success: bool, bytes: u32) {
        let Some(counter) = self.table.get(id) else {
            return;
        };
        match (success, counter.counts_bytes) {
            (true, true) => self.update(id, CounterOp::ADD, bytes.into()),
            (true, false) => self.update(id, CounterOp::ADD, 1),
            (false, _) => self.update(id, CounterOp::ADD_ERRORS, 1),
        }
    }

    #[inline(never)]
    pub fn update(&mut self, id: CounterId, op: CounterOp, value: u64) {
        let Some(counter) = self.table.get_mut(id) else {
            return;
        };
        let values = &mut counter.values;
        match op {
            CounterOp::ADD => values.successes = values.successes.wrapping_add(value),
            CounterOp::SET => values.successes = value,
            CounterOp::ADD_ERRORS => values.errors = values.errors.wrapping_add(value),
            _ => values.errors = value,
        }
        if !std::mem::replace(&mut counter.changed, true) {
            self.changed.push(id);
        }
        counter.fire(&mut self.fired);
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn drain_changed(&mut self, mut report: impl FnMut(ContextKey, CounterId, CounterValues)) {
        for id in self.changed.drain(..) {
            if let Some(counter) = self.table.get_mut(id) {
                counter.changed = false;
                report(counter.context, id, counter.values);
            }
        }
    }

    /// The trigger's counter must exist.
    pub fn wait(&mut self, trigger: &Trigger, work: Triggered) {
        self.posted += 1;
        let counter = &mut self.table[trigger.counter];
        counter
            .waiting
            .insert((trigger.threshold, self.posted), work);
        counter.fire(&mut self.fired);
    }

    /// Takes back at most `limit` pieces of waiting work that `select` picks.
    pub fn withdraw(
        &mut self,
        limit: usize,
        select: impl Fn(CounterId, &Triggered) -> bool,
    ) -> Vec<Triggered> {
        let waiting = self.table.iter().flat_map(|(id, counter)| {
            counter
                .waiting
                .iter()
                .map(move |(&position, &work)| (id, position, work))
        });
        let picked: Vec<_> = waiting
            .filter(|(id, _, work)| select(*id, work))
            .take(limit)
            .collect();
        for (id, position, _) in &picked {
            self.table[*id].waiting.remove(position);
        }
        picked.into_iter().map(|(_, _, work)| work).collect()
    }
}
