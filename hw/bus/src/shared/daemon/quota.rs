//! Limits on what a client, and all the clients of one user, hold of the daemon.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

/// The descriptors and mappings that an attached connection takes before it has any ring.
const HANDLES_PER_CONNECTION: usize = 8;

pub struct Quota {
    limit: usize,
    used: AtomicUsize,
    /// What is counted, for a refusal to name.
    unit: &'static str,
}

/// A part of a quota, given back on drop.
pub struct Charge(Arc<Quota>, usize);

impl Quota {
    pub fn new(limit: usize, unit: &'static str) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { limit, used, unit })
    }

    pub fn charge(self: &Arc<Self>, amount: usize) -> io::Result<Charge> {
        let add = |used: usize| used.checked_add(amount).filter(|&sum| sum <= self.limit);
        match (self.used).fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Charge(Arc::clone(self), amount)),
            Err(used) => {
                let Self { limit, unit, .. } = &**self;
                let message = format!("uet-nicd allows {limit} {unit}, and {used} are in use");
                Err(io::Error::new(io::ErrorKind::QuotaExceeded, message))
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A connection's place among its user's.
pub struct Seat {
    /// The user's share of the daemon's descriptors and mappings.
    pub handles: Arc<Quota>,
    _charges: [Charge; 2],
}

pub struct Accounts {
    clients_per_user: usize,
    handles_per_user: usize,
    /// Each user's connections and handles.
    users: HashMap<u32, [Arc<Quota>; 2]>,
}

impl Accounts {
    /// No user gets more than half of what the kernel allows the daemon.
    pub fn new(clients_per_user: usize) -> Self {
        let mappings = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
        let mappings = mappings.and_then(|text| text.trim().parse().ok());
        Self {
            clients_per_user,
            handles_per_user: raise_descriptor_limit().min(mappings.unwrap_or(65530)) / 2,
            users: HashMap::new(),
        }
    }

    pub fn admit(&mut self, user: u32) -> io::Result<Seat> {
        (self.users).retain(|_, [_, handles]| Arc::strong_count(handles) > 1);
        let [clients, handles] = self.users.entry(user).or_insert_with(|| {
            [
                Quota::new(self.clients_per_user, "clients for each user (--max-clients)"),
                Quota::new(
                    self.handles_per_user,
                    "descriptors and mappings for each user (half its RLIMIT_NOFILE or vm.max_map_count)",
                ),
            ]
        });
        Ok(Seat {
            _charges: [clients.charge(1)?, handles.charge(HANDLES_PER_CONNECTION)?],
            handles: Arc::clone(handles),
        })
    }
}

fn raise_descriptor_limit() -> usize {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 1024,
    };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
    }
    limit.rlim_max as usize
}
