//! Who chooses a region's key and base address, and keys as raw bytes.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use libfabric_sys::*;
use uet_regmap::ids::MemoryKey;

use crate::abi;
use crate::error::{Errno, Result, only_flags};
use crate::info::Request;
use crate::settings::Settings;

/// What a domain's `mr_mode` has settled.
pub struct RegionRules {
    /// `FI_MR_ENDPOINT`.
    pub per_endpoint: bool,
    pub virtual_addresses: bool,
    provider_keys: Option<KeySequence>,
    /// Other processes may have an endpoint with the PIDonFEP of one of the domain's.
    shares_pids: bool,
}

impl RegionRules {
    pub fn new(request: &Request, settings: &Settings) -> Self {
        let (mode, basic) = (request.domain.mr_mode, request.basic_regions());
        Self {
            per_endpoint: mode & FI_MR_ENDPOINT != 0 && !settings.domain_wide_regions,
            virtual_addresses: basic || mode & FI_MR_VIRT_ADDR != 0,
            provider_keys: (basic || mode & FI_MR_PROV_KEY != 0).then(KeySequence::default),
            shares_pids: request.format.is_shared_socket(),
        }
    }

    /// A local region's key is never looked up, so any will do.
    pub fn key(&self, requested: u64, remote: bool) -> Result<MemoryKey> {
        let key = (self.provider_keys.as_ref()).map_or(MemoryKey(requested), KeySequence::next);
        ensure!(
            key.is_valid() || !remote,
            FI_EKEYREJECTED,
            "requested_key is {requested:#x}, but an RKEY has 48 bits, or 12 with FI_UET_KEY_OPTIMIZED"
        );
        // Such a key travels in place of the index, and could then find another process's region.
        ensure!(
            !(remote && key.is_optimized() && self.shares_pids),
            FI_EKEYREJECTED,
            "FI_UET_KEY_OPTIMIZED cannot be used with socket addresses on a shared NIC"
        );
        Ok(key)
    }
}

/// Keys that cannot be guessed and never repeat: a count, through a Feistel network with a secret
/// round function.
#[derive(Default)]
struct KeySequence {
    secret: RandomState,
    count: AtomicU64,
}

impl KeySequence {
    fn next(&self) -> MemoryKey {
        const HALF: u32 = MemoryKey::RKEY.count_ones() / 2;
        const MASK: u64 = (1 << HALF) - 1;
        let count = self.count.fetch_add(1, Ordering::Relaxed);
        let (high, low) = (0..4u8).fold(
            (count >> HALF & MASK, count & MASK),
            |(high, low), round| (low, high ^ self.secret.hash_one((round, low)) & MASK),
        );
        MemoryKey(high << HALF | low)
    }
}

/// The raw form is little-endian, and as short as `mr_key_size` unless a flag bit is set.
///
/// # Safety
/// The pointers of `attr` are NULL or valid.
pub unsafe fn raw_key(key: MemoryKey, base: u64, attr: &fi_mr_raw_attr) -> Result<()> {
    only_flags(attr.flags, 0, "fi_mr_raw_attr")?;
    let bytes = key.0.to_le_bytes();
    let size = if key.0 <= MemoryKey::RKEY {
        crate::info::limits::KEY
    } else {
        bytes.len()
    };
    // SAFETY: the caller's promise.
    unsafe {
        if !abi::copy_out(&bytes[..size], attr.raw_key.cast(), attr.key_size)? {
            return Err(Errno(FI_ETOOSMALL));
        }
        abi::output(attr.base_addr, base)
    }
}

/// # Safety
/// The pointers of `attr` are NULL or valid.
pub unsafe fn map_raw_key(attr: &fi_mr_map_raw) -> Result<()> {
    only_flags(attr.flags, 0, "fi_mr_map_raw")?;
    let (mut bytes, size) = ([0; size_of::<u64>()], attr.key_size);
    ensure!(
        (crate::info::limits::KEY..=bytes.len()).contains(&size),
        FI_EINVAL,
        "key_size is {size}, but a raw key has 6 to 8 bytes"
    );
    // SAFETY: the caller's promise.
    unsafe {
        bytes[..size].copy_from_slice(abi::array(attr.raw_key, size)?);
        abi::output(attr.key, u64::from_le_bytes(bytes))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::KeySequence;

    #[test]
    fn provider_keys_are_valid_and_differ_within_and_between_domains() {
        let sequences = [KeySequence::default(), KeySequence::default()];
        let keys: HashSet<_> = (0..2000).map(|turn| sequences[turn % 2].next()).collect();
        assert_eq!(keys.len(), 2000);
        assert!(keys.iter().all(|key| key.is_valid() && key.0 >> 48 == 0));
    }
}
