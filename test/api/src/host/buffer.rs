//! Memory for transfers, with guard bytes around it and patterns that show a misplaced byte.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::{ptr, slice, thread};

use super::check;

pub const PAGE: usize = 4096;

const GUARD: [u8; 64] = [0xA5; 64];
/// Data is filled and compared in pieces of this size.
const PIECE: usize = 1 << 16;

/// Bytes `start..start + len` of pattern `seed`. Pattern 0 is all zeros.
pub fn pattern(seed: u64, start: usize, len: usize) -> Vec<u8> {
    let skip = start % 8;
    let mut bytes = vec![0; (skip + len).next_multiple_of(8)];
    if seed != 0 {
        let salt = seed.wrapping_mul(0xD6E8_FEB8_6659_FD93);
        for (word, index) in bytes.chunks_exact_mut(8).zip(start as u64 / 8 + 1..) {
            let mixed = (index ^ salt).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            word.copy_from_slice(&(mixed ^ mixed >> 32).to_le_bytes());
        }
    }
    bytes.drain(..skip);
    bytes.truncate(len);
    bytes
}

/// A mapping: a page that ends in guard bytes, the data, and more guard bytes.
struct Memory {
    data: usize,
    len: usize,
    guarded: bool,
}

fn map(address: usize, len: usize, flags: i32, fd: i32) -> usize {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a fixed address is only ever one inside a mapping of this module.
    let base = unsafe { libc::mmap(address as *mut _, len, rights, flags, fd, 0) };
    check("mmap", base as isize) as usize
}

impl Memory {
    const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

    fn new(len: usize, guarded: bool) -> Self {
        let base = map(0, len + 2 * PAGE, Self::PRIVATE, -1);
        if len >= 4 << 20 {
            // SAFETY: the advice changes no contents.
            unsafe { libc::madvise(base as *mut _, len, libc::MADV_HUGEPAGE) };
        }
        let memory = Self {
            data: base + PAGE,
            len,
            guarded,
        };
        for guard in memory.guards() {
            // SAFETY: both guards lie inside the new mapping.
            unsafe { guard.write(GUARD) };
        }
        memory
    }

    fn guards(&self) -> impl Iterator<Item = *mut [u8; GUARD.len()]> {
        let starts = [self.data - GUARD.len(), self.data + self.len];
        let starts = starts.into_iter().filter(|_| self.guarded);
        starts.map(|start| start as *mut _)
    }

    #[track_caller]
    fn assert_guards(&self) {
        for guard in self.guards() {
            // SAFETY: guards stay mapped, whatever happens to the data's pages.
            let found = unsafe { guard.read() };
            assert_eq!(
                found, GUARD,
                "a guard of a {}-byte buffer changed",
                self.len
            );
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.assert_guards();
            // SAFETY: the mapping is ours, and no operation or region holds it any more.
            unsafe { libc::munmap((self.data - PAGE) as *mut _, self.len + 2 * PAGE) };
        }
    }
}

/// A view of memory that the provider may read and write. Clones and slices share it, and
/// operations and regions keep it alive.
#[derive(Clone)]
pub struct Buffer {
    memory: Arc<Memory>,
    address: usize,
    len: usize,
}

impl Buffer {
    /// Zeros, starting on a page boundary.
    pub fn new(len: usize) -> Self {
        Self::over(Memory::new(len, true))
    }

    pub fn patterned(len: usize, seed: u64) -> Self {
        let buffer = Self::new(len);
        buffer.fill(seed);
        buffer
    }

    pub fn of(bytes: &[u8]) -> Self {
        let buffer = Self::new(bytes.len());
        buffer.set(bytes);
        buffer
    }

    /// A shared mapping of the first `len` bytes of `file`.
    pub fn of_file(file: &File, len: usize) -> Self {
        let memory = Memory::new(len, false);
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        map(memory.data, len, flags, file.as_raw_fd());
        Self::over(memory)
    }

