//! The receive path: a burst comes from the link, is opened, and goes to the transport.
//!
//! It lies in the receive buffer until every check is done, so that no byte of a bad packet reaches
//! user memory.

use std::ops::Range;
use std::{io, iter};

use uet_link::{
    Disconnection, Entropy, Instant, Link, OVER_IP, Obstacle, PacketBuffer, Path, Received,
    RxBurst, TxBurst, Undeliverable,
};
use uet_pds::{Arrival, Cause};
use uet_regmap::address::STANDARD_PORT;
use uet_ses::Ses;
use uet_wire::pds::{Header, PacketType, Prologue};
use zerocopy::IntoBytes;

use crate::function::SesHost;
use crate::protection::{Flow, Overhead, Passed, Protection, mismatch};
use crate::rails::Rails;
use crate::tx::TxPath;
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
    /// Packets that TSS has refused.
    pub drop_auth: u64,
    /// Empty datagrams.
    pub drop_malformed: u64,
}

impl RxPath {
    pub fn new(
        link: &dyn Link,
        options: &WireOptions,
        protection: Option<Box<dyn Protection>>,
    ) -> io::Result<Self> {
        Ok(Self {
            buffer: PacketBuffer::new(PacketBuffer::RX_SIZE, link.properties().gathers)?,
            pending: None,
            dscp: options.dscp,
            mode: options.protection,
            protection,
            drop_crc: 0,
            drop_auth: 0,
            drop_malformed: 0,
        })
    }

    pub fn forget_keys(&mut self) {
        self.protection.iter_mut().for_each(|it| it.forget_keys());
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
        tx: &TxPath,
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
            Received::Undeliverable(report) => self.take_report(now, &report, ses, tx, host),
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

    /// Anyone can send an ICMP error. So under TSS one can make packets smaller, and no more.
    #[cold]
    fn take_report(
        &self,
        now: Instant,
        report: &Undeliverable,
        ses: &mut Ses,
        tx: &TxPath,
        host: &mut SesHost<'_>,
    ) {
        let cause = match report.obstacle {
            Obstacle::PortClosed => Cause::PortClosed,
            Obstacle::TooBig => Cause::PathMtu,
        };
        let quote = &self.buffer[..report.len];
        if self.mode != ProtectionMode::Tss {
            ses.on_undeliverable(now, host, &report.path, quote, cause);
        } else if let (Cause::PathMtu, Some(peeked)) = (cause, tx.peek_quote(quote)) {
            let path = Path {
                domain: peeked.domain,
                ..report.path
            };
            ses.on_undeliverable(now, host, &path, &peeked.bytes, cause);
        }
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
                class: self.dscp.reply_class(burst.dscp()),
                marked: burst.is_marked(),
                trim: self.dscp.trim(burst.dscp()),
                is_at_other_port: ![STANDARD_PORT, OVER_IP].contains(&burst.destination.port()),
                ..Arrival::new(burst.port, burst.source)
            },
            bytes: 0..0,
            segment_size: burst.segment_size,
            overhead: Overhead::default(),
        };
        if burst.echo.is_some() {
            opened.arrival.echo = burst.echo;
            opened.arrival.source.set_port(STANDARD_PORT);
        }
        self.drop_malformed += u64::from(burst.len == 0);
        if opened.arrival.trim.is_some() && self.mode == ProtectionMode::Tss {
            return self.take_trimmed(now, burst, &opened.arrival, ses, rails, host);
        }
        let mut may_notify = true;
        while opened.bytes.end < burst.len {
            self.open(&flow, &mut opened, burst.len);
            if opened.bytes.is_empty() {
                opened.bytes.end = burst.len.min(opened.bytes.start + burst.segment_size);
                self.refuse(now, &flow, &opened, &mut may_notify, ses, host);
                continue;
            }
            if opened.arrival.domain.is_secure() {
                host.link.on_authenticated(burst);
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

    /// Under TSS, only enough of a trimmed request is decrypted to ask for it again.
    #[cold]
    fn take_trimmed(
        &mut self,
        now: Instant,
        burst: &RxBurst,
        arrival: &Arrival,
        ses: &mut Ses,
        rails: &mut Rails,
        host: &mut SesHost<'_>,
    ) {
        for packet in self.buffer[..burst.len].chunks(burst.segment_size) {
            let peeked = (self.protection.as_ref()).and_then(|it| it.peek_trimmed(packet));
            let is_request = |bytes| matches!(Header::parse(bytes), Ok((Header::Request(..), _)));
            let Some(peeked) = peeked.as_ref().filter(|it| is_request(&it.bytes)) else {
                self.drop_auth += 1;
                continue;
            };
            let arrival = Arrival {
                domain: peeked.domain,
                stamp: peeked.stamp,
                ..*arrival
            };
            pass_on(
                now,
                arrival,
                iter::once(&peeked.bytes[..]),
                ses,
                rails,
                host,
            );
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
                let Passed { len, domain, stamp } = match self.mode {
                    ProtectionMode::Tss => protection.open(flow, packets, size),
                    _ => mismatch::open_protected(&mut **protection, flow, packets, size),
                };
                (opened.arrival.domain, opened.arrival.stamp) = (domain, stamp);
                opened.overhead = self.mode.overhead();
                len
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
        pass_on(now, opened.arrival, packets, ses, rails, &mut host);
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
        if self.mode == ProtectionMode::Tss {
            return self.drop_auth += 1;
        }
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
            && let source = host.link.destination(&path)
            && let Some(notice) = mismatch::notice(self.mode, &Flow { source, destination }, packet)
        {
            *may_notify = false;
            // It gathers nothing, so it cannot fail.
            let _ = host
                .link
                .transmit(&TxBurst::new(&path, Entropy::HOME, &notice, notice.len()));
        }
    }
}

/// Gives packets to the transport, as having come between the home addresses.
#[inline(always)]
fn pass_on<'a>(
    now: Instant,
    mut arrival: Arrival,
    packets: impl Iterator<Item = &'a [u8]> + Clone,
    ses: &mut Ses,
    rails: &mut Rails,
    host: &mut SesHost<'_>,
) {
    if rails.has_interfaces() {
        match rails.admit(&arrival, packets.clone(), ses.pds()) {
            Some(at_home) => arrival = at_home,
            None => return,
        }
    }
    ses.receive(now, host, &arrival, packets);
}
