//! What the device sends as an initiator, when all goes well.

use uet_regmap::descriptor::TxOpcode;
use uet_wire::pds::Destination;
use uet_wire::ses::{Opcode, RequestFlags};

use super::{BEHAVIOUR, DATA, FABRIC, HEADER_DATA, LAYOUTS, Rule, SOFT_UE, TAG, long_data};
use crate::conform::control::Transmit;
use crate::conform::datagram::ECN_BITS;
use crate::conform::packet::{Packet, Request};
use crate::conform::setup::Endpoint;
use crate::conform::tester::{AtomicOp, Buffer, Datatype, Since, Tester};
use crate::conform::verdict::{Step, expect, expect_bytes, expect_that};

const REMOTE_KEY: u64 = 0xA1B2_C3D4_E5F6;
const REMOTE_ADDRESS: u64 = 0x12_3456_7890;

/// Posts an operation on the tester's made-up region, and checks how its first packet names that.
fn post_rma(t: &mut Tester, opcode: TxOpcode, len: usize) -> Step<(Buffer, Request)> {
    let transmit = Transmit {
        match_bits: REMOTE_KEY,
        remote_address: REMOTE_ADDRESS,
        ..t.transmit_of(opcode)
    };
    let (buffer, request) = (t.app.transmit(len, transmit)?, t.next_request()?);
    expect("match_bits", REMOTE_KEY, request.ses.match_bits.get())?;
    expect(
        "buffer_offset",
        REMOTE_ADDRESS,
        request.ses.buffer_offset.get(),
    )?;
    expect(
        "request_length",
        len,
        request.ses.request_length.get() as usize,
    )?;
    Ok((buffer, request))
}

/// `first`, and the other packets of its message of three, each acknowledged.
fn whole_message(t: &mut Tester, first: Request) -> Step<Vec<Request>> {
    t.acknowledge(&first)?;
    let mut packets = vec![first];
    for _ in 0..2 {
        let next = t.next_request()?;
        t.acknowledge(&next)?;
        packets.push(next);
    }
    packets.sort_by_key(|it| it.ses.message_offset());
    Ok(packets)
}

fn expect_opcode(request: &Request, allowed: &[Opcode]) -> Step {
    let opcode = request.ses.start.opcode();
    expect_that(
        "opcode",
        format_args!("one of {allowed:?}"),
        allowed.contains(&opcode),
        opcode,
    )
}

