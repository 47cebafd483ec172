//! PCI posts writes, in both directions, and only a read is sure to push them through.
//!
//! The driver's mapping of the registers is made to fault, so that the test can act as a device
//! whose write arrives no sooner than the answer to that read.

use std::cell::RefCell;
use std::ffi::c_void;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use uet_bus::embedded::{self, Config, Interface};
use uet_driver::bus::{DmaMemory, Interrupt, Mapping, Notice};
use uet_driver::{Bus, Context, Counter, Device};
use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::CounterOp;
use uet_regmap::ids::ContextId;

static REGISTERS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
static DOORBELLS: AtomicPtr<[u8; PAGE_SIZE]> = AtomicPtr::new(std::ptr::null_mut());
thread_local!(static ON_READ: RefCell<Option<Box<dyn FnOnce()>>> = RefCell::default());

/// Notes where the driver's pages are.
struct Watched(Arc<dyn Bus>);

impl Bus for Watched {
    fn map_registers(&self) -> io::Result<Mapping> {
        (self.0.map_registers())
            .inspect(|page| REGISTERS.store(page.base().as_ptr().cast(), SeqCst))
    }

    fn map_doorbells(&self, context: ContextId) -> io::Result<Mapping> {
        (self.0.map_doorbells(context))
            .inspect(|page| DOORBELLS.store(page.base().as_ptr().cast(), SeqCst))
    }

    fn allocate(&self, len: usize) -> io::Result<DmaMemory> {
        self.0.allocate(len)
    }

    fn interrupt(&self) -> io::Result<Interrupt> {
        self.0.interrupt()
    }

    fn notify(&self, notice: Notice) {
        self.0.notify(notice);
    }

    fn wait(&self, _: BorrowedFd<'_>, _: Option<Duration>, _: Option<&libc::sigset_t>) -> bool {
        unreachable!("nothing sleeps")
    }
}

fn protect_registers(rights: i32) {
    // SAFETY: the page is the driver's own mapping, and the handler opens it again.
    let result = unsafe { libc::mprotect(REGISTERS.load(SeqCst), PAGE_SIZE, rights) };
    assert_eq!(result, 0);
}

fn on_next_register_read(action: impl FnOnce() + 'static) {
    extern "C" fn on_fault(_signal: i32) {
        protect_registers(libc::PROT_READ | libc::PROT_WRITE);
        ON_READ.take().expect("only the registers fault")();
    }
    ON_READ.set(Some(Box::new(action)));
    // SAFETY: the handler runs in the middle of one load, on the thread that made it.
    unsafe { libc::signal(libc::SIGSEGV, on_fault as *const () as libc::sighandler_t) };
    protect_registers(libc::PROT_NONE);
}

fn doorbells() -> [u8; PAGE_SIZE] {
    // SAFETY: the context keeps the page mapped.
    unsafe { DOORBELLS.load(SeqCst).read_volatile() }
}

#[test]
fn arming_sees_what_the_device_wrote_while_the_doorbell_was_on_its_way() {
    let bus = embedded::open(Config::new(Interface::LOOPBACK)).unwrap();
    let context = Context::create(&Device::open(Arc::new(Watched(bus))).unwrap()).unwrap();
    let counter = Arc::new(Counter::create(&context, false, true).unwrap());
    let (seen, unrung, device_side) = (counter.read(), doorbells(), counter.clone());
    on_next_register_read(move || {
        assert!(doorbells() != unrung, "the read came before the doorbell");
        device_side.update(CounterOp::ADD, 1).unwrap();
    });
    assert!(
        !counter.arm(seen),
        "the driver would sleep through a change"
    );
    assert!(counter.arm(counter.read()));
}
