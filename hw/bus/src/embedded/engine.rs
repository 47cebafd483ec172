//! Runs a NIC on whichever thread is at hand.

use std::io;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use uet_link::Instant;
use uet_regmap::registers::{self, DeviceStatus, Register};
use uet_softnic::{DoorbellBudget, Nic, ProgressReason};
use uet_sys::shared_memory::Window;
use uet_sys::{TimerFd, Watch, cancel};

use super::busy_poll::BusyPoll;
use super::handover::{Doorbells, Handover};
use super::standby::StandbyTimer;
use crate::float;

/// After this many empty polls, or on a crowded core, every few polls yield.
const POLLS_BEFORE_YIELD: u32 = 128;
const POLLS_PER_YIELD: u32 = 4;

pub(super) fn now() -> Instant {
    Instant(uet_sys::monotonic_nanos())
}

/// What the lock's last holder knew, for threads that would rather not take it.
#[derive(Default)]
struct Hints {
    doorbell_budget: AtomicU32,
    receives_are_urgent: AtomicBool,
    calls_are_steady: AtomicBool,
}

/// What the lock guards.
struct State {
    /// None once it has closed or panicked.
    nic: Option<Nic>,
    registers: Window,
    standby: StandbyTimer,
    hints: Arc<Hints>,
    /// Application threads that sleep on the link.
    waiters: u32,
    /// The NIC has not changed since one of them fell asleep, so it will wake for any packet.
    waiter_has_link: bool,
    empty_polls: u32,
    busy_poll: BusyPoll,
}

impl State {
    /// A panic is a bug in the device. It then stops as failed hardware would, and the process
    /// goes on.
    #[inline]
    fn with_nic<T>(&mut self, work: impl FnOnce(&mut Nic, &mut StandbyTimer) -> T) -> Option<T> {
        let (nic, standby) = (self.nic.as_mut()?, &mut self.standby);
        let result = catch_unwind(AssertUnwindSafe(|| {
            float::with_defaults(|| work(nic, standby))
        }));
        if result.is_err() {
            let nic = self.nic.take();
            self.write(registers::STATUS, DeviceStatus::FAILED.bits());
            let _ = catch_unwind(AssertUnwindSafe(|| drop(nic)));
        }
        result.ok()
    }

    /// Runs the NIC for the application, and says whether there was work.
    #[inline]
    fn progress(&mut self, reason: ProgressReason) -> bool {
        let worked = self
            .with_nic(|nic, standby| nic.progress_with_heartbeat(reason, |now| standby.renew(now)))
            == Some(true);
        let Some(nic) = &self.nic else {
            return false;
        };
        let changed = worked || reason != ProgressReason::Poll;
        self.waiter_has_link &= !changed;
        self.standby.on_call(nic.last_step(), changed);
        let hints = &self.hints;
        (hints.doorbell_budget).store(nic.doorbell_budget().0, Ordering::Relaxed);
        (hints.receives_are_urgent).store(nic.receives_are_urgent(), Ordering::Relaxed);
        (hints.calls_are_steady).store(self.standby.calls_are_steady(), Ordering::Relaxed);
        worked
    }

    /// [`Self::progress`], where that may make system calls that are cancellation points.
    #[inline(never)]
    fn progress_uncancelled(&mut self, reason: ProgressReason) {
        cancel::deferred(|| self.progress(reason));
    }

    /// Runs the NIC on the standby thread, and says in `watch` what that is to wake for.
    fn take_over(&mut self, watch: &mut Watch) {
        self.standby.clear();
        (self.hints.calls_are_steady).store(false, Ordering::Relaxed);
        self.waiter_has_link &=
            self.with_nic(|nic, _| nic.progress(ProgressReason::Idle)) == Some(false);
        match self.waiter_has_link {
            true => _ = self.with_nic(|nic, _| nic.watch_deadline(watch)),
            false => self.watch_link(watch, self.standby.application_is_away(now())),
        }
        self.with_nic(|nic, standby| standby.on_standby_ran(now() - nic.last_step().start));
    }

    /// Makes `watch` wake for the NIC's packets and timers.
    fn watch_link(&mut self, watch: &mut Watch, may_poll: bool) {
        let link_bytes = self.with_nic(|nic, _| {
            nic.prepare_to_sleep(watch);
            nic.link_bytes()
        });
        let is_busy = link_bytes.is_some_and(|bytes| self.busy_poll.goes_on(now(), bytes));
        if is_busy && may_poll && !self.standby.is_crowded() {
            watch.limit(Duration::ZERO);
        }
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
        self.with_nic(|nic, _| nic.close());
        self.nic = None;
    }
}

impl Doorbells for State {
    fn serve_missed(&mut self) {
        self.progress_uncancelled(ProgressReason::Control);
    }

    /// A post that is left in its ring could not wake a waiter with its completion.
    #[inline]
    fn are_watched(&self) -> bool {
        self.standby.is_set() && self.waiters == 0
    }
}

pub(super) struct ProgressEngine {
    state: Handover<State>,
    hints: Arc<Hints>,
    timers: Arc<[TimerFd; 2]>,
    atomics_lock: Arc<Mutex<()>>,
    stopping: AtomicBool,
    /// The process is exiting, and the lock will never be free.
    abandoned: AtomicBool,
}

