//! Completions on their way to a ring.

use std::collections::VecDeque;

use uet_regmap::completion::Completion;
use uet_regmap::ids::CqId;
use uet_sys::heap;

use crate::ContextKey;
use crate::table::Table;

/// With this many completions waiting for room in the ring, the queue takes no new work.
const MAX_BACKLOG: usize = 16_384;

pub(crate) struct Cq {
    pub context: ContextKey,
    pub backlog: VecDeque<Completion>,
}

#[derive(Default)]
pub(crate) struct Cqs {
    pub table: Table<CqId, Cq>,
    /// The queues whose backlog is not empty.
    pub pending: Vec<CqId>,
}

impl Cqs {
    /// Drops the completion if there is no queue.
    #[inline(always)]
    pub fn push(&mut self, id: CqId, completion: Completion) {
        let Some(cq) = self.table.get_mut(id) else {
            return;
        };
        if cq.backlog.is_empty() {
            self.pending.push(id);
        }
        cq.backlog.push_back(completion);
    }

    pub fn has_room(&self, id: CqId) -> bool {
        self.table.get(id).is_none_or(|Cq { backlog, .. }| {
            backlog.is_empty()
                || (backlog.len() < MAX_BACKLOG
                    && heap::admits(backlog.len(), || backlog.len() < backlog.capacity()))
        })
    }
}