    /// A new memfd of `len` bytes, and a mapping of it.
    pub fn in_memfd(len: usize) -> (File, Self) {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"buffer".as_ptr(), libc::MFD_CLOEXEC) };
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(check("memfd_create", fd)) };
        file.set_len(len as u64).expect("sizing a memfd");
        let buffer = Self::of_file(&file, len);
        (file, buffer)
    }

    /// `len` bytes that repeat `tile`, a whole number of pages, and take only its memory.
    pub fn tiled(tile: &[u8], len: usize) -> Self {
        let (file, first) = Self::in_memfd(tile.len());
        first.set(tile);
        let whole = Self::over(Memory::new(len.next_multiple_of(tile.len()), false));
        for place in whole.chunks(tile.len()) {
            map(
                place.address,
                place.len,
                libc::MAP_SHARED | libc::MAP_FIXED,
                file.as_raw_fd(),
            );
        }
        whole.slice(0, len)
    }

    /// A view of memory that the caller manages.
    ///
    /// # Safety
    /// The range must be readable and writable whenever the test reads or writes the view.
    pub unsafe fn from_raw(address: usize, len: usize) -> Self {
        Self {
            address,
            len,
            ..Self::new(0)
        }
    }

    fn over(memory: Memory) -> Self {
        Self {
            address: memory.data,
            len: memory.len,
            memory: Arc::new(memory),
        }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.len
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        assert!(start + len <= self.len, "slice outside the buffer");
        Self {
            memory: self.memory.clone(),
            address: self.address + start,
            len,
        }
    }

    /// Everything from `start` on.
    pub fn tail(&self, start: usize) -> Self {
        self.slice(start, self.len - start)
    }

    /// Consecutive slices of `len` bytes; the last may be shorter.
    pub fn chunks(&self, len: usize) -> impl Iterator<Item = Self> {
        let starts = (0..self.len).step_by(len);
        starts.map(move |start| self.slice(start, len.min(self.len - start)))
    }

    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: the view lies in live memory, and the borrow ends with the copy.
        unsafe { slice::from_raw_parts(self.address as *const u8, self.len).to_vec() }
    }

    /// Overwrites the start of the buffer.
    pub fn set(&self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len);
        // SAFETY: the view lies in live memory, to which no reference exists.
        unsafe { ptr::copy(bytes.as_ptr(), self.address as *mut u8, bytes.len()) };
    }

    /// The first 8 bytes as a number.
    pub fn word(&self) -> u64 {
        let bytes = self.slice(0, 8).bytes().try_into();
        u64::from_ne_bytes(bytes.expect("8 bytes"))
    }

    pub fn fill(&self, seed: u64) {
        for (index, piece) in self.chunks(PIECE).enumerate() {
            piece.set(&pattern(seed, index * PIECE, piece.len));
        }
    }

    /// Whether the buffer holds pattern `seed`.
    pub fn holds(&self, seed: u64) -> bool {
        self.first_difference(|start, len| pattern(seed, start, len))
            .is_none()
    }

    #[track_caller]
    pub fn assert_pattern(&self, seed: u64) {
        self.assert_with(|start, len| pattern(seed, start, len));
    }

    #[track_caller]
    pub fn assert_zero(&self) {
        self.assert_pattern(0);
    }

    #[track_caller]
    pub fn assert_bytes(&self, expected: &[u8]) {
        assert_eq!(self.len, expected.len(), "lengths differ");
        self.assert_with(|start, len| expected[start..start + len].to_vec());
    }

    #[track_caller]
    pub fn assert_equals(&self, other: &Self) {
        assert_eq!(self.len, other.len, "lengths differ");
        self.assert_with(|start, len| other.slice(start, len).bytes());
    }

    #[track_caller]
    fn assert_with(&self, expected: impl Fn(usize, usize) -> Vec<u8>) {
        if let Some((at, found, wanted)) = self.first_difference(expected) {
            panic!(
                "byte {at} of {} is {found:#04x}, not {wanted:#04x}",
                self.len
            );
        }
        self.memory.assert_guards();
    }

    fn first_difference(
        &self,
        expected: impl Fn(usize, usize) -> Vec<u8>,
    ) -> Option<(usize, u8, u8)> {
        self.chunks(PIECE).enumerate().find_map(|(index, piece)| {
            let (found, wanted) = (piece.bytes(), expected(index * PIECE, piece.len));
            if found == wanted {
                return None;
            }
            let at = found.iter().zip(&wanted).position(|(a, b)| a != b)?;
            Some((index * PIECE + at, found[at], wanted[at]))
        })
    }

    fn pages(&self) -> *mut libc::c_void {
        assert_eq!(
            (self.address % PAGE, self.len % PAGE),
            (0, 0),
            "not whole pages"
        );
        self.address as *mut _
    }

    /// Sets the `PROT_*` rights of whole pages. Touching them against those kills the test.
    pub fn protect(&self, rights: i32) {
        // SAFETY: the pages are this view's, and hold no Rust object.
        check("mprotect", unsafe {
            libc::mprotect(self.pages(), self.len, rights)
        });
    }

    /// Unmaps whole pages by raw system call, which no hook in the C library can see.
    pub fn unmap(&self) {
        // SAFETY: the pages are this view's, and hold no Rust object.
        check("munmap", unsafe {
            libc::syscall(libc::SYS_munmap, self.pages(), self.len)
        });
    }

    /// Maps fresh pages at the same address.
    pub fn map_again(&self) {
        map(
            self.pages() as usize,
            self.len,
            Memory::PRIVATE | libc::MAP_FIXED,
            -1,
        );
    }

    /// Drops the pages with `MADV_DONTNEED`, as an allocator does with free memory.
    pub fn drop_pages(&self) {
        // SAFETY: the pages are this view's, and hold no Rust object.
        check("madvise", unsafe {
            libc::madvise(self.pages(), self.len, libc::MADV_DONTNEED)
        });
    }

    /// How many of the pages are in memory.
    pub fn resident_pages(&self) -> usize {
        let mut states = vec![0u8; self.len / PAGE];
        // SAFETY: there is one state for each page.
        check("mincore", unsafe {
            libc::mincore(self.pages(), self.len, states.as_mut_ptr())
        });
        states.iter().filter(|state| **state & 1 != 0).count()
    }
}
