//! Accelerators whose memory only an application's own callbacks can copy.

use std::ffi::{CStr, c_int, c_void};

/// The libraries through which a process allocates such memory: AMD's HIP, and the driver that
/// Level Zero loads for an Intel GPU. libfabric itself may load the layers around them on any host.
const RUNTIMES: [&str; 2] = ["libamdhip64.so", "libze_intel_gpu.so"];

/// One of those libraries, if this process has it loaded.
pub fn loaded_runtime() -> Option<&'static str> {
    /// Ends the walk with a runtime's position, plus one.
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, whose name is NULL or a string.
        let path = unsafe {
            let name = (*object).dlpi_name;
            (!name.is_null()).then(|| CStr::from_ptr(name))
        };
        let path = path.unwrap_or_default().to_bytes();
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let found = RUNTIMES
            .iter()
            .position(|name| file.starts_with(name.as_bytes()));
        found.map_or(0, |position| position as c_int + 1)
    }
    // SAFETY: `visit` uses no data of ours.
    let number = unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };
    RUNTIMES.get((number as usize).checked_sub(1)?).copied()
}
