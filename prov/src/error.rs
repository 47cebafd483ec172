//! libfabric's error numbers, and how the device's statuses become them.

use std::ffi::c_int;
use std::io;

use libfabric_sys::*;
use uet_regmap::admin::AdminOpcode;
use uet_regmap::failure::Reason;
use uet_regmap::status::{Refusal, Status};

/// A positive libfabric error number. Its cause has been logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

/// Logs why a call fails, and gives its [`Errno`].
macro_rules! errno {
    ($number:expr, $($cause:tt)+) => {{
        log!(FI_LOG_WARN, $($cause)+);
        $crate::error::Errno($number)
    }};
}

/// Fails the call unless `$condition` holds.
macro_rules! ensure {
    ($condition:expr, $($errno:tt)+) => {
        if !$condition {
            return Err(errno!($($errno)+));
        }
    };
}

/// `prov_errno` is a UET return code below this, and a device status plus this above.
const STATUS_BASE: c_int = 0x100;

impl Errno {
    pub fn of_io(action: &str, cause: &io::Error) -> Self {
        let number = cause.raw_os_error().unwrap_or(match cause.kind() {
            io::ErrorKind::InvalidInput => FI_EINVAL,
            io::ErrorKind::PermissionDenied => FI_EACCES,
            io::ErrorKind::AddrNotAvailable => FI_EADDRNOTAVAIL,
            io::ErrorKind::AddrInUse => FI_EADDRINUSE,
            io::ErrorKind::OutOfMemory => FI_ENOMEM,
            io::ErrorKind::QuotaExceeded => FI_ENOSPC,
            io::ErrorKind::ResourceBusy => FI_EBUSY,
            _ => FI_EIO,
        });
        errno!(number, "cannot {action}: {cause}")
    }
}

impl From<uet_driver::Error> for Errno {
    #[inline]
    fn from(error: uet_driver::Error) -> Self {
        match error {
            uet_driver::Error::Again => Self(FI_EAGAIN),
            uet_driver::Error::Bus { action, cause } => Self::of_io(action, &cause),
            uet_driver::Error::Stopped(_) => errno!(FI_EIO, "{error}"),
            uet_driver::Error::Command {
                opcode,
                status: Status::LIMIT,
            } => errno!(FI_ENOSPC, "{error}{}", limit_advice(opcode)),
            _ => errno!(status_errno(error.status()), "{error}"),
        }
    }
}

/// Fails a call that would keep so many more bytes, if they may be lacking.
pub fn require_memory(bytes: usize) -> Result<()> {
    ensure!(
        uet_bus::heap::has_room_for(bytes),
        FI_ENOMEM,
        "the process is short of memory"
    );
    Ok(())
}

fn limit_advice(opcode: AdminOpcode) -> &'static str {
    match opcode {
        AdminOpcode::CREATE_ENDPOINT => "; on a shared NIC, see uet-nicd's --max-endpoints",
        AdminOpcode::CREATE_REGION | AdminOpcode::EXPORT_MEMORY | AdminOpcode::IMPORT_MEMORY => {
            "; on a shared NIC, see uet-nicd's --max-regions"
        }
        _ => "",
    }
}

/// Refuses flags that `what` would otherwise ignore.
#[inline]
pub fn only_flags(flags: u64, known: u64, what: &str) -> Result<()> {
    let unknown = flags & !known;
    ensure!(
        unknown == 0,
        FI_EBADFLAGS,
        "{what} cannot have the flags {unknown:#x}"
    );
    Ok(())
}

/// The `err` and `prov_errno` of a failed operation.
pub fn completion_error(status: Status, return_code: u8) -> (c_int, c_int) {
    match status {
        Status::REFUSED => (refusal_errno(Refusal(return_code)), return_code.into()),
        _ => (status_errno(status), STATUS_BASE + c_int::from(status.0)),
    }
}

/// What a `prov_errno` stands for, unless it is 0.
pub fn reason_of(prov_errno: c_int) -> Option<Reason> {
    match u8::try_from(prov_errno) {
        Ok(0) => None,
        Ok(code) => Some(Reason::new(Status::REFUSED, code)),
        Err(_) => {
            let status = u16::try_from(prov_errno.saturating_sub(STATUS_BASE));
            Some(Reason::new(Status(status.unwrap_or(u16::MAX)), 0))
        }
    }
}

fn status_errno(status: Status) -> c_int {
    match status {
        Status::BAD_HANDLE | Status::BAD_FIELD | Status::BAD_PEER => FI_EINVAL,
        Status::BAD_STATE => FI_EOPBADSTATE,
        Status::BUSY => FI_EBUSY,
        Status::LIMIT | Status::NO_DOORBELL => FI_ENOSPC,
        Status::NO_MEMORY => FI_ENOMEM,
        Status::BAD_OPCODE | Status::UNSUPPORTED => FI_EOPNOTSUPP,
        Status::JOB_DENIED | Status::TOKEN_RIGHTS => FI_EACCES,
        Status::KEY_IN_USE | Status::BAD_TOKEN => FI_ENOKEY,
        Status::KEY_REJECTED => FI_EKEYREJECTED,
        Status::ADDRESS_IN_USE | Status::NO_FREE_PORT => FI_EADDRINUSE,
        Status::ADDRESS_UNAVAILABLE => FI_EADDRNOTAVAIL,
        Status::CANCELLED => FI_ECANCELED,
        Status::TRUNCATED => FI_ETRUNC,
        Status::NO_MESSAGE => FI_ENOMSG,
        Status::TIMED_OUT => FI_ETIMEDOUT,
        Status::PORT_CLOSED => FI_ECONNREFUSED,
        Status::UNREACHABLE => FI_EHOSTUNREACH,
        Status::PEER_RESET => FI_ECONNRESET,
        Status::PATH_MTU => FI_EMSGSIZE,
        Status::LOCAL_FAULT => FI_EFAULT,
        Status::PROTECTION_MISMATCH | Status::CONGESTION_MISMATCH => libc::EPROTO,
        Status::SENDER_ABORTED => FI_ECONNABORTED,
        _ => FI_EIO,
    }
}

fn refusal_errno(refusal: Refusal) -> c_int {
    match refusal {
        Refusal::PERM_VIOLATION
        | Refusal::OP_VIOLATION
        | Refusal::BAD_INDEX
        | Refusal::BAD_PID
        | Refusal::BAD_JOB_ID
        | Refusal::BAD_MKEY
        | Refusal::BAD_ADDR => FI_EACCES,
        Refusal::AT_INVALID
        | Refusal::AT_PERM
        | Refusal::AT_ATS_ERROR
        | Refusal::AT_NO_TRANS
        | Refusal::AT_OUT_OF_RANGE => FI_EFAULT,
        Refusal::TOO_LONG => FI_ETRUNC,
        Refusal::UNSUPPORTED_OP | Refusal::AMO_UNSUPPORTED_OP | Refusal::AMO_UNSUPPORTED_DT => {
            FI_EOPNOTSUPP
        }
        Refusal::UNSUPPORTED_SIZE => FI_EMSGSIZE,
        Refusal::AMO_UNSUPPORTED_SIZE | Refusal::AMO_UNALIGNED => FI_EINVAL,
        Refusal::CANCELLED => FI_ECONNRESET,
        _ => FI_EIO,
    }
}
