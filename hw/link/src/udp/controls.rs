//! The control messages of a send.

use std::net::IpAddr;

use libc::{c_int, cmsghdr};
use zerocopy::IntoBytes;

/// Room for one of each kind, in words.
const WORDS: usize = 12;
const WORD: usize = size_of::<usize>();

#[derive(Default)]
pub(super) struct Controls {
    words: [usize; WORDS],
    len: usize,
}

impl Controls {
    #[inline(always)]
    fn push(&mut self, (level, kind): (c_int, c_int), value: &[u8]) {
        const { assert!(size_of::<cmsghdr>() == WORD + 2 * size_of::<c_int>()) };
        let size = size_of::<cmsghdr>() + value.len();
        self.words[self.len] = size;
        let (ids, data) = self.words[self.len + 1..]
            .as_mut_bytes()
            .split_at_mut(2 * size_of::<c_int>());
        ids.copy_from_slice([level, kind].as_bytes());
        data[..value.len()].copy_from_slice(value);
        self.len += size.div_ceil(WORD);
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        self.words[..self.len].as_bytes()
    }

    /// The kernel is to cut the bytes into packets of this size.
    #[inline(always)]
    pub fn set_segment_size(&mut self, size: u16) {
        self.push((libc::SOL_UDP, libc::UDP_SEGMENT), size.as_bytes());
    }

    pub fn set_traffic_class(&mut self, is_ipv6: bool, class: u8) {
        let option = match is_ipv6 {
            true => (libc::SOL_IPV6, libc::IPV6_TCLASS),
            false => (libc::SOL_IP, libc::IP_TOS),
        };
        self.push(option, c_int::from(class).as_bytes());
    }

    /// The values are an `in_pktinfo` and an `in6_pktinfo` that name no interface.
    pub fn set_source(&mut self, source: IpAddr) {
        match source {
            IpAddr::V4(ip) => {
                let value = [[0; 4], ip.octets(), [0; 4]];
                self.push((libc::SOL_IP, libc::IP_PKTINFO), value.as_bytes());
            }
            IpAddr::V6(ip) => {
                let mut value = [0; size_of::<libc::in6_pktinfo>()];
                value[..16].copy_from_slice(&ip.octets());
                self.push((libc::SOL_IPV6, libc::IPV6_PKTINFO), &value);
            }
        }
    }
}
