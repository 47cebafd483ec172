//! The users, jobs and clients that the tests have in common.

use std::fs;
use std::path::PathBuf;

use uet_api_tests::prelude::*;

pub const ALICE: u32 = 61_001;
pub const BOB: u32 = 61_002;
pub const RED: u32 = 1001;
pub const BLUE: u32 = 1002;
pub const FALLBACK: u32 = 0xFF_FFFF;
pub const KEY: u64 = 0xC0DE;
/// "Within seconds", on a busy machine, and well under the 30 s after which silence is an error.
pub const PROMPT: Duration = Duration::from_secs(10);

/// Runs `role` in a new process of `user`.
pub fn run_as(user: u32, role: impl FnOnce(&Channel)) -> Process {
    users::require();
    Setup::default().info().expect("loading the provider");
    Process::fork(|parent| {
        users::turn_into(user);
        role(parent);
    })
}

pub fn in_job(job: u32) -> Setup {
    Setup::with(|setup| setup.job = Some(job))
}

pub fn try_domain(setup: &Setup) -> Outcome<Domain> {
    Domain::with_info(setup.info()?)
}

pub fn number(value: u64) -> Buffer {
    Buffer::of(&value.to_ne_bytes())
}

/// Keeps 1 MiB open under [`KEY`], posts no receive and never polls, until it is told "stop".
pub fn serve(parent: &Channel, setup: &Setup) {
    let node = Node::across(parent, setup);
    let _region = node.expose(&Buffer::new(MIB), KEY);
    parent.announce("ready");
    assert_eq!(parent.receive_away(), b"stop");
}

/// The address in `node`'s vector of a process that runs [`serve`].
pub fn meet_server(node: &Node, server: &Process) -> u64 {
    let peer = node.meet_across(server);
    server.reached("ready");
    peer
}

/// A process of Bob's that checks transfers between two domains until it is told to stop.
pub struct Bystander(Process);

impl Bystander {
    pub fn start() -> Self {
        let process = run_as(BOB, |parent| {
            let (a, b) = pair();
            loop {
                [8, 20_000, 300_001]
                    .into_iter()
                    .for_each(|len| a.deliver(&b, len));
                if !parent.has_message() {
                    std::thread::sleep(Duration::from_millis(2));
                } else if parent.receive() == b"stop" {
                    return;
                } else {
                    b.deliver(&a, MIB);
                    parent.announce("well");
                }
            }
        });
        let bystander = Self(process);
        bystander.assert_well();
        bystander
    }

    #[track_caller]
    pub fn assert_well(&self) {
        self.0.announce("how are you");
        self.0.reached("well");
    }

    #[track_caller]
    pub fn finish(self) {
        self.assert_well();
        self.0.announce("stop");
        self.0.finish();
    }
}

/// One for each entropy value and each busy route, and one to ask for routes. They belong to no client.
const MAX_UDP_SOCKETS: usize = 8 + 16 + 1;

/// What the daemon holds of the kernel's for its clients.
#[derive(Clone, Copy, Debug)]
pub struct Holdings {
    descriptors: usize,
    threads: usize,
    shared_mappings: usize,
}

impl Holdings {
    pub fn of(daemon: &Daemon) -> Self {
        let path = |name| format!("/proc/{}/{name}", daemon.pid());
        let udp = fs::read_to_string(path("net/udp")).unwrap();
        let inodes = udp
            .lines()
            .filter_map(|line| line.split_whitespace().nth(9));
        let udp: Vec<_> = inodes
            .map(|inode| PathBuf::from(format!("socket:[{inode}]")))
            .collect();
        let targets = fs::read_dir(path("fd"))
            .unwrap()
            .flatten()
            .filter_map(|entry| fs::read_link(entry.path()).ok());
        let (sockets, others): (Vec<_>, Vec<_>) = targets.partition(|target| udp.contains(target));
        assert!(
            sockets.len() <= MAX_UDP_SOCKETS,
            "{} UDP sockets",
            sockets.len()
        );
        let shared_mappings = fs::read_to_string(path("maps"))
            .unwrap()
            .matches("memfd:")
            .count();
        Self {
            descriptors: others.len(),
            threads: fs::read_dir(path("task")).unwrap().count(),
            shared_mappings,
        }
    }

    /// Waits until the daemon holds no more than this.
    #[track_caller]
    pub fn come_back(self, daemon: &Daemon) {
        let is_level = || {
            let now = Self::of(daemon);
            (now.descriptors <= self.descriptors
                && now.threads <= self.threads
                && now.shared_mappings <= self.shared_mappings)
                .then_some(())
        };
        assert!(
            wait::within(PROMPT, is_level).is_some(),
            "{self:?} became {:?}",
            Self::of(daemon)
        );
    }
}

/// A number in the status of the daemon's main thread, which is the one that runs the NIC.
pub fn status(daemon: &Daemon, field: &str) -> usize {
    let text = usage::field(&format!("/proc/{}/status", daemon.pid()), field);
    text.trim_end_matches(" kB").parse().unwrap()
}
