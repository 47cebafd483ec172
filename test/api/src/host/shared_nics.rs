//! Runs a test on shared NICs of its own, as `UET_TEST_SHARED_NICS` asks.

use std::env;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::{Daemon, check, network, process, users};
use crate::runner::{Variant, network_links};

const COUNT: &str = "UET_TEST_SHARED_NICS";
/// The socket that the next domain but one uses, where there are two.
const OTHER: &str = "UET_TEST_OTHER_DEVICE";
const DEVICE: &str = "FI_UET_DEVICE";

/// The job IDs that tests name. The oldest grant is the default, so the fallback job comes first.
const JOBS: &str = "0xFFFFFF 0 1 7 77 0x010203 0x030201 0x0A0B0C 0x0A0B0D 0x123456 0x800001";

static RUNNING: Mutex<Vec<Daemon>> = Mutex::new(Vec::new());
static NIC_EACH: AtomicBool = AtomicBool::new(false);

/// 0, 1, or 2 in two network namespaces.
pub fn count() -> u32 {
    let count = env::var(COUNT).map_or(Some(0), |text| text.parse().ok());
    (count.filter(|count| *count <= 2)).unwrap_or_else(|| panic!("{COUNT} takes 0, 1 or 2"))
}

fn running() -> MutexGuard<'static, Vec<Daemon>> {
    RUNNING.lock().expect("not poisoned")
}

fn add(arguments: &[&str]) -> String {
    let daemon = Daemon::start(&[&["--accelerators"], arguments].concat());
    daemon.job(&format!("add {JOBS} --user {}", users::current()));
    let socket = daemon.socket.clone();
    running().push(daemon);
    socket
}

/// Starts the daemons, if any. A child that has left its parent's network needs its own.
pub fn start() {
    match count() {
        0 => {}
        1 => _ = add(&[]),
        _ => start_two(),
    }
}

/// Moves the one NIC to the interface that the test has just chosen.
pub(super) fn restart() {
    if !std::mem::take(&mut *running()).is_empty() {
        start();
    }
}

pub(crate) fn give_each_domain_its_own() {
    NIC_EACH.store(count() > 0, Ordering::Relaxed);
}

/// The daemons that this process has started.
pub(super) fn pids() -> Vec<libc::pid_t> {
    running().iter().map(Daemon::pid).collect()
}

/// Runs `open` on a new daemon, which takes its settings from the environment as it is now.
fn on_new_nic<T>(open: impl FnOnce() -> T) -> T {
    let (usual, host) = (env::var(DEVICE), running().len() + 10);
    let interface = env::var("FI_UET_IFACE").expect("an interface");
    let (address, options) = match Variant::current().ipv6 {
        true => (format!("2001:db8::{host}"), "nodad"),
        false if interface == "lo" => (format!("127.0.0.{host}"), ""),
        false => (format!("198.51.100.{host}"), ""),
    };
    network::ip(&format!("address add {address} dev {interface} {options}"));
    add(&["--iface", &address]);
    let opened = open();
    process::set_env(DEVICE, &usual.expect("a first daemon"));
    opened
}

/// Grants the job IDs below `end` too.
pub(crate) fn grant_below(end: u32) {
    let jobs: String = (0..end).map(|job| format!("{job} ")).collect();
    for daemon in running().iter().filter(|_| end > 0) {
        daemon.job(&format!("add {jobs} --user {}", users::current()));
    }
}

fn start_two() {
    let namespace = || File::open("/proc/thread-self/ns/net").expect("/proc");
    let enter = |namespace: &File| {
        // SAFETY: the descriptor is open.
        check("setns", unsafe {
            libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET)
        })
    };
    let configure = |host: u32| {
        network::ip(&format!(
            "address add 198.51.100.{host}/24 dev uet0
             link set uet0 addrgenmode none mtu 9000 up
             link set lo up"
        ));
    };
    let near = namespace();
    // SAFETY: the call touches no memory.
    check("unshare", unsafe { libc::unshare(libc::CLONE_NEWNET) });
    let far = namespace();
    // With unequal indices, the kernel reports the carrier at once and not up to a second later.
    let path = format!("/proc/{}/fd/{}", std::process::id(), near.as_raw_fd());
    network::ip(&format!(
        "link add uet0 index 10 type veth peer uet0 index 11 netns {path}"
    ));
    configure(2);
    enter(&near);
    configure(1);
    let [own_link, other_link] = network_links();
    let [other, _] = [(far, other_link), (near, own_link)].map(|(namespace, link)| {
        enter(&namespace);
        network::wait_for_link("uet0");
        let mut arguments = vec!["--iface", "uet0", "--links", &link];
        if Variant::current().lossy {
            arguments.extend(["--faults", "drop=5%,duplicate=5%,reorder=5%"]);
        }
        add(&arguments)
    });
    process::set_env(OTHER, &other);
}

/// Runs `open`, and then makes the other NIC, if there is one, the next domain's.
pub(crate) fn take_turn<T>(open: impl FnOnce() -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    if NIC_EACH.load(Ordering::Relaxed) {
        return on_new_nic(open);
    } else if count() < 2 {
        return open();
    }
    let _turn = TURN.lock();
    let opened = open();
    for (name, value) in swapped().into_iter().flatten() {
        process::set_env(name, &value);
    }
    opened
}

/// The settings that exchange the two NICs, if there are two.
fn swapped() -> Option<[(&'static str, String); 2]> {
    let (next, other) = (env::var(DEVICE).ok()?, env::var(OTHER).ok()?);
    Some([(DEVICE, other), (OTHER, next)])
}

/// The settings that put a child's first domain on the NIC that its parent's first is not on.
pub(super) fn for_child() -> Vec<(&'static str, String)> {
    match &running()[..] {
        [far, near] => vec![(DEVICE, far.socket.clone()), (OTHER, near.socket.clone())],
        _ => Vec::new(),
    }
}
