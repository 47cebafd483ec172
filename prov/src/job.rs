//! An `auth_key` is a job ID: three bytes, big-endian.

use std::sync::Arc;

use libfabric_sys::*;
use uet_driver::{Context, JobHold};
use uet_regmap::ids::JobId;
use uet_regmap::status::Status;

use crate::error::Result;

pub const AUTH_KEY_SIZE: usize = 3;

pub fn from_key(key: &[u8]) -> Result<JobId> {
    match *key {
        [high, middle, low] => Ok(JobId(u32::from_be_bytes([0, high, middle, low]))),
        _ => Err(wrong_size(key.len())),
    }
}

pub fn to_key(job: JobId) -> [u8; AUTH_KEY_SIZE] {
    let [_, key @ ..] = job.0.to_be_bytes();
    key
}

/// Takes a job for the context, or says how to get it.
pub fn hold(context: &Arc<Context>, job: JobId) -> Result<JobHold> {
    let id = job.0;
    JobHold::take(context, job).map_err(|error| match error.status() {
        Status::JOB_DENIED => errno!(
            FI_EACCES,
            "job {id} has not been granted to this process. On a shared NIC, root grants it with \
             `uetctl job add {id} --user NAME` or `uetctl job run {id} -- COMMAND`, before the \
             domain is opened"
        ),
        Status::NO_KEY => errno!(
            FI_EACCES,
            "the key file has no key for job {id}. `uetctl key derive` makes one from the site key, \
             and a file can hold those of several jobs"
        ),
        _ => error.into(),
    })
}

fn wrong_size(size: usize) -> crate::error::Errno {
    errno!(
        FI_EINVAL,
        "auth_key_size is {size}, but a key is a job ID of {AUTH_KEY_SIZE} bytes"
    )
}

/// What an `auth_key` and its size say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthKey {
    #[default]
    None,
    /// Hints may give the size now and the key later.
    SizeOnly,
    Job(JobId),
    /// `FI_AV_AUTH_KEY`.
    InAddressVector,
}

impl AuthKey {
    /// # Safety
    /// `key` is NULL or has `size` bytes.
    pub unsafe fn read(key: *const u8, size: usize) -> Result<Self> {
        match size {
            0 => Ok(Self::None),
            FI_AV_AUTH_KEY if key.is_null() => Ok(Self::InAddressVector),
            AUTH_KEY_SIZE if key.is_null() => Ok(Self::SizeOnly),
            // SAFETY: the caller's promise.
            AUTH_KEY_SIZE => from_key(unsafe { crate::abi::array(key, size) }?).map(Self::Job),
            _ => Err(wrong_size(size)),
        }
    }

    /// The job of an object that is being opened, for which a size alone is not enough.
    pub fn job(self) -> Result<Option<JobId>> {
        match self {
            Self::Job(job) => Ok(Some(job)),
            Self::SizeOnly => Err(errno!(
                FI_EINVAL,
                "auth_key_size is set but auth_key is NULL"
            )),
            Self::None | Self::InAddressVector => Ok(None),
        }
    }
}
