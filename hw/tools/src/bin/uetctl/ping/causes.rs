//! The likely cause when a peer does not answer.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use anyhow::anyhow;
use rustix::io::Errno;
use uet_softnic::ProtectionMode;

use super::Course;
use super::prober::Prober;

/// The longest wait for an answer in clear, after none came under TSS.
const SECOND_TRY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Silence {
    pub peer: SocketAddr,
    pub timeout: Duration,
}

impl fmt::Display for Silence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, timeout } = self;
        write!(
            out,
            "no answer from {peer} in {timeout:?}: its host is down, its process is stopped, or a \
             firewall drops UDP either way"
        )
    }
}

pub fn other_protection(theirs: ProtectionMode) -> anyhow::Error {
    let theirs = match theirs {
        ProtectionMode::None => "none",
        ProtectionMode::Crc => "crc",
        ProtectionMode::Tss => "tss",
    };
    anyhow!("a setting differs: the peer has FI_UET_PROTECTION={theirs}")
}

/// For a peer that has never answered. TSS answers nothing that it cannot open, and no other NIC
/// answers TSS, so an empty packet in clear tells the two apart.
pub fn explain_silence(course: &Course, silence: &Silence) -> anyhow::Error {
    let Some(job) = course.domain.sdi() else {
        return anyhow!("{silence}; or it has FI_UET_PROTECTION=tss, and this end has not");
    };
    let mut in_clear = course.clone();
    in_clear.wire.protection = ProtectionMode::None;
    in_clear.timeout = course.timeout.min(SECOND_TRY);
    match Prober::greet(&in_clear).map(Prober::close) {
        Ok(()) => other_protection(ProtectionMode::None),
        Err(error) if error.is::<Silence>() => anyhow!(
            "{silence}; or its key differs: compare `uetctl key show FILE --job {job}` on both \
             hosts, and if the peer has only another job's key, set FI_UET_JOB_ID to that job"
        ),
        Err(error) => error,
    }
}

pub fn explain(course: &Course, cause: &io::Error) -> anyhow::Error {
    let (peer, host) = (course.peer, course.peer.ip());
    match Errno::from_io_error(cause) {
        Some(Errno::CONNREFUSED) => anyhow!(
            "the port of {peer} is closed: run `uetctl ping --serve --iface {host}` or uet-nicd \
             there; if one runs, a firewall rejects UDP"
        ),
        Some(Errno::ADDRINUSE) => anyhow!("every port of FI_UET_PORTS is in use"),
        Some(Errno::PERM) => anyhow!("this host's firewall forbids UDP to {peer}"),
        Some(Errno::HOSTUNREACH | Errno::ACCESS) => {
            anyhow!("{host} is unreachable: it is down, or a firewall rejects UDP")
        }
        _ => anyhow!(
            "cannot send from {} to {peer}: {cause}",
            course.interface.ip
        ),
    }
}
