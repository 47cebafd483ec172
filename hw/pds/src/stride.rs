//! Consecutive packets whose PDS headers differ only in PSN: the middle of a long message or, on
//! the way in, a run of short ones.
//!
//! Nothing is decided between them, so they are sent and received together. The outcome is that of
//! taking them one by one.

use uet_wire::PdcId;
use uet_wire::pds::{Flags, Header, Request};
use uet_wire::ses::Response;
use zerocopy::IntoBytes;

use crate::pdc::{Phase, Role};
use crate::{Arrival, Chunk, Delivery, Entropy, Instant, PacketSink, Path, Pds};

/// Packets to send on an open PDC. None of them starts or ends its message.
#[derive(Clone, Copy, Debug)]
pub struct Stride<'a> {
    pub path: &'a Path,
    pub entropy: Entropy,
    pub count: u32,
    pub starts_burst: bool,
    /// The first packet's.
    pub header: Request,
    pub chunk: Chunk,
}

impl Stride<'_> {
    /// Each packet's PDS header and chunk.
    #[inline(always)]
    pub fn packets(&self) -> impl Iterator<Item = (Request, Chunk)> {
        (0..self.count).map(|index| {
            let offset = self.chunk.offset + index * self.chunk.length;
            (
                self.header.after(index),
                Chunk {
                    offset,
                    ..self.chunk
                },
            )
        })
    }

    /// Sends the packets one by one. `write` appends what follows the PDS header.
    pub fn unroll<S: PacketSink + ?Sized>(
        &self,
        sink: &mut S,
        mut write: impl FnMut(Chunk, &mut S),
    ) {
        for (header, chunk) in self.packets() {
            sink.begin(self.path, self.entropy);
            sink.put(header.as_bytes());
            write(chunk, sink);
            sink.end();
        }
    }
}

/// Takes a stride's packets.
pub trait StrideTaker {
    /// Offers a packet, and `later` ones of the same size with the following PSNs. Returns how many
    /// of them were taken with a default verdict, and the last one's response. The rest go to
    /// [`crate::Upper::deliver`], and must fare there as if they had not been offered.
    fn take<'a>(
        self,
        delivery: Delivery<'_>,
        body: &'a [u8],
        later: impl Iterator<Item = &'a [u8]>,
    ) -> (u32, Option<Response>);
}

impl Pds {
    /// Takes `request` and as many of `later` as continue it, provided that they come in order and
    /// call for nothing but an ACK. Returns how many packets that made; if none, the PDC is unchanged.
    ///
    /// The arrival must be as for [`Self::receive_request`].
    #[inline(always)]
    pub fn receive_stride<'a>(
        &mut self,
        (now, arrival): (Instant, &Arrival),
        (request, body): (&Request, &'a [u8]),
        later: impl Iterator<Item = &'a [u8]>,
        taker: impl StrideTaker,
    ) -> u32 {
        let flags = request.prologue.flags();
        let is_plain = (flags - Flags::ACK_REQUEST).is_empty() && !arrival.marked;
        let Some(handle) = is_plain
            .then(|| self.table.by_id(PdcId(request.dpdcid.get())))
            .flatten()
        else {
            return 0;
        };
        let (pdc, psn) = (&mut self.table[handle], request.psn());
        let is_open = pdc.phase != Phase::Closing && pdc.peer_id.is_some();
        if !(is_open && pdc.accepts(arrival, request.source()) && pdc.receiver.is_calm_before(psn))
        {
            return 0;
        }
        let later = later.zip(1..).map_while(|(packet, index)| {
            let (header, next) = Header::parse_request(packet)?;
            (header.is_after(request, index) && next.len() == body.len()).then_some(next)
        });
        let delivery = Delivery {
            pdc: handle,
            path: &pdc.path,
            psn,
            next_header: request.prologue.next_header(),
            at_target: pdc.role == Role::Target,
            backlog: pdc.sender.backlog(),
        };
        let (count, response) = taker.take(delivery, body, later);
        if count > 0 {
            pdc.heard(now);
            let size = size_of::<Request>() + body.len();
            let urgency = (pdc.receiver).record_stride(
                now,
                (count, size),
                (flags, response),
                &self.config.fabric,
            );
            self.want_ack(now, handle, urgency);
        }
        count
    }
}
