//! The C complex types.

use std::cmp::Ordering;

use super::number::{Number, Real};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Complex<T> {
    re: T,
    im: T,
}

/// Complex numbers are equal or unordered.
impl<T: Real> PartialOrd for Complex<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl<T: Real> Complex<T> {
    fn map(self, rule: impl Fn(T) -> T) -> Self {
        Self {
            re: rule(self.re),
            im: rule(self.im),
        }
    }

    fn is_infinite(self) -> bool {
        self.re.is_infinite() || self.im.is_infinite()
    }

    /// `ac`, `bd`, `ad` and `bc` of `(a + bi)(c + di)`, each rounded by itself.
    fn terms(self, other: Self) -> [T; 4] {
        [
            self.re.times(other.re),
            self.im.times(other.im),
            self.re.times(other.im),
            self.im.times(other.re),
        ]
    }

    fn from_terms([ac, bd, ad, bc]: [T; 4]) -> Self {
        Self {
            re: ac.minus(bd),
            im: ad.plus(bc),
        }
    }

    /// A number that points the same way, with no infinity or NaN in it.
    fn direction(self) -> Self {
        self.map(|part| {
            if self.is_infinite() || part.is_nan() {
                T::from_bool(part.is_infinite()).with_sign_of(part)
            } else {
                part
            }
        })
    }
}

impl<T: Real> Number for Complex<T> {
    const SIZE: usize = 2 * T::SIZE;

    fn load(bytes: &[u8]) -> Self {
        let (re, im) = bytes.split_at(T::SIZE);
        Self {
            re: T::load(re),
            im: T::load(im),
        }
    }

    fn store(self, bytes: &mut [u8]) {
        let (re, im) = bytes.split_at_mut(T::SIZE);
        self.re.store(re);
        self.im.store(im);
    }

    fn from_bool(value: bool) -> Self {
        Self {
            re: T::from_bool(value),
            im: T::from_bool(false),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            re: self.re.plus(other.re),
            im: self.im.plus(other.im),
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            re: self.re.minus(other.re),
            im: self.im.minus(other.im),
        }
    }

    fn times(self, other: Self) -> Self {
        let terms = self.terms(other);
        let product = Self::from_terms(terms);
        // C11 G.5.1: an infinite product stays infinite where the formula gives two NaNs.
        let lost_infinity = product.re.is_nan()
            && product.im.is_nan()
            && (self.is_infinite() || other.is_infinite() || terms.into_iter().any(T::is_infinite));
        if lost_infinity {
            Self::from_terms(self.direction().terms(other.direction()))
                .map(|part| part.times(T::INFINITY))
        } else {
            product
        }
    }
}
