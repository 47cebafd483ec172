//! Byte buffers that are reused, so that the steady state allocates nothing.

use crate::EAGER_LIMIT;

const SMALLEST: usize = 64;
/// Powers of two from [`SMALLEST`] to [`EAGER_LIMIT`].
const CLASSES: usize = class(EAGER_LIMIT as usize) + 1;
/// Spare bytes kept in each class.
const SPARE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Buffers {
    spare: [Vec<Vec<u8>>; CLASSES],
}

const fn class(capacity: usize) -> usize {
    (capacity / SMALLEST).ilog2() as usize
}

impl Buffers {
    /// The memory that a buffer for `length` bytes takes.
    pub fn capacity(length: usize) -> usize {
        if length == 0 {
            0
        } else {
            length.next_power_of_two().max(SMALLEST)
        }
    }

    /// An empty buffer with room for `length` bytes.
    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        if length == 0 {
            return Vec::new();
        }
        let capacity = Self::capacity(length);
        let spare = self.spare.get_mut(class(capacity)).and_then(Vec::pop);
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= SMALLEST
            && let Some(spare) = self.spare.get_mut(class(buffer.capacity()))
            && spare.len() * buffer.capacity() < SPARE_BYTES
        {
            buffer.clear();
            spare.push(buffer);
        }
    }
}
