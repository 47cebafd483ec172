//! An error about a peer, in the words that the provider and the NIC both use.

use core::fmt;

use crate::address::EndpointAddress;
use crate::completion::{Completion, CompletionFlags};
use crate::ids::JobId;
use crate::status::{Refusal, Status};

/// How long a peer had said nothing, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// Since its last packet.
    Heard(u32),
    /// Since the connection was opened.
    Unanswered(u32),
}

/// Who a peer is, and what was last heard from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    pub address: EndpointAddress,
    pub job: JobId,
    pub silence: Option<Silence>,
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    pub status: Status,
    /// Only with REFUSED.
    pub refusal: Refusal,
}

impl Contact {
    /// What its text starts with.
    pub const PREFIX: &str = "peer ";

    /// None if the completion names no peer, as that of a transmit before ABI 1.1.
    pub fn of(completion: &Completion) -> Option<Self> {
        let has = |flags| completion.flags.intersects(flags);
        let silence = match completion.silence_ms {
            ms if has(CompletionFlags::HEARD) => Some(Silence::Heard(ms)),
            ms if has(CompletionFlags::UNANSWERED) => Some(Silence::Unanswered(ms)),
            _ => None,
        };
        has(CompletionFlags::SOURCE | CompletionFlags::TARGET).then_some(Self {
            address: completion.source,
            job: completion.job,
            silence,
        })
    }
}

impl Silence {
    pub fn record_in(self, completion: &mut Completion) {
        let (flag, ms) = match self {
            Self::Heard(ms) => (CompletionFlags::HEARD, ms),
            Self::Unanswered(ms) => (CompletionFlags::UNANSWERED, ms),
        };
        completion.flags |= flag;
        completion.silence_ms = ms;
    }
}

impl Reason {
    pub fn new(status: Status, return_code: u8) -> Self {
        let refusal = Refusal(u8::from(status == Status::REFUSED) * return_code);
        Self { status, refusal }
    }

    /// Whether the peer as a whole is out of reach, and not just one operation in error.
    pub fn gives_peer_up(self) -> bool {
        matches!(
            self.status,
            Status::TIMED_OUT
                | Status::PORT_CLOSED
                | Status::UNREACHABLE
                | Status::PEER_RESET
                | Status::PATH_MTU
                | Status::PROTECTION_MISMATCH
                | Status::CONGESTION_MISMATCH
        )
    }

    pub fn concerns_peer(self) -> bool {
        self.gives_peer_up()
            || matches!(
                self.status,
                Status::REFUSED | Status::SENDER_ABORTED | Status::LIMIT
            )
    }

    pub fn meaning(self) -> &'static str {
        match self.status {
            Status::REFUSED => self.refusal.meaning(),
            status => status.meaning(),
        }
    }

    /// None where the meaning says it all.
    fn likely_cause(self) -> Option<&'static str> {
        Some(match (self.status, self.refusal) {
            (Status::TIMED_OUT, _) => {
                "its host is down or cut off, or a firewall drops UDP; with tss at either end, \
                 its process has ended, or FI_UET_PROTECTION or the key differs"
            }
            (Status::PORT_CLOSED, _) => "its process has ended, or a firewall rejects UDP",
            (Status::UNREACHABLE, _) => "a link is down, or FI_UET_IFACE names another network",
            (Status::PEER_RESET, _) => "its process was restarted, or gave this one up",
            (Status::PATH_MTU, _) => "a link on the way has a smaller MTU than this host's",
            (Status::PROTECTION_MISMATCH, _) => "FI_UET_PROTECTION differs",
            (Status::CONGESTION_MISMATCH, _) => {
                "FI_UET_CONGESTION differs, or its release has only nscc"
            }
            (Status::SENDER_ABORTED, _) => "it closed its endpoint or unmapped its buffer",
            (_, Refusal::BAD_JOB_ID) => "FI_UET_JOB_ID differs, or its endpoints have closed",
            (_, Refusal::BAD_PID | Refusal::BAD_INDEX) => {
                "its endpoint has closed, or FI_UET_ADDRESSING differs"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, ms, after) = match *self {
            Self::Heard(ms) => ("last heard", ms, " ago"),
            Self::Unanswered(ms) => ("no answer in", ms, ""),
        };
        write!(f, "{before} {}.{} s{after}", ms / 1000, ms % 1000 / 100)
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EndpointAddress { pid, index, .. } = self.address;
        let (fep, job) = (self.address.fep(), self.job.0);
        write!(f, "{}{fep}/{pid}/{index} in job {job}", Self::PREFIX)?;
        (self.silence).map_or(Ok(()), |silence| write!(f, ", {silence}"))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.meaning())?;
        (self.likely_cause()).map_or(Ok(()), |cause| write!(f, "; likely cause: {cause}"))
    }
}

/// A failure that the user must hear of, whether or not the application tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    pub peer: Contact,
    pub reason: Reason,
    /// Operations that failed after their endpoint had closed, and their bytes.
    pub dropped: u32,
    pub dropped_bytes: u64,
}

impl Incident {
    /// That of a failed operation, unless its own completion is enough. One that `is_anonymous`
    /// has none that the application could tie to it.
    pub fn of(completion: &Completion, is_anonymous: bool) -> Option<Self> {
        let reason = Reason::new(completion.status, completion.return_code);
        Some(Self {
            peer: Contact::of(completion).filter(|_| is_anonymous || reason.gives_peer_up())?,
            reason,
            dropped: 0,
            dropped_bytes: 0,
        })
    }

    /// Whether both are about one fabric endpoint, for one reason.
    pub fn is_like(&self, other: &Self) -> bool {
        let kind = |it: &Self| (it.peer.address.fep(), it.reason, it.dropped > 0);
        kind(self) == kind(other)
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, reason, .. } = self;
        let (count, bytes) = (self.dropped, self.dropped_bytes);
        if count == 0 && reason.gives_peer_up() {
            return write!(f, "gave up on {peer}: {reason}");
        } else if count == 0 {
            return write!(f, "lost an injected operation to {peer}: {reason}");
        }
        let plural = if count == 1 { "" } else { "s" };
        write!(
            f,
            "{count} operation{plural} of a closed endpoint ({bytes} bytes) may not have reached {peer}: "
        )?;
        match reason.status {
            Status::CANCELLED => f.write_str(
                "the wait for it ran out; likely cause: it is stopped or cut off, or posts no receives",
            ),
            _ => reason.fmt(f),
        }
    }
}
