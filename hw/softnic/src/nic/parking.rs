//! An answer that comes in one batch with the ACK of its question.
//!
//! An application that waits for its send posts the receive only afterwards, so the answer would
//! be unexpected, and be copied twice or even sent twice. The ACK is therefore taken first, and
//! the rest waits for the next turn, as it might have done in the socket.

use uet_pds::{Arrival, Instant};
use uet_wire::pds::{Header, NextHeader, PacketType, Prologue};
use uet_wire::ses::{Opcode, RequestFlags, RequestStart};
use uet_wire::split;

use super::Nic;
use crate::function::Surroundings;

/// A second copy of less than this costs no more than a second turn.
const LEAST_BYTES: usize = 8 * 1024;

/// Packets of `segment` bytes at the start of the ingress buffer.
#[derive(Clone, Copy)]
pub(super) struct Landed {
    pub arrival: Arrival,
    pub len: usize,
    pub segment: usize,
}

/// Whether a batch starts a send that could be deferred, and ends with an ACK.
#[inline]
pub(super) fn is_answer_with_ack(batch: &[u8], segment: usize) -> bool {
    batch.len() > LEAST_BYTES && starts_deferrable_send(batch) && ends_with_ack(batch, segment)
}

fn starts_deferrable_send(packet: &[u8]) -> bool {
    Header::parse_request(packet)
        .filter(|(request, _)| request.prologue.next_header() == NextHeader::STANDARD_REQUEST)
        .and_then(|(_, body)| split::<RequestStart>(body).ok())
        .is_some_and(|(start, _)| {
            let deferrable = [Opcode::DEFERRABLE_SEND, Opcode::DEFERRABLE_TSEND];
            start.has(RequestFlags::SOM) && deferrable.contains(&start.opcode())
        })
}

fn ends_with_ack(batch: &[u8], segment: usize) -> bool {
    split::<Prologue>(batch.chunks_exact(segment).remainder())
        .is_ok_and(|(prologue, _)| prologue.kind() == PacketType::ACK_CC)
}

impl Nic {
    /// Takes the ACK of a batch that [`is_answer_with_ack`], and parks the rest if that has given
    /// the application news.
    #[inline(never)]
    pub(super) fn take_ack_first(&mut self, now: Instant, mut landed: Landed) {
        let end = landed.len;
        landed.len -= end % landed.segment;
        let ack = &self.ingress.buffer[landed.len..end];
        let mut world = Surroundings {
            hosts: &self.hosts,
            network: &mut self.network,
        };
        (self.ses).receive(now, &mut world, &landed.arrival, ack, ack.chunks(ack.len()));
        self.ingress.parked = Some(landed);
        if !self.ses.has_events() {
            self.unpark(now);
        }
    }

    /// Must precede any read into the ingress buffer, and the closing of a port.
    #[inline(always)]
    pub(super) fn unpark(&mut self, now: Instant) {
        if self.ingress.parked.is_some() {
            self.take_parked(now);
        }
    }

    #[inline(never)]
    fn take_parked(&mut self, now: Instant) {
        if let Some(landed) = self.ingress.parked.take() {
            self.take_batch(now, &landed);
        }
    }
}