impl ProgressEngine {
    pub fn new(nic: Nic, registers: Window, atomics_lock: Arc<Mutex<()>>) -> io::Result<Self> {
        let timers = Arc::new([TimerFd::new()?, TimerFd::new()?]);
        let hints = Arc::<Hints>::default();
        Ok(Self {
            state: Handover::new(State {
                nic: Some(nic),
                registers,
                standby: StandbyTimer::new(timers.clone()),
                hints: hints.clone(),
                waiters: 0,
                waiter_has_link: false,
                empty_polls: 0,
                busy_poll: BusyPoll::default(),
            }),
            hints,
            timers,
            atomics_lock,
            stopping: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn post_transmit(&self, bytes: u64) {
        let budget = &self.hints.doorbell_budget;
        match DoorbellBudget(budget.load(Ordering::Relaxed)).spend(bytes) {
            Some(left) if self.state.is_watched() => budget.store(left.0, Ordering::Relaxed),
            _ => self.post(ProgressReason::Transmit),
        }
    }

    /// A receive can wait in its ring, since the NIC looks there before it takes any packet.
    #[inline]
    pub fn post_receive(&self) {
        if self.hints.receives_are_urgent.load(Ordering::Relaxed) || !self.state.is_watched() {
            self.post(ProgressReason::Receive);
        }
    }

    #[inline(never)]
    fn post(&self, reason: ProgressReason) {
        self.state.post(|state| _ = state.progress(reason));
    }

    #[inline(never)]
    pub fn poll(&self) {
        let yields = self.state.try_call(|state| {
            state.empty_polls = match state.progress(ProgressReason::Poll) {
                true => 0,
                false => state.empty_polls.wrapping_add(1),
            };
            (state.empty_polls >= POLLS_BEFORE_YIELD
                || state.empty_polls > 0 && state.standby.is_crowded())
                && state.empty_polls.is_multiple_of(POLLS_PER_YIELD)
        });
        // The lock's holder may be waiting for this very core.
        if yields != Some(false) {
            std::thread::yield_now();
        }
    }

    /// Serves any thread's admin commands.
    pub fn control(&self) {
        if !self.abandoned.load(Ordering::Relaxed) {
            self.state.call(|state| {
                state.progress_uncancelled(ProgressReason::Control);
                if state.nic.is_none() {
                    state.refuse_control();
                }
            });
        }
    }

    /// The application is going to sleep elsewhere, so the standby thread need not wait.
    pub fn hand_over(&self) {
        self.state.call(|state| {
            state.progress_uncancelled(ProgressReason::Idle);
            state.standby.expire(now());
        });
    }

    /// Sleeps on the NIC's link and deadline as well as on `event`.
    pub fn wait(
        &self,
        event: impl AsRawFd,
        timeout: Option<Duration>,
        mask: Option<&libc::sigset_t>,
    ) -> bool {
        let mut watch = Watch::default();
        watch.add(event.as_raw_fd());
        timeout.inspect(|&timeout| watch.limit(timeout));
        self.state.call_before_sleep(|state| {
            state.progress_uncancelled(ProgressReason::Idle);
            state.watch_link(&mut watch, true);
            (state.waiters, state.waiter_has_link) = (state.waiters + 1, true);
        });
        let signalled = watch.sleep_with_mask(mask);
        self.state.call(|state| {
            state.waiters -= 1;
            state.standby.on_wake(now());
            state.progress_uncancelled(ProgressReason::Poll);
            // The standby thread may have left the link to this one.
            state.waiter_has_link = false;
            state.standby.ensure_set(now());
        });
        signalled
    }

    /// The standby thread.
    pub fn stand_by(&self) {
        let (mut watch, mut has_expired) = (Watch::default(), false);
        loop {
            watch.clear();
            let timers = self
                .timers
                .each_ref()
                .map(|timer| watch.add(timer.as_raw_fd()));
            if has_expired || !self.hints.calls_are_steady.load(Ordering::Relaxed) {
                self.state.call_before_sleep(|state| {
                    if !state.standby.can_rest(now()) {
                        state.take_over(&mut watch);
                    }
                });
            }
            // This follows the clearing of the timer, which could have undone the signal to stop.
            if self.stopping.load(Ordering::SeqCst) {
                return;
            }
            watch.sleep();
            has_expired = timers.iter().any(|&timer| watch.is_ready(timer));
        }
    }

    pub fn stop_standby(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.timers[0].set(Some(Duration::ZERO));
    }

    pub fn close(&self) {
        if !self.abandoned.load(Ordering::Relaxed) {
            self.state.call(State::close);
        }
    }

    /// Starts closing the NIC, and leaves the rest to the caller. None if it has closed already,
    /// or if the lock is not free before `deadline`.
    pub fn take_at_exit(&self, deadline: Instant) -> Option<Nic> {
        let take = |state: &mut State| {
            state.with_nic(|nic, _| nic.start_closing());
            state.nic.take()
        };
        loop {
            // A signal handler may be exiting from the middle of another NIC's atomic.
            let is_held = matches!(self.atomics_lock.try_lock(), Err(TryLockError::WouldBlock));
            if !is_held && let Some(nic) = self.state.try_call(take) {
                return nic;
            }
            if now() >= deadline {
                self.abandoned.store(true, Ordering::Relaxed);
                return None;
            }
            std::thread::yield_now();
        }
    }
}
