//! A client's own memory, reached through the `/proc/PID/mem` descriptor that it passed.
//!
//! The descriptor is tied to one address space: it outlasts `setuid`, and reads nothing after
//! `exec`. It never waits for `userfaultfd`, but it does wait for a mapped file's pages, so copies
//! that could depend on a file server are made by another thread.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use uet_softnic::Fault;

use super::quota::Seat;
use crate::shared::maps::{self, Area};
use crate::shared::protocol::MAGIC;

/// A client whose mapped files hold the engine up for this long in one period is detached.
const FILE_TIMEOUT: Duration = Duration::from_secs(2);
const FILE_PERIOD: Duration = Duration::from_secs(20);
/// A copy that is quicker than this has waited for no file server.
const PROMPT_COPY: Duration = Duration::from_millis(20);

/// File systems that keep their pages in memory.
static IN_MEMORY: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let anonymous = [0, libc::MFD_HUGETLB].map(|flags| {
        // SAFETY: the name is a C string, and the call returns a new descriptor.
        let fd = unsafe { uet_sys::socket::own(libc::memfd_create(c"".as_ptr(), flags)) };
        File::from(fd?).metadata()
    });
    let mounted = ["/dev/shm", "/dev/hugepages"].map(fs::metadata);
    (anonymous.into_iter().chain(mounted).flatten())
        .map(|metadata| metadata.dev())
        .collect()
});

/// Whether only memory or a local disk stands behind a mapping.
fn is_prompt(area: &Area) -> bool {
    area.device == 0 || libc::major(area.device) != 0 || IN_MEMORY.contains(&area.device)
}

pub struct AddressSpace {
    mem: File,
    /// None if the kernel cannot be asked about one mapping.
    maps: Option<OwnedFd>,
    /// A copy did not end in time. It may hold the address space's lock, so no other is tried.
    stalled: AtomicBool,
    /// A thread that is stuck in a copy goes on counting against its user.
    _seat: Arc<Seat>,
}

/// Whether a descriptor is a file of this name in `/proc`.
fn is_proc_file(fd: &OwnedFd, name: &str) -> bool {
    let path = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()));
    // SAFETY: all zeros is a valid `statfs`, and the kernel writes only to it.
    path.is_ok_and(|path| path.ends_with(name))
        && unsafe {
            let mut system: libc::statfs = mem::zeroed();
            libc::fstatfs(fd.as_raw_fd(), &raw mut system) == 0
                && system.f_type == libc::PROC_SUPER_MAGIC
        }
}

impl AddressSpace {
    /// The daemon would write to any other file with its own rights, and might wait for it.
    pub fn verify([mem, maps]: [OwnedFd; 2], proof: u64, seat: Arc<Seat>) -> io::Result<Self> {
        let named = is_proc_file(&mem, "mem") && is_proc_file(&maps, "maps");
        let (mem, mut found) = (File::from(mem), [0; MAGIC.len()]);
        if !named || proof < 4096 || mem.read_exact_at(&mut found, proof).is_err() || found != MAGIC
        {
            let message = "the descriptors are not the client's /proc/self/mem and /proc/self/maps";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Self {
            mem,
            maps: maps::can_query(maps.as_fd()).then_some(maps),
            stalled: AtomicBool::new(false),
            _seat: seat,
        })
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Ordering::Relaxed)
    }

    /// Whether the process has exited or called `exec`. Until then, page 0 reads as an error.
    pub fn has_ended(&self) -> bool {
        matches!(self.mem.read_at(&mut [0], 0), Ok(0))
    }
}

/// A copy for the courier to make.
struct Errand {
    address: u64,
    bytes: Vec<u8>,
    writes: bool,
}

/// A thread that makes the copies that may never end.
struct Courier {
    errands: mpsc::Sender<Errand>,
    results: mpsc::Receiver<io::Result<Vec<u8>>>,
}

