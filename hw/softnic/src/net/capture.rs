//! Appends a NIC's packets to a pcap file, one per frame, under rebuilt IP and UDP headers.
//!
//! Each frame is one appending write, so the NICs of many processes can share a file.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use libc::iovec;
use zerocopy::IntoBytes;

use crate::fork::PrivateFd;

/// Nanosecond stamps, version 2.4, whole frames, and Linux cooked headers, which tell the direction.
const FILE_HEADER: [u32; 6] = [0xA1B2_3C4D, 4 << 16 | 2, 0, 0, 1 << 18, 113];
const INCOMING: u16 = 0;
const OUTGOING: u16 = 4;
const NO_LINK_ADDRESS: u16 = 0xFFFE;
const UDP_HEADER: u16 = 8;
const CONGESTION_MARK: u8 = 0b11;

pub(crate) struct Capture(PrivateFd);

/// What the packets of one batch have in common.
struct Flow {
    direction: u16,
    source: SocketAddr,
    destination: SocketAddr,
    traffic_class: u8,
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
    pub fn sent(
        &self,
        source: SocketAddr,
        destination: SocketAddr,
        parts: &[iovec],
        segment: usize,
    ) {
        self.record(
            &Flow {
                direction: OUTGOING,
                source,
                destination,
                traffic_class: 0,
            },
            parts,
            segment,
        );
    }

    #[cold]
    pub fn received(
        &self,
        source: SocketAddr,
        destination: SocketAddr,
        batch: &[u8],
        segment: usize,
        marked: bool,
    ) {
        let traffic_class = if marked { CONGESTION_MARK } else { 0 };
        self.record(
            &Flow {
                direction: INCOMING,
                source,
                destination,
                traffic_class,
            },
            &[part(batch)],
            segment,
        );
    }

    /// Cuts `parts`, laid end to end, into packets of `segment` bytes.
    fn record(&self, flow: &Flow, parts: &[iovec], segment: usize) {
        let (mut packet, mut length) = (Vec::new(), 0);
        for &iovec {
            mut iov_base,
            iov_len: mut left,
        } in parts
        {
            while left > 0 {
                let iov_len = left.min(segment - length);
                packet.push(iovec { iov_base, iov_len });
                (iov_base, left, length) = (
                    iov_base.wrapping_byte_add(iov_len),
                    left - iov_len,
                    length + iov_len,
                );
                if length == segment {
                    self.write(
                        flow,
                        &std::mem::take(&mut packet),
                        std::mem::take(&mut length),
                    );
                }
            }
        }
        if length > 0 {
            self.write(flow, &packet, length);
        }
    }

    fn write(&self, flow: &Flow, packet: &[iovec], length: usize) {
        let headers = flow.headers(length as u16);
        let time = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let size = (headers.len() + length) as u32;
        let record = [time.as_secs() as u32, time.subsec_nanos(), size, size];
        let parts = [&[part(record.as_bytes()), part(&headers)], packet].concat();
        // SAFETY: the kernel only reads the parts, and fails if an application has unmapped one.
        // A full disk costs the capture, not the transfer.
        crate::cancel::deferred(|| unsafe {
            libc::writev(
                self.0.as_raw_fd(),
                parts.as_ptr(),
                parts.len() as libc::c_int,
            )
        });
    }
}

fn begin(mut file: &File) -> io::Result<()> {
    let (facts, mut header) = (file.metadata()?, [0; _]);
    if facts.is_file() && facts.len() == 0 {
        return file.write_all(FILE_HEADER.as_bytes());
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

fn part(bytes: &[u8]) -> iovec {
    iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

impl Flow {
    /// The cooked, IP and UDP headers of a packet. The UDP checksum is left 0.
    fn headers(&self, payload: u16) -> Vec<u8> {
        let (class, udp_length) = (
            u16::from(self.traffic_class),
            payload.saturating_add(UDP_HEADER),
        );
        let mut words = vec![self.direction, NO_LINK_ADDRESS, 0, 0, 0, 0, 0];
        if let (IpAddr::V4(source), IpAddr::V4(destination)) =
            (self.source.ip(), self.destination.ip())
        {
            let [source, destination] =
                [source, destination].map(|ip| ip.to_ipv6_mapped().segments());
            let mut ip = [
                0x4500 | class,
                udp_length.saturating_add(20),
                0,
                0x4000,
                0x4011,
                0,
                source[6],
                source[7],
                destination[6],
                destination[7],
            ];
            ip[5] = checksum(&ip);
            words.push(0x0800);
            words.extend(ip);
        } else {
            words.extend([0x86DD, 0x6000 | class << 4, 0, udp_length, 0x1140]);
            words.extend([self.source, self.destination].into_iter().flat_map(
                |end| match end.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped().segments(),
                    IpAddr::V6(ip) => ip.segments(),
                },
            ));
        }
        words.extend([self.source.port(), self.destination.port(), udp_length, 0]);
        words.into_iter().flat_map(u16::to_be_bytes).collect()
    }
}

fn checksum(words: &[u16]) -> u16 {
    !words.iter().fold(0u16, |sum, &word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
