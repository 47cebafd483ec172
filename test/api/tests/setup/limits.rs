//! Limits whose signals would end the process, and a lack of descriptors.

use std::fs::File;
use std::os::fd::AsRawFd;

use uet_api_tests::prelude::*;

tests! {
    no_file_size_at_all_is_an_error.udp().embedded("a daemon makes the files"),
    a_capture_stops_at_the_limit_on_file_size.embedded("a daemon makes the capture"),
    counts_that_cannot_be_written_are_lost,
    a_domain_that_finds_no_descriptor_is_an_error.any_link().embedded("it opens the NIC's sockets"),
}

/// Room for the NIC's own memory files.
const FILE_LIMIT: usize = 2 * MIB;

/// Makes a setting name a new file of `len` bytes.
fn set_to_file(setting: &str, len: usize) -> File {
    let (file, _) = Buffer::in_memfd(PAGE);
    file.set_len(len as u64).unwrap();
    process::set_env(setting, &format!("/proc/self/fd/{}", file.as_raw_fd()));
    file
}

fn open_domain() -> Outcome<Domain> {
    Domain::with_info(Setup::default().info()?)
}

fn no_file_size_at_all_is_an_error() {
    let _capture = set_to_file("FI_UET_PCAP", 0);
    set_limit(libc::RLIMIT_FSIZE, 0);
    assert!(open_domain().is_err());
    process::set_env("FI_UET_PCAP", "");
    assert!(open_domain().is_err());
    set_limit(libc::RLIMIT_FSIZE, FILE_LIMIT as u64);
    let (a, b) = pair();
    a.assert_works_with(&b);
}

fn a_capture_stops_at_the_limit_on_file_size() {
    let capture = set_to_file("FI_UET_PCAP", 0);
    set_limit(libc::RLIMIT_FSIZE, FILE_LIMIT as u64);
    let (a, b) = pair();
    a.deliver(&b, 2 * FILE_LIMIT);
    assert_eq!(capture.metadata().unwrap().len(), FILE_LIMIT as u64);
}

fn counts_that_cannot_be_written_are_lost() {
    Process::spawn(|_| {
        let _full = set_to_file("FI_UET_STATS", FILE_LIMIT);
        let into_file = Node::open(&Setup::default());
        process::set_env("FI_UET_STATS", "stderr");
        let into_pipe = Node::open(&Setup::default());
        let (_, writer) = std::io::pipe().unwrap();
        // SAFETY: the descriptor is open.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
        }
        set_limit(libc::RLIMIT_FSIZE, FILE_LIMIT as u64);
        drop((into_file, into_pipe));
    })
    .finish();
}

/// Whichever of its descriptors is the one too many.
fn a_domain_that_finds_no_descriptor_is_an_error() {
    let info = Setup::default().info().unwrap();
    let (before, usual) = (
        usage::descriptors(),
        uet_sys::soft_limit(libc::RLIMIT_NOFILE),
    );
    let opens_with = |spare: &usize| {
        set_limit(libc::RLIMIT_NOFILE, (before.len() + spare) as u64);
        let has_opened = Domain::with_info(info.clone()).is_ok();
        set_limit(libc::RLIMIT_NOFILE, usual);
        wait::away_until("descriptors to go", || usage::descriptors() == before);
        has_opened
    };
    let needed = (0..32).find(opens_with);
    assert!(needed > Some(0), "{needed:?}");
}
