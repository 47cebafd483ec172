//! Completion queues, and operations that wait for their entry.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{mem, ptr, slice, thread};

use super::abi::*;
use super::handle::{counted, outcome, text};
use super::{Domain, Handle, Outcome};
use crate::host::Buffer;
use crate::wait;

const BATCH: usize = 32;
/// Fills the space for entries, to show what the provider wrote.
const UNTOUCHED: u64 = 0x5A5A_5A5A_5A5A_5A5A;

thread_local! {
    /// The queues that this thread's waits read, since every endpoint needs progress.
    static PUMPED: RefCell<Vec<Weak<Queue>>> = const { RefCell::new(Vec::new()) };
}

/// Reads this thread's queues into their backlogs, and tells whether anything came.
pub(crate) fn pump() -> bool {
    PUMPED.with_borrow_mut(|queues| {
        queues.retain(|queue| queue.strong_count() > 0);
        let queues = queues.iter().filter_map(Weak::upgrade).map(Cq);
        queues.filter(|cq| cq.is_open() && cq.collect()).count() > 0
    })
}

/// Stops a forked child from reading its parent's queues.
pub(crate) fn forget_queues() {
    PUMPED.with_borrow_mut(Vec::clear);
}

/// An entry of any format, or an error entry. Fields that the format lacks are 0.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    pub buf: usize,
    pub data: u64,
    pub tag: u64,
    pub source: u64,
    pub olen: usize,
    /// 0 for a success.
    pub err: i32,
    pub prov_errno: i32,
    pub err_data: Vec<u8>,
    /// What `fi_cq_strerror` says.
    pub sentence: String,
}

#[derive(Clone, Copy)]
pub struct CqSetup {
    pub format: u32,
    pub size: usize,
    pub wait: u32,
    /// Every wait of the opening thread reads the queue.
    pub pumped: bool,
}

impl Default for CqSetup {
    fn default() -> Self {
        Self {
            format: FI_CQ_FORMAT_TAGGED,
            size: 0,
            wait: FI_WAIT_NONE,
            pumped: true,
        }
    }
}

/// `struct fi_cq_err_entry` as of libfabric 1.20.
#[repr(C)]
struct ErrorEntry {
    base: fi_cq_err_entry,
    src_addr: u64,
}

struct Queue {
    handle: Handle<fid_cq>,
    entry_words: usize,
    /// Entries that have been read and not yet asked for.
    backlog: Mutex<VecDeque<Completion>>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let (Ok(backlog), false) = (self.backlog.get_mut(), thread::panicking()) {
            let (count, first) = (backlog.len(), backlog.front());
            assert!(
                count == 0,
                "{count} entries were never asked for, such as {first:?}"
            );
        }
    }
}

/// A completion queue. An entry that was read and never asked for fails the test, so every test
/// also checks that nothing completes twice.
#[derive(Clone)]
pub struct Cq(Arc<Queue>);

impl Deref for Cq {
    type Target = Handle<fid_cq>;

    fn deref(&self) -> &Self::Target {
        &self.0.handle
    }
}

impl Cq {
    pub fn open(domain: &Domain, setup: CqSetup) -> Outcome<Self> {
        let mut attr = fi_cq_attr {
            size: setup.size,
            format: setup.format,
            wait_obj: setup.wait,
            ..Default::default()
        };
        let open = |out| call!(domain, ops.cq_open(&mut attr, out, ptr::null_mut()));
        let handle = Handle::open(domain.clone(), open)?;
        let entry_words = match attr.format {
            FI_CQ_FORMAT_MSG => 3,
            FI_CQ_FORMAT_DATA => 5,
            FI_CQ_FORMAT_TAGGED => 6,
            _ => 1,
        };
        let queue = Arc::new(Queue {
            handle,
            entry_words,
            backlog: Mutex::default(),
        });
        if setup.pumped {
            PUMPED.with_borrow_mut(|queues| queues.push(Arc::downgrade(&queue)));
        }
        Ok(Self(queue))
    }

