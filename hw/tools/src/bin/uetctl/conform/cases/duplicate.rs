//! A packet that arrives twice runs once.

use uet_wire::ses::ReturnCode;

use super::{BEHAVIOUR, BOTH_PROVIDERS, DATA, Rule, expect_increments};
use crate::conform::pdc::Outgoing;
use crate::conform::setup::key;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, disputed, expect};

/// Sends an atomic, and then the copy that `repeat` makes. Says what that draws.
fn repeat_atomic(
    t: &mut Tester,
    repeat: fn(&mut Tester, Outgoing) -> Step<Outgoing>,
) -> Step<&'static str> {
    t.open()?;
    let packet = t.packet(Tester::increment);
    t.exchange(&packet)?;
    let copy = repeat(t, packet)?;
    let sent = t.send(&copy)?;
    let answer = t.answer_if_any(sent)?;
    expect_increments(t, 1)?;
    Ok(match answer {
        None => "it is dropped, as in Soft-UE",
        Some(Ok(_)) => "it is acknowledged, as in uet-ref-prov",
        Some(Err(_)) => "it draws a NACK, as in no source",
    })
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "runs-once",
        text: "A duplicate is acknowledged again, and never reaches SES",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            let packet = t.packet(Tester::increment);
            t.exchange(&packet)?;
            t.exchange(&packet.resent())?;
            t.settle()?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "syn",
        text: "A duplicate of the syn that opened a PDC does not open another",
        source: BEHAVIOUR,
        script: |t| {
            let packet = t.packet(Tester::increment);
            let id = t.exchange(&packet)?.header.spdcid.get();
            expect(
                "spdcid",
                id,
                t.exchange(&packet.resent())?.header.spdcid.get(),
            )?;
            t.settle()?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "beyond-gap",
        text: "A duplicate is known as one while CACK is still below it",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            let (missing, packet) = (t.filler(), t.packet(Tester::increment));
            for next in [&packet, &packet.resent(), &missing] {
                t.exchange(next)?;
            }
            t.settle()?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "send",
        text: "A duplicate of a send takes no second receive",
        source: BEHAVIOUR,
        script: |t| {
            let (first, _) = (t.post_receive(64)?, t.post_receive(64)?);
            let packet = t.packet(|t| t.untagged(DATA));
            t.exchange(&packet)?;
            t.exchange(&packet.resent())?;
            t.app.expect_received(first, DATA)?;
            t.settle()?;
            t.app.expect_no_completion()
        },
    },
    Rule {
        name: "error-replayed",
        text: "A duplicate of a refused request draws the stored response",
        source: BEHAVIOUR,
        script: |t| {
            let packet = t.packet(|t| t.write(0, DATA).match_bits(key::UNKNOWN));
            t.verdict(&packet)?;
            expect(
                "return_code",
                ReturnCode::BAD_MKEY,
                t.verdict(&packet.resent())?.code(),
            )
        },
    },
    Rule {
        name: "without-retx",
        text: "A duplicate that lacks retx does not run. Its answer is disputed",
        source: BOTH_PROVIDERS,
        script: |t| disputed(repeat_atomic(t, |_, packet| Ok(packet))?),
    },
    Rule {
        name: "cleared",
        text: "A duplicate at or below CLEAR_PSN does not run. Its answer is disputed",
        source: BEHAVIOUR,
        script: |t| {
            disputed(repeat_atomic(t, |t, packet| {
                t.pdc.clear = packet.psn();
                t.open().map(|_| packet.resent())
            })?)
        },
    },
];
