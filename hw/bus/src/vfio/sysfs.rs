//! What the kernel says about a PCI function before it is opened.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::models::{MODELS, PciId};
use crate::interface::PciAddress;

const DEVICES: &str = "/sys/bus/pci/devices";
pub(super) const DRIVER: &str = "vfio-pci";

#[derive(Debug)]
pub struct Facts {
    pub address: PciAddress,
    pub id: PciId,
    pub driver: Option<String>,
    pub iommu_group: Option<u32>,
}

/// The functions on this host whose ID is in the table of models.
pub fn list() -> Vec<Facts> {
    let entries = fs::read_dir(DEVICES).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| Facts::read(entry.file_name().to_str()?.parse().ok()?).ok())
        .filter(|facts| facts.id.model().is_some())
        .collect();
    found.sort_by_key(|facts| facts.address.to_string());
    found
}

impl Facts {
    pub fn read(address: PciAddress) -> io::Result<Self> {
        let folder = Path::new(DEVICES).join(address.to_string());
        let number = |file| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            u16::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
        };
        let link = |file| {
            Some(
                fs::read_link(folder.join(file))
                    .ok()?
                    .file_name()?
                    .to_str()?
                    .to_owned(),
            )
        };
        let (Some(vendor), Some(device)) = (number("vendor"), number("device")) else {
            let message = "this host has no such device; `lspci -D` lists those it has";
            return Err(io::Error::new(ErrorKind::NotFound, message));
        };
        Ok(Self {
            address,
            id: PciId { vendor, device },
            driver: link("driver"),
            iommu_group: link("iommu_group").and_then(|group| group.parse().ok()),
        })
    }

    /// The IOMMU group, or what keeps the function from being used.
    pub fn usable_group(&self) -> io::Result<u32> {
        let refuse = |message: String| Err(io::Error::new(ErrorKind::Unsupported, message));
        if self.id.model().is_none() {
            let known: Vec<_> = MODELS.iter().map(|model| model.id.to_string()).collect();
            return refuse(format!(
                "its ID {} is not that of a known UET device ({}). Check FI_UET_DEVICE, or add the \
                 device to hw/bus/src/vfio/models.rs",
                self.id,
                known.join(", ")
            ));
        }
        let Some(group) = self.iommu_group else {
            return refuse(
                "it is behind no IOMMU. Turn on VT-d or AMD-Vi in the firmware, and on Intel boot \
                 with intel_iommu=on"
                    .into(),
            );
        };
        if self.driver.as_deref() != Some(DRIVER) {
            let (address, driver) = (self.address, self.driver.as_deref().unwrap_or("no driver"));
            return refuse(format!(
                "it is bound to {driver}, not {DRIVER}. As root: driverctl set-override {address} {DRIVER}"
            ));
        }
        Ok(group)
    }
}
