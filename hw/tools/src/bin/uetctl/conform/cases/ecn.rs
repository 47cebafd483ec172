//! Congestion marks.

use uet_wire::pds::{Flags, NackCode};

use super::{BEHAVIOUR, FABRIC, LAYOUTS, Rule};
use crate::conform::datagram::Datagram;
use crate::conform::packet::Ack;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect};

fn marked_exchange(t: &mut Tester) -> Step<Ack> {
    let packet = t.filler();
    let sent = t.send_as(&packet, Datagram::mark)?;
    t.ack(sent)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "echoed",
        text: "The ACK of a packet that arrives marked has m",
        source: FABRIC,
        script: |t| {
            t.open()?;
            expect("m", true, marked_exchange(t)?.has(Flags::MARKED))
        },
    },
    Rule {
        name: "only-that-packet",
        text: "The ACKs of unmarked packets lack m, before a mark and after it",
        source: FABRIC,
        script: |t| {
            expect("m", false, t.open()?.has(Flags::MARKED))?;
            marked_exchange(t)?;
            expect("m", false, t.open()?.has(Flags::MARKED))
        },
    },
    Rule {
        name: "forces-ack",
        text: "A marked packet is acknowledged even if it does not ask",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            let packet = t.filler().flags(|flags| flags - Flags::ACK_REQUEST);
            let sent = t.send_as(&packet, Datagram::mark)?;
            expect("m", true, t.ack(sent)?.has(Flags::MARKED))
        },
    },
    Rule {
        name: "echoed-in-nack",
        text: "The NACK for a packet that arrives marked has m",
        source: LAYOUTS,
        script: |t| {
            t.open()?;
            let mut stray = t.filler();
            stray.header.dpdcid ^= 0x4000;
            let sent = t.send_as(&stray, Datagram::mark)?;
            let nack = t.nack(sent, NackCode::INV_DPDCID)?;
            expect("m", true, nack.prologue.has(Flags::MARKED))
        },
    },
];
