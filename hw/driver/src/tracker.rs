//! Operations in flight, on a bus where a mapped buffer holds resources or the device may vanish.
//!
//! Each buffer is mapped when its operation is posted and unmapped when that ends, so the device
//! always sees the pages that are at an address now. To learn of the end, the driver asks for a
//! completion under a cookie of its own, and gives the caller what the caller asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};

use smallvec::SmallVec;
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};
use uet_regmap::descriptor::{MAX_SEGMENTS, Segment};
use uet_regmap::ids::{CounterId, CqId, EndpointId};
use uet_regmap::status::Status;

use crate::completion_queue::Backlog;
use crate::device::{Device, lock};
use crate::error::Result;
use crate::mapped::Mapped;

/// The driver's cookies are no pointers, so they differ from those of triggered counter changes.
const FIRST_COOKIE: u64 = 0xD5 << 56;

#[derive(Default)]
pub(crate) struct Operation {
    pub endpoint: EndpointId,
    /// The caller's.
    pub cookie: u64,
    /// How to report its end if the device cannot.
    pub cq: CqId,
    pub kind: CompletionKind,
    pub tagged: bool,
    /// The caller wants to hear of success.
    pub reported: bool,
    /// It has many completions, until its buffer is released.
    pub multi: bool,
    /// It may wait for a match or a trigger, and no cancellation has been posted for it.
    pub cancellable: bool,
    pub trigger: CounterId,
    pub buffers: SmallVec<[Mapped; 1]>,
}

impl Operation {
    /// Maps `buffers` until the operation ends, and returns them as the device knows them.
    pub fn map(
        &mut self,
        device: &Arc<Device>,
        buffers: &[Segment],
        device_writes: bool,
    ) -> Result<SmallVec<[Segment; MAX_SEGMENTS]>> {
        let map = |&buffer: &Segment| {
            let mapped = Mapped::new(device, buffer, device_writes)?;
            let segment = mapped.segment;
            self.buffers.push(mapped);
            Ok(segment)
        };
        buffers.iter().map(map).collect()
    }
}

#[derive(Default)]
struct Table {
    /// By the driver's cookie, and so in posting order.
    operations: BTreeMap<u64, Operation>,
    posted: u64,
    /// Endpoint, caller's cookie and driver's cookie of the cancellable operations before
    /// `unindexed`, and of some that have ended. Only cancellations keep it, so posts do not pay.
    index: BTreeSet<(u32, u64, u64)>,
    unindexed: u64,
}

impl Table {
    fn update_index(&mut self) {
        if self.index.len() > 2 * self.operations.len() {
            (self.index, self.unindexed) = Default::default();
        }
        let fresh = self.operations.range(self.unindexed..);
        let cancellable = fresh.filter(|(_, operation)| operation.cancellable);
        self.index
            .extend(cancellable.map(|(&own, it)| (it.endpoint.0, it.cookie, own)));
        self.unindexed = FIRST_COOKIE + self.posted;
    }
}

#[derive(Default)]
pub(crate) struct Tracker {
    table: Mutex<Table>,
    queues: Mutex<Vec<Weak<Mutex<Backlog>>>>,
}

impl Tracker {
    pub fn operations(&self) -> usize {
        lock(&self.table).operations.len()
    }

    /// Returns the cookie for the operation's descriptor.
    pub fn begin(&self, operation: Operation) -> u64 {
        let mut table = lock(&self.table);
        let cookie = FIRST_COOKIE + table.posted;
        table.posted += 1;
        table.operations.insert(cookie, operation);
        cookie
    }

