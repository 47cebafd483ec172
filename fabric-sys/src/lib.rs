//! libfabric's C ABI, as a provider sees it, for every release from 1.17 on.
//!
//! The crate declares no function and links nothing. Types and enumerations come from the installed
//! headers. Flags, which bindgen types by their value, and everything newer than 1.17 are written
//! by hand; they take precedence where the headers are new enough to have them too.
#![allow(non_camel_case_types)]

mod errno;
mod flags;
mod newer;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code)]
#[allow(non_snake_case, non_upper_case_globals, unsafe_op_in_unsafe_fn)]
mod generated {
    use crate::{fi_mr_attr, fi_ops_av, iovec};

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use errno::*;
pub use flags::*;
pub use generated::*;
pub use libc::iovec;
pub use newer::{
    ATTR_ALLOCATION, CQ_ERR_SRC_ADDR_OFFSET, DOMAIN_ATTR_TAIL_OFFSET, FI_BFLOAT16,
    FI_CNTR_EVENTS_BYTES, FI_DIFF, FI_FLOAT16, FI_GET_FD, FI_OPT_CUDA_API_PERMITTED,
    FI_OPT_INJECT_ATOMIC_SIZE, FI_OPT_INJECT_MSG_SIZE, FI_OPT_INJECT_RMA_SIZE,
    FI_OPT_INJECT_TAGGED_SIZE, FI_OPT_MAX_ATOMIC_SIZE, FI_OPT_MAX_MSG_SIZE, FI_OPT_MAX_RMA_SIZE,
    FI_OPT_MAX_TAGGED_SIZE, FI_OPT_SHARED_MEMORY_PERMITTED, FI_PROGRESS_CONTROL_UNIFIED,
    FI_SOCKADDR_IP, fi_domain_attr_tail, fi_mr_attr, fi_mr_auth_key, fi_mr_dmabuf, fi_ops_av,
};

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
