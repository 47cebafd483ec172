//! Calls for any socket, and Unix packet sockets that carry descriptors and credentials.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{io, mem, ptr};

use smallvec::SmallVec;
use zerocopy::FromBytes;

use crate::fork::PrivateFd;

/// The longest message that is received whole.
pub const MAX_MESSAGE: usize = 512;

const NON_BLOCKING: i32 = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

/// Room for credentials and a few descriptors. The kernel closes those that do not fit.
type Control = [u64; 10];

/// The result of a system call that reports failure as a negative number.
pub fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// # Safety
/// `result` is negative, or a descriptor that has no other owner.
pub unsafe fn own(result: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Repeats a call that a signal has interrupted.
pub fn retry<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Makes the socket take only what a classic BPF program accepts. An empty one accepts nothing.
pub fn set_filter(socket: BorrowedFd<'_>, program: &[libc::sock_filter]) -> io::Result<()> {
    const NOTHING: &[libc::sock_filter] = &[libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: 0,
    }];
    let program = if program.is_empty() { NOTHING } else { program };
    let program = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut(),
    };
    set_option(socket, libc::SO_ATTACH_FILTER, program)
}

/// What a socket has sent that has not left the host, the kernel's own overhead included.
pub fn queued_bytes(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: i32 = 0;
    // SAFETY: this request, which Linux also calls SIOCOUTQ, writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes.max(0) as usize
}

/// A new socket, or -1.
pub fn create() -> RawFd {
    // SAFETY: the call takes numbers only.
    unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0) }
}

/// A new socket on which no call waits.
pub fn non_blocking() -> io::Result<PrivateFd> {
    // SAFETY: the new descriptor has no other owner.
    unsafe { PrivateFd::open(|| libc::socket(libc::AF_UNIX, NON_BLOCKING, 0)) }
}

/// Two such sockets, connected to each other.
pub fn pair() -> io::Result<[PrivateFd; 2]> {
    // SAFETY: the array has room for both descriptors, which have no other owner.
    unsafe {
        PrivateFd::open_all(|fds: &mut [RawFd; 2]| {
            libc::socketpair(libc::AF_UNIX, NON_BLOCKING, 0, fds.as_mut_ptr())
        })
    }
}

pub fn listen(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes numbers only.
    check(unsafe { libc::listen(socket.as_raw_fd(), libc::SOMAXCONN) }).map(drop)
}

/// The next connection, on which no call waits.
pub fn accept(listener: BorrowedFd<'_>) -> io::Result<PrivateFd> {
    let (fd, flags) = (
        listener.as_raw_fd(),
        libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
    );
    // SAFETY: no address is asked for, and the new descriptor has no other owner.
    unsafe { PrivateFd::open(|| libc::accept4(fd, ptr::null_mut(), ptr::null_mut(), flags)) }
}

type Naming = unsafe extern "C" fn(RawFd, *const libc::sockaddr, libc::socklen_t) -> i32;

fn name(call: Naming, socket: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as _,
        sun_path: [0; _],
    };
    let (bytes, room) = (path.as_os_str().as_bytes(), address.sun_path.len());
    if bytes.len() >= room {
        let message = format!("a socket's path must be shorter than {room} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    (address.sun_path.iter_mut().zip(bytes)).for_each(|(to, &from)| *to = from as _);
    // An abstract name, which starts with a zero, ends where the length says.
    let len = (size_of_val(&address.sun_family) + bytes.len()) as _;
    let pointer = ptr::from_ref(&address).cast();
    // SAFETY: the address has the length given.
    retry(|| check(unsafe { call(socket.as_raw_fd(), pointer, len) })).map(drop)
}

pub fn bind(socket: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    name(libc::bind, socket, path)
}

pub fn connect(socket: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    name(libc::connect, socket, path)
}

pub fn set_option<T>(socket: BorrowedFd<'_>, option: i32, value: T) -> io::Result<()> {
    set_option_at(socket, libc::SOL_SOCKET, option, value)
}

/// As [`set_option`], for an option of another level.
pub fn set_option_at<T>(
    socket: BorrowedFd<'_>,
    level: i32,
    option: i32,
    value: T,
) -> io::Result<()> {
    let (pointer, len) = (ptr::from_ref(&value).cast(), size_of::<T>() as _);
    // SAFETY: the value has the length given, and the kernel only reads it.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, len) }).map(drop)
}

pub fn option<T: FromBytes>(socket: BorrowedFd<'_>, option: i32) -> io::Result<T> {
    let (mut value, mut len) = (T::new_zeroed(), size_of::<T>() as libc::socklen_t);
    let (fd, pointer) = (socket.as_raw_fd(), ptr::from_mut(&mut value).cast());
    // SAFETY: the value has the length given, and any bytes are valid in it.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, option, pointer, &raw mut len) })?;
    Ok(value)
}

/// Limits how long connecting and sending wait.
pub fn set_send_timeout(socket: BorrowedFd<'_>, timeout: Duration) -> io::Result<()> {
    // Zero would mean no limit.
    let timeout = timeout.max(Duration::from_micros(1));
    let timeout = libc::timeval {
        tv_sec: timeout.as_secs() as _,
        tv_usec: timeout.subsec_micros() as _,
    };
    set_option(socket, libc::SO_SNDTIMEO, timeout)
}

/// Who connected or listened at the other end.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Credentials {
    /// 0 for a process outside our PID namespace.
    pub pid: u32,
    pub user: u32,
    _group: u32,
}