pub(super) const BASE: &[Rule] = &[
    Rule {
        name: "syn",
        text: "A PDC opens with a syn that has data, an spdcid, and CLEAR_PSN at Start_PSN - 1",
        source: BEHAVIOUR,
        script: |t| {
            let header = post_rma(t, TxOpcode::WRITE, 64)?.1.header;
            expect(
                "dpdcid",
                Destination::Syn {
                    start: header.psn(),
                },
                header.destination(),
            )?;
            expect_that(
                "spdcid",
                "any id but 0",
                header.spdcid != 0,
                header.spdcid.get(),
            )?;
            expect("clear_psn_offset", -1, header.clear_psn_offset.get())
        },
    },
    Rule {
        name: "syn-ends",
        text: "Once an ACK has brought the target's id, requests name that and lack syn",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, first) = post_rma(t, TxOpcode::WRITE, 64)?;
            t.acknowledge(&first)?;
            t.app.expect_success(buffer)?;
            let second = post_rma(t, TxOpcode::WRITE, 64)?.1.header;
            expect(
                "dpdcid",
                Destination::Open(t.pdc_of(&first.header)?.id),
                second.destination(),
            )?;
            expect("psn", first.header.psn() + 1, second.psn())
        },
    },
    Rule {
        name: "write",
        text: "A write has its key, offset, job and data, with som, eom and rel",
        source: LAYOUTS,
        script: |t| {
            let (buffer, write) = post_rma(t, TxOpcode::WRITE, 64)?;
            expect_opcode(&write, &[Opcode::WRITE])?;
            expect("job_id", t.device.job, write.ses.start.job_id.get())?;
            let flags = RequestFlags::SOM | RequestFlags::EOM | RequestFlags::RELATIVE;
            expect(
                "flags",
                flags,
                write.ses.start.flags() - RequestFlags::DELIVERY_COMPLETE,
            )?;
            expect_bytes("the payload", &buffer.initial(), &write.payload)
        },
    },
    Rule {
        name: "absolute",
        text: "A request to an absolute address lacks rel",
        source: LAYOUTS,
        script: |t| {
            t.endpoint = Endpoint::Absolute;
            let (_, write) = post_rma(t, TxOpcode::WRITE, 64)?;
            expect("rel", false, write.ses.start.has(RequestFlags::RELATIVE))
        },
    },
    Rule {
        name: "segmentation",
        text: "A message takes consecutive PSNs, and all its packets but the last hold one MTU",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, first) = post_rma(t, TxOpcode::WRITE, long_data(t).len())?;
            let (packets, data) = (whole_message(t, first)?, buffer.initial());
            for ((packet, part), n) in packets.iter().zip(data.chunks(t.mtu())).zip(0..) {
                expect("psn", packets[0].header.psn() + n, packet.header.psn())?;
                expect(
                    "message_offset",
                    n * t.mtu() as u32,
                    packet.ses.message_offset(),
                )?;
                expect(
                    "payload_length",
                    (n > 0).then_some(part.len() as u16),
                    packet.ses.payload_length(),
                )?;
                expect("eom", n == 2, packet.ses.start.has(RequestFlags::EOM))?;
                expect_bytes("the payload", part, &packet.payload)?;
            }
            t.app.expect_success(buffer)
        },
    },
    Rule {
        name: "send",
        text: "A send has its data, and with hd its header data",
        source: LAYOUTS,
        script: |t| {
            let transmit = Transmit {
                data: Some(HEADER_DATA),
                ..t.transmit_of(TxOpcode::SEND)
            };
            let (buffer, send) = (t.app.transmit(64, transmit)?, t.next_request()?);
            expect_opcode(&send, &[Opcode::SEND, Opcode::DEFERRABLE_SEND])?;
            expect("header_data", Some(HEADER_DATA), send.ses.header_data())?;
            expect_bytes("the payload", &buffer.initial(), &send.payload)
        },
    },
    Rule {
        name: "atomic",
        text: "An atomic has the extension, with UET's numbers",
        source: LAYOUTS,
        script: |t| {
            let (buffer, atomic) = post_rma(t, TxOpcode::ATOMIC, 4)?;
            expect_opcode(&atomic, &[Opcode::ATOMIC])?;
            let numbers = atomic.atomic.map(|it| (it.opcode, it.datatype));
            expect(
                "atomic opcode and datatype",
                Some((AtomicOp::Sum as u8, Datatype::U8 as u8)),
                numbers,
            )?;
            expect_bytes("the payload", &buffer.initial(), &atomic.payload)
        },
    },
    Rule {
        name: "datagram",
        text: "A datagram is a DATAGRAM_SEND over UUD, with message id 0",
        source: SOFT_UE,
        script: |t| {
            t.endpoint = Endpoint::Datagram;
            let buffer = t.post(TxOpcode::SEND, 64)?;
            let (header, payload) =
                t.wait(Since::default(), "a UUD request", |packet| match packet {
                    Packet::Uud(header, payload) => Some((header.start, payload.clone())),
                    _ => None,
                })?;
            expect("opcode", Opcode::DATAGRAM_SEND, header.opcode())?;
            expect("message_id", 0, header.message_id.get())?;
            expect_bytes("the payload", &buffer.initial(), &payload)
        },
    },
    Rule {
        name: "ordered",
        text: "An endpoint that asks for order uses ROD",
        source: SOFT_UE,
        script: |t| {
            t.endpoint = Endpoint::Ordered;
            expect(
                "type is ROD",
                true,
                post_rma(t, TxOpcode::WRITE, 64)?.1.header.is_rod(),
            )
        },
    },
    Rule {
        name: "ecn-capable",
        text: "Data is sent ECN-capable",
        source: FABRIC,
        script: |t| {
            let (_, write) = post_rma(t, TxOpcode::WRITE, 64)?;
            let bits = write.datagram.traffic_class & ECN_BITS;
            expect_that("ECN bits", "ECT(0) or ECT(1)", bits != 0, bits)
        },
    },
];

pub(super) const FULL: &[Rule] = &[
    Rule {
        name: "tagged",
        text: "A tagged send has its tag in match_bits",
        source: LAYOUTS,
        script: |t| {
            let transmit = Transmit {
                match_bits: TAG,
                ..t.transmit_of(TxOpcode::TAGGED_SEND)
            };
            t.app.transmit(64, transmit)?;
            let send = t.next_request()?;
            expect_opcode(&send, &[Opcode::TAGGED_SEND, Opcode::DEFERRABLE_TSEND])?;
            expect("match_bits", TAG, send.ses.match_bits.get())
        },
    },
    Rule {
        name: "read",
        text: "A read has a request with no payload for each MTU, and takes data in the return \
               direction",
        source: BEHAVIOUR,
        script: |t| {
            let data = long_data(t);
            let (buffer, first) = post_rma(t, TxOpcode::READ, data.len())?;
            let packets = whole_message(t, first)?;
            for packet in &packets {
                expect_opcode(packet, &[Opcode::READ])?;
                expect(
                    "message_id",
                    packets[0].ses.start.message_id(),
                    packet.ses.start.message_id(),
                )?;
                expect("payload bytes", 0, packet.payload.len())?;
                t.return_data(packet, &data)?;
            }
            t.app.expect_success(buffer)?;
            t.app.expect_buffer(buffer, &data)
        },
    },
    Rule {
        name: "read-data-in-ack",
        text: "A short read takes its data from the ACK",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, read) = post_rma(t, TxOpcode::READ, 8)?;
            t.respond_with_data(&read, &DATA[..8])?;
            t.app.expect_success(buffer)?;
            t.app.expect_buffer(buffer, &DATA[..8])
        },
    },
    Rule {
        name: "fetch",
        text: "A fetching atomic takes the old value from the ACK",
        source: BEHAVIOUR,
        script: |t| {
            let (buffer, fetch) = post_rma(t, TxOpcode::FETCH_ATOMIC, 1)?;
            expect_opcode(&fetch, &[Opcode::FETCHING_ATOMIC])?;
            t.respond_with_data(&fetch, &[0xFE])?;
            t.app.expect_success(buffer)?;
            t.app.expect_buffer(buffer, &[0xFE])
        },
    },
];
