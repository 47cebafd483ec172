//! A process's attachment to the shared NIC.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;
use std::{io, mem};

use uet_driver::Bus;
use uet_driver::bus::{AcceleratorMemory, DmaMemory, Interrupt, Mapping, Notice};
use uet_regmap::PAGE_SIZE;
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::ids::{ContextId, JobId, Vector};
use uet_regmap::registers::{DeviceStatus, STATUS, doorbell_page};
use uet_sys::cancel;
use uet_sys::fork::{self, PrivateFd};
use uet_sys::shared_memory::Pages;

use super::connection::Connection;
use super::hmem_thread::HmemThread;
use super::protocol::{self, ASLEEP_WITH_BACKLOG, AWAKE, BAR_SIZE, FILE_SIZE, MAGIC, Request};
use super::{maps, stage};
use crate::threads::{Thread, lock};
use uet_sys::socket;

/// What the bus shares with the rings and interrupts that it hands out, and with its watcher.
struct Attachment {
    connection: Connection,
    registers: Arc<Pages>,
    /// The daemon's eventfd.
    wake: PrivateFd,
    vectors: Mutex<HashMap<Vector, Weak<PrivateFd>>>,
    generation: u64,
}

struct Shared {
    attachment: Arc<Attachment>,
    /// Kept open so that tools find the registers in `/proc`.
    _register_file: PrivateFd,
    /// This process's `maps`, if the kernel cannot tell the daemon how a page is protected.
    unchecked_maps: Option<Mutex<PrivateFd>>,
    watcher: Option<Thread>,
    /// Only once the domain has accelerator memory.
    hmem_thread: Mutex<Option<HmemThread>>,
}

/// Attaches to the daemon at `path`. `job` picks the default among the jobs that have been granted.
pub fn open(path: &Path, job: Option<JobId>) -> io::Result<Arc<dyn Bus>> {
    attach(Connection::open(path)?, job)
}

/// As [`open`], over a connection that has been made already.
pub fn attach(connection: Connection, job: Option<JobId>) -> io::Result<Arc<dyn Bus>> {
    let memory = open_own(c"/proc/thread-self/mem", libc::O_RDWR)?;
    let maps = open_maps()?;
    let proof = Box::new(MAGIC);
    let request = Request::Attach {
        job: job.unwrap_or(JobId::UNSPECIFIED),
        proof: proof.as_ptr().expose_provenance() as u64,
    };
    let ((), [file, wake]) = connection.call(request, &[memory.as_fd(), maps.as_fd()])?;
    let attachment = Arc::new(Attachment {
        connection,
        registers: Arc::new(Pages::of_sealed_file(file.as_fd(), FILE_SIZE)?),
        wake: keep(wake)?,
        vectors: Mutex::default(),
        generation: fork::generation(),
    });
    let watched = Arc::clone(&attachment);
    Ok(Arc::new(Shared {
        attachment,
        _register_file: keep(file)?,
        unchecked_maps: (!maps::can_query(maps.as_fd())).then(|| Mutex::new(maps)),
        watcher: Some(Thread::spawn_without_signals(c"uet-watcher", move || {
            watched.watch()
        })?),
        hmem_thread: Mutex::default(),
    }))
}

/// The process's listing outlasts any one thread, but is empty if its first has exited already.
fn open_maps() -> io::Result<PrivateFd> {
    let maps = open_own(c"/proc/self/maps", libc::O_RDONLY);
    match maps.as_ref().map(|maps| as_file(maps).read_at(&mut [0], 0)) {
        Ok(Ok(1)) => maps,
        _ => open_own(c"/proc/thread-self/maps", libc::O_RDONLY),
    }
}

