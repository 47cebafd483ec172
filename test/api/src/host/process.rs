//! Child processes: this program run again, or a fork.

use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::{Command, ExitStatus, Output};
use std::{env, io, mem};

use super::{Channel, check};
use crate::fabric::{self, library};
use crate::wait;

/// Holds the child's function as a distance from [`run_if_child`], which every run agrees on.
const ROLE: &str = "UET_TEST_ROLE";
/// Seconds after which a test process counts as hung. The longest test takes 40 on an idle
/// machine, and may have to share two cores with seven other threads.
const LIFETIME: u32 = 400;

/// What a child process runs. Its argument leads to the parent.
pub type Role = fn(&Channel);

/// A command that runs this program with the environment that loads the provider.
pub fn this_program() -> Command {
    let mut command = Command::new(env::current_exe().expect("the path of this program"));
    command.envs(library::environment());
    command
}

/// Ends this process when its parent ends, or when it has hung.
pub(crate) fn limit_lifetime() {
    // SAFETY: neither call touches memory.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::alarm(LIFETIME);
    }
}

/// Whether a test has started this process.
pub(super) fn is_child() -> bool {
    env::var_os(ROLE).is_some()
}

fn anchor() -> usize {
    run_if_child as fn() -> bool as usize
}

/// Plays the role that the parent asked for, if any.
#[inline(never)]
pub(crate) fn run_if_child() -> bool {
    let Ok(distance) = env::var(ROLE) else {
        return false;
    };
    limit_lifetime();
    let address = anchor().wrapping_add(distance.parse().expect("a role"));
    // SAFETY: the parent runs this same program, and took the distance from a `Role`.
    let role = unsafe { mem::transmute::<usize, Role>(address) };
    let stream = io::stdin().as_fd().try_clone_to_owned();
    role(&Channel::new(stream.expect("the channel").into()));
    true
}

/// An empty value in `env` unsets its variable.
fn command(role: Role, env: &[(&str, &str)]) -> (Command, Channel) {
    let (ours, theirs) = UnixStream::pair().expect("a socket pair");
    let mut command = this_program();
    command.env(ROLE, (role as usize).wrapping_sub(anchor()).to_string());
    command.stdin(OwnedFd::from(theirs));
    command.envs(super::shared_nics::for_child());
    for (name, value) in env {
        match value.is_empty() {
            true => command.env_remove(name),
            false => command.env(name, value),
        };
    }
    (command, Channel::new(ours))
}

/// Runs `role` to a successful end in a new process, and returns all that it printed.
#[track_caller]
pub fn printed_by(env: &[(&str, &str)], role: Role) -> String {
    printed(command(role, env).0.output().expect("starting a child"))
}

/// All that a successful program printed.
#[track_caller]
pub fn printed(output: Output) -> String {
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{}:\n{text}", output.status);
    text
}

/// Sets a variable for what this test opens from now on.
pub fn set_env(name: &str, value: &str) {
    // SAFETY: tests do this only while no other thread reads the environment.
    unsafe { env::set_var(name, value) };
}

/// Sets this process's soft limit on a resource.
pub fn set_limit(resource: libc::__rlimit_resource_t, soft: u64) {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        libc::getrlimit(resource, &mut limit);
        limit.rlim_cur = soft;
        check("setrlimit", libc::setrlimit(resource, &limit));
    }
}

/// Confines this thread, and those that it starts from now on, to one core, where a thread that
/// wakes must wait until the running one yields or has used its time slice.
pub fn stop_preemption_by_own_threads() {
    // SAFETY: zeros are an empty set and a valid priority, and both outlive the calls.
    unsafe {
        let (mut cores, priority) = (mem::zeroed(), mem::zeroed());
        libc::CPU_SET(
            check("sched_getcpu", libc::sched_getcpu()) as usize,
            &mut cores,
        );
        let pinned = libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &cores);
        check("sched_setaffinity", pinned);
        let scheduled = libc::sched_setscheduler(0, libc::SCHED_BATCH, &priority);
        check("sched_setscheduler", scheduled);
    }
}

