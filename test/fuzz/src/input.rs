//! Reads a fuzzer's bytes as a series of choices.

use zerocopy::{FromBytes, IntoBytes};

/// Once it is empty, it reads as zeros.
pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: FromBytes + IntoBytes>(&mut self) -> T {
        let mut value = T::new_zeroed();
        let (taken, rest) = self.0.split_at(self.0.len().min(size_of::<T>()));
        value.as_mut_bytes()[..taken.len()].copy_from_slice(taken);
        self.0 = rest;
        value
    }

    pub fn below(&mut self, limit: usize) -> usize {
        match limit {
            ..=256 => usize::from(self.any::<u8>()) % limit,
            _ => self.any::<u32>() as usize % limit,
        }
    }

    /// False for an empty input.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Overwrites a few bytes, or a word with an extreme value.
    pub fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len());
            match bytes[at & !7..].first_chunk_mut() {
                Some(word) if self.one_in(3) => {
                    let extremes = [0, u32::MAX.into(), 1 << 63, u64::MAX - 7, u64::MAX];
                    *word = self.pick(&extremes).to_le_bytes();
                }
                _ => bytes[at] = self.any(),
            }
        }
    }
}
