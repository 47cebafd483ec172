//! Finding the PDC of a request or control packet, and opening it at a syn.

use uet_wire::pds::{Destination, Flags, Nack, NackCode, NextHeader, PacketType, Request};
use uet_wire::{PdcId, Psn};

use crate::pdc::{Pdc, Role};
use crate::table::{SynKey, SynLookup};
use crate::{Arrival, Instant, Mode, PdcHandle, Pds, WINDOW};

/// A packet's PDC, or the NACK for it if it deserves one.
pub(crate) type Lookup = Result<PdcHandle, Option<Nack>>;

/// A request or control packet that has found its PDC.
#[derive(Clone, Copy)]
pub(crate) struct Incoming<'a> {
    pub now: Instant,
    pub pdc: PdcHandle,
    pub request: &'a Request,
    pub marked: bool,
}

impl Pds {
    #[inline(always)]
    pub(crate) fn find_or_open<'a>(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        request: &'a Request,
    ) -> Option<Incoming<'a>> {
        if request.source() == PdcId::NONE {
            self.counters.drop_malformed += 1;
            return None;
        }
        let found = match request.destination() {
            Destination::Syn { start } => self.find_by_syn(now, arrival, request, start),
            Destination::Open(id) => self.find_by_id(arrival, request, id),
        };
        let handle = match found {
            Ok(handle) => handle,
            Err(nack) => {
                self.refuse(now, arrival, nack);
                return None;
            }
        };
        let pdc = &mut self.table[handle];
        if !pdc.take_stamp(now, arrival) {
            self.refuse(now, arrival, None);
            return None;
        }
        pdc.peer_id = Some(request.source());
        pdc.reply_route.echo = arrival.echo;
        pdc.heard(now);
        if pdc.receiver.is_suspended {
            self.outbox
                .nack(pdc, request, NackCode::RCVD_SES_PROCG, arrival.marked);
            return None;
        }
        Some(Incoming {
            now,
            pdc: handle,
            request,
            marked: arrival.marked,
        })
    }

    #[cold]
    fn refuse(&mut self, now: Instant, arrival: &Arrival, nack: Option<Nack>) {
        let is_challenge = nack.is_some_and(|nack| nack.code == NackCode::NEW_START_PSN);
        self.counters.drop_stale += u64::from(!is_challenge);
        if let Some(mut nack) = nack {
            self.add_port_age(now, arrival, &mut nack);
            self.nack_stray(arrival, nack);
        }
    }

    #[inline(always)]
    fn find_by_id(&self, arrival: &Arrival, request: &Request, id: PdcId) -> Lookup {
        let nack = |code| Some(Nack::of(request, code));
        let handle = (self.table.by_id(id)).ok_or_else(|| nack(NackCode::INV_DPDCID))?;
        let pdc = &self.table[handle];
        if !pdc.accepts(arrival, request.source()) {
            return Err(nack(NackCode::PDC_HDR_MISMATCH));
        }
        if request.prologue.kind() != PacketType::CONTROL
            && request.is_rod() != pdc.receives_in_order()
        {
            return Err(nack(NackCode::PDC_MODE_MISMATCH));
        }
        // Read data can overtake the first ACK. Its PSN must then vouch for its spdcid.
        if pdc.peer_id.is_none() && !(0..WINDOW as i32).contains(&(request.psn() - pdc.start)) {
            return Err(None);
        }
        Ok(handle)
    }

    #[inline(never)]
    fn find_by_syn(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        request: &Request,
        start: Psn,
    ) -> Lookup {
        let key = SynKey::of(arrival, request, start);
        let mode = match request.is_rod() {
            true => Mode::Rod,
            false => Mode::Rud,
        };
        let nack = |code| Some(Nack::of(request, code));
        // An empty request opens a PDC whatever its type, as a control packet does.
        if request.prologue.kind() != PacketType::CONTROL
            && request.prologue.next_header() != NextHeader::NONE
            && request.has_credit_target() != self.config.congestion.has_credit()
        {
            return Err(Some(Nack::of_mismatch(request)));
        }
        match self.table.by_syn(&key) {
            SynLookup::Open(handle) if self.table[handle].mode == mode => {
                if request.prologue.has(Flags::RETX) && self.config.network.common_port.is_some() {
                    self.table[handle]
                        .reply_route
                        .on_resent_syn(now, &self.config);
                }
                Ok(handle)
            }
            SynLookup::Open(_) => Err(nack(NackCode::PDC_MODE_MISMATCH)),
            SynLookup::Closed => Err(None),
            SynLookup::Unknown if request.psn() - start >= WINDOW as i32 => {
                Err(nack(NackCode::INVALID_SYN))
            }
            SynLookup::Unknown if arrival.domain.is_secure() => {
                self.open_secure_target(now, &key, mode, arrival.stamp, request)
            }
            SynLookup::Unknown => {
                let pdc = Pdc::new(now, Role::Target, mode, key.path, start, &self.config);
                self.insert_target(pdc, request)
            }
        }
    }

    pub(crate) fn insert_target(&mut self, mut pdc: Pdc, syn: &Request) -> Lookup {
        pdc.peer_id = Some(syn.source());
        (self.insert(pdc)).ok_or(Some(Nack::of(syn, NackCode::NO_PDC_AVAIL)))
    }
}
