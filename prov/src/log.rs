//! Logging through `FI_LOG_LEVEL`.

use std::ffi::{CStr, CString, c_int};
use std::fmt;
use std::io::{self, Write};

use libfabric_sys::*;

use crate::provider;

macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        $crate::log::write(
            libfabric_sys::$level,
            module_path!(),
            line!(),
            format_args!($($message)+),
        )
    };
}

#[cold]
pub fn write(level: fi_log_level, module: &str, line: u32, message: fmt::Arguments) {
    crate::abi::with_host_state_saved(|| emit(level, module, line, message));
}

fn emit(level: fi_log_level, module: &str, line: u32, message: fmt::Arguments) {
    let module = module.split_once("::").map_or(module, |(_, path)| path);
    match provider::logger() {
        Some(logger) => {
            let subsystem = subsystem(module);
            if logger.enabled(level, subsystem) {
                let (place, text) = (c_string(module), c_string(message));
                logger.write(level, subsystem, &place, line as c_int, &text);
            }
        }
        // A statically linked libfabric has no symbols to find.
        None if asked_for(level) => {
            let line = format!("libfabric:uet:{module}:{line} {message}\n");
            // There is nowhere to report a failure to log.
            let _ = io::stderr().write_all(line.as_bytes());
        }
        None => {}
    }
}

fn subsystem(module: &str) -> fi_log_subsys {
    match module.split("::").next().unwrap_or(module) {
        "av" | "address" => FI_LOG_AV,
        "counter" => FI_LOG_CNTR,
        "cq" => FI_LOG_CQ,
        "domain" | "device" | "job" => FI_LOG_DOMAIN,
        "ep" | "deferred" => FI_LOG_EP_CTRL,
        "eq" => FI_LOG_EQ,
        "fabric" => FI_LOG_FABRIC,
        "mr" | "hmem" => FI_LOG_MR,
        _ => FI_LOG_CORE,
    }
}

fn asked_for(level: fi_log_level) -> bool {
    let setting = std::env::var("FI_LOG_LEVEL").unwrap_or_default();
    ["warn", "trace", "info", "debug"]
        .iter()
        .skip(level as usize)
        .any(|name| setting.eq_ignore_ascii_case(name))
}

/// `text` for C, cut at its first NUL.
pub fn c_string(text: impl fmt::Display) -> CString {
    let bytes = format!("{text}\0").into_bytes();
    CStr::from_bytes_until_nul(&bytes).map_or_else(|_| CString::default(), CStr::to_owned)
}
