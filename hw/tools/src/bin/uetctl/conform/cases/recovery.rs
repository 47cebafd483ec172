//! What the device does as an initiator about loss, NACKs, refusals and a full window.

use uet_regmap::descriptor::TxOpcode;
use uet_regmap::status::Status;
use uet_wire::Psn;
use uet_wire::pds::{ControlType, Flags, MPR_UNIT, NackCode, Prologue};
use uet_wire::ses::ReturnCode;
use zerocopy::IntoBytes;

use super::{BEHAVIOUR, BOTH_PROVIDERS, Rule, SOFT_UE};
use crate::conform::packet::{Packet, Request};
use crate::conform::tester::{Buffer, Since, Tester};
use crate::conform::verdict::{Step, expect, expect_bytes, expect_that, mismatch};

fn start_write(t: &mut Tester) -> Step<(Buffer, Request)> {
    Ok((t.post(TxOpcode::WRITE, 64)?, t.next_request()?))
}

/// As [`start_write`], on a PDC that is open.
fn second_write(t: &mut Tester) -> Step<(Buffer, Request)> {
    let (buffer, first) = start_write(t)?;
    t.acknowledge(&first)?;
    t.app.expect_success(buffer)?;
    start_write(t)
}

/// The write comes again with its PSN, its data and retx, and ends once that is acknowledged.
fn expect_resend(t: &mut Tester, since: Since, (buffer, first): (Buffer, Request)) -> Step {
    let Packet::Request(again) = t.resend_of(since, &first.header)? else {
        return Err(mismatch("next_hdr", "a request", "a response"));
    };
    expect("retx", true, again.header.prologue.has(Flags::RETX))?;
    expect_bytes("the payload", &first.payload, &again.payload)?;
    t.acknowledge(&again)?;
    t.app.expect_success(buffer)
}

fn resent_on_nack(t: &mut Tester, write: (Buffer, Request), code: NackCode) -> Step {
    let since = t.turn_back(&write.1.header, code)?;
    expect_resend(t, since, write)
}

/// An ACK that has been spoilt completes nothing.
fn ignores_ack(t: &mut Tester, spoil: fn(&mut uet_wire::pds::Ack)) -> Step {
    let (_, write) = second_write(t)?;
    // The tester's own end must not count the write, or its answer to a probe would.
    let mut pdc = t.pdc_of(&write.header)?.clone();
    pdc.accept(write.header.psn(), write.datagram.payload.len());
    let bytes = pdc.plain_ack(&write.header, Flags::empty());
    let (&(mut header), rest) = uet_wire::split(&bytes)?;
    spoil(&mut header);
    t.send_bytes(&[header.as_bytes(), rest].concat(), |_| {})?;
    t.settle()?;
    t.app.expect_no_success()
}

