//! Event queues. With no connections, their events are the application's own and the results of
//! asynchronous address insertions.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use libfabric_sys::*;
use uet_bus::signals;
use zerocopy::IntoBytes;

use crate::abi::{self, guard, guard_count, lock};
use crate::error::{Errno, Result, only_flags};
use crate::fabric::Fabric;
use crate::object::{self, Class};
use crate::table::Table;
use crate::wait::{self, Deadline, OnSignal};

/// The least number of events that `fi_eq_write` may queue.
const MIN_CAPACITY: usize = 1024;

/// `fi_eq_entry`, with its pointers as numbers.
#[derive(Clone, Copy, IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Subject {
    pub fid: usize,
    pub context: usize,
    pub data: u64,
}

enum Event {
    Plain { kind: u32, bytes: Vec<u8> },
    Failure { subject: Subject, errno: Errno },
}

pub struct Eq {
    events: Mutex<VecDeque<Event>>,
    capacity: usize,
    wait_kind: fi_wait_obj,
    /// Readable while there are events.
    descriptor: Option<OwnedFd>,
    fabric: Arc<Fabric>,
}

impl Eq {
    pub fn report(&self, kind: u32, subject: Subject) {
        let bytes = subject.as_bytes().to_vec();
        self.push(&mut lock(&self.events), Event::Plain { kind, bytes });
    }

    pub fn report_failure(&self, subject: Subject, errno: Errno) {
        self.push(&mut lock(&self.events), Event::Failure { subject, errno });
    }

    pub fn trywait(&self) -> Result<()> {
        match (&self.descriptor, lock(&self.events).is_empty()) {
            (None, _) => Err(wait::no_descriptor(FI_EINVAL)),
            (_, false) => Err(Errno(FI_EAGAIN)),
            (_, true) => Ok(()),
        }
    }

    /// The events, once there is one.
    fn await_event(&self, deadline: Deadline) -> Result<MutexGuard<'_, VecDeque<Event>>> {
        let attempt = || Ok(Some(lock(&self.events)).filter(|events| !events.is_empty()));
        let events = wait::repeat(
            (deadline, OnSignal::Return),
            attempt,
            |left, mask| match &self.descriptor {
                Some(descriptor) => signals::sleep_on(Some(descriptor.as_fd()), Some(left), mask),
                None => signals::sleep_on(None, Some(left.min(wait::NAP)), mask),
            },
        );
        events?.ok_or(Errno(FI_EAGAIN))
    }

    fn push(&self, events: &mut VecDeque<Event>, event: Event) {
        events.push_back(event);
        if let Some(descriptor) = &self.descriptor {
            uet_bus::cancel::signal(descriptor.as_fd());
        }
    }

    fn pop(&self, events: &mut VecDeque<Event>) {
        events.pop_front();
        if let Some(descriptor) = self.descriptor.as_ref().filter(|_| events.is_empty()) {
            uet_bus::cancel::clear(descriptor.as_fd());
        }
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<Eq>>());
static OPS: Table<fi_ops_eq> = Table::new(fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(readerr),
    write: Some(write),
    sread: Some(sread),
    strerror: Some(crate::cq::strerror),
});

impl Class for Arc<Eq> {
    type Header = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;
    const NAME: &str = "an event queue";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        let descriptor = self.descriptor.as_ref().map(AsFd::as_fd);
        // SAFETY: the caller's promise.
        unsafe { wait::control(self.wait_kind, descriptor, command, argument) }
    }
}

fn new_descriptor() -> Result<OwnedFd> {
    // SAFETY: `eventfd` takes no pointer.
    match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
        -1 => Err(Errno::of_io(
            "make a wait object",
            &io::Error::last_os_error(),
        )),
        // SAFETY: the descriptor is new, and nothing else owns it.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the fabric, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let (fabric, attr) = (object::get::<Arc<Fabric>>(fabric)?, abi::input(attr)?);
        let unknown = attr.flags & !(FI_WRITE | FI_AFFINITY);
        ensure!(
            unknown == 0,
            FI_EBADFLAGS,
            "fi_eq_attr.flags has unknown bits {unknown:#x}"
        );
        let eq = Arc::new(Eq {
            events: Mutex::default(),
            capacity: attr.size.max(MIN_CAPACITY),
            wait_kind: attr.wait_obj,
            descriptor: wait::has_descriptor(attr.wait_obj)?
                .then(new_descriptor)
                .transpose()?,
            fabric: Arc::clone(fabric),
        });
        object::publish(eq, context, out, |fid| fid_eq {
            fid,
            ops: OPS.pointer(),
        })
    })
}

