//! `fi_getopt` and `fi_setopt`.

use std::ffi::{c_int, c_void};

use libfabric_sys::*;
use zerocopy::{FromBytes, IntoBytes};

use super::{Endpoint, Handle};
use crate::abi::{self, guard, lock};
use crate::error::{Errno, Result};
use crate::info::limits;
use crate::object;

/// As in `fi_ext_uet.h`.
const FI_OPT_UET_ADDRESSING: u32 = -0x55_4554_i32 as u32;
const FI_UET_ADDR_RELATIVE: c_int = 0;
const FI_UET_ADDR_ABSOLUTE: c_int = 1;

/// Applications probe for options, so this is no warning.
fn unknown(name: u32) -> Errno {
    log!(
        FI_LOG_INFO,
        "the endpoint has no option {} at this level",
        name as c_int
    );
    Errno(FI_ENOPROTOOPT)
}

fn value<T: FromBytes>(bytes: &[u8]) -> Result<T> {
    let (size, given) = (size_of::<T>(), bytes.len());
    T::read_from_bytes(bytes)
        .map_err(|_| errno!(FI_EINVAL, "the option has {size} bytes, not {given}"))
}

impl Endpoint {
    /// The options that are sizes, and that never change.
    fn limit(&self, name: u32) -> Option<usize> {
        match name {
            FI_OPT_TX_SIZE => Some(self.profile.tx_size),
            FI_OPT_RX_SIZE => Some(self.profile.rx_size),
            FI_OPT_MAX_ATOMIC_SIZE => Some(limits::ATOMIC),
            FI_OPT_MAX_MSG_SIZE..=FI_OPT_MAX_RMA_SIZE => Some(self.profile.largest),
            FI_OPT_INJECT_MSG_SIZE..=FI_OPT_INJECT_ATOMIC_SIZE => Some(self.profile.inject_size()),
            _ => None,
        }
    }

    fn option(&self, name: u32) -> Result<Vec<u8>> {
        let setup = lock(&self.setup);
        Ok(match name {
            FI_OPT_MIN_MULTI_RECV => setup.min_multi_recv.as_bytes().into(),
            FI_OPT_UET_ADDRESSING => {
                drop(setup);
                c_int::from(self.address()?.absolute).as_bytes().into()
            }
            FI_OPT_FI_HMEM_P2P => FI_HMEM_P2P_DISABLED.as_bytes().into(),
            FI_OPT_CUDA_API_PERMITTED => vec![self.needs_cuda_calls().into()],
            FI_OPT_SHARED_MEMORY_PERMITTED => vec![setup.shares_memory.into()],
            _ => self
                .limit(name)
                .ok_or_else(|| unknown(name))?
                .as_bytes()
                .into(),
        })
    }

    fn set_option(&self, name: u32, bytes: &[u8]) -> Result<()> {
        match name {
            FI_OPT_MIN_MULTI_RECV => {
                let (mut setup, minimum) = (lock(&self.setup), value::<usize>(bytes)?);
                setup.device.set_multi_recv_minimum(minimum as u64)?;
                setup.min_multi_recv = minimum;
            }
            FI_OPT_UET_ADDRESSING => {
                let mode = value(bytes)?;
                let known = matches!(mode, FI_UET_ADDR_RELATIVE | FI_UET_ADDR_ABSOLUTE);
                ensure!(
                    known,
                    FI_EINVAL,
                    "FI_OPT_UET_ADDRESSING is FI_UET_ADDR_RELATIVE or _ABSOLUTE, not {mode}"
                );
                self.readdress()?.absolute = mode == FI_UET_ADDR_ABSOLUTE;
            }
            FI_OPT_FI_HMEM_P2P => {
                let mode = value::<u32>(bytes)?;
                ensure!(
                    mode <= FI_HMEM_P2P_DISABLED,
                    FI_EINVAL,
                    "FI_OPT_FI_HMEM_P2P has no value {mode}"
                );
                ensure!(
                    mode != FI_HMEM_P2P_REQUIRED,
                    FI_EOPNOTSUPP,
                    "accelerator memory is staged, never peer to peer"
                );
            }
            FI_OPT_CUDA_API_PERMITTED => {
                let possible = value::<u8>(bytes)? != 0 || !self.needs_cuda_calls();
                ensure!(
                    possible,
                    FI_EOPNOTSUPP,
                    "without hmem_override_ops, CUDA memory needs CUDA calls"
                );
            }
            FI_OPT_SHARED_MEMORY_PERMITTED => {
                let mut setup = lock(&self.setup);
                if value::<u8>(bytes)? == 0 && setup.shares_memory {
                    setup.device.stop_sharing_memory()?;
                    setup.shares_memory = false;
                }
            }
            // A lower limit is a promise by the application, from which there is nothing to gain.
            _ => {
                let (most, asked) = (
                    self.limit(name).ok_or_else(|| unknown(name))?,
                    value::<usize>(bytes)?,
                );
                ensure!(
                    asked <= most,
                    FI_EINVAL,
                    "option {name} is at most {most}, not {asked}"
                );
            }
        }
        Ok(())
    }

    /// Whether CUDA memory is out of reach without them. It may be so with them too, but to find
    /// that out would take one.
    fn needs_cuda_calls(&self) -> bool {
        self.profile.caps & FI_HMEM != 0 && !self.domain.memories.has_overrides()
    }
}

unsafe fn endpoint_at<'a>(ep: *mut fid, level: c_int, name: c_int) -> Result<&'a Endpoint> {
    // SAFETY: the endpoint is the caller's.
    let handle = unsafe { object::get::<Handle>(ep) }?;
    (level as u32 == FI_OPT_ENDPOINT)
        .then_some(&*handle.endpoint)
        .ok_or_else(|| unknown(name as u32))
}

pub unsafe extern "C" fn get(
    ep: *mut fid,
    level: c_int,
    name: c_int,
    out: *mut c_void,
    size: *mut usize,
) -> c_int {
    // SAFETY: the endpoint, the buffer and its size are the caller's.
    guard(|| unsafe {
        let bytes = endpoint_at(ep, level, name)?.option(name as u32)?;
        abi::copy_out(&bytes, out, size)?
            .then_some(())
            .ok_or(Errno(FI_ETOOSMALL))
    })
}

pub unsafe extern "C" fn set(
    ep: *mut fid,
    level: c_int,
    name: c_int,
    bytes: *const c_void,
    size: usize,
) -> c_int {
    // SAFETY: the endpoint and the value are the caller's.
    guard(|| unsafe {
        endpoint_at(ep, level, name)?.set_option(name as u32, abi::array(bytes.cast(), size)?)
    })
}