    /// Turns the device's completion into the caller's, if the caller is to have one.
    pub fn finish(&self, mut completion: Completion) -> Option<Completion> {
        let own_cookie = completion.cookie;
        if own_cookie == 0 {
            return Some(completion);
        }
        let mut table = lock(&self.table);
        let operation = table.operations.get(&own_cookie)?;
        completion.cookie = operation.cookie;
        let address = operation
            .buffers
            .iter()
            .find_map(|buffer| buffer.translate(completion.address));
        completion.address = address.unwrap_or(0);

        let released = completion.flags.contains(CompletionFlags::RELEASED)
            || completion.kind == CompletionKind::RELEASE;
        let reported = operation.reported
            || completion.status != Status::OK
            || completion.kind == CompletionKind::PEEK;
        if released && !reported {
            // The caller hears of the buffer's release, though not of the message.
            completion.kind = CompletionKind::RELEASE;
            completion.flags &= CompletionFlags::MULTI | CompletionFlags::RELEASED;
            (completion.length, completion.data) = (0, 0);
            completion.address = operation
                .buffers
                .first()
                .map_or(0, |buffer| buffer.process_address);
        }
        if !operation.multi || released {
            table.operations.remove(&own_cookie);
        }
        (reported || released).then_some(completion)
    }

    /// Fails, in posting order, what a stopped context had left to report to `cq`.
    pub fn abandon(&self, cq: CqId, status: Status) -> Vec<Completion> {
        let mut failures = Vec::new();
        lock(&self.table).operations.retain(|_, operation| {
            let mut flags = CompletionFlags::empty();
            flags.set(CompletionFlags::TAGGED, operation.tagged);
            flags.set(
                CompletionFlags::MULTI | CompletionFlags::RELEASED,
                operation.multi,
            );
            failures.extend((operation.cq == cq).then(|| Completion {
                cookie: operation.cookie,
                endpoint: operation.endpoint,
                kind: operation.kind,
                status,
                flags,
                ..Completion::default()
            }));
            operation.cq != cq
        });
        failures
    }

    /// The driver's cookie of the oldest operation that a cancellation of `cookie` can end.
    pub fn cancel(&self, endpoint: EndpointId, cookie: u64) -> Option<u64> {
        let mut table = lock(&self.table);
        table.update_index();
        loop {
            let same = (endpoint.0, cookie, 0)..=(endpoint.0, cookie, u64::MAX);
            let entry @ (.., own_cookie) = *table.index.range(same).next()?;
            table.index.remove(&entry);
            if let Some(operation) = table.operations.get_mut(&own_cookie) {
                operation.cancellable = false;
                return Some(own_cookie);
            }
        }
    }

    /// The driver's cookies of operations that were posted with a trigger on `counter` (any, if NONE).
    pub fn triggered(&self, counter: CounterId, cookie: Option<u64>) -> Vec<u64> {
        let table = lock(&self.table);
        let matching = table.operations.iter().filter(|(_, operation)| {
            !operation.trigger.is_none()
                && (counter.is_none() || counter == operation.trigger)
                && cookie.is_none_or(|cookie| cookie == operation.cookie)
        });
        matching.map(|(&own_cookie, _)| own_cookie).collect()
    }

    /// Whether an operation that holds buffers will end without the caller's help.
    pub fn will_unmap(&self) -> bool {
        let table = lock(&self.table);
        table
            .operations
            .values()
            .any(|operation| !operation.cancellable && !operation.buffers.is_empty())
    }

    /// Makes [`Self::abandon`] fail an endpoint's operations in `cq`.
    pub fn redirect(&self, endpoint: EndpointId, cq: CqId) {
        let mut table = lock(&self.table);
        let own = (table.operations.values_mut()).filter(|it| it.endpoint == endpoint);
        own.for_each(|operation| operation.cq = cq);
    }

    /// Ends an operation that will have no completion.
    pub fn forget(&self, own_cookie: u64) {
        lock(&self.table).operations.remove(&own_cookie);
    }

    /// Ends the operations of a destroyed endpoint, and keeps the completions that it has had.
    pub fn forget_endpoint(&self, endpoint: EndpointId) {
        self.each_queue(|queue| queue.collect(usize::MAX));
        lock(&self.table)
            .operations
            .retain(|_, operation| operation.endpoint != endpoint);
    }

    pub fn watch(&self, queue: &Arc<Mutex<Backlog>>) {
        let mut queues = lock(&self.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// Reads every queue, since a caller that expects no completion may never do so.
    pub fn reap(&self) {
        self.each_queue(Backlog::refill);
    }

    fn each_queue(&self, action: impl Fn(&mut Backlog)) {
        for queue in lock(&self.queues).iter().filter_map(Weak::upgrade) {
            action(&mut lock(&queue));
        }
    }
}
