//! A PCI function, driven from user space through VFIO.

mod container;
mod dma;
mod function;
mod interrupts;
mod ioctl;
mod iova;
pub mod models;
mod registry;
pub mod sysfs;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use uet_driver::bus::{Bus, DmaMemory, Interrupt, Mapping};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::ContextId;
use uet_regmap::registers;
use uet_sys::signals;

use self::container::Container;
use self::dma::AddressSpace;
use self::function::{Function, Window};
use self::interrupts::Vectors;
use crate::interface::PciAddress;

pub(crate) use self::function::borrow_registers;
pub use self::registry::{device, interface};

/// One function, which the kernel lets only one process hold at a time.
pub struct VfioBus {
    window: Arc<Window>,
    vectors: Arc<Vectors>,
    memory: Arc<AddressSpace>,
}

impl VfioBus {
    /// Each error says what to change.
    pub fn open(address: PciAddress) -> io::Result<Self> {
        let open = || {
            let group = sysfs::Facts::read(address)?.usable_group()?;
            let container = Container::open(group)?;
            let function = Function::open(&container, address)?;
            let window = function.map_window()?;
            function.start()?;
            io::Result::Ok(Self {
                window: Arc::new(window),
                vectors: Arc::new(Vectors::enable(function)?),
                memory: Arc::new(AddressSpace::new(container)?),
            })
        };
        open().map_err(|error| explain(error, &format!("PCI device {address}")))
    }
}

impl Bus for VfioBus {
    fn map_registers(&self) -> io::Result<Mapping> {
        self.window.page(0)
    }

    fn map_doorbells(&self, context: ContextId) -> io::Result<Mapping> {
        self.window.page(registers::doorbell_page(context))
    }

    fn allocate(&self, len: usize) -> io::Result<DmaMemory> {
        self.memory.allocate(len)
    }

    fn map(&self, buffer: Segment, device_writes: bool) -> io::Result<Segment> {
        self.memory.map(buffer, device_writes)
    }

    fn unmap(&self, mapped: Segment) {
        self.memory.unmap(mapped);
    }

    fn needs_unmap(&self) -> bool {
        true
    }

    fn interrupt(&self) -> io::Result<Interrupt> {
        self.vectors.allocate()
    }

    fn wait(
        &self,
        event: BorrowedFd<'_>,
        timeout: Option<Duration>,
        mask: Option<&libc::sigset_t>,
    ) -> bool {
        signals::sleep_on(Some(event), timeout, mask)
    }
}

/// Puts what failed in front of why.
fn explain(error: io::Error, what: &str) -> io::Error {
    io::Error::new(error.kind(), format!("{what}: {error}"))
}
