//! The `err_data` of an error entry, and the sentence that `fi_cq_strerror` makes of it.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;
use std::slice;

use uet_regmap::failure::Contact;

use crate::abi;
use crate::error;
use crate::info::limits::ERROR_DATA;

/// It stays in one place, since applications keep pointers to it.
pub struct ErrorData {
    bytes: [u8; ERROR_DATA],
    len: usize,
    is_text: bool,
}

impl ErrorData {
    pub fn binary(data: &[u8]) -> Self {
        let mut bytes = [0; ERROR_DATA];
        bytes[..data.len()].copy_from_slice(data);
        Self {
            bytes,
            len: data.len(),
            is_text: false,
        }
    }

    /// A C string, which is empty if the device did not name the peer.
    pub fn naming(peer: Option<Contact>) -> Self {
        let mut bytes = [0; ERROR_DATA];
        let mut rest = &mut bytes[..ERROR_DATA - 1];
        // The longest address leaves room to spare.
        let _ = peer.map(|peer| write!(rest, "{peer}"));
        Self {
            len: ERROR_DATA - rest.len(),
            bytes,
            is_text: true,
        }
    }

    /// # Safety
    /// As for [`abi::error_data`].
    pub unsafe fn store(&self, pointer: *mut *mut c_void, size: Option<*mut usize>) {
        // SAFETY: the caller's promise. `*size` is then what was written at `*pointer`.
        unsafe {
            abi::error_data(&self.bytes[..self.len], pointer, size);
            // `fi_cq_strerror` is given no size, so text that was cut needs its NUL too.
            if let Some(size) = size.filter(|&size| self.is_text && *size < self.len) {
                (*pointer).cast::<u8>().add(*size - 1).write(0);
            }
        }
    }
}

/// The peer that the `err_data` of an error about one names.
///
/// # Safety
/// `data` is NULL, or a C string, or has [`ERROR_DATA`] bytes.
unsafe fn peer_in<'a>(data: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    let bytes = (!data.is_null())
        .then(|| unsafe { slice::from_raw_parts(data.cast(), libc::strnlen(data, ERROR_DATA)) })?;
    (str::from_utf8(bytes).ok()).filter(|text| text.starts_with(Contact::PREFIX))
}

/// `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn strerror<Queue>(
    _queue: *mut Queue,
    prov_errno: c_int,
    err_data: *const c_void,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    const LONGEST: usize = 320;
    thread_local!(static OWN: std::cell::Cell<[c_char; LONGEST]> = const { std::cell::Cell::new([0; _]) });
    abi::guard_or(c"unknown error".as_ptr(), || {
        let (buffer, room) = match buffer.is_null() || room == 0 {
            true => (OWN.with(|own| own.as_ptr().cast()), LONGEST),
            false => (buffer, room),
        };
        let sentence = match error::reason_of(prov_errno) {
            None => "the error number has no further detail".to_owned(),
            Some(reason) if !reason.concerns_peer() => reason.to_string(),
            // SAFETY: the data is that of an error entry with this number.
            Some(reason) => match unsafe { peer_in(err_data.cast()) } {
                Some(peer) => format!("{peer}: {reason}"),
                None => reason.to_string(),
            },
        };
        // SAFETY: the buffer is the caller's, or lasts as long as this thread.
        unsafe { abi::copy_text(&sentence, buffer, room) };
        buffer.cast_const()
    })
}
