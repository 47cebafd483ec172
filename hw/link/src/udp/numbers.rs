//! Which port number a socket gets, when it asks for none.

use std::io::{self, ErrorKind};

/// A socket that is not needed gives up after so many numbers that are taken.
const OPTIONAL_TRIES: usize = 8;

/// The numbers that a firewall lets through, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    pub low: u16,
    pub high: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Required,
    /// It only makes things faster. It keeps to the upper half of a range, so that the lower half
    /// is left for home ports.
    Optional,
}

/// Calls `bind` with numbers of `range` until one is free. With no range, the kernel chooses.
pub(super) fn bind_any<T>(
    range: Option<PortRange>,
    need: Need,
    mut bind: impl FnMut(u16) -> io::Result<T>,
) -> io::Result<T> {
    let Some(range) = range else {
        return bind(0);
    };
    let end = u32::from(range.high) + 1;
    let middle = (u32::from(range.low) + end).div_ceil(2);
    // From a random place, so that a restarted process seldom has the port of its predecessor.
    let start = uet_sys::monotonic_nanos() as usize;
    let around = |numbers: std::ops::Range<u32>| {
        let count = numbers.len();
        numbers.cycle().skip(start % count.max(1)).take(count)
    };
    let (lower, upper) = (around(range.low.into()..middle), around(middle..end));
    let (from_lower, from_upper) = match need {
        Need::Required => (usize::MAX, usize::MAX),
        Need::Optional => (0, OPTIONAL_TRIES),
    };
    for number in lower.take(from_lower).chain(upper.take(from_upper)) {
        match bind(number as u16) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    Err(ErrorKind::AddrInUse.into())
}
