//! Waits that sleep, and event queues.

use std::thread;

use uet_api_tests::prelude::*;

use crate::cases::*;

tests! {
    every_wait_sleeps_until_its_timeout,
    a_blocking_read_wakes_for_each_entry.both_orders_and_loss(),
    a_blocking_read_wakes_for_an_error,
    a_signal_ends_a_blocking_read,
    a_counter_wait_wakes_at_its_threshold_or_an_error,
    a_queues_descriptor_loses_no_wake_up.both_orders_and_loss(),
    a_counters_descriptor_wakes_for_a_peers_write,
    an_event_queue_carries_events,
}

const ROUNDS: u64 = 300;

/// Its queue is read only when the test says so.
fn sleepy(wait: u32) -> Setup {
    let mut setup = Setup::with_caps(FI_RMA_EVENT);
    (setup.cq.wait, setup.cq.pumped, setup.threading) = (wait, false, FI_THREAD_SAFE);
    setup
}

/// Runs `wait` here, and `wake` in another thread once this one has had time to fall asleep.
fn woken_by<T>(wake: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(wait::SETTLE);
            wake();
        });
        bounded(wait::DEADLINE / 2, wait)
    })
}

fn every_wait_sleeps_until_its_timeout() {
    for wait_obj in [FI_WAIT_UNSPEC, FI_WAIT_FD] {
        let node = Node::open(&sleepy(wait_obj));
        let counter = Counter::open(&node.domain, FI_CNTR_EVENTS_COMP, wait_obj).unwrap();
        let eq = Eq::open(&node.domain, 0, wait_obj).unwrap();
        type Wait<'a> = &'a dyn Fn(i32) -> Option<i32>;
        let waits: [(Wait, i32); 3] = [
            (&|time| node.cq.sread(time).err(), FI_EAGAIN),
            (&|time| counter.wait(1, time).err(), FI_ETIMEDOUT),
            (&|time| eq.sread(time).err(), FI_EAGAIN),
        ];
        for (wait, error) in waits {
            assert_eq!(wait(0), Some(error));
            let (start, cpu_time) = (Instant::now(), usage::cpu_time());
            assert_eq!(wait(250), Some(error));
            assert!(start.elapsed() >= Duration::from_millis(250));
            assert!(
                usage::cpu_time() - cpu_time < Duration::from_millis(25),
                "it spun"
            );
        }
    }
    let node = Node::open(&sleepy(FI_WAIT_NONE));
    assert!(node.cq.wait_fd().is_err());
}

/// Plays ping-pong, and gets every entry from `next`.
fn rally(node: &Node, serves: bool, next: impl Fn() -> Vec<Completion>) {
    let mut random = random();
    for round in 1..=ROUNDS {
        let len = FEW_SIZES[usize::from(round % 10 == 0) + usize::from(round % 50 == 0)];
        let (source, sink) = (Buffer::patterned(len, round), Buffer::new(len));
        let finish = |ops: &[Op]| {
            let mut left: Vec<_> = ops.iter().map(|op| op.context).collect();
            while !left.is_empty() {
                for entry in bounded(wait::DEADLINE / 2, &next) {
                    left.remove(
                        left.iter()
                            .position(|context| *context == entry.context)
                            .unwrap(),
                    );
                }
            }
        };
        // Entries land at every stage of the other side's falling asleep.
        thread::sleep(Duration::from_micros(random.u64(..200)));
        if serves {
            finish(&[node.recv(&sink).post(), node.send(&source).post()]);
        } else {
            finish(&[node.recv(&sink).post()]);
            finish(&[node.send(&source).post()]);
        }
        sink.assert_pattern(round);
    }
}

fn a_blocking_read_wakes_for_each_entry() {
    let other = Process::spawn(|parent| {
        let node = Node::across(parent, &sleepy(FI_WAIT_FD));
        rally(&node, false, || node.cq.sread(-1).unwrap());
    });
    let node = Node::across(&other, &sleepy(FI_WAIT_UNSPEC));
    rally(&node, true, || {
        let entries = node.cq.sread_from(wait::DEADLINE_MS).unwrap();
        assert!(
            entries
                .iter()
                .all(|entry| entry.flags & FI_RECV == 0 || entry.source == node.peer())
        );
        entries
    });
    other.finish();
}

fn a_blocking_read_wakes_for_an_error() {
    let (a, b) = pair_with(&sleepy(FI_WAIT_UNSPEC));
    let receive = b.recv(&Buffer::new(1)).post();
    let result = woken_by(
        || _ = a.send(&number(1)).done(),
        || b.cq.sread(wait::DEADLINE_MS),
    );
    assert_eq!(result.err(), Some(FI_EAVAIL));
    receive.fails(FI_ETRUNC);
}

