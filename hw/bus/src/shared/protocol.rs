//! The attach protocol. The daemon greets, and then answers each request with one message.

use std::io;
use std::net::{IpAddr, Ipv6Addr};

use uet_regmap::PAGE_SIZE;
use uet_regmap::ids::{JobId, Vector};
use uet_sys::socket::MAX_MESSAGE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interface::{HostInterface, Reach};

/// The last byte is the protocol's version.
pub const MAGIC: [u8; 8] = *b"uetnicd\x01";

/// A client's register file: the register page, one doorbell page, and the bus's own page.
pub const BAR_SIZE: usize = 2 * PAGE_SIZE;
pub const FILE_SIZE: usize = BAR_SIZE + PAGE_SIZE;
/// The word that tells a client whether to wake the daemon. The client that does so clears it.
pub const SLEEP_FLAG: usize = BAR_SIZE;
pub const AWAKE: u32 = 0;
pub const ASLEEP: u32 = 1;
/// Asleep, with completions that wait for room in this client's rings.
pub const ASLEEP_WITH_BACKLOG: u32 = 2;
/// The double word that holds the device address of the client's stage, once it has one.
pub const STAGE_ADDRESS: usize = SLEEP_FLAG + 8;

/// Who gets a job ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grantee {
    User(u32),
    /// A process and its descendants, for as long as that process lives.
    Tree(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub job: JobId,
    pub grantee: Grantee,
    /// The attached clients that have the job through it.
    pub clients: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// With the client's `mem` and `maps`. `proof` is the address of a copy of [`MAGIC`], and
    /// `job` the one that the client prefers. Answered with the register file and an eventfd.
    Attach {
        job: JobId,
        proof: u64,
    },
    /// Answered with a device address and a memory file.
    Allocate {
        len: u64,
    },
    Free {
        address: u64,
    },
    /// Answered with a vector and an eventfd.
    OpenVector,
    CloseVector(Vector),
    /// Answered once the statistics registers are current.
    Refresh,
    GrantToUser {
        job: JobId,
        user: u32,
    },
    /// With a pidfd, which means the same in every PID namespace.
    GrantToTree {
        job: JobId,
    },
    /// Answered with the number of grants removed: those of `user`, or all for [`EVERYONE`].
    Revoke {
        job: JobId,
        user: u32,
    },
    /// Answered with the first [`GrantRecord`] whose serial is above `after`, if any.
    NextGrant {
        after: u64,
    },
    /// Answered with a memory file that holds the NIC's table of peers.
    Peers,
    /// Answered with the minor version of the device ABI. A daemon of 1.0 refuses it.
    MinorVersion,
}

/// No process has this user ID.
pub const EVERYONE: u32 = u32::MAX;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawRequest {
    kind: u32,
    job: JobId,
    value: u64,
}

impl Request {
    pub fn encode(self) -> impl IntoBytes + Immutable {
        let none = JobId::UNSPECIFIED;
        let (kind, job, value) = match self {
            Self::Attach { job, proof } => (1, job, proof),
            Self::Allocate { len } => (2, none, len),
            Self::Free { address } => (3, none, address),
            Self::OpenVector => (4, none, 0),
            Self::CloseVector(vector) => (5, none, vector.0.into()),
            Self::Refresh => (6, none, 0),
            Self::GrantToUser { job, user } => (7, job, user.into()),
            Self::GrantToTree { job } => (8, job, 0),
            Self::Revoke { job, user } => (9, job, user.into()),
            Self::NextGrant { after } => (10, none, after),
            Self::Peers => (11, none, 0),
            Self::MinorVersion => (12, none, 0),
        };
        RawRequest { kind, job, value }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let RawRequest { kind, job, value } = RawRequest::read_from_bytes(bytes).ok()?;
        let word = u32::try_from(value).ok();
        Some(match kind {
            1 => Self::Attach { job, proof: value },
            2 => Self::Allocate { len: value },
            3 => Self::Free { address: value },
            4 => Self::OpenVector,
            5 => Self::CloseVector(Vector(word?)),
            6 => Self::Refresh,
            7 => Self::GrantToUser { job, user: word? },
            8 => Self::GrantToTree { job },
            9 => Self::Revoke { job, user: word? },
            10 => Self::NextGrant { after: value },
            11 => Self::Peers,
            12 => Self::MinorVersion,
            _ => return None,
        })
    }
}

/// An answer's first byte is 0, before its body, or an index into this plus one, before a sentence.
const REFUSALS: [io::ErrorKind; 5] = [
    io::ErrorKind::Other,
    io::ErrorKind::PermissionDenied,
    io::ErrorKind::QuotaExceeded,
    io::ErrorKind::InvalidInput,
    io::ErrorKind::NotFound,
];

pub fn encode_answer(answer: Result<&[u8], &io::Error>) -> Vec<u8> {
    let mut message = match answer {
        Ok(body) => [&[0], body].concat(),
        Err(error) => {
            let kind = REFUSALS.iter().position(|&kind| kind == error.kind());
            [&[kind.unwrap_or(0) as u8 + 1], error.to_string().as_bytes()].concat()
        }
    };
    message.truncate(MAX_MESSAGE);
    message
}

pub fn decode_answer(message: &[u8]) -> io::Result<&[u8]> {
    match message.split_first().ok_or_else(garbled)? {
        (0, body) => Ok(body),
        (&code, sentence) => {
            let kind = REFUSALS.get(usize::from(code) - 1).ok_or_else(garbled)?;
            Err(io::Error::new(*kind, String::from_utf8_lossy(sentence)))
        }
    }
}

pub fn garbled() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the other end does not speak this version's attach protocol; use uet-nicd, uetctl and \
         the provider of one release",
    )
}

/// The daemon's first message.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    pub magic: [u8; 8],
    name: [u8; libc::IFNAMSIZ],
    ip: [u8; 16],
    scope_id: u32,
    mtu: u32,
    speed_mbps: u32,
}

impl Greeting {
    pub fn new(interface: &HostInterface) -> Self {
        let mut name = [0; libc::IFNAMSIZ];
        (name.iter_mut().zip(interface.name.bytes())).for_each(|(to, from)| *to = from);
        let ip = match interface.ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self {
            magic: MAGIC,
            name,
            ip: ip.octets(),
            scope_id: interface.scope_id,
            mtu: interface.mtu,
            speed_mbps: interface.speed_mbps,
        }
    }

    pub fn interface(&self) -> HostInterface {
        let ip = Ipv6Addr::from(self.ip).to_canonical();
        let name = String::from_utf8_lossy(&self.name);
        HostInterface {
            name: name.trim_end_matches('\0').to_owned(),
            ip,
            scope_id: self.scope_id,
            mtu: self.mtu,
            speed_mbps: self.speed_mbps,
            reach: match ip.is_loopback() {
                true => Reach::Loopback,
                false => Reach::Subnet,
            },
            driver: String::new(),
            pci: None,
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct GrantRecord {
    pub serial: u64,
    job: JobId,
    is_tree: u32,
    id: u32,
    clients: u32,
}

impl GrantRecord {
    pub fn new(serial: u64, grant: Grant) -> Self {
        let (is_tree, id) = match grant.grantee {
            Grantee::User(user) => (0, user),
            Grantee::Tree(pid) => (1, pid),
        };
        Self {
            serial,
            job: grant.job,
            is_tree,
            id,
            clients: grant.clients,
        }
    }

    pub fn grant(&self) -> Grant {
        Grant {
            job: self.job,
            grantee: match self.is_tree {
                0 => Grantee::User(self.id),
                _ => Grantee::Tree(self.id),
            },
            clients: self.clients,
        }
    }
}
