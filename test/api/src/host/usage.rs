//! What a process holds and has used, as `/proc` tells it.

use std::fs;
use std::os::fd::{OwnedFd, RawFd};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{check, shared_nics};

/// A field of a `/proc` file with lines such as `Threads: 2`.
pub fn field(path: &str, name: &str) -> String {
    let text = fs::read_to_string(path).expect("a /proc file");
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.expect("a known field").trim().to_owned()
}

fn bytes(path: &str, name: &str) -> usize {
    let kibibytes = field(path, name).trim_end_matches(" kB").parse::<usize>();
    kibibytes.expect("a size") << 10
}

/// This process's private memory that is resident, in bytes.
pub fn resident() -> usize {
    bytes("/proc/self/status", "RssAnon")
}

/// This process, and the daemons that it has started as its NICs.
fn with_nics() -> impl Iterator<Item = libc::pid_t> {
    std::iter::once(std::process::id() as libc::pid_t).chain(shared_nics::pids())
}

/// [`resident`], with that of the test's shared NICs.
pub fn resident_with_nics() -> usize {
    let of = |pid| bytes(&format!("/proc/{pid}/status"), "RssAnon");
    with_nics().map(of).sum()
}

/// How many descriptors this process and its shared NICs have, and how many threads.
pub fn handles_with_nics() -> [usize; 2] {
    ["fd", "task"].map(|folder| {
        let entries = |pid| fs::read_dir(format!("/proc/{pid}/{folder}")).expect("/proc");
        with_nics().flat_map(entries).count()
    })
}

/// Copies of the sockets of this process and of its shared NICs.
pub fn sockets_with_nics() -> Vec<OwnedFd> {
    let of = |pid| {
        let process = pidfd_open(Pid::from_raw(pid).expect("an id"), PidfdFlags::empty());
        let process = process.expect("pidfd_open");
        let is_socket = |fd: &RawFd| {
            let target = fs::read_link(format!("/proc/{pid}/fd/{fd}"));
            target.is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
        };
        let sockets: Vec<_> = (3..1024).filter(is_socket).collect();
        let copy = move |fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()).ok();
        sockets.into_iter().filter_map(copy)
    };
    with_nics().flat_map(of).collect()
}

/// This process's locked and pinned memory, in bytes.
pub fn pinned() -> usize {
    bytes("/proc/self/status", "VmLck") + bytes("/proc/self/status", "VmPin")
}

/// The memory that the machine can still hand out, in bytes.
pub fn available() -> usize {
    bytes("/proc/meminfo", "MemAvailable")
}

/// The `/proc` folder of each thread of this process.
pub fn threads() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/task").expect("/proc").flatten();
    entries
        .map(|entry| entry.path().display().to_string())
        .collect()
}

/// What each descriptor of this process leads to, such as `socket:[123]`, sorted.
pub fn descriptors() -> Vec<String> {
    let entries = fs::read_dir("/proc/self/fd").expect("/proc").flatten();
    let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
    let mut names: Vec<_> = targets.map(|path| path.display().to_string()).collect();
    names.retain(|name| !name.ends_with("/fd"));
    names.sort();
    names
}

/// The processor time that this process has used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    check("clock_gettime", result);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A register of one of this process's NICs.
pub fn register(register: uet_regmap::registers::Register) -> u32 {
    use std::os::unix::fs::FileExt;
    let entries = fs::read_dir("/proc/self/fd").expect("/proc").flatten();
    let mut paths = entries.map(|entry| entry.path());
    let holds_registers = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|target| target.to_string_lossy().contains("uet-registers"))
    };
    let file = fs::File::open(paths.find(holds_registers).expect("a NIC"));
    let mut bytes = [0; 4];
    file.and_then(|file| file.read_exact_at(&mut bytes, register.offset as u64))
        .expect("the registers");
    u32::from_le_bytes(bytes)
}
