//! `uet-trimming-switch ONE OTHER`: passes Ethernet frames between two TAP interfaces.
//!
//! It trims some long IPv4 packets as UET describes, leaving the UDP header alone, and prints a
//! line for each.

use std::env;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Result, bail};
use etherparse::{EtherType, Ethernet2Header, IpDscp, Ipv4Header};
use uet_faulty_nic::{TRIMMED, tun};
use uet_sys::Watch;

/// Only a request with a payload is this long.
const TRIMMABLE: usize = 1024;
const ONE_IN: u32 = 7;
/// The least that a switch may leave: the UDP and PDS headers.
const KEPT: usize = 24;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [one, other] = &arguments[..] else {
        bail!("usage: uet-trimming-switch ONE OTHER");
    };
    let create = |name| tun::create(name, libc::IFF_TAP);
    let (one, other, mut watch) = (create(one)?, create(other)?, Watch::default());
    let ways = [(&one, &other), (&other, &one)].map(|way| (watch.add(way.0.as_raw_fd()), way));
    let (mut buffer, mut trimmable) = (vec![0; 1 << 16], 0);
    loop {
        watch.sleep();
        for &(_, (mut from, mut to)) in ways.iter().filter(|way| watch.is_ready(way.0)) {
            let length = from.read(&mut buffer)?;
            let frame = &buffer[..length];
            trimmable += u32::from(length > TRIMMABLE);
            let is_due = length > TRIMMABLE && trimmable % ONE_IN == 0;
            let trimmed = is_due.then(|| trim(frame)).flatten();
            if trimmed.is_some() {
                println!("trimmed");
            }
            // An interface that is not up yet refuses it, as a link that is down would.
            let _ = to.write(trimmed.as_deref().unwrap_or(frame));
        }
    }
}

fn trim(frame: &[u8]) -> Option<Vec<u8>> {
    let (ethernet, packet) = Ethernet2Header::from_slice(frame).ok()?;
    let (mut ip, payload) = Ipv4Header::from_slice(packet).ok()?;
    ip.dscp = IpDscp::try_new(TRIMMED).ok()?;
    ip.set_payload_len(KEPT).ok()?;
    ip.header_checksum = ip.calc_header_checksum();
    (ethernet.ether_type == EtherType::IPV4)
        .then(|| [&ethernet.to_bytes()[..], &ip.to_bytes(), &payload[..KEPT]].concat())
}
