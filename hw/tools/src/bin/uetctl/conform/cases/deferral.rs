//! Deferrable sends, with the device at either end.

use uet_regmap::descriptor::TxOpcode;
use uet_wire::ses::{Opcode, RequestFlags, ResponseOpcode, ResponseStart, ReturnCode, Tokens};

use super::{BOTH_PROVIDERS, LAYOUTS, Rule, SOFT_UE, TAG, long_data};
use crate::conform::control::Transmit;
use crate::conform::message::Message;
use crate::conform::packet::{Ack, Request};
use crate::conform::tester::{Buffer, Tester};
use crate::conform::verdict::{
    Step, disputed, expect, expect_bytes, expect_that, mismatch, skipped,
};

const TOKEN: u32 = 0x0D15_EA5E;
/// The tester's token, when it is the target.
const TARGET_TOKEN: u32 = 0x0BAD_CAFE;

/// With dc, a target that buffers has least reason to say that it has the message.
fn deferrable(t: &mut Tester, data: &[u8], tokens: Tokens) -> Message {
    let message = t.tagged(TAG, data).opcode(Opcode::DEFERRABLE_TSEND);
    (message.buffer_offset(tokens.to_bits())).with(RequestFlags::DELIVERY_COMPLETE)
}

/// Sends an unexpected message of three packets. Returns the responses to the later two.
fn defer(t: &mut Tester) -> Step<Vec<Ack>> {
    let message = deferrable(t, &long_data(t), Tokens::unmatched(TOKEN));
    let packets = t.packets(&message);
    let first = t.exchange(&packets[0])?;
    let is_last_word = first.opcode() != ResponseOpcode::NO_RESPONSE;
    expect_that("response opcode", "a verdict", is_last_word, first.opcode())?;
    let is_buffered = (first.response.as_ref()).is_none_or(|it| it.modified_length != 0);
    if first.code() == ReturnCode::NO_MATCH || is_buffered {
        return Err(skipped(
            "the device refuses or buffers an unexpected send, as it may",
        ));
    }
    expect("return_code", ReturnCode::OK, first.code())?;
    packets[1..].iter().map(|it| t.exchange(it)).collect()
}

/// Posts the receive of a deferred message, and acknowledges the RTR that follows.
fn await_rtr(t: &mut Tester, length: usize) -> Step<(Buffer, Request)> {
    defer(t)?;
    let buffer = t.post_tagged(TAG, length)?;
    let rtr = t.next_request()?;
    expect("opcode", Opcode::DEFERRABLE_RTR, rtr.ses.start.opcode())?;
    t.acknowledge(&rtr).map(|_| (buffer, rtr))
}

fn swapped(bits: u64) -> u64 {
    bits.rotate_left(32)
}

/// In whichever order the RTR has them.
fn tokens_of(rtr: &Request) -> Step<Tokens> {
    let bits = rtr.ses.match_bits.get();
    let mut readings = [bits, swapped(bits)].map(Tokens::from_bits).into_iter();
    (readings.find(|tokens| tokens.initiator == TOKEN)).ok_or_else(|| {
        mismatch(
            "match_bits",
            format_args!("{TOKEN:#x} in one half"),
            format_args!("{bits:#x}"),
        )
    })
}

fn deferral() -> ResponseStart {
    ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::OK)
}

/// Has the device send, and answers that with `response`, after which the send must wait.
fn defer_device(t: &mut Tester, response: ResponseStart) -> Step<(Buffer, Tokens)> {
    let transmit = Transmit {
        match_complete: true,
        ..t.transmit_of(TxOpcode::TAGGED_SEND)
    };
    let buffer = t.app.transmit(t.mtu(), transmit)?;
    let first = t.next_request()?;
    if first.ses.start.opcode() != Opcode::DEFERRABLE_TSEND {
        return Err(skipped("the device does not make this send deferrable"));
    }
    let tokens = Tokens::from_bits(first.ses.buffer_offset.get());
    expect("target token", 0, tokens.target)?;
    t.respond(&first, response)?;
    t.settle()?;
    t.app.expect_no_completion().map(|()| (buffer, tokens))
}