/// Asks the device to close an idle PDC. Returns its last request and its close command.
fn closed_on_request(t: &mut Tester) -> Step<(Request, uet_wire::pds::Request)> {
    let (_, write) = start_write(t)?;
    let ack = t.ack_for(&write, Flags::PLEASE_CLOSE)?;
    let since = t.send_bytes(&ack, |_| {})?;
    Ok((
        write,
        t.control_packet(since, ControlType::CLOSE_COMMAND)?.request,
    ))
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "waits-for-ack",
        text: "An operation does not succeed until its packets are acknowledged",
        source: BEHAVIOUR,
        script: |t| {
            start_write(t)?;
            t.settle()?;
            t.app.expect_no_success()
        },
    },
    Rule {
        name: "lost-syn",
        text: "A syn that draws no answer is sent again, with retx",
        source: BEHAVIOUR,
        script: |t| {
            let write = start_write(t)?;
            expect("retx", false, write.1.header.prologue.has(Flags::RETX))?;
            let since = t.now()?;
            expect_resend(t, since, write)
        },
    },
    Rule {
        name: "lost-packet",
        text: "A packet that is lost on an open PDC is sent again",
        source: BEHAVIOUR,
        script: |t| {
            let write = second_write(t)?;
            let since = t.now()?;
            expect_resend(t, since, write)
        },
    },
    Rule {
        name: "trimmed",
        text: "NACK TRIMMED draws a resend with the same PSN",
        source: BOTH_PROVIDERS,
        script: |t| {
            let write = second_write(t)?;
            resent_on_nack(t, write, NackCode::TRIMMED)
        },
    },
    Rule {
        name: "no-resource",
        text: "NACK NO_RESOURCE draws a resend, after a wait",
        source: BOTH_PROVIDERS,
        script: |t| {
            let write = second_write(t)?;
            resent_on_nack(t, write, NackCode::NO_RESOURCE)
        },
    },
    Rule {
        name: "no-pdc",
        text: "NACK NO_PDC_AVAIL draws the syn again",
        source: BOTH_PROVIDERS,
        script: |t| {
            let write = start_write(t)?;
            resent_on_nack(t, write, NackCode::NO_PDC_AVAIL)
        },
    },
    Rule {
        name: "fatal-nack",
        text: "NACK CLOSING_IN_ERR fails the operation, with no retry",
        source: BOTH_PROVIDERS,
        script: |t| {
            let (buffer, write) = second_write(t)?;
            t.turn_back(&write.header, NackCode::CLOSING_IN_ERR)?;
            let status = Status(t.app.completion(buffer)?.status);
            expect_that(
                "completion status",
                "an error",
                status != Status::OK,
                status,
            )
        },
    },
    Rule {
        name: "refusal",
        text: "An error response fails the operation, with its return code",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, write) = start_write(t)?;
            t.refuse(&write, ReturnCode::BAD_MKEY)?;
            let completion = t.app.expect_status(buffer, Status::REFUSED)?;
            expect(
                "return_code",
                ReturnCode::BAD_MKEY,
                ReturnCode(completion.return_code),
            )
        },
    },
    Rule {
        name: "clears",
        text: "An idle initiator clears a guaranteed response with a clear command",
        source: BEHAVIOUR,
        script: |t| {
            let (_, write) = start_write(t)?;
            let since = t.refuse(&write, ReturnCode::BAD_MKEY)?;
            let command = t.control_packet(since, ControlType::CLEAR_COMMAND)?;
            expect("CLEAR_PSN", write.header.psn(), Psn(command.payload.get()))
        },
    },
    Rule {
        name: "no-match",
        text: "A send that draws NO_MATCH is sent again whole, with a new PSN",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, first) = (t.post(TxOpcode::SEND, 64)?, t.next_request()?);
            t.refuse(&first, ReturnCode::NO_MATCH)?;
            let again = t.next_request()?;
            expect_bytes("the payload", &first.payload, &again.payload)?;
            t.acknowledge(&again)?;
            t.app.expect_success(buffer)
        },
    },
    Rule {
        name: "ack-of-other-pdc",
        text: "An ACK whose spdcid is not the PDC's is ignored",
        source: BEHAVIOUR,
        script: |t| ignores_ack(t, |ack| ack.spdcid ^= 0x4000),
    },
    Rule {
        name: "ack-of-unsent",
        text: "An ACK that names a PSN never sent is ignored",
        source: BEHAVIOUR,
        script: |t| ignores_ack(t, |ack| ack.cack_psn = (ack.cack_psn() + 5).0.into()),
    },
    Rule {
        name: "window",
        text: "An initiator sends no new PSN above CACK + 128 mpr",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, first) = start_write(t)?;
            t.pdc_of(&first.header)?.mpr = 1;
            t.acknowledge(&first)?;
            t.app.expect_success(buffer)?;
            // A loss would hold CACK too, but would close the congestion window first.
            t.pdc_of(&first.header)?.highest_cack = Some(first.header.psn());
            for _ in 0..MPR_UNIT {
                let (_, write) = start_write(t)?;
                t.acknowledge(&write)?;
            }
            t.post(TxOpcode::WRITE, 64)?;
            t.settle()?;
            let own = t
                .requests()
                .filter(|it| it.header.spdcid == first.header.spdcid);
            let reach = own.map(|it| it.header.psn() - first.header.psn()).max();
            expect("highest psn - CACK", Some(MPR_UNIT as i32), reach)
        },
    },
    Rule {
        name: "closes",
        text: "An ACK that asks for a close draws a close command, with the next PSN",
        source: BEHAVIOUR,
        script: |t| {
            let (write, command) = closed_on_request(t)?;
            expect("psn", write.header.psn() + 1, command.psn())
        },
    },
    Rule {
        name: "control-retx",
        text: "retx marks a resend, so the first copy of a control packet lacks it",
        source: SOFT_UE,
        script: |t| {
            let (_, command) = closed_on_request(t)?;
            expect("retx", false, command.prologue.has(Flags::RETX))
        },
    },
    Rule {
        name: "control-syn",
        text: "Of control packets only NOOP and negotiation may have syn",
        source: SOFT_UE,
        script: |t| {
            let (_, write) = start_write(t)?;
            for _ in 0..3 {
                let since = t.now()?;
                t.resend_of(since, &write.header)?;
            }
            t.settle()?;
            let early = t.seen(Since::default(), |packet| match packet {
                Packet::Control(it) if it.request.spdcid == write.header.spdcid => {
                    Some(it.request.prologue)
                        .filter(|it| it.has(Flags::SYN))
                        .map(Prologue::control_type)
                        .filter(|kind| {
                            ![ControlType::NOOP, ControlType::NEGOTIATION].contains(kind)
                        })
                }
                _ => None,
            });
            expect("ctl_type of a packet with syn", None, early)
        },
    },
];
