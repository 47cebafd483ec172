//! Sends inline messages straight from their ring, and fetches them afterwards.

use std::cmp::Ordering;
use std::slice::from_ref;

use libc::iovec;
use uet_pds::Instant;
use uet_regmap::descriptor::{TxDescriptor, TxFlags};
use uet_regmap::ring::UNIT;
use uet_regmap::status::Status;
use uet_ses::{Body, HeadStart, Headers, Peer, Ses};
use zerocopy::IntoBytes;

use super::context::{Context, EndpointRings, Fetched, av_slot, check_body};
use super::hosts::Surroundings;
use super::rings::WorkRing;
use crate::net::{MAX_PACKETS, Network, Run, SourcePort, is_refusal, part};

const HEADERS: usize = size_of::<Headers>();
/// Up to this size, copying a payload costs less than having the kernel gather it.
const JOINED: usize = 256;
/// The stretch of a ring whose payloads and their headers fit one send.
const MAX_UNITS: u32 = 56 * 1024 / UNIT as u32;

/// The units that wait in the transmit ring of a context's endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    index: usize,
    posted: u32,
}

/// Working space.
#[derive(Default)]
pub(crate) struct Ahead {
    sends: Vec<TxDescriptor>,
    packets: Packets,
}

#[derive(Default)]
struct Packets {
    /// Their headers, and short payloads.
    bytes: Vec<u8>,
    parts: Vec<iovec>,
}

// SAFETY: `parts` holds pointers only during one send.
unsafe impl Send for Packets {}

impl Context {
    /// The posts of the first endpoint that has any.
    #[inline(always)]
    pub fn posts(&self) -> Option<Posted> {
        let mut rings = self.endpoints.iter().enumerate();
        rings.find_map(|(index, rings)| match rings.tx.posted(&self.doorbells) {
            Ok(posted @ 1..) if rings.av.is_some() => Some(Posted { index, posted }),
            _ => None,
        })
    }

    /// What waits to be sent, if it is inline payloads of one length in one ring. The first
    /// `known` have been seen to be so.
    pub fn inline_posts(&self, Posted { index, posted }: Posted, known: u32) -> Option<Fetched> {
        let (rings, others) = self.endpoints[index..].split_first()?;
        let first: TxDescriptor = rings.tx.descriptor(0);
        check_body(&first).ok()?;
        let (units, count) = (first.units(), posted / first.units());
        // A descriptor's first word has its opcode, flags and length.
        let shape = |post: u32| rings.tx.descriptor::<u64>((post * units) as usize * UNIT);
        let is_run = first.flags.contains(TxFlags::INLINE)
            && count * units == posted
            && (known..count).all(|post| shape(post) == shape(0))
            && (others.iter()).all(|other| other.tx.posted(&self.doorbells) == Ok(0));
        let bytes = u64::from(count) * u64::from(first.length);
        is_run.then_some(Fetched { count, bytes })
    }

    /// Sends and then fetches what waits in a ring, if it can leave so. Says whether it did.
    #[inline(always)]
    pub fn send_ahead(
        &mut self,
        (now, Posted { index, posted }): (Instant, Posted),
        ses: &mut Ses,
        world: &mut Surroundings<'_>,
        Ahead { sends, packets }: &mut Ahead,
    ) -> Result<bool, Status> {
        let rings = &mut self.endpoints[index];
        let first: TxDescriptor = rings.tx.descriptor(0);
        let peer = (rings.av).and_then(|av| self.avs[av_slot(av)].peer(first.peer));
        // The limits are soft, and one run may pass them.
        let is_fit = check_body(&first).is_ok() && ses.can_transmit(rings.id);
        let Some(peer) = peer.as_ref().filter(|_| is_fit) else {
            return Ok(false);
        };
        match posted.cmp(&first.units()) {
            Ordering::Less => Ok(false),
            // A copy of its own, in which the compiler leaves out the loops.
            Ordering::Equal => rings.send_ahead(now, ses, world, (from_ref(&first), peer), packets),
            Ordering::Greater => {
                read_sends(&rings.tx, (first, posted), sends);
                rings.send_run_ahead(now, ses, world, (sends, peer), packets)
            }
        }
    }
}

