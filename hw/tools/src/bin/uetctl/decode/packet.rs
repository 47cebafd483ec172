//! The fields of one packet's PDS and SES headers.

use std::fmt::Debug;

use serde_json::{Map, Value};
use uet_wire::pds::{Ack, Destination, Flags, Header, NextHeader, Prologue, Request, Sack};
use uet_wire::ses::{
    DataResponse, MediumRequest, RequestFlags, RequestStart, Response, ResponseStart,
    SmallDataResponse, SmallRequest, StandardRequest,
};
use uet_wire::{ParseError, U24, split};

struct Fields<'a>(&'a mut Map<String, Value>);

/// Adds the packet's fields to `line`, as far as they can be read.
pub fn describe(packet: &[u8], line: &mut Map<String, Value>) -> Result<(), ParseError> {
    let mut fields = Fields(line);
    let (prologue, _) = split::<Prologue>(packet)?;
    fields.code("type", prologue.kind());
    let (header, rest) = Header::parse(packet)?;
    fields.pds(header);
    match header {
        Header::Control(_) | Header::Nack(_) => Ok(()),
        _ => fields.ses(prologue.next_header(), rest),
    }
}

/// Whether every code in the headers is one that UET 1.0 defines.
pub fn is_plausible(packet: &[u8]) -> bool {
    let (Ok((prologue, _)), Ok((header, rest))) =
        (split::<Prologue>(packet), Header::parse(packet))
    else {
        return false;
    };
    match (header, prologue.next_header()) {
        (Header::Control(_), _) => prologue.control_type().name().is_some(),
        (Header::Nack(nack), next) => next == NextHeader::NONE && nack.code.name().is_some(),
        (Header::Ack(..), NextHeader::NONE) => true,
        (
            _,
            NextHeader::SMALL_REQUEST | NextHeader::MEDIUM_REQUEST | NextHeader::STANDARD_REQUEST,
        ) => split::<RequestStart>(rest)
            .is_ok_and(|(start, _)| start.version() == 0 && start.opcode().name().is_some()),
        (_, NextHeader::RESPONSE | NextHeader::RESPONSE_DATA | NextHeader::SMALL_RESPONSE_DATA) => {
            split::<ResponseStart>(rest)
                .is_ok_and(|(start, _)| start.version() == 0 && start.opcode().name().is_some())
        }
        _ => false,
    }
}

