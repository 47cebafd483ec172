//! A bit for each channel of a NIC, which the peer sets when it has written to the ring. So a poll
//! reads one cache line, however many peers there are.
//!
//! Every peer can write every bit. They are hints, and a scan finds what a cleared one would hide.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use uet_sys::fork::PrivateFd;
use uet_sys::shared_memory::{Pages, Window, sealed_file};

use super::MAX_CHANNELS;

const BYTES: usize = MAX_CHANNELS / 8;

fn map(file: BorrowedFd<'_>) -> io::Result<Window> {
    Ok(Window::of(Arc::new(Pages::of_sealed_file_apart(
        file, BYTES,
    )?)))
}

/// This NIC's bits.
pub(super) struct Doorbells {
    bits: Window,
    file: PrivateFd,
}

impl Doorbells {
    pub fn new() -> io::Result<Self> {
        let file = sealed_file(c"uet-ring-doorbells", BYTES)?;
        Ok(Self {
            bits: map(file.as_fd())?,
            file,
        })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    pub fn have_rung(&self) -> bool {
        let word = |index: usize| self.bits.double_word(index * 8).load(Relaxed);
        (0..BYTES / 8).fold(0, |any, index| any | word(index)) != 0
    }

    /// Clears the bits that are set, and returns their numbers.
    pub fn take(&self) -> impl Iterator<Item = usize> + use<> {
        let mut words: [u64; BYTES / 8] = std::array::from_fn(|index| {
            let word = self.bits.double_word(index * 8);
            match word.load(Relaxed) {
                0 => 0,
                _ => word.swap(0, SeqCst),
            }
        });
        std::iter::from_fn(move || {
            let index = words.iter().position(|&word| word != 0)?;
            let bit = words[index].trailing_zeros() as usize;
            words[index] &= words[index] - 1;
            Some(index * 64 + bit)
        })
    }
}

/// One bit of a peer's.
pub(super) struct Doorbell {
    bits: Window,
    number: usize,
}

impl Doorbell {
    pub fn new(file: BorrowedFd<'_>, number: usize) -> io::Result<Self> {
        match number < MAX_CHANNELS {
            true => map(file).map(|bits| Self { bits, number }),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    #[inline]
    pub fn ring(&self) {
        let word = self.bits.double_word(self.number / 64 * 8);
        word.fetch_or(1 << (self.number % 64), SeqCst);
    }
}
