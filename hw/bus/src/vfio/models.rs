//! The PCI devices that serve the register map. A vendor adds a line here.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

#[derive(Debug)]
pub struct Model {
    pub id: PciId,
    pub name: &'static str,
    /// The BAR that holds the register page, with the doorbell pages after it.
    pub bar: u32,
    /// The register page's offset in that BAR, a multiple of 4096.
    pub offset: usize,
}

pub const MODELS: &[Model] = &[Model {
    id: PciId {
        vendor: 0x1AF4,
        device: 0x1110,
    },
    name: "software NIC behind QEMU's ivshmem-doorbell",
    bar: 2,
    offset: 0,
}];

impl PciId {
    pub fn model(self) -> Option<&'static Model> {
        MODELS.iter().find(|model| model.id == self)
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}