impl Fields<'_> {
    fn add(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    fn code(&mut self, name: &str, code: impl Debug) {
        self.add(name, format!("{code:?}"));
    }

    /// As a string, since JSON readers round large numbers.
    fn hex(&mut self, name: &str, value: u64) {
        self.add(name, format!("{value:#x}"));
    }

    fn flags(&mut self, name: &str, flags: &[(&str, bool)]) {
        let set: Vec<_> = flags
            .iter()
            .filter(|(_, set)| *set)
            .map(|(flag, _)| *flag)
            .collect();
        if !set.is_empty() {
            self.add(name, set);
        }
    }

    fn pds(&mut self, header: Header) {
        match header {
            Header::Request(request, _) => self.request(request),
            Header::Ack(ack, sack, _) => self.ack(ack, sack),
            Header::Control(control) => {
                self.code("control", control.request.prologue.control_type());
                self.request(&control.request);
            }
            Header::Nack(nack) => {
                self.add("psn", nack.psn.get());
                self.add("spdcid", nack.spdcid.get());
                self.add("dpdcid", nack.dpdcid.get());
                self.code("nack", nack.code);
            }
            Header::Rudi(rudi) => self.add("packet_id", rudi.packet_id.get()),
            Header::Uud(_) => {}
        }
    }

    fn request(&mut self, request: &Request) {
        self.add("psn", request.psn().0);
        self.add("spdcid", request.source().0);
        if let Destination::Open(id) = request.destination() {
            self.add("dpdcid", id.0);
        }
        let flags = [
            ("syn", Flags::SYN),
            ("retx", Flags::RETX),
            ("ar", Flags::ACK_REQUEST),
        ];
        self.flags(
            "pds_flags",
            &flags.map(|(name, flag)| (name, request.prologue.has(flag))),
        );
    }

    fn ack(&mut self, ack: &Ack, sack: Option<&Sack>) {
        if let Some(psn) = ack.ack_psn() {
            self.add("psn", psn.0);
        }
        self.add("cack_psn", ack.cack_psn().0);
        self.add("spdcid", ack.spdcid.get());
        self.add("dpdcid", ack.dpdcid.get());
        if let Some(sack) = sack.filter(|sack| sack.bitmap.get() != 0) {
            self.add(
                "sack_psn",
                ack.cack_psn().offset(sack.sack_psn_offset.get().into()).0,
            );
            self.hex("sack", sack.bitmap.get());
        }
        let flags = [
            ("marked", Flags::MARKED),
            ("retx", Flags::RETX),
            ("probe", Flags::PROBE),
        ];
        self.flags(
            "pds_flags",
            &flags.map(|(name, flag)| (name, ack.prologue.has(flag))),
        );
    }

    fn ses(&mut self, next: NextHeader, bytes: &[u8]) -> Result<(), ParseError> {
        match next {
            NextHeader::NONE => {}
            NextHeader::SMALL_REQUEST => {
                let start = self.request_start(bytes)?;
                self.add("length", start.short_length());
                self.hex(
                    "offset",
                    split::<SmallRequest>(bytes)?.0.buffer_offset.get(),
                );
            }
            NextHeader::MEDIUM_REQUEST => {
                let start = self.request_start(bytes)?;
                self.add("length", start.short_length());
                self.hex("match", split::<MediumRequest>(bytes)?.0.match_bits.get());
            }
            NextHeader::STANDARD_REQUEST => self.standard_request(bytes)?,
            NextHeader::RESPONSE => {
                let (response, _) = split::<Response>(bytes)?;
                self.response_start(response.start, response.job_id);
                self.add("message", response.message_id.get());
                self.add("length", response.modified_length.get());
            }
            NextHeader::RESPONSE_DATA => {
                let (response, _) = split::<DataResponse>(bytes)?;
                self.response_start(response.start, response.job_id);
                self.add("message", response.read_request_message_id.get());
                self.add("position", response.message_offset.get());
                self.add("length", response.payload_length());
            }
            NextHeader::SMALL_RESPONSE_DATA => {
                let (response, _) = split::<SmallDataResponse>(bytes)?;
                self.response_start(response.start, response.job_id);
                self.add("length", response.payload_length());
            }
            unknown => self.code("next_header", unknown),
        }
        Ok(())
    }

    fn request_start<'b>(&mut self, bytes: &'b [u8]) -> Result<&'b RequestStart, ParseError> {
        let (start, _) = split::<RequestStart>(bytes)?;
        self.code("opcode", start.opcode());
        self.add("job", start.job_id.get());
        self.add("pid", start.pid());
        self.add("index", start.index());
        let flags = [
            ("som", RequestFlags::SOM),
            ("eom", RequestFlags::EOM),
            ("rel", RequestFlags::RELATIVE),
            ("hd", RequestFlags::HEADER_DATA),
            ("dc", RequestFlags::DELIVERY_COMPLETE),
            ("ie", RequestFlags::INITIATOR_ERROR),
        ];
        self.flags(
            "ses_flags",
            &flags.map(|(name, flag)| (name, start.has(flag))),
        );
        Ok(start)
    }

    fn standard_request(&mut self, bytes: &[u8]) -> Result<(), ParseError> {
        let start = self.request_start(bytes)?;
        self.add("message", start.message_id().0);
        let (request, _) = split::<StandardRequest>(bytes)?;
        self.hex("match", request.match_bits.get());
        self.hex("offset", request.buffer_offset.get());
        self.add("position", request.message_offset());
        self.add("length", request.request_length.get());
        Ok(())
    }

    fn response_start(&mut self, start: ResponseStart, job: U24) {
        self.code("opcode", start.opcode());
        self.add("job", job.get());
        self.code("result", start.return_code());
    }
}