    fn entries(&self, read: impl FnOnce(*mut u64, *mut u64) -> isize) -> Outcome<Vec<Completion>> {
        let (mut words, mut sources) = ([UNTOUCHED; 6 * BATCH + 1], [FI_ADDR_NOTAVAIL; BATCH]);
        let count = counted(read(words.as_mut_ptr(), sources.as_mut_ptr()))?;
        let (written, rest) = words.split_at(count * self.0.entry_words);
        assert_eq!(rest[0], UNTOUCHED, "an entry is longer than its format");
        let entry = |(words, source): (&[u64], u64)| {
            let word = |index: usize| words.get(index).copied().unwrap_or(0);
            Completion {
                context: word(0) as usize,
                flags: word(1),
                len: word(2) as usize,
                buf: word(3) as usize,
                data: word(4),
                tag: word(5),
                source,
                ..Completion::default()
            }
        };
        Ok(written
            .chunks(self.0.entry_words)
            .zip(sources)
            .map(entry)
            .collect())
    }

    /// `fi_cq_read`.
    pub fn read(&self, count: usize) -> Outcome<Vec<Completion>> {
        self.entries(|space, _| call!(self, ops.read(space.cast(), count.min(BATCH))))
    }

    /// `fi_cq_sread`.
    pub fn sread(&self, milliseconds: i32) -> Outcome<Vec<Completion>> {
        self.entries(|space, _| {
            call!(
                self,
                ops.sread(space.cast(), BATCH, ptr::null(), milliseconds)
            )
        })
    }

    /// `fi_cq_sreadfrom`.
    pub fn sread_from(&self, milliseconds: i32) -> Outcome<Vec<Completion>> {
        self.entries(|space, sources| {
            call!(
                self,
                ops.sreadfrom(space.cast(), BATCH, sources, ptr::null(), milliseconds)
            )
        })
    }

    /// `fi_cq_readerr`.
    pub fn read_error(&self) -> Outcome<Completion> {
        self.read_error_into(&mut [0; 128])
    }

    /// The same, with `space` for the error data.
    pub fn read_error_into(&self, space: &mut [u8]) -> Outcome<Completion> {
        let base = fi_cq_err_entry {
            err_data: space.as_mut_ptr().cast(),
            err_data_size: space.len(),
            ..Default::default()
        };
        let mut entry = ErrorEntry {
            base,
            src_addr: FI_ADDR_NOTAVAIL,
        };
        assert_eq!(
            counted(call!(self, ops.readerr((&raw mut entry).cast(), 0)))?,
            1
        );
        let ErrorEntry { base, src_addr } = entry;
        let mut room = [0; 512];
        let sentence = call!(
            self,
            ops.strerror(
                base.prov_errno,
                base.err_data,
                room.as_mut_ptr(),
                room.len()
            )
        );
        let err_data = match base.err_data_size {
            0 => Vec::new(),
            // SAFETY: the error data has that size, and lasts until the next read.
            size => unsafe { slice::from_raw_parts(base.err_data.cast(), size) }.to_vec(),
        };
        assert!(base.err > 0, "an error entry has a positive err");
        Ok(Completion {
            context: base.op_context as usize,
            flags: base.flags,
            len: base.len,
            buf: base.buf as usize,
            data: base.data,
            tag: base.tag,
            source: src_addr,
            olen: base.olen,
            err: base.err,
            prov_errno: base.prov_errno,
            err_data,
            sentence: text(sentence),
        })
    }

    /// `fi_cq_signal`.
    pub fn signal(&self) -> Outcome {
        outcome(call!(self, ops.signal()))
    }

