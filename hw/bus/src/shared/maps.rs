//! What a process's `maps` file says about an address. Its `mem` file ignores page protection.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use uet_sys::socket::check;

/// One mapping of a process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Area {
    pub range: Range<u64>,
    pub readable: bool,
    pub writable: bool,
    /// The device of the mapped file's file system, or 0 for anonymous memory.
    pub device: libc::dev_t,
}

impl Area {
    pub fn allows(&self, writes: bool) -> bool {
        if writes { self.writable } else { self.readable }
    }
}

/// The kernel's `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    query_flags: u64,
    address: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_size_offset_inode: [u64; 3],
    major: u32,
    minor: u32,
    names: [u64; 3],
}

const PROCMAP_QUERY: u32 = 0xC068_6611;
const READABLE: u64 = 1;
const WRITABLE: u64 = 2;

/// The mapping that holds `address`. It takes Linux 6.11.
pub fn query(maps: BorrowedFd<'_>, address: u64) -> io::Result<Area> {
    let mut query = Query {
        size: size_of::<Query>() as u64,
        address,
        ..Query::default()
    };
    // SAFETY: the kernel writes only to `query`, which asks for no name.
    check(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) })?;
    Ok(Area {
        range: query.start..query.end,
        readable: query.flags & READABLE != 0,
        writable: query.flags & WRITABLE != 0,
        device: libc::makedev(query.major, query.minor),
    })
}

/// Whether the kernel answers [`query`].
pub fn can_query(maps: BorrowedFd<'_>) -> bool {
    query(maps, 0).map_or_else(|error| error.raw_os_error() == Some(libc::ENOENT), |_| true)
}

/// Whether a mapping in `listing`, the text of a `maps` file, forbids the access to some of `range`.
pub fn forbids(listing: &str, range: &Range<u64>, writes: bool) -> bool {
    let parse = |line: &str| {
        let (span, rest) = line.split_once(' ')?;
        let (start, end) = span.split_once('-')?;
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Area {
            range: number(start)?..number(end)?,
            readable: rest.starts_with('r'),
            writable: rest.get(1..)?.starts_with('w'),
            device: 0,
        })
    };
    listing.lines().filter_map(parse).any(|area| {
        area.range.start.max(range.start) < area.range.end.min(range.end) && !area.allows(writes)
    })
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn the_listing_and_the_query_tell_constants_from_variables() {
        static CONSTANT: [u8; 4] = [1, 2, 3, 4];
        let variable = Box::new([0u8; 4]);
        let listing = std::fs::read_to_string("/proc/self/maps").unwrap();
        let maps = std::fs::File::open("/proc/self/maps").unwrap();
        for (bytes, writable) in [(&CONSTANT, false), (&*variable, true)] {
            let start = bytes.as_ptr().addr() as u64;
            assert!(!forbids(&listing, &(start..start + 4), false));
            assert_eq!(forbids(&listing, &(start..start + 4), true), !writable);
            assert!(!forbids(&listing, &(start..start), true));
            if can_query(maps.as_fd()) {
                let area = query(maps.as_fd(), start).unwrap();
                assert_eq!((area.readable, area.writable), (true, writable));
            }
        }
    }
}
