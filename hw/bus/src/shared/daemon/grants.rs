//! Which job IDs have been given to whom.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::{AsFd, OwnedFd};

use uet_regmap::ids::JobId;

use super::identity::{self, Identity, Process};
use crate::shared::Grantee;

pub enum Subject {
    User(u32),
    /// The tree's root, and a pidfd of it.
    Tree(Process, OwnedFd),
}

impl Subject {
    pub fn grantee(&self) -> Grantee {
        match self {
            Self::User(user) => Grantee::User(*user),
            Self::Tree(root, _) => Grantee::Tree(root.pid),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Tree(_, pidfd) if identity::has_ended(pidfd.as_fd()))
    }

    /// How far a client is from the subject, if it belongs to it. A user is farther than any tree.
    pub fn distance(&self, client: &Identity) -> Option<usize> {
        match self {
            Self::User(user) => (*user == client.user).then_some(usize::MAX),
            Self::Tree(root, _) => client.ancestry.iter().position(|process| process == root),
        }
    }
}

impl fmt::Display for Grantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(user) => write!(f, "user {user}"),
            Self::Tree(pid) => write!(f, "process {pid} and its descendants"),
        }
    }
}

pub struct Entry {
    pub job: JobId,
    pub subject: Subject,
}

/// A client's claim to a job, settled at attach.
#[derive(Clone, Copy)]
pub struct Right {
    /// The grant that it comes from.
    pub serial: u64,
    pub job: JobId,
}

#[derive(Default)]
pub struct Grants {
    /// By serial number, which counts from 1.
    pub entries: BTreeMap<u64, Entry>,
    last_serial: u64,
}

impl Grants {
    /// Granting twice is granting once.
    pub fn add(&mut self, entry: Entry) {
        let name = |entry: &Entry| (entry.job, entry.subject.grantee());
        if self
            .entries
            .values()
            .all(|known| name(known) != name(&entry))
        {
            note!("job {} granted to {}", entry.job.0, entry.subject.grantee());
            self.last_serial += 1;
            self.entries.insert(self.last_serial, entry);
        }
    }

    /// Returns how many entries `select` picked.
    pub fn remove(&mut self, select: impl Fn(&Entry) -> bool) -> usize {
        let before = self.entries.len();
        self.entries.retain(|_, entry| {
            let selected = select(entry);
            if selected {
                note!("job {} taken from {}", entry.job.0, entry.subject.grantee());
            }
            !selected
        });
        before - self.entries.len()
    }

    /// The nearest grant comes first, and the oldest among equals.
    pub fn rights_of(&self, client: &Identity) -> Vec<Right> {
        let mut rights: Vec<_> = (self.entries.iter())
            .filter_map(|(&serial, Entry { job, subject })| {
                Some((subject.distance(client)?, Right { serial, job: *job }))
            })
            .collect();
        rights.sort_by_key(|&(distance, _)| distance);
        rights.into_iter().map(|(_, right)| right).collect()
    }
}

/// The job of a client's objects that name none. A `preferred` job that has not been granted is
/// kept, to be refused when it is used.
pub fn default_job(rights: &[Right], preferred: JobId) -> JobId {
    match rights.first() {
        _ if preferred.is_valid() => preferred,
        Some(nearest) => nearest.job,
        None => JobId::FALLBACK,
    }
}

pub fn permits(rights: &[Right], job: JobId) -> bool {
    job == JobId::FALLBACK || rights.iter().any(|right| right.job == job)
}
