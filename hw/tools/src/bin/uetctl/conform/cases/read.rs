//! RMA reads, and the return direction of a PDC.

use uet_wire::pds::{Flags, NackCode, NextHeader};
use uet_wire::ses::ResponseOpcode;

use super::{BEHAVIOUR, LAYOUTS, Rule, long_data, region_bytes};
use crate::conform::packet::{Packet, Response};
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, expect, expect_bytes, mismatch, skipped};

/// Asks for more than an ACK holds, and returns the packet that has the data, unacknowledged.
fn read_in_return_direction(t: &mut Tester) -> Step<(uet_wire::pds::Request, Response)> {
    let ack = t.accepts(|t| t.read(0, t.mtu()))?;
    if ack.opcode() == ResponseOpcode::WITH_DATA {
        return Err(skipped("the device returns a whole MTU in an ACK"));
    }
    t.next_read_data()
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "short-in-ack",
        text: "Up to Max_ACK_Data_Size, 16 bytes by default, read data returns in the ACK",
        source: BEHAVIOUR,
        script: |t| {
            let ack = t.accepts(|t| t.read(40, 16))?;
            expect("response opcode", ResponseOpcode::WITH_DATA, ack.opcode())?;
            expect_bytes("the data", &region_bytes(40, 16), &ack.response()?.data)
        },
    },
    Rule {
        name: "response",
        text: "A response with data names the read's message id and job, and its own length",
        source: LAYOUTS,
        script: |t| {
            let read = t.read(40, 100);
            let ack = t.accepts(|_| read.clone())?;
            let response = t.read_responses(ack, 100)?.remove(0);
            expect("next_hdr", NextHeader::RESPONSE_DATA, response.form)?;
            expect("read_request_message_id", read.id(), response.message_id)?;
            expect("job_id", t.device.job, response.job)?;
            expect("payload_length", 100, response.payload_length)?;
            expect_bytes("the data", &region_bytes(40, 100), &response.data)
        },
    },
    Rule {
        name: "several-packets",
        text: "A read has a request for each MTU, and each part returns with its message_offset",
        source: BEHAVIOUR,
        script: |t| {
            let (mtu, length) = (t.mtu(), long_data(t).len());
            let ack = t.accepts(|t| t.read(77, length))?;
            let parts = t.read_responses(ack, length)?;
            let offsets: Vec<_> = parts.iter().map(|part| part.message_offset).collect();
            expect("message_offset", vec![0, mtu, 2 * mtu], offsets)?;
            let data: Vec<_> = parts.into_iter().flat_map(|part| part.data).collect();
            expect_bytes("the data", &region_bytes(77, length), &data)
        },
    },
    Rule {
        name: "return-direction",
        text: "Longer data returns on the same PDC, whose other direction begins at Start_PSN",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            let (header, _) = read_in_return_direction(t)?;
            expect("psn", t.pdc.start, header.psn())?;
            expect("syn", false, header.prologue.has(Flags::SYN))?;
            expect("spdcid", t.pdc.peer, Some(header.source()))
        },
    },
    Rule {
        name: "data-resent",
        text: "Read data that draws a NACK is sent again",
        source: BEHAVIOUR,
        script: |t| {
            let (header, first) = read_in_return_direction(t)?;
            let since = t.turn_back(&header, NackCode::TRIMMED)?;
            match t.resend_of(since, &header)? {
                Packet::ReadData(_, again) => expect_bytes("the data", &first.data, &again.data),
                _ => Err(mismatch("next_hdr", "a response with data", "a request")),
            }
        },
    },
];