unsafe extern "C" fn read(
    eq: *mut fid_eq,
    kind: *mut u32,
    buffer: *mut c_void,
    room: usize,
    flags: u64,
) -> isize {
    // SAFETY: the same contract, with no waiting.
    unsafe { sread(eq, kind, buffer, room, 0, flags) }
}

unsafe extern "C" fn sread(
    eq: *mut fid_eq,
    kind_out: *mut u32,
    buffer: *mut c_void,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> isize {
    guard_count(|| {
        // SAFETY: the queue is the caller's.
        let eq = unsafe { object::get::<Arc<Eq>>(eq) }?;
        only_flags(flags, FI_PEEK, "reading an event")?;
        let mut events = eq.await_event(Deadline::after_ms(timeout))?;
        let (kind, bytes) = match events.front() {
            Some(Event::Plain { kind, bytes }) => (*kind, bytes),
            Some(Event::Failure { .. }) => return Err(Errno(FI_EAVAIL)),
            None => return Err(Errno(FI_EAGAIN)),
        };
        let mut size = room;
        // SAFETY: the buffer has `room` bytes, and `kind_out` is the caller's.
        unsafe {
            let fits = abi::copy_out(bytes, buffer, &mut size)?;
            ensure!(
                fits,
                FI_ETOOSMALL,
                "the event has {size} bytes, and the buffer {room}"
            );
            abi::output(kind_out, kind)?;
        }
        if flags & FI_PEEK == 0 {
            eq.pop(&mut events);
        }
        Ok(size)
    })
}

unsafe extern "C" fn readerr(eq: *mut fid_eq, entry: *mut fi_eq_err_entry, flags: u64) -> isize {
    // SAFETY: the queue and the entry are the caller's, and the entry has had its last member since 1.5.
    guard_count(|| unsafe {
        let eq = object::get::<Arc<Eq>>(eq)?;
        only_flags(flags, FI_PEEK, "reading an event")?;
        let mut events = lock(&eq.events);
        let Some(&Event::Failure { subject, errno }) = events.front() else {
            return Err(Errno(FI_EAGAIN));
        };
        ensure!(!entry.is_null(), FI_EINVAL, "the error entry is NULL");
        (*entry).fid = subject.fid as *mut fid;
        (*entry).context = subject.context as *mut c_void;
        (*entry).data = subject.data;
        ((*entry).err, (*entry).prov_errno) = (errno.0, 0);
        let size = (eq.fabric.api >= version(1, 5)).then_some(&raw mut (*entry).err_data_size);
        abi::error_data(&[], &raw mut (*entry).err_data, size);
        if flags & FI_PEEK == 0 {
            eq.pop(&mut events);
        }
        Ok(size_of::<fi_eq_err_entry>())
    })
}

unsafe extern "C" fn write(
    eq: *mut fid_eq,
    kind: u32,
    buffer: *const c_void,
    len: usize,
    flags: u64,
) -> isize {
    guard_count(|| {
        only_flags(flags, 0, "fi_eq_write")?;
        // SAFETY: the queue and the `len` bytes are the caller's.
        let (eq, bytes) = unsafe { (object::get::<Arc<Eq>>(eq)?, abi::array(buffer.cast(), len)?) };
        let mut events = lock(&eq.events);
        if events.len() >= eq.capacity {
            return Err(Errno(FI_EAGAIN));
        }
        crate::error::require_memory(bytes.len())?;
        let bytes = bytes.to_vec();
        eq.push(&mut events, Event::Plain { kind, bytes });
        Ok(len)
    })
}
