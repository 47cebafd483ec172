//! The SES headers themselves: the standard one, and the small and medium ones.

use uet_wire::pds::NextHeader;
use uet_wire::ses::{Opcode, ResponseOpcode, ReturnCode};

use super::{
    BOTH_PROVIDERS, DATA, HEADER_DATA, LAYOUTS, RETURN_CODES, Rule, SOFT_UE, TAG,
    expect_increments, region_bytes,
};
use crate::conform::packet::Ack;
use crate::conform::setup::{REGION, key};
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, expect_bytes};

/// The ACK answers a small or medium read of 8 bytes at offset 40.
fn expect_small_data(t: &mut Tester, ack: Ack) -> Step {
    let response = t.read_responses(ack, 8)?.remove(0);
    expect("next_hdr", NextHeader::SMALL_RESPONSE_DATA, response.form)?;
    expect("original_request_psn", t.pdc.start, response.request_psn)?;
    expect("payload_length", 8, response.payload_length)?;
    expect_bytes("the data", &region_bytes(40, 8), &response.data)
}

pub(super) const STANDARD: &[Rule] = &[
    Rule {
        name: "no-op",
        text: "Every profile accepts a NO_OP, which does nothing",
        source: SOFT_UE,
        script: |t| {
            t.accepts(|t| t.message(Opcode::NO_OP, &[]))?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "unknown-opcode",
        text: "An unassigned opcode draws UNSUPPORTED_OP",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::UNSUPPORTED_OP, |t| {
                t.write(0, DATA).opcode(Opcode(0x2A))
            })
        },
    },
    Rule {
        name: "reserved-bits",
        text: "Reserved bits are ignored on receipt",
        source: LAYOUTS,
        script: |t| {
            let mut write = t.write(0, DATA);
            let start = &mut write.header.start;
            start.opcode |= 0xC0;
            start.pid_on_fep |= 0xF000;
            start.resource_index |= 0xF000;
            t.accepts(|_| write)?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "response",
        text: "A response has version 0, and the request's message id and job",
        source: LAYOUTS,
        script: |t| {
            let write = t.write(0, DATA).match_bits(key::UNKNOWN);
            let ack = t.deliver(|_| write.clone())?;
            let response = ack.response()?;
            expect("response opcode", ResponseOpcode::RESPONSE, ack.opcode())?;
            expect("ver", 0, response.start.version())?;
            expect("message_id", write.id(), response.message_id)?;
            expect("job_id", t.device.job, response.job)
        },
    },
];

pub(super) const SHORT: &[Rule] = &[
    Rule {
        name: "optimized-key",
        text: "An optimized key travels as the resource index",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.accepts(|t| t.write(40, DATA).optimized_key(key::OPTIMIZED))?;
            t.app.expect_region(40, DATA)
        },
    },
    Rule {
        name: "small-write",
        text: "A small request has no key: its index selects the region",
        source: SOFT_UE,
        script: |t| {
            t.accepts_packet(|t| t.write(40, DATA).optimized_key(key::OPTIMIZED).small())?;
            t.app.expect_region(40, DATA)
        },
    },
    Rule {
        name: "small-read",
        text: "A small read draws the small data response, which names the request's PSN",
        source: SOFT_UE,
        script: |t| {
            let ack = t.accepts_packet(|t| t.read(40, 8).optimized_key(key::OPTIMIZED).small())?;
            expect_small_data(t, ack)
        },
    },
    Rule {
        name: "small-atomic",
        text: "The atomic extension follows a small header as it does any other",
        source: SOFT_UE,
        script: |t| {
            t.accepts_packet(|t| t.increment().optimized_key(key::OPTIMIZED).small())?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "small-range",
        text: "The region's bounds are checked for a small request too",
        source: SOFT_UE,
        script: |t| {
            let past_end = t.packet(|t| {
                t.write(REGION.len() - 1, DATA)
                    .optimized_key(key::OPTIMIZED)
                    .small()
            });
            expect(
                "return_code",
                ReturnCode::BAD_ADDR,
                t.verdict(&past_end)?.code(),
            )?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "medium-write",
        text: "A medium request carries a full key",
        source: SOFT_UE,
        script: |t| {
            t.accepts_packet(|t| t.write(40, DATA).medium())?;
            t.app.expect_region(40, DATA)
        },
    },
    Rule {
        name: "medium-read",
        text: "A medium read draws the small data response too",
        source: SOFT_UE,
        script: |t| {
            let ack = t.accepts_packet(|t| t.read(40, 8).medium())?;
            expect_small_data(t, ack)
        },
    },
    Rule {
        name: "medium-send",
        text: "A medium send with hd has its header data in the place of buffer_offset",
        source: SOFT_UE,
        script: |t| {
            let buffer = t.post_tagged(TAG, 64)?;
            t.accepts_packet(|t| t.tagged(TAG, DATA).header_data(HEADER_DATA).medium())?;
            let completion = t.app.expect_received(buffer, DATA)?;
            expect("completion data", Some(HEADER_DATA), completion.data)
        },
    },
];
