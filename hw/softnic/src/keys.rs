//! The NIC's TSS keys: the commands that set them, and what they admit.

use uet_link::SecureDomain;
use uet_link::shm::{Credentials, Proof};
use uet_regmap::admin::{AdminOpcode, AdminSlot, DeleteKey, SetKey};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;
use uet_tss::{Generation, Key, KeySet, Keyring, Scope, SharedKeyring};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) struct Keys {
    keyring: SharedKeyring,
    /// Since the protections last forgot what they had derived.
    has_changed: bool,
    /// Their function has been reset, and they serve only what it left to be sent.
    are_orphaned: bool,
}

fn scope_of(job: JobId) -> Result<Scope, Status> {
    match job {
        JobId::UNSPECIFIED => Ok(Scope::Site),
        job if job.is_valid() => Ok(Scope::Job(job)),
        _ => Err(Status::BAD_FIELD),
    }
}

impl Keys {
    pub fn new(keyring: SharedKeyring) -> Self {
        Self {
            keyring,
            has_changed: false,
            are_orphaned: false,
        }
    }

    pub fn admit(&self, job: JobId) -> bool {
        !self.are_orphaned && self.keyring.lock().admits(job)
    }

    pub fn replace(&mut self, keyring: Keyring) {
        *self.keyring.lock() = keyring;
        (self.has_changed, self.are_orphaned) = (true, false);
    }

    pub fn orphan(&mut self) {
        self.are_orphaned = true;
    }

    pub fn wipe_orphans_if(&mut self, are_unused: impl FnOnce() -> bool) {
        if self.are_orphaned && are_unused() {
            self.replace(Keyring::default());
        }
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// SET_KEY or DELETE_KEY. The command is read where it lies, so that no key is copied.
    pub fn execute(&mut self, slot: &AdminSlot) -> Result<(), Status> {
        self.wipe_orphans_if(|| true);
        let (body, mut keyring) = (slot.command.as_bytes(), self.keyring.lock());
        self.has_changed = true;
        if slot.opcode == AdminOpcode::DELETE_KEY {
            let (command, _) = DeleteKey::read_from_prefix(body).or(Err(Status::BAD_FIELD))?;
            let removed = keyring.remove(scope_of(command.job)?);
            return removed.map(drop).ok_or(Status::BAD_HANDLE);
        }
        let (command, _) = SetKey::ref_from_prefix(body).or(Err(Status::BAD_FIELD))?;
        if command.an > 1 || command.has_other > 1 {
            return Err(Status::BAD_FIELD);
        }
        let generation = |an: u8, bytes| Generation {
            number: an.into(),
            key: Key::new(bytes),
        };
        let keys = KeySet {
            current: generation(command.an, &command.key),
            other: (command.has_other == 1).then(|| generation(command.an ^ 1, &command.other_key)),
        };
        let has_room = keyring.set(scope_of(command.job)?, keys);
        has_room.then_some(()).ok_or(Status::LIMIT)
    }
}

/// Lets the shared-memory link ask for proof of a key.
pub(crate) struct KeyProofs(pub SharedKeyring);

impl Credentials for KeyProofs {
    fn prove(&self, domain: SecureDomain, claim: &[u8]) -> Option<Proof> {
        self.0.lock().prove(JobId(domain.sdi()?), claim)
    }

    fn is_proven(&self, domain: SecureDomain, claim: &[u8], proof: &Proof) -> bool {
        (domain.sdi()).is_some_and(|sdi| self.0.lock().is_proven(JobId(sdi), claim, proof))
    }
}
