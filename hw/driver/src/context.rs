//! A context: the owner of doorbells and of all other objects.

use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use uet_regmap::admin::{
    Command, CreateContext, DestroyContext, DropTriggered, ExtendDoorbells, HOST_DOORBELLS,
    HoldJob, Reply, Synchronize,
};
use uet_regmap::ids::{ContextId, CounterId, Doorbell, JobId};
use uet_regmap::registers::{self, CONTEXT_LIMIT};
use uet_regmap::status::Status;

use crate::bus::{Bus, DmaMemory, Mapping, Notice};
use crate::device::{Device, lock};
use crate::error::{Error, Result};
use crate::object::Object;
use crate::tracker::Tracker;
use crate::{admin, barrier};

/// Reading a register stalls the CPU for a round trip on the bus, so few polls do.
const POLLS_PER_CHECK: u32 = 1024;

pub struct Context {
    id: ContextId,
    doorbells: Mapping,
    /// Only once those of the page are used up. `extending` is held while they are asked for.
    host_doorbells: OnceLock<DmaMemory>,
    extending: Mutex<()>,
    polls: AtomicU32,
    /// The registers are plain memory, so every poll reads them.
    may_vanish: bool,
    /// The [`Status`] that the context was seen to stop with.
    stopped: AtomicU16,
    /// Only on a bus that needs buffers unmapped, or whose device may vanish.
    tracker: Option<Tracker>,
    device: Arc<Device>,
}

impl Context {
    pub fn create(device: &Arc<Device>) -> Result<Arc<Self>> {
        let id = ContextId(
            device
                .call(ContextId::NONE, &CreateContext::default())?
                .handle,
        );
        if id.is_none() || id.0 > CONTEXT_LIMIT {
            return Err(Error::BadReply("a context ID that has no doorbell page"));
        }
        let doorbells = device.bus().map_doorbells(id).map_err(|cause| {
            // The failure to map is the one to report.
            let _ = device.call(id, &DestroyContext::default());
            Error::bus("map the doorbells")(cause)
        })?;
        let may_vanish = device.bus().may_vanish();
        Ok(Arc::new(Self {
            id,
            may_vanish,
            doorbells,
            host_doorbells: OnceLock::new(),
            extending: Mutex::new(()),
            polls: AtomicU32::new(0),
            stopped: AtomicU16::new(Status::OK.0),
            tracker: (may_vanish || device.bus().needs_unmap()).then(Tracker::default),
            device: Arc::clone(device),
        }))
    }

    pub fn id(&self) -> ContextId {
        self.id
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// Call this on finding a completion queue empty or a counter unchanged, and look again.
    /// It lends the thread to the device, and fails soon after the context has stopped.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        self.bus().notify(Notice::Poll);
        if let Some(tracker) = &self.tracker {
            tracker.reap();
        }
        // Racing threads may lose a count, which is cheaper than a locked add.
        let polls = self.polls.load(Ordering::Relaxed).wrapping_add(1);
        self.polls.store(polls, Ordering::Relaxed);
        if self.may_vanish || polls.is_multiple_of(POLLS_PER_CHECK) {
            self.check()
        } else {
            self.check_cached()
        }
    }

    /// Fails with [`Error::Stopped`] if the context or the device has. It reads registers.
    pub fn check(&self) -> Result<()> {
        self.check_cached()?;
        let status = match self.device.check() {
            Ok(()) => self.status(),
            Err(_) => Status::DEVICE_FAILED,
        };
        if status != Status::OK {
            self.stopped.store(status.0, Ordering::Relaxed);
        }
        self.check_cached()
    }

    /// Call this after arming an interrupt, when the caller will sleep on it outside the driver.
    pub fn leave(&self) {
        self.bus().notify(Notice::Leaving);
    }

    /// Returns once the device has fetched the descriptors whose doorbells have rung, as far as
    /// it has room for them.
    pub fn synchronize(&self) -> Result<()> {
        self.call(&Synchronize::default()).map(drop)
    }

    /// Drops operations that wait for `counter` (any, if NONE): the one with that cookie and that
    /// name, or else all. A device of ABI 1.0 goes by the cookie alone.
    pub fn drop_triggered(&self, counter: CounterId, only: Option<(u64, u64)>) -> Result<()> {
        let cookie = only.map(|(cookie, _)| cookie);
        let command = |cookie: Option<u64>| DropTriggered {
            counter,
            all: cookie.is_none().into(),
            cookie: cookie.unwrap_or(0),
            name: only.map_or(0, |(_, name)| name),
        };
        if let Some(tracker) = &self.tracker {
            // One by one, since only the device knows which have started.
            for own_cookie in tracker.triggered(counter, cookie) {
                if self.call(&command(Some(own_cookie))).is_ok() {
                    tracker.forget(own_cookie);
                    if cookie.is_some() {
                        return Ok(());
                    }
                }
            }
        }
        self.call(&command(cookie)).map(drop)
    }

