//! Standard error, which belongs to the application and may be in any state.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use crate::cancel;
use crate::signals::write_without_signals;

/// A pipe takes this much whole, so the lines of many processes do not mix.
const LONGEST_LINE: usize = 512;

/// Writes one line, if that can be done at once. It allocates nothing, raises no signal, and is no
/// cancellation point.
pub fn write_line(text: fmt::Arguments) {
    let mut line = [0; LONGEST_LINE];
    let mut rest = &mut line[..LONGEST_LINE - 1];
    // A line that is too long is cut.
    let _ = rest.write_fmt(text);
    let len = LONGEST_LINE - rest.len();
    line[len - 1] = b'\n';
    if !is_writable() {
        return;
    }
    // SAFETY: the kernel reads `len` bytes of `line`.
    let write =
        || unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, line.as_ptr(), len) };
    let _ = write_without_signals(|| match write() {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    });
}

fn is_writable() -> bool {
    let mut entry = [libc::pollfd {
        fd: libc::STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    }];
    // With standard error closed, its number goes to some other file, such as one of the NIC's.
    // Those close on `exec`, which standard error does not.
    // SAFETY: the call touches no memory.
    let flags = unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) };
    flags == 0 && cancel::poll(&mut entry, Some(Duration::ZERO))
}
