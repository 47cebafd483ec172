//! NACKs for packets that do not fit their PDC.

use uet_wire::PdcId;
use uet_wire::pds::{ControlType, Flags, NackCode};

use super::{BOTH_PROVIDERS, DATA, LAYOUTS, Rule};
use crate::conform::pdc::Outgoing;
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect};

/// The next packet, a write, draws this NACK and does not run.
fn turned_back(t: &mut Tester, code: NackCode, spoil: fn(&mut Outgoing)) -> Step<u16> {
    let mut packet = t.packet(|t| t.write(0, DATA));
    t.pdc.next = packet.psn();
    spoil(&mut packet);
    let nack = t.exchange_nack(&packet, code)?;
    t.app.expect_untouched().map(|()| nack.spdcid.get())
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "unknown-pdc",
        text: "A dpdcid that names no PDC draws INV_DPDCID, with spdcid 0",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.open()?;
            let source = turned_back(t, NackCode::INV_DPDCID, |it| it.header.dpdcid ^= 0x4000)?;
            expect("spdcid", 0, source)
        },
    },
    Rule {
        name: "wrong-spdcid",
        text: "An spdcid that is not the PDC's draws PDC_HDR_MISMATCH, with spdcid 0",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.open()?;
            let source = turned_back(t, NackCode::PDC_HDR_MISMATCH, |it| {
                it.header.spdcid = (it.header.spdcid.get() % u16::MAX + 1).into()
            })?;
            expect("spdcid", 0, source)
        },
    },
    Rule {
        name: "wrong-mode-in-syn",
        text: "A ROD syn for a RUD PDC draws PDC_MODE_MISMATCH",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.open()?;
            (t.pdc.is_rod, t.pdc.peer) = (true, None);
            turned_back(t, NackCode::PDC_MODE_MISMATCH, |_| {}).map(drop)
        },
    },
    Rule {
        name: "wrong-mode",
        text: "A ROD request on an open RUD PDC draws PDC_MODE_MISMATCH",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.open()?;
            t.pdc.is_rod = true;
            turned_back(t, NackCode::PDC_MODE_MISMATCH, |_| {}).map(drop)
        },
    },
    Rule {
        name: "not-received",
        text: "An ACK request for a packet that never came draws PKT_NOT_RCVD",
        source: BOTH_PROVIDERS,
        script: |t| {
            t.open()?;
            let request = t.pdc.control(ControlType::ACK_REQUEST, t.pdc.next, 0);
            let nack = t.exchange_nack(&request, NackCode::PKT_NOT_RCVD)?;
            expect("spdcid", t.pdc.peer, Some(PdcId(nack.spdcid.get())))
        },
    },
    Rule {
        name: "retx-echoed",
        text: "A NACK has retx if its request had",
        source: LAYOUTS,
        script: |t| {
            t.open()?;
            let mut stray = t.filler();
            stray.header.dpdcid ^= 0x4000;
            for (packet, expected) in [(&stray, false), (&stray.resent(), true)] {
                let nack = t.exchange_nack(packet, NackCode::INV_DPDCID)?;
                expect("retx", expected, nack.prologue.has(Flags::RETX))?;
            }
            Ok(())
        },
    },
];
