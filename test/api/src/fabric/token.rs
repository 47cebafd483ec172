//! Memory by token.

use std::ptr;

use super::handle::outcome;
use super::{Domain, Handle, Outcome, Region};
use crate::host::Buffer;

/// `struct fi_uet_token`.
pub type Token = [u8; 16];

/// `FI_UET_OFFSET`: names `len` bytes of an imported region, and is no memory of this process.
pub fn offset(start: usize, len: usize) -> Buffer {
    // SAFETY: tests only pass it to transfers, which do not read or write the view.
    unsafe { Buffer::from_raw(start, len) }
}

impl Domain {
    pub fn export(&self, region: &Region, access: u64) -> Outcome<Token> {
        let (export, mut token) = (self.extension()?.mr_export, Token::default());
        // SAFETY: the region is open, and the token is writable.
        outcome(unsafe { export(region.pointer(), access, &mut token) }).map(|()| token)
    }

    pub fn revoke(&self, region: &Region, token: &Token) -> Outcome {
        let revoke = self.extension()?.mr_revoke;
        // SAFETY: the region is open, and the token is readable.
        outcome(unsafe { revoke(region.pointer(), token) })
    }

    /// Returns the region with its length.
    pub fn import(&self, token: &Token, access: u64, key: u64) -> Outcome<(Region, usize)> {
        let (import, mut len, none) = (self.extension()?.mr_import, 0, ptr::null_mut());
        // SAFETY: the domain is open, and the other pointers are valid.
        let open = |out| unsafe { import(self.pointer(), token, access, key, out, &mut len, none) };
        let handle = Handle::open(self.clone(), open)?;
        Ok((Region { handle }, len))
    }
}
