//! Sequence numbers and identifiers.

use core::ops::{Add, AddAssign, Sub};

/// A packet sequence number. It wraps, so it has distances and no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(pub u32);

impl Psn {
    pub const fn offset(self, by: i32) -> Self {
        Self(self.0.wrapping_add_signed(by))
    }

    pub const fn previous(self) -> Self {
        self.offset(-1)
    }

    pub const fn is_before(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }

    pub const fn earlier(self, other: Self) -> Self {
        if self.is_before(other) { self } else { other }
    }

    pub const fn later(self, other: Self) -> Self {
        if self.is_before(other) { other } else { self }
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }
}

impl AddAssign<u32> for Psn {
    fn add_assign(&mut self, count: u32) {
        *self = *self + count;
    }
}

impl Sub for Psn {
    type Output = i32;

    /// The signed distance, the short way round.
    fn sub(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

/// One end's name for a packet delivery context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PdcId(pub u16);

impl PdcId {
    /// No PDC has this id.
    pub const NONE: Self = Self(0);
}

/// Names a message among the unfinished ones of its PDC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MessageId(pub u16);

impl MessageId {
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}