fn open_own(path: &CStr, mode: i32) -> io::Result<PrivateFd> {
    // SAFETY: the path is a C string, and the new descriptor has no other owner.
    let opened = unsafe { PrivateFd::open(|| libc::open(path.as_ptr(), mode | libc::O_CLOEXEC)) };
    opened.map_err(|cause| {
        let advice = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "the process has changed its user ID or is not dumpable. Open the domain before \
                 setuid, or call prctl(PR_SET_DUMPABLE, 1) first"
            }
            io::ErrorKind::NotFound => "/proc is not mounted for this PID namespace",
            _ => return cause,
        };
        let path = path.to_string_lossy();
        let message = format!("the NIC needs {path}, which cannot be opened: {advice}");
        io::Error::new(cause.kind(), message)
    })
}

fn keep(fd: OwnedFd) -> io::Result<PrivateFd> {
    // SAFETY: the descriptor's owner gives it up.
    unsafe { PrivateFd::open(|| fd.into_raw_fd()) }
}

fn signal(event: &PrivateFd) {
    cancel::signal(event.as_fd());
}

impl Attachment {
    #[inline]
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: callers name aligned words of the register file, which `self` keeps mapped.
        unsafe { AtomicU32::from_ptr(self.registers.base().add(offset).cast().as_ptr()) }
    }

    fn set_stage_address(&self, address: u64) {
        // SAFETY: it is an aligned double word of the register file, which `self` keeps mapped.
        let word = unsafe {
            let place = self.registers.base().add(protocol::STAGE_ADDRESS);
            AtomicU64::from_ptr(place.cast().as_ptr())
        };
        word.store(address, Ordering::Release);
    }

    fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Wakes the daemon if its flag is at least `level`.
    #[inline]
    fn rouse(&self, level: u32) {
        // Pairs with the daemon's fence between setting the flag and its last look at the doorbells.
        fence(Ordering::SeqCst);
        let flag = self.word(protocol::SLEEP_FLAG);
        if flag.load(Ordering::Relaxed) >= level && flag.swap(AWAKE, Ordering::Relaxed) != AWAKE {
            signal(&self.wake);
        }
    }

    /// Sleeps until the connection ends. A daemon that was killed could not say so itself.
    fn watch(&self) {
        while !socket::poll(self.connection.as_fd(), libc::POLLRDHUP, None) {}
        (self.word(STATUS.offset)).store(DeviceStatus::FAILED.bits(), Ordering::SeqCst);
        (lock(&self.vectors).values().filter_map(Weak::upgrade)).for_each(|event| signal(&event));
    }
}

/// Something of the daemon's, given back on drop.
struct Loan<T> {
    value: T,
    attachment: Arc<Attachment>,
    give_back: Request,
}

impl<T> Drop for Loan<T> {
    fn drop(&mut self) {
        if !self.attachment.is_inherited() {
            // If this fails, the daemon takes everything back when the connection ends.
            let _ = self
                .attachment
                .connection
                .call::<(), 0>(self.give_back, &[]);
        }
    }
}

impl AsFd for Loan<Arc<PrivateFd>> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.value.as_fd()
    }
}

impl Shared {
    fn map_page(&self, offset: usize) -> io::Result<Mapping> {
        if offset >= BAR_SIZE {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let pages = Arc::clone(&self.attachment.registers);
        // SAFETY: the page lies within the mapping, which the `Mapping` keeps.
        Ok(unsafe { Mapping::new(pages.base().add(offset), PAGE_SIZE, pages) })
    }

    fn loan<T>(&self, value: T, give_back: Request) -> Loan<T> {
        Loan {
            value,
            attachment: Arc::clone(&self.attachment),
            give_back,
        }
    }
}

impl Bus for Shared {
    fn map_registers(&self) -> io::Result<Mapping> {
        self.map_page(0)
    }

    fn map_doorbells(&self, context: ContextId) -> io::Result<Mapping> {
        self.map_page(doorbell_page(context))
    }

    fn allocate(&self, len: usize) -> io::Result<DmaMemory> {
        let request = Request::Allocate { len: len as u64 };
        let (address, [file]) = self.attachment.connection.call(request, &[])?;
        let loan = self.loan((), Request::Free { address });
        let pages = Pages::of_sealed_file(file.as_fd(), len)?;
        // SAFETY: a mapping starts on a page, its file is sealed, and the `Mapping` keeps it.
        let mapping = unsafe { Mapping::new(pages.base(), len, (pages, loan)) };
        Ok(DmaMemory {
            mapping,
            device_address: address,
        })
    }

