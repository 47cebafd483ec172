//! `uet-faulty-nic OUTER INNER FILE`: the front end of a test device for `uetctl conform`.
//!
//! It makes two TUN interfaces, and passes IPv4 between them. The software NIC lies behind INNER,
//! on the raw link and with `crc`. Seen from OUTER the two are one device. FILE names the fault that
//! this device has, if any, and may change at any time.

mod fault;
mod packet;

use std::env;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, bail};
use uet_faulty_nic::tun;
use uet_sys::Watch;

use crate::fault::Fault;
use crate::packet::Packet;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [outer, inner, fault_file] = &arguments[..] else {
        bail!("usage: uet-faulty-nic OUTER INNER FILE");
    };
    let create = |name| tun::create(name, libc::IFF_TUN);
    let (outer, inner) = (create(outer)?, create(inner)?);
    let (mut watch, mut buffer) = (Watch::default(), vec![0; 1 << 16]);
    let ways: [(usize, &File, &File, bool); 2] = [
        (watch.add(outer.as_raw_fd()), &outer, &inner, true),
        (watch.add(inner.as_raw_fd()), &inner, &outer, false),
    ];
    loop {
        watch.sleep();
        for &(_, mut from, mut to, is_inward) in ways.iter().filter(|way| watch.is_ready(way.0)) {
            let length = from.read(&mut buffer)?;
            let bytes = &buffer[..length];
            let fault = || fault::named(fs::read_to_string(fault_file).context("no FILE")?.trim());
            let packets = match Packet::parse(bytes) {
                None => vec![bytes.to_vec()],
                Some(packet) if is_inward => inward(fault()?, packet)?,
                Some(packet) => outward(fault()?, packet)?,
            };
            // An interface that is not up yet refuses them, as a link that is down would.
            packets.iter().for_each(|packet| _ = to.write(packet));
        }
    }
}

fn inward(fault: Fault, mut packet: Packet) -> Result<Vec<Vec<u8>>> {
    if !packet.unseal() && !matches!(fault, Fault::CrcUnchecked) {
        return Ok(Vec::new());
    }
    let mut packets = vec![packet];
    match fault {
        Fault::Inward(spoil) => _ = spoil(&mut packets[0]),
        Fault::Drops(is_dropped) => packets.retain_mut(|it| is_dropped(it) != Some(true)),
        Fault::Adds(make) => {
            let mut copy = packets[0].clone();
            packets.extend(make(&mut copy).map(|()| copy));
        }
        _ => {}
    }
    packets.into_iter().map(Packet::sealed).collect()
}

fn outward(fault: Fault, mut packet: Packet) -> Result<Vec<Vec<u8>>> {
    packet.unseal();
    if let Fault::Outward(spoil) = fault {
        spoil(&mut packet);
    }
    let mut bytes = packet.sealed()?;
    if let (Fault::CrcReversed, Some(trailer)) = (fault, bytes.last_chunk_mut::<4>()) {
        trailer.reverse();
    }
    Ok(vec![bytes])
}