/// A child process and the channel to it. It is killed on drop.
pub struct Process {
    pid: Option<libc::pid_t>,
    channel: Channel,
}

impl Process {
    /// Runs `role` in a fresh copy of this program.
    pub fn spawn(role: Role) -> Self {
        Self::spawn_with(&[], role)
    }

    #[expect(
        clippy::zombie_processes,
        reason = "it is reaped by its id, as a fork is"
    )]
    pub fn spawn_with(env: &[(&str, &str)], role: Role) -> Self {
        let (mut command, channel) = command(role, env);
        let child = command.spawn().expect("starting a child");
        Self {
            pid: Some(child.id() as libc::pid_t),
            channel,
        }
    }

    /// Runs `role` in a fork, which then leaves by `exit`, with its exit handlers.
    pub fn fork(role: impl FnOnce(&Channel)) -> Self {
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        // SAFETY: tests fork while no other thread of theirs holds a lock.
        let pid = check("fork", unsafe { libc::fork() });
        if pid == 0 {
            drop(ours);
            limit_lifetime();
            fabric::forget_queues();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| role(&Channel::new(theirs))));
            std::process::exit(i32::from(outcome.is_err()));
        }
        Self {
            pid: Some(pid),
            channel: Channel::new(ours),
        }
    }

    pub fn pid(&self) -> libc::pid_t {
        self.pid.expect("a running process")
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the id is that of our own child, which has not been reaped.
        check("kill", unsafe { libc::kill(self.pid(), signal) });
    }

    /// Stops the process, and returns once it has stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        self.reap(libc::WUNTRACED);
    }

    /// Kills the process, and returns once it has gone.
    pub fn kill(self) {}

    fn reap(&self, options: i32) -> Option<ExitStatus> {
        let mut status = 0;
        // SAFETY: `status` is valid.
        let reaped = unsafe { libc::waitpid(self.pid(), &mut status, options) };
        (check("waitpid", reaped) != 0).then(|| ExitStatus::from_raw(status))
    }

    /// Waits for the process to end with status 0.
    #[track_caller]
    pub fn finish(mut self) {
        let status = wait::value("a child to exit", || self.reap(libc::WNOHANG));
        self.pid = None;
        assert!(status.success(), "a child ended with {status}");
    }
}

impl Deref for Process {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.pid.is_none() {
            return;
        }
        self.signal(libc::SIGKILL);
        let status = self
            .reap(0)
            .filter(|status| status.signal() != Some(libc::SIGKILL));
        // A child that a signal ends prints nothing, and its parent's failure would be a riddle.
        if let Some(status) = status.filter(|_| std::thread::panicking()) {
            eprintln!("child {} had ended with {status}", self.pid());
        }
    }
}

/// Runs `action`, and returns what this process wrote to standard error meanwhile.
pub fn logged<T>(action: impl FnOnce() -> T) -> (T, String) {
    use std::os::fd::AsRawFd;
    let (log, _) = super::Buffer::in_memfd(super::PAGE);
    log.set_len(0).expect("emptying a memfd");
    let original = io::stderr()
        .as_fd()
        .try_clone_to_owned()
        .expect("a descriptor");
    // SAFETY: both descriptors are open.
    let redirect = |to: i32| check("dup2", unsafe { libc::dup2(to, libc::STDERR_FILENO) });
    redirect(log.as_raw_fd());
    let result = panic::catch_unwind(AssertUnwindSafe(action));
    redirect(original.as_raw_fd());
    let text = std::fs::read_to_string(format!("/proc/self/fd/{}", log.as_raw_fd()));
    let text = text.expect("the log");
    (result.unwrap_or_else(|_| panic!("{text}")), text)
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &str) {
    assert!(text.contains(words), "'{words}' is not in:\n{text}");
}
