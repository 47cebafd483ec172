//! A `uet-nicd` of the test's own, and `uetctl` to manage it.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{check, keys, network, process, users};
use crate::fabric::library;
use crate::wait;

/// The daemon needs no privilege, so it runs as `nobody` where there are other users.
pub const OWNER: u32 = 65534;

/// A command for one of the built tools. Another user may be unable to enter the build folder,
/// so it is run through a descriptor.
pub fn tool(name: &str) -> Command {
    let path = library::build_folder().join(name);
    let file = File::open(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let prepare = move || {
        let _open_until_exec = &file;
        process::limit_lifetime();
        Ok(())
    };
    // SAFETY: the hook makes two system calls and no more.
    unsafe { command.arg0(name).pre_exec(prepare) };
    command
}

/// As a service's `AmbientCapabilities=CAP_NET_RAW` does.
fn become_owner_with_net_raw() -> std::io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const NET_RAW: libc::c_ulong = 13;
    const RAISE: libc::c_ulong = libc::PR_CAP_AMBIENT_RAISE as _;
    // The effective, permitted and inheritable sets, in two halves.
    let (header, sets) = ([VERSION_3, 0], [[1u32 << NET_RAW; 3], [0; 3]]);
    // SAFETY: `capset` reads a header and sets of these sizes, and the other calls touch no memory.
    let has_failed = unsafe {
        libc::prctl(libc::PR_SET_KEEPCAPS, 1usize) != 0
            || libc::setgid(OWNER) != 0
            || libc::setuid(OWNER) != 0
            || libc::syscall(libc::SYS_capset, &header, &sets) != 0
            || libc::prctl(libc::PR_CAP_AMBIENT, RAISE, NET_RAW, 0usize, 0usize) != 0
    };
    if has_failed {
        return Err(std::io::Error::last_os_error());
    }
    // A change of user undoes it.
    process::limit_lifetime();
    Ok(())
}

/// It is killed on drop.
pub struct Daemon {
    child: Child,
    pub socket: String,
}

impl Daemon {
    /// Returns once the daemon serves. What this test opens from now on uses it.
    pub fn start(arguments: &[&str]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        network::require_private_run();
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let folder = format!("/run/uet-{}-{number}", std::process::id());
        fs::create_dir(&folder).expect("a folder for the socket");
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).expect("chmod");
        if users::exist() {
            chown(&folder, Some(OWNER), None).expect("chown");
        }
        Self::start_at(format!("{folder}/nicd.sock"), arguments)
    }

    /// Starts a daemon on the socket of an earlier one.
    pub fn start_at(socket: String, arguments: &[&str]) -> Self {
        let notices = format!("{socket}.notify");
        let manager = UnixDatagram::bind(&notices).expect("a notification socket");
        fs::set_permissions(&notices, PermissionsExt::from_mode(0o666)).expect("chmod");
        let mut command = tool("uet-nicd");
        command.args(["--socket", &socket]).args(arguments);
        if users::exist() && crate::runner::is_on_udp() {
            command.uid(OWNER).gid(OWNER);
        } else if users::exist() {
            // SAFETY: the hook makes system calls and no more.
            unsafe { command.pre_exec(become_owner_with_net_raw) };
        }
        if users::exist() {
            command.envs(keys::copy_for(OWNER).map(|file| (keys::KEY_FILE, file.path)));
        }
        let child = command.env("NOTIFY_SOCKET", &notices).spawn();
        let child = child.expect("starting uet-nicd");
        let mut notice = [0; 16];
        (manager.set_read_timeout(Some(wait::DEADLINE))).expect("a timeout");
        let len = manager.recv(&mut notice).expect("uet-nicd did not start");
        assert_eq!(&notice[..len], b"READY=1");
        fs::remove_file(notices).expect("removing a socket");
        process::set_env("FI_UET_DEVICE", &socket);
        Self { child, socket }
    }

    pub fn pid(&self) -> libc::pid_t {
        self.child.id() as libc::pid_t
    }

    /// Runs `uetctl job` with the words of `line`, as `user` if there is one.
    pub fn try_job(&self, user: Option<u32>, line: &str) -> Output {
        let mut command = tool("uetctl");
        command.args(["job", "--socket", &self.socket]);
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        let output = command.args(line.split_whitespace()).output();
        output.expect("running uetctl")
    }

    /// What a successful `uetctl job` prints.
    #[track_caller]
    pub fn job(&self, line: &str) -> String {
        process::printed(self.try_job(None, line))
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been reaped.
        check("kill", unsafe { libc::kill(self.pid(), signal) });
    }

    /// Sends a signal, and waits for the daemon to end.
    pub fn end(mut self, signal: i32) -> ExitStatus {
        self.signal(signal);
        let mut status = None;
        wait::away_until("uet-nicd to end", || {
            status = self.child.try_wait().expect("waitpid");
            status.is_some()
        });
        status.expect("a status")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
