//! A NIC that whichever thread is at hand runs.

use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, fence};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use uet_regmap::registers::{self, DeviceStatus, Register};
use uet_softnic::shared_memory::Window;
use uet_softnic::{EventFd, Nic, Turn, Watch, cancel};

use super::lock;
use crate::float;
use crate::threads::TimerSlack;

/// The standby thread takes over when the application has not polled for this long. The
/// transport's shortest blind resend waits several times as long.
const STANDBY_DELAY: Duration = Duration::from_millis(4);
/// How far that delay may be stretched or cut, so that it ends with the scheduler's tick. A timer
/// interrupt of its own would cost the application as much again.
const STANDBY_LEEWAY: Duration = Duration::from_micros(500);
/// A waiter does not see sockets that are opened while it sleeps, so it looks again this often.
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// How long an exiting thread tries for the lock, which it may hold itself if a signal handler exits.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(2);
/// After this many empty polls, every few polls yield, for hosts with more ranks than cores.
const POLLS_BEFORE_YIELD: u32 = 128;
const POLLS_PER_YIELD: u32 = 4;

/// What the lock guards.
pub(super) struct State {
    /// None once it has closed or panicked.
    nic: Option<Nic>,
    registers: Window,
    empty_polls: u32,
}

impl State {
    /// A panic is a bug in the device. It then stops as failed hardware would, and the process
    /// goes on.
    #[inline(always)]
    fn with_nic<T>(&mut self, work: impl FnOnce(&mut Nic) -> T) -> Option<T> {
        let nic = self.nic.as_mut()?;
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || {
                float::with_defaults(
                    #[inline(always)]
                    || work(nic),
                )
            },
        ));
        if result.is_err() {
            let nic = self.nic.take();
            self.write(registers::STATUS, DeviceStatus::FAILED.bits());
            let _ = catch_unwind(AssertUnwindSafe(|| drop(nic)));
        }
        result.ok()
    }

    fn read(&self, register: Register) -> u32 {
        self.registers.word(register.offset).load(Ordering::Acquire)
    }

    fn write(&self, register: Register, value: u32) {
        (self.registers.word(register.offset)).store(value, Ordering::Release);
    }

    /// Spares a driver its timeouts once the NIC has gone. A thread that only polls while the
    /// process exits is left to see an idle device.
    fn refuse_control(&self) {
        if self.read(registers::ADMIN_DOORBELL) != self.read(registers::ADMIN_DONE) {
            self.write(registers::STATUS, DeviceStatus::FAILED.bits());
        }
        self.write(registers::RESET_DONE, self.read(registers::RESET_REQUEST));
    }

    /// Gives peers what they are still owed, which takes two seconds at most, and drops the NIC.
    fn close(&mut self) {
        self.with_nic(Nic::finish);
        self.nic = None;
    }
}

pub(super) struct Driven {
    state: Mutex<State>,
    /// A doorbell rang while another thread held the lock.
    missed: AtomicBool,
    /// The application has polled since the standby thread last looked.
    polled: AtomicBool,
    /// The application is going to sleep elsewhere, so the standby thread need not wait.
    handed_over: AtomicBool,
    /// The standby thread sleeps with a deadline that a call into the NIC can outdate.
    parked: AtomicBool,
    /// Application threads that sleep on the sockets.
    waiters: AtomicU32,
    /// Transmit posts that may wait in their ring for a later call.
    slack: AtomicU32,
    /// A sender waits for a receive to be posted here.
    receives_are_urgent: AtomicBool,
    stopping: AtomicBool,
    /// The process is exiting, and the lock will never be free.
    abandoned: AtomicBool,
    wake: EventFd,
}

