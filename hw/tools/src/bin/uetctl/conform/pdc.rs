//! The tester's end of a PDC. It numbers packets and writes ACKs, and decides nothing by itself.

use std::collections::HashSet;

use uet_wire::pds::{
    Ack, ControlType, Flags, NextHeader, NsccState, PacketType, Prologue, Request, Sack,
};
use uet_wire::{PdcId, Psn, U24};
use zerocopy::IntoBytes;

use super::message::Body;

/// What congestion control adds to a UDP length.
const NOMINAL_OVERHEAD: usize = 40;
const UDP_HEADER: usize = 8;

/// The size that congestion control counts for a UDP payload.
pub fn nominal_size(payload: usize) -> usize {
    payload + UDP_HEADER + NOMINAL_OVERHEAD
}

/// A request or control packet to send.
#[derive(Clone)]
pub struct Outgoing {
    pub header: Request,
    pub rest: Vec<u8>,
}

impl Outgoing {
    pub fn psn(&self) -> Psn {
        self.header.psn()
    }

    pub fn bytes(&self) -> Vec<u8> {
        [self.header.as_bytes(), &self.rest].concat()
    }

    pub fn flags(&self, change: impl FnOnce(Flags) -> Flags) -> Self {
        let (mut copy, old) = (self.clone(), self.header.prologue);
        copy.header.prologue = Prologue::new(old.kind(), old.next_header(), change(old.flags()));
        copy
    }

    pub fn resent(&self) -> Self {
        self.flags(|flags| flags | Flags::RETX)
    }
}

#[derive(Clone)]
pub struct Pdc {
    pub id: PdcId,
    /// The device's. Until it is known, packets have syn.
    pub peer: Option<PdcId>,
    pub is_rod: bool,
    pub start: Psn,
    pub next: Psn,
    /// CLEAR_PSN. It stays below the start until a case moves it.
    pub clear: Psn,
    /// The window that its ACKs offer.
    pub mpr: u8,
    /// A packet whose guaranteed response keeps CACK below it.
    pub uncleared: Option<Psn>,
    /// CACK stops here, whatever has arrived or been cleared.
    pub highest_cack: Option<Psn>,
    arrived: HashSet<Psn>,
    received_bytes: usize,
}

impl Pdc {
    pub fn new(id: PdcId, start: Psn) -> Self {
        Self {
            id,
            peer: None,
            is_rod: false,
            start,
            next: start,
            clear: start.previous(),
            mpr: 8,
            uncleared: None,
            highest_cack: None,
            arrived: HashSet::new(),
            received_bytes: 0,
        }
    }

    fn header(&self, prologue: Prologue, psn: Psn) -> Request {
        let (syn, dpdcid) = match self.peer {
            Some(peer) => (Flags::empty(), peer.0),
            None => (Flags::SYN, (psn - self.start) as u16),
        };
        Request {
            prologue: prologue.with(syn),
            clear_psn_offset: 0.into(),
            psn: psn.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: dpdcid.into(),
        }
    }

    /// Takes the next PSN. A packet that is never sent makes a gap.
    pub fn take_psn(&mut self) -> Psn {
        self.next += 1;
        self.next.previous()
    }

    /// It asks for an ACK.
    pub fn request(&mut self, body: impl Into<Body>) -> Outgoing {
        let (body, psn) = (body.into(), self.take_psn());
        let kind = match self.is_rod {
            true => PacketType::ROD_REQ,
            false => PacketType::RUD_REQ,
        };
        let mut header = self.header(
            Prologue::new(kind, body.next_header, Flags::ACK_REQUEST),
            psn,
        );
        header.clear_psn_offset = ((self.clear - psn) as i16).into();
        let rest = body.bytes;
        Outgoing { header, rest }
    }

    pub fn control(&self, kind: ControlType, psn: Psn, payload: u32) -> Outgoing {
        let mut flags = Flags::empty();
        flags.set(Flags::ACK_REQUEST, kind != ControlType::CLEAR_COMMAND);
        flags.set(Flags::IS_ROD, self.is_rod && kind == ControlType::NOOP);
        Outgoing {
            header: self.header(Prologue::control(kind, flags), psn),
            rest: payload.to_be_bytes().to_vec(),
        }
    }

    /// A control packet that takes the next PSN.
    pub fn command(&mut self, kind: ControlType) -> Outgoing {
        let psn = self.take_psn();
        self.control(kind, psn, 0)
    }

    /// Counts one of the device's packets, of this UDP payload, as having arrived.
    pub fn accept(&mut self, psn: Psn, size: usize) {
        if self.arrived.insert(psn) {
            self.received_bytes += nominal_size(size);
        }
    }

    pub fn has_accepted(&self, psn: Psn) -> bool {
        self.arrived.contains(&psn)
    }

    pub fn cack(&self) -> Psn {
        let mut next = self.start;
        while self.has_accepted(next) && self.uncleared != Some(next) {
            next += 1;
        }
        let cack = next.previous();
        self.highest_cack.map_or(cack, |limit| cack.earlier(limit))
    }

    /// `offset` is ack_psn_offset, or a probe's opaque value.
    pub fn ack(&self, offset: i16, flags: Flags, response: &Body) -> Vec<u8> {
        let cack = self.cack();
        let header = Ack {
            prologue: Prologue::new(PacketType::ACK_CC, response.next_header, flags),
            ack_psn_offset: offset.into(),
            cack_psn: cack.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.peer.unwrap_or_default().0.into(),
        };
        let bits = (0..u64::BITS).filter(|&bit| self.has_accepted(cack + 1 + bit));
        let sack = Sack {
            cc_type: 0,
            mpr: self.mpr,
            sack_psn_offset: 1.into(),
            bitmap: bits.map(|bit| 1 << bit).sum::<u64>().into(),
        };
        let state = NsccState {
            rcvd_bytes: U24::new(self.received_bytes.div_ceil(256) as u32),
            ooo_count: u16::MAX.into(),
            ..NsccState::default()
        };
        [
            header.as_bytes(),
            sack.as_bytes(),
            state.as_bytes(),
            &response.bytes,
        ]
        .concat()
    }

    /// The ACK for `request`, with no response.
    pub fn plain_ack(&self, request: &Request, flags: Flags) -> Vec<u8> {
        let none = Body::new(NextHeader::NONE, &[]);
        self.answer(request, flags, &none)
    }

    pub fn answer(&self, request: &Request, flags: Flags, response: &Body) -> Vec<u8> {
        let echoed = request.prologue.flags() & Flags::RETX;
        self.ack(
            (request.psn() - self.cack()) as i16,
            flags | echoed,
            response,
        )
    }
}
