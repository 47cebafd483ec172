//! Sends an inline message straight from its ring.

use std::io;
use std::ops::Range;

use uet_regmap::descriptor::MAX_INLINE;
use uet_ses::{HeadStart, Headers, MIN_PAYLOAD};
use zerocopy::IntoBytes;

use super::Network;
use super::send::{Run, part};
use crate::shared_memory::Window;

const HEADERS: usize = size_of::<Headers>();
/// Up to this size, copying a payload costs less than having the kernel gather it.
const JOINED: usize = 256;
const MAX_PACKETS: usize = MAX_INLINE.div_ceil(MIN_PAYLOAD as usize);

impl Network {
    /// `payload` lies in `ring`. After an error no packet has left.
    #[inline(always)]
    pub fn send_ahead(
        &mut self,
        start: &HeadStart,
        ring: &Window,
        payload: Range<usize>,
    ) -> io::Result<()> {
        let packets = start.runway.packets as usize;
        let run = Run {
            path: start.runway.path,
            entropy: start.runway.entropy,
            any_port: true,
            segment: HEADERS + usize::from(start.runway.payload_size),
            packets,
            bytes: packets * HEADERS + payload.len(),
        };
        if payload.len() > JOINED {
            return self.send_gathered(start, &run, ring.address_of(payload));
        }
        let mut packet = [0; HEADERS + JOINED];
        packet[..HEADERS].copy_from_slice(start.packet(0).0.as_bytes());
        ring.copy_out(payload.start, &mut packet[HEADERS..run.bytes]);
        self.send(
            &run,
            &[part(packet.as_ptr().expose_provenance(), run.bytes)],
        )
    }

    #[inline(never)]
    fn send_gathered(&mut self, start: &HeadStart, run: &Run, payload: usize) -> io::Result<()> {
        if run.packets > 1 && !self.segmentation_offload {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut headers = [Headers::default(); MAX_PACKETS];
        let mut parts = [[part(0, 0); 2]; MAX_PACKETS];
        for (packet, headers) in headers[..run.packets].iter_mut().enumerate() {
            let bytes;
            (*headers, bytes) = start.packet(packet as u32);
            parts[packet] = [
                part(headers.as_bytes().as_ptr().expose_provenance(), HEADERS),
                part(payload + bytes.start, bytes.len()),
            ];
        }
        self.send(run, parts[..run.packets].as_flattened())
    }
}
