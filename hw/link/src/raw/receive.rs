//! Taking a burst from the ring, with the checks that the kernel's IP and UDP layers would make.

use uet_sys::packet_socket::Offload;

use super::RawLink;
use super::packet::{Headers, Parsed};
use crate::{Entropy, OVER_IP, Received, RxBurst};

impl RawLink {
    /// None if the ring is empty.
    #[inline]
    pub(super) fn read_ring(&mut self, buffer: &mut [u8]) -> Option<Received> {
        let (frame, standard) = (self.frames.receive()?, self.options.standard_port);
        let read = || {
            let Parsed {
                headers,
                size,
                is_cut,
            } = Headers::parse(frame.start())?;
            let number = match headers.destination.port() {
                OVER_IP => standard,
                number => number,
            };
            let port = *self.ports.get(&number)?;
            let is_trimmed = (self.options.trimmed).contains(&Some(headers.traffic_class >> 2));
            let is_verified = number == standard || is_trimmed || frame.is_verified();
            let (offload, payload) = (frame.offload(), buffer.get_mut(..headers.len)?);
            let is_sound = (is_trimmed || !is_cut)
                && frame.copy_out(size, payload)
                && (is_verified || headers.is_checksum_right(payload));
            // A socket always sends a checksum, and its source port may be the one to reply to.
            let is_standard = headers.checksum == 0 || headers.source.port() == standard;
            is_sound.then(|| RxBurst {
                port,
                source: headers.source,
                destination: headers.destination,
                traffic_class: headers.traffic_class,
                len: headers.len,
                segment_size: match offload.gso_type {
                    Offload::GSO_UDP_L4 => usize::from(offload.gso_size).max(1),
                    _ => headers.len.max(1),
                },
                may_overtake: false,
                echo: (number == standard && is_standard)
                    .then(|| Entropy(headers.source.port().wrapping_sub(standard))),
            })
        };
        let Some(burst) = read() else {
            return Some(Received::Dropped);
        };
        if !self.sockets.is_distrusting() {
            self.learn_encapsulation(&burst);
        }
        self.sockets.counters.count_rx(&burst);
        Some(Received::Burst(burst))
    }

    #[inline]
    pub(super) fn learn_encapsulation(&mut self, burst: &RxBurst) {
        if burst.echo.is_none() {
            return;
        }
        match (burst.destination.port() == OVER_IP) == self.options.is_over_ip {
            true => self.other_encapsulation.remove(&burst.source.ip()),
            false => self.other_encapsulation.insert(self.now, burst.source.ip()),
        }
    }
}
