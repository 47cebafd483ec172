//! Untagged messages and datagrams.

use uet_wire::pds::{Flags, PacketType, Prologue, Uud};
use uet_wire::ses::{Opcode, ReturnCode, Tokens};
use zerocopy::IntoBytes;

use super::{BEHAVIOUR, DATA, HEADER_DATA, LAYOUTS, RETURN_CODES, Rule, SOFT_UE, pattern};
use crate::conform::message::Body;
use crate::conform::setup::Endpoint;
use crate::conform::verdict::{disputed, expect, expect_that};

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "expected",
        text: "A send fills the oldest posted receive",
        source: BEHAVIOUR,
        script: |t| {
            let (first, second) = (t.post_receive(64)?, t.post_receive(64)?);
            t.accepts(|t| t.untagged(DATA))?;
            t.app.expect_received(first, DATA)?;
            t.app.expect_buffer(second, &[])
        },
    },
    Rule {
        name: "empty",
        text: "A send of no bytes takes a receive",
        source: LAYOUTS,
        script: |t| {
            let buffer = t.post_receive(64)?;
            t.accepts(|t| t.untagged(&[]))?;
            t.app.expect_received(buffer, &[]).map(drop)
        },
    },
    Rule {
        name: "full-packet",
        text: "A send may have a whole MTU of payload",
        source: BEHAVIOUR,
        script: |t| {
            let (data, buffer) = (pattern(t.mtu()), t.post_receive(t.mtu())?);
            t.accepts(|t| t.untagged(&data))?;
            t.app.expect_received(buffer, &data).map(drop)
        },
    },
    Rule {
        name: "header-data",
        text: "With hd, header_data goes to the receive's completion",
        source: LAYOUTS,
        script: |t| {
            let buffer = t.post_receive(64)?;
            t.accepts(|t| t.untagged(DATA).header_data(HEADER_DATA))?;
            let completion = t.app.expect_received(buffer, DATA)?;
            expect("completion data", Some(HEADER_DATA), completion.data)
        },
    },
    Rule {
        name: "too-long",
        text: "A send longer than its receive draws OK with a shorter modified_length, or \
               TOO_LONG",
        source: RETURN_CODES,
        script: |t| {
            let buffer = t.post_receive(10)?;
            let ack = t.deliver(|t| t.untagged(DATA))?;
            match ack.code() {
                ReturnCode::TOO_LONG => t.app.expect_untouched(),
                ReturnCode::UNSUPPORTED_SIZE => disputed("UNSUPPORTED_SIZE, as in uet-ref-prov"),
                code => {
                    expect_that("return_code", "OK or TOO_LONG", code.is_success(), code)?;
                    t.app.completion(buffer)?;
                    t.app.expect_buffer(buffer, &DATA[..10])?;
                    expect("modified_length", 10, ack.response()?.modified_length)
                }
            }
        },
    },
    Rule {
        name: "unexpected",
        text: "An unexpected send is kept whole and answered OK, or refused with NO_MATCH",
        source: BEHAVIOUR,
        script: |t| {
            let code = t.deliver(|t| t.untagged(DATA))?.code();
            let buffer = t.post_receive(64)?;
            if code == ReturnCode::NO_MATCH {
                t.accepts(|t| t.untagged(DATA))?;
            } else {
                expect_that("return_code", "OK or NO_MATCH", code.is_success(), code)?;
            }
            t.app.expect_received(buffer, DATA).map(drop)
        },
    },
    Rule {
        name: "unexpected-on-rod",
        text: "An untagged send on ROD never draws NO_MATCH, which would break the order",
        source: SOFT_UE,
        script: |t| {
            t.pdc.is_rod = true;
            let code = t.deliver(|t| t.untagged(DATA))?.code();
            expect_that(
                "return_code",
                "any but NO_MATCH",
                code != ReturnCode::NO_MATCH,
                code,
            )
        },
    },
    Rule {
        name: "deferrable",
        text: "Every profile takes a deferrable send for which a receive is posted",
        source: SOFT_UE,
        script: |t| {
            let (buffer, tokens) = (t.post_receive(64)?, Tokens::unmatched(7).to_bits());
            t.accepts(|t| {
                t.message(Opcode::DEFERRABLE_SEND, DATA)
                    .buffer_offset(tokens)
            })?;
            t.app.expect_received(buffer, DATA).map(drop)
        },
    },
    Rule {
        name: "datagram",
        text: "A DATAGRAM_SEND over UUD is delivered",
        source: LAYOUTS,
        script: |t| {
            t.endpoint = Endpoint::Datagram;
            let (buffer, mut message) =
                (t.post_receive(64)?, t.message(Opcode::DATAGRAM_SEND, DATA));
            message.header.start.message_id = 0.into();
            let body = Body::from(message);
            let prologue = Prologue::new(PacketType::UUD_REQ, body.next_header, Flags::empty());
            let header = Uud {
                prologue,
                ..Uud::default()
            };
            t.send_bytes(&[header.as_bytes(), &body.bytes].concat(), |_| {})?;
            t.app.expect_received(buffer, DATA).map(drop)
        },
    },
];
