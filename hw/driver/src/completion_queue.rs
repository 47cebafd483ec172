//! A completion queue: the ring itself, or the ring as filtered by the [tracker](crate::tracker).

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use uet_regmap::completion::Completion;
use uet_regmap::ids::CqId;
use uet_regmap::status::Status;

use crate::completion_ring::CompletionRing;
use crate::context::Context;
use crate::device::lock;
use crate::error::Result;
use crate::waiter::Waiter;

const SINK_ENTRIES: u32 = 1024;

pub struct CompletionQueue {
    source: Source,
    id: CqId,
    waiter: Option<Arc<Waiter>>,
}

enum Source {
    Direct(CompletionRing),
    Tracked(Arc<Mutex<Backlog>>),
}

/// A ring that any thread may read on behalf of the caller, and what the caller has yet to read.
pub(crate) struct Backlog {
    ring: CompletionRing,
    unread: VecDeque<Completion>,
    /// Nobody reads this queue.
    discards: bool,
}

impl Backlog {
    /// Reads the ring, until the caller is `limit` completions behind.
    pub fn collect(&mut self, limit: usize) {
        while self.unread.len() < limit
            && let Some(completion) = self.ring.peek()
            && self.ring.consume()
        {
            let finished = self
                .ring
                .context()
                .tracker()
                .and_then(|tracker| tracker.finish(completion));
            self.unread.extend(finished.filter(|_| !self.discards));
        }
    }

    pub fn refill(&mut self) {
        self.collect(self.ring.entries() as usize);
    }

    /// Kept apart, so that reading a ring directly stays short enough to inline.
    #[inline(never)]
    fn peek_shared(backlog: &Mutex<Self>) -> Option<Completion> {
        lock(backlog).peek()
    }

    fn peek(&mut self) -> Option<Completion> {
        if self.unread.is_empty() {
            self.refill();
            if let Err(stop) = self.ring.context().check_cached() {
                self.abandon(stop.status());
            }
        }
        self.unread.front().copied()
    }

    /// Ends the operations of a stopped context, once it can write no more and their buffers are free.
    #[cold]
    fn abandon(&mut self, status: Status) {
        if self.ring.context().is_quiet() {
            self.collect(usize::MAX);
            let tracker = self.ring.context().tracker();
            let failures = tracker.map(|tracker| tracker.abandon(self.ring.id(), status));
            self.unread.extend(failures.unwrap_or_default());
        }
    }
}

impl CompletionQueue {
    /// `entries` is rounded to what a ring can have; a full ring loses nothing.
    /// A `waitable` queue has an interrupt.
    pub fn create(context: &Arc<Context>, entries: u32, waitable: bool) -> Result<Self> {
        Self::new(
            context,
            entries,
            Waiter::allocate_if(waitable, context)?,
            false,
        )
    }

    /// A queue whose completions only the tracker sees.
    pub(crate) fn sink(context: &Arc<Context>) -> Result<Self> {
        Self::new(context, SINK_ENTRIES, None, true)
    }

    fn new(
        context: &Arc<Context>,
        entries: u32,
        waiter: Option<Arc<Waiter>>,
        discards: bool,
    ) -> Result<Self> {
        let ring = CompletionRing::create(context, entries, waiter.clone())?;
        let id = ring.id();
        let source = match context.tracker() {
            None => Source::Direct(ring),
            Some(tracker) => {
                let backlog = Arc::new(Mutex::new(Backlog {
                    ring,
                    unread: VecDeque::new(),
                    discards,
                }));
                tracker.watch(&backlog);
                Source::Tracked(backlog)
            }
        };
        Ok(Self { source, id, waiter })
    }

    pub fn id(&self) -> CqId {
        self.id
    }

    /// The interrupt of a waitable queue.
    pub fn waiter(&self) -> Option<&Arc<Waiter>> {
        self.waiter.as_ref()
    }

    /// The oldest completion, which stays in the queue. On `None`, call [`Context::poll`].
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Completion> {
        match &mut self.source {
            Source::Direct(ring) => ring.peek(),
            Source::Tracked(backlog) => Backlog::peek_shared(backlog),
        }
    }

    /// Removes the completion that [`Self::peek`] returned.
    #[inline(always)]
    pub fn consume(&mut self) {
        match &mut self.source {
            Source::Direct(ring) => _ = ring.consume(),
            Source::Tracked(backlog) => _ = lock(backlog).unread.pop_front(),
        }
    }

    /// Takes the oldest completion.
    #[inline]
    pub fn pop(&mut self) -> Option<Completion> {
        self.peek().inspect(|_| self.consume())
    }

    /// Asks for an interrupt at the next completion. Returns whether it is safe to sleep: the
    /// queue is waitable and empty.
    pub fn arm(&mut self) -> bool {
        self.with_ring(CompletionRing::arm) && self.peek().is_none()
    }

    /// Fails with BUSY while an endpoint uses the queue.
    pub fn close(&self) -> Result<()> {
        self.with_ring(CompletionRing::close)
    }

    fn with_ring<T>(&self, action: impl FnOnce(&CompletionRing) -> T) -> T {
        match &self.source {
            Source::Direct(ring) => action(ring),
            Source::Tracked(backlog) => action(&lock(backlog).ring),
        }
    }
}
