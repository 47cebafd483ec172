//! Rendezvous sends, of which the device reads the rest.

use uet_wire::U24;
use uet_wire::ses::{Opcode, RendezvousExtension, ReturnCode};
use zerocopy::IntoBytes;

use super::{Rule, SOFT_UE, TAG, long_data};
use crate::conform::tester::{Buffer, Tester};
use crate::conform::verdict::{Step, expect, expect_that, skipped};

const READ_KEY: u64 = 0x7654_3210_FEDC;
const READ_OFFSET: u64 = 0x1_0000;

/// Sends the first MTU of `data` eagerly. Returns how much of that the device has kept.
fn send_eager_part(t: &mut Tester, opcode: Opcode, data: &[u8]) -> Step<usize> {
    let eager = t.mtu();
    let extension = RendezvousExtension {
        eager_length: (eager as u32).into(),
        ri_generation: 0,
        resource: U24::new(u32::from(t.name.pid) << 12 | u32::from(t.name.index)),
        read_offset: READ_OFFSET.into(),
        read_key: READ_KEY.into(),
    };
    let tag = if opcode.is_tagged_send() { TAG } else { 0 };
    let message = t.message(opcode, data).match_bits(tag);
    let ack = t.deliver(|_| message.extension(extension.as_bytes()))?;
    if ack.code() == ReturnCode::NO_MATCH {
        return Err(skipped("the device has no room for the header, as it may"));
    }
    expect_that("return_code", "OK", ack.code().is_success(), ack.code())?;
    let kept = ack.response.map_or(eager, |it| it.modified_length);
    expect_that(
        "modified_length",
        "eager_length at most",
        kept <= eager,
        kept,
    )
    .map(|()| kept)
}

/// Answers the device's reads until it has asked for the last byte. The receive then ends.
fn serve_read(t: &mut Tester, data: &[u8], kept: usize, buffer: Buffer) -> Step {
    let mut end = 0;
    while end < data.len() {
        let read = t.next_request()?;
        expect("opcode", Opcode::READ, read.ses.start.opcode())?;
        expect("type is ROD", false, read.header.is_rod())?;
        expect("match_bits", READ_KEY, read.ses.match_bits.get())?;
        let start = read.ses.buffer_offset.get().wrapping_sub(READ_OFFSET) as usize;
        let length = read.ses.request_length.get() as usize;
        let fits = start <= kept.max(end) && start + length <= data.len();
        expect_that(
            "the range read",
            "the rest of the message",
            fits,
            (start, length),
        )?;
        t.return_data(&read, &data[start..][..length])?;
        end = start + length.min(read.ses.message_offset() as usize + t.mtu());
    }
    t.app.expect_received(buffer, data).map(drop)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "expected",
        text: "The target keeps the eager part, and reads the rest over RUD with the extension's \
               key",
        source: SOFT_UE,
        script: |t| {
            let data = long_data(t);
            let buffer = t.post_receive(data.len())?;
            let kept = send_eager_part(t, Opcode::RENDEZVOUS_SEND, &data)?;
            serve_read(t, &data, kept, buffer)
        },
    },
    Rule {
        name: "ends-with-read",
        text: "A tagged receive does not end until the read data is in place",
        source: SOFT_UE,
        script: |t| {
            let data = long_data(t);
            let buffer = t.post_tagged(TAG, data.len())?;
            let kept = send_eager_part(t, Opcode::RENDEZVOUS_TSEND, &data)?;
            t.settle()?;
            t.app.expect_no_completion()?;
            serve_read(t, &data, kept, buffer)
        },
    },
    Rule {
        name: "unexpected",
        text: "An unexpected rendezvous send is read once a receive has matched it",
        source: SOFT_UE,
        script: |t| {
            let data = long_data(t);
            let kept = send_eager_part(t, Opcode::RENDEZVOUS_TSEND, &data)?;
            let buffer = t.post_tagged(TAG, data.len())?;
            serve_read(t, &data, kept, buffer)
        },
    },
];
