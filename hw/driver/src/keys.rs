//! Giving a device its TSS keys.

use uet_regmap::admin::{DeleteKey, SetKey};
use uet_regmap::ids::{ContextId, JobId};
use uet_tss::{KeySet, Keyring, Scope};
use zerocopy::IntoBytes;
use zeroize::Zeroize;

use crate::Device;
use crate::error::Result;

fn job_of(scope: Scope) -> JobId {
    match scope {
        Scope::Site => JobId::UNSPECIFIED,
        Scope::Job(job) => job,
    }
}

/// The scopes whose keys a driver has set. It keeps no key.
#[derive(Default)]
pub struct InstalledKeys(Vec<Scope>);

impl InstalledKeys {
    /// Makes `keyring` the device's keys, in place of those of the last call.
    pub fn replace(&mut self, device: &Device, keyring: &Keyring) -> Result<()> {
        // A job that moves between a site key and its own must have one of them throughout.
        let mut known = std::mem::take(&mut self.0);
        for (scope, keys) in keyring.iter() {
            known.retain(|&other| other != scope);
            self.0.push(scope);
            set(device, scope, keys).inspect_err(|_| self.0.append(&mut known))?;
        }
        for job in known.into_iter().map(job_of) {
            // Another domain on the same function may have done so.
            match device.call(ContextId::NONE, &DeleteKey { job }) {
                Err(error) if error.status() != uet_regmap::status::Status::BAD_HANDLE => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn set(device: &Device, scope: Scope, keys: &KeySet) -> Result<()> {
    let mut command = SetKey {
        job: job_of(scope),
        an: keys.current.an().into(),
        has_other: keys.other.is_some().into(),
        ..SetKey::default()
    };
    let places = [&mut command.key, &mut command.other_key];
    for (place, generation) in places.into_iter().zip(keys.generations()) {
        place.copy_from_slice(generation.key.bytes());
    }
    let result = device.call(ContextId::NONE, &command);
    command.as_mut_bytes().zeroize();
    result.map(drop)
}
