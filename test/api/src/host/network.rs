//! A private network for each test, so that no packet can reach anything but the test itself.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, ptr};

use super::{process, shared_nics};
use crate::runner::{is_embedded, missing, skip};

pub const LOOPBACK_MTU: u32 = 65536;

static ISOLATED: AtomicBool = AtomicBool::new(false);

fn unshare(flags: i32) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::unshare(flags) == 0 }
}

/// Becomes root of a new user namespace.
fn become_root() -> bool {
    // SAFETY: the calls touch no memory.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    unshare(libc::CLONE_NEWUSER)
        && fs::write("/proc/self/setgroups", "deny").is_ok()
        && fs::write("/proc/self/uid_map", format!("0 {user} 1")).is_ok()
        && fs::write("/proc/self/gid_map", format!("0 {group} 1")).is_ok()
}

/// Moves this process to namespaces with only a loopback interface, where that is allowed.
pub fn isolate() {
    let flags = libc::CLONE_NEWNET | libc::CLONE_NEWNS;
    let has_ip = ip_command().arg("-V").output().is_ok();
    if has_ip && (unshare(flags) || (become_root() && unshare(flags))) {
        ISOLATED.store(true, Ordering::Relaxed);
        adjust_mounts();
        ip("link set lo up");
    }
}

/// Gives the namespace a `/sys` that shows its own interfaces, and hides `/proc/kallsyms`, which
/// libfabric's verbs provider would spend 0.1 s of every test reading. Neither is essential.
fn adjust_mounts() {
    let mount = |source: &std::ffi::CStr, target: &std::ffi::CStr, flags| {
        let (source, target) = (source.as_ptr(), target.as_ptr());
        // SAFETY: the arguments are C strings.
        unsafe { libc::mount(source, target, source, flags, ptr::null()) == 0 }
    };
    if mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE) {
        mount(c"sysfs", c"/sys", 0);
        mount(c"/dev/null", c"/proc/kallsyms", libc::MS_BIND);
    }
}

pub fn is_private() -> bool {
    ISOLATED.load(Ordering::Relaxed)
}

/// How many datagrams the kernel has given to the UDP sockets of this network.
pub fn udp_datagrams_received() -> u64 {
    let read = |name| fs::read_to_string(format!("/proc/thread-self/net/{name}"));
    let (v4, v6) = (
        read("snmp").expect("/proc"),
        read("snmp6").unwrap_or_default(),
    );
    let count = |text: &str, label| -> Option<u64> {
        let mut lines = text.lines().filter_map(|line| line.strip_prefix(label));
        lines.next_back()?.split_whitespace().next()?.parse().ok()
    };
    count(&v4, "Udp:").expect("a count") + count(&v6, "Udp6InDatagrams").unwrap_or(0)
}

/// Skips the test unless it has a network of its own.
pub fn require_private() {
    if !is_embedded() && !ISOLATED.load(Ordering::Relaxed) && shared_nics::count() == 0 {
        skip("the NIC is outside the test's network");
    }
    if !ISOLATED.load(Ordering::Relaxed) {
        missing("a network namespace needs iproute2, and root or user namespaces");
    }
}

/// Hides the machine's `/run`, so that the test's sockets end with it, and meet no others.
pub fn require_private_run() {
    static MOUNTED: Once = Once::new();
    require_private();
    MOUNTED.call_once(|| {
        let (tmpfs, none) = (c"tmpfs".as_ptr(), ptr::null());
        let (private, mode) = (libc::MS_REC | libc::MS_PRIVATE, c"mode=755".as_ptr());
        // SAFETY: the arguments are C strings or null.
        let mounted = unsafe {
            libc::mount(none, c"/".as_ptr(), none, private, none.cast()) == 0
                && libc::mount(tmpfs, c"/run".as_ptr(), tmpfs, 0, mode.cast()) == 0
        };
        if !mounted {
            missing("a private /run needs the right to mount");
        }
    });
}

fn ip_command() -> Command {
    let mut command = Command::new("ip");
    let path = env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{path}:/usr/sbin:/sbin"));
    command
}

/// Runs lines of `ip` commands in the test's own network.
#[track_caller]
pub fn ip(lines: &str) {
    ip_for("-4", lines);
}

#[track_caller]
pub(super) fn ip_for(family: &str, lines: &str) {
    require_private();
    let mut command = ip_command();
    // Addresses name their own family; only rules need to be told.
    command
        .args((family == "-6").then_some(family))
        .args(["-batch", "-"]);
    let mut child = command.stdin(Stdio::piped()).spawn().expect("ip");
    let written = child
        .stdin
        .take()
        .expect("a pipe")
        .write_all(lines.as_bytes());
    let status = child.wait().expect("ip");
    assert!(
        written.is_ok() && status.success(),
        "ip failed on:\n{lines}"
    );
}

/// Sets a value under `/proc/sys/net` in the test's own network.
pub fn sysctl(name: &str, value: &str) {
    require_private();
    fs::write(format!("/proc/sys/net/{name}"), value).expect("a network setting");
}

/// Gives loopback an MTU, and leaves it only its IPv6 address if `ipv6`.
pub fn shape_loopback(mtu: u32, ipv6: bool) {
    ip(&format!("link set lo mtu {mtu}"));
    if ipv6 {
        ip("address del 127.0.0.1/8 dev lo");
    }
}

/// Moves this child process to a network of its own, for its parent to add a link to.
pub fn leave_parent() {
    assert!(
        unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS),
        "a network namespace"
    );
    ISOLATED.store(true, Ordering::Relaxed);
    adjust_mounts();
    ip("link set lo up");
}

/// Makes what this test opens from now on use `interface`.
pub fn use_interface(interface: &str) {
    process::set_env("FI_UET_IFACE", interface);
    shared_nics::restart();
}

/// Waits until the kernel reports that `interface` has a carrier.
pub fn wait_for_link(interface: &str) {
    crate::wait::away_until("a link to come up", || {
        let shown = ip_command().args(["link", "show", interface]).output();
        String::from_utf8_lossy(&shown.expect("ip").stdout).contains("state UP")
    });
}
