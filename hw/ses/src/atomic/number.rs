//! What the operations need from an element, and the types that Rust or `half` already has.

use std::ops::{Add, Mul, Sub};

use half::{bf16, f16};

/// One element of an atomic.
pub(super) trait Number: Copy + PartialOrd {
    /// Bytes in memory. `load` and `store` are given exactly this many.
    const SIZE: usize;

    fn load(bytes: &[u8]) -> Self;
    fn store(self, bytes: &mut [u8]);
    /// One or zero.
    fn from_bool(value: bool) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

/// One part of a complex number.
pub(super) trait Real: Number {
    const INFINITY: Self;

    fn is_nan(self) -> bool;
    fn is_infinite(self) -> bool;
    fn with_sign_of(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($plus:ident, $minus:ident, $times:ident, $one:literal: $($number:ty),+) => {$(
        impl Number for $number {
            const SIZE: usize = size_of::<Self>();

            fn load(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().unwrap_or_default())
            }

            fn store(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }

            fn from_bool(value: bool) -> Self {
                if value { Self::from($one) } else { Self::default() }
            }

            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            fn minus(self, other: Self) -> Self {
                self.$minus(other)
            }

            fn times(self, other: Self) -> Self {
                self.$times(other)
            }
        }
    )+};
}

numbers!(wrapping_add, wrapping_sub, wrapping_mul, true: i8, i16, i32, i64, i128);
numbers!(wrapping_add, wrapping_sub, wrapping_mul, true: u8, u16, u32, u64, u128);
numbers!(add, sub, mul, 1_u8: f16, bf16, f32, f64);

macro_rules! reals {
    ($($real:ty),+) => {$(
        impl Real for $real {
            const INFINITY: Self = <$real>::INFINITY;

            fn is_nan(self) -> bool {
                <$real>::is_nan(self)
            }

            fn is_infinite(self) -> bool {
                <$real>::is_infinite(self)
            }

            fn with_sign_of(self, other: Self) -> Self {
                self.copysign(other)
            }
        }
    )+};
}

reals!(f32, f64);
