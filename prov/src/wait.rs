//! Blocking calls: wait objects, timeouts, and many threads on one interrupt.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use libfabric_sys::*;
use uet_driver::Waiter;

use crate::abi::{self, lock};
use crate::error::{Errno, Result};
use crate::object;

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

/// How threads wait for one queue or counter. Arming clears the interrupt, so only one of them
/// sleeps on it; the others sleep until that one wakes.
pub struct Wait {
    kind: fi_wait_obj,
    waiter: Option<Arc<Waiter>>,
    /// Counts each time that a thread takes or leaves the interrupt, so it is odd while one has it.
    turns: Mutex<u64>,
    turn_ended: Condvar,
}

impl Wait {
    pub fn new(kind: fi_wait_obj, waiter: Option<&Arc<Waiter>>) -> Self {
        Self {
            kind,
            waiter: waiter.cloned(),
            turns: Mutex::new(0),
            turn_ended: Condvar::new(),
        }
    }

    /// Repeats `attempt` until it has an answer or the deadline passes. After each failed attempt,
    /// `arm` asks for the interrupt and says whether that attempt's finding still stands.
    pub fn until<T>(
        &self,
        deadline: Deadline,
        mut attempt: impl FnMut() -> Result<Option<T>>,
        arm: impl Fn() -> bool,
    ) -> Result<Option<T>> {
        loop {
            let seen = *lock(&self.turns);
            if let Some(answer) = attempt()? {
                return Ok(Some(answer));
            }
            let Some(left) = deadline.left() else {
                return Ok(None);
            };
            match &self.waiter {
                Some(waiter) => self.sleep(waiter, seen, left, &arm),
                None => thread::yield_now(),
            }
        }
    }

    fn sleep(&self, waiter: &Waiter, seen: u64, left: Duration, arm: impl Fn() -> bool) {
        let mut turns = lock(&self.turns);
        if *turns % 2 == 1 {
            // A turn that began after our attempt may have armed after the change that we want.
            drop(
                self.turn_ended
                    .wait_timeout_while(turns, left, |turns| *turns == seen),
            );
            return;
        }
        *turns += 1;
        drop(turns);
        if arm() {
            // If the context has stopped, the next attempt finds that out.
            let _ = waiter.wait(Some(left));
        }
        *lock(&self.turns) += 1;
        self.turn_ended.notify_all();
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
