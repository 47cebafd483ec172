//! The memory through which the daemon has a client copy to and from its accelerators.
//!
//! The client allocates it, and puts its device address at [`STAGE_ADDRESS`]. It holds one copy at
//! a time. Either side may find anything in it.
//!
//! [`STAGE_ADDRESS`]: super::protocol::STAGE_ADDRESS

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use uet_regmap::PAGE_SIZE;
use uet_sys::shared_memory::Window;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most bytes of one copy.
pub const CAPACITY: usize = 256 * 1024;
pub const SIZE: usize = DATA + CAPACITY;
const ORDER: usize = 8;
const DATA: usize = PAGE_SIZE;

/// Nobody serves the stage.
pub const CLOSED: u32 = 0;
/// The last copy, if any, succeeded.
pub const READY: u32 = 1;
pub const FAILED: u32 = 2;
/// The daemon has written an order.
pub const ASKED: u32 = 3;
/// The client is copying. Only it can leave this state.
pub const TAKEN: u32 = 4;
/// The daemon has given up, and asks for nothing until the client shows that it runs again.
pub const WITHDRAWN: u32 = 5;
/// The states in which a copy may yet be made.
pub const BUSY: [u32; 2] = [ASKED, TAKEN];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Order {
    pub address: u64,
    pub len: u64,
    pub instance: u32,
    /// Not 0 for a copy to the accelerator.
    pub writes: u32,
}

pub struct Stage(Window);

impl Stage {
    /// None if the memory is too small.
    pub fn new(memory: Window) -> Option<Self> {
        (memory.size() >= SIZE).then_some(Self(memory))
    }

    fn word(&self) -> &AtomicU32 {
        self.0.word(0)
    }

    pub fn state(&self) -> u32 {
        self.word().load(Ordering::Acquire)
    }

    /// Changes the state if it is `from`.
    pub fn change(&self, from: u32, to: u32) -> bool {
        (self.word())
            .compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    /// As [`Self::change`], and wakes whoever waits.
    pub fn announce(&self, from: u32, to: u32) -> bool {
        let changed = self.change(from, to);
        if changed {
            self.wake();
        }
        changed
    }

    pub fn wake(&self) {
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
    }

    /// Sleeps while the state is one of `states`, and returns the last that it saw.
    pub fn wait_while(&self, states: &[u32], deadline: Option<Instant>) -> u32 {
        loop {
            let state = self.state();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if !states.contains(&state) || left == Some(Duration::ZERO) {
                return state;
            }
            self.futex(libc::FUTEX_WAIT, state, left);
        }
    }

    fn futex(&self, operation: i32, value: u32, timeout: Option<Duration>) {
        let timeout = timeout.map(uet_sys::cancel::timespec);
        let (word, timeout) = (self.word().as_ptr(), timeout.as_ref());
        let timeout = timeout.map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the kernel only reads the word and the timeout, which outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, timeout) };
    }

    pub fn order(&self) -> Order {
        self.0.read(ORDER)
    }

    pub fn set_order(&self, order: &Order) {
        self.0.copy_in(ORDER, order.as_bytes());
    }

    pub fn load(&self, from: &[u8]) {
        self.0.copy_in(DATA, from);
    }

    pub fn unload(&self, into: &mut [u8]) {
        self.0.copy_out(DATA, into);
    }
}
