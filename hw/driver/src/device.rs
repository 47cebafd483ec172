//! One function of a device: bring-up, what it offers, and shutdown.

use std::mem::{self, ManuallyDrop};
use std::net::{IpAddr, Ipv6Addr};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use uet_regmap::admin::{Command, Reply};
use uet_regmap::ids::{ContextId, JobId};
use uet_regmap::registers::{self, Capabilities, DeviceStatus};
use uet_regmap::statistics::Statistics;
use uet_regmap::status::Status;

use crate::admin::{self, AdminQueue};
use crate::bus::{Bus, DmaMemory};
use crate::error::{Error, Result};
use crate::mmio::Registers;

/// A software device can be descheduled for long on a loaded host.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Closing does not wait the whole timeout for a device that is stuck.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The most objects of each kind.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub contexts: u32,
    pub endpoints: u32,
    pub cqs: u32,
    pub counters: u32,
    pub regions: u32,
    pub jobs: u32,
}

/// The state of the link.
#[derive(Clone, Copy, Debug)]
pub struct LinkStatus {
    pub up: bool,
    pub ip: IpAddr,
    pub mtu: u32,
    /// Mb/s, or 0 if unknown.
    pub speed: u32,
    /// The largest packet payload, and the largest datagram.
    pub payload: u32,
}

/// A function that has been reset and serves its admin queue.
pub struct Device {
    admin: ManuallyDrop<Mutex<AdminQueue>>,
    /// Memory of objects that could not be destroyed: the device may use it until it is reset.
    stranded: Mutex<Vec<DmaMemory>>,
    registers: Registers,
    timeout: Duration,
    /// A command went unanswered, so the driver no longer knows the device's state.
    lost: AtomicBool,
    owner: u32,
}

impl Device {
    /// Checks the function's identity and resets it.
    pub fn open(bus: Arc<dyn Bus>) -> Result<Arc<Self>> {
        Self::open_with_timeout(bus, DEFAULT_TIMEOUT)
    }

    /// Like [`Self::open`], with `timeout` for the reset and for each admin command.
    pub fn open_with_timeout(bus: Arc<dyn Bus>, timeout: Duration) -> Result<Arc<Self>> {
        let registers = Registers::map(bus)?;
        registers.identify()?;
        let queue = AdminQueue::allocate(&registers)?;
        let address = queue.address();
        let device = Self {
            admin: ManuallyDrop::new(Mutex::new(queue)),
            stranded: Mutex::default(),
            registers,
            timeout,
            lost: AtomicBool::new(false),
            owner: process::id(),
        };
        admin::reset(&device.registers, address, timeout)?;
        device.check()?;
        Ok(Arc::new(device))
    }

    pub fn bus(&self) -> &dyn Bus {
        self.registers.bus()
    }

    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities(self.registers.read(registers::CAPABILITIES))
    }

    pub fn limits(&self) -> Limits {
        let read = |register| self.registers.read(register);
        Limits {
            contexts: read(registers::MAX_CONTEXTS),
            endpoints: read(registers::MAX_ENDPOINTS),
            cqs: read(registers::MAX_CQS),
            counters: read(registers::MAX_COUNTERS),
            regions: read(registers::MAX_REGIONS),
            jobs: read(registers::MAX_JOBS),
        }
    }

    /// The job that this function holds without asking.
    pub fn default_job(&self) -> JobId {
        JobId(self.registers.read(registers::DEFAULT_JOB))
    }

    pub fn link(&self) -> LinkStatus {
        use registers::{LINK_IP_0, LINK_IP_1, LINK_IP_2, LINK_IP_3};
        let read = |register| self.registers.read(register);
        let ip: [u8; 16] =
            zerocopy::transmute!([LINK_IP_0, LINK_IP_1, LINK_IP_2, LINK_IP_3].map(read));
        LinkStatus {
            up: DeviceStatus(read(registers::STATUS)).contains(DeviceStatus::LINK_UP),
            ip: Ipv6Addr::from(ip).to_canonical(),
            mtu: read(registers::LINK_MTU),
            speed: read(registers::LINK_SPEED),
            payload: read(registers::LINK_PAYLOAD),
        }
    }

    pub fn statistics(&self) -> Statistics {
        self.bus().refresh_statistics();
        self.registers.statistics()
    }

    /// Fails if the function has stopped or gone. It reads a register.
    pub fn check(&self) -> Result<()> {
        if self.lost.load(Ordering::Relaxed) {
            return Err(Error::Stopped(Status::DEVICE_FAILED));
        }
        admin::check_running(&self.registers)
    }

    /// Runs one admin command.
    pub(crate) fn call<C: Command>(&self, context: ContextId, command: &C) -> Result<Reply> {
        if self.is_inherited() {
            return Err(Error::Forked);
        }
        let mut queue = lock(&self.admin);
        self.check()?;
        let result = queue.call(&self.registers, self.timeout, context, command);
        if let Err(Error::Timeout { .. }) = result {
            self.lost.store(true, Ordering::Relaxed);
        }
        result
    }

    pub(crate) fn allocate(&self, len: usize) -> Result<DmaMemory> {
        self.bus()
            .allocate(len)
            .map_err(Error::bus("allocate memory for the device"))
    }

    /// Keeps `memory` until the device has been reset.
    pub(crate) fn strand(&self, memory: impl IntoIterator<Item = DmaMemory>) {
        if self.is_inherited() {
            memory.into_iter().for_each(mem::forget);
        } else {
            lock(&self.stranded).extend(memory);
        }
    }

    /// Whether this process is a child of the one that opened the device.
    pub(crate) fn is_inherited(&self) -> bool {
        self.owner != process::id()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let timeout = self.timeout.min(SHUTDOWN_TIMEOUT);
        let quiet = !self.is_inherited()
            && (admin::check_running(&self.registers).is_err()
                || admin::reset(&self.registers, 0, timeout).is_ok());
        if quiet {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.admin) };
        } else {
            // A leak is better than a device that writes to freed memory.
            mem::forget(mem::take(&mut self.stranded));
        }
    }
}

/// No lock of the driver guards a state that a panic could leave half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
