//! Packets that a switch has trimmed.
//!
//! All but the last case mend the UDP length, so as to reach a socket.

use uet_wire::pds::{ControlType, NackCode};

use super::{DATA, FABRIC, Rule, SOFT_UE};
use crate::conform::datagram::Datagram;
use crate::conform::pdc::Outgoing;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect};

/// A trimmed write draws this NACK, and changes no byte. Returns the write and the NACK's spdcid.
fn trimmed_write(
    t: &mut Tester,
    code: NackCode,
    trim: impl FnOnce(&mut Datagram),
) -> Step<(Outgoing, u16)> {
    let packet = t.packet(|t| t.write(0, DATA));
    let sent = t.send_as(&packet, trim)?;
    let nack = t.nack(sent, code)?;
    t.app.expect_untouched()?;
    Ok((packet, nack.spdcid.get()))
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "nack",
        text: "A trimmed request draws NACK TRIMMED, and its resend is taken as new",
        source: FABRIC,
        script: |t| {
            let point = t.trimmed_code_point()?;
            t.open()?;
            let (packet, _) = trimmed_write(t, NackCode::TRIMMED, |it| it.trim(point))?;
            t.exchange(&packet.resent())?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "last-hop",
        text: "A request that the last switch trimmed draws TRIMMED_LASTHOP",
        source: FABRIC,
        script: |t| {
            let point = t.last_hop_code_point()?;
            t.open()?;
            trimmed_write(t, NackCode::TRIMMED_LASTHOP, |it| it.trim(point)).map(drop)
        },
    },
    Rule {
        name: "opens-no-pdc",
        text: "A trimmed syn opens no PDC, so its NACK has spdcid 0",
        source: SOFT_UE,
        script: |t| {
            let point = t.trimmed_code_point()?;
            let (_, source) = trimmed_write(t, NackCode::TRIMMED, |it| it.trim(point))?;
            expect("spdcid", 0, source)
        },
    },
    Rule {
        name: "by-code-point",
        text: "The code point alone says that a packet was trimmed, whatever its length",
        source: SOFT_UE,
        script: |t| {
            let point = t.trimmed_code_point()?;
            t.open()?;
            trimmed_write(t, NackCode::TRIMMED, |it| it.traffic_class |= point << 2).map(drop)
        },
    },
    Rule {
        name: "control-dropped",
        text: "A trimmed control packet is dropped",
        source: SOFT_UE,
        script: |t| {
            let point = t.trimmed_code_point()?;
            t.open()?;
            let noop = t.pdc.control(ControlType::NOOP, t.pdc.next, 0);
            let sent = t.send_as(&noop, |it| it.trim(point))?;
            t.expect_silence(sent)
        },
    },
    Rule {
        name: "udp-length",
        text: "A switch leaves the UDP length of a trimmed packet alone",
        source: FABRIC,
        script: |t| {
            let point = t.trimmed_code_point()?;
            t.open()?;
            let trim = |datagram: &mut Datagram| {
                datagram.set_checksum(0);
                datagram.trim(point);
            };
            trimmed_write(t, NackCode::TRIMMED, trim).map(drop)
        },
    },
];
