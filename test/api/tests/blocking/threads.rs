//! Many threads at once, under each threading model.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    threads_share_every_object.both_orders_and_loss(),
    threads_that_sleep_on_one_queue_get_each_entry_once,
    each_model_allows_what_it_promises,
    no_call_is_a_cancellation_point,
}

const THREADS: u64 = 4;

/// Checked sends, writes and reads under a tag and a key of this thread's own.
fn exchange(a: &Node, b: &Node, thread: u64, rounds: u64) {
    for round in 0..rounds {
        let (len, seed) = (
            FEW_SIZES[(round % 11 / 5) as usize],
            thread << 32 | (round + 1),
        );
        let (source, [sink, target, fetched]) = (
            Buffer::patterned(len, seed),
            [(); 3].map(|()| Buffer::new(len)),
        );
        let _region = b.expose(&target, thread);
        for op in [
            a.send(&source).tag(thread),
            b.recv(&sink).tag(thread),
            a.write(&source, thread),
        ]
        .map(Request::post)
        {
            op.done();
        }
        a.read(&fetched, thread).done();
        sink.assert_pattern(seed);
        fetched.assert_pattern(seed);
    }
}

fn threads_share_every_object() {
    const ROUNDS: u64 = 100;
    let setup = Setup::with(|setup| setup.threading = FI_THREAD_SAFE);
    let (a, b) = (Node::new(&Domain::open(&setup), &setup), Node::open(&setup));
    let (sent, a) = (a.count(FI_SEND), a.enabled());
    a.meet(&b);
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (a, b) = (&a, &b);
            scope.spawn(move || exchange(a, b, thread, ROUNDS));
        }
        scope.spawn(|| {
            for threshold in (1..=THREADS * ROUNDS).step_by(7) {
                sent.wait(threshold, wait::DEADLINE_MS).unwrap();
            }
        });
        for _ in 0..30 {
            let visitor = Node::open_in(&b.domain, &setup);
            let (_, address) = visitor.meet(&a);
            visitor.deliver(&a, 40_000);
            a.av.remove(address).unwrap();
        }
    });
    assert_eq!(sent.read(), (THREADS * ROUNDS, 0));
}

fn threads_that_sleep_on_one_queue_get_each_entry_once() {
    const COUNT: u64 = 2000;
    let (a, b) = pair_with(&Setup::with(|setup| {
        (setup.threading, setup.cq.wait, setup.cq.pumped) = (FI_THREAD_SAFE, FI_WAIT_UNSPEC, false);
    }));
    let (seen, stop, word) = (
        Mutex::new(HashSet::new()),
        AtomicBool::new(false),
        number(0),
    );
    let _region = b.expose(&word, KEY);
    let read = || {
        while !stop.load(Ordering::SeqCst) {
            for entry in b.cq.sread(-1).unwrap_or_default() {
                assert!(
                    seen.lock().unwrap().insert(entry.data),
                    "an entry came twice"
                );
            }
        }
    };
    thread::scope(|scope| {
        let readers: Vec<_> = (0..THREADS).map(|_| scope.spawn(read)).collect();
        for serial in 1..=COUNT {
            a.write(&word, KEY).data(serial).done();
            if serial % 5 == 0 {
                wait::until("a reader to wake", || {
                    seen.lock().unwrap().len() as u64 == serial
                });
            }
        }
        stop.store(true, Ordering::SeqCst);
        wait::away_until("the readers to end", || {
            b.cq.signal().unwrap();
            readers.iter().all(|reader| reader.is_finished())
        });
    });
}

fn each_model_allows_what_it_promises() {
    for threading in [
        FI_THREAD_SAFE,
        FI_THREAD_FID,
        FI_THREAD_ENDPOINT,
        FI_THREAD_COMPLETION,
        FI_THREAD_DOMAIN,
    ] {
        let setup = Setup {
            threading,
            ..Setup::default()
        };
        let shared = [Domain::open(&setup), Domain::open(&setup)];
        assert_eq!(shared[0].info().domain().threading, threading);
        // Each thread has its own endpoints and queues, and its own domains only where it must.
        let open = |shared: &Domain| match threading {
            FI_THREAD_DOMAIN => Node::open(&setup),
            _ => Node::open_in(shared, &setup),
        };
        thread::scope(|scope| {
            for thread in 0..THREADS {
                let (shared, open) = (&shared, &open);
                scope.spawn(move || {
                    let [a, b] = shared.each_ref().map(open);
                    a.meet(&b);
                    exchange(&a, &b, thread, 44);
                });
            }
        });
    }
}

/// Runs `calls` on a thread whose cancellation is pending. Were it to act, the process would abort.
fn while_cancelled(calls: impl FnOnce() + Send) {
    const ENABLED: i32 = 0;
    const DISABLED: i32 = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, previous: *mut i32) -> i32;
    }
    let doomed = || {
        let mut state = DISABLED;
        // SAFETY: cancellation is deferred, and is disabled again before the test's code can act on it.
        unsafe {
            libc::pthread_cancel(libc::pthread_self());
            calls();
            pthread_setcancelstate(DISABLED, &mut state);
        }
        assert_eq!(state, ENABLED, "the provider left cancellation disabled");
    };
    thread::scope(|scope| drop(scope.spawn(doomed)));
}

fn no_call_is_a_cancellation_point() {
    let mut setup = Setup::with(|setup| setup.threading = FI_THREAD_SAFE);
    (setup.cq.wait, setup.cq.pumped) = (FI_WAIT_FD, false);
    let (a, b) = pair_with(&setup);
    let sink = Buffer::new(8);
    while_cancelled(|| {
        let visitor = Node::open(&setup);
        visitor.meet(&a);
        let eq = Eq::open(&visitor.domain, 0, FI_WAIT_FD).unwrap();
        eq.notify(7).unwrap();
        assert_eq!(eq.sread(5), Ok(7));
        let counter = Counter::open(&a.domain, FI_CNTR_EVENTS_COMP, FI_WAIT_FD).unwrap();
        assert_eq!(counter.wait(1, 5), Err(FI_ETIMEDOUT));
        assert_eq!(b.cq.sread(5).err(), Some(FI_EAGAIN));
        b.cq.signal().unwrap();
        assert_eq!(b.cq.sread(-1).err(), Some(FI_EAGAIN));
        b.recv(&sink).post();
        a.send(&number(7)).inject().post();
        let entries = b.cq.sread(wait::DEADLINE_MS);
        assert_eq!(entries.unwrap().len(), 1);
    });
    assert_eq!(sink.word(), 7);
}
