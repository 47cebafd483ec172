//! The classic BPF program that picks a link's packets from all that the host receives.

use std::net::IpAddr;

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_LDX,
    BPF_MSH, BPF_RET, BPF_W, SKF_AD_IFINDEX, SKF_AD_OFF, SKF_AD_PKTTYPE, SKF_AD_PROTOCOL,
    SKF_NET_OFF, sock_filter,
};

use super::packet::{UET_OVER_IP, ether_type, octets};
use crate::udp::LOOPBACK_INDEX;

const ACCEPT: u32 = u32::MAX;
const DROP: u32 = 0;
/// The "more fragments" flag and the fragment offset.
const FRAGMENT_BITS: u32 = 0x3FFF;

#[derive(Default)]
struct Program(Vec<sock_filter>);

impl Program {
    /// A jump passes over `skips.0` instructions if its test holds, and otherwise over `skips.1`.
    fn push(&mut self, code: u32, k: u32, skips: (u8, u8)) {
        let (code, (jt, jf)) = (code as u16, skips);
        self.0.push(sock_filter { code, jt, jf, k });
    }

    fn load_fact(&mut self, fact: i32) {
        self.push(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + fact) as u32, (0, 0));
    }

    /// `offset` counts from the IP header, so any link header will do.
    fn load(&mut self, code: u32, offset: i32) {
        self.push(code, (SKF_NET_OFF + offset) as u32, (0, 0));
    }

    fn end(&mut self, verdict: u32) {
        self.push(BPF_RET | BPF_K, verdict, (0, 0));
    }

    fn require(&mut self, value: u32) {
        self.push(BPF_JMP | BPF_JEQ | BPF_K, value, (1, 0));
        self.end(DROP);
    }

    fn accept_if(&mut self, value: u32) {
        self.push(BPF_JMP | BPF_JEQ | BPF_K, value, (0, 1));
        self.end(ACCEPT);
    }
}

/// Takes UDP for `ports` at `ip`, and UET directly over IP if `takes_ip`. `index` is that of the
/// interface that has the address.
pub(super) fn program(
    ip: IpAddr,
    index: u32,
    ports: impl Iterator<Item = u16>,
    takes_ip: bool,
) -> Vec<sock_filter> {
    let mut program = Program::default();
    program.load_fact(SKF_AD_PROTOCOL);
    program.require(ether_type(ip).into());
    program.load_fact(SKF_AD_PKTTYPE);
    program.require(libc::PACKET_HOST.into());
    // A bond, bridge or VLAN shows a frame once more on the interface below it. But a routed
    // address on loopback is reached through any.
    if index != LOOPBACK_INDEX || ip.is_loopback() {
        program.load_fact(SKF_AD_IFINDEX);
        program.push(BPF_JMP | BPF_JEQ | BPF_K, index, (2, 0));
        program.require(LOOPBACK_INDEX);
    }
    let (destination, protocol) = if ip.is_ipv6() { (24, 6) } else { (16, 9) };
    for (word, offset) in (octets(&ip).as_chunks().0.iter()).zip((destination..).step_by(4)) {
        program.load(BPF_LD | BPF_W | BPF_ABS, offset);
        program.require(u32::from_be_bytes(*word));
    }
    if ip.is_ipv6() {
        program.push(BPF_LDX | BPF_IMM, 40, (0, 0));
    } else {
        program.load(BPF_LD | BPF_H | BPF_ABS, 6);
        program.push(BPF_JMP | BPF_JSET | BPF_K, FRAGMENT_BITS, (0, 1));
        program.end(DROP);
        program.load(BPF_LDX | BPF_B | BPF_MSH, 0);
    }
    program.load(BPF_LD | BPF_B | BPF_ABS, protocol);
    if takes_ip {
        program.accept_if(UET_OVER_IP.0.into());
    }
    program.require(libc::IPPROTO_UDP as u32);
    // The destination port, behind an IP header whose length is in the index register.
    program.load(BPF_LD | BPF_H | BPF_IND, 2);
    ports.for_each(|port| program.accept_if(port.into()));
    program.end(DROP);
    program.0
}
