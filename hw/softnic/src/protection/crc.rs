//! UET's trailer: CRC-32C over both IP addresses, the UDP header and the packet.

use crc_fast::{CrcAlgorithm, Digest};
use uet_link::SecureDomain;

use super::{Flow, Overhead, Passed, Protection};

pub(super) const TRAILER: usize = 4;
pub(super) const OVERHEAD: Overhead = Overhead {
    header: 0,
    trailer: TRAILER,
};

/// A digest that has taken the headers of a packet with `size` bytes, its trailer included.
fn start(flow: &Flow, size: usize) -> Digest {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    flow.covered(size, |bytes| digest.update(bytes));
    digest
}

/// The state of the digest after the last headers, which the next packet is likely to share.
#[derive(Default)]
struct Headers(Option<(Flow, usize, u64)>);

impl Headers {
    /// Gives `visit` the place of each packet's trailer, and its right value, until it returns
    /// false. Returns the bytes of the packets before that one.
    #[inline]
    fn for_each_trailer(
        &mut self,
        flow: &Flow,
        burst: &mut [u8],
        segment_size: usize,
        mut visit: impl FnMut(&mut [u8; TRAILER], [u8; TRAILER]) -> bool,
    ) -> usize {
        self.0.take_if(|(known, ..)| known != flow);
        let mut len = 0;
        for packet in burst.chunks_mut(segment_size) {
            let size = packet.len();
            self.0.take_if(|(_, known, _)| *known != size);
            let new = || (*flow, size, start(flow, size).get_state());
            let (.., state) = self.0.get_or_insert_with(new);
            let Some((body, trailer)) = packet.split_last_chunk_mut() else {
                break;
            };
            let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, *state);
            digest.update(body);
            if !visit(trailer, (digest.finalize() as u32).to_be_bytes()) {
                break;
            }
            len += size;
        }
        len
    }
}

#[derive(Default)]
pub(super) struct Crc {
    tx: Headers,
    rx: Headers,
}

impl Crc {
    fn add_trailers(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) {
        (self.tx).for_each_trailer(flow, burst, segment_size, |trailer, right| {
            *trailer = right;
            true
        });
    }

    fn check_trailers(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> usize {
        (self.rx).for_each_trailer(flow, burst, segment_size, |trailer, right| {
            *trailer == right
        })
    }
}

impl Protection for Crc {
    fn seal(
        &mut self,
        flow: &Flow,
        _: SecureDomain,
        burst: &mut [u8],
        segment_size: usize,
    ) -> bool {
        self.add_trailers(flow, burst, segment_size);
        true
    }

    fn open(&mut self, flow: &Flow, burst: &mut [u8], segment_size: usize) -> Passed {
        Passed {
            len: self.check_trailers(flow, burst, segment_size),
            ..Passed::default()
        }
    }
}

/// One packet with its trailer.
pub(super) fn sealed(flow: &Flow, packet: &[u8]) -> Vec<u8> {
    let mut sealed = [packet, &[0; TRAILER]].concat();
    Crc::default().add_trailers(flow, &mut sealed, usize::MAX);
    sealed
}

/// Whether one packet ends with the right trailer.
pub(super) fn is_sealed(flow: &Flow, packet: &mut [u8]) -> bool {
    Crc::default().check_trailers(flow, packet, usize::MAX) > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    const BARE_ACK: [u8; 12] = [0x38, 0, 0, 0, 0, 0, 0, 0x64, 0, 2, 0, 1];

    fn flow(source: &str, destination: &str) -> Flow {
        Flow {
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
        }
    }

    #[test]
    fn the_worked_examples_hold_anywhere_in_a_burst() {
        let v4 = flow("192.0.2.1:49152", "192.0.2.2:4793");
        let v6 = flow("[2001:db8::1]:49152", "[2001:db8::2]:4793");
        let mut crc = Crc::default();
        for (flow, trailer) in [
            (v4, [0x85, 0xDD, 0x05, 0x88]),
            (v6, [0xF4, 0xE8, 0x3E, 0x38]),
        ] {
            let (blank, right) = (
                [&BARE_ACK[..], &[0; 4]].concat(),
                [&BARE_ACK[..], &trailer].concat(),
            );
            let mut burst = blank.repeat(3);
            crc.add_trailers(&flow, &mut burst, 16);
            assert_eq!(burst, right.repeat(3));
            let mut burst = [&[7; 40][..], &blank].concat();
            crc.add_trailers(&flow, &mut burst, 40);
            assert_eq!(burst[40..], right);
        }
    }

    #[test]
    fn any_flipped_bit_or_other_flow_fails() {
        let flow = flow("192.0.2.1:49152", "192.0.2.2:4793");
        let (mut crc, mut burst) = (Crc::default(), sealed(&flow, &BARE_ACK).repeat(3));
        assert_eq!(crc.check_trailers(&flow, &mut burst, 16), 48);
        assert_eq!(crc.check_trailers(&flow.reversed(), &mut burst, 16), 0);
        for bit in 0..burst.len() * 8 {
            let (mut damaged, before) = (burst.clone(), bit / 8 / 16 * 16);
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(crc.check_trailers(&flow, &mut damaged, 16), before);
            assert_eq!(crc.check_trailers(&flow, &mut burst[..bit / 8], 16), before);
        }
    }
}
