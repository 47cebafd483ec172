//! One PCI function. Its BAR is plain memory, so it polls the registers and doorbells.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use uet_regmap::PAGE_SIZE;
use uet_regmap::registers::{CONTEXT_LIMIT, DeviceStatus, STATUS};
use uet_softnic::{Config, FunctionConfig, FunctionId, Nic, ProgressReason};
use uet_sys::shared_memory::{Pages, Window, sealed_file};
use uet_sys::{EventFd, Watch};

use crate::fault::{self, Fault};
use crate::guest::{self, Guest};
use crate::iommu::Iommu;
use crate::ivshmem;

const BAR_SIZE: usize = (1 + CONTEXT_LIMIT as usize) * PAGE_SIZE;
/// As many as rig.sh gives the device.
const VECTORS: usize = 32;
/// Pauses between polls: short while a driver is at work.
const BUSY_PAUSE: Duration = Duration::from_micros(100);
const IDLE_PAUSE: Duration = Duration::from_millis(5);

pub struct Card {
    nic: Nic,
    function: FunctionId,
    bar: Window,
    guest: Guest,
    fault: Fault,
    _qemu: UnixStream,
}

impl Card {
    pub fn plug_in(
        socket: &Path,
        slot: u8,
        fault: Fault,
        iommu: Arc<Iommu>,
        config: &Config,
    ) -> Result<Self> {
        let file = sealed_file(uet_bus::embedded::REGISTER_FILE, BAR_SIZE)?;
        let pages = if fault == Fault::LostDoorbell {
            // The NIC shares only the register page with the guest.
            Pages::anonymous(BAR_SIZE).inspect(|pages| guest::overlay(pages, 0, &file, 0))
        } else {
            Pages::of_sealed_file(file.as_fd(), BAR_SIZE)
        };
        let bar = Window::of(Arc::new(pages?));
        let vectors: Arc<[_]> = (0..VECTORS)
            .map(|_| EventFd::new())
            .collect::<Result<_, _>>()?;
        let guest = Guest::new(iommu, slot, fault, vectors.clone());

        let mut nic = Nic::new(config)?;
        let config = FunctionConfig {
            max_contexts: CONTEXT_LIMIT,
            endpoint_ports: true,
            ..FunctionConfig::default()
        };
        let function = nic.attach(bar.clone(), Box::new(guest.clone()), config);
        fault.spoil(&bar);
        let _qemu = ivshmem::accept(socket, file.as_fd(), &vectors)?;
        Ok(Self {
            nic,
            function,
            bar,
            guest,
            fault,
            _qemu,
        })
    }

    pub fn run(mut self) -> Infallible {
        let (mut watch, mut last_work) = (Watch::default(), Instant::now());
        loop {
            if self.guest.lost_a_ring() {
                self.nic.fail(self.function);
            }
            watch.clear();
            if self.fault.lets_run(&self.bar) {
                if self.nic.progress(ProgressReason::Idle) {
                    last_work = Instant::now();
                    continue;
                }
                self.nic.prepare_to_sleep(&mut watch);
            }
            let ready = DeviceStatus(fault::read(&self.bar, STATUS)).contains(DeviceStatus::READY);
            watch.limit(if ready && last_work.elapsed().as_secs() == 0 {
                BUSY_PAUSE
            } else {
                IDLE_PAUSE
            });
            watch.sleep();
        }
    }
}
