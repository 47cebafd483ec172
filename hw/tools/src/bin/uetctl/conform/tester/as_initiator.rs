//! The tester as initiator: it sends requests, and waits for their answers.

use uet_wire::pds::{Flags, Nack, NackCode, PacketType, Prologue, Rudi};
use uet_wire::ses::{ResponseOpcode, ReturnCode};
use uet_wire::{PdcId, Psn};
use zerocopy::IntoBytes;

use super::{Since, Tester};
use crate::conform::datagram::Datagram;
use crate::conform::message::{Body, Message};
use crate::conform::packet::{Ack, Packet, Response};
use crate::conform::pdc::Outgoing;
use crate::conform::setup::{Endpoint, REGION, initial};
use crate::conform::verdict::{Step, disputed, expect, expect_that, mismatch};

/// A packet that is on its way.
#[derive(Clone, Copy)]
pub struct Sent {
    pdc: PdcId,
    psn: Psn,
    pub since: Since,
}

impl Sent {
    /// The answer that `packet` is, if it is one. An ACK for another packet may cover this one.
    fn answer(self, packet: &Packet) -> Option<Result<Ack, Nack>> {
        match packet {
            Packet::Ack(ack) if ack.header.dpdcid == self.pdc.0 => match ack.header.ack_psn()? {
                psn if psn == self.psn => Some(Ok(ack.clone())),
                _ if ack.cack().is_before(self.psn) => None,
                _ => Some(Ok(Ack {
                    response: None,
                    ..ack.clone()
                })),
            },
            Packet::Nack(nack) if nack.dpdcid == self.pdc.0 && nack.psn == self.psn.0 => {
                Some(Err(*nack))
            }
            _ => None,
        }
    }
}

fn as_ack(answer: Result<Ack, Nack>) -> Step<Ack> {
    answer.map_err(|nack| mismatch("type", "an ACK", format_args!("NACK {:?}", nack.code)))
}

/// What the reference provider answers in place of the code that the other sources give.
fn reference_code(code: ReturnCode) -> Option<ReturnCode> {
    Some(match code {
        ReturnCode::BAD_PID | ReturnCode::BAD_INDEX => ReturnCode::UNDELIVERABLE,
        ReturnCode::PERM_VIOLATION => ReturnCode::BAD_JOB_ID,
        ReturnCode::BAD_ADDR => ReturnCode::UNSUPPORTED_SIZE,
        ReturnCode::OP_VIOLATION => ReturnCode::PERM_VIOLATION,
        _ => return None,
    })
}

