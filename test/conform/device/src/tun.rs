//! TUN and TAP interfaces.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};

/// The interface lasts as long as the file, which gives and takes one packet at a time. `kind` is
/// `IFF_TUN` or `IFF_TAP`.
pub fn create(name: &str, kind: libc::c_int) -> Result<File> {
    ensure!(name.len() < libc::IFNAMSIZ, "the name {name} is too long");
    let options = File::options().read(true).write(true).open("/dev/net/tun");
    let file = options.context("cannot open /dev/net/tun")?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (kind | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: TUNSETIFF takes an `ifreq`.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) };
    uet_sys::socket::check(result).with_context(|| format!("cannot make {name}"))?;
    Ok(file)
}
