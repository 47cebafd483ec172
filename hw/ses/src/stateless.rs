//! Packets that belong to no PDC: UUD datagrams, and RUDI's requests, responses and NACKs.

use uet_pds::{Arrival, Path};
use uet_wire::pds::{Nack, NextHeader, PacketType, Rudi, Uud};
use uet_wire::ses::{Format, Opcode, RequestHeader};

use crate::dispatch::Dispatch;
use crate::responder::Request;
use crate::{HostAccess, MIN_PAYLOAD};

/// What became of them, where it was not the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct StatelessCounters {
    pub malformed: u64,
    /// Requests of any kind that name another job than their secure domain's.
    pub unbound: u64,
    pub no_resource: u64,
    pub stale: u64,
    pub tx_nacks: u64,
    pub rx_nacks: u64,
}

impl StatelessCounters {
    /// Says whether a request may name its job, which under TSS is only as good as its key.
    #[inline(always)]
    pub fn check_binding(&mut self, path: &Path, request: &RequestHeader) -> bool {
        let is_bound = (path.domain.sdi()).is_none_or(|sdi| sdi == request.job_id);
        if !is_bound {
            self.unbound += 1;
        }
        is_bound
    }
}

impl<H: HostAccess> Dispatch<'_, H> {
    pub fn on_datagram(&mut self, arrival: &Arrival, uud: &Uud, body: &[u8]) {
        let (path, format) = (&arrival.path(), Format::of(uud.prologue.next_header()));
        match format.and_then(|format| Request::parse(format, body, path, || 0)) {
            Some(request)
                if request.suits_format()
                    && arrival.trim.is_none()
                    && request.opcode() == Opcode::DATAGRAM_SEND
                    && request.is_whole()
                    && !request.is_void()
                    && self.stateless.check_binding(request.path, &request.header) =>
            {
                self.stateless.no_resource +=
                    u64::from(!self.responder.on_datagram(&mut self.cx, &request));
            }
            // The NIC has seen to it, if it has rails.
            _ if uud.prologue.next_header() == NextHeader::RAIL_PROBE => {}
            _ => self.stateless.malformed += 1,
        }
    }

    pub fn on_rudi(&mut self, arrival: &Arrival, rudi: &Rudi, body: &[u8]) {
        let path = &arrival.path();
        match (rudi.prologue.kind(), arrival.trim) {
            _ if path.domain.is_secure() => self.stateless.malformed += 1,
            (PacketType::RUDI_RESP, None) => {
                let taken = (self.initiator).on_rudi_response(&mut self.cx, path, rudi, body);
                self.stateless.stale += u64::from(!taken);
            }
            (PacketType::RUDI_RESP, Some(_)) => {
                self.stateless.stale +=
                    u64::from(!self.initiator.on_rudi_nack(path, rudi.packet_id.get()));
            }
            _ if !self.responder.rudi.has_room() => self.stateless.no_resource += 1,
            (_, Some(trim)) => {
                self.responder.rudi.nack(arrival, rudi, trim);
                self.stateless.tx_nacks += 1;
            }
            (_, None) => {
                let read_size = || self.cx.host.payload_size(path).unwrap_or(MIN_PAYLOAD);
                let parse = |format| Request::parse(format, body, path, read_size);
                let Some(request) = Format::of(rudi.prologue.next_header()).and_then(parse) else {
                    return self.stateless.malformed += 1;
                };
                let served = (self.responder.rudi).serve(&mut self.cx, rudi, arrival, &request);
                self.responder.counts.refusals += u64::from(served.is_err());
            }
        }
    }

    pub fn on_rudi_nack(&mut self, path: &Path, nack: &Nack) {
        self.stateless.rx_nacks += 1;
        self.stateless.stale += u64::from(!self.initiator.on_rudi_nack(path, nack.psn.get()));
    }
}
