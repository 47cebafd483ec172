//! Tagged messages, and atomics on tagged receives.

use uet_wire::ses::Opcode;

use super::{BEHAVIOUR, DATA, HEADER_DATA, LAYOUTS, OTHER_DATA, Rule, SOFT_UE, TAG, long_data};
use crate::conform::control::Receive;
use crate::conform::message::Message;
use crate::conform::packet::Ack;
use crate::conform::tester::{Buffer, Tester};
use crate::conform::verdict::{Step, expect, expect_bytes};

/// `message` passes over the receive `passed`, and fills a later one that has its tag.
fn passes_over(t: &mut Tester, passed: Buffer, message: Message) -> Step {
    let wanted = t.post_tagged(message.header.match_bits.get(), 64)?;
    t.accepts(|_| message)?;
    t.app.expect_received(wanted, DATA)?;
    t.app.expect_buffer(passed, &[])
}

/// Adds 1 to the first byte of a tagged receive. Returns the ACK and the byte as it was.
fn tagged_atomic(t: &mut Tester, opcode: Opcode) -> Step<(Ack, u8)> {
    let buffer = t.post_tagged(TAG, 1)?;
    let ack = t.accepts(|t| t.increment().opcode(opcode).match_bits(TAG))?;
    let old = buffer.initial()[0];
    t.app.expect_buffer(buffer, &[old + 1]).map(|()| (ack, old))
}

pub(super) const EXACT: &[Rule] = &[
    Rule {
        name: "matches",
        text: "A tagged send fills the receive that has its match_bits",
        source: BEHAVIOUR,
        script: |t| {
            let buffer = t.post_tagged(TAG, 64)?;
            t.accepts(|t| t.tagged(TAG, DATA))?;
            expect(
                "completion tag",
                TAG,
                t.app.expect_received(buffer, DATA)?.tag,
            )
        },
    },
    Rule {
        name: "all-bits-count",
        text: "A receive whose tag differs in its highest bit alone is passed over",
        source: LAYOUTS,
        script: |t| {
            let (other, message) = (t.post_tagged(TAG ^ 1 << 63, 64)?, t.tagged(TAG, DATA));
            passes_over(t, other, message)
        },
    },
    Rule {
        name: "apart-from-untagged",
        text: "A tagged send takes no untagged receive",
        source: SOFT_UE,
        script: |t| {
            let (untagged, message) = (t.post_receive(64)?, t.tagged(0, DATA));
            passes_over(t, untagged, message)
        },
    },
    Rule {
        name: "any-packet-matches",
        text: "On RUD whichever packet of a send arrives first does the matching",
        source: BEHAVIOUR,
        script: |t| {
            let data = long_data(t);
            let buffer = t.post_tagged(TAG, data.len())?;
            let message = t.tagged(TAG, &data).header_data(HEADER_DATA);
            for packet in t.packets(&message).iter().rev() {
                t.exchange(packet)?;
            }
            let completion = t.app.expect_received(buffer, &data)?;
            expect("completion data", Some(HEADER_DATA), completion.data)
        },
    },
];

pub(super) const HPC: &[Rule] = &[
    Rule {
        name: "wildcard",
        text: "A receive matches whatever the bits that it ignores",
        source: SOFT_UE,
        script: |t| {
            let receive = Receive {
                ignore: 0xFF00,
                ..t.receive_of(Some(TAG))
            };
            let buffer = t.app.receive(64, receive)?;
            t.accepts(|t| t.tagged(TAG ^ 0x5A00, DATA))?;
            expect(
                "completion tag",
                TAG ^ 0x5A00,
                t.app.expect_received(buffer, DATA)?.tag,
            )
        },
    },
    Rule {
        name: "directed",
        text: "A directed receive takes only a send with its initiator id",
        source: SOFT_UE,
        script: |t| {
            let receive = Receive {
                is_directed: true,
                ..t.receive_of(Some(TAG))
            };
            let (directed, mut stranger) = (t.app.receive(64, receive)?, t.tagged(TAG, DATA));
            stranger.header.initiator ^= 1;
            passes_over(t, directed, stranger)?;
            t.accepts(|t| t.tagged(TAG, OTHER_DATA))?;
            t.app.expect_received(directed, OTHER_DATA).map(drop)
        },
    },
    Rule {
        name: "atomic",
        text: "TSEND_ATOMIC acts on the buffer of the receive that it matches",
        source: SOFT_UE,
        script: |t| tagged_atomic(t, Opcode::TSEND_ATOMIC).map(drop),
    },
    Rule {
        name: "fetching-atomic",
        text: "TSEND_FETCH_ATOMIC also returns the old value",
        source: SOFT_UE,
        script: |t| {
            let (ack, old) = tagged_atomic(t, Opcode::TSEND_FETCH_ATOMIC)?;
            expect_bytes("the fetched value", &[old], &ack.response()?.data)
        },
    },
];
