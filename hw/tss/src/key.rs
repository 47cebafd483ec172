//! A secret key, and UET's key derivation function.

use std::{fmt, io};

use aws_lc_rs::cmac;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};
use uet_regmap::ids::JobId;
use zeroize::{Zeroize, Zeroizing};

const BLOCK: usize = 16;
/// A key and a nonce mask.
const DERIVED_BITS: u16 = 352;

/// A key, the 12 bytes of a nonce mask, and 4 more.
pub(crate) type Derived = Zeroizing<[u8; 3 * BLOCK]>;

/// 256 secret bits. They stay in one place, and are wiped there.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Box<[u8; Self::SIZE]>);

/// Fills up to 256 bytes, which the kernel always does in one call.
pub(crate) fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    retry_on_intr(|| getrandom(&mut *bytes, GetRandomFlags::empty()))?;
    Ok(())
}

impl Key {
    pub const SIZE: usize = 32;

    pub fn new(bytes: &[u8; Self::SIZE]) -> Self {
        let mut key = Self(Box::default());
        key.0.copy_from_slice(bytes);
        key
    }

    pub fn random() -> io::Result<Self> {
        let mut key = Self(Box::default());
        fill_random(&mut *key.0).map(|()| key)
    }

    pub fn bytes(&self) -> &[u8; Self::SIZE] {
        &self.0
    }

    /// NIST SP 800-108 in counter mode with AES-256-CMAC. None if memory is short.
    pub fn derive(&self, label: &[u8; 2], context: &[u8]) -> Option<Derived> {
        let key = cmac::Key::new(cmac::AES_256, self.bytes()).ok()?;
        let mut derived = Zeroizing::new([0; _]);
        let mut input = [&[0][..], label, &[0], context, &DERIVED_BITS.to_be_bytes()].concat();
        for block in derived.chunks_mut(BLOCK) {
            input[0] += 1;
            cmac::sign_to_buffer(&key, &input, block).ok()?;
        }
        Some(derived)
    }

    /// One job's key, if this is a site's. UET leaves that step to a key manager, so the label is ours.
    pub fn for_job(&self, job: JobId) -> Option<Self> {
        let derived = self.derive(b"J1", &job.0.to_be_bytes())?;
        derived.first_chunk().map(Self::new)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Key(..)")
    }
}
