//! RUDI: requests that may run twice, and have no PDC.

use uet_wire::pds::Flags;
use uet_wire::ses::ReturnCode;

use super::{BEHAVIOUR, DATA, FABRIC, LAYOUTS, REFERENCE, Rule, region_bytes};
use crate::conform::datagram::Datagram;
use crate::conform::message::Message;
use crate::conform::packet::Packet;
use crate::conform::setup::key;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, expect_bytes, expect_that};

const PACKET_ID: u32 = 0x8765_4321;

fn safe_write(t: &mut Tester) -> Message {
    t.write(0, DATA).match_bits(key::IDEMPOTENT_SAFE)
}

fn refused(t: &mut Tester, message: Message) -> Step<ReturnCode> {
    let code = t.rudi(PACKET_ID, message, |_| {})?.1.code();
    t.app.expect_untouched().map(|()| code)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "write",
        text: "Each copy of a RUDI write draws a response with its pkt_id",
        source: BEHAVIOUR,
        script: |t| {
            let write = safe_write(t);
            for _ in 0..2 {
                let code = t.rudi(PACKET_ID, write.clone(), |_| {})?.1.code();
                expect_that("return_code", "OK", code.is_success(), code)?;
            }
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "read",
        text: "Read data returns in the RUDI response",
        source: BEHAVIOUR,
        script: |t| {
            let read = t.read(40, 100).match_bits(key::IDEMPOTENT_SAFE);
            let (_, response) = t.rudi(PACKET_ID, read, |_| {})?;
            expect_bytes("the data", &region_bytes(40, 100), &response.data)
        },
    },
    Rule {
        name: "mark-echoed",
        text: "The response to a marked RUDI request has m",
        source: LAYOUTS,
        script: |t| {
            let write = safe_write(t);
            let (header, _) = t.rudi(PACKET_ID, write, Datagram::mark)?;
            expect("m", true, header.prologue.has(Flags::MARKED))
        },
    },
    Rule {
        name: "source-port-echoed",
        text: "A RUDI response has the source port of its request as its own source port",
        source: FABRIC,
        script: |t| {
            t.need_devices_port()?;
            let (write, other) = (safe_write(t), t.other_port());
            let since = t.now()?;
            t.rudi(PACKET_ID, write, |it| it.source.set_port(other))?;
            let port = t.seen(since, |packet| match packet {
                Packet::RudiResponse(.., source) => Some(source.port()),
                _ => None,
            });
            expect("UDP source port", Some(other), port)
        },
    },
    Rule {
        name: "unsafe-region",
        text: "RUDI to a region that is not idempotent-safe draws OP_VIOLATION",
        source: REFERENCE,
        script: |t| {
            let write = t.write(0, DATA);
            expect("return_code", ReturnCode::OP_VIOLATION, refused(t, write)?)
        },
    },
    Rule {
        name: "no-atomics",
        text: "An atomic never runs over RUDI",
        source: BEHAVIOUR,
        script: |t| {
            let atomic = t.increment().match_bits(key::IDEMPOTENT_SAFE);
            let code = refused(t, atomic)?;
            expect_that("return_code", "an error", !code.is_success(), code)
        },
    },
];
