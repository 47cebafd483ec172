//! Other user IDs, which take real root.

use std::fs;

use super::{keys, process};
use crate::fabric::Setup;
use crate::runner::skip;

pub fn current() -> u32 {
    // SAFETY: the call touches no memory.
    unsafe { libc::geteuid() }
}

/// Whether this process can become another user. Root of a user namespace has no other.
pub fn exist() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").expect("/proc");
    current() == 0 && map.split_whitespace().nth(2) != Some("1")
}

pub fn require() {
    if !exist() {
        skip("it needs root");
    }
}

/// Gives up root for good, as a service does. The process is then not dumpable.
pub fn drop_root(user: u32) {
    // The user may be unable to read the provider's folder.
    Setup::default().info().expect("loading the provider");
    if let Some(file) = keys::copy_for(user) {
        process::set_env(keys::KEY_FILE, &file.path);
    }
    // SAFETY: the calls touch no memory.
    let results = unsafe { [libc::setgid(user), libc::setuid(user), libc::setuid(0)] };
    assert_eq!(results, [0, 0, -1]);
    process::limit_lifetime();
}

/// Becomes a process like one that `user` had started.
pub fn turn_into(user: u32) {
    drop_root(user);
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 1) }, 0);
}
