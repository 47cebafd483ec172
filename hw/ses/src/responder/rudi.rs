//! RUDI at the target. Each packet is checked, run and answered by itself, and then forgotten.

use std::ops::Range;

use uet_pds::{Arrival, Entropy, PacketSink, Path, Trim};
use uet_wire::Psn;
use uet_wire::pds::{Flags, Nack, NackCode, NextHeader, PacketType, Prologue, Rudi};
use uet_wire::ses::{Opcode, RequestFlags, ReturnCode};
use zerocopy::IntoBytes;

use super::access::Grant;
use super::request::Request;
use crate::dispatch::EventContext;
use crate::{Fault, HostAccess, MIN_PAYLOAD};

/// With this many bytes of replies waiting, requests are dropped as the network might have done.
const MAX_BYTES: usize = 1 << 20;

/// Replies that wait for the next transmit.
#[derive(Default)]
pub(crate) struct RudiReplies {
    bytes: Vec<u8>,
    packets: Vec<(Path, Entropy, Range<usize>)>,
}

/// Checks the whole message, so that a refused one changes no byte.
fn check(
    cx: &mut EventContext<'_, impl HostAccess>,
    request: &Request<'_>,
) -> Result<Grant, ReturnCode> {
    match request.opcode() {
        _ if request.is_void() => Err(ReturnCode::INITIATOR_ERROR),
        _ if request.header.has(RequestFlags::HEADER_DATA) => Err(ReturnCode::UNSUPPORTED_OP),
        Opcode::READ
            if request.span
                > (cx.host.payload_size(request.path).unwrap_or(MIN_PAYLOAD)).into() =>
        {
            Err(ReturnCode::UNSUPPORTED_SIZE)
        }
        Opcode::READ | Opcode::WRITE => Grant::check_repeatable(cx.objects, request),
        _ => Err(ReturnCode::UNSUPPORTED_OP),
    }
}

impl RudiReplies {
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes.len() < MAX_BYTES
    }

    /// Runs one packet and queues its response. An error is the refusal that was queued.
    pub fn serve(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        rudi: &Rudi,
        arrival: &Arrival,
        request: &Request<'_>,
    ) -> Result<(), ReturnCode> {
        let (start, mut flags) = (self.bytes.len(), rudi.prologue.flags() & Flags::RETX);
        flags.set(Flags::MARKED, arrival.marked);
        let header = |next_header| Rudi {
            prologue: Prologue::new(PacketType::RUDI_RESP, next_header, flags),
            packet_id: rudi.packet_id,
            ..Rudi::default()
        };
        let late_copies = cx.objects.late.copies.count();
        let result = check(cx, request).and_then(|grant| {
            let accessed = if request.opcode() == Opcode::READ {
                let (id, part) = (
                    Psn(rudi.packet_id.get()),
                    (request.offset, request.span as u16),
                );
                let data =
                    (request.addressee()).data_header(id, ReturnCode::OK, part, grant.length);
                self.put(&header(data.next_header()));
                self.bytes.extend_from_slice(data.bytes());
                self.read(cx, &grant, request)
            } else {
                self.put(&header(NextHeader::RESPONSE));
                self.write(cx, &grant, request)
            };
            accessed.map_err(|Fault| ReturnCode::AT_INVALID)
        });
        // With no answer, the initiator moves the transfer to a PDC, which can wait.
        if cx.objects.late.copies.count() != late_copies {
            self.bytes.truncate(start);
            return Ok(());
        }
        if let Err(code) = result {
            self.bytes.truncate(start);
            self.put(&header(NextHeader::RESPONSE));
            self.put(&request.addressee().refusal(code));
        }
        self.queue(arrival, start);
        result
    }

    /// The bytes from `start` on answer that packet.
    fn queue(&mut self, arrival: &Arrival, start: usize) {
        let route = arrival.reply_route(Entropy::HOME);
        (self.packets).push((arrival.path(), route, start..self.bytes.len()));
    }

    fn put(&mut self, header: &(impl IntoBytes + zerocopy::Immutable)) {
        self.bytes.extend_from_slice(header.as_bytes());
    }

    fn write(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        grant: &Grant,
        request: &Request<'_>,
    ) -> Result<(), Fault> {
        self.put(&request.addressee().success(grant.length));
        let (region, offset) = grant.place_of(cx.objects, request);
        (region.memory).write_region(cx.host, region.context, offset, request.payload)
    }

    /// The data is copied now, since the region may close before the response leaves.
    fn read(
        &mut self,
        cx: &mut EventContext<'_, impl HostAccess>,
        grant: &Grant,
        request: &Request<'_>,
    ) -> Result<(), Fault> {
        let data = self.bytes.len();
        self.bytes.resize(data + request.span as usize, 0);
        let (region, offset) = grant.place_of(cx.objects, request);
        (region.memory).read(cx.host, region.context, offset, &mut self.bytes[data..])
    }

    /// Asks for a trimmed request again.
    pub fn nack(&mut self, arrival: &Arrival, rudi: &Rudi, trim: Trim) {
        let (start, echo) = (self.bytes.len(), rudi.prologue.flags() & Flags::RETX);
        self.put(&Nack {
            prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, echo | Flags::RUDI),
            code: NackCode::from(trim),
            psn: rudi.packet_id,
            ..Nack::default()
        });
        self.queue(arrival, start);
    }

    pub fn send(&mut self, sink: &mut impl PacketSink) {
        for (path, route, range) in self.packets.drain(..) {
            sink.send(&path, route, &[&self.bytes[range]]);
        }
        self.bytes.clear();
    }
}
