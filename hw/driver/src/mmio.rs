//! Loads and stores that a device sees: registers, doorbells and words of shared memory.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use uet_regmap::registers::{self, Register};
use uet_regmap::statistics::{self, Statistics};
use uet_regmap::{ABI_MAJOR, IDENTITY};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::barrier;
use crate::bus::{Bus, Mapping, Notice};
use crate::error::{Error, Result};

/// A wait spins this long, which covers a device that answers promptly.
const SPIN: Duration = Duration::from_micros(20);
/// It yields until this much time has passed, and then sleeps.
const YIELD: Duration = Duration::from_millis(2);
const SLEEP: Duration = Duration::from_micros(200);

impl Mapping {
    /// Points at a `T`. Offsets come from the ABI or have been checked, so a bad one is a bug.
    #[inline]
    pub(crate) fn at<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.size() && offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the offset lies inside the mapping.
        unsafe { self.base().add(offset).cast() }
    }

    /// Reads what the device may have written; an integer takes one load.
    #[inline]
    pub(crate) fn load<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the pointer is in bounds and aligned, and any bytes are a valid `T`.
        unsafe { self.at::<T>(offset).read_volatile() }
    }

    /// Writes for the device to read; an integer takes one store.
    #[inline]
    pub(crate) fn store<T: IntoBytes>(&self, offset: usize, value: T) {
        // SAFETY: the pointer is in bounds and aligned.
        unsafe { self.at::<T>(offset).write_volatile(value) }
    }
}

/// The register page of a function.
pub struct RegisterPage(Mapping);

impl RegisterPage {
    pub fn new(page: Mapping) -> Self {
        Self(page)
    }

    pub fn read(&self, register: Register) -> u32 {
        self.read_at(register.offset)
    }

    /// Reads the register at `offset`, which must lie in the page.
    pub fn read_at(&self, offset: usize) -> u32 {
        self.0.load(offset)
    }

    /// Writes a register, after all earlier writes to host memory.
    pub fn write(&self, register: Register, value: u32) {
        barrier::to_device();
        self.0.store(register.offset, value);
    }

    /// Checks that a UET device with our ABI answers, and returns its version.
    pub fn identify(&self) -> Result<(u16, u16)> {
        match self.read(registers::IDENTITY) {
            IDENTITY => {}
            u32::MAX => return Err(Error::AllOnes),
            identity => return Err(Error::Foreign { identity }),
        }
        let version = self.read(registers::ABI_VERSION);
        match ((version >> 16) as u16, version as u16) {
            (ABI_MAJOR, minor) => Ok((ABI_MAJOR, minor)),
            (major, minor) => Err(Error::AbiVersion { major, minor }),
        }
    }

    /// Whether the device says that it has stopped for good.
    pub fn has_failed(&self) -> bool {
        registers::DeviceStatus(self.read(registers::STATUS))
            .contains(registers::DeviceStatus::FAILED)
    }

    /// The device's event counts.
    pub fn statistics(&self) -> Statistics {
        let mut counts = Statistics::new_zeroed();
        let words = counts.as_mut_bytes().chunks_exact_mut(size_of::<u64>());
        for (word, offset) in words.zip((statistics::BASE..).step_by(size_of::<u64>())) {
            word.copy_from_slice(&self.0.load::<u64>(offset).to_ne_bytes());
        }
        counts
    }
}

/// A register page together with the bus, which a wait for an answer needs.
pub struct Registers {
    page: RegisterPage,
    bus: Arc<dyn Bus>,
}

impl Registers {
    /// Maps the page, and neither checks nor resets the device.
    pub fn map(bus: Arc<dyn Bus>) -> Result<Self> {
        let page = bus
            .map_registers()
            .map_err(Error::bus("map the registers"))?;
        Ok(Self {
            page: RegisterPage(page),
            bus,
        })
    }

    pub fn bus(&self) -> &dyn Bus {
        &*self.bus
    }

    /// Waits until `register` reads `expected`, or `abandon` gives a reason to stop.
    pub(crate) fn wait_for(
        &self,
        register: Register,
        expected: u32,
        timeout: Duration,
        abandon: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut waited = Duration::ZERO;
        loop {
            // The clock is read before the register, so time spent descheduled is no timeout.
            self.bus.notify(Notice::Control);
            let actual = self.read(register);
            if actual == u32::MAX {
                self.identify()?;
            }
            if actual == expected {
                barrier::from_device();
                return Ok(());
            }
            abandon()?;
            if waited >= timeout {
                let (register, after) = (register.name, timeout);
                return Err(Error::Timeout {
                    register,
                    expected,
                    actual,
                    after,
                });
            }
            if waited < SPIN {
                hint::spin_loop();
            } else if waited < YIELD {
                thread::yield_now();
            } else {
                thread::sleep(SLEEP);
            }
            waited = start.elapsed();
        }
    }
}

impl Deref for Registers {
    type Target = RegisterPage;

    fn deref(&self) -> &RegisterPage {
        &self.page
    }
}
