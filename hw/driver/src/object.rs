//! What every object of a context has in common: a handle that is destroyed exactly once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use uet_regmap::admin::{self, Command, Reply};
use uet_regmap::ids::{AvId, CounterId, CqId, EndpointId, ExportId, ImportId, JobId, RegionId};
use uet_regmap::status::Status;

use crate::bus::DmaMemory;
use crate::context::Context;
use crate::error::{Error, Result};

/// A handle, and the command that gives it back.
pub(crate) trait Handle: Copy {
    fn destroy(self) -> impl Command;
}

macro_rules! handles {
    ($($id:ty => $command:ident.$field:ident,)+) => {$(
        impl Handle for $id {
            fn destroy(self) -> impl Command {
                admin::$command { $field: self }
            }
        }
    )+};
}

handles! {
    AvId => DestroyAv.av,
    CounterId => DestroyCounter.counter,
    CqId => DestroyCq.cq,
    EndpointId => DestroyEndpoint.endpoint,
    ExportId => RevokeMemory.exported,
    ImportId => ReleaseMemory.import,
    JobId => ReleaseJob.job,
    RegionId => DestroyRegion.region,
}

/// Host memory that the device uses for as long as an object lives.
pub(crate) trait Backing: Sized {
    fn into_memory(self) -> impl IntoIterator<Item = DmaMemory>;
}

impl Backing for () {
    fn into_memory(self) -> impl IntoIterator<Item = DmaMemory> {
        None
    }
}

impl<const N: usize> Backing for [DmaMemory; N] {
    fn into_memory(self) -> impl IntoIterator<Item = DmaMemory> {
        self
    }
}

pub(crate) struct Object<H: Handle, B: Backing = ()> {
    pub context: Arc<Context>,
    pub id: H,
    closed: AtomicBool,
    backing: std::mem::ManuallyDrop<B>,
}

impl<H: Handle, B: Backing> Object<H, B> {
    /// Runs a command that makes an object, whose handle `id` picks from the reply.
    pub fn create(
        context: &Arc<Context>,
        command: &impl Command,
        backing: B,
        id: impl FnOnce(u32) -> H,
    ) -> Result<(Self, Reply)> {
        match context.call_to_create(command) {
            Ok(reply) => {
                let object = Self {
                    context: Arc::clone(context),
                    id: id(reply.handle),
                    closed: AtomicBool::new(false),
                    backing: std::mem::ManuallyDrop::new(backing),
                };
                Ok((object, reply))
            }
            Err(error) => {
                context.dispose_after(&error, backing.into_memory());
                Err(error)
            }
        }
    }

    #[inline]
    pub fn backing(&self) -> &B {
        &self.backing
    }

    /// The device reuses handles and doorbells, so a closed object must not name its own.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(Error::Invalid("the object has been closed"));
        }
        Ok(())
    }

    /// Runs a command that names this object.
    pub fn call(&self, command: &impl Command) -> Result<Reply> {
        self.check_open()?;
        self.context.call(command)
    }

    /// Destroys the object. After a failure it is still open.
    pub fn close(&self) -> Result<()> {
        if self.closed.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        match self.context.call(&self.id.destroy()) {
            Ok(_) => Ok(()),
            // A stopped context touches no memory, which is all that closing promises.
            Err(error) if error.status() != Status::BUSY && self.context.is_quiet() => Ok(()),
            Err(error) => {
                self.closed.store(false, Ordering::Release);
                Err(error)
            }
        }
    }
}

impl<H: Handle, B: Backing> Drop for Object<H, B> {
    fn drop(&mut self) {
        let closed = self.close().is_ok();
        // SAFETY: the field is not used again.
        let backing = unsafe { std::mem::ManuallyDrop::take(&mut self.backing) };
        if !closed {
            self.context.device().strand(backing.into_memory());
        }
    }
}
