//! Socket addresses as the kernel takes and gives them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Interface;

/// Room for an IPv4 or an IPv6 socket address.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) union RawAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

impl RawAddress {
    pub const SIZE: libc::socklen_t = size_of::<Self>() as libc::socklen_t;

    pub fn zeroed() -> Self {
        // SAFETY: both members are plain integers.
        unsafe { std::mem::zeroed() }
    }

    /// `address` as it is reached through `interface`.
    pub fn new(address: SocketAddr, interface: &Interface) -> Self {
        let mut raw = Self::zeroed();
        match address.ip() {
            IpAddr::V4(ip) => {
                raw.v4.sin_family = libc::AF_INET as libc::sa_family_t;
                raw.v4.sin_port = address.port().to_be();
                raw.v4.sin_addr.s_addr = u32::from_ne_bytes(ip.octets());
            }
            IpAddr::V6(ip) => {
                raw.v6.sin6_family = libc::AF_INET6 as libc::sa_family_t;
                raw.v6.sin6_port = address.port().to_be();
                raw.v6.sin6_addr.s6_addr = ip.octets();
                let scoped = ip.is_unicast_link_local();
                raw.v6.sin6_scope_id = if scoped { interface.scope_id } else { 0 };
            }
        }
        raw
    }

    /// Without scope or flow label, so that equal addresses compare equal.
    pub fn get(&self) -> SocketAddr {
        // SAFETY: every byte is initialised, and any bytes are valid for either member.
        let (v4, v6) = unsafe { (self.v4, self.v6) };
        let ip = if i32::from(v4.sin_family) == libc::AF_INET {
            IpAddr::V4(Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()))
        } else {
            IpAddr::V6(Ipv6Addr::from(v6.sin6_addr.s6_addr))
        };
        SocketAddr::new(ip, u16::from_be(v4.sin_port))
    }

    pub fn as_ptr(&self) -> *const libc::sockaddr {
        std::ptr::from_ref(self).cast()
    }

    pub fn as_mut_ptr(&mut self) -> *mut libc::sockaddr {
        std::ptr::from_mut(self).cast()
    }
}
