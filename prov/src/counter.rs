//! Counters. The device counts; reading one is a load from host memory.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use libfabric_sys::*;
use uet_regmap::admin::CounterOp;
use uet_regmap::ring::CounterValues;

use crate::abi::{self, guard, guard_or, lock};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::object::{self, Class};
use crate::table::Table;
use crate::wait::{self, Deadline, OnSignal, Wait};

pub struct Counter {
    pub device: uet_driver::Counter,
    wait: Wait,
    /// What the application last read: `fi_trywait` must not let it sleep through a later change.
    reported: Mutex<CounterValues>,
    pub domain: Arc<Domain>,
}

impl Counter {
    /// A counter of `domain`.
    ///
    /// # Safety
    /// As for [`object::get`].
    pub unsafe fn of<'a>(domain: &Domain, pointer: *const impl Sized) -> Result<&'a Arc<Self>> {
        // SAFETY: the caller's promise.
        let counter = unsafe { object::get::<Arc<Self>>(pointer) }?;
        domain.owns(&counter.domain).map(|()| counter)
    }

    fn poll(&self) -> Result<CounterValues> {
        self.domain.context.poll()?;
        Ok(self.device.read())
    }

    /// A stopped device will count nothing more, which shows as one more error.
    fn read(&self) -> CounterValues {
        let stopped = self.domain.context.poll().is_err();
        let mut values = self.device.read();
        values.errors = values.errors.wrapping_add(stopped.into());
        *lock(&self.reported) = values;
        values
    }

    /// As [`Self::read`], for a caller that may reuse the buffers of what has failed.
    fn read_errors(&self) -> CounterValues {
        let values = self.read();
        if values.errors != 0 {
            self.domain.finish_accelerator_copies();
        }
        values
    }

    fn wait(&self, threshold: u64, deadline: Deadline) -> Result<()> {
        let start = self.device.read();
        let seen = Cell::new(start);
        let attempt = || {
            seen.set(self.poll()?);
            match seen.get() {
                now if now.successes >= threshold => Ok(Some(())),
                now if now.errors != start.errors => Err(Errno(FI_EAVAIL)),
                _ => Ok(None),
            }
        };
        let reached = self.wait.until((deadline, OnSignal::GoOn), attempt, || {
            self.device.arm(seen.get())
        });
        *lock(&self.reported) = seen.get();
        let reached = reached.inspect_err(|_| self.domain.finish_accelerator_copies());
        reached?.ok_or(Errno(FI_ETIMEDOUT))
    }

    pub fn trywait(&self) -> Result<()> {
        self.wait.trywait(&self.domain.context, || {
            let mut reported = lock(&self.reported);
            let unchanged = self.device.arm(*reported);
            if !unchanged {
                *reported = self.device.read();
            }
            unchanged
        })
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<Counter>>());
static OPS: Table<fi_ops_cntr> = Table::new(fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: Some(read),
    readerr: Some(readerr),
    add: Some(update::<{ CounterOp::ADD.0 }>),
    set: Some(update::<{ CounterOp::SET.0 }>),
    wait: Some(wait),
    adderr: Some(update::<{ CounterOp::ADD_ERRORS.0 }>),
    seterr: Some(update::<{ CounterOp::SET_ERRORS.0 }>),
});

impl Class for Arc<Counter> {
    type Header = fid_cntr;
    const CLASS: u32 = FI_CLASS_CNTR;
    const NAME: &str = "a counter";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)?;
        Ok(self.device.close()?)
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.wait.control(command, argument) }
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let (domain, attr) = (object::get::<Arc<Domain>>(domain)?, abi::input(attr)?);
        let (events, kind) = (attr.events, attr.wait_obj);
        ensure!(
            attr.flags == 0,
            FI_EBADFLAGS,
            "fi_cntr_attr.flags must be 0"
        );
        ensure!(
            events <= FI_CNTR_EVENTS_BYTES,
            FI_EINVAL,
            "fi_cntr_attr.events is {events}"
        );
        let (bytes, waitable) = (events == FI_CNTR_EVENTS_BYTES, wait::has_descriptor(kind)?);
        let device = uet_driver::Counter::create(&domain.context, bytes, waitable)?;
        let counter = Arc::new(Counter {
            wait: Wait::new(kind, device.waiter()),
            device,
            reported: Mutex::default(),
            domain: Arc::clone(domain),
        });
        object::publish(counter, context, out, |fid| fid_cntr {
            fid,
            ops: OPS.pointer(),
        })
    })
}

/// These calls cannot fail, so a counter that is out of reach reads as one error.
unsafe fn values(
    counter: *mut fid_cntr,
    read: impl Fn(&Counter) -> CounterValues,
) -> CounterValues {
    let failed = CounterValues {
        successes: 0,
        errors: 1,
    };
    guard_or(failed, || {
        // SAFETY: the counter is the caller's.
        unsafe { object::get::<Arc<Counter>>(counter) }.map_or(failed, |counter| read(counter))
    })
}

unsafe extern "C" fn read(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the same contract.
    unsafe { values(counter, Counter::read) }.successes
}

unsafe extern "C" fn readerr(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the same contract.
    unsafe { values(counter, Counter::read_errors) }.errors
}

unsafe extern "C" fn update<const OP: u8>(counter: *mut fid_cntr, value: u64) -> c_int {
    guard(|| {
        // SAFETY: the counter is the caller's.
        let counter = unsafe { object::get::<Arc<Counter>>(counter) }?;
        Ok(counter.device.update(CounterOp(OP), value)?)
    })
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, timeout: c_int) -> c_int {
    guard(|| {
        // SAFETY: the counter is the caller's.
        let counter = unsafe { object::get::<Arc<Counter>>(counter) }?;
        counter.wait(threshold, Deadline::after_ms(timeout))
    })
}
