//! The daemon's socket.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, ptr, thread};

use super::Config;
use super::engine::Handle;
use super::quota::Accounts;
use super::session::Session;
use crate::shared::protocol::{self, Greeting};
use crate::threads::require_room_for_thread;
use uet_sys::socket;

/// Whether a socket takes descriptors, since Linux 6.16. Closing one that was sent can block, so
/// a connection takes none until it has a thread of its own.
const SO_PASSRIGHTS: i32 = 83;
/// The wait before accepting again when the daemon is out of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(50);

pub struct Listener(OwnedFd);

/// Removes the socket's name on drop.
pub struct BoundPath(PathBuf);

impl Drop for BoundPath {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn new_socket() -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new.
    unsafe { socket::own(socket::create()) }
}

/// Removes the socket of a daemon that was killed, and nothing else.
fn remove_stale(path: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("it exists and is not a socket"));
    }
    let probe = new_socket()?;
    socket::set_send_timeout(probe.as_fd(), Duration::from_secs(1))?;
    match socket::connect(probe.as_fd(), path) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Err(io::Error::other("another program listens there")),
    }
}

/// Folders that it makes are open to all, whatever the umask.
fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.as_os_str().is_empty() || folder.exists() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

impl Listener {
    /// Anyone who can enter the socket's folder may attach.
    pub fn bind(path: &Path) -> io::Result<(Self, BoundPath)> {
        path.parent().map_or(Ok(()), make_folder)?;
        remove_stale(path)?;
        let socket = new_socket()?;
        socket::set_option(socket.as_fd(), libc::SO_PASSCRED, 1)?;
        let _ = socket::set_option(socket.as_fd(), SO_PASSRIGHTS, 0);
        socket::bind(socket.as_fd(), path)?;
        let bound = BoundPath(path.to_owned());
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        socket::listen(socket.as_fd())?;
        Ok((Self(socket), bound))
    }

    /// Starts the thread that accepts connections.
    pub fn serve(self, config: &Config, engine: Handle) -> io::Result<()> {
        let mut accounts = Accounts::new(config.clients_per_user);
        let greeting = Greeting::new(&config.interface);
        let accept_all = move || {
            loop {
                let admit = |connection| admit(connection, &mut accounts, greeting, &engine);
                if self.accept().and_then(admit).is_err() {
                    thread::sleep(BACK_OFF);
                }
            }
        };
        let builder = thread::Builder::new().name("listener".into());
        builder.spawn(accept_all).map(drop)
    }

    fn accept(&self) -> io::Result<OwnedFd> {
        let (fd, flags) = (self.0.as_raw_fd(), libc::SOCK_CLOEXEC);
        // SAFETY: the call is given no memory, and returns a new descriptor.
        unsafe { socket::own(libc::accept4(fd, ptr::null_mut(), ptr::null_mut(), flags)) }
    }
}

fn admit(
    connection: OwnedFd,
    accounts: &mut Accounts,
    greeting: Greeting,
    engine: &Handle,
) -> io::Result<()> {
    let peer = socket::peer(connection.as_fd())?;
    let shortage = |_| io::Error::new(io::ErrorKind::QuotaExceeded, "uet-nicd is short of memory");
    match (require_room_for_thread().map_err(shortage)).and_then(|()| accounts.admit(peer.user)) {
        Ok(seat) => {
            let _ = socket::set_option(connection.as_fd(), SO_PASSRIGHTS, 1);
            let session = Session::new(connection, peer, seat, engine.clone());
            let builder = thread::Builder::new().name("client".into());
            builder.spawn(move || session.serve(&greeting)).map(drop)
        }
        Err(refusal) => {
            // The socket is new, so it has room. A client that has left needs no answer.
            let answer = protocol::encode_answer(Err(&refusal));
            let _ = socket::send(connection.as_fd(), &answer, &[]);
            Ok(())
        }
    }
}

/// Tells systemd, if that started this process, that the service is ready.
pub fn tell_service_manager() -> io::Result<()> {
    let Ok(name) = env::var("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    let send = |address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address);
    address.and_then(send).map(drop)
}
