//! The packets that the device sends, parsed.

use std::net::SocketAddr;

use uet_wire::pds::{self, CcState, Flags, NextHeader, PacketType};
use uet_wire::ses::{self, Extension, ResponseOpcode, ResponseStart, ReturnCode, StandardRequest};
use uet_wire::{ParseError, Psn};

use super::datagram::Datagram;
use super::verdict::{Step, mismatch, skipped};

const SACK_BITS: u32 = 64;

#[derive(Clone)]
pub enum Packet {
    Ack(Ack),
    Nack(pds::Nack),
    Control(pds::Control),
    Request(Request),
    /// A request in the return direction.
    ReadData(pds::Request, Response),
    /// With the address that it came from.
    RudiResponse(pds::Rudi, Response, SocketAddr),
    Uud(StandardRequest, Vec<u8>),
    /// Nothing that a case waits for.
    Other,
}

#[derive(Clone)]
pub struct Ack {
    pub header: pds::Ack,
    pub sack: Option<pds::Sack>,
    pub nscc: Option<pds::NsccState>,
    pub response: Option<Response>,
    pub datagram: Datagram,
}

#[derive(Clone)]
pub struct Request {
    pub header: pds::Request,
    pub ses: StandardRequest,
    pub atomic: Option<ses::AtomicExtension>,
    pub payload: Vec<u8>,
    pub datagram: Datagram,
}

/// Any of the three response headers. A field that a header lacks is 0.
#[derive(Clone, Default)]
pub struct Response {
    pub form: NextHeader,
    pub start: ResponseStart,
    /// The request's.
    pub message_id: u16,
    pub job: u32,
    pub modified_length: usize,
    pub message_offset: usize,
    pub payload_length: usize,
    pub request_psn: Psn,
    pub data: Vec<u8>,
}

impl Packet {
    /// `bytes` are those of `datagram`, without any trailer.
    pub fn parse(datagram: &Datagram, bytes: &[u8]) -> Step<Self> {
        match Self::parse_headers(datagram.clone(), bytes) {
            Err(ParseError::Truncated) => {
                let actual = format!("the end after {} bytes", bytes.len());
                Err(mismatch("a packet", "whole headers", actual))
            }
            parsed => Ok(parsed.unwrap_or(Self::Other)),
        }
    }

    fn parse_headers(datagram: Datagram, bytes: &[u8]) -> Result<Self, ParseError> {
        let (header, rest) = pds::Header::parse(bytes)?;
        let next = match header {
            pds::Header::Nack(nack) => return Ok(Self::Nack(*nack)),
            pds::Header::Control(control) => return Ok(Self::Control(*control)),
            _ => uet_wire::split::<pds::Prologue>(bytes)?.0.next_header(),
        };
        let (ses, payload) = ses::Header::parse(next, rest)?;
        let response = Response::of(next, ses, payload);
        Ok(match (header, ses, response) {
            (pds::Header::Ack(&header, sack, state), _, response) => Self::Ack(Ack {
                header,
                sack: sack.copied(),
                nscc: match state {
                    CcState::Nscc(&state) => Some(state),
                    _ => None,
                },
                response,
                datagram,
            }),
            (pds::Header::Request(&header, _), ses::Header::Standard(&ses, extension), _) => {
                Self::Request(Request {
                    header,
                    ses,
                    atomic: match extension {
                        Extension::Atomic(&atomic, _) => Some(atomic),
                        _ => None,
                    },
                    payload: payload.to_vec(),
                    datagram,
                })
            }
            (pds::Header::Request(&header, _), _, Some(data)) => Self::ReadData(header, data),
            (pds::Header::Rudi(&header), _, Some(response))
                if header.prologue.kind() == PacketType::RUDI_RESP =>
            {
                Self::RudiResponse(header, response, datagram.source)
            }
            (pds::Header::Uud(_), ses::Header::Standard(&ses, _), _) => {
                Self::Uud(ses, payload.to_vec())
            }
            _ => Self::Other,
        })
    }

    /// Its PDS header, if it names the tester's end of a PDC as a request does.
    pub fn request_header(&self) -> Option<&pds::Request> {
        match self {
            Self::Request(Request { header, .. }) | Self::ReadData(header, _) => Some(header),
            Self::Control(control) => Some(&control.request),
            _ => None,
        }
    }
}

impl Response {
    fn of(form: NextHeader, header: ses::Header, payload: &[u8]) -> Option<Self> {
        let common = |start, job: uet_wire::U24| Self {
            form,
            start,
            job: job.get(),
            data: payload.to_vec(),
            ..Self::default()
        };
        Some(match header {
            ses::Header::Response(it) => Self {
                message_id: it.message_id.get(),
                modified_length: it.modified_length.get() as usize,
                ..common(it.start, it.job_id)
            },
            ses::Header::Data(it) => Self {
                message_id: it.read_request_message_id.get(),
                modified_length: it.modified_length.get() as usize,
                message_offset: it.message_offset.get() as usize,
                payload_length: it.payload_length().into(),
                ..common(it.start, it.job_id)
            },
            ses::Header::SmallData(it) => Self {
                payload_length: it.payload_length().into(),
                request_psn: Psn(it.original_request_psn.get()),
                ..common(it.start, it.job_id)
            },
            _ => return None,
        })
    }

    pub fn code(&self) -> ReturnCode {
        self.start.return_code()
    }

    pub fn has_data(&self) -> bool {
        self.start.opcode() == ResponseOpcode::WITH_DATA
    }
}

impl Ack {
    pub fn has(&self, flags: Flags) -> bool {
        self.header.prologue.has(flags)
    }

    pub fn cack(&self) -> Psn {
        self.header.cack_psn()
    }

    /// An ACK with no response stands for success.
    pub fn code(&self) -> ReturnCode {
        self.response
            .as_ref()
            .map_or(ReturnCode::OK, Response::code)
    }

    pub fn opcode(&self) -> ResponseOpcode {
        (self.response.as_ref()).map_or(ResponseOpcode::DEFAULT, |it| it.start.opcode())
    }

    pub fn response(&self) -> Step<&Response> {
        (self.response.as_ref()).ok_or_else(|| mismatch("next_hdr", "a response", "NONE"))
    }

    /// Skips the case if the ACK has none, since plain ACKs are allowed.
    pub fn sack(&self) -> Step<pds::Sack> {
        (self.sack).ok_or_else(|| skipped("the device sends plain ACKs, which have no such field"))
    }

    pub fn nscc(&self) -> Step<pds::NsccState> {
        (self.nscc).ok_or_else(|| skipped("the device's ACKs carry no NSCC state"))
    }

    pub fn sack_base(&self) -> Step<Psn> {
        Ok(self
            .cack()
            .offset(self.sack()?.sack_psn_offset.get().into()))
    }

    /// The packets beyond CACK that the bitmap says have arrived.
    pub fn sacked(&self) -> Step<Vec<Psn>> {
        let (base, bitmap) = (self.sack_base()?, self.sack()?.bitmap.get());
        let set = (0..SACK_BITS).filter(|bit| bitmap >> bit & 1 == 1);
        let psns = set.map(|bit| base + bit);
        Ok(psns.filter(|&psn| self.cack().is_before(psn)).collect())
    }
}
