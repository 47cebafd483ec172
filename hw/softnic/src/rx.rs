//! The receive path: a burst comes from the link, is opened, and goes to the transport.
//!
//! It lies in the receive buffer until every check is done, so that no byte of a bad packet reaches
//! user memory.

use std::io;
use std::ops::Range;

use uet_link::{
    Disconnection, Entropy, Instant, Link, Obstacle, PacketBuffer, Received, RxBurst, TxBurst,
};
use uet_pds::{Arrival, Cause};
use uet_ses::Ses;
use uet_wire::pds::{PacketType, Prologue};
use zerocopy::IntoBytes;

use crate::function::SesHost;
use crate::protection::{self, Flow, Overhead, Protection, mismatch};
use crate::rails::Rails;
use crate::{Dscp, ProtectionMode, WireOptions};

/// A second copy of fewer bytes costs no more than a second poll.
const LEAST_PENDING_BYTES: usize = 8 * 1024;

/// Packets in the receive buffer that have been opened.
struct Opened {
    arrival: Arrival,
    bytes: Range<usize>,
    segment_size: usize,
    overhead: Overhead,
}

/// What one step has taken.
#[derive(Clone, Copy, Default)]
pub(crate) struct Taken {
    pub bytes: usize,
    /// See [`RxBurst::may_overtake`].
    pub may_overtake: bool,
}

pub(crate) struct RxPath {
    buffer: PacketBuffer,
    /// The rest of a burst, which waits for the next step.
    pending: Option<Opened>,
    dscp: Dscp,
    mode: ProtectionMode,
    protection: Option<Box<dyn Protection>>,
    /// Packets with a wrong trailer, or with one where none was expected.
    pub drop_crc: u64,
    /// Empty datagrams.
    pub drop_malformed: u64,
}

