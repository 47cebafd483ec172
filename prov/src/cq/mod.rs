//! Completion queues. Entries go from the device's ring straight to the application's buffer; an
//! error stays at the head of the ring until it is read.

mod entry;
mod error_data;

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use libfabric_sys::*;
use uet_driver::CompletionQueue;
use uet_regmap::completion::{Completion, CompletionFlags};
use uet_regmap::failure::{Contact, Incident, Reason};
use uet_regmap::ids::{CqId, EndpointId};
use uet_regmap::status::Status;

use crate::abi::{self, guard, guard_count, lock};
use crate::address::Address;
use crate::av::Av;
use crate::domain::Domain;
use crate::error::{self, Errno, Result};
use crate::object::{self, Class};
use crate::table::Table;
use crate::wait::{self, Deadline, OnSignal, Wait};
use entry::EntryFormat;
use error_data::ErrorData;
pub use error_data::strerror;

/// A full ring loses nothing, but makes the device hold completions back.
const MIN_ENTRIES: u32 = 1024;

/// What it takes to name the senders of an endpoint's messages.
pub struct Receiver {
    pub endpoint: EndpointId,
    pub av: Arc<Av>,
    /// `FI_SOURCE_ERR`.
    pub unknown_is_error: bool,
}

struct Queue {
    ring: CompletionQueue,
    receivers: Vec<Receiver>,
    /// Whether some receiver has `unknown_is_error`.
    checks_sources: bool,
    /// The `err_data` of the last error read.
    error_data: ErrorData,
}

/// Who sent a message.
enum Source<'a> {
    Named(fi_addr_t),
    /// The sender is not in the address vector, and the endpoint wants that reported.
    Stranger(&'a Av),
}

impl Queue {
    #[inline(never)]
    fn source(&self, completion: &Completion) -> Source<'_> {
        let receiver = (self.receivers.iter()).find(|known| known.endpoint == completion.endpoint);
        let Some(receiver) =
            receiver.filter(|_| completion.flags.contains(CompletionFlags::SOURCE))
        else {
            return Source::Named(FI_ADDR_NOTAVAIL);
        };
        match receiver.av.name_of(&completion.source, completion.job) {
            None if receiver.unknown_is_error => Source::Stranger(&receiver.av),
            name => Source::Named(name.unwrap_or(FI_ADDR_NOTAVAIL)),
        }
    }
}

/// Where a read puts its results.
#[derive(Clone, Copy)]
struct Output {
    entries: *mut c_void,
    /// May be NULL.
    sources: *mut fi_addr_t,
    room: usize,
}

pub struct Cq {
    queue: Mutex<Queue>,
    format: EntryFormat,
    wait: Wait,
    /// Calls of `fi_cq_signal`, and how many of them have ended a wait.
    signals: AtomicU64,
    signals_taken: AtomicU64,
    pub domain: Arc<Domain>,
}

impl Cq {
    pub fn id(&self) -> CqId {
        lock(&self.queue).ring.id()
    }

    pub fn change_receivers(&self, change: impl FnOnce(&mut Vec<Receiver>)) {
        let mut queue = lock(&self.queue);
        change(&mut queue.receivers);
        queue.checks_sources = queue.receivers.iter().any(|known| known.unknown_is_error);
    }

    pub fn trywait(&self) -> Result<()> {
        self.wait
            .trywait(&self.domain.context, || lock(&self.queue).ring.arm())
    }

    /// `None` if the queue is empty, even after the device has had the thread.
    #[inline(always)]
    unsafe fn read(&self, output: Output) -> Result<Option<usize>> {
        // SAFETY: the caller's promise.
        if let Some(count) = unsafe { self.take(output) }? {
            return Ok(Some(count));
        }
        let polled = self.domain.context.poll();
        // SAFETY: the caller's promise.
        match unsafe { self.take(output) }? {
            // A stopped context's error comes after those of its operations.
            None => Ok(polled.map(|()| None)?),
            count => Ok(count),
        }
    }

    #[inline(always)]
    unsafe fn take(&self, output: Output) -> Result<Option<usize>> {
        let mut queue = lock(&self.queue);
        let mut count = 0;
        while let Some(completion) = queue.ring.peek() {
            let source = match output.sources.is_null() && !queue.checks_sources {
                true => Source::Named(FI_ADDR_NOTAVAIL),
                false => queue.source(&completion),
            };
            match (completion.status, source) {
                // SAFETY: both of the caller's arrays have `room` elements.
                (Status::OK, Source::Named(name)) if count < output.room => unsafe {
                    self.format.store(&completion, output.entries, count);
                    if !output.sources.is_null() {
                        output.sources.add(count).write(name);
                    }
                },
                (Status::OK, Source::Named(_)) => return Ok(Some(count)),
                _ if count == 0 => return Err(Errno(FI_EAVAIL)),
                _ => break,
            }
            queue.ring.consume();
            count += 1;
            if count == output.room {
                break;
            }
        }
        Ok((count > 0).then_some(count))
    }

