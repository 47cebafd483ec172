//! The thread that copies to and from accelerators for an embedded NIC.
//!
//! A copy can be held up for as long as a kernel runs on the GPU, and so can the very call that
//! starts it. The NIC waits only so long, and then treats the copy as [late](LateCopies).

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use uet_driver::bus::AcceleratorMemory;
use uet_regmap::descriptor::Segment;
use uet_softnic::{Fault, LateCopies};
use uet_sys::heap;

use crate::threads::{Thread, lock};

/// Far more than a copy takes, even on a core that others want too.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long an exit waits for a copy, whose callback may be what exits.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);
/// With this many bytes of late writes, the NIC waits for them after all.
const MAX_QUEUED: usize = 64 << 20;

struct Order {
    at: Segment,
    writes: bool,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Queue {
    orders: VecDeque<Order>,
    bytes: usize,
    /// Orders so far, and those of them that have been carried out.
    given: u64,
    done: u64,
    /// The NIC waits for the last order, whose outcome is then left here.
    is_awaited: bool,
    answer: Option<Result<Vec<u8>, Fault>>,
    spare: Vec<u8>,
    /// A late read is made again. So that a slow one gets through in the end, each doubles the
    /// patience, until the memory of the last has been read.
    late_reads: u32,
    unread: Range<u64>,
    is_stopping: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    late: Arc<LateCopies>,
}

impl Shared {
    fn wait_while<'a>(
        &self,
        queue: MutexGuard<'a, Queue>,
        limit: Duration,
        holds: impl FnMut(&mut Queue) -> bool,
    ) -> MutexGuard<'a, Queue> {
        let waited = self.changed.wait_timeout_while(queue, limit, holds);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn serve(&self, memory: &dyn AcceleratorMemory) {
        loop {
            let is_idle = |queue: &mut Queue| queue.orders.is_empty() && !queue.is_stopping;
            let next = (self.wait_while(lock(&self.queue), Duration::MAX, is_idle))
                .orders
                .pop_front();
            let Some(mut order) = next else {
                return;
            };
            let result = match order.writes {
                true => memory.write(order.at.instance, order.at.address, &order.bytes),
                false => memory.read(order.at.instance, order.at.address, &mut order.bytes),
            };
            let mut queue = lock(&self.queue);
            queue.done += 1;
            queue.bytes -= order.bytes.len();
            if queue.is_awaited && queue.done == queue.given {
                queue.answer = Some(result.map(|()| order.bytes).or(Err(Fault)));
            } else {
                self.late.end(order.writes && result.is_err());
            }
            drop(queue);
            self.changed.notify_all();
        }
    }
}

/// Only the thread that holds the NIC reads and writes. A forked child must forget it.
pub(super) struct HmemCopier {
    shared: Arc<Shared>,
    thread: Option<Thread>,
}

impl HmemCopier {
    pub fn start(memory: Arc<dyn AcceleratorMemory>, late: Arc<LateCopies>) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            changed: Condvar::new(),
            late,
        });
        let served = shared.clone();
        let thread = Thread::spawn_without_signals(c"uet-hmem", move || served.serve(&*memory))?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// A late read fails.
    pub fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault> {
        let mut queue = lock(&self.shared.queue);
        if queue.done < queue.given && self.shared.late.are_allowed() {
            self.shared.late.begin();
            self.shared.late.end(false);
            return Err(Fault);
        }
        let mut bytes = std::mem::take(&mut queue.spare);
        bytes.resize(into.len(), 0);
        let (range, writes) = (at.address..at.address + at.length, false);
        let patience = PATIENCE * (1 << queue.late_reads.min(16));
        let mut queue = self.give(
            queue,
            Order {
                at: *at,
                writes,
                bytes,
            },
            patience,
        );
        let Some(answer) = queue.answer.take() else {
            (queue.late_reads, queue.unread) = (queue.late_reads + 1, range);
            return Err(Fault);
        };
        if range.start < queue.unread.end && queue.unread.start < range.end {
            queue.late_reads = 0;
        }
        queue.spare = answer?;
        into.copy_from_slice(&queue.spare);
        Ok(())
    }

    /// Writes pieces that adjoin as one, since each copy is slow to start. A late write succeeds,
    /// and lands in its turn.
    pub fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault> {
        let mut queue = lock(&self.shared.queue);
        let (at, writes, mut bytes) = (pieces[0].0, true, std::mem::take(&mut queue.spare));
        bytes.clear();
        (pieces.iter()).for_each(|(_, from)| bytes.extend_from_slice(from));
        let patience = match queue.done < queue.given {
            true if queue.bytes >= MAX_QUEUED || heap::is_short() => Duration::MAX,
            true => Duration::ZERO,
            false => PATIENCE,
        };
        let mut queue = self.give(queue, Order { at, writes, bytes }, patience);
        if let Some(answer) = queue.answer.take() {
            queue.spare = answer?;
        }
        Ok(())
    }

    /// Queues an order, and returns once it has an answer or is late.
    fn give<'a>(
        &self,
        mut queue: MutexGuard<'a, Queue>,
        order: Order,
        patience: Duration,
    ) -> MutexGuard<'a, Queue> {
        let Shared { changed, late, .. } = &*self.shared;
        queue.given += 1;
        queue.bytes += order.bytes.len();
        queue.orders.push_back(order);
        queue.is_awaited = true;
        changed.notify_all();
        let limit = match late.are_allowed() {
            true => patience,
            false => Duration::MAX,
        };
        let mut queue = (self.shared).wait_while(queue, limit, |queue| queue.answer.is_none());
        queue.is_awaited = false;
        if queue.answer.is_none() {
            late.begin();
        }
        queue
    }

    /// Drops the orders that have not begun, and gives one that has a little time.
    pub fn stop_at_exit(&self) {
        let mut queue = lock(&self.shared.queue);
        queue.given -= std::mem::take(&mut queue.orders).len() as u64;
        queue.is_awaited = false;
        drop((self.shared).wait_while(queue, EXIT_PATIENCE, |queue| queue.done < queue.given));
    }

    /// Waits for the copies that have been ordered so far.
    pub fn finish(&self) {
        let queue = lock(&self.shared.queue);
        let given = queue.given;
        let is_unfinished = |queue: &mut Queue| queue.done < given.min(queue.given);
        drop((self.shared).wait_while(queue, Duration::MAX, is_unfinished));
    }
}

impl Drop for HmemCopier {
    fn drop(&mut self) {
        lock(&self.shared.queue).is_stopping = true;
        self.shared.changed.notify_all();
        self.thread.take().into_iter().for_each(Thread::join);
    }
}
