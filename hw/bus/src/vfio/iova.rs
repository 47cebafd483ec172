//! Hands out I/O virtual addresses. A process's own addresses will not do: many IOMMUs have only
//! 39 bits, and two operations may map the same page.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free ranges, from start to end. No two touch.
pub struct Iovas(BTreeMap<u64, u64>);

impl Iovas {
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut iovas = Self(BTreeMap::new());
        ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .for_each(|range| iovas.release(range));
        iovas
    }

    /// The lowest range that fits, which keeps the IOMMU's page tables small.
    pub fn take(&mut self, size: u64) -> Option<u64> {
        let (&start, &end) = self.0.iter().find(|&(start, end)| end - start >= size)?;
        self.0.remove(&start);
        if start + size < end {
            self.0.insert(start + size, end);
        }
        Some(start)
    }

    pub fn release(&mut self, range: Range<u64>) {
        let end = self.0.remove(&range.end).unwrap_or(range.end);
        match self.0.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == range.start => *before = end,
            _ => _ = self.0.insert(range.start, end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Iovas;

    #[test]
    fn freed_ranges_merge_and_holes_stay() {
        let mut iovas = Iovas::new([10..40, 50..60]);
        let taken = [10, 10, 10, 10, 1].map(|size| iovas.take(size));
        assert_eq!(taken, [Some(10), Some(20), Some(30), Some(50), None]);
        for start in [10, 30, 50] {
            iovas.release(start..start + 10);
        }
        assert_eq!(iovas.take(11), None);
        iovas.release(20..30);
        assert_eq!(iovas.take(31), None);
        assert_eq!(iovas.take(30), Some(10));
    }
}
