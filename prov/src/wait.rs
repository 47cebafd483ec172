//! Blocking calls: wait objects, timeouts, signals, and many threads on one interrupt.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use libfabric_sys::*;
use uet_bus::EventFd;
use uet_bus::signals::{self, HeldSignals};
use uet_driver::Waiter;

use crate::abi::{self, lock};
use crate::error::{Errno, Result};
use crate::object;

/// How often a thread looks for itself when there is no descriptor left to wake it by.
pub const NAP: Duration = Duration::from_millis(1);

/// Whether an object with this `wait_obj` has a descriptor to sleep on.
pub fn has_descriptor(kind: fi_wait_obj) -> Result<bool> {
    match kind {
        FI_WAIT_UNSPEC | FI_WAIT_FD => Ok(true),
        FI_WAIT_NONE | FI_WAIT_YIELD => Ok(false),
        _ => Err(errno!(
            FI_ENOSYS,
            "wait_obj is {kind}; uet has FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD and FI_WAIT_YIELD"
        )),
    }
}

/// The `fi_control` commands of an object that can be waited on.
///
/// # Safety
/// `argument` is what libfabric lays down for `command`.
pub unsafe fn control(
    kind: fi_wait_obj,
    descriptor: Option<BorrowedFd>,
    command: u32,
    argument: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match (command, descriptor) {
            (FI_GETWAIT, Some(fd)) => abi::output(argument.cast(), fd.as_raw_fd()),
            (FI_GETWAIT, None) => Err(no_descriptor(FI_ENODATA)),
            (FI_GETWAITOBJ, Some(_)) => abi::output(argument.cast(), FI_WAIT_FD),
            (FI_GETWAITOBJ, None) => abi::output(argument.cast(), kind),
            _ => Err(object::unknown_command(command)),
        }
    }
}

pub fn no_descriptor(number: c_int) -> Errno {
    errno!(
        number,
        "the object was not opened with FI_WAIT_FD or FI_WAIT_UNSPEC"
    )
}

#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// A negative timeout never ends.
    pub fn after_ms(timeout: c_int) -> Self {
        let timeout = u64::try_from(timeout).ok().map(Duration::from_millis);
        Self(timeout.map(|timeout| Instant::now() + timeout))
    }

    /// The time left, unless none is.
    pub fn left(self) -> Option<Duration> {
        match self.0 {
            Some(end) => end.checked_duration_since(Instant::now()),
            None => Some(Duration::MAX),
        }
    }
}

/// What a wait does once its thread has run a signal handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    /// As the manual says of reading a queue.
    Return,
    /// The manual lets only a count, an error or the timeout end the wait for a counter.
    GoOn,
}

/// Repeats `attempt` until it has an answer, the deadline passes, or a signal ends the wait.
/// `sleep` is given the time left and a signal mask, and says whether a handler ran.
pub fn repeat<T>(
    (deadline, on_signal): (Deadline, OnSignal),
    mut attempt: impl FnMut() -> Result<Option<T>>,
    sleep: impl Fn(Duration, Option<&libc::sigset_t>) -> bool,
) -> Result<Option<T>> {
    let mut held: Option<HeldSignals> = None;
    loop {
        if let Some(answer) = attempt()? {
            return Ok(Some(answer));
        }
        let Some(left) = deadline.left() else {
            return Ok(None);
        };
        if on_signal == OnSignal::GoOn {
            sleep(left, None);
        } else if held.as_ref().is_some_and(HeldSignals::deliver)
            || sleep(
                left,
                Some(held.get_or_insert_with(HeldSignals::hold).own_mask()),
            )
        {
            return attempt();
        }
    }
}

/// Stands in for the sleep of an object that has no descriptor.
fn yield_core() -> bool {
    thread::yield_now();
    false
}

#[derive(Default)]
struct Turns {
    /// Counts each time that a thread takes or leaves the interrupt, so it is odd while one has it.
    count: u64,
    /// Readable once this turn has ended. The first thread to wait for that makes it.
    ended: Option<Arc<EventFd>>,
}

/// How threads wait for one queue or counter. Arming clears the interrupt, so only one of them
/// sleeps on it; the others sleep until that one wakes.
pub struct Wait {
    kind: fi_wait_obj,
    waiter: Option<Arc<Waiter>>,
    turns: Mutex<Turns>,
}

impl Wait {
    pub fn new(kind: fi_wait_obj, waiter: Option<&Arc<Waiter>>) -> Self {
        Self {
            kind,
            waiter: waiter.cloned(),
            turns: Mutex::default(),
        }
    }

    /// As [`repeat`]. After each failed attempt, `arm` asks for the interrupt and says whether
    /// that attempt's finding still stands.
    pub fn until<T>(
        &self,
        end: (Deadline, OnSignal),
        mut attempt: impl FnMut() -> Result<Option<T>>,
        arm: impl Fn() -> bool,
    ) -> Result<Option<T>> {
        let seen = Cell::new(0);
        let attempt = || {
            seen.set(lock(&self.turns).count);
            attempt()
        };
        repeat(end, attempt, |left, mask| match &self.waiter {
            Some(waiter) => self.sleep(waiter, seen.get(), (left, mask), &arm),
            None => yield_core(),
        })
    }

    fn sleep(
        &self,
        waiter: &Waiter,
        seen: u64,
        (left, mask): (Duration, Option<&libc::sigset_t>),
        arm: impl Fn() -> bool,
    ) -> bool {
        let mut turns = lock(&self.turns);
        if turns.count % 2 == 1 {
            // A turn that began after our attempt may have armed after the change that we want.
            if turns.count != seen {
                return false;
            }
            if turns.ended.is_none() {
                turns.ended = EventFd::new().ok().map(Arc::new);
            }
            let ended = turns.ended.clone();
            drop(turns);
            let left = if ended.is_some() { left } else { left.min(NAP) };
            return signals::sleep_on(ended.as_ref().map(AsFd::as_fd), Some(left), mask);
        }
        turns.count += 1;
        drop(turns);
        // If the context has stopped, the next attempt finds that out.
        let signalled = arm() && waiter.wait(Some(left), mask).unwrap_or(false);
        let mut turns = lock(&self.turns);
        turns.count += 1;
        if let Some(ended) = turns.ended.take() {
            ended.signal();
        }
        signalled
    }

    /// Wakes every sleeper.
    pub fn signal(&self) {
        if let Some(waiter) = &self.waiter {
            waiter.signal();
        }
    }

    /// `fi_trywait`, where `arm` says whether there is nothing to read.
    pub fn trywait(&self, context: &uet_driver::Context, arm: impl FnOnce() -> bool) -> Result<()> {
        if self.waiter.is_none() {
            return Err(no_descriptor(FI_EINVAL));
        }
        let polled = context.poll();
        // Arming may have cleared the interrupt of a context that stopped just before.
        if !arm() || (polled.is_ok() && context.check().is_err()) {
            return Err(Errno(FI_EAGAIN));
        }
        polled?;
        context.leave();
        Ok(())
    }

    /// # Safety
    /// As for [`control`].
    pub unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        let descriptor = self.waiter.as_ref().map(|waiter| waiter.as_fd());
        // SAFETY: the caller's promise.
        unsafe { control(self.kind, descriptor, command, argument) }
    }
}