/// Defers a send of the device, and sends an RTR with the tokens in the order that `arrange`
/// gives. Says whether the device takes the RTR, and if so checks the restart.
fn restarts(t: &mut Tester, arrange: fn(u64) -> u64) -> Step<bool> {
    let (buffer, mut tokens) = defer_device(t, deferral().on_overflow_list())?;
    tokens.target = TARGET_TOKEN;
    let rtr = t.message(Opcode::DEFERRABLE_RTR, &[]).length(t.mtu());
    let ack = t.deliver(|_| rtr.match_bits(arrange(tokens.to_bits())))?;
    if !ack.code().is_success() {
        return Ok(false);
    }
    let again = t.next_request()?;
    expect(
        "tokens",
        tokens,
        Tokens::from_bits(again.ses.buffer_offset.get()),
    )?;
    expect_bytes("the payload", &buffer.initial(), &again.payload)?;
    t.acknowledge(&again)?;
    t.app.expect_success(buffer).map(|()| true)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "expected",
        text: "A deferrable send that finds its receive is placed at once",
        source: BOTH_PROVIDERS,
        script: |t| {
            let data = long_data(t);
            let buffer = t.post_tagged(TAG, data.len())?;
            t.accepts(|t| deferrable(t, &data, Tokens::unmatched(TOKEN)))?;
            t.app.expect_received(buffer, &data).map(drop)
        },
    },
    Rule {
        name: "restart",
        text: "A deferred send draws an RTR once it has matched, and starts again with both \
               tokens",
        source: BOTH_PROVIDERS,
        script: |t| {
            let data = long_data(t);
            let (buffer, rtr) = await_rtr(t, data.len())?;
            let tokens = tokens_of(&rtr)?;
            t.accepts(|t| deferrable(t, &data, tokens))?;
            t.app.expect_received(buffer, &data).map(drop)
        },
    },
    Rule {
        name: "later-responses",
        text: "Every response to a deferred message repeats the first: OK, with length 0",
        source: SOFT_UE,
        script: |t| {
            for ack in defer(t)? {
                expect("modified_length", 0, ack.response()?.modified_length)?;
                expect("response opcode", ResponseOpcode::RESPONSE, ack.opcode())?;
            }
            Ok(())
        },
    },
    Rule {
        name: "rtr-length",
        text: "An RTR's request_length is what the receive has room for",
        source: SOFT_UE,
        script: |t| match await_rtr(t, 100)?.1.ses.request_length.get() {
            0 => disputed("it is 0, as in uet-ref-prov"),
            length => expect("request_length", 100, length),
        },
    },
    Rule {
        name: "rtr-token-order",
        text: "An RTR has both tokens in match_bits. Their order is disputed",
        source: LAYOUTS,
        script: |t| {
            let (_, rtr) = await_rtr(t, 100)?;
            disputed(
                match tokens_of(&rtr)?.to_bits() == rtr.ses.match_bits.get() {
                    true => {
                        "the initiator's comes first, as in XDP2 and uet-ref-prov's header file"
                    }
                    false => "the target's comes first, as in the code of uet-ref-prov and Soft-UE",
                },
            )
        },
    },
    Rule {
        name: "sender-waits",
        text: "OK with modified_length 0 makes a deferrable send wait, even with list 0",
        source: BOTH_PROVIDERS,
        script: |t| defer_device(t, deferral()).map(drop),
    },
    Rule {
        name: "sender-restarts",
        text: "A deferred sender starts again on an RTR. The order of its tokens is disputed",
        source: BOTH_PROVIDERS,
        script: |t| match (restarts(t, |bits| bits)?, restarts(t, swapped)?) {
            (true, true) => disputed("it takes either order"),
            (true, false) => disputed("it refuses the order of uet-ref-prov and Soft-UE"),
            (false, true) => disputed("it takes only the order of uet-ref-prov and Soft-UE"),
            (false, false) => Err(mismatch("return_code", "OK", "an error in both orders")),
        },
    },
];
