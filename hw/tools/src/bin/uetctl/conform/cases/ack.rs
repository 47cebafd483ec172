//! ACKs, SACK, probes, and the clearing of guaranteed responses.

use uet_wire::Psn;
use uet_wire::pds::{ControlType, Flags};

use super::{BEHAVIOUR, DATA, FABRIC, LAYOUTS, NSCC, Rule, expect_increments, pattern};
use crate::conform::packet::{Ack, Packet};
use crate::conform::pdc::{Outgoing, nominal_size};
use crate::conform::setup::key;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, expect_that, skipped};

/// Opens the PDC, and leaves a gap of one packet, which it returns.
fn open_with_gap(t: &mut Tester) -> Step<Outgoing> {
    t.open()?;
    Ok(t.filler())
}

/// Draws a guaranteed response on a new PDC.
fn refused_write(t: &mut Tester) -> Step<Ack> {
    t.deliver(|t| t.write(0, DATA).match_bits(key::UNKNOWN))
}

fn probe(t: &mut Tester, opaque: u16, sack_base: Psn) -> Step<Ack> {
    let mut packet = t.pdc.control(ControlType::PROBE, Psn(0), sack_base.0);
    packet.header.clear_psn_offset = (opaque as i16).into();
    let (since, id) = (t.send(&packet)?.since, t.pdc.id.0);
    t.wait(since, "an ACK with p set", |packet| match packet {
        Packet::Ack(ack) if ack.has(Flags::PROBE) && ack.header.dpdcid == id => Some(ack.clone()),
        _ => None,
    })
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "cumulative",
        text: "CACK is the last PSN up to which every packet has arrived, that one included",
        source: LAYOUTS,
        script: |t| {
            for count in 0..3 {
                expect("cack_psn", t.pdc.start + count, t.open()?.cack())?;
            }
            Ok(())
        },
    },
    Rule {
        name: "stops-at-gap",
        text: "CACK stays below a gap, and ack_psn_offset names the packet that is answered",
        source: LAYOUTS,
        script: |t| {
            let missing = open_with_gap(t)?;
            let ack = t.open()?;
            expect("cack_psn", missing.psn().previous(), ack.cack())?;
            expect("ack_psn_offset", 2, ack.header.ack_psn_offset.get())
        },
    },
    Rule {
        name: "gap-fills",
        text: "The packet that fills a gap moves CACK past those behind it",
        source: BEHAVIOUR,
        script: |t| {
            let missing = open_with_gap(t)?;
            t.open()?;
            t.open()?;
            expect("cack_psn", missing.psn() + 2, t.exchange(&missing)?.cack())
        },
    },
    Rule {
        name: "sack",
        text: "Bit i of the bitmap, from the least significant, is the PSN at the SACK base plus \
               i",
        source: LAYOUTS,
        script: |t| {
            let missing = open_with_gap(t)?.psn();
            t.open()?;
            t.pdc.next += 3;
            let sacked = t.open()?.sacked()?;
            // A clear bit says nothing, so only the packet that is answered must have its own.
            let (earlier, last) = (missing + 1, missing + 5);
            let holds = sacked == [earlier, last] || sacked == [last];
            expect_that(
                "sack_bitmap",
                format_args!("{:?}", [earlier, last]),
                holds,
                sacked,
            )
        },
    },
    Rule {
        name: "without-ar",
        text: "Packets that ask for no ACK are covered by the next one that does",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            for _ in 0..3 {
                let quiet = t.packet(Tester::increment);
                t.send(&quiet.flags(|flags| flags - Flags::ACK_REQUEST))?;
            }
            t.settle()?;
            expect("cack_psn", t.pdc.next, t.open()?.cack())?;
            expect_increments(t, 3)
        },
    },
    Rule {
        name: "retx-echoed",
        text: "An ACK has retx if its request had",
        source: LAYOUTS,
        script: |t| {
            expect("retx", false, t.open()?.has(Flags::RETX))?;
            let resent = t.filler().resent();
            expect("retx", true, t.exchange(&resent)?.has(Flags::RETX))
        },
    },
    Rule {
        name: "received-bytes",
        text: "rcvd_bytes totals the UDP length plus 40 of each new packet, in units of 256 bytes",
        source: NSCC,
        script: |t| {
            let (data, mut total) = (pattern(1000), 0);
            for _ in 0..5 {
                let packet = t.packet(|t| t.write(0, &data));
                total += nominal_size(packet.bytes().len() + 4 * usize::from(t.device.has_crc));
                let reported = t.exchange(&packet)?.nscc()?.rcvd_bytes.get();
                expect("rcvd_bytes", total.div_ceil(256), reported as usize)?;
            }
            Ok(())
        },
    },
    Rule {
        name: "out-of-order-count",
        text: "ooo_count is the number of packets beyond the first gap, or 0xFFFF",
        source: FABRIC,
        script: |t| {
            open_with_gap(t)?;
            t.open()?;
            match t.open()?.nscc()?.ooo_count.get() {
                u16::MAX => Err(skipped("the device does not compute ooo_count")),
                count => expect("ooo_count", 2, count),
            }
        },
    },
    Rule {
        name: "request",
        text: "An ACK request draws the ACK of that PSN again",
        source: LAYOUTS,
        script: |t| {
            let psn = t.open()?.cack();
            let ack = t.exchange(&t.pdc.control(ControlType::ACK_REQUEST, psn, 0))?;
            expect("ACK_PSN", Some(psn), ack.header.ack_psn())
        },
    },
    Rule {
        name: "probe",
        text: "A probe draws an ACK with p set, its opaque value, and req 0",
        source: LAYOUTS,
        script: |t| {
            refused_write(t)?;
            let ack = probe(t, 0x9876, t.pdc.start)?;
            expect("probe_opaque", Some(0x9876), ack.header.probe_opaque())?;
            let requests = Flags::PLEASE_CLEAR | Flags::PLEASE_CLOSE;
            expect("req", 0, (ack.header.prologue.flags() & requests).bits())
        },
    },
    Rule {
        name: "probe-sack-base",
        text: "A probe's payload is the SACK base that it wants",
        source: LAYOUTS,
        script: |t| {
            let early = open_with_gap(t)?.psn() + 1;
            t.open()?;
            t.pdc.next += 100;
            t.open()?;
            expect("sack_bitmap", vec![early], probe(t, 1, early)?.sacked()?)
        },
    },
    Rule {
        name: "guaranteed",
        text: "A guaranteed response asks for a clear, and holds CACK below its PSN",
        source: BEHAVIOUR,
        script: |t| {
            let ack = refused_write(t)?;
            expect("req is clear", true, ack.has(Flags::PLEASE_CLEAR))?;
            expect("cack_psn", t.pdc.start.previous(), ack.cack())?;
            expect("cack_psn", t.pdc.start.previous(), t.open()?.cack())
        },
    },
    Rule {
        name: "cleared-by-request",
        text: "CLEAR_PSN in a request frees a guaranteed response, and CACK moves on",
        source: BEHAVIOUR,
        script: |t| {
            refused_write(t)?;
            t.pdc.clear = t.pdc.start;
            t.open()?;
            expect("cack_psn", t.pdc.next, t.open()?.cack())
        },
    },
    Rule {
        name: "cleared-by-command",
        text: "A clear command frees a guaranteed response too",
        source: BEHAVIOUR,
        script: |t| {
            refused_write(t)?;
            t.send(
                &t.pdc
                    .control(ControlType::CLEAR_COMMAND, Psn(0), t.pdc.start.0),
            )?;
            t.settle()?;
            expect("cack_psn", t.pdc.next, t.open()?.cack())
        },
    },
];