    fn backlog(&self) -> MutexGuard<'_, VecDeque<Completion>> {
        self.0.backlog.lock().expect("not poisoned")
    }

    /// Reads once into the backlog, and tells whether anything came.
    pub fn collect(&self) -> bool {
        let read =
            self.entries(|space, sources| call!(self, ops.readfrom(space.cast(), BATCH, sources)));
        let read = match read {
            Err(FI_EAVAIL) => self.read_error().map(|entry| vec![entry]),
            other => other,
        };
        match read {
            Ok(entries) => self.backlog().extend(entries),
            Err(FI_EAGAIN) => return false,
            Err(error) => panic!("reading a completion queue gave error {error}"),
        }
        true
    }

    fn take(&self, wanted: impl Fn(&Completion) -> bool) -> Option<Completion> {
        let take = || {
            let mut backlog = self.backlog();
            let position = backlog.iter().position(&wanted)?;
            backlog.remove(position)
        };
        take().or_else(|| self.collect().then(take)?)
    }

    /// The oldest entry, if there is one.
    pub fn poll(&self) -> Option<Completion> {
        self.take(|_| true)
    }

    /// Waits for the oldest entry.
    #[track_caller]
    pub fn next(&self) -> Completion {
        wait::value("an entry", || self.poll())
    }

    /// Waits for an entry with no context, such as one for a peer's write.
    #[track_caller]
    pub fn next_remote(&self) -> Completion {
        wait::value("an entry with no context", || {
            self.take(|entry| entry.context == 0)
        })
    }

    /// Takes every entry that has come.
    pub fn drain(&self) -> Vec<Completion> {
        while self.collect() {}
        self.backlog().drain(..).collect()
    }

    /// Checks that no entry comes.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let entry = wait::within(wait::SETTLE, || self.poll());
        assert!(entry.is_none(), "an entry came: {entry:?}");
    }
}

/// A posted operation. Its buffers stay alive until it is seen to end, or the queue closes.
pub struct Op {
    pub context: usize,
    cq: Cq,
    buffers: Vec<Buffer>,
    ended: Cell<bool>,
    multi: bool,
}

impl Op {
    pub(super) fn new(context: usize, cq: Cq, buffers: Vec<Buffer>, multi: bool) -> Self {
        Self {
            context,
            cq,
            buffers,
            ended: Cell::new(false),
            multi,
        }
    }

    /// The operation's next entry, if it has come.
    pub fn poll(&self) -> Option<Completion> {
        let entry = self.cq.take(|entry| entry.context == self.context)?;
        self.ended
            .set(!self.multi || entry.flags & FI_MULTI_RECV != 0);
        Some(entry)
    }

    /// Waits for the operation's next entry, good or bad.
    #[track_caller]
    pub fn wait(&self) -> Completion {
        wait::value("an operation to end", || self.poll())
    }

    /// Waits for success.
    #[track_caller]
    pub fn done(&self) -> Completion {
        let entry = self.wait();
        assert!(entry.err == 0, "an operation failed: {entry:?}");
        entry
    }

    /// Waits for this error.
    #[track_caller]
    pub fn fails(&self, err: i32) -> Completion {
        let entry = self.wait();
        assert!(entry.err == err, "expected error {err}, but got {entry:?}");
        entry
    }

    /// Waits for any error.
    #[track_caller]
    pub fn fails_somehow(&self) -> Completion {
        let entry = self.wait();
        assert!(
            entry.err != 0 && !entry.sentence.is_empty(),
            "expected an error with a cause, but got {entry:?}"
        );
        entry
    }

    /// Checks that no entry comes for the operation.
    #[track_caller]
    pub fn assert_pending(&self) {
        let entry = wait::within(wait::SETTLE, || self.poll());
        assert!(entry.is_none(), "an operation ended early: {entry:?}");
    }
}

impl Drop for Op {
    fn drop(&mut self) {
        if !self.ended.get() && !self.buffers.is_empty() {
            self.cq.keep(mem::take(&mut self.buffers));
        }
    }
}