    unsafe fn read_blocking(&self, output: Output, deadline: Deadline) -> Result<usize> {
        // A signal ends every wait in progress or, if there is none, the next.
        let taken = self.signals_taken.load(Ordering::SeqCst);
        let signal =
            || Some(self.signals.load(Ordering::SeqCst)).filter(|&signals| signals != taken);
        // SAFETY: the caller's promise.
        let attempt = || match (unsafe { self.read(output) }?, signal()) {
            (None, Some(signals)) => {
                self.signals_taken.fetch_max(signals, Ordering::SeqCst);
                Err(Errno(FI_EAGAIN))
            }
            (count, _) => Ok(count),
        };
        let arm = || lock(&self.queue).ring.arm() && signal().is_none();
        self.wait
            .until((deadline, OnSignal::Return), attempt, arm)?
            .ok_or(Errno(FI_EAGAIN))
    }

    /// The entry has the size that the application was built with, so it is written by member.
    unsafe fn read_error(&self, out: *mut fi_cq_err_entry) -> Result<()> {
        ensure!(!out.is_null(), FI_EINVAL, "the error entry is NULL");
        let mut queue = lock(&self.queue);
        let completion = queue.ring.peek().ok_or(Errno(FI_EAGAIN))?;
        let (name, stranger) = match queue.source(&completion) {
            Source::Named(name) => (name, None),
            Source::Stranger(av) => {
                let endpoint = completion.source;
                let absolute = completion.flags.contains(CompletionFlags::ABSOLUTE_SOURCE);
                let features = Address::features_of_nic(
                    completion.flags.contains(CompletionFlags::HPC_SOURCE),
                );
                (
                    av.name_of_job(completion.job),
                    Some(Address {
                        endpoint,
                        absolute,
                        features,
                    }),
                )
            }
        };
        let (err, prov_errno) = match (completion.status, stranger) {
            (Status::OK, None) => return Err(Errno(FI_EAGAIN)),
            (Status::OK, Some(_)) => (
                FI_EADDRNOTAVAIL,
                error::completion_error(Status::BAD_PEER, 0).1,
            ),
            (status, _) => error::completion_error(status, completion.return_code),
        };
        // Not only after a local fault: a cancel, the peer or the NIC's end may have come first.
        if !matches!(completion.status, Status::OK | Status::NO_MESSAGE) {
            self.domain.finish_accelerator_copies();
        }
        let reason = Reason::new(completion.status, completion.return_code);
        queue.error_data = match stranger {
            _ if reason.concerns_peer() => ErrorData::naming(Contact::of(&completion)),
            Some(address) => ErrorData::binary(&address.encode(self.domain.format)),
            None => ErrorData::binary(&[]),
        };
        queue.ring.consume();
        // SAFETY: the entry is the caller's. It starts like a tagged entry, and it has `src_addr`
        // if the application could ask for FI_AV_AUTH_KEY.
        unsafe {
            EntryFormat::TAGGED.store(&completion, out.cast(), 0);
            (*out).olen = completion.overflow as usize;
            ((*out).err, (*out).prov_errno) = (err, prov_errno);
            let size =
                (self.domain.fabric.api >= version(1, 5)).then_some(&raw mut (*out).err_data_size);
            queue.error_data.store(&raw mut (*out).err_data, size);
            if self.domain.keys_in_av {
                out.byte_add(CQ_ERR_SRC_ADDR_OFFSET)
                    .cast::<fi_addr_t>()
                    .write(name);
            }
        }
        if !matches!(err, FI_ENOMSG | FI_ECANCELED | FI_ETRUNC | FI_EADDRNOTAVAIL) {
            self.report(&completion, reason);
        }
        Ok(())
    }