impl Driven {
    pub fn new(nic: Nic, registers: Window, wake: EventFd) -> Self {
        Self {
            state: Mutex::new(State {
                nic: Some(nic),
                registers,
                empty_polls: 0,
            }),
            missed: AtomicBool::new(false),
            polled: AtomicBool::new(false),
            handed_over: AtomicBool::new(false),
            parked: AtomicBool::new(false),
            waiters: AtomicU32::new(0),
            slack: AtomicU32::new(0),
            receives_are_urgent: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            wake,
        }
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Unlocks, and serves the doorbells that rang meanwhile.
    #[inline(always)]
    fn release(&self, state: MutexGuard<'_, State>) {
        if let Some(nic) = &state.nic {
            self.slack.store(nic.slack(), Ordering::Relaxed);
            self.receives_are_urgent
                .store(nic.receives_are_urgent(), Ordering::Relaxed);
        }
        drop(state);
        // Pairs with the fence of a poster that found the lock taken.
        fence(Ordering::SeqCst);
        if self.missed.load(Ordering::Relaxed) {
            self.serve_missed();
        }
    }

    #[cold]
    fn serve_missed(&self) {
        while self.missed.load(Ordering::Relaxed)
            && let Some(mut state) = self.try_lock()
        {
            self.missed.swap(false, Ordering::AcqRel);
            cancel::deferred(|| state.with_nic(|nic| nic.run(Turn::Control)));
            drop(state);
            fence(Ordering::SeqCst);
            self.rouse();
        }
    }

    /// Makes a parked standby thread look at the NIC again.
    #[inline]
    fn rouse(&self) {
        if self.parked.load(Ordering::Relaxed) && self.parked.swap(false, Ordering::Relaxed) {
            self.wake.signal();
        }
    }

    /// Whether the standby thread will find a doorbell that has just rung, should no call follow.
    #[inline]
    fn is_watched(&self) -> bool {
        // Pairs with the fence of a thread that is about to look at the rings and then sleep.
        fence(Ordering::SeqCst);
        !self.parked.load(Ordering::Relaxed) && self.waiters.load(Ordering::Relaxed) == 0
    }

    #[inline]
    pub fn post_transmit(&self) {
        match self.slack.load(Ordering::Relaxed) {
            slack if slack > 0 && self.is_watched() => {
                self.slack.store(slack - 1, Ordering::Relaxed)
            }
            // A post that is left in its ring could not wake a waiter with its completion.
            _ if self.waiters.load(Ordering::Relaxed) > 0 => {
                self.post(|nic| _ = nic.run(Turn::Transmit))
            }
            _ => self.post(Nic::post),
        }
    }

    /// A receive can wait in its ring, since the NIC looks there before it takes any packet.
    #[inline]
    pub fn post_receive(&self) {
        if self.receives_are_urgent.load(Ordering::Relaxed) || !self.is_watched() {
            self.post(|nic| _ = nic.run(Turn::Receive));
        }
    }

    #[inline(never)]
    fn post(&self, serve: impl FnOnce(&mut Nic)) {
        let state = self.try_lock().or_else(|| {
            self.missed.store(true, Ordering::Release);
            fence(Ordering::SeqCst);
            self.try_lock()
        });
        if let Some(mut state) = state {
            // A long send reads the sockets between bursts, so the standby thread is not needed.
            let read = state.with_nic(
                #[inline(always)]
                |nic| {
                    let reads = nic.batches_received();
                    serve(nic);
                    nic.batches_received() != reads
                },
            );
            if read == Some(true) {
                self.polled.store(true, Ordering::Relaxed);
            }
            self.release(state);
            self.rouse();
        }
    }

    #[inline(never)]
    pub fn poll(&self) {
        self.polled.store(true, Ordering::Relaxed);
        // The holder may be waiting for this very core.
        let Some(mut state) = self.try_lock() else {
            return std::thread::yield_now();
        };
        let worked = state.with_nic(
            #[inline(always)]
            |nic| {
                let worked = nic.poll();
                // A waiter counts itself before it takes the lock, and the standby thread is roused.
                if !worked && self.waiters.load(Ordering::Relaxed) == 0 {
                    nic.tune_sockets();
                }
                worked
            },
        ) == Some(true);
        state.empty_polls = if worked {
            0
        } else {
            state.empty_polls.wrapping_add(1)
        };
        let yields = state.empty_polls >= POLLS_BEFORE_YIELD
            && state.empty_polls.is_multiple_of(POLLS_PER_YIELD);
        self.release(state);
        self.rouse();
        if yields {
            std::thread::yield_now();
        }
    }

    /// Waits for the lock, and runs the NIC, which may serve any thread's admin commands.
    fn run<T>(&self, work: impl FnOnce(&mut Nic) -> T) -> Option<T> {
        let mut state = lock(&self.state);
        let result = cancel::deferred(|| state.with_nic(work));
        self.release(state);
        result
    }

    pub fn control(&self) {
        if self.abandoned.load(Ordering::Relaxed) {
            return;
        }
        if self.run(|nic| nic.run(Turn::Control)).is_none() {
            lock(&self.state).refuse_control();
        }
        self.rouse();
    }

    pub fn hand_over(&self) {
        self.run(|nic| nic.run(Turn::Idle));
        self.handed_over.store(true, Ordering::Release);
        self.wake.signal();
    }

    /// Sleeps on the NIC's sockets and deadline as well as on `event`.
    pub fn wait(&self, event: impl AsRawFd, timeout: Option<Duration>) {
        let mut watch = Watch::default();
        watch.add(event.as_raw_fd());
        watch.limit(timeout.map_or(LONGEST_WAIT, |timeout| timeout.min(LONGEST_WAIT)));
        self.waiters.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.polled.store(true, Ordering::Relaxed);
        self.run(|nic| {
            nic.run(Turn::Idle);
            nic.watch(&mut watch);
        });
        watch.sleep();
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        self.polled.store(true, Ordering::Relaxed);
        self.run(|nic| nic.run(Turn::Poll));
        self.rouse();
    }

    /// The standby thread: it watches an application that polls, and stands in for one that does not.
    pub fn stand_by(&self) {
        let mut watch = Watch::default();
        let mut slack = TimerSlack::default();
        let mut serving = false;
        while !self.stopping.load(Ordering::Acquire) {
            watch.clear();
            let wake = watch.add(self.wake.as_fd().as_raw_fd());
            if serving {
                slack.set(Duration::ZERO);
                self.serve(&mut watch);
            } else {
                slack.set(2 * STANDBY_LEEWAY);
                watch.limit(STANDBY_DELAY - STANDBY_LEEWAY);
            }
            watch.sleep();
            self.parked.store(false, Ordering::Relaxed);
            let woken = watch.is_ready(wake);
            if woken {
                self.wake.clear();
            }
            let polled = self.polled.swap(false, Ordering::Relaxed);
            // A call that woke the thread may be followed by more, so it gets the full delay too.
            serving = self.handed_over.swap(false, Ordering::Acquire) || !(polled || woken);
        }
    }

    fn serve(&self, watch: &mut Watch) {
        self.run(|nic| {
            self.parked.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            nic.run(Turn::Idle);
            if self.waiters.load(Ordering::Relaxed) == 0 {
                nic.watch(watch);
            } else {
                nic.watch_deadline(watch);
            }
        });
    }

    pub fn stop_standby(&self) {
        self.stopping.store(true, Ordering::Release);
        self.wake.signal();
    }

    pub fn close(&self) {
        if !self.abandoned.load(Ordering::Relaxed) {
            lock(&self.state).close();
        }
    }

    pub fn close_at_exit(&self) {
        let start = Instant::now();
        while start.elapsed() < PATIENCE_AT_EXIT {
            match self.try_lock() {
                Some(mut state) => return state.close(),
                None => std::thread::yield_now(),
            }
        }
        self.abandoned.store(true, Ordering::Relaxed);
    }
}