impl Courier {
    fn start(space: Arc<AddressSpace>) -> Option<Self> {
        crate::threads::require_room_for_thread().ok()?;
        let ((errands, queue), (finished, results)) = (mpsc::channel::<Errand>(), mpsc::channel());
        let work = move || {
            for mut errand in queue {
                let result = match errand.writes {
                    true => space.mem.write_all_at(&errand.bytes, errand.address),
                    false => space.mem.read_exact_at(&mut errand.bytes, errand.address),
                };
                let _ = finished.send(result.map(|()| errand.bytes));
            }
        };
        let builder = thread::Builder::new().name("courier".into());
        builder.spawn(work).ok().map(|_| Self { errands, results })
    }
}

/// The engine's access to an address space.
pub struct Copier {
    space: Arc<AddressSpace>,
    /// Counts the engine's steps.
    step: Arc<AtomicU64>,
    /// The mapping last looked up, which is believed for the rest of that step.
    recent: RefCell<(u64, Area)>,
    courier: OnceCell<Option<Courier>>,
    /// When the period began, and how long slow copies have taken in it.
    waited: Cell<(Instant, Duration)>,
}

impl Copier {
    pub fn new(space: Arc<AddressSpace>, step: Arc<AtomicU64>) -> Self {
        Self {
            space,
            step,
            recent: RefCell::default(),
            courier: OnceCell::new(),
            waited: Cell::new((Instant::now(), Duration::ZERO)),
        }
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        if self.check(address, into.len(), false)? {
            return self.space.mem.read_exact_at(into, address).or(Err(Fault));
        }
        into.copy_from_slice(&self.send(address, vec![0; into.len()], false)?);
        Ok(())
    }

    pub fn write(&self, address: u64, from: &[u8]) -> Result<(), Fault> {
        if self.check(address, from.len(), true)? {
            return self.space.mem.write_all_at(from, address).or(Err(Fault));
        }
        self.send(address, from.to_vec(), true).map(drop)
    }

    /// Fails unless the pages allow the access. Returns whether they come promptly.
    fn check(&self, mut address: u64, len: usize, writes: bool) -> Result<bool, Fault> {
        let end = address.checked_add(len as u64).ok_or(Fault)?;
        if self.space.is_stalled() {
            return Err(Fault);
        }
        let Some(maps) = &self.space.maps else {
            return Ok(true);
        };
        let (seen, area) = &mut *self.recent.borrow_mut();
        let (step, mut prompt) = (self.step.load(Ordering::Relaxed), true);
        while address < end {
            if *seen != step || !area.range.contains(&address) || !area.allows(writes) {
                *area = maps::query(maps.as_fd(), address).or(Err(Fault))?;
                *seen = step;
            }
            if !area.allows(writes) {
                return Err(Fault);
            }
            prompt &= is_prompt(area);
            address = area.range.end;
        }
        Ok(prompt)
    }

    #[cold]
    fn send(&self, address: u64, bytes: Vec<u8>, writes: bool) -> Result<Vec<u8>, Fault> {
        let courier = (self.courier).get_or_init(|| Courier::start(Arc::clone(&self.space)));
        let courier = courier.as_ref().ok_or(Fault)?;
        let errand = Errand {
            address,
            bytes,
            writes,
        };
        courier.errands.send(errand).or(Err(Fault))?;
        let (start, (mut period, mut waited)) = (Instant::now(), self.waited.get());
        if start - period > FILE_PERIOD {
            (period, waited) = (start, Duration::ZERO);
        }
        let timeout = FILE_TIMEOUT.saturating_sub(waited) + PROMPT_COPY;
        let result = courier.results.recv_timeout(timeout);
        (self.waited).set((period, waited + start.elapsed().saturating_sub(PROMPT_COPY)));
        self.space.stalled.store(result.is_err(), Ordering::Relaxed);
        result.or(Err(Fault))?.or(Err(Fault))
    }
}
