//! What the driver needs from the way that a device is attached.

use std::any::Any;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{ContextId, Vector};

/// Memory that the device reads or writes too.
pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
    _owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the mapping is plain shared memory, tied to no thread.
unsafe impl Send for Mapping {}
// SAFETY: it hands out only a raw pointer.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    /// `base` must be aligned to 4096 bytes, and `len` bytes from it must stay readable and
    /// writable until `owner` is dropped.
    pub unsafe fn new(base: NonNull<u8>, len: usize, owner: impl Any + Send + Sync) -> Self {
        Self {
            base,
            len,
            _owner: Box::new(owner),
        }
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub fn size(&self) -> usize {
        self.len
    }
}

/// Zeroed memory for a ring or a table.
pub struct DmaMemory {
    pub mapping: Mapping,
    pub device_address: u64,
}

/// An interrupt vector, given back on drop.
pub struct Interrupt {
    pub vector: Vector,
    /// A non-blocking eventfd that the interrupt makes readable.
    pub event: Box<dyn AsFd + Send + Sync>,
}

/// Copies to and from accelerator memory, for a device that runs on the CPU.
/// `instance` is that of the [`Segment`].
pub trait AcceleratorMemory: Send + Sync {
    fn read(&self, instance: u32, address: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&self, instance: u32, address: u64, from: &[u8]) -> io::Result<()>;
}

/// Why the driver calls [`Bus::notify`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It wrote a control register, or waits for an answer in one.
    Control,
    /// It rang a transmit doorbell, for operations with this many bytes in all.
    Transmit { bytes: u64 },
    /// It rang a receive doorbell.
    Receive,
    /// It looks for completions or counter changes and has found none, or a ring is full.
    Poll,
    /// It armed an interrupt, and its caller is about to sleep outside the provider.
    Leaving,
}

/// One way to reach one function of a device.
pub trait Bus: Send + Sync {
    /// Maps the register page.
    fn map_registers(&self) -> io::Result<Mapping>;

    /// Maps a context's doorbell page.
    fn map_doorbells(&self, context: ContextId) -> io::Result<Mapping>;

    /// Allocates memory that the device can reach until it is dropped.
    fn allocate(&self, len: usize) -> io::Result<DmaMemory>;

    /// Turns a segment of the process's addresses into one of device addresses.
    fn map(&self, buffer: Segment, _device_writes: bool) -> io::Result<Segment> {
        Ok(buffer)
    }

    /// Undoes [`Self::map`], once the device is done with the segment.
    fn unmap(&self, _mapped: Segment) {}

    /// Whether [`Self::map`] holds resources, so that every operation needs a completion.
    fn needs_unmap(&self) -> bool {
        false
    }

    /// Fails if the device would let peers do with this memory what its protection forbids.
    fn check_region(&self, _memory: &Segment, _device_writes: bool) -> io::Result<()> {
        Ok(())
    }

    /// Whether the device is a process, which can end at any time. The driver then keeps a list of
    /// operations, to fail each of them itself, and reads the status registers at every poll.
    fn may_vanish(&self) -> bool {
        false
    }

    /// Returns once the statistics registers count all that has happened.
    fn refresh_statistics(&self) {
        self.notify(Notice::Control);
    }

    /// Allocates an interrupt vector.
    fn interrupt(&self) -> io::Result<Interrupt>;

    /// Lends the calling thread to a device that has none of its own, or wakes one that sleeps.
    /// It does nothing on hardware.
    fn notify(&self, _notice: Notice) {}

    /// Sleeps until `event` is readable or `timeout` has passed. It may return early.
    /// The thread sleeps with the signal mask `mask`. Returns whether a handler ended the sleep.
    fn wait(
        &self,
        event: BorrowedFd<'_>,
        timeout: Option<Duration>,
        mask: Option<&libc::sigset_t>,
    ) -> bool;

    /// Tells a device with the ACCELERATOR_MEMORY capability how to reach that memory, before any
    /// segment names it. Only the first call that succeeds has an effect.
    fn set_accelerator_memory(&self, _memory: Arc<dyn AcceleratorMemory>) -> io::Result<()> {
        Ok(())
    }

    /// Waits for any copy of accelerator memory that the device has asked for and given up on.
    fn finish_accelerator_copies(&self) {}
}
