//! The functions that this process has open. Opening one resets it, so its users share one [`Device`].

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use uet_driver::Device;
use uet_sys::fork;

use super::{VfioBus, explain};
use crate::interface::{HostInterface, PciAddress, Reach};

/// Another thread may still be closing a function that nobody uses any more.
const CLOSING_TIME: Duration = Duration::from_secs(3);

struct Entry {
    address: PciAddress,
    fork_generation: u64,
    device: Weak<Device>,
}

static OPEN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// Opens a function, unless this process has it open.
pub fn device(address: PciAddress) -> io::Result<Arc<Device>> {
    let fork_generation = fork::generation();
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|entry| entry.fork_generation == fork_generation);
    let earlier = open.iter().position(|entry| entry.address == address);
    let timeout = match earlier.map(|index| (index, open[index].device.upgrade())) {
        Some((_, Some(device))) => return Ok(device),
        Some((index, None)) => {
            open.swap_remove(index);
            CLOSING_TIME
        }
        None => Duration::ZERO,
    };
    let device = Device::open(Arc::new(open_bus(address, timeout)?))
        .map_err(|error| explain(io::Error::other(error), &format!("PCI device {address}")))?;
    open.push(Entry {
        address,
        fork_generation,
        device: Arc::downgrade(&device),
    });
    Ok(device)
}

fn open_bus(address: PciAddress, timeout: Duration) -> io::Result<VfioBus> {
    let start = Instant::now();
    loop {
        match VfioBus::open(address) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && start.elapsed() < timeout => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

/// The function as an interface. Only its registers can tell, so it is open for the length of the call.
pub fn interface(address: PciAddress) -> io::Result<HostInterface> {
    let link = device(address)?.link();
    Ok(HostInterface {
        name: address.to_string(),
        ip: link.ip,
        scope_id: 0,
        mtu: link.mtu,
        speed_mbps: link.speed,
        reach: if link.up { Reach::Routed } else { Reach::Down },
        driver: super::sysfs::DRIVER.into(),
        pci: Some(address),
    })
}