impl RxPath {
    pub fn new(link: &dyn Link, options: &WireOptions) -> io::Result<Self> {
        Ok(Self {
            buffer: PacketBuffer::new(PacketBuffer::RX_SIZE, link.properties().gathers)?,
            pending: None,
            dscp: options.dscp,
            mode: options.protection,
            protection: protection::new(options.protection),
            drop_crc: 0,
            drop_malformed: 0,
        })
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Takes one burst or report, or returns None if the link has none.
    #[inline]
    pub fn step(
        &mut self,
        now: Instant,
        ses: &mut Ses,
        rails: &mut Rails,
        host: &mut SesHost<'_>,
    ) -> Option<Taken> {
        if let Some(opened) = self.pending.take() {
            self.deliver(now, &opened, ses, rails, host);
            return Some(Taken::default());
        }
        match host.link.receive(now, &mut self.buffer)? {
            Received::Burst(burst) => {
                self.take_burst(now, &burst, ses, rails, host);
                return Some(Taken {
                    bytes: burst.len,
                    may_overtake: burst.may_overtake,
                });
            }
            Received::Undeliverable(report) => {
                let cause = match report.obstacle {
                    Obstacle::PortClosed => Cause::PortClosed,
                    Obstacle::TooBig => Cause::PathMtu,
                };
                let quote = &self.buffer[..report.len];
                ses.on_undeliverable(now, host, &report.path, quote, cause);
            }
            Received::Disconnected(path, reason) => {
                let cause = match reason {
                    Disconnection::PortClosed => Cause::PortClosed,
                    Disconnection::Garbage => Cause::Rejected,
                };
                ses.on_disconnected(now, host, &path, cause);
            }
            Received::Dropped => {}
        }
        Some(Taken::default())
    }

    #[inline]
    fn take_burst(
        &mut self,
        now: Instant,
        burst: &RxBurst,
        ses: &mut Ses,
        rails: &mut Rails,
        host: &mut SesHost<'_>,
    ) {
        let flow = Flow {
            source: burst.source,
            destination: burst.destination,
        };
        let mut opened = Opened {
            arrival: Arrival {
                port: burst.port,
                source: burst.source,
                class: self.dscp.reply_class(burst.dscp()),
                marked: burst.is_marked(),
                trim: self.dscp.trim(burst.dscp()),
            },
            bytes: 0..0,
            segment_size: burst.segment_size,
            overhead: Overhead::default(),
        };
        self.drop_malformed += u64::from(burst.len == 0);
        let mut may_notify = true;
        while opened.bytes.end < burst.len {
            self.open(&flow, &mut opened, burst.len);
            if opened.bytes.is_empty() {
                opened.bytes.end = burst.len.min(opened.bytes.start + burst.segment_size);
                self.refuse(now, &flow, &opened, &mut may_notify, ses, host);
                continue;
            }
            if let Some(ack) = self.split_off_ack(&mut opened, burst.len) {
                self.deliver(now, &ack, ses, rails, host);
                if ses.has_events() {
                    return self.pending = Some(opened);
                }
                return self.deliver(now, &opened, ses, rails, host);
            }
            self.deliver(now, &opened, ses, rails, host);
        }
    }

    /// Moves `opened` on to the next packets that pass, up to `end`. If the first does not, to none.
    #[inline]
    fn open(&mut self, flow: &Flow, opened: &mut Opened, end: usize) {
        let (start, size) = (opened.bytes.end, opened.segment_size);
        let packets = &mut self.buffer[start..end];
        let len = match &mut self.protection {
            // It has lost any trailer, and only its header is used.
            _ if opened.arrival.trim.is_some() => packets.len(),
            None => mismatch::open_unprotected(flow, packets, size),
            Some(protection) => {
                opened.overhead = protection.overhead();
                mismatch::open_protected(&mut **protection, flow, packets, size)
            }
        };
        opened.bytes = start..start + len;
    }

    /// Splits off the ACK that ends a long burst, so that the application hears of it first.
    ///
    /// The rest is often the answer to what the ACK completes. An application that waits for its
    /// send posts the receive only then, so the answer would be unexpected, and be copied twice or
    /// even sent twice.
    #[inline]
    fn split_off_ack(&self, opened: &mut Opened, end: usize) -> Option<Opened> {
        if opened.bytes.len() <= LEAST_PENDING_BYTES || opened.bytes.end < end {
            return None;
        }
        let last = end - end % opened.segment_size..end;
        let packet = self.buffer[last.clone()].get(opened.overhead.header..)?;
        let (prologue, _) = uet_wire::split::<Prologue>(packet).ok()?;
        (prologue.kind() == PacketType::ACK_CC).then(|| {
            opened.bytes.end = last.start;
            Opened {
                bytes: last,
                ..*opened
            }
        })
    }

    fn deliver(
        &self,
        now: Instant,
        opened: &Opened,
        ses: &mut Ses,
        rails: &mut Rails,
        host: &mut SesHost<'_>,
    ) {
        let mut host = host.receiving_from(&self.buffer);
        let (bytes, overhead) = (&self.buffer[opened.bytes.clone()], opened.overhead);
        let packets = (bytes.chunks(opened.segment_size)).map(move |packet| overhead.strip(packet));
        let mut arrival = opened.arrival;
        if rails.has_interfaces() {
            match rails.admit(&arrival, packets.clone(), ses.pds()) {
                Some(at_home) => arrival = at_home,
                None => return,
            }
        }
        ses.receive(now, &mut host, &arrival, packets);
    }

    /// Deals with the one packet in `refused`, which did not pass. A burst gets one notice at most.
    #[cold]
    fn refuse(
        &mut self,
        now: Instant,
        flow: &Flow,
        refused: &Opened,
        may_notify: &mut bool,
        ses: &mut Ses,
        host: &mut SesHost<'_>,
    ) {
        let (packet, path) = (
            &mut self.buffer[refused.bytes.clone()],
            refused.arrival.path(),
        );
        let notice = mismatch::parse_notice(flow, packet);
        self.drop_crc += u64::from(notice.is_none() || self.protection.is_none());
        if let Some(notice) = notice.filter(|notice| notice.theirs != self.mode) {
            let quote = notice.refused.as_bytes();
            ses.on_undeliverable(now, host, &path, quote, Cause::Protection);
        } else if *may_notify
            // The notice leaves from the home port, whichever port the packet came to.
            && let Some(destination) = host.link.source(&path, Entropy::HOME)
            && let Some(notice) = mismatch::notice(self.mode, &Flow { destination, ..*flow }, packet)
        {
            *may_notify = false;
            // It gathers nothing, so it cannot fail.
            let _ = host
                .link
                .transmit(&TxBurst::new(&path, Entropy::HOME, &notice, notice.len()));
        }
    }
}
