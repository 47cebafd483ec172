//! Threads and locks of a guest in someone else's process.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::hint::black_box;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, ptr};

use uet_sys::heap;

const STACK_BYTES: usize = 2 << 20;
/// A stack, and what a thread allocates as it starts.
const THREAD_BYTES: usize = 2 * STACK_BYTES;

/// The C library aborts the process if a new thread finds no memory for its variables.
pub fn require_room_for_thread() -> io::Result<()> {
    let shortage = || io::Error::new(io::ErrorKind::OutOfMemory, "memory is short");
    (heap::has_room_for(THREAD_BYTES).then_some(())).ok_or_else(shortage)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread of the C library's. Those of `std` allocate past the global allocator, and abort the
/// process if that fails. Unless it is joined or detached, it keeps its stack.
pub struct Thread(libc::pthread_t);

type Task = (&'static CStr, Box<dyn FnOnce() + Send>);

impl Thread {
    /// It is born with every signal blocked, so that none of the application's handlers runs on it.
    pub fn spawn_without_signals(
        name: &'static CStr,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        require_room_for_thread()?;
        let (task, mut id) = (Box::into_raw(Box::<Task>::new((name, Box::new(work)))), 0);
        // SAFETY: zero is a valid value for each structure, and the calls fill them before they read
        // them. The task is the new thread's, or is taken back.
        unsafe {
            let (mut all, mut previous, mut attributes) = mem::zeroed();
            libc::pthread_attr_init(&raw mut attributes);
            libc::pthread_attr_setstacksize(&raw mut attributes, STACK_BYTES);
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut previous);
            let mut create =
                |attributes| libc::pthread_create(&raw mut id, attributes, run_task, task.cast());
            let error = match create(&raw const attributes) {
                // The application's thread-local variables, which lie in the stack, are larger.
                libc::EINVAL => create(ptr::null()),
                error => error,
            };
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const previous, ptr::null_mut());
            libc::pthread_attr_destroy(&raw mut attributes);
            if error != 0 {
                drop(Box::from_raw(task));
                return Err(io::Error::from_raw_os_error(error));
            }
        }
        Ok(Self(id))
    }

    pub fn detach(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }

    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(self.0, ptr::null_mut()) };
    }
}

extern "C" fn run_task(task: *mut c_void) -> *mut c_void {
    thread_local!(static FIRST: Cell<bool> = const { Cell::new(false) });
    // The loader allocates a library's thread-local variables at their first use, or aborts.
    FIRST.with(|first| black_box(first).set(true));
    // SAFETY: the spawning thread has given the task up.
    let (name, work) = *unsafe { Box::from_raw(task.cast::<Task>()) };
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    let _ = panic::catch_unwind(AssertUnwindSafe(work));
    ptr::null_mut()
}

/// Asks for short time slices. Since Linux 6.12, such a thread preempts one that computes on its
/// core as soon as it wakes, and not at a later tick. It gets no greater share of the core.
pub fn request_short_slices() {
    const SHORTEST_SLICE_NANOS: u64 = 100_000;
    // SAFETY: zero is a valid value, and the calls stay within the size that they are told.
    unsafe {
        let (mut policy, size): (libc::sched_attr, _) =
            (mem::zeroed(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut policy, size, 0) == 0
            && policy.sched_policy == libc::SCHED_OTHER as u32
        {
            policy.sched_runtime = SHORTEST_SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const policy, 0);
        }
    }
}