    fn check_region(&self, memory: &Segment, device_writes: bool) -> io::Result<()> {
        let maps = self.unchecked_maps.as_ref();
        let Some(maps) = maps.filter(|_| memory.memory == MemoryType::HOST) else {
            return Ok(());
        };
        let range = memory.address..memory.address.saturating_add(memory.length);
        if maps::forbids(&read_whole(&lock(maps))?, &range, device_writes) {
            let message = "the pages' protection forbids the access that the region would give";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
        }
        Ok(())
    }

    fn may_vanish(&self) -> bool {
        true
    }

    fn interrupt(&self) -> io::Result<Interrupt> {
        let (vector, [event]) = self.attachment.connection.call(Request::OpenVector, &[])?;
        let event = self.loan(Arc::new(keep(event)?), Request::CloseVector(vector));
        lock(&self.attachment.vectors).insert(vector, Arc::downgrade(&event.value));
        Ok(Interrupt {
            vector,
            event: Box::new(event),
        })
    }

    fn notify(&self, notice: Notice) {
        let level = match notice {
            Notice::Control | Notice::Transmit { .. } | Notice::Receive => protocol::ASLEEP,
            Notice::Poll | Notice::Leaving => ASLEEP_WITH_BACKLOG,
        };
        self.attachment.rouse(level);
        // MPI ranks spin on every core, and what they wait for needs the daemon to run.
        if matches!(notice, Notice::Poll | Notice::Control) {
            thread::yield_now();
        }
    }

    fn refresh_statistics(&self) {
        if !self.attachment.is_inherited() {
            // A daemon that has gone leaves its last counts.
            let _ = (self.attachment.connection).call::<(), 0>(Request::Refresh, &[]);
        }
    }

    fn wait(
        &self,
        event: BorrowedFd<'_>,
        timeout: Option<Duration>,
        mask: Option<&libc::sigset_t>,
    ) -> bool {
        self.attachment.rouse(ASLEEP_WITH_BACKLOG);
        uet_sys::signals::sleep_on(Some(event), timeout, mask)
    }

    fn set_accelerator_memory(&self, memory: Arc<dyn AcceleratorMemory>) -> io::Result<()> {
        let mut hmem_thread = lock(&self.hmem_thread);
        if hmem_thread.is_none() {
            let stage = self.allocate(stage::SIZE)?;
            *hmem_thread = Some(HmemThread::start(stage.mapping, memory)?);
            self.attachment.set_stage_address(stage.device_address);
        }
        Ok(())
    }

    fn finish_accelerator_copies(&self) {
        // A forked child has neither the thread nor the stage.
        if !self.attachment.is_inherited()
            && let Some(hmem_thread) = &*lock(&self.hmem_thread)
        {
            hmem_thread.finish_copy();
        }
    }
}

fn as_file(fd: &PrivateFd) -> ManuallyDrop<File> {
    // SAFETY: the descriptor is open, and this `File` is never dropped.
    ManuallyDrop::new(unsafe { File::from_raw_fd(fd.as_raw_fd()) })
}

fn read_whole(fd: &PrivateFd) -> io::Result<String> {
    let file = as_file(fd);
    let (mut text, mut page) = (Vec::new(), [0; PAGE_SIZE]);
    while let count @ 1.. = file.read_at(&mut page, text.len() as u64)? {
        text.extend_from_slice(&page[..count]);
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

impl Drop for Shared {
    fn drop(&mut self) {
        let watcher = self.watcher.take();
        let hmem_thread = self.hmem_thread.get_mut();
        let hmem_thread = hmem_thread.unwrap_or_else(PoisonError::into_inner).take();
        if self.attachment.is_inherited() {
            // The threads and the connection are the parent's.
            return mem::forget((watcher, hmem_thread));
        }
        drop(hmem_thread);
        socket::hang_up(self.attachment.connection.as_fd());
        watcher.into_iter().for_each(Thread::join);
    }
}
