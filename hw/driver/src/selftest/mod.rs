//! Tests a function one mechanism at a time, each stage relying only on those before it.

mod dma;
mod loopback;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uet_regmap::admin::{ADMIN_SLOTS, Synchronize};
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{self, DeviceStatus};
use uet_tss::Keyring;

use self::loopback::Loopback;
use crate::bus::{Bus, Notice};
use crate::device::Device;
use crate::error::Error;
use crate::keys::InstalledKeys;
use crate::mmio::Registers;

/// What a stage found wrong.
#[derive(Debug)]
pub enum Fault {
    /// A register, a field in host memory or a byte of data had the wrong value.
    Mismatch {
        place: String,
        expected: String,
        actual: String,
    },
    Driver(Error),
}

/// How one stage ended.
pub struct Report<'a> {
    pub stage: &'static str,
    pub elapsed: Duration,
    pub fault: Option<&'a Fault>,
}

type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    fn mismatch(place: impl Into<String>, expected: impl ToString, actual: impl ToString) -> Self {
        Self::Mismatch {
            place: place.into(),
            expected: expected.to_string(),
            actual: actual.to_string(),
        }
    }

    fn register(name: &str, expected: u32, actual: u32) -> Self {
        Self::mismatch(
            format!("register {name}"),
            format!("{expected:#010x}"),
            format!("{actual:#010x}"),
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Timeout {
                register,
                expected,
                actual,
                ..
            } => Self::register(register, expected, actual),
            Error::Command { opcode, status } => Self::mismatch(
                format!("AdminSlot.status of {opcode:?}"),
                "OK",
                format!("{status:?} ({})", status.meaning()),
            ),
            other => Self::Driver(other),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch {
                place,
                expected,
                actual,
            } => write!(f, "{place}: expected {expected}, got {actual}"),
            Self::Driver(error) => error.fmt(f),
        }
    }
}

/// Runs the stages up to the first that fails, and returns that one's name. No wait is longer
/// than `timeout`. The function is reset, so nothing else may be using it. `keyring` is for one
/// that has TSS and takes its keys from its driver.
pub fn run(
    bus: &Arc<dyn Bus>,
    timeout: Duration,
    keyring: Option<&Keyring>,
    report: &mut dyn FnMut(Report),
) -> Result<(), &'static str> {
    let mut stages = Stages(report);
    stages.run("identity", || {
        Ok(Registers::map(Arc::clone(bus))?.identify()?)
    })?;
    let device = stages.run("reset", || reset(bus, timeout))?;
    stages.run("register access", || echo(device.registers(), timeout))?;
    stages.run("admin queue", || wrap_admin_queue(&device))?;
    stages.run("DMA from host", || dma::from_host(&device))?;
    stages.run("DMA to host", || dma::to_host(&device))?;
    if let Some(keyring) = keyring {
        stages.run("keys", || {
            Ok(InstalledKeys::default().replace(&device, keyring)?)
        })?;
    }
    let mut rig = stages.run("context", || Loopback::create(&device, timeout))?;
    stages.run("doorbell", || rig.doorbell())?;
    stages.run("interrupt", || rig.interrupt())?;
    stages.run("loopback send", || rig.send())?;
    stages.run("RMA", || rig.rma())?;
    stages.run("refused access", || rig.refusals())?;
    stages.run("teardown", || rig.close())?;
    if bus.needs_unmap() {
        // Last, since a device may stop at an IOMMU fault.
        stages.run("unmapped DMA", || dma::to_unmapped(&device))?;
    }
    Ok(())
}

struct Stages<'a>(&'a mut dyn FnMut(Report));

impl Stages<'_> {
    fn run<T>(
        &mut self,
        stage: &'static str,
        test: impl FnOnce() -> Outcome<T>,
    ) -> Result<T, &'static str> {
        let start = Instant::now();
        let outcome = test();
        (self.0)(Report {
            stage,
            elapsed: start.elapsed(),
            fault: outcome.as_ref().err(),
        });
        outcome.map_err(|_| stage)
    }
}

fn reset(bus: &Arc<dyn Bus>, timeout: Duration) -> Outcome<Arc<Device>> {
    let device = Device::open_with_timeout(Arc::clone(bus), timeout)?;
    let ready = DeviceStatus::READY.bits();
    for (register, mask, expected) in [
        (registers::STATUS, ready, ready),
        (registers::ADMIN_DONE, u32::MAX, 0),
    ] {
        let actual = device.registers().read(register);
        if actual & mask != expected {
            return Err(Fault::register(
                register.name,
                actual & !mask | expected,
                actual,
            ));
        }
    }
    Ok(device)
}

/// Walks a one through SCRATCH, which shows a stuck or swapped data line.
fn echo(registers: &Registers, timeout: Duration) -> Outcome {
    for value in (0..u32::BITS).map(|bit| 1 << bit).chain([0xA5A5_5A5A, 0]) {
        registers.write(registers::SCRATCH, value);
        registers.wait_for(registers::SCRATCH_ECHO, value, timeout, || Ok(()))?;
    }
    Ok(())
}

fn wrap_admin_queue(device: &Device) -> Outcome {
    for _ in 0..=ADMIN_SLOTS {
        device.call(ContextId::NONE, &Synchronize::default())?;
    }
    Ok(())
}

/// Polls `probe` until it has a result, or for `timeout`.
fn within<T>(
    bus: &dyn Bus,
    timeout: Duration,
    mut probe: impl FnMut() -> Outcome<Option<T>>,
) -> Outcome<Option<T>> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > timeout;
        bus.notify(Notice::Poll);
        let found = probe()?;
        if found.is_some() || late {
            return Ok(found);
        }
        std::thread::yield_now();
    }
}

/// Bytes that differ by position and by `seed`.
fn pattern(seed: u32, length: usize) -> Vec<u8> {
    let byte = |offset: u32| ((offset + (seed << 20)).wrapping_mul(0x9E37_79B1) >> 24) as u8;
    (1..).take(length).map(byte).collect()
}

fn compare(what: &str, expected: &[u8], actual: &[u8]) -> Outcome {
    let Some(offset) = expected
        .iter()
        .zip(actual)
        .position(|(left, right)| left != right)
    else {
        return Ok(());
    };
    let [expected, actual] = [expected, actual].map(|bytes| format!("{:#04x}", bytes[offset]));
    Err(Fault::mismatch(
        format!("byte {offset} of {what}"),
        expected,
        actual,
    ))
}
