//! RMA writes, and how a message fails or is given up.

use uet_wire::ses::{Opcode, RequestFlags, ReturnCode};

use super::{BEHAVIOUR, DATA, HEADER_DATA, LAYOUTS, OTHER_DATA, Rule, long_data, pattern};
use crate::conform::setup::key;
use crate::conform::verdict::expect;

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "at-offset",
        text: "A write lands at buffer_offset, and changes no other byte",
        source: BEHAVIOUR,
        script: |t| {
            t.accepts(|t| t.write(1001, DATA))?;
            t.app.expect_region(1001, DATA)
        },
    },
    Rule {
        name: "empty",
        text: "request_length may be 0",
        source: LAYOUTS,
        script: |t| {
            t.accepts(|t| t.write(0, &[]))?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "several-packets",
        text: "Each packet lands at buffer_offset plus message_offset",
        source: BEHAVIOUR,
        script: |t| {
            let data = long_data(t);
            t.accepts(|t| t.write(77, &data))?;
            t.app.expect_region(77, &data)
        },
    },
    Rule {
        name: "header-data",
        text: "A write with hd gives the target a completion with the header data",
        source: LAYOUTS,
        script: |t| {
            let data = long_data(t);
            t.accepts(|t| t.write(0, &data).header_data(HEADER_DATA))?;
            t.app.expect_remote_write(HEADER_DATA)?;
            t.app.expect_region(0, &data)
        },
    },
    Rule {
        name: "initiator-error",
        text: "A packet with ie touches no memory",
        source: LAYOUTS,
        script: |t| {
            t.deliver(|t| t.write(0, DATA).with(RequestFlags::INITIATOR_ERROR))?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "aborted",
        text: "A MSG_ERROR packet with eom ends a message, and touches no memory",
        source: BEHAVIOUR,
        script: |t| {
            let (mtu, data) = (t.mtu(), pattern(2 * t.mtu()));
            let write = t.write(0, &data);
            let abort = write.clone().opcode(Opcode::MSG_ERROR);
            for body in [write.packets(mtu).remove(0), abort.packets(mtu).remove(1)] {
                let packet = t.pdc.request(body);
                t.exchange(&packet)?;
            }
            t.app.expect_region(0, &data[..mtu])
        },
    },
    Rule {
        name: "error-repeated",
        text: "Later packets of a refused message draw its first error again",
        source: BEHAVIOUR,
        script: |t| {
            let write = t.write(0, &long_data(t)).match_bits(key::UNKNOWN);
            for packet in t.packets(&write) {
                expect(
                    "return_code",
                    ReturnCode::BAD_MKEY,
                    t.verdict(&packet)?.code(),
                )?;
            }
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "error-spares-pdc",
        text: "A refused message does no harm to its PDC",
        source: BEHAVIOUR,
        script: |t| {
            t.refusal(|t| t.write(0, OTHER_DATA).match_bits(key::UNKNOWN))?;
            t.accepts(|t| t.write(0, DATA))?;
            t.app.expect_region(0, DATA)
        },
    },
];
