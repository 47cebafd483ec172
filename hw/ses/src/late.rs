//! Copies to and from accelerators that the host has stopped waiting for.
//!
//! What depends on such a copy waits, and all else goes on. The PDC that asked for it is suspended,
//! and completions for accelerator memory are held back. Once every late copy has ended, those are
//! given, and the PDCs send again whatever could not be read.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use uet_pds::{Cause, Instant};

use crate::dispatch::Owner;
use crate::{HostAccess, Ses, TransferId};

/// Nothing announces that a late copy has ended, so the sublayer looks this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

/// The host's account of them. A late read fails at once. A late write succeeds at once, and lands
/// before any later copy is made.
#[derive(Default)]
pub struct LateCopies {
    begun: AtomicU32,
    ended: AtomicU32,
    has_lost_write: AtomicBool,
    are_forbidden: AtomicBool,
}

impl LateCopies {
    /// If not, the host must wait for the copy that it is making.
    pub fn are_allowed(&self) -> bool {
        !self.are_forbidden.load(Relaxed)
    }

    /// The copy that the host is making is late.
    pub fn begin(&self) {
        self.begun.fetch_add(1, Relaxed);
    }

    /// One has ended, on any thread.
    pub fn end(&self, is_lost_write: bool) {
        self.has_lost_write.fetch_or(is_lost_write, Relaxed);
        self.ended.fetch_add(1, Release);
    }

    /// It changes whenever a copy is late.
    #[inline]
    pub fn count(&self) -> u32 {
        self.begun.load(Relaxed)
    }

    /// Runs work that cannot be taken up again half-way.
    pub(crate) fn forbidding<T>(&self, work: impl FnOnce() -> T) -> T {
        self.are_forbidden.store(true, Relaxed);
        let result = work();
        self.are_forbidden.store(false, Relaxed);
        result
    }
}

/// How far the sublayer has dealt with them.
#[derive(Default)]
pub(crate) struct Lateness {
    pub copies: Arc<LateCopies>,
    settled: u32,
    next_look: Instant,
}

impl Lateness {
    /// Whether accelerator memory may lack bytes that were written to it.
    #[inline]
    pub fn holds(&self) -> bool {
        self.copies.count() != self.settled
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        match self.holds() {
            true => self.next_look,
            false => Instant::NEVER,
        }
    }
}

impl Ses {
    pub fn late_copies(&self) -> &Arc<LateCopies> {
        &self.objects.late.copies
    }

    /// Packets of the last [`Self::transmit`] were left out, since their memory was read too late.
    pub fn on_late_read(&mut self, transfer: TransferId) {
        let pdc = match transfer.0.into() {
            Owner::Op(key) => self.initiator.pdc_of(key),
            Owner::Reply(key) => self.responder.replies.pdc_of(key),
        };
        pdc.into_iter().for_each(|pdc| self.pds.suspend(pdc));
    }

    /// Goes on with what has waited, if every late copy has ended.
    #[cold]
    pub(crate) fn settle_late_copies(&mut self, now: Instant, host: &mut impl HostAccess) {
        let late = &mut self.objects.late;
        late.next_look = now + LOOK_INTERVAL;
        if late.copies.ended.load(Acquire) != late.copies.count() {
            return;
        }
        late.settled = late.copies.count();
        // Nothing says whose write was lost, so all fail that may have been.
        let has_lost_write = late.copies.has_lost_write.swap(false, Relaxed);
        (self.responder).on_copies_landed(&mut self.objects, has_lost_write);
        (self.initiator).on_copies_landed(&mut self.objects, has_lost_write);
        let (pds, mut upper) = self.split(now, host);
        for pdc in pds.suspended() {
            match has_lost_write {
                true => pds.fail(now, pdc, Cause::Reset, None, &mut upper),
                false => pds.resume(now, pdc),
            }
        }
    }
}
