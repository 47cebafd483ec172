//! Packets that arrive out of order, on RUD and on ROD.

use uet_wire::Psn;
use uet_wire::pds::NackCode;

use super::{BEHAVIOUR, DATA, HEADER_DATA, OTHER_DATA, Rule, long_data};
use crate::conform::message::Message;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, disputed, expect};

/// On an open ROD PDC, sends two packets the wrong way round, and then recovers as go-back-N
/// would. Says what the early one drew.
fn swap_on_rod(
    t: &mut Tester,
    make: impl Fn(&mut Tester, &[u8]) -> Message,
) -> Step<Option<NackCode>> {
    t.pdc.is_rod = true;
    t.open()?;
    let (first, second) = (
        t.packet(|t| make(t, OTHER_DATA)),
        t.packet(|t| make(t, DATA)),
    );
    let sent = t.send(&second)?;
    let nack = t.answer_if_any(sent)?.and_then(Result::err);
    t.app.expect_untouched()?;
    if let Some(nack) = nack.filter(|nack| nack.code == NackCode::ROD_OOO) {
        expect("NACK payload", first.psn(), Psn(nack.payload.get()))?;
    }
    t.exchange(&first)?;
    t.exchange(&second.resent())?;
    Ok(nack.map(|nack| nack.code))
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "rud-passes-gap",
        text: "On RUD a packet runs when it arrives, whatever is missing before it",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            let missing = t.filler();
            t.accepts(|t| t.write(0, DATA))?;
            t.app.expect_region(0, DATA)?;
            t.exchange(&missing).map(drop)
        },
    },
    Rule {
        name: "rud-reassembly",
        text: "On RUD a message is complete when all its bytes are in, not at eom",
        source: BEHAVIOUR,
        script: |t| {
            let data = long_data(t);
            let write = t.write(0, &data).header_data(HEADER_DATA);
            let packets = t.packets(&write);
            t.exchange(&packets[2])?;
            t.exchange(&packets[0])?;
            t.settle()?;
            t.app.expect_no_completion()?;
            t.exchange(&packets[1])?;
            t.app.expect_remote_write(HEADER_DATA)?;
            t.app.expect_region(0, &data)
        },
    },
    Rule {
        name: "rod-writes",
        text: "On ROD an early write waits for the one before it",
        source: BEHAVIOUR,
        script: |t| {
            swap_on_rod(t, |t, data| t.write(0, data))?;
            t.settle()?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "rod-sends",
        text: "On ROD sends match in the order of their PSNs",
        source: BEHAVIOUR,
        script: |t| {
            let (first, second) = (t.post_receive(64)?, t.post_receive(64)?);
            swap_on_rod(t, |t, data| t.untagged(data))?;
            t.app.expect_received(first, OTHER_DATA)?;
            t.app.expect_received(second, DATA).map(drop)
        },
    },
    Rule {
        name: "rod-early-packet",
        text: "An early ROD packet draws NACK ROD_OOO with the expected PSN, or is kept",
        source: BEHAVIOUR,
        script: |t| match swap_on_rod(t, |t, data| t.write(0, data))? {
            Some(code) => disputed(format!("it draws NACK {code:?}; uet-ref-prov keeps it")),
            None => disputed("it draws no NACK, as from uet-ref-prov, which keeps it"),
        },
    },
];
