//! What releases after 1.17 added. A caller's structure has a member only if the API version that
//! it asked for does, so these are read through raw pointers, one member at a time.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use crate::{fi_addr_t, fi_av_set_attr, fi_hmem_iface, fid_av, fid_av_set, fid_mr, iovec};

/// Bytes to allocate for `fi_info` and each attribute structure: a newer core reads past our sizes.
pub const ATTR_ALLOCATION: usize = 512;
/// Where `fi_cq_err_entry` has `src_addr`, from 1.20.
pub const CQ_ERR_SRC_ADDR_OFFSET: usize = 80;
/// Where [`fi_domain_attr_tail`] starts in `fi_domain_attr`.
pub const DOMAIN_ATTR_TAIL_OFFSET: usize = 192;

pub const FI_SOCKADDR_IP: u32 = 17;
pub const FI_PROGRESS_CONTROL_UNIFIED: u32 = 3;
pub const FI_CNTR_EVENTS_BYTES: u32 = 1;
pub const FI_GET_FD: u32 = 20;
pub const FI_FLOAT16: u32 = 16;
pub const FI_BFLOAT16: u32 = 17;
pub const FI_DIFF: u32 = 19;

pub const FI_OPT_CUDA_API_PERMITTED: u32 = 10;
pub const FI_OPT_SHARED_MEMORY_PERMITTED: u32 = 11;
pub const FI_OPT_MAX_MSG_SIZE: u32 = 12;
pub const FI_OPT_MAX_TAGGED_SIZE: u32 = 13;
pub const FI_OPT_MAX_RMA_SIZE: u32 = 14;
pub const FI_OPT_MAX_ATOMIC_SIZE: u32 = 15;
pub const FI_OPT_INJECT_MSG_SIZE: u32 = 16;
pub const FI_OPT_INJECT_TAGGED_SIZE: u32 = 17;
pub const FI_OPT_INJECT_RMA_SIZE: u32 = 18;
pub const FI_OPT_INJECT_ATOMIC_SIZE: u32 = 19;

/// The members that `fi_domain_attr` has gained.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct fi_domain_attr_tail {
    /// From 1.20.
    pub max_ep_auth_key: usize,
    /// From 2.0.
    pub max_group_id: u32,
    /// From 2.5.
    pub max_cntr_value: u64,
    /// From 2.5.
    pub max_err_cntr_value: u64,
}

#[repr(C)]
pub struct fi_mr_attr {
    /// With `FI_MR_DMABUF`, an array of [`fi_mr_dmabuf`].
    pub mr_iov: *const iovec,
    pub iov_count: usize,
    pub access: u64,
    pub offset: u64,
    pub requested_key: u64,
    pub context: *mut c_void,
    pub auth_key_size: usize,
    pub auth_key: *mut u8,
    pub iface: fi_hmem_iface,
    /// A union, of which every interface so far uses an `int`.
    pub device: u64,
    /// From 1.19.
    pub hmem_data: *mut c_void,
    /// From 1.22.
    pub page_size: usize,
    /// From 2.0.
    pub base_mr: *const fid_mr,
    /// From 2.0.
    pub sub_mr_cnt: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct fi_mr_auth_key {
    pub av: *mut fid_av,
    pub src_addr: fi_addr_t,
}

type Av = *mut fid_av;
type Text = *const c_char;
type In = *const c_void;
type Out = *mut c_void;
type Addrs = *mut fi_addr_t;

/// As of 1.20. Callers check `size` before they use the last three members.
#[repr(C)]
pub struct fi_ops_av {
    pub size: usize,
    pub insert: unsafe extern "C" fn(Av, In, usize, Addrs, u64, Out) -> c_int,
    pub insertsvc: unsafe extern "C" fn(Av, Text, Text, Addrs, u64, Out) -> c_int,
    pub insertsym: unsafe extern "C" fn(Av, Text, usize, Text, usize, Addrs, u64, Out) -> c_int,
    pub remove: unsafe extern "C" fn(Av, Addrs, usize, u64) -> c_int,
    pub lookup: unsafe extern "C" fn(Av, fi_addr_t, Out, *mut usize) -> c_int,
    pub straddr: unsafe extern "C" fn(Av, In, *mut c_char, *mut usize) -> Text,
    pub av_set:
        Option<unsafe extern "C" fn(Av, *mut fi_av_set_attr, *mut *mut fid_av_set, Out) -> c_int>,
    pub insert_auth_key: unsafe extern "C" fn(Av, In, usize, Addrs, u64) -> c_int,
    pub lookup_auth_key: unsafe extern "C" fn(Av, fi_addr_t, Out, *mut usize) -> c_int,
    pub set_user_id: unsafe extern "C" fn(Av, fi_addr_t, fi_addr_t, u64) -> c_int,
}

// The same offsets as in c/layout.c.
const _: () = {
    assert!(offset_of!(fi_mr_attr, device) == 72 && offset_of!(fi_mr_attr, base_mr) == 96);
    assert!(offset_of!(fi_ops_av, set_user_id) == 80);
    assert!(offset_of!(fi_mr_dmabuf, base_addr) == 24);
    assert!(DOMAIN_ATTR_TAIL_OFFSET + offset_of!(fi_domain_attr_tail, max_err_cntr_value) == 216);
};
