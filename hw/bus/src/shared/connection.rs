//! The client's end of the daemon's socket.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use uet_regmap::ids::JobId;
use uet_sys::fork::PrivateFd;
use zerocopy::{FromBytes, IntoBytes};

use super::protocol::{self, EVERYONE, Grant, GrantRecord, Grantee, Greeting, MAGIC, Request};
use crate::inspect::{self, Peers};
use crate::interface::HostInterface;
use crate::threads::lock;
use uet_sys::socket::{self, Message};

/// The daemon can be descheduled for long on a loaded host.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A connection to `uet-nicd`. A forked child does not keep it.
pub struct Connection {
    socket: PrivateFd,
    interface: HostInterface,
    timeout: Duration,
    /// Held from a request to its answer. False once an answer has been missed.
    in_step: Mutex<bool>,
}

impl Connection {
    /// Connects, which attaches nothing yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with_timeout(path, TIMEOUT)
    }

    /// Connects, and waits no longer than `timeout` for that or for any answer.
    pub fn open_with_timeout(path: &Path, timeout: Duration) -> io::Result<Self> {
        // SAFETY: the new descriptor has no other owner.
        let socket = unsafe { PrivateFd::open(socket::create) }?;
        socket::set_send_timeout(socket.as_fd(), timeout)?;
        socket::connect(socket.as_fd(), path).map_err(|cause| unreachable(path, cause))?;
        check_listener(socket::peer(socket.as_fd())?.user, path)?;
        let message = receive(socket.as_fd(), timeout)?;
        let greeting = Greeting::read_from_bytes(protocol::decode_answer(&message.bytes)?).ok();
        let greeting = greeting.filter(|greeting| greeting.magic == MAGIC);
        Ok(Self {
            interface: greeting.ok_or_else(protocol::garbled)?.interface(),
            socket,
            timeout,
            in_step: Mutex::new(true),
        })
    }

    /// The interface that the daemon serves.
    pub fn interface(&self) -> &HostInterface {
        &self.interface
    }

    /// That of the device ABI of the daemon's NIC. A daemon of ABI 1.0 does not know the question.
    pub fn minor_version(&self) -> u16 {
        (self.call(Request::MinorVersion, &[])).map_or(0, |(minor, [])| minor)
    }

    /// Waits for the daemon to end the connection, which until then counts against the user's limit.
    pub fn close(self) {
        socket::stop_sending(self.as_fd());
        let _ = receive(self.as_fd(), self.timeout);
    }

    pub fn grant(&self, job: JobId, grantee: Grantee) -> io::Result<()> {
        match grantee {
            Grantee::User(user) => self.call(Request::GrantToUser { job, user }, &[]),
            Grantee::Tree(pid) => {
                let process = socket::open_process(pid).map_err(|cause| {
                    io::Error::new(cause.kind(), format!("process {pid}: {cause}"))
                })?;
                self.call(Request::GrantToTree { job }, &[process.as_fd()])
            }
        }
        .map(|((), [])| ())
    }

    /// Removes a job's grant to one user, or all its grants. Returns how many there were.
    pub fn revoke(&self, job: JobId, user: Option<u32>) -> io::Result<u64> {
        let user = user.unwrap_or(EVERYONE);
        let (count, []) = self.call(Request::Revoke { job, user }, &[])?;
        Ok(count)
    }

    /// The grants that the caller may see, oldest first.
    pub fn grants(&self) -> io::Result<Vec<Grant>> {
        let (mut grants, mut after) = (Vec::new(), 0);
        loop {
            match self.call::<GrantRecord, 0>(Request::NextGrant { after }, &[]) {
                Ok((record, [])) => {
                    grants.push(record.grant());
                    after = record.serial;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(grants),
                Err(error) => return Err(error),
            }
        }
    }

    /// The peers of all clients, which only the daemon's administrators may see.
    pub fn peers(&self) -> io::Result<Peers> {
        let ((), [file]) = self.call(Request::Peers, &[])?;
        inspect::read_peers(file.as_fd())
    }

    /// Sends a request, and returns the body and the descriptors of its answer.
    pub(super) fn call<T: FromBytes, const FDS: usize>(
        &self,
        request: Request,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<(T, [OwnedFd; FDS])> {
        let mut in_step = lock(&self.in_step);
        if !std::mem::take(&mut *in_step) {
            return Err(gone());
        }
        socket::send(self.as_fd(), request.encode().as_bytes(), fds).map_err(
            |cause| match cause.kind() {
                ErrorKind::BrokenPipe => gone(),
                _ => cause,
            },
        )?;
        let message = receive(self.as_fd(), self.timeout)?;
        *in_step = true;
        let body = T::read_from_bytes(protocol::decode_answer(&message.bytes)?);
        let body = body.map_err(|_| protocol::garbled())?;
        // The kernel drops the descriptors that this process has no room for.
        let fds = message.fds.try_into();
        Ok((
            body,
            fds.or(Err(io::Error::from_raw_os_error(libc::EMFILE)))?,
        ))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn receive(socket: BorrowedFd<'_>, timeout: Duration) -> io::Result<Message> {
    let start = Instant::now();
    while !socket::poll(socket, libc::POLLIN, Some(timeout / 30)) {
        if start.elapsed() > timeout && !socket::poll(socket, libc::POLLIN, Some(Duration::ZERO)) {
            let message = format!("uet-nicd gave no answer in {timeout:?}");
            return Err(io::Error::new(ErrorKind::TimedOut, message));
        }
    }
    (socket::receive(socket).ok())
        .filter(|message| !message.bytes.is_empty())
        .ok_or_else(gone)
}

fn gone() -> io::Error {
    io::Error::new(ErrorKind::ConnectionReset, "uet-nicd has gone away")
}

fn unreachable(path: &Path, cause: io::Error) -> io::Error {
    let advice = match cause.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => "; is uet-nicd running?",
        ErrorKind::PermissionDenied => "; this user needs access to the socket and its folders",
        _ => "",
    };
    let message = format!("cannot connect to {}: {cause}{advice}", path.display());
    io::Error::new(cause.kind(), message)
}

/// The daemon gets all of a client's memory, so it must not be whoever got to a path first.
fn check_listener(listener: u32, path: &Path) -> io::Result<()> {
    // SAFETY: neither call touches memory.
    let (user, is_setuid) = unsafe { (libc::geteuid(), libc::getauxval(libc::AT_SECURE) != 0) };
    let is_open = |folder: &Path| {
        (folder.metadata()).map_or(true, |metadata| metadata.permissions().mode() & 0o002 != 0)
    };
    let reason = if listener == 0 || listener == user {
        return Ok(());
    } else if is_setuid {
        "this program runs with raised privileges".to_owned()
    } else {
        let paths = [std::path::absolute(path)?, path.canonicalize()?];
        let mut folders = paths.iter().flat_map(|path| path.ancestors().skip(1));
        match folders.find(|folder| is_open(folder)) {
            Some(folder) => format!("anyone can write to {}", folder.display()),
            None => return Ok(()),
        }
    };
    let message = format!(
        "{} is served by user {listener}, who is neither root nor you, and {reason}",
        path.display()
    );
    Err(io::Error::new(ErrorKind::PermissionDenied, message))
}
