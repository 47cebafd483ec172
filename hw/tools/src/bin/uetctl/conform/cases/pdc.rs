//! Opening and closing PDCs.

use uet_wire::Psn;
use uet_wire::pds::{ControlType, PacketType, Prologue};

use super::{BEHAVIOUR, DATA, LAYOUTS, Rule, expect_increments};
use crate::conform::pdc::Outgoing;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, expect_that};

/// Opens the PDC and closes it. Returns the close command.
fn close(t: &mut Tester) -> Step<Outgoing> {
    t.open()?;
    let command = t.pdc.command(ControlType::CLOSE_COMMAND);
    t.exchange(&command).map(|_| command)
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "syn-opens",
        text: "A syn packet opens a PDC and carries data. Its ACK brings the target's id",
        source: BEHAVIOUR,
        script: |t| {
            let ack = t.accepts(|t| t.write(0, DATA))?;
            let id = ack.header.spdcid.get();
            expect_that("spdcid", "any id but 0", id != 0, id)?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "found-by-id",
        text: "A request without syn finds its PDC by dpdcid",
        source: BEHAVIOUR,
        script: |t| {
            let first = t.open()?;
            let second = t.accepts(|t| t.write(0, DATA))?;
            expect(
                "spdcid",
                first.header.spdcid.get(),
                second.header.spdcid.get(),
            )?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "any-syn-opens",
        text: "Whichever syn arrives first opens the PDC, at psn - psn_offset",
        source: BEHAVIOUR,
        script: |t| {
            let (first, second) = (t.filler(), t.filler());
            expect(
                "cack_psn",
                t.pdc.start.previous(),
                t.exchange(&second)?.cack(),
            )?;
            expect("cack_psn", second.psn(), t.exchange(&first)?.cack())
        },
    },
    Rule {
        name: "syns-share-it",
        text: "Later syn packets with the same spdcid belong to the same PDC",
        source: BEHAVIOUR,
        script: |t| {
            let (first, second) = (t.filler(), t.filler());
            let id = t.exchange(&first)?.header.spdcid.get();
            expect("spdcid", id, t.exchange(&second)?.header.spdcid.get())
        },
    },
    Rule {
        name: "noop-opens",
        text: "A NOOP control packet takes a PSN, and may open a PDC",
        source: LAYOUTS,
        script: |t| {
            let noop = t.pdc.command(ControlType::NOOP);
            expect("cack_psn", noop.psn(), t.exchange(&noop)?.cack())?;
            expect("cack_psn", noop.psn() + 1, t.open()?.cack())
        },
    },
    Rule {
        name: "rod-opens",
        text: "A ROD PDC opens as a RUD one does",
        source: BEHAVIOUR,
        script: |t| {
            t.pdc.is_rod = true;
            t.accepts(|t| t.write(0, DATA))?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "two-at-once",
        text: "Two PDCs of one initiator have their own ids and PSNs",
        source: BEHAVIOUR,
        script: |t| {
            let id = t.open()?.header.spdcid.get();
            let mut first = t.new_pdc();
            let other = t.open()?.header.spdcid.get();
            expect_that("spdcid", "another id", other != id, other)?;
            let packet = first.request(t.write(0, DATA));
            expect("cack_psn", packet.psn(), t.exchange(&packet)?.cack())
        },
    },
    Rule {
        name: "psn-wraps",
        text: "PSNs wrap around at 2^32",
        source: BEHAVIOUR,
        script: |t| {
            let start = Psn(u32::MAX - 1);
            (t.pdc.start, t.pdc.next, t.pdc.clear) = (start, start, start.previous());
            for count in 0..4 {
                expect(
                    "cack_psn",
                    start + count,
                    t.accepts(Tester::increment)?.cack(),
                )?;
            }
            expect_increments(t, 4)
        },
    },
    Rule {
        name: "close",
        text: "A close command is acknowledged and frees the PDC, so a later request is turned \
               back",
        source: BEHAVIOUR,
        script: |t| {
            close(t)?;
            let late = t.packet(|t| t.write(0, DATA));
            let sent = t.send(&late)?;
            let is_nack = t.answer(sent)?.is_err();
            expect("the answer is a NACK", true, is_nack)?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "close-repeated",
        text: "A repeated close command draws a NACK",
        source: BEHAVIOUR,
        script: |t| {
            let command = close(t)?;
            let sent = t.send(&command.resent())?;
            expect("the answer is a NACK", true, t.answer(sent)?.is_err())
        },
    },
    Rule {
        name: "unknown-type",
        text: "A packet of an unknown PDS type is dropped with no answer",
        source: LAYOUTS,
        script: |t| {
            let mut packet = t.packet(|t| t.write(0, DATA));
            let old = packet.header.prologue;
            packet.header.prologue =
                Prologue::new(PacketType(0x1E), old.next_header(), old.flags());
            let sent = t.send(&packet)?;
            t.expect_silence(sent)?;
            t.app.expect_untouched()
        },
    },
    Rule {
        name: "unknown-control",
        text: "A control packet of an unknown type is dropped with no answer",
        source: LAYOUTS,
        script: |t| {
            t.open()?;
            let sent = t.send(&t.pdc.control(ControlType(0xE), t.pdc.next, 0))?;
            t.expect_silence(sent)
        },
    },
];
