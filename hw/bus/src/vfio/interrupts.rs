//! MSI-X. Vector `n` of the device ABI is entry `n - 1` of the MSI-X table.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uet_driver::bus::Interrupt;
use uet_regmap::ids::Vector;
use uet_sys::EventFd;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_MSIX_IRQ_INDEX, vfio_irq_info,
    vfio_irq_set,
};

use super::explain;
use super::function::Function;
use super::ioctl::{self, argument};

/// The table cannot grow while it is in use, and each entry takes one of the host's vectors.
const MOST_ENTRIES: u32 = 256;
const UNBOUND: RawFd = -1;

pub struct Vectors {
    function: Function,
    entries: u32,
    free: Mutex<Vec<u32>>,
}

/// An entry of the table, and the eventfd that it signals.
struct Bound {
    vectors: Arc<Vectors>,
    entry: u32,
    event: EventFd,
}

/// Binds entries from `start`. Returns 0, or a smaller count of entries that the host could give.
fn bind(function: &Function, start: u32, events: &[RawFd]) -> io::Result<u32> {
    let size = size_of::<vfio_irq_set>() + size_of_val(events);
    let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    let mut request = vec![
        size as u32,
        flags,
        VFIO_PCI_MSIX_IRQ_INDEX,
        start,
        events.len() as u32,
    ];
    request.extend(events.iter().map(|event| event.cast_unsigned()));
    // SAFETY: the words are a `vfio_irq_set` and its data.
    unsafe { ioctl::DEVICE_SET_IRQS.send(&function.0, request.as_ptr().expose_provenance()) }
        .map(i32::cast_unsigned)
}

impl Vectors {
    pub fn enable(function: Function) -> io::Result<Self> {
        let request = argument!(vfio_irq_info {
            index: VFIO_PCI_MSIX_IRQ_INDEX
        });
        // SAFETY: the request's own structure.
        let mut entries = unsafe { ioctl::DEVICE_GET_IRQ_INFO.exchange(&function.0, request) }?
            .count
            .min(MOST_ENTRIES);
        while entries > 0 {
            let events = vec![UNBOUND; entries as usize];
            match bind(&function, 0, &events)
                .map_err(|error| explain(error, "cannot enable MSI-X"))?
            {
                0 => break,
                fewer => entries = fewer.min(entries - 1),
            }
        }
        Ok(Self {
            function,
            entries,
            free: Mutex::new((0..entries).rev().collect()),
        })
    }

    pub fn allocate(self: &Arc<Self>) -> io::Result<Interrupt> {
        let event = EventFd::new()?;
        let entry = self.free().pop().ok_or_else(|| {
            io::Error::other(format!(
                "all {} MSI-X vectors are in use; each queue or counter with a wait object takes one",
                self.entries
            ))
        })?;
        let bound = Bound {
            vectors: Arc::clone(self),
            entry,
            event,
        };
        bind(&self.function, entry, &[bound.as_fd().as_raw_fd()])?;
        Ok(Interrupt {
            vector: Vector(entry + 1),
            event: Box::new(bound),
        })
    }

    fn free(&self) -> MutexGuard<'_, Vec<u32>> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsFd for Bound {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // The next binding replaces this one in any case.
        let _ = bind(&self.vectors.function, self.entry, &[UNBOUND]);
        self.vectors.free().push(self.entry);
    }
}