impl Tester<'_> {
    /// A PDC is open once an ACK or NACK has brought the device's id.
    pub(super) fn learn_peer(&mut self, packet: &Packet) {
        let (source, destination) = match packet {
            Packet::Ack(ack) => (ack.header.spdcid, ack.header.dpdcid),
            Packet::Nack(nack) => (nack.spdcid, nack.dpdcid),
            _ => return,
        };
        let mut pdcs = self.earlier_pdcs.iter_mut().chain([&mut self.pdc]);
        if let Some(pdc) = pdcs.find(|pdc| destination == pdc.id.0 && source != 0) {
            pdc.peer.get_or_insert(PdcId(source.get()));
        }
    }

    /// Gives one packet the next PSN, and does not send it yet.
    pub fn packet<B: Into<Body>>(&mut self, make: impl FnOnce(&mut Self) -> B) -> Outgoing {
        let body = make(self);
        self.pdc.request(body)
    }

    pub fn packets(&mut self, message: &Message) -> Vec<Outgoing> {
        let bodies = message.packets(self.mtu()).into_iter();
        bodies.map(|body| self.pdc.request(body)).collect()
    }

    /// A write that changes nothing.
    pub fn filler(&mut self) -> Outgoing {
        let endpoint = std::mem::replace(&mut self.endpoint, Endpoint::Relative);
        let packet =
            self.packet(|t| t.write(REGION.len() - 1, &initial(REGION.end - 1..REGION.end)));
        self.endpoint = endpoint;
        packet
    }

    /// Opens the PDC, or sends one more packet on it.
    pub fn open(&mut self) -> Step<Ack> {
        let packet = self.filler();
        self.exchange(&packet)
    }

    pub fn send(&mut self, packet: &Outgoing) -> Step<Sent> {
        self.send_as(packet, |_| {})
    }

    pub fn send_as(&mut self, packet: &Outgoing, alter: impl FnOnce(&mut Datagram)) -> Step<Sent> {
        Ok(Sent {
            pdc: packet.header.source(),
            psn: packet.psn(),
            since: self.send_bytes(&packet.bytes(), alter)?,
        })
    }

    pub fn answer(&mut self, sent: Sent) -> Step<Result<Ack, Nack>> {
        let wanted = format!("an answer to PSN {}", sent.psn.0);
        self.wait(sent.since, &wanted, |packet| sent.answer(packet))
    }

    /// The answer to a packet that need not have one.
    pub fn answer_if_any(&mut self, sent: Sent) -> Step<Option<Result<Ack, Nack>>> {
        self.settle()?;
        Ok(self.seen(sent.since, |packet| sent.answer(packet)))
    }

    pub fn expect_silence(&mut self, sent: Sent) -> Step {
        let actual = match self.answer_if_any(sent)? {
            None => return Ok(()),
            Some(Ok(_)) => "an ACK".into(),
            Some(Err(nack)) => format!("NACK {:?}", nack.code),
        };
        Err(mismatch("the answer", "none", actual))
    }

    pub fn ack(&mut self, sent: Sent) -> Step<Ack> {
        as_ack(self.answer(sent)?)
    }

    pub fn nack(&mut self, sent: Sent, code: NackCode) -> Step<Nack> {
        let Err(nack) = self.answer(sent)? else {
            return Err(mismatch("type", format_args!("NACK {code:?}"), "an ACK"));
        };
        expect("nack_code", code, nack.code).map(|()| nack)
    }

    pub fn exchange(&mut self, packet: &Outgoing) -> Step<Ack> {
        let sent = self.send(packet)?;
        self.ack(sent)
    }

    pub fn exchange_nack(&mut self, packet: &Outgoing, code: NackCode) -> Step<Nack> {
        let sent = self.send(packet)?;
        self.nack(sent, code)
    }

    /// As [`Self::exchange`], but an ACK that says "no response yet" is not the last word.
    pub fn verdict(&mut self, packet: &Outgoing) -> Step<Ack> {
        let sent = self.send(packet)?;
        let is_final = |answer: &Result<Ack, Nack>| {
            !(answer.as_ref()).is_ok_and(|ack| ack.opcode() == ResponseOpcode::NO_RESPONSE)
        };
        let wanted = format!("a response to PSN {}", sent.psn.0);
        as_ack(self.wait(sent.since, &wanted, |it| sent.answer(it).filter(is_final))?)
    }

    /// Sends a message a packet at a time. Returns the ACK that says most: the first with an
    /// error, else the first with more than a default response.
    pub fn deliver(&mut self, make: impl FnOnce(&mut Self) -> Message) -> Step<Ack> {
        let message = make(self);
        let (packets, mut acks) = (self.packets(&message), Vec::new());
        for (packet, left) in packets.iter().zip((0..packets.len()).rev()) {
            acks.push(match left {
                0 => self.verdict(packet)?,
                _ => self.exchange(packet)?,
            });
        }
        let rank = |ack: &Ack| match ack.opcode() {
            _ if !ack.code().is_success() => 0,
            ResponseOpcode::DEFAULT => 2,
            ResponseOpcode::NO_RESPONSE => 3,
            _ => 1,
        };
        acks.sort_by_key(rank);
        Ok(acks.swap_remove(0))
    }

    pub fn accepts(&mut self, make: impl FnOnce(&mut Self) -> Message) -> Step<Ack> {
        self.deliver(make).and_then(succeeded)
    }

    /// [`Self::accepts`] for a packet with any header.
    pub fn accepts_packet(&mut self, make: impl FnOnce(&mut Self) -> Body) -> Step<Ack> {
        let packet = self.packet(make);
        self.verdict(&packet).and_then(succeeded)
    }

    /// The message draws an error and changes no byte. Returns the code.
    pub fn refusal(&mut self, make: impl FnOnce(&mut Self) -> Message) -> Step<ReturnCode> {
        let code = self.deliver(make)?.code();
        expect_that("return_code", "an error", !code.is_success(), code)?;
        self.app.expect_untouched().map(|()| code)
    }

    pub fn refuses(&mut self, code: ReturnCode, make: impl FnOnce(&mut Self) -> Message) -> Step {
        let actual = self.deliver(make)?.code();
        if reference_code(code) != Some(actual) {
            expect("return_code", code, actual)?;
        }
        self.app.expect_untouched()?;
        match actual == code {
            true => Ok(()),
            false => disputed(format!("{actual:?} as in uet-ref-prov, and not {code:?}")),
        }
    }

    /// The responses that hold `length` bytes for the read that `ack` answers, in order of offset.
    pub fn read_responses(&mut self, ack: Ack, length: usize) -> Step<Vec<Response>> {
        let mut responses: Vec<_> = ack
            .response
            .into_iter()
            .filter(Response::has_data)
            .collect();
        while responses.iter().map(|it| it.data.len()).sum::<usize>() < length {
            let (header, response) = self.next_read_data()?;
            self.acknowledge_read_data(&header, &response)?;
            expect("return_code", ReturnCode::OK, response.code())?;
            responses.push(response);
        }
        responses.sort_by_key(|response| response.message_offset);
        Ok(responses)
    }

    /// Sends a RUDI request, and waits for the response that has its id.
    pub fn rudi(
        &mut self,
        id: u32,
        body: impl Into<Body>,
        alter: impl FnOnce(&mut Datagram),
    ) -> Step<(Rudi, Response)> {
        let body = body.into();
        let header = Rudi {
            prologue: Prologue::new(PacketType::RUDI_REQ, body.next_header, Flags::empty()),
            packet_id: id.into(),
            ..Rudi::default()
        };
        let since = self.send_bytes(&[header.as_bytes(), &body.bytes].concat(), alter)?;
        let wanted = format!("a RUDI response with pkt_id {id}");
        self.wait(since, &wanted, |packet| match packet {
            Packet::RudiResponse(it, response, _) if it.packet_id == id => {
                Some((*it, response.clone()))
            }
            _ => None,
        })
    }
}

fn succeeded(ack: Ack) -> Step<Ack> {
    expect_that("return_code", "OK", ack.code().is_success(), ack.code())?;
    Ok(ack)
}
