//! Keeps the link bit of every client current while the engine sleeps.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use super::engine::{Engine, Handle};
use uet_sys::socket::{check, own};

/// Longer than the NIC believes its last look at the carrier.
const SETTLE: Duration = Duration::from_millis(300);

pub fn start(engine: Handle) -> io::Result<()> {
    let changes = subscribe()?;
    let watch = move || {
        while take_notice(&changes, 0) {
            while take_notice(&changes, libc::MSG_DONTWAIT) {}
            thread::sleep(SETTLE);
            let _ = engine.call(Engine::refresh);
        }
    };
    let builder = thread::Builder::new().name("link-watch".into());
    builder.spawn(watch).map(drop)
}

/// A socket that gets a notice of each change to any interface.
fn subscribe() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
    // SAFETY: the call returns a new descriptor.
    let socket = unsafe { own(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_ROUTE)) }?;
    // SAFETY: all zeros is a valid address.
    let mut address: libc::sockaddr_nl = unsafe { mem::zeroed() };
    (address.nl_family, address.nl_groups) = (libc::AF_NETLINK as _, libc::RTMGRP_LINK as _);
    let (pointer, len) = (ptr::from_ref(&address).cast(), size_of_val(&address) as _);
    // SAFETY: the address has the length given.
    check(unsafe { libc::bind(socket.as_raw_fd(), pointer, len) })?;
    Ok(socket)
}

/// Throws one notice away, and says whether there may have been a change.
fn take_notice(changes: &OwnedFd, flags: i32) -> bool {
    // SAFETY: the kernel writes nothing to a buffer of no bytes.
    let taken = check(unsafe { libc::recv(changes.as_raw_fd(), ptr::null_mut(), 0, flags) });
    taken
        .err()
        .is_none_or(|error| matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EINTR)))
}
