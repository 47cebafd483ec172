//! The CRC trailer. The tester checks that of every packet, in every case.

use uet_wire::pds::ControlType;

use super::{BOTH_PROVIDERS, DATA, Rule};
use crate::conform::datagram::Datagram;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, skipped};

fn need_crc(t: &Tester) -> Step {
    match t.device.has_crc {
        true => Ok(()),
        false => Err(skipped("the device is not set to use a CRC")),
    }
}

/// A write that is damaged on its way does not count as having arrived.
fn damaged_write(t: &mut Tester, damage: impl FnOnce(&mut Datagram)) -> Step {
    need_crc(t)?;
    t.open()?;
    let packet = t.packet(|t| t.write(0, DATA));
    let sent = t.send_as(&packet, |datagram| {
        datagram.seal();
        damage(datagram);
    })?;
    let is_acknowledged = matches!(t.answer_if_any(sent)?, Some(Ok(_)));
    expect("an ACK came", false, is_acknowledged)?;
    t.app.expect_untouched()?;
    t.exchange(&packet.resent())?;
    t.app.expect_region(0, DATA)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "trailer",
        text: "The CRC-32C trailer is big-endian, and no part of the payload",
        source: BOTH_PROVIDERS,
        script: |t| {
            need_crc(t)?;
            t.accepts(|t| t.write(0, DATA))?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "covers-payload",
        text: "A packet whose payload was damaged is dropped",
        source: BOTH_PROVIDERS,
        script: |t| {
            damaged_write(t, |datagram| {
                let at = datagram.payload.len() - DATA.len();
                datagram.payload[at] ^= 0x10;
            })
        },
    },
    Rule {
        name: "covers-udp-header",
        text: "The CRC covers the UDP header, so a packet whose port was changed is dropped",
        source: BOTH_PROVIDERS,
        script: |t| {
            let other = t.other_port();
            damaged_write(t, |datagram| datagram.source.set_port(other))
        },
    },
    Rule {
        name: "on-control",
        text: "Control packets have a trailer too, and one without it is dropped",
        source: BOTH_PROVIDERS,
        script: |t| {
            need_crc(t)?;
            t.open()?;
            let noop = t.pdc.command(ControlType::NOOP);
            let sent = t.send_as(&noop, |datagram| datagram.needs_crc = false)?;
            expect(
                "an ACK came",
                false,
                matches!(t.answer_if_any(sent)?, Some(Ok(_))),
            )?;
            expect("cack_psn", noop.psn(), t.exchange(&noop.resent())?.cack())
        },
    },
];
