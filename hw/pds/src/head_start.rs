//! Lets short messages leave before they are submitted, so that their bookkeeping overlaps their
//! flight.

use uet_wire::pds::{Flags, NextHeader, Request};

use crate::pdc::Phase;
use crate::receiver::NOMINAL_OVERHEAD;
use crate::{Entropy, Instant, Path, PdcHandle, Pds};

/// What the packets of some messages would look like, were they submitted and sent now.
#[derive(Clone, Copy, Debug)]
pub struct Runway {
    pdc: PdcHandle,
    pub path: Path,
    pub entropy: Entropy,
    pub payload_size: u16,
    /// Of all the messages.
    pub packets: u32,
    /// There are several, so more may follow and routes are worth changing.
    is_stream: bool,
    first: Request,
    requests_ack: bool,
}

/// As much of some equally long [`crate::Message`]s as decides their packets.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub count: u32,
    pub length: u32,
    pub next_header: NextHeader,
    pub header_size: u8,
    pub awaited: bool,
}

impl Runway {
    #[inline]
    pub fn header(&self, packet: u32) -> Request {
        let mut header = self.first.after(packet);
        if self.requests_ack && packet + 1 == self.packets {
            header.prologue = header.prologue.with(Flags::ACK_REQUEST);
        }
        header
    }
}

impl Pds {
    /// None unless the messages could leave in one burst, with nothing before or beside them.
    #[inline(always)]
    pub fn runway(&self, now: Instant, handle: PdcHandle, message: Outline) -> Option<Runway> {
        let pdc = &self.table[handle];
        let (sender, payload_size) = (&pdc.sender, pdc.sender.mtu.payload_size(now));
        let packets = match message.length <= payload_size.into() {
            true => message.count,
            false => message.count * message.length.div_ceil(payload_size.into()),
        };
        let headers = size_of::<Request>() as u32 + u32::from(message.header_size);
        let bytes = message.count * message.length + packets * (headers + NOMINAL_OVERHEAD);
        let is_clear = pdc.phase == Phase::Open
            && pdc.peer_id.is_some()
            && !(self.has_output() || self.outbox.is_requested)
            && bytes <= self.config.fabric.burst
            && sender.has_room_for(packets, bytes);
        if !is_clear {
            return None;
        }
        Some(Runway {
            pdc: handle,
            path: pdc.path,
            entropy: sender.routes.current,
            payload_size,
            packets,
            is_stream: message.count > 1,
            first: pdc.request_header(sender.next_psn(), message.next_header, Flags::empty()),
            requests_ack: message.awaited || sender.needs_ack_after(bytes),
        })
    }

    /// The packets of `runway` have left. Their messages must be the first ones submitted since,
    /// at the same `now`, and nothing else may have happened to their PDC.
    pub fn note_sent(&mut self, now: Instant, runway: Runway) {
        let pdc = &mut self.table[runway.pdc];
        let sender = &mut pdc.sender;
        // Other bytes under these PSNs would be a silent corruption.
        assert_eq!(sender.next_psn(), runway.first.psn());
        for _ in 0..runway.packets {
            let psn = sender.send(now, runway.entropy, |_| false);
            assert!(psn.is_some(), "the messages are queued");
        }
        let last = sender.next_psn().previous();
        assert!(sender.packet(last).chunk.last);
        sender.end_burst(last);
        if runway.requests_ack {
            sender.note_ack_request();
        }
        if runway.is_stream {
            pdc.spray(now);
        }
        pdc.scheduled = false;
        self.ready.retain(|&ready| ready != runway.pdc);
        self.reschedule(runway.pdc);
    }
}