impl EndpointRings {
    #[inline(always)]
    fn send_ahead(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        world: &mut Surroundings<'_>,
        (sends, peer): (&[TxDescriptor], &Peer),
        packets: &mut Packets,
    ) -> Result<bool, Status> {
        let Some(start) = ses.head_start(now, self.id, sends, peer) else {
            return Ok(false);
        };
        if !packets.send(world.network, &start, &self.tx) {
            return Ok(false);
        }
        for send in sends {
            self.fetch_transmit(now, ses, world, send, Some(peer))?;
        }
        ses.note_sent(now, &start);
        self.tx.warm();
        Ok(true)
    }

    #[inline(never)]
    fn send_run_ahead(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        world: &mut Surroundings<'_>,
        run: (&[TxDescriptor], &Peer),
        packets: &mut Packets,
    ) -> Result<bool, Status> {
        self.send_ahead(now, ses, world, run, packets)
    }
}

/// Copies as many descriptors as one send could carry, taking all to be as long as the first.
/// [`Ses::head_start`] checks that they are.
#[inline(never)]
fn read_sends(
    ring: &WorkRing,
    (first, posted): (TxDescriptor, u32),
    sends: &mut Vec<TxDescriptor>,
) {
    sends.clear();
    sends.push(first);
    let units = first.units();
    let mut read = units;
    while read + units <= posted.min(MAX_UNITS) && sends.len() < MAX_PACKETS {
        sends.push(ring.descriptor(read as usize * UNIT));
        read += units;
    }
}

impl Packets {
    /// Says whether the packets count as sent. If not, none has left.
    #[inline(always)]
    fn send(&mut self, network: &mut Network, start: &HeadStart<'_>, ring: &WorkRing) -> bool {
        let (runway, length) = (&start.runway, start.sends[0].length as usize);
        let (packets, payload) = (runway.packets as usize, usize::from(runway.payload_size));
        let run = Run {
            path: runway.path,
            entropy: runway.entropy,
            port: SourcePort::Any,
            segment: HEADERS + length.min(payload),
            packets,
            bytes: packets * HEADERS + start.sends.len() * length,
        };
        // Only the last packet of a send may be short.
        let is_even = || start.sends.len() == 1 || length < payload || length % payload == 0;
        if packets > 1 && !(network.segmentation_offload && packets <= MAX_PACKETS && is_even()) {
            return false;
        }
        self.bytes.clear();
        self.parts.clear();
        if length <= JOINED {
            self.join(start, ring);
        } else {
            // A copy, so that the original can stay in registers.
            self.gather(&start.clone(), ring);
        }
        match network.send(&run, &self.parts) {
            Ok(()) => {}
            Err(error) if is_refusal(&error) => return false,
            Err(_) => network.unsent += packets as u64,
        }
        true
    }

    #[inline(always)]
    fn join(&mut self, start: &HeadStart<'_>, ring: &WorkRing) {
        start.for_each_packet(
            #[inline(always)]
            |headers, send, bytes| {
                self.bytes.extend_from_slice(headers.as_bytes());
                (ring.span(payload_offset(start, send), bytes.len())).append_to(&mut self.bytes);
            },
        );
        let address = self.bytes.as_ptr().expose_provenance();
        self.parts.push(part(address, self.bytes.len()));
    }

    #[inline(never)]
    fn gather(&mut self, start: &HeadStart<'_>, ring: &WorkRing) {
        // The headers must not move once they are pointed at.
        self.bytes.reserve(start.runway.packets as usize * HEADERS);
        start.for_each_packet(|headers, send, bytes| {
            let address = self.bytes.as_ptr().expose_provenance() + self.bytes.len();
            self.bytes.extend_from_slice(headers.as_bytes());
            self.parts.push(part(address, HEADERS));
            let payload = ring.span(payload_offset(start, send) + bytes.start, bytes.len());
            payload.for_each_piece(|address, len| self.parts.push(part(address, len)));
        });
    }
}

#[inline(always)]
fn payload_offset(start: &HeadStart<'_>, send: usize) -> usize {
    send * start.sends[0].units() as usize * UNIT + size_of::<TxDescriptor>()
}
