//! What `FI_UET_DEVICE` names.

use std::fmt;
use std::path::PathBuf;

use crate::interface::PciAddress;
use crate::shared::DEFAULT_SOCKET;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeviceName {
    /// One software NIC per domain, inside the process.
    #[default]
    Embedded,
    /// The NIC of the `uet-nicd` that listens on this socket.
    Shared(PathBuf),
    /// A PCI function, through VFIO.
    Pci(PciAddress),
}

impl DeviceName {
    pub const ACCEPTED: &str = "embedded, shared, the path of a uet-nicd socket (with a slash), or a PCI address such as 0000:3b:00.0";

    pub fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("embedded") {
            return Some(Self::Embedded);
        } else if text.eq_ignore_ascii_case("shared") {
            return Some(Self::Shared(DEFAULT_SOCKET.into()));
        } else if text.contains('/') {
            return Some(Self::Shared(text.into()));
        }
        text.parse().ok().map(Self::Pci)
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded => f.write_str("embedded"),
            Self::Shared(path) => path.display().fmt(f),
            Self::Pci(address) => address.fmt(f),
        }
    }
}
