//! Sends inline messages straight from their ring, and fetches them afterwards.

use libc::iovec;
use uet_pds::Instant;
use uet_regmap::descriptor::{TxDescriptor, TxFlags};
use uet_regmap::ring::UNIT;
use uet_regmap::status::Status;
use uet_ses::{Body, HeadStart, Headers, Ses};
use zerocopy::IntoBytes;

use super::context::{Context, Fetched, av_slot, check_body};
use super::hosts::Surroundings;
use super::rings::WorkRing;
use crate::net::{MAX_PACKETS, Network, Run, SourcePort, is_refusal, part};

const HEADERS: usize = size_of::<Headers>();
/// Up to this size, copying a payload costs less than having the kernel gather it.
const JOINED: usize = 256;
/// The stretch of a ring whose payloads and their headers fit one send.
const MAX_UNITS: u32 = 56 * 1024 / UNIT as u32;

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
    /// The first endpoint with posts in its transmit ring, and their units.
    #[inline(always)]
    fn first_poster(&self) -> Option<(usize, u32)> {
        let mut rings = self.endpoints.iter().enumerate();
        rings.find_map(|(index, rings)| match rings.tx.posted(&self.doorbells) {
            Ok(posted @ 1..) if rings.av.is_some() => Some((index, posted)),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn has_posts(&self) -> bool {
        self.first_poster().is_some()
    }

    /// What waits to be sent, if it is inline payloads of one length in one ring. The first
    /// `known` have been seen to be so.
    pub fn inline_posts(&self, known: u32) -> Option<Fetched> {
        let (index, posted) = self.first_poster()?;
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

    /// Sends and then fetches what waits in that ring, if it can leave so. Says whether it did.
    #[inline(always)]
    pub fn send_ahead(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        world: &mut Surroundings<'_>,
        Ahead { sends, packets }: &mut Ahead,
    ) -> Result<bool, Status> {
        if let Some((index, posted)) = self.first_poster()
            && let rings = &mut self.endpoints[index]
            && let Some(first) = read_sends(&rings.tx, posted, sends)
            && let Some(peer) = rings
                .av
                .and_then(|av| self.avs[av_slot(av)].peer(first.peer))
            // The limits are soft, and one run may pass them.
            && ses.can_transmit(rings.id)
            && let Some(start) = ses.head_start(now, rings.id, sends, &peer)
            && packets.send(world.network, &start, &rings.tx)
        {
            for send in start.sends {
                rings.fetch_transmit(now, ses, world, send, Some(&peer))?;
            }
            ses.note_sent(now, &start);
            return Ok(true);
        }
        Ok(false)
    }
}

/// Copies as many descriptors as one send could carry, taking all to be as long as the first.
/// [`Ses::head_start`] checks that they are.
#[inline(always)]
fn read_sends<'a>(
    ring: &WorkRing,
    posted: u32,
    sends: &'a mut Vec<TxDescriptor>,
) -> Option<&'a TxDescriptor> {
    sends.clear();
    sends.push(ring.descriptor(0));
    check_body(&sends[0]).ok()?;
    let units = sends[0].units();
    let mut read = units;
    while read + units <= posted.min(MAX_UNITS) && sends.len() < MAX_PACKETS {
        sends.push(ring.descriptor(read as usize * UNIT));
        read += units;
    }
    sends.first().filter(|_| units <= posted)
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
            self.gather(start, ring);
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
