//! The device's completions in libfabric's four formats.

use std::ffi::c_void;

use libfabric_sys::*;
use uet_regmap::completion::{Completion, CompletionFlags, CompletionKind};

use crate::error::Result;

#[derive(Clone, Copy)]
pub struct EntryFormat(fi_cq_format);

impl EntryFormat {
    pub const TAGGED: Self = Self(FI_CQ_FORMAT_TAGGED);

    pub fn new(format: fi_cq_format) -> Result<Self> {
        ensure!(
            format <= FI_CQ_FORMAT_TAGGED,
            FI_EINVAL,
            "fi_cq_attr.format is {format}"
        );
        Ok(Self(format))
    }

    /// # Safety
    /// `entries` has more than `index` entries of this format.
    #[inline]
    pub unsafe fn store(self, completion: &Completion, entries: *mut c_void, index: usize) {
        unsafe fn put<T>(entries: *mut c_void, index: usize, entry: T) {
            // SAFETY: the promise of `store`'s caller.
            unsafe { entries.cast::<T>().add(index).write(entry) }
        }
        let Completion { data, tag, .. } = *completion;
        let (op_context, buf) = (
            completion.cookie as *mut c_void,
            completion.address as *mut c_void,
        );
        let (flags, len) = (flags(completion), completion.length as usize);
        // SAFETY: the caller's promise.
        unsafe {
            match self.0 {
                FI_CQ_FORMAT_TAGGED => put(
                    entries,
                    index,
                    fi_cq_tagged_entry {
                        op_context,
                        flags,
                        len,
                        buf,
                        data,
                        tag,
                    },
                ),
                FI_CQ_FORMAT_DATA => put(
                    entries,
                    index,
                    fi_cq_data_entry {
                        op_context,
                        flags,
                        len,
                        buf,
                        data,
                    },
                ),
                FI_CQ_FORMAT_MSG => put(
                    entries,
                    index,
                    fi_cq_msg_entry {
                        op_context,
                        flags,
                        len,
                    },
                ),
                _ => put(entries, index, fi_cq_entry { op_context }),
            }
        }
    }
}

#[inline]
fn flags(completion: &Completion) -> u64 {
    let when = |flag, bits: u64| {
        if completion.flags.contains(flag) {
            bits
        } else {
            0
        }
    };
    let message = if completion.flags.contains(CompletionFlags::TAGGED) {
        FI_TAGGED
    } else {
        FI_MSG
    };
    let data = when(CompletionFlags::REMOTE_DATA, FI_REMOTE_CQ_DATA);
    match completion.kind {
        CompletionKind::SEND => FI_SEND | message,
        CompletionKind::WRITE => FI_RMA | FI_WRITE,
        CompletionKind::READ => FI_RMA | FI_READ,
        CompletionKind::ATOMIC => FI_ATOMIC | FI_WRITE | when(CompletionFlags::TAGGED, FI_TAGGED),
        CompletionKind::FETCH_ATOMIC => {
            FI_ATOMIC | FI_READ | when(CompletionFlags::TAGGED, FI_TAGGED)
        }
        CompletionKind::RECEIVE | CompletionKind::PEEK => {
            FI_RECV
                | message
                | data
                | when(CompletionFlags::ATOMIC, FI_ATOMIC)
                | when(CompletionFlags::RELEASED, FI_MULTI_RECV)
        }
        CompletionKind::REMOTE_WRITE => FI_RMA | FI_REMOTE_WRITE | data,
        CompletionKind::REMOTE_ATOMIC => FI_ATOMIC | FI_REMOTE_WRITE | data,
        CompletionKind::RELEASE => FI_MULTI_RECV,
        _ => 0,
    }
}