    #[inline]
    pub(crate) fn tracker(&self) -> Option<&Tracker> {
        self.tracker.as_ref()
    }

    #[inline]
    pub(crate) fn bus(&self) -> &dyn Bus {
        self.device.bus()
    }

    pub(crate) fn call(&self, command: &impl Command) -> Result<Reply> {
        self.device.call(self.id, command)
    }

    /// Runs a command that makes an object, and finds it doorbells if need be.
    pub(crate) fn call_to_create(&self, command: &impl Command) -> Result<Reply> {
        match self.call(command) {
            Err(error) if error.status() == Status::NO_DOORBELL => self.extend_doorbells()?,
            outcome => return outcome,
        }
        self.call(command)
    }

    fn extend_doorbells(&self) -> Result<()> {
        let _alone = lock(&self.extending);
        if self.host_doorbells.get().is_none() {
            let memory = self.device.allocate(HOST_DOORBELLS * size_of::<u32>())?;
            let address = memory.device_address;
            if let Err(error) = self.call(&ExtendDoorbells { address }) {
                self.dispose_after(&error, [memory]);
                return Err(error);
            }
            self.host_doorbells.get_or_init(|| memory);
        }
        Ok(())
    }

    /// A new object's doorbells, checked to exist.
    pub(crate) fn doorbells(&self, reply: &Reply) -> Result<[Doorbell; 2]> {
        let count = Doorbell::PER_PAGE + self.host_doorbells.get().map_or(0, |_| HOST_DOORBELLS);
        if (reply.doorbells.iter()).any(|doorbell| usize::from(doorbell.0) >= count) {
            return Err(Error::BadReply("a doorbell that the context does not have"));
        }
        Ok(reply.doorbells)
    }

    #[inline]
    pub(crate) fn check_cached(&self) -> Result<()> {
        match Status(self.stopped.load(Ordering::Relaxed)) {
            Status::OK => Ok(()),
            status => Err(Error::Stopped(status)),
        }
    }

    fn status(&self) -> Status {
        Status(
            self.device
                .registers()
                .read_at(registers::context_status(self.id)) as u16,
        )
    }

    /// Whether the device itself says that it no longer touches this context's memory.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.device.is_inherited()
            && (admin::check_running(self.device.registers()).is_err()
                || self.status() != Status::OK)
    }

    /// Frees memory that a failed command offered, unless the device may yet take it.
    pub(crate) fn dispose_after(&self, error: &Error, memory: impl IntoIterator<Item = DmaMemory>) {
        if let Error::Timeout { .. } = error {
            self.device.strand(memory);
        }
    }

    /// Stores `index` to a doorbell, after all earlier accesses to host memory.
    #[inline]
    pub(crate) fn ring(&self, doorbell: Doorbell, index: u32) {
        barrier::to_device();
        if doorbell.offset() + size_of::<u32>() <= self.doorbells.size() {
            self.doorbells.store(doorbell.offset(), index);
        } else {
            self.ring_in_host_memory(doorbell, index);
        }
    }

    #[cold]
    fn ring_in_host_memory(&self, doorbell: Doorbell, index: u32) {
        if let Some(memory) = self.host_doorbells.get() {
            (memory.mapping).store(doorbell.offset() - uet_regmap::PAGE_SIZE, index);
            let notice = self.id.0 << 16 | u32::from(doorbell.0);
            (self.device.registers()).write(registers::DOORBELL_NOTICE, notice);
        }
    }

    /// [`Self::ring`], and returns once the store has reached the device and all that the device
    /// wrote before that is visible. PCI posts writes, but a read passes none in either direction.
    pub(crate) fn ring_and_flush(&self, doorbell: Doorbell, index: u32) {
        self.ring(doorbell, index);
        barrier::full();
        self.status();
        barrier::from_device();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // If this fails, the reset that closes the device destroys the context.
        if self.call(&DestroyContext::default()).is_err() {
            self.device.strand(self.host_doorbells.take());
        }
    }
}

/// Lets a context give a job ID to endpoints and regions, which keep it after the hold is dropped.
pub struct JobHold(Object<JobId>);

impl JobHold {
    pub fn take(context: &Arc<Context>, job: JobId) -> Result<Self> {
        Ok(Self(
            Object::create(context, &HoldJob { job }, (), |_| job)?.0,
        ))
    }

    pub fn job(&self) -> JobId {
        self.0.id
    }
}
