//! What `FI_UET_DEVICE` names.

use std::fmt;

use crate::link::PciAddress;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeviceName {
    /// One software NIC per domain, inside the process.
    #[default]
    Embedded,
    /// A PCI function, through VFIO.
    Pci(PciAddress),
}

impl DeviceName {
    pub const ACCEPTED: &str = "embedded, or a PCI address such as 0000:3b:00.0";

    pub fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("embedded") {
            return Some(Self::Embedded);
        }
        text.parse().ok().map(Self::Pci)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded => f.write_str("embedded"),
            Self::Pci(address) => address.fmt(f),
        }
    }
}
