//! Memory by token: `mr_export`, `mr_revoke` and `mr_import` of `fi_ext_uet.h`.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use libfabric_sys::*;
use smallvec::SmallVec;
use uet_driver::{Export, Import};
use uet_regmap::admin::TokenRights;
use uet_regmap::descriptor::{MemoryType, Segment};
use zerocopy::transmute;

use super::register::Buffers;
use super::{Admitted, Mr, remote_access};
use crate::abi::{self, guard, lock};
use crate::domain::Domain;
use crate::error::Result;
use crate::hmem::Memory;
use crate::info::caps;
use crate::object;

/// `struct fi_uet_token`.
type Token = [u8; 16];

const RIGHTS: [(u64, TokenRights); 4] = [
    (FI_SEND | FI_WRITE, TokenRights::SOURCE),
    (FI_RECV | FI_READ, TokenRights::DESTINATION),
    (FI_REMOTE_READ, TokenRights::REMOTE_READ),
    (FI_REMOTE_WRITE, TokenRights::REMOTE_WRITE),
];

fn rights(access: u64) -> Result<TokenRights> {
    let known = RIGHTS.iter().fold(0, |all, (flags, _)| all | flags);
    ensure!(
        access != 0 && access & !known == 0,
        FI_EINVAL,
        "a token's access is {access:#x}, not one or more of {}",
        caps::names(known)
    );
    let given = RIGHTS.iter().filter(|(flags, _)| access & flags != 0);
    Ok(given.fold(TokenRights::empty(), |all, &(_, right)| all | right))
}

fn require_tokens(domain: &Domain) -> Result<()> {
    ensure!(
        domain.has_tokens,
        FI_EOPNOTSUPP,
        "memory by token needs a shared NIC; see FI_UET_DEVICE"
    );
    Ok(())
}

/// A region's part in passing memory by token.
pub(super) enum Sharing {
    Own {
        segments: SmallVec<[Segment; 1]>,
        access: u64,
        exports: Vec<Export>,
    },
    Imported(Import),
}

impl Sharing {
    pub fn of_own(domain: &Domain, buffers: &Buffers, access: u64) -> Option<Self> {
        let in_host = (buffers.segments.iter()).all(|run| run.memory == MemoryType::HOST);
        (domain.has_tokens && in_host).then(|| Self::Own {
            segments: buffers.segments[..].into(),
            access,
            exports: Vec::new(),
        })
    }

    pub fn close(&self, domain: &Domain) -> Result<()> {
        match self {
            Self::Own { exports, .. } => exports.iter().try_for_each(Export::close)?,
            Self::Imported(import) => {
                domain.memories.imports.close(import.id().0);
                import.close()?;
            }
        }
        Ok(())
    }
}

impl Mr {
    fn export(&self, wanted: u64) -> Result<Token> {
        require_tokens(&self.domain)?;
        let (rights, mut bindings) = (rights(wanted)?, lock(&self.bindings));
        let Some(Sharing::Own {
            segments,
            access,
            exports,
        }) = bindings.sharing()
        else {
            return Err(errno!(
                FI_EINVAL,
                "only the process's own host memory can be exported"
            ));
        };
        ensure!(
            wanted & !*access == 0,
            FI_EACCES,
            "the region was registered without {}",
            caps::names(wanted & !*access)
        );
        // SAFETY: the application lends this memory until it revokes the token or closes the region.
        let export = unsafe { Export::create(&self.domain.context, rights, segments) }?;
        let token = export.token();
        exports.push(export);
        Ok(transmute!(token))
    }

    fn revoke(&self, token: Token) -> Result<()> {
        require_tokens(&self.domain)?;
        let token: uet_driver::Token = transmute!(token);
        if let Some(Sharing::Own { exports, .. }) = lock(&self.bindings).sharing()
            && let Some(position) = exports.iter().position(|export| export.token() == token)
        {
            exports[position].close()?;
            exports.swap_remove(position);
            return Ok(());
        }
        Err(errno!(FI_ENOKEY, "the region has no such token"))
    }

    /// Returns the region with its length.
    fn import(domain: &Arc<Domain>, token: Token, access: u64, key: u64) -> Result<(Self, u64)> {
        require_tokens(domain)?;
        let key = domain.regions.key(key, !remote_access(access).is_empty())?;
        let import = Import::create(&domain.context, transmute!(token), rights(access)?)?;
        let (id, length) = (import.id().0, import.length());
        let memory = Memory::Imported(id);
        let buffers = Buffers {
            segments: [memory.segment(0, length)].into_iter().collect(),
            memory,
            start: 0,
            lineage: None,
        };
        let sharing = Some(Sharing::Imported(import));
        let mr = Self::new(
            domain,
            buffers,
            (access, key, Admitted::ByDefault),
            sharing,
            false,
        )?;
        domain.memories.imports.open(id, length);
        Ok((mr, length))
    }
}

/// The last members of `struct fi_uet_ops_domain`.
#[repr(C)]
pub struct Ops {
    export: unsafe extern "C" fn(*mut fid_mr, u64, *mut Token) -> c_int,
    revoke: unsafe extern "C" fn(*mut fid_mr, *const Token) -> c_int,
    import: unsafe extern "C" fn(
        *mut fid_domain,
        *const Token,
        u64,
        u64,
        *mut *mut fid_mr,
        *mut usize,
        *mut c_void,
    ) -> c_int,
}

pub const OPS: Ops = Ops {
    export,
    revoke,
    import,
};

unsafe extern "C" fn export(mr: *mut fid_mr, access: u64, token: *mut Token) -> c_int {
    // SAFETY: the region and the token are the caller's.
    guard(|| unsafe {
        ensure!(!token.is_null(), FI_EINVAL, "the token is NULL");
        abi::output(token, object::get::<Mr>(mr)?.export(access)?)
    })
}

unsafe extern "C" fn revoke(mr: *mut fid_mr, token: *const Token) -> c_int {
    // SAFETY: the region and the token are the caller's.
    guard(|| unsafe { object::get::<Mr>(mr)?.revoke(*abi::input(token)?) })
}

unsafe extern "C" fn import(
    domain: *mut fid_domain,
    token: *const Token,
    access: u64,
    requested_key: u64,
    out: *mut *mut fid_mr,
    len: *mut usize,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the token and the results are the caller's.
    guard(|| unsafe {
        let (domain, token) = (object::get(domain)?, *abi::input(token)?);
        let (mr, length) = Mr::import(domain, token, access, requested_key)?;
        if !len.is_null() {
            len.write(length as usize);
        }
        mr.publish(context, out)
    })
}
