//! The server's side of QEMU's ivshmem protocol: numbers, some with a descriptor attached.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use uet_sys::EventFd;

const VERSION: i64 = 0;
const GUEST_ID: i64 = 0;
const SHARED_MEMORY: i64 = -1;

/// Waits for QEMU, and gives it the BAR's memory and one eventfd for each MSI-X vector.
pub fn accept(socket: &Path, bar: BorrowedFd, vectors: &[EventFd]) -> io::Result<UnixStream> {
    let (qemu, _) = UnixListener::bind(socket)?.accept()?;
    send(&qemu, VERSION, &[])?;
    send(&qemu, GUEST_ID, &[])?;
    send(&qemu, SHARED_MEMORY, &[bar])?;
    vectors
        .iter()
        .try_for_each(|vector| send(&qemu, GUEST_ID, &[vector.as_fd()]))?;
    Ok(qemu)
}

fn send(qemu: &UnixStream, number: i64, fds: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    sendmsg(
        qemu,
        &[IoSlice::new(&number.to_le_bytes())],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}
