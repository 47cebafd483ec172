//! The tester as target: it takes the device's requests, and answers them as a case says.

use uet_wire::pds::{
    self, ControlType, Destination, Flags, Nack, NackCode, NextHeader, PacketType, Prologue,
};
use uet_wire::ses::{self, DataResponse, ResponseOpcode, ResponseStart, ReturnCode};
use uet_wire::{PdcId, Psn};
use zerocopy::IntoBytes;

use super::{QUIET, Since, Tester};
use crate::conform::control::Name;
use crate::conform::message::Body;
use crate::conform::packet::{Packet, Request, Response};
use crate::conform::pdc::Pdc;
use crate::conform::verdict::{Step, mismatch};

fn key_of(header: &pds::Request) -> (PdcId, Psn) {
    (header.source(), header.psn())
}

fn is_for(name: Name, request: &Request) -> bool {
    (request.ses.start.pid(), request.ses.start.index()) == (name.pid, name.index)
}

fn nack(source: PdcId, request: &pds::Request, code: NackCode) -> Vec<u8> {
    let echoed = request.prologue.flags() & Flags::RETX;
    let nack = Nack {
        prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, echoed),
        code,
        psn: request.psn,
        spdcid: source.0.into(),
        dpdcid: request.spdcid,
        ..Nack::default()
    };
    nack.as_bytes().to_vec()
}

fn response(request: &Request, start: ResponseStart, length: u32) -> Body {
    let response = ses::Response {
        start,
        message_id: request.ses.start.message_id,
        ri_generation: 0,
        job_id: request.ses.start.job_id,
        modified_length: length.into(),
    };
    Body::new(NextHeader::RESPONSE, &[response.as_bytes()])
}

/// The part of `data` that one packet of a read or a fetch asks for.
fn data_response(request: &Request, data: &[u8], mtu: usize) -> Body {
    let offset = request.ses.message_offset();
    let rest = data.get(offset as usize..).unwrap_or_default();
    let part = &rest[..rest.len().min(mtu)];
    let header = DataResponse {
        start: ResponseStart::new(ResponseOpcode::WITH_DATA, ReturnCode::OK),
        response_message_id: request.ses.start.message_id,
        reserved: 0,
        job_id: request.ses.start.job_id,
        read_request_message_id: request.ses.start.message_id,
        payload_length: (part.len() as u16).into(),
        modified_length: (data.len() as u32).into(),
        message_offset: offset.into(),
    };
    Body::new(NextHeader::RESPONSE_DATA, &[header.as_bytes(), part])
}

