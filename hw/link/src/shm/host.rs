//! Which IP addresses are this host's.

use std::net::IpAddr;

use uet_sys::cancel;

pub(super) struct HostAddresses {
    own: IpAddr,
    listed: Vec<IpAddr>,
}

fn list() -> Vec<IpAddr> {
    let interfaces = cancel::deferred(if_addrs::get_if_addrs).unwrap_or_default();
    interfaces.iter().map(|interface| interface.ip()).collect()
}

impl HostAddresses {
    pub fn new(own: IpAddr) -> Self {
        Self {
            own,
            listed: list(),
        }
    }

    /// As the addresses were last listed.
    pub fn has(&self, ip: IpAddr) -> bool {
        ip == self.own || ip.is_loopback() || self.listed.contains(&ip)
    }

    /// Lists them again if need be.
    pub fn has_now(&mut self, ip: IpAddr) -> bool {
        if !self.has(ip) {
            self.listed = list();
        }
        self.has(ip)
    }
}
