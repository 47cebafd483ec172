//! Sleeping until an armed completion queue or counter raises its interrupt.
//!
//! System calls are made raw, so that `pthread_cancel` cannot act in them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uet_regmap::ids::{Doorbell, Vector};

use crate::bus::Interrupt;
use crate::context::Context;
use crate::device::lock;
use crate::error::{Error, Result};

/// A device that dies raises no interrupt, so a sleeper looks at its status this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The interrupt of one object. It is shared, so that a thread can sleep without the object's lock.
pub struct Waiter {
    interrupt: Interrupt,
    /// The running count of arm requests; the lock keeps its stores in order.
    armed: Mutex<u32>,
    context: Arc<Context>,
}

impl Waiter {
    pub(crate) fn allocate_if(wanted: bool, context: &Arc<Context>) -> Result<Option<Arc<Self>>> {
        if !wanted {
            return Ok(None);
        }
        let interrupt = context
            .bus()
            .interrupt()
            .map_err(Error::bus("allocate an interrupt"))?;
        let (armed, context) = (Mutex::new(0), Arc::clone(context));
        Ok(Some(Arc::new(Self {
            interrupt,
            armed,
            context,
        })))
    }

    pub(crate) fn vector(waiter: Option<&Self>) -> Vector {
        waiter.map_or(Vector::NONE, |waiter| waiter.interrupt.vector)
    }

    /// Whether the interrupt has come since it was last armed.
    pub(crate) fn is_raised(&self) -> bool {
        let mut event = libc::pollfd {
            fd: self.as_fd().as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let mut no_time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `event` is one valid entry, and there is no signal mask.
        unsafe {
            libc::syscall(
                libc::SYS_ppoll,
                &mut event,
                1usize,
                &mut no_time,
                0usize,
                0usize,
            ) == 1
        }
    }

    /// Forgets earlier interrupts and asks for the next. The caller then looks at its object again.
    pub(crate) fn arm(&self, doorbell: Doorbell) {
        let (fd, mut count) = (self.as_fd().as_raw_fd(), 0u64);
        // SAFETY: the descriptor is open and `count` is writable. It fails only if already clear.
        unsafe { libc::syscall(libc::SYS_read, fd, &mut count, size_of::<u64>()) };
        let mut armed = lock(&self.armed);
        *armed = armed.wrapping_add(1);
        self.context.ring_and_flush(doorbell, *armed);
    }

    /// Sleeps until the interrupt or the timeout. It may return early, so call it in a loop.
    /// Returns as [`Bus::wait`](crate::Bus::wait) does, unless the context has stopped.
    pub fn wait(&self, timeout: Option<Duration>, mask: Option<&libc::sigset_t>) -> Result<bool> {
        let timeout = timeout.map_or(LONGEST_SLEEP, |timeout| timeout.min(LONGEST_SLEEP));
        self.context.check_cached()?;
        let signalled = self.context.bus().wait(self.as_fd(), Some(timeout), mask);
        self.context.check().map(|()| signalled)
    }

    /// Wakes sleepers as the interrupt would. Arming undoes it, so sleepers check the reason for
    /// a signal after they arm.
    pub fn signal(&self) {
        // SAFETY: the descriptor is open. It fails only if it is readable already.
        unsafe {
            libc::syscall(
                libc::SYS_write,
                self.as_fd().as_raw_fd(),
                &1u64,
                size_of::<u64>(),
            )
        };
    }
}

impl AsFd for Waiter {
    /// Readable from the interrupt until the object is armed again.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.interrupt.event.as_fd()
    }
}
