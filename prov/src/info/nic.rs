//! The `fid_nic` of an `fi_info`. It is plain data, owned by that `fi_info`.

use std::ffi::{c_char, c_int, c_void};
use std::fmt::Write;

use libfabric_sys::*;
use uet_bus::interface::{HostInterface, PciAddress};

use super::export::{string, structure};
use crate::abi::{self, Slot, guard};
use crate::error::Result;
use crate::object;
use crate::table::Table;

static OPS: Table<fi_ops> = Table::new(fi_ops {
    size: size_of::<fi_ops>(),
    close: Some(close),
    bind: Slot::ENOSYS,
    control: Some(control),
    ops_open: Slot::ENOSYS,
    tostr: Some(append_text),
    ops_set: Slot::ENOSYS,
});

/// What a `fid_nic` says. The link's `address` and `network_type` are kept apart, as text.
struct Nic {
    /// Name, device ID, device version, vendor ID, driver, firmware.
    device: [Option<String>; 6],
    bus: fi_bus_attr,
    link: fi_link_attr,
    link_names: [Option<String>; 2],
}

pub fn describe(interface: &HostInterface) -> Result<*mut fid_nic> {
    let mut bus = fi_bus_attr::default();
    if let Some(pci) = interface.pci {
        bus.bus_type = FI_BUS_PCI;
        bus.attr.pci = fi_pci_attr {
            domain_id: pci.domain,
            bus_id: pci.bus,
            device_id: pci.device,
            function_id: pci.function,
        };
    }
    let driver = Some(interface.driver.clone()).filter(|driver| !driver.is_empty());
    Nic {
        device: [Some(interface.name.clone()), None, None, None, driver, None],
        bus,
        link: fi_link_attr {
            mtu: interface.mtu as usize,
            speed: interface.speed_mbps as usize * 1_000_000,
            state: if interface.is_up() {
                FI_LINK_UP
            } else {
                FI_LINK_DOWN
            },
            ..Default::default()
        },
        link_names: [Some(interface.ip.to_string()), Some("Ethernet".into())],
    }
    .export()
}

fn device_names(attr: &mut fi_device_attr) -> [&mut *mut c_char; 6] {
    let fi_device_attr {
        name,
        device_id,
        device_version,
        vendor_id,
        driver,
        firmware,
    } = attr;
    [name, device_id, device_version, vendor_id, driver, firmware]
}

impl Nic {
    /// # Safety
    /// `pointer` comes from [`Self::export`].
    unsafe fn import(pointer: *const fid) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let nic = abi::input(pointer.cast::<fid_nic>())?;
            let (mut device, link) = (*abi::input(nic.device_attr)?, *abi::input(nic.link_attr)?);
            Ok(Self {
                device: device_names(&mut device).map(|name| abi::text(*name)),
                bus: *abi::input(nic.bus_attr)?,
                link_names: [abi::text(link.address), abi::text(link.network_type)],
                link: fi_link_attr {
                    address: std::ptr::null_mut(),
                    network_type: std::ptr::null_mut(),
                    ..link
                },
            })
        }
    }

    fn export(&self) -> Result<*mut fid_nic> {
        let mut header = fid_nic::default();
        header.fid.fclass = FI_CLASS_NIC as usize;
        header.fid.ops = OPS.pointer();
        let nic = structure(header)?;
        // SAFETY: it has just been allocated, and `close` takes one that is half built.
        unsafe {
            self.fill(&mut *nic).inspect_err(|_| {
                close(nic.cast());
            })?;
        }
        Ok(nic)
    }

    fn fill(&self, nic: &mut fid_nic) -> Result<()> {
        nic.device_attr = structure(fi_device_attr::default())?;
        nic.bus_attr = structure(self.bus)?;
        nic.link_attr = structure(self.link)?;
        // SAFETY: both have just been allocated.
        let (device, link) = unsafe { (&mut *nic.device_attr, &mut *nic.link_attr) };
        let slots = device_names(device).into_iter();
        let slots = slots.chain([&mut link.address, &mut link.network_type]);
        for (slot, name) in slots.zip(self.device.iter().chain(&self.link_names)) {
            if let Some(name) = name {
                *slot = string(name)?;
            }
        }
        Ok(())
    }

    /// In the layout of `fi_info -v`.
    fn text(&self) -> String {
        let name = |name: &Option<String>| name.clone().unwrap_or("(null)".into());
        let mut bus = vec![("bus_type", "FI_BUS_UNKNOWN".to_owned())];
        if self.bus.bus_type == FI_BUS_PCI {
            // SAFETY: the union has no other member.
            let pci = unsafe { self.bus.attr.pci };
            let address = PciAddress {
                domain: pci.domain_id,
                bus: pci.bus_id,
                device: pci.device_id,
                function: pci.function_id,
            };
            bus = vec![
                ("bus_type", "FI_BUS_PCI".into()),
                ("pci", address.to_string()),
            ];
        }
        let state = if self.link.state == FI_LINK_UP {
            "FI_LINK_UP"
        } else {
            "FI_LINK_DOWN"
        };
        let device = vec![
            ("name", name(&self.device[0])),
            ("driver", name(&self.device[4])),
        ];
        let link = vec![
            ("address", name(&self.link_names[0])),
            ("mtu", self.link.mtu.to_string()),
            ("speed", self.link.speed.to_string()),
            ("state", state.into()),
            ("network_type", name(&self.link_names[1])),
        ];
        let mut text = String::from("    nic:\n");
        for (section, rows) in [("device", device), ("bus", bus), ("link", link)] {
            // Writing to a string cannot fail.
            let _ = writeln!(text, "        fi_{section}_attr:");
            text.extend(
                rows.iter()
                    .map(|(key, value)| format!("            {key}: {value}\n")),
            );
        }
        text
    }
}

pub unsafe extern "C" fn close(pointer: *mut fid) -> c_int {
    // SAFETY: each pointer is NULL or was allocated by `export`, and is freed once.
    unsafe {
        if let Some(nic) = pointer.cast::<fid_nic>().as_ref() {
            if let Some(device) = nic.device_attr.as_mut() {
                device_names(device)
                    .into_iter()
                    .for_each(|name| free!((*name)));
            }
            if let Some(link) = nic.link_attr.as_ref() {
                free!(link.address, link.network_type);
            }
            free!(nic.device_attr, nic.bus_attr, nic.link_attr);
        }
        free!(pointer);
    }
    0
}

unsafe extern "C" fn control(nic: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    guard(|| match command as u32 {
        // SAFETY: the NIC is ours, and the argument is where the caller wants the copy.
        FI_DUP if !argument.is_null() => unsafe {
            abi::output(argument.cast(), Nic::import(nic)?.export()?)
        },
        command => Err(object::unknown_command(command)),
    })
}

/// `fi_tostr` has already written the rest of the `fi_info` to the buffer.
unsafe extern "C" fn append_text(nic: *const fid, buffer: *mut c_char, room: usize) -> c_int {
    // SAFETY: the NIC is ours, and the caller's buffer has `room` bytes.
    guard(|| unsafe {
        abi::input(buffer)?;
        let used = libc::strnlen(buffer, room);
        abi::copy_text(&Nic::import(nic)?.text(), buffer.add(used), room - used);
        Ok(())
    })
}
