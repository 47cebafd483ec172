//! Signals that come to a thread while it waits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::{mem, ptr, thread};

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    a_signal_ends_every_blocking_read.any_link(),
    a_signal_ends_only_the_read_of_its_own_thread.any_link(),
    a_signal_ends_a_read_that_is_busy_serving_a_peer,
    a_signal_that_the_thread_blocks_ends_nothing.any_link(),
    a_counter_wait_outlasts_a_signal.any_link(),
}

static HANDLED: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_signal(_: i32) {
    HANDLED.fetch_add(1, Ordering::SeqCst);
}

/// Opens a node whose queue is read only when the test says so, and handles `SIGUSR1`.
fn open(wait: u32) -> Node {
    // SAFETY: the handler touches only an atomic. This call also sets SA_RESTART.
    unsafe { libc::signal(libc::SIGUSR1, count_signal as *const () as usize) };
    let mut setup = Setup::default();
    (setup.cq.wait, setup.cq.pumped) = (wait, false);
    Node::open(&setup)
}

/// A thread that is inside a blocking call.
struct Waiting<T> {
    id: libc::pid_t,
    result: mpsc::Receiver<T>,
}

impl<T: Send + 'static> Waiting<T> {
    /// A signal that comes before the call cannot end it, so this returns only once the thread
    /// shows that it is waiting: it is in `ppoll`, or holds `SIGUSR2` back.
    fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((started, id), (finished, result)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            // SAFETY: it takes no pointer.
            started.send(unsafe { libc::gettid() }).unwrap();
            finished.send(call()).ok();
        });
        let id = id.recv_timeout(wait::DEADLINE).unwrap();
        let (task, ppoll) = (format!("/proc/self/task/{id}"), libc::SYS_ppoll.to_string());
        wait::away_until("a thread to wait", || {
            let call = std::fs::read_to_string(format!("{task}/syscall")).unwrap_or_default();
            let blocked = usage::field(&format!("{task}/status"), "SigBlk");
            call.split(' ').next() == Some(&ppoll)
                || u64::from_str_radix(&blocked, 16).unwrap() & 1 << (libc::SIGUSR2 - 1) != 0
        });
        Self { id, result }
    }

    fn signal(&self) -> &Self {
        // SAFETY: the thread is one of this process, and the signal has a handler.
        let sent = unsafe { libc::tgkill(libc::getpid(), self.id, libc::SIGUSR1) };
        assert_eq!(sent, 0);
        self
    }

    #[track_caller]
    fn result(&self) -> T {
        (self.result.recv_timeout(wait::DEADLINE)).expect("the wait goes on")
    }

    #[track_caller]
    fn assert_goes_on(&self) {
        let early = self.result.recv_timeout(wait::SETTLE);
        assert!(early.is_err(), "the wait has ended");
    }
}

fn reading(node: &Node) -> Waiting<Option<i32>> {
    let cq = node.cq.clone();
    Waiting::start(move || cq.sread(-1).err())
}

fn a_signal_ends_every_blocking_read() {
    for wait_obj in [FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD] {
        let node = open(wait_obj);
        let (cq, eq) = (
            node.cq.clone(),
            Eq::open(&node.domain, 0, wait_obj).unwrap(),
        );
        let results = [
            reading(&node).signal().result(),
            Waiting::start(move || cq.sread_from(i32::MAX).err())
                .signal()
                .result(),
            Waiting::start(move || eq.sread(-1).err()).signal().result(),
        ];
        assert_eq!(results, [Some(FI_EAGAIN); 3]);
        assert_eq!(HANDLED.swap(0, Ordering::SeqCst), 3);
    }
}

fn a_signal_ends_only_the_read_of_its_own_thread() {
    let node = open(FI_WAIT_UNSPEC);
    let [first, second, third] = [(); 3].map(|()| reading(&node));
    assert_eq!(second.signal().result(), Some(FI_EAGAIN));
    first.assert_goes_on();
    assert_eq!(first.signal().result(), Some(FI_EAGAIN));
    third.assert_goes_on();
    node.learn(&node.name());
    node.recv(&number(0)).post();
    node.send(&number(1)).inject().post();
    assert_eq!(third.result(), None);
}

/// The writes give the queue no entry, and keep the thread from ever sleeping for long.
fn a_signal_ends_a_read_that_is_busy_serving_a_peer() {
    let writer = Process::spawn(|parent| {
        let (node, source) = (Node::across(parent, &Setup::default()), Buffer::new(MIB));
        parent.reached("ready");
        node.write(&source, KEY).done();
        parent.announce("writing");
        wait::until("the reads to end", || {
            node.write(&source, KEY).done();
            parent.has_message()
        });
    });
    let node = open(FI_WAIT_UNSPEC);
    node.meet_across(&writer);
    let _region = node.expose(&Buffer::new(MIB), KEY);
    writer.announce("ready");
    writer.reached("writing");
    for _ in 0..20 {
        assert_eq!(reading(&node).signal().result(), Some(FI_EAGAIN));
    }
    writer.announce("stop");
    writer.finish();
}

fn a_signal_that_the_thread_blocks_ends_nothing() {
    let node = open(FI_WAIT_UNSPEC);
    let cq = node.cq.clone();
    let waiting = Waiting::start(move || {
        // SAFETY: the set is writable, and zeros are an empty one.
        unsafe {
            let mut blocked = mem::zeroed();
            libc::sigaddset(&mut blocked, libc::SIGUSR1);
            libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, ptr::null_mut());
        }
        let error = cq.sread(-1).err();
        (error, usage::field("/proc/thread-self/status", "SigBlk"))
    });
    waiting.signal().assert_goes_on();
    node.cq.signal().unwrap();
    let own_mask = format!("{:016x}", 1 << (libc::SIGUSR1 - 1));
    assert_eq!(waiting.result(), (Some(FI_EAGAIN), own_mask));
    assert_eq!(HANDLED.load(Ordering::SeqCst), 0);
}

fn a_counter_wait_outlasts_a_signal() {
    let node = open(FI_WAIT_NONE);
    let counter = Counter::new(&node.domain);
    let waited = counter.clone();
    let waiting = Waiting::start(move || waited.wait(1, -1));
    waiting.signal();
    wait::away_until("the handler", || HANDLED.load(Ordering::SeqCst) == 1);
    waiting.assert_goes_on();
    counter.add(1).unwrap();
    assert_eq!(waiting.result(), Ok(()));
}
