//! Taking a burst from the ring, with the checks that the kernel's IP and UDP layers would make.

use uet_sys::packet_socket::Offload;

use super::RawLink;
use super::packet::{Headers, Parsed};
use crate::{Entropy, OVER_IP, Received, RxBurst};

/// As many as GRO joins.
const MAX_SEGMENTS: usize = 64;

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
        let Some(mut burst) = read() else {
            return Some(Received::Dropped);
        };
        while self.join_next(&mut burst, buffer) {}
        if !self.sockets.is_distrusting() {
            self.learn_encapsulation(&burst);
        }
        self.sockets.counters.count_rx(&burst);
        Some(Received::Burst(burst))
    }

    /// Adds the next frame to a burst that it continues, as GRO would. Standard packets come one by one.
    #[inline]
    fn join_next(&mut self, burst: &mut RxBurst, buffer: &mut [u8]) -> bool {
        let may_grow = burst.echo.is_some()
            && burst.len.is_multiple_of(burst.segment_size)
            && (1..MAX_SEGMENTS).contains(&(burst.len / burst.segment_size))
            && !self.options.trimmed.contains(&Some(burst.dscp()));
        let Some(frame) = may_grow.then(|| self.frames.receive()).flatten() else {
            return false;
        };
        let continues = |next: &Parsed| {
            let it = &next.headers;
            (it.source, it.destination) == (burst.source, burst.destination)
                && (it.traffic_class, it.checksum) == (burst.traffic_class, 0)
                && (1..=burst.segment_size.min(buffer.len() - burst.len)).contains(&it.len)
                && !next.is_cut
                && frame.is_whole()
                && frame.offload().gso_type == 0
        };
        let Some(next) = Headers::parse(frame.start()).filter(continues) else {
            frame.put_back();
            return false;
        };
        let is_copied = frame.copy_out(next.size, &mut buffer[burst.len..][..next.headers.len]);
        burst.len += usize::from(is_copied) * next.headers.len;
        is_copied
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