    fn report(&self, failed: &Completion, reason: Reason) {
        match Contact::of(failed) {
            Some(peer) => log!(FI_LOG_WARN, "{:?} failed: {peer}: {reason}", failed.kind),
            None => log!(FI_LOG_WARN, "{:?} failed: {reason}", failed.kind),
        }
        let is_inject = failed.cookie == 0 && failed.flags.contains(CompletionFlags::TARGET);
        if let Some(warnings) = &self.domain.warnings
            && let Some(incident) = Incident::of(failed, is_inject)
        {
            lock(warnings).write(&incident);
        }
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Arc<Cq>>());
static OPS: Table<fi_ops_cq> = Table::new(fi_ops_cq {
    size: size_of::<fi_ops_cq>(),
    read: Some(read),
    readfrom: Some(readfrom),
    readerr: Some(readerr),
    sread: Some(sread),
    sreadfrom: Some(sreadfrom),
    signal: Some(signal),
    strerror: Some(strerror),
});

impl Class for Arc<Cq> {
    type Header = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;
    const NAME: &str = "a completion queue";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)?;
        Ok(lock(&self.queue).ring.close()?)
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.wait.control(command, argument) }
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the attributes and `out` are the caller's.
    guard(|| unsafe {
        let (domain, attr) = (object::get::<Arc<Domain>>(domain)?, abi::input(attr)?);
        let unknown = attr.flags & !FI_AFFINITY;
        ensure!(
            unknown == 0,
            FI_EBADFLAGS,
            "fi_cq_attr.flags has unknown bits {unknown:#x}"
        );
        ensure!(
            attr.wait_cond <= FI_CQ_COND_THRESHOLD,
            FI_EINVAL,
            "fi_cq_attr.wait_cond is {}",
            attr.wait_cond
        );
        let (format, kind) = (EntryFormat::new(attr.format)?, attr.wait_obj);
        let entries = u32::try_from(attr.size)
            .unwrap_or(u32::MAX)
            .max(MIN_ENTRIES);
        let ring = CompletionQueue::create(&domain.context, entries, wait::has_descriptor(kind)?)?;
        let cq = Arc::new(Cq {
            wait: Wait::new(kind, ring.waiter()),
            queue: Mutex::new(Queue {
                ring,
                receivers: Vec::new(),
                checks_sources: false,
                error_data: ErrorData::binary(&[]),
            }),
            format,
            signals: AtomicU64::new(0),
            signals_taken: AtomicU64::new(0),
            domain: Arc::clone(domain),
        });
        object::publish(cq, context, out, |fid| fid_cq {
            fid,
            ops: OPS.pointer(),
        })
    })
}

impl Output {
    #[inline]
    fn new(entries: *mut c_void, sources: *mut fi_addr_t, room: usize) -> Result<Self> {
        ensure!(
            room == 0 || !entries.is_null(),
            FI_EINVAL,
            "the buffer for entries is NULL"
        );
        Ok(Self {
            entries,
            sources,
            room,
        })
    }
}

unsafe extern "C" fn read(cq: *mut fid_cq, entries: *mut c_void, room: usize) -> isize {
    // SAFETY: the same contract.
    unsafe { readfrom(cq, entries, room, ptr::null_mut()) }
}

unsafe extern "C" fn readfrom(
    cq: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    sources: *mut fi_addr_t,
) -> isize {
    // SAFETY: the queue and the arrays are the caller's.
    guard_count(|| unsafe {
        let count = object::get::<Arc<Cq>>(cq)?.read(Output::new(entries, sources, room)?)?;
        count.ok_or(Errno(FI_EAGAIN))
    })
}

unsafe extern "C" fn sread(
    cq: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the same contract.
    unsafe { sreadfrom(cq, entries, room, ptr::null_mut(), condition, timeout) }
}

/// A threshold is only a hint, so the first entry ends the wait.
unsafe extern "C" fn sreadfrom(
    cq: *mut fid_cq,
    entries: *mut c_void,
    room: usize,
    sources: *mut fi_addr_t,
    _condition: *const c_void,
    timeout: c_int,
) -> isize {
    // SAFETY: the queue and the arrays are the caller's.
    guard_count(|| unsafe {
        let output = Output::new(entries, sources, room)?;
        object::get::<Arc<Cq>>(cq)?.read_blocking(output, Deadline::after_ms(timeout))
    })
}

unsafe extern "C" fn readerr(cq: *mut fid_cq, entry: *mut fi_cq_err_entry, flags: u64) -> isize {
    guard_count(|| {
        error::only_flags(flags, FI_SEND | FI_RECV, "fi_cq_readerr")?;
        // SAFETY: the queue and the entry are the caller's.
        unsafe { object::get::<Arc<Cq>>(cq)?.read_error(entry).map(|()| 1) }
    })
}

unsafe extern "C" fn signal(cq: *mut fid_cq) -> c_int {
    guard(|| {
        // SAFETY: the queue is the caller's.
        let cq = unsafe { object::get::<Arc<Cq>>(cq) }?;
        cq.signals.fetch_add(1, Ordering::SeqCst);
        cq.wait.signal();
        Ok(())
    })
}
