//! The C `long double`, which Rust lacks, in software.

use rustc_apfloat::{Float, ieee};

use super::number::{Number, Real};

#[cfg(target_arch = "x86_64")]
type Format = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type Format = ieee::Quad;

/// Rounds to nearest, ties to even.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct LongDouble(Format);

impl Number for LongDouble {
    const SIZE: usize = 16;

    fn load(bytes: &[u8]) -> Self {
        // C leaves the padding above an x87 value undefined.
        let value_bits = u128::MAX >> (128 - Format::BITS);
        Self(Format::from_bits(u128::load(bytes) & value_bits))
    }

    fn store(self, bytes: &mut [u8]) {
        self.0.to_bits().store(bytes);
    }

    fn from_bool(value: bool) -> Self {
        Self(Format::from_u128(value.into()).value)
    }

    fn plus(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }

    fn minus(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }

    fn times(self, other: Self) -> Self {
        Self((self.0 * other.0).value)
    }
}

impl Real for LongDouble {
    const INFINITY: Self = Self(Format::INFINITY);

    fn is_nan(self) -> bool {
        self.0.is_nan()
    }

    fn is_infinite(self) -> bool {
        self.0.is_infinite()
    }

    fn with_sign_of(self, other: Self) -> Self {
        Self(self.0.copy_sign(other.0))
    }
}