fn a_signal_ends_a_blocking_read() {
    for wait_obj in [FI_WAIT_UNSPEC, FI_WAIT_FD] {
        let (a, b) = pair_with(&sleepy(wait_obj));
        let result = woken_by(|| b.cq.signal().unwrap(), || b.cq.sread(-1));
        assert!(matches!(result, Err(FI_EAGAIN | FI_ECANCELED)));
        // One that comes first is not lost either, and each ends only one wait.
        b.cq.signal().unwrap();
        assert!(bounded(wait::DEADLINE / 2, || b.cq.sread(wait::DEADLINE_MS)).is_err());
        b.recv(&number(0)).post();
        let result = woken_by(
            || _ = a.send(&number(1)).done(),
            || b.cq.sread(wait::DEADLINE_MS),
        );
        assert_eq!(result.unwrap().len(), 1);
    }
}

fn a_counter_wait_wakes_at_its_threshold_or_an_error() {
    let setup = sleepy(FI_WAIT_NONE);
    let (a, b) = (Node::open(&setup), Node::new(&Domain::open(&setup), &setup));
    let (received, b) = (b.count(FI_RECV), b.enabled());
    a.meet(&b);
    let receives = [8, 8, 8, 1].map(|room| b.recv(&Buffer::new(room)).post());
    let send = |count| (0..count).for_each(|value| _ = a.send(&number(value)).done());
    assert_eq!(
        woken_by(|| send(3), || received.wait(3, wait::DEADLINE_MS)),
        Ok(())
    );
    assert_eq!((received.read(), received.wait(2, 0)), ((3, 0), Ok(())));
    assert_eq!(
        woken_by(|| send(1), || received.wait(4, wait::DEADLINE_MS)),
        Err(FI_EAVAIL)
    );
    assert_eq!(
        woken_by(|| received.add(7).unwrap(), || received.wait(10, -1)),
        Ok(())
    );
    assert_eq!(
        receives.map(|receive| receive.wait().err),
        [0, 0, 0, FI_ETRUNC]
    );
}

/// Sleeps in `poll` as an event loop does, until `attempt` has a value.
fn event_loop<T, U>(node: &Node, object: &Handle<U>, attempt: impl Fn() -> Option<T>) -> T {
    let fd = object.wait_fd().unwrap();
    for _ in 0..10_000 {
        match node.domain.try_wait(object) {
            Ok(()) => assert!(readable(fd, wait::DEADLINE_MS), "a wake-up was lost"),
            Err(error) => assert_eq!(error, FI_EAGAIN),
        }
        if let Some(value) = attempt() {
            return value;
        }
    }
    panic!("the descriptor stays readable with nothing to read");
}

fn a_queues_descriptor_loses_no_wake_up() {
    fn play(channel: &Channel, serves: bool) {
        let node = Node::across(channel, &sleepy(FI_WAIT_FD));
        rally(&node, serves, || {
            event_loop(&node, &node.cq, || node.cq.read(8).ok())
        });
        assert_eq!(node.domain.try_wait(&node.cq), Ok(()));
        assert!(!readable(node.cq.wait_fd().unwrap(), 20));
    }
    let other = Process::spawn(|parent| play(parent, false));
    play(&other, true);
    other.finish();
}

fn a_counters_descriptor_wakes_for_a_peers_write() {
    let (a, b) = pair_with(&sleepy(FI_WAIT_NONE));
    let writes = Counter::open(&b.domain, FI_CNTR_EVENTS_COMP, FI_WAIT_FD).unwrap();
    let target = Buffer::new(MIB);
    let region = b
        .domain
        .register(&target)
        .key(KEY)
        .counted_by(&writes, FI_REMOTE_WRITE);
    let _region = region.open_on(&b).unwrap();
    for count in 1..=3 {
        let write = || _ = a.write(&Buffer::patterned(MIB, count), KEY).done();
        woken_by(write, || {
            event_loop(&b, &writes, || (writes.read().0 == count).then_some(()))
        });
        target.assert_pattern(count);
    }
}

fn an_event_queue_carries_events() {
    let setup = sleepy(FI_WAIT_NONE);
    let node = Node::new(&Domain::open(&setup), &setup);
    let eq = Eq::open(&node.domain, 16, FI_WAIT_FD).unwrap();
    node.bind(&eq, 0).unwrap();
    node.enable().unwrap();
    assert_eq!(
        (eq.read(0), eq.read_error()),
        (Err(FI_EAGAIN), Err(FI_EAGAIN))
    );
    (1..=16).for_each(|data| eq.notify(data).unwrap());
    assert_eq!(node.domain.try_wait(&eq), Err(FI_EAGAIN));
    assert_eq!(eq.read(FI_PEEK), Ok(1));
    (1..=16).for_each(|data| assert_eq!(eq.read(0), Ok(data)));
    assert_eq!(
        woken_by(|| eq.notify(17).unwrap(), || eq.sread(wait::DEADLINE_MS)),
        Ok(17)
    );
    assert_eq!(
        woken_by(
            || eq.notify(18).unwrap(),
            || event_loop(&node, &eq, || eq.read(0).ok())
        ),
        18
    );
    assert_eq!(eq.close(), Err(FI_EBUSY));
}
