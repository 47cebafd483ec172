//! What can go wrong between the driver and a device.

use std::time::Duration;
use std::{fmt, io};

use uet_regmap::admin::AdminOpcode;
use uet_regmap::status::Status;
use uet_regmap::{ABI_MAJOR, IDENTITY};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// The ring is full, or the device holds enough for this peer. Nothing was posted.
    Again,
    /// The device refused an admin command.
    Command { opcode: AdminOpcode, status: Status },
    /// The context or the whole function has stopped; its operations will never complete.
    Stopped(Status),
    /// The caller's request cannot be put to the device.
    Invalid(&'static str),
    /// The object was made before `fork`, and stayed with the parent.
    Forked,
    /// The bus failed.
    Bus {
        action: &'static str,
        cause: io::Error,
    },
    /// Registers read as all ones.
    AllOnes,
    /// IDENTITY is not that of a UET device.
    Foreign { identity: u32 },
    /// The device speaks another major version of the ABI.
    AbiVersion { major: u16, minor: u16 },
    /// A register did not take the value that answers a request.
    Timeout {
        register: &'static str,
        expected: u32,
        actual: u32,
        after: Duration,
    },
    /// The device's answer breaks the ABI.
    BadReply(&'static str),
}

impl Error {
    /// The nearest device status, for callers that map those to error codes.
    pub fn status(&self) -> Status {
        match self {
            Self::Command { status, .. } | Self::Stopped(status) => *status,
            Self::Bus { cause, .. } if cause.kind() == io::ErrorKind::InvalidInput => {
                Status::LOCAL_FAULT
            }
            Self::Bus { cause, .. } if cause.kind() == io::ErrorKind::Unsupported => {
                Status::UNSUPPORTED
            }
            Self::Again | Self::Bus { .. } => Status::LIMIT,
            Self::Invalid(_) => Status::BAD_FIELD,
            Self::Forked => Status::BAD_STATE,
            Self::Foreign { .. } | Self::AbiVersion { .. } => Status::UNSUPPORTED,
            Self::AllOnes | Self::Timeout { .. } | Self::BadReply(_) => Status::DEVICE_FAILED,
        }
    }

    /// For `map_err` on a call to the bus.
    pub(crate) fn bus(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Bus { action, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Again => f.write_str("the ring is full or the peer is paused; try again"),
            Self::Command { opcode, status } => write!(f, "{opcode:?}: {}", status.meaning()),
            Self::Stopped(status) => write!(f, "the context has stopped: {}", status.meaning()),
            Self::Invalid(why) => f.write_str(why),
            Self::Forked => f.write_str("the device belongs to the parent process; open a new one"),
            Self::Bus { action, cause } => write!(f, "cannot {action}: {cause}"),
            Self::AllOnes => f.write_str(
                "register IDENTITY reads 0xffffffff: the device is not answering. Check its power \
                 state, its PCIe link and that memory decoding is on (lspci -vv), then reset it",
            ),
            Self::Foreign { identity } => write!(
                f,
                "register IDENTITY: expected {IDENTITY:#010x}, read {identity:#010x}: this is not \
                 a UET device. Check FI_UET_DEVICE, and that the device's firmware is loaded"
            ),
            Self::AbiVersion { major, minor } => write!(
                f,
                "register ABI_VERSION: expected major version {ABI_MAJOR}, read {major}.{minor}. \
                 Use a provider and a device of the same major version"
            ),
            Self::Timeout {
                register,
                expected,
                actual,
                after,
            } => write!(
                f,
                "register {register}: expected {expected:#010x}, read {actual:#010x} after {after:?}"
            ),
            Self::BadReply(what) => write!(f, "the device answered with {what}"),
        }
    }
}

impl std::error::Error for Error {}
