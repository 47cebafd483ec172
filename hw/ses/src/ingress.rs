//! Packets in.

use uet_pds::{Arrival, Instant, Pds};
use uet_wire::pds::{Flags, Header, NextHeader, Request};
use uet_wire::ses::{RequestFlags, RequestStart, StandardRequest};
use uet_wire::split;

use crate::dispatch::{Dispatch, Env, Expected};
use crate::stateless::Tally;
use crate::{Host, Ses};

impl Ses {
    /// Takes packets that came together. Each of `packets` must be a part of `batch`.
    pub fn receive<'a>(
        &mut self,
        now: Instant,
        host: &mut impl Host,
        arrival: &Arrival,
        batch: &'a [u8],
        mut packets: impl Iterator<Item = &'a [u8]> + Clone,
    ) {
        let arrival = &self.pds.config().fabric.normalize(arrival);
        if let count @ 1.. = self.receive_expected(now, host, arrival, packets.clone()) {
            packets.nth(count as usize - 1);
        }
        if packets.clone().next().is_some() {
            self.receive_each(now, host, arrival, batch, packets);
        }
        self.settle(now, host);
    }

    /// Takes the leading packets that are whole sends with a receive each, and returns how many.
    #[inline(always)]
    fn receive_expected<'a>(
        &mut self,
        now: Instant,
        host: &mut impl Host,
        arrival: &Arrival,
        mut packets: impl Iterator<Item = &'a [u8]>,
    ) -> u32 {
        let Some(first @ (_, body)) = packets.next().and_then(Header::parse_request) else {
            return 0;
        };
        if arrival.trim.is_some() || StandardRequest::parse_whole_send(body).is_none() {
            return 0;
        }
        let objects = &mut self.objects;
        let taker = Expected {
            env: Env { now, objects, host },
            target: &mut self.target,
        };
        (self.pds).receive_stride((now, arrival), first, packets, taker)
    }

    #[inline(never)]
    fn receive_each<'a>(
        &mut self,
        now: Instant,
        host: &mut impl Host,
        arrival: &Arrival,
        batch: &'a [u8],
        mut packets: impl Iterator<Item = &'a [u8]> + Clone,
    ) {
        let mut tally = self.tally;
        let (pds, mut upper) = self.split(now, host, batch);
        while let Some(packet) = packets.next() {
            match Header::parse_request(packet) {
                Some((request, body)) if arrival.trim.is_none() => {
                    let taken = may_be_middle(request, body)
                        && upper.take_stride(pds, arrival, (request, body), &mut packets);
                    if !taken {
                        pds.receive_request(now, arrival, request, body, &mut upper)
                    }
                }
                _ => upper.on_other_packet(pds, arrival, packet, &mut tally),
            }
            if !upper.target.staging.faults.is_empty() {
                upper.target.amend_faults(now, pds);
            }
        }
        upper.flush_writes(pds);
        self.tally = tally;
    }
}

/// Whether a packet is read data, or neither starts nor ends a request.
#[inline(always)]
fn may_be_middle(request: &Request, body: &[u8]) -> bool {
    let is_inner = |(start, _): (&RequestStart, _)| {
        !(start.has(RequestFlags::SOM) || start.has(RequestFlags::EOM))
    };
    request.prologue.next_header() == NextHeader::RESPONSE_DATA || split(body).is_ok_and(is_inner)
}

impl<H: Host> Dispatch<'_, H> {
    /// Takes `first` and any of `later` that form a stride with it, or nothing. Says which.
    #[inline(never)]
    fn take_stride<'a>(
        &mut self,
        pds: &mut Pds,
        arrival: &Arrival,
        first: (&Request, &'a [u8]),
        later: &mut (impl Iterator<Item = &'a [u8]> + Clone),
    ) -> bool {
        let count = pds.receive_stride((self.env.now, arrival), first, later.clone(), &mut *self);
        if count > 1 {
            later.nth(count as usize - 2);
        }
        count > 0
    }

    /// Takes any packet but a plain request.
    #[inline(never)]
    fn on_other_packet(
        &mut self,
        pds: &mut Pds,
        arrival: &Arrival,
        packet: &[u8],
        tally: &mut Tally,
    ) {
        match Header::parse(packet) {
            Ok((Header::Uud(uud), body)) => self.on_datagram(arrival, uud, body, tally),
            Ok((Header::Rudi(rudi), body)) => self.on_rudi(arrival, rudi, body, tally),
            Ok((Header::Nack(nack), _)) if nack.prologue.has(Flags::RUDI) => {
                self.on_rudi_nack(&arrival.path(), nack, tally);
            }
            Ok(parsed) => {
                // It may close a PDC that staged writes belong to.
                self.flush_writes(pds);
                pds.receive(self.env.now, arrival, parsed, self);
            }
            Err(_) => tally.malformed += 1,
        }
    }

    #[inline]
    fn flush_writes(&mut self, pds: &mut Pds) {
        self.target.staging.flush(self.env.host, self.batch);
        if !self.target.staging.faults.is_empty() {
            self.target.amend_faults(self.env.now, pds);
        }
    }
}
