//! The embedded bus: a software NIC inside the process.
//!
//! A spinning NIC thread for each MPI rank would halve the machine. So the thread that calls the
//! provider runs the NIC, and a standby thread does only while the application is away.

mod atomics;
mod busy_poll;
mod copy;
mod crowding;
mod engine;
mod exit;
mod handover;
mod hmem_copier;
mod memory;
mod shared_page;
mod standby;

/// What the model of [`handover`] replaces.
mod sync {
    pub use std::sync::atomic::{AtomicBool, Ordering, fence};
    pub use std::sync::{Mutex, MutexGuard};
}

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use engine::ProgressEngine;
pub use exit::flush_at_exit;
use hmem_copier::HmemCopier;
use memory::{Resources, ThisProcess};
use uet_driver::Bus;
use uet_driver::bus::{AcceleratorMemory, DmaMemory, Interrupt, Mapping, Notice};
use uet_link::Properties;
use uet_link::memory::MemoryNetwork;
use uet_link::shm::Reach;
pub use uet_link::udp::PortRange;
pub use uet_link::{Faults, Interface};
use uet_regmap::PAGE_SIZE;
use uet_regmap::ids::{ContextId, JobId};
use uet_regmap::registers::doorbell_page;
pub use uet_softnic::{
    ACCEPTED_CONGESTION, ACCEPTED_FAULTS, ACCEPTED_PORTS, ACCEPTED_TIMEOUTS, BadOption,
    CongestionControl, Dscp, Links, ProtectionMode, Warnings, WireOptions, parse_congestion,
    parse_faults, parse_ports, parse_timeout,
};
use uet_softnic::{FunctionConfig, LateCopies, Nic};
use uet_sys::EventFd;
use uet_sys::fork::{self, PrivateFd};
use uet_sys::shared_memory::{Pages, Window, sealed_file};

use crate::inspect;
use crate::interface::HostInterface;
use crate::threads::{Thread, request_short_slices};

/// The name of the memory file that holds the registers, by which tools find it in `/proc`.
pub const REGISTER_FILE: &std::ffi::CStr = c"uet-registers";
/// Time then stands still, so there is nothing for a standby thread to do.
const ON_MEMORY_LINK: bool = cfg!(feature = "memory-link");
const MAX_CONTEXTS: u32 = 4;
const BAR_SIZE: usize = (1 + MAX_CONTEXTS as usize) * PAGE_SIZE;

#[derive(Clone, Debug)]
pub struct Config {
    pub interface: Interface,
    /// The host's other interfaces that the NIC uses.
    pub rails: Vec<Interface>,
    pub default_job: JobId,
    /// See [`uet_softnic::Config::timeout`].
    pub timeout: Option<Duration>,
    /// A pcap file to append every packet to.
    pub capture: Option<PathBuf>,
    pub wire: WireOptions,
    /// It writes no [`Warnings`].
    pub quiet: bool,
}

impl Config {
    pub fn new(interface: Interface) -> Self {
        Self {
            interface,
            rails: Vec::new(),
            default_job: JobId::FALLBACK,
            timeout: None,
            capture: None,
            wire: WireOptions::default(),
            quiet: true,
        }
    }
}

impl From<&HostInterface> for Interface {
    fn from(interface: &HostInterface) -> Self {
        let HostInterface {
            ip,
            scope_id,
            mtu,
            speed_mbps,
            ..
        } = *interface;
        Self {
            ip,
            scope_id,
            mtu,
            speed_mbps,
        }
    }
}

/// The largest packet payload, and so the largest datagram, on an interface.
pub fn largest_payload(interface: &Interface, wire: &WireOptions) -> u32 {
    uet_softnic::payload_for(interface.mtu, wire).into()
}

struct Embedded {
    engine: Arc<ProgressEngine>,
    resources: Arc<Resources>,
    late_copies: Arc<LateCopies>,
    bar: PrivateFd,
    /// Kept open for tools to find.
    _peer_file: Option<PrivateFd>,
    standby: Option<Thread>,
    generation: u64,
}