pub fn peer(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    option(socket, libc::SO_PEERCRED)
}

/// Ends the connection for every holder of either end.
pub fn hang_up(socket: BorrowedFd<'_>) {
    // SAFETY: the call takes numbers only.
    unsafe { libc::shutdown(socket.as_raw_fd(), libc::SHUT_RDWR) };
}

/// Tells the other end that nothing more will be sent.
pub fn stop_sending(socket: BorrowedFd<'_>) {
    // SAFETY: the call takes numbers only.
    unsafe { libc::shutdown(socket.as_raw_fd(), libc::SHUT_WR) };
}

/// Whether `fd` has one of `events`, or has hung up, before `timeout` or a signal.
pub fn poll(fd: BorrowedFd<'_>, events: i16, timeout: Option<Duration>) -> bool {
    let entry = libc::pollfd {
        fd: fd.as_raw_fd(),
        events,
        revents: 0,
    };
    crate::cancel::poll(&mut [entry], timeout)
}

fn header(part: &mut libc::iovec, control: &mut Control, control_len: usize) -> libc::msghdr {
    // SAFETY: all zeros is a valid `msghdr`.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (part, 1);
    (header.msg_control, header.msg_controllen) = (control.as_mut_ptr().cast(), control_len as _);
    header
}

pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut part = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let mut control = Control::default();
    let mut header = header(&mut part, &mut control, size_of::<Control>());
    let fd_bytes = size_of_val(fds);
    assert!(fd_bytes <= size_of::<Control>() / 2);
    // SAFETY: the control buffer has room for the descriptors, and a `BorrowedFd` is an `int`.
    unsafe {
        let rights = libc::CMSG_FIRSTHDR(&raw const header);
        ((*rights).cmsg_level, (*rights).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        (*rights).cmsg_len = libc::CMSG_LEN(fd_bytes as u32) as _;
        libc::CMSG_DATA(rights).copy_from_nonoverlapping(fds.as_ptr().cast(), fd_bytes);
        header.msg_controllen = libc::CMSG_SPACE(fd_bytes as u32) as _;
    }
    // SAFETY: all that the header points at is live.
    let send = || unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_NOSIGNAL) };
    retry(|| check(send())).map(drop)
}

#[derive(Default)]
pub struct Message {
    /// Empty once the other end has hung up.
    pub bytes: SmallVec<[u8; MAX_MESSAGE]>,
    pub fds: Vec<OwnedFd>,
    /// The sending process, on a socket with `SO_PASSCRED`.
    pub pid: u32,
}

pub fn receive(socket: BorrowedFd<'_>) -> io::Result<Message> {
    let mut message = Message::default();
    message.bytes.resize(MAX_MESSAGE, 0);
    let mut part = libc::iovec {
        iov_base: message.bytes.as_mut_ptr().cast(),
        iov_len: MAX_MESSAGE,
    };
    let mut control = Control::default();
    let mut header = header(&mut part, &mut control, size_of::<Control>());
    let (fd, flags) = (socket.as_raw_fd(), libc::MSG_CMSG_CLOEXEC);
    // SAFETY: all that the header points at is live and writable.
    let len = retry(|| check(unsafe { libc::recvmsg(fd, &raw mut header, flags) }))?;
    message.bytes.truncate(len as usize);
    // SAFETY: the kernel wrote whole control messages, and made the descriptors for us.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&raw const header);
        while let Some(control) = next.as_ref() {
            let data = libc::CMSG_DATA(next).cast::<RawFd>();
            let words = (control.cmsg_len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
            match control.cmsg_type {
                libc::SCM_RIGHTS => (message.fds)
                    .extend((0..words).map(|word| OwnedFd::from_raw_fd(data.add(word).read()))),
                libc::SCM_CREDENTIALS => message.pid = data.read() as u32,
                _ => {}
            }
            next = libc::CMSG_NXTHDR(&raw const header, next);
        }
    }
    Ok(message)
}

/// A descriptor that becomes readable when the process ends.
pub fn open_process(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes numbers only, and returns a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_pidfd_open, pid, 0) as RawFd) }
}
