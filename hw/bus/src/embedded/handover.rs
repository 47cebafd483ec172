//! The lock that application threads and the standby thread pass a NIC through.
//!
//! A thread that has rung a doorbell never waits. It serves the doorbell itself, leaves that to the
//! lock's holder, or leaves it to the standby thread. `tests/handover.rs` checks, in every
//! interleaving, that one of them does.

use std::sync::{PoisonError, TryLockError};

use super::sync::{AtomicBool, Mutex, MutexGuard, Ordering, fence};

/// What the lock guards.
pub trait Doorbells {
    /// Serves all that have rung, for a thread that found the lock taken.
    fn serve_missed(&mut self);

    /// Whether the standby thread will soon serve them, should no call follow.
    fn are_watched(&self) -> bool;
}

pub struct Handover<D> {
    device: Mutex<D>,
    /// A doorbell rang while another thread held the lock.
    missed: AtomicBool,
    /// [`Doorbells::are_watched`], for threads without the lock.
    watched: AtomicBool,
}

impl<D: Doorbells> Handover<D> {
    pub fn new(device: D) -> Self {
        Self {
            device: Mutex::new(device),
            missed: AtomicBool::new(false),
            watched: AtomicBool::new(false),
        }
    }

    /// Whether a doorbell that has just rung may be left to the standby thread.
    #[inline]
    pub fn is_watched(&self) -> bool {
        // Pairs with the fence of a thread that is about to serve the doorbells and then sleep.
        fence(Ordering::SeqCst);
        self.watched.load(Ordering::Relaxed)
    }

    /// Runs `work` for a doorbell that has just rung, or else has the lock's holder serve it.
    #[inline]
    pub fn post(&self, work: impl FnOnce(&mut D)) {
        let device = self.try_lock().or_else(|| {
            self.missed.swap(true, Ordering::AcqRel);
            fence(Ordering::SeqCst);
            self.try_lock()
        });
        if let Some(device) = device {
            self.run(device, work);
        }
    }

    /// Runs `work`, unless the lock is taken.
    #[inline]
    pub fn try_call<T>(&self, work: impl FnOnce(&mut D) -> T) -> Option<T> {
        Some(self.run(self.try_lock()?, work))
    }

    /// Waits for the lock, and runs `work`.
    pub fn call<T>(&self, work: impl FnOnce(&mut D) -> T) -> T {
        let device = self.device.lock().unwrap_or_else(PoisonError::into_inner);
        self.run(device, work)
    }

    /// As [`Self::call`], for `work` after which the doorbells may not be watched. If they are not,
    /// it must have served them.
    pub fn call_before_sleep(&self, work: impl FnOnce(&mut D)) {
        self.call(|device| {
            self.watched.store(false, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            work(device);
        });
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, D>> {
        match self.device.try_lock() {
            Ok(device) => Some(device),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    fn run<T>(&self, mut device: MutexGuard<'_, D>, work: impl FnOnce(&mut D) -> T) -> T {
        let result = work(&mut device);
        if self.unlock(device) {
            self.serve_missed();
        }
        result
    }

    /// Says whether a doorbell has been missed.
    #[inline]
    fn unlock(&self, device: MutexGuard<'_, D>) -> bool {
        self.watched.store(device.are_watched(), Ordering::Relaxed);
        drop(device);
        // Pairs with the fence of a poster that found the lock taken.
        fence(Ordering::SeqCst);
        self.missed.load(Ordering::Relaxed)
    }

    #[cold]
    fn serve_missed(&self) {
        while let Some(mut device) = self.try_lock() {
            self.missed.swap(false, Ordering::AcqRel);
            device.serve_missed();
            if !self.unlock(device) {
                return;
            }
        }
    }
}
