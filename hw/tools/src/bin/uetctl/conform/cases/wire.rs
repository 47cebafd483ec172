//! The IP and UDP headers around UET.

use super::{DATA, FABRIC, REFERENCE, Rule, SOFT_UE};
use crate::conform::datagram::{Datagram, Encapsulation};
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, skipped};

/// A write with this done to it lands. Returns its ACK's packet.
fn write_as(t: &mut Tester, alter: impl FnOnce(&mut Datagram)) -> Step<Datagram> {
    let packet = t.packet(|t| t.write(0, DATA));
    let sent = t.send_as(&packet, alter)?;
    let ack = t.ack(sent)?;
    t.app.expect_region(0, DATA).map(|()| ack.datagram)
}

fn write_from_other_port(t: &mut Tester) -> Step<Datagram> {
    let other = t.other_port();
    write_as(t, |datagram| datagram.source.set_port(other))
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "any-source-port",
        text: "The source port is entropy, so one PDC's packets may come from any",
        source: FABRIC,
        script: |t| {
            t.open()?;
            write_from_other_port(t).map(drop)
        },
    },
    Rule {
        name: "source-port-echoed",
        text: "An ACK has the source port of its request as its own source port",
        source: FABRIC,
        script: |t| {
            t.need_devices_port()?;
            t.open()?;
            expect(
                "UDP source port",
                t.other_port(),
                write_from_other_port(t)?.source.port(),
            )
        },
    },
    Rule {
        name: "destination-port",
        text: "One destination port serves both directions. A source port is no reply address",
        source: FABRIC,
        script: |t| {
            t.need_devices_port()?;
            let port = t.device.address.port();
            expect(
                "UDP destination port",
                port,
                write_from_other_port(t)?.destination.port(),
            )
        },
    },
    Rule {
        name: "checksum-sent",
        text: "The UDP checksum is sent as 0",
        source: SOFT_UE,
        script: |t| {
            t.need_devices_port()?;
            t.read_headers()?;
            let checksum = write_as(t, |_| {})?.checksum();
            expect("UDP checksum", 0, checksum.unwrap_or(0))
        },
    },
    Rule {
        name: "checksum-zero",
        text: "A packet with UDP checksum 0 is taken",
        source: SOFT_UE,
        script: |t| {
            t.need_devices_port()?;
            write_as(t, |datagram| datagram.set_checksum(0)).map(drop)
        },
    },
    Rule {
        name: "checksum-ignored",
        text: "The UDP checksum is ignored on receipt",
        source: SOFT_UE,
        script: |t| write_as(t, Datagram::set_wrong_checksum).map(drop),
    },
    Rule {
        name: "dont-fragment",
        text: "UET packets are never fragmented, so IPv4 has DF",
        source: SOFT_UE,
        script: |t| {
            t.read_headers()?;
            match write_as(t, |_| {})?.dont_fragment {
                Some(flag) => expect("DF", true, flag),
                None => Err(skipped("IPv6 has no such flag")),
            }
        },
    },
    Rule {
        name: "over-ip",
        text: "Without UDP, a 4-byte entropy header follows IP, and the ACK echoes its value",
        source: REFERENCE,
        script: |t| {
            t.need_devices_port()?;
            let packet = t.packet(|t| t.write(0, DATA));
            let sent = t.send_as(&packet, |it| it.encapsulation = Encapsulation::Ip)?;
            // No protocol number is assigned, so a device may know another or none.
            if t.answer_if_any(sent)?.is_none() {
                return Err(skipped("the device does not take IP protocol 253"));
            }
            let ack = t.ack(sent)?.datagram;
            t.app.expect_region(0, DATA)?;
            expect("encapsulation", Encapsulation::Ip, ack.encapsulation)?;
            expect("entropy", t.home_port(), ack.source.port())
        },
    },
];
