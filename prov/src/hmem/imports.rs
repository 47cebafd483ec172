//! The lengths of a domain's imports, so that a bad offset is refused before any byte moves.

use std::collections::HashMap;
use std::sync::Mutex;

use libfabric_sys::*;

use crate::abi::lock;
use crate::error::Result;

#[derive(Default)]
pub struct Imports(Mutex<HashMap<u32, u64>>);

impl Imports {
    pub fn open(&self, import: u32, length: u64) {
        lock(&self.0).insert(import, length);
    }

    pub fn close(&self, import: u32) {
        lock(&self.0).remove(&import);
    }

    #[inline(never)]
    pub fn check(&self, import: u32, offset: u64, length: u64) -> Result<()> {
        let size = lock(&self.0).get(&import).copied();
        let size = size.ok_or_else(|| errno!(FI_EINVAL, "the desc is of a closed import"))?;
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= size),
            FI_EINVAL,
            "{length} bytes at offset {offset} do not lie in an imported region of {size} bytes"
        );
        Ok(())
    }
}