/// Starts a NIC.
pub fn open(config: Config) -> io::Result<Arc<dyn Bus>> {
    let nic_config = uet_softnic::Config {
        rails: config.rails,
        timeout: config.timeout,
        capture: config.capture,
        wire: config.wire,
        shm_reach: Reach::User,
        quiet: config.quiet,
        ..uet_softnic::Config::new(config.interface)
    };
    let mut nic = match ON_MEMORY_LINK {
        false => Nic::new(&nic_config)?,
        true => {
            let link = MemoryNetwork::direct().link(Properties::new(config.interface));
            Nic::on_link(Box::new(link), &nic_config)?
        }
    };
    let atomics_lock = atomics::process_lock();
    nic.ses().share_atomics(atomics_lock.clone());
    let bar = sealed_file(REGISTER_FILE, BAR_SIZE)?;
    let registers = Window::of(Arc::new(Pages::of_sealed_file(bar.as_fd(), BAR_SIZE)?));
    let resources = Arc::new(Resources::default());
    let function = FunctionConfig {
        default_job: config.default_job,
        max_contexts: MAX_CONTEXTS,
        endpoint_ports: true,
        accelerator_memory: true,
        sets_keys: true,
        ..FunctionConfig::default()
    };
    nic.attach(
        registers.clone(),
        Box::new(ThisProcess::new(resources.clone())),
        function,
    );
    // The NIC works without it.
    let peer_file = inspect::new_peer_table().ok().map(|(file, table)| {
        nic.show_peers_in(table);
        file
    });
    let late_copies = nic.ses().late_copies().clone();
    let engine = Arc::new(ProgressEngine::new(nic, registers, atomics_lock)?);
    let served = engine.clone();
    let stand_by = move || {
        request_short_slices();
        served.stand_by();
    };
    let standby =
        (!ON_MEMORY_LINK).then(|| Thread::spawn_without_signals(c"uet-standby", stand_by));
    let standby = standby.transpose()?;
    exit::remember(&engine, &resources);
    Ok(Arc::new(Embedded {
        engine,
        resources,
        late_copies,
        bar,
        _peer_file: peer_file,
        standby,
        generation: fork::generation(),
    }))
}

impl Embedded {
    /// The driver gets a mapping of its own, as it would of a PCI device.
    fn map_page(&self, offset: usize) -> io::Result<Mapping> {
        let pages = Pages::of_sealed_file(self.bar.as_fd(), BAR_SIZE)?;
        if offset >= BAR_SIZE {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: the page lies within the mapping, which the `Mapping` keeps.
        Ok(unsafe { Mapping::new(pages.base().add(offset), PAGE_SIZE, pages) })
    }
}

impl Bus for Embedded {
    fn map_registers(&self) -> io::Result<Mapping> {
        self.map_page(0)
    }

    fn map_doorbells(&self, context: ContextId) -> io::Result<Mapping> {
        self.map_page(doorbell_page(context))
    }

    fn allocate(&self, len: usize) -> io::Result<DmaMemory> {
        let pages = Arc::new(Pages::anonymous(len)?);
        let device_address = self.resources.add_allocation(&pages);
        // SAFETY: a mapping starts on a page, and the `Mapping` keeps it.
        let mapping = unsafe { Mapping::new(pages.base(), len, pages) };
        Ok(DmaMemory {
            mapping,
            device_address,
        })
    }

    fn interrupt(&self) -> io::Result<Interrupt> {
        let event = Arc::new(EventFd::new()?);
        Ok(Interrupt {
            vector: self.resources.add_vector(&event),
            event: Box::new(event),
        })
    }

    fn notify(&self, notice: Notice) {
        match notice {
            Notice::Transmit { bytes } => self.engine.post_transmit(bytes),
            Notice::Receive => self.engine.post_receive(),
            Notice::Poll => self.engine.poll(),
            Notice::Control => self.engine.control(),
            Notice::Leaving => self.engine.hand_over(),
        }
    }

    fn wait(
        &self,
        event: BorrowedFd<'_>,
        timeout: Option<Duration>,
        mask: Option<&libc::sigset_t>,
    ) -> bool {
        self.engine.wait(event, timeout, mask)
    }

    fn set_accelerator_memory(&self, memory: Arc<dyn AcceleratorMemory>) -> io::Result<()> {
        if self.resources.accelerator.get().is_none() {
            let copier = HmemCopier::start(memory, self.late_copies.clone())?;
            self.resources.accelerator.get_or_init(|| copier);
        }
        Ok(())
    }

    fn finish_accelerator_copies(&self) {
        (self.resources.accelerator.get().into_iter()).for_each(HmemCopier::finish);
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        let standby = self.standby.take();
        if self.generation != fork::generation() {
            // The threads and the NIC's state are the parent's.
            return mem::forget((standby, self.engine.clone(), self.resources.clone()));
        }
        self.engine.stop_standby();
        standby.into_iter().for_each(Thread::join);
        self.engine.close();
    }
}