impl Tester<'_> {
    fn find_pdc(&mut self, header: &pds::Request) -> Option<&mut Pdc> {
        let opened = &mut self.device_pdcs;
        match header.destination() {
            Destination::Syn { start } => (opened.iter_mut())
                .find(|pdc| (pdc.peer, pdc.start) == (Some(header.source()), start)),
            Destination::Open(id) => (opened.iter_mut().chain(&mut self.earlier_pdcs))
                .chain([&mut self.pdc])
                .find(|pdc| pdc.id == id),
        }
    }

    /// The tester's end of the PDC that a packet came on. A syn makes one.
    pub fn pdc_of(&mut self, header: &pds::Request) -> Step<&mut Pdc> {
        if let (None, Destination::Syn { start }) = (self.find_pdc(header), header.destination()) {
            let mut pdc = Pdc::new(self.numbers.pdc().id, start);
            (pdc.peer, pdc.is_rod) = (Some(header.source()), header.is_rod());
            self.device_pdcs.push(pdc);
        }
        let unknown = || mismatch("dpdcid", "the id of an open PDC", header.dpdcid);
        self.find_pdc(header).ok_or_else(unknown)
    }

    /// Answers what any target would, and no case should have to: control packets, and packets
    /// for the PDCs of earlier cases.
    pub(super) fn answer_routine(&mut self, packet: &Packet) -> Step {
        let Some(header) = packet.request_header() else {
            return Ok(());
        };
        let name = self.name;
        let answer = match (self.find_pdc(header), packet, header.destination()) {
            (Some(pdc), Packet::Control(control), _) => answer_control(pdc, control),
            (None, Packet::Control(control), Destination::Open(id))
                if header.prologue.control_type() == ControlType::CLOSE_COMMAND =>
            {
                let mut gone = Pdc::new(id, header.psn());
                gone.peer = Some(header.source());
                answer_control(&mut gone, control)
            }
            (None, _, Destination::Open(_)) => {
                Some(nack(PdcId::NONE, header, NackCode::INV_DPDCID))
            }
            (None, Packet::Request(request), _) if !is_for(name, request) => {
                Some(nack(PdcId::NONE, header, NackCode::CLOSING_IN_ERR))
            }
            _ => None,
        };
        answer.map_or(Ok(()), |answer| self.transmit(&answer, |_| {}))
    }

    /// Acknowledges all that the device has sent, and asks it to close the PDCs that it opened.
    pub(super) fn ask_for_close(&mut self) -> Step {
        for request in self.requests().cloned().collect::<Vec<_>>() {
            self.accept(&request)?;
        }
        for mut pdc in self.device_pdcs.clone() {
            (pdc.uncleared, pdc.highest_cack) = (None, None);
            self.transmit(&pdc.ack(0, Flags::PLEASE_CLOSE, &Body::default()), |_| {})?;
        }
        // A device that shares PDCs among endpoints must not take these into the next case.
        match self.device_pdcs.is_empty() {
            true => Ok(()),
            false => self.listen(QUIET),
        }
    }

    /// Every request to the tester that has come, resent ones too.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.received.iter().filter_map(|packet| match packet {
            Packet::Request(request) if is_for(self.name, request) => Some(request),
            _ => None,
        })
    }

    /// The first that has not been returned before, and is no copy of one that has.
    pub fn next_request(&mut self) -> Step<Request> {
        let (name, taken) = (self.name, self.taken.clone());
        let wanted = format!("a request to PIDonFEP {}, index {}", name.pid, name.index);
        let is_new = |it: &Request| is_for(name, it) && !taken.contains(&key_of(&it.header));
        let request = self.wait(Since::default(), &wanted, |packet| match packet {
            Packet::Request(request) if is_new(request) => Some(request.clone()),
            _ => None,
        })?;
        self.taken.push(key_of(&request.header));
        Ok(request)
    }

    /// As [`Self::next_request`], for the return direction of the case's PDC.
    pub fn next_read_data(&mut self) -> Step<(pds::Request, Response)> {
        let (id, taken) = (self.pdc.id, self.taken.clone());
        let is_new = |it: &pds::Request| it.dpdcid == id.0 && !taken.contains(&key_of(it));
        let found = self.wait(Since::default(), "read data", |packet| match packet {
            Packet::ReadData(header, data) if is_new(header) => Some((*header, data.clone())),
            _ => None,
        })?;
        self.taken.push(key_of(&found.0));
        Ok(found)
    }

    /// The next copy of a packet.
    pub fn resend_of(&mut self, since: Since, header: &pds::Request) -> Step<Packet> {
        let wanted = format!("PSN {} again", header.psn);
        self.wait(since, &wanted, |packet| {
            let is_copy = packet.request_header().map(key_of) == Some(key_of(header));
            (is_copy && !matches!(packet, Packet::Control(_))).then(|| packet.clone())
        })
    }

    pub fn control_packet(&mut self, since: Since, kind: ControlType) -> Step<pds::Control> {
        let ids: Vec<_> = self.device_pdcs.iter().map(|pdc| pdc.id.0).collect();
        let is_wanted = |it: &pds::Request| {
            it.prologue.control_type() == kind && ids.contains(&it.dpdcid.get())
        };
        self.wait(
            since,
            &format!("a {kind:?} packet"),
            |packet| match packet {
                Packet::Control(control) if is_wanted(&control.request) => Some(*control),
                _ => None,
            },
        )
    }

    /// The ACK that accepts a request with a default response, for a case to send.
    pub fn ack_for(&mut self, request: &Request, flags: Flags) -> Step<Vec<u8>> {
        let length = request.ses.request_length.get();
        let start = ResponseStart::new(ResponseOpcode::DEFAULT, ReturnCode::OK);
        let default = response(request, start, length);
        let pdc = self.accept(request)?;
        Ok(pdc.answer(&request.header, flags, &default))
    }

    fn accept(&mut self, request: &Request) -> Step<&mut Pdc> {
        let pdc = self.pdc_of(&request.header)?;
        pdc.accept(request.header.psn(), request.datagram.payload.len());
        (pdc.uncleared).take_if(|psn| !request.header.clear_psn().is_before(*psn));
        Ok(pdc)
    }

    pub fn acknowledge(&mut self, request: &Request) -> Step<Since> {
        let ack = self.ack_for(request, Flags::empty())?;
        self.send_bytes(&ack, |_| {})
    }

    pub fn acknowledge_read_data(&mut self, header: &pds::Request, data: &Response) -> Step {
        let size = size_of::<pds::Request>() + size_of::<DataResponse>() + data.data.len();
        let pdc = self.pdc_of(header)?;
        pdc.accept(header.psn(), size);
        let ack = pdc.plain_ack(header, Flags::empty());
        self.transmit(&ack, |_| {})
    }

    fn guarantee(&mut self, request: &Request, response: &Body) -> Step<Since> {
        let pdc = self.accept(request)?;
        pdc.uncleared.get_or_insert(request.header.psn());
        let ack = pdc.answer(&request.header, Flags::PLEASE_CLEAR, response);
        self.send_bytes(&ack, |_| {})
    }

    /// Answers with a guaranteed response that keeps no byte.
    pub fn respond(&mut self, request: &Request, start: ResponseStart) -> Step<Since> {
        self.guarantee(request, &response(request, start, 0))
    }

    pub fn refuse(&mut self, request: &Request, code: ReturnCode) -> Step<Since> {
        self.respond(request, ResponseStart::new(ResponseOpcode::RESPONSE, code))
    }

    pub fn respond_with_data(&mut self, request: &Request, data: &[u8]) -> Step<Since> {
        self.guarantee(request, &data_response(request, data, self.mtu()))
    }

    /// Acknowledges one packet of a read of `data`, and sends its part in the return direction.
    pub fn return_data(&mut self, request: &Request, data: &[u8]) -> Step {
        self.acknowledge(request)?;
        let body = data_response(request, data, self.mtu());
        let packet = self.pdc_of(&request.header)?.request(body);
        self.exchange(&packet).map(drop)
    }

    pub fn turn_back(&mut self, header: &pds::Request, code: NackCode) -> Step<Since> {
        let source = match code {
            NackCode::NO_PDC_AVAIL => PdcId::NONE,
            _ => self.pdc_of(header)?.id,
        };
        self.send_bytes(&nack(source, header, code), |_| {})
    }
}

fn answer_control(pdc: &mut Pdc, control: &pds::Control) -> Option<Vec<u8>> {
    let (header, none) = (&control.request, Body::default());
    Some(match header.prologue.control_type() {
        ControlType::PROBE => pdc.ack(control.probe_opaque() as i16, Flags::PROBE, &none),
        ControlType::CLEAR_COMMAND => {
            (pdc.uncleared).take_if(|psn| !Psn(control.payload.get()).is_before(*psn))?;
            pdc.ack(0, Flags::empty(), &none)
        }
        ControlType::ACK_REQUEST if !pdc.has_accepted(header.psn()) => {
            nack(pdc.id, header, NackCode::PKT_NOT_RCVD)
        }
        ControlType::NOOP | ControlType::CLOSE_COMMAND | ControlType::CLOSE_REQUEST => {
            pdc.accept(header.psn(), size_of::<pds::Control>());
            pdc.plain_ack(header, Flags::empty())
        }
        _ => return None,
    })
}
