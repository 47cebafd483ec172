//! A list of segments, addressed as one range of bytes.

use smallvec::SmallVec;
use uet_regmap::descriptor::{MAX_SEGMENTS, MemoryType, Segment};
use uet_regmap::status::Status;

use crate::{ContextKey, Fault, HostAccess};

/// Whether `next` starts where `first` ends, in the same memory.
pub fn adjoin(first: &Segment, next: &Segment) -> bool {
    (first.memory, first.instance) == (next.memory, next.instance)
        && first.address.checked_add(first.length) == Some(next.address)
}

/// Segments of which no address or length overflows.
#[derive(Clone, Copy)]
pub(crate) struct Segments<'a> {
    list: &'a [Segment],
    pub length: u64,
}

impl<'a> Segments<'a> {
    #[inline(always)]
    pub fn check(list: &'a [Segment]) -> Result<Self, Status> {
        let length = list.iter().try_fold(0u64, |sum, segment| {
            segment.address.checked_add(segment.length)?;
            sum.checked_add(segment.length)
        });
        match length {
            Some(length) if list.len() <= MAX_SEGMENTS => Ok(Self { list, length }),
            _ => Err(Status::BAD_FIELD),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scatter<const INLINE: usize = MAX_SEGMENTS> {
    segments: SmallVec<[Segment; INLINE]>,
    length: u64,
}

impl<const INLINE: usize> Scatter<INLINE> {
    pub fn new(segments: &[Segment]) -> Result<Self, Status> {
        let mut scatter = Self::default();
        scatter.set(Segments::check(segments)?);
        Ok(scatter)
    }

    /// Fills an empty list where it lies, since it is costly to move.
    #[inline(always)]
    pub(crate) fn set(&mut self, checked: Segments<'_>) {
        (checked.list.iter()).for_each(|&segment| self.segments.push(segment));
        self.length = checked.length;
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub(crate) fn is_host(&self) -> bool {
        (self.segments.iter()).all(|segment| segment.memory == MemoryType::HOST)
    }

    /// The address of the byte at `offset` of the first segment.
    pub fn address(&self, offset: u64) -> u64 {
        self.segments
            .first()
            .map_or(0, |first| first.address.wrapping_add(offset))
    }

    /// The parts of the `length` bytes from `offset` that lie within the list, each with its
    /// position in that range.
    pub fn pieces(&self, mut offset: u64, length: usize) -> impl Iterator<Item = (Segment, usize)> {
        let mut position = 0;
        self.segments.iter().filter_map(move |segment| {
            let skipped = offset.min(segment.length);
            offset -= skipped;
            let taken = (segment.length - skipped).min((length - position) as u64);
            let piece = Segment {
                address: segment.address + skipped,
                length: taken,
                ..*segment
            };
            position += taken as usize;
            (taken > 0).then_some((piece, position - taken as usize))
        })
    }

    /// The segments that hold the `length` bytes from `offset`.
    #[inline]
    pub(crate) fn slice(&self, offset: u64, length: usize) -> SmallVec<[Segment; MAX_SEGMENTS]> {
        let mut segments = SmallVec::new();
        self.for_each_piece(offset, length, |at, _| segments.push(at));
        segments
    }

    /// The `length` bytes from `offset`, as a list of their own.
    pub(crate) fn part(&self, offset: u64, length: usize) -> Scatter {
        let segments = self.slice(offset, length);
        let length = segments.iter().map(|segment| segment.length).sum();
        Scatter { segments, length }
    }

    pub fn read(
        &self,
        host: &mut impl HostAccess,
        owner: ContextKey,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Fault> {
        self.pieces(offset, into.len()).try_for_each(|(at, start)| {
            host.read(owner, &at, &mut into[start..][..at.length as usize])
        })
    }

    /// Goes through [`Self::pieces`], quickly if the first segment has them all.
    #[inline(always)]
    pub(crate) fn for_each_piece(
        &self,
        offset: u64,
        length: usize,
        mut visit: impl FnMut(Segment, usize),
    ) {
        match self.segments.first() {
            Some(first) if length > 0 && offset + length as u64 <= first.length => {
                let (address, length) = (first.address + offset, length as u64);
                visit(
                    Segment {
                        address,
                        length,
                        ..*first
                    },
                    0,
                );
            }
            _ => self
                .pieces(offset, length)
                .for_each(|(at, start)| visit(at, start)),
        }
    }

    #[inline(always)]
    pub fn write_posted(
        &self,
        host: &mut impl HostAccess,
        owner: ContextKey,
        offset: u64,
        from: &[u8],
    ) -> Result<(), Fault> {
        let mut result = Ok(());
        self.for_each_piece(
            offset,
            from.len(),
            #[inline(always)]
            |at, start| {
                if result.is_ok() {
                    result = host.write_posted(owner, &at, &from[start..][..at.length as usize]);
                }
            },
        );
        result
    }

    pub fn write_region(
        &self,
        host: &mut impl HostAccess,
        owner: ContextKey,
        offset: u64,
        from: &[u8],
    ) -> Result<(), Fault> {
        let pieces = self.pieces(offset, from.len());
        let pieces: SmallVec<[_; MAX_SEGMENTS]> = pieces
            .map(|(at, start)| (at, &from[start..][..at.length as usize]))
            .collect();
        host.write_region(owner, &pieces)
    }
}
