//! The keys that a process or a NIC holds, and their rotation.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io, mem};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use uet_regmap::ids::JobId;

use crate::Key;

/// The most that one keyring holds.
pub const MAX_KEY_SETS: usize = 4096;

/// Whose key it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every job's key derives from it.
    Site,
    Job(JobId),
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Site => out.write_str("site"),
            Self::Job(job) => write!(out, "job={}", job.0),
        }
    }
}

/// A key, and how many rotations preceded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub number: u32,
    pub key: Key,
}

impl Generation {
    /// The association number of its packets.
    pub fn an(&self) -> bool {
        self.number % 2 == 1
    }

    fn for_job(&self, job: JobId) -> Option<Self> {
        let (number, key) = (self.number, self.key.for_job(job)?);
        Some(Self { number, key })
    }
}

/// The keys of one scope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySet {
    /// Packets are sealed with this one.
    pub current: Generation,
    /// During a rotation, the next or the last generation. Its packets are accepted too.
    pub other: Option<Generation>,
}

impl KeySet {
    pub fn random() -> io::Result<Self> {
        let (number, key) = (0, Key::random()?);
        Ok(Self {
            current: Generation { number, key },
            other: None,
        })
    }

    /// One job's keys, if these are a site's. None if memory is short.
    pub fn for_job(&self, job: JobId) -> Option<Self> {
        Some(Self {
            current: self.current.for_job(job)?,
            other: match &self.other {
                Some(other) => Some(other.for_job(job)?),
                None => None,
            },
        })
    }

    /// Takes the next step of a rotation, and returns its number: 1 accepts a new key, 2 seals with
    /// it, and 3 drops the old one. Holders that are one step apart can talk.
    pub fn rotate(&mut self) -> io::Result<u8> {
        let number = self.current.number.wrapping_add(1);
        match &mut self.other {
            None => {
                let key = Key::random()?;
                self.other = Some(Generation { number, key });
                Ok(1)
            }
            Some(next) if next.number == number => {
                mem::swap(&mut self.current, next);
                Ok(2)
            }
            Some(_) => {
                self.other = None;
                Ok(3)
            }
        }
    }

    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        [&self.current].into_iter().chain(&self.other)
    }
}

/// Key sets, one for a scope, in the order in which they were first set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Keyring(Vec<(Scope, KeySet)>);

impl Keyring {
    pub fn of(scope: Scope, keys: KeySet) -> Self {
        Self(vec![(scope, keys)])
    }

    pub fn iter(&self) -> impl Iterator<Item = (Scope, &KeySet)> {
        self.0.iter().map(|(scope, keys)| (*scope, keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, scope: Scope) -> Option<&KeySet> {
        self.iter().find(|it| it.0 == scope).map(|it| it.1)
    }

    /// Adds or replaces. Says whether there was room.
    #[must_use]
    pub fn set(&mut self, scope: Scope, keys: KeySet) -> bool {
        match self.0.iter().position(|it| it.0 == scope) {
            Some(position) => self.0[position].1 = keys,
            None if self.0.len() < MAX_KEY_SETS => self.0.push((scope, keys)),
            None => return false,
        }
        true
    }

    pub fn remove(&mut self, scope: Scope) -> Option<KeySet> {
        let position = self.0.iter().position(|it| it.0 == scope)?;
        Some(self.0.remove(position).1)
    }

    /// The job of a process that names none: the first, unless there is a site key.
    pub fn default_job(&self) -> Option<JobId> {
        match self.0.first() {
            Some(&(Scope::Job(job), _)) if self.get(Scope::Site).is_none() => Some(job),
            _ => None,
        }
    }

    pub fn admits(&self, job: JobId) -> bool {
        self.get(Scope::Job(job))
            .or(self.get(Scope::Site))
            .is_some()
    }

    /// A job's key: that with an association number, or else the current one.
    pub fn key_of(&self, job: JobId, an: Option<bool>) -> Option<Generation> {
        let is_wanted = |it: &&Generation| an.is_none_or(|an| it.an() == an);
        match self.get(Scope::Job(job)) {
            Some(own) => own.generations().find(is_wanted).cloned(),
            None => (self.get(Scope::Site)?.generations().find(is_wanted))?.for_job(job),
        }
    }

    /// Shows to another holder of a job's key that `claim` comes from one.
    pub fn prove(&self, job: JobId, claim: &[u8]) -> Option<[u8; 16]> {
        proof(&self.key_of(job, None)?, claim)
    }

    pub fn is_proven(&self, job: JobId, claim: &[u8], shown: &[u8; 16]) -> bool {
        let right = |an| proof(&self.key_of(job, Some(an))?, claim);
        ([false, true].into_iter().filter_map(right))
            .any(|right| verify_slices_are_equal(&right, shown).is_ok())
    }
}

fn proof(generation: &Generation, claim: &[u8]) -> Option<[u8; 16]> {
    generation.key.derive(b"P1", claim)?.first_chunk().copied()
}

/// A keyring that several parts of a NIC use. They lock it only to derive a key.
#[derive(Clone, Debug, Default)]
pub struct SharedKeyring(Arc<Mutex<Keyring>>);

impl SharedKeyring {
    pub fn lock(&self) -> MutexGuard<'_, Keyring> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<Keyring> for SharedKeyring {
    fn from(keyring: Keyring) -> Self {
        Self(Arc::new(keyring.into()))
    }
}
