//! A loom model of the hand-over between application threads and the standby thread: however they
//! interleave, no doorbell is left with nobody to serve it.

#[path = "../src/embedded/handover.rs"]
mod handover;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, Ordering, fence};
    pub use loom::sync::{Mutex, MutexGuard};
}

use handover::{Doorbells, Handover};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32, Ordering};
use loom::thread;

struct Model {
    doorbells: Arc<[AtomicU32; 2]>,
    served: [u32; 2],
    timer_is_set: bool,
    waiters: u32,
}

impl Model {
    fn serve(&mut self) {
        self.served = [0, 1].map(|ring| self.doorbells[ring].load(Ordering::Acquire));
    }

    fn serve_for_application(&mut self) {
        self.serve();
        self.timer_is_set = true;
    }
}

impl Doorbells for Model {
    fn serve_missed(&mut self) {
        self.serve_for_application();
    }

    fn are_watched(&self) -> bool {
        self.timer_is_set && self.waiters == 0
    }
}

#[derive(Clone, Copy)]
enum Actor {
    /// Rings a doorbell, which it may leave to the standby thread.
    LazyPoster(usize),
    /// Rings a doorbell, which must be served at once.
    Poster(usize),
    Poller,
    Waiter,
    Standby,
}

impl Actor {
    fn act(self, lock: &Handover<Model>, doorbells: &[AtomicU32; 2]) {
        match self {
            Self::LazyPoster(ring) | Self::Poster(ring) => {
                doorbells[ring].store(1, Ordering::Release);
                if matches!(self, Self::Poster(_)) || !lock.is_watched() {
                    lock.post(Model::serve_for_application);
                }
            }
            Self::Poller => _ = lock.try_call(Model::serve_for_application),
            Self::Waiter => lock.call_before_sleep(|model| {
                model.serve_for_application();
                model.waiters += 1;
            }),
            Self::Standby => lock.call_before_sleep(|model| {
                model.timer_is_set = false;
                model.serve();
            }),
        }
    }
}

/// Runs the actors at once, from a state in which the doorbells are watched.
fn check(actors: &'static [Actor]) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let doorbells = Arc::new([0, 0].map(AtomicU32::new));
        let lock = Arc::new(Handover::new(Model {
            doorbells: doorbells.clone(),
            served: [0; 2],
            timer_is_set: false,
            waiters: 0,
        }));
        lock.call(Model::serve_for_application);
        let start = |&actor: &Actor| {
            let (lock, doorbells) = (lock.clone(), doorbells.clone());
            thread::spawn(move || actor.act(&lock, &doorbells))
        };
        let threads: Vec<_> = actors.iter().map(start).collect();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        let (served, is_watched) = lock.call(|model| (model.served, model.are_watched()));
        for actor in actors {
            match *actor {
                Actor::Poster(ring) => assert_eq!(served[ring], 1),
                Actor::LazyPoster(ring) => assert!(served[ring] == 1 || is_watched),
                _ => {}
            }
        }
    });
}

#[test]
fn a_post_is_served_whoever_holds_the_lock() {
    check(&[Actor::Poster(0), Actor::Poller]);
    check(&[Actor::Poster(0), Actor::Standby]);
    check(&[Actor::Poster(0), Actor::Poster(1), Actor::Poller]);
}

#[test]
fn a_post_is_not_left_to_a_thread_that_falls_asleep() {
    check(&[Actor::LazyPoster(0), Actor::Standby]);
    check(&[Actor::LazyPoster(0), Actor::Waiter]);
    check(&[Actor::LazyPoster(0), Actor::Standby, Actor::Poller]);
}
