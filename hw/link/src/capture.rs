//! Appends a link's packets to a pcap file, one per frame, under rebuilt IP and UDP headers.
//!
//! Each frame is one appending write, so the NICs of many processes can share a file.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use etherparse::{EtherType, IpEcn, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder};
use uet_sys::cancel;
use uet_sys::fork::PrivateFd;
use uet_sys::signals::write_without_signals;
use zerocopy::IntoBytes;

use crate::{Instant, Link, Received, RxBurst, TxBurst, Unmapped, Wrapper};

/// Nanosecond stamps, version 2.4, whole frames, and Linux cooked headers, which tell the direction.
const FILE_HEADER: [u32; 6] = [0xA1B2_3C4D, 4 << 16 | 2, 0, 0, 1 << 18, 113];
const INCOMING: u16 = 0;
const OUTGOING: u16 = 4;
const NO_LINK_ADDRESS: u16 = 0xFFFE;
const HOP_LIMIT: u8 = 64;

pub struct Capture(PrivateFd);

/// What the packets of one burst have in common.
struct Flow {
    direction: u16,
    source: SocketAddr,
    destination: SocketAddr,
    is_marked: bool,
}

impl Capture {
    /// Starts a capture, or continues one. Any other file is left as it is.
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            let file = PrivateFd::open_path(path, libc::O_CREAT | libc::O_APPEND)?;
            file.with_file(|file| {
                file.lock()
                    .and_then(|()| begin(file))
                    .and_then(|()| file.unlock())
            })?;
            io::Result::Ok(Self(file))
        };
        open().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("FI_UET_PCAP={}: {error}", path.display()),
            )
        })
    }

    #[cold]
    fn record(&self, flow: &Flow, bytes: &[u8], segment_size: usize) {
        for frame in bytes.chunks(segment_size).filter_map(|p| flow.frame(p)) {
            let time = (SystemTime::now().duration_since(UNIX_EPOCH)).unwrap_or_default();
            let size = frame.len() as u32;
            let header = [time.as_secs() as u32, time.subsec_nanos(), size, size];
            let record = [header.as_bytes(), &frame].concat();
            // A full disk, or the limit on file size, costs the capture and not the transfer.
            let write = || self.0.with_file(|mut file| file.write(&record));
            let _ = cancel::deferred(|| write_without_signals(write));
        }
    }
}

impl Wrapper for Capture {
    const READS_TX_BYTES: bool = true;

    fn transmit(&mut self, inner: &mut dyn Link, burst: &TxBurst<'_>) -> Result<(), Unmapped> {
        // It is recorded first, so that in a file that both ends share it precedes its arrival.
        if let Some(source) = inner.source(burst.path, burst.entropy) {
            let flow = Flow {
                direction: OUTGOING,
                source,
                destination: inner.destination(burst.path),
                is_marked: false,
            };
            self.record(&flow, burst.bytes, burst.segment_size);
        }
        inner.transmit(burst)
    }

    fn receive(
        &mut self,
        inner: &mut dyn Link,
        now: Instant,
        buffer: &mut [u8],
    ) -> Option<Received> {
        let received = inner.receive(now, buffer)?;
        if let Received::Burst(burst) = received {
            let flow = Flow {
                direction: INCOMING,
                source: burst.source,
                destination: burst.destination,
                is_marked: burst.is_marked(),
            };
            self.record(&flow, &buffer[..burst.len], burst.segment_size);
        }
        Some(received)
    }
}

fn begin(mut file: &File) -> io::Result<()> {
    let (facts, mut header) = (file.metadata()?, [0; _]);
    if facts.is_file() && facts.len() == 0 {
        return write_without_signals(|| file.write_all(FILE_HEADER.as_bytes()));
    }
    if !facts.is_file()
        || file.read_exact_at(header.as_mut_bytes(), 0).is_err()
        || header != FILE_HEADER
    {
        let message = "it is not a capture that this provider wrote; name a new file";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    Ok(())
}

impl Flow {
    /// A packet under its cooked, IP and UDP headers.
    fn frame(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let ecn = u8::from(self.is_marked) * RxBurst::CONGESTION_EXPERIENCED;
        let (kind, ip) = match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let header = Ipv4Header {
                    ecn: IpEcn::try_new(ecn).ok()?,
                    ..Ipv4Header::new(0, HOP_LIMIT, IpNumber::UDP, from.octets(), to.octets())
                        .ok()?
                };
                (EtherType::IPV4, IpHeaders::Ipv4(header, Default::default()))
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let header = Ipv6Header {
                    traffic_class: ecn,
                    hop_limit: HOP_LIMIT,
                    source: from.octets(),
                    destination: to.octets(),
                    ..Default::default()
                };
                (EtherType::IPV6, IpHeaders::Ipv6(header, Default::default()))
            }
            _ => return None,
        };
        let cooked = [self.direction, NO_LINK_ADDRESS, 0, 0, 0, 0, 0, kind.0];
        let mut frame = cooked.map(u16::to_be_bytes).concat();
        let udp = PacketBuilder::ip(ip).udp(self.source.port(), self.destination.port());
        udp.write(&mut frame, packet).ok().map(|()| frame)
    }
}
