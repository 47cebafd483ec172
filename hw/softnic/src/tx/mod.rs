//! The transmit path: the transport's packets are joined into bursts, sealed, and given to the link.
//!
//! Packets are laid out in one buffer as they will be on the wire. Headers and inline payloads are
//! written at once. A payload in host memory leaves a hole, which the link gathers if it can, and
//! which is otherwise [filled](staging) before the burst is sealed.

mod staging;

use std::ops::Range;

use staging::{Hole, Staging};
use uet_link::{
    Entropy, Gather, Link, MAX_BURST_BYTES, MAX_BURST_PACKETS, Path, TxBurst, Unmapped,
};
use uet_pds::PacketSink;
use uet_regmap::descriptor::Segment;
use uet_ses::{Burst, BurstSink, Payload, TransferId};

use crate::ProtectionMode;
use crate::function::Hosts;
use crate::protection::{self, Flow, Overhead, Protection};

/// Packets in the buffer that can leave together.
struct Queued {
    path: Path,
    entropy: Entropy,
    bytes: Range<usize>,
    segment_size: usize,
    packets: usize,
}

impl Queued {
    /// Whether a packet of `size` bytes can follow.
    #[inline]
    fn takes(&self, path: &Path, entropy: Entropy, size: usize) -> bool {
        size <= self.segment_size
            && self.bytes.len() == self.packets * self.segment_size
            && self.bytes.len() + size <= MAX_BURST_BYTES
            && self.packets < MAX_BURST_PACKETS
            && (self.entropy, &self.path) == (entropy, path)
    }
}

/// What lasts from one transmit to the next.
pub(crate) struct TxPath {
    /// It never shrinks, so that it is zeroed only once.
    buffer: Vec<u8>,
    queue: Vec<Queued>,
    holes: Vec<Hole>,
    gathers: Vec<Gather>,
    staging: Staging,
    protection: Option<Box<dyn Protection>>,
    overhead: Overhead,
    /// A trailer is right only for the very bytes that are sent, and user memory may change at any
    /// time. So only a NIC without protection lets its link gather.
    may_gather: bool,
    /// Transfers whose memory could not be read.
    pub faults: Vec<TransferId>,
    /// The packets that were left out for that reason.
    pub dropped: u64,
}

impl TxPath {
    pub fn new(link: &dyn Link, mode: ProtectionMode) -> Self {
        let protection = protection::new(mode);
        Self {
            buffer: Vec::new(),
            queue: Vec::new(),
            holes: Vec::new(),
            gathers: Vec::new(),
            staging: Staging::default(),
            overhead: (protection.as_ref()).map_or(Overhead::default(), |p| p.overhead()),
            may_gather: link.properties().gathers && protection.is_none(),
            protection,
            faults: Vec::new(),
            dropped: 0,
        }
    }

    /// Sends the packets that `write` gives its sink.
    #[inline]
    pub fn transmit(&mut self, link: &mut dyn Link, hosts: &Hosts, write: impl FnOnce(&mut Sink)) {
        write(&mut Sink {
            tx: self,
            link,
            hosts,
        });
        self.flush(link, hosts);
    }

    /// Sends all that is queued.
    fn flush(&mut self, link: &mut dyn Link, hosts: &Hosts) {
        // Only a lone burst has gathers, and only if they stand for all of its holes.
        let is_gathered = self.queue.len() == 1 && self.gathers.len() == self.holes.len();
        if !is_gathered || self.send(link, 0, self.queue[0].bytes.clone()).is_err() {
            self.gathers.clear();
            self.fill_and_send(link, hosts);
        }
        self.queue.clear();
        self.holes.clear();
        self.gathers.clear();
    }

    /// Sends every packet but those whose memory cannot be read.
    fn fill_and_send(&mut self, link: &mut dyn Link, hosts: &Hosts) {
        let unfilled = self.staging.fill(&self.holes, hosts, &mut self.buffer);
        (self.faults).extend(unfilled.iter().map(|hole| hole.transfer));
        for index in 0..self.queue.len() {
            let (burst, size) = (
                self.queue[index].bytes.clone(),
                self.queue[index].segment_size,
            );
            let mut start = burst.start;
            for hole in unfilled.iter().filter(|hole| burst.contains(&hole.offset)) {
                let packet = hole.offset - (hole.offset - burst.start) % size;
                if packet >= start {
                    let _ = self.send(link, index, start..packet);
                    (start, self.dropped) = (packet + size, self.dropped + 1);
                }
            }
            let _ = self.send(link, index, start..burst.end);
        }
    }

    /// Seals and sends some whole packets of a queued burst. Only gathers can make it fail.
    #[inline]
    fn send(
        &mut self,
        link: &mut dyn Link,
        index: usize,
        bytes: Range<usize>,
    ) -> Result<(), Unmapped> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (queued, bytes) = (&self.queue[index], &mut self.buffer[bytes]);
        if let Some(protection) = &mut self.protection {
            let Some(source) = link.source(queued.path.local, queued.entropy) else {
                return Ok(());
            };
            let destination = queued.path.remote;
            let flow = Flow {
                source,
                destination,
            };
            protection.seal(&flow, bytes, queued.segment_size);
        }
        link.transmit(&TxBurst {
            gathers: &self.gathers,
            ..TxBurst::new(&queued.path, queued.entropy, bytes, queued.segment_size)
        })
    }
}

/// Takes the packets of one transmit.
pub(crate) struct Sink<'a> {
    tx: &'a mut TxPath,
    link: &'a mut dyn Link,
    hosts: &'a Hosts,
}

impl Sink<'_> {
    /// Adds a packet of `len` bytes to the last burst or to a new one, and returns where it starts.
    #[inline]
    fn append(&mut self, path: &Path, entropy: Entropy, len: usize) -> usize {
        let size = self.tx.overhead.header + len + self.tx.overhead.trailer;
        let start = match self.tx.queue.last_mut() {
            Some(last) if last.takes(path, entropy, size) => {
                (last.bytes.end, last.packets) = (last.bytes.end + size, last.packets + 1);
                last.bytes.end - size
            }
            _ => self.start_burst(path, entropy, size),
        };
        start + self.tx.overhead.header
    }

    fn start_burst(&mut self, path: &Path, entropy: Entropy, size: usize) -> usize {
        let tx = &mut *self.tx;
        if !tx.queue.is_empty() && !staging::wants_more(&tx.holes) {
            tx.flush(self.link, self.hosts);
        }
        let start = tx.queue.last().map_or(0, |last| last.bytes.end);
        let room = start + MAX_BURST_BYTES.min(size * MAX_BURST_PACKETS);
        if tx.buffer.len() < room {
            tx.buffer.resize(room, 0);
        }
        tx.queue.push(Queued {
            path: *path,
            entropy,
            bytes: start..start + size,
            segment_size: size,
            packets: 1,
        });
        start
    }
}

impl PacketSink for Sink<'_> {
    #[inline]
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
        let mut offset = self.append(path, entropy, parts.iter().map(|part| part.len()).sum());
        for part in parts {
            self.tx.buffer[offset..][..part.len()].copy_from_slice(part);
            offset += part.len();
        }
    }
}

impl BurstSink for Sink<'_> {
    #[inline]
    fn send_burst(&mut self, burst: &Burst<'_>, mut write_header: impl FnMut(usize, &mut [u8])) {
        let mut add_packet = |sink: &mut Self, index: usize, payload: usize| {
            let start = sink.append(burst.path, burst.entropy, burst.header_size + payload);
            write_header(index, &mut sink.tx.buffer[start..][..burst.header_size]);
            start + burst.header_size
        };
        match burst.payload {
            Payload::Bytes(mut bytes) => {
                for index in 0..burst.count {
                    let payload;
                    (payload, bytes) = bytes.split_at(burst.payload_size.min(bytes.len()));
                    let offset = add_packet(self, index, payload.len());
                    self.tx.buffer[offset..][..payload.len()].copy_from_slice(payload);
                }
            }
            Payload::Memory {
                owner,
                memory,
                transfer,
            } => {
                let mut left: usize = memory.iter().map(|at| at.length as usize).sum();
                let (mut segments, mut rest, mut user) = (memory.iter(), Segment::default(), None);
                for index in 0..burst.count {
                    let size = burst.payload_size.min(left);
                    let mut offset = add_packet(self, index, size);
                    let end = offset + size;
                    left -= size;
                    while offset < end {
                        if rest.length == 0 {
                            rest = *segments.next().expect("the segments hold what is left");
                            user = self
                                .tx
                                .may_gather
                                .then(|| self.hosts.user_memory(owner, &rest))
                                .flatten();
                            user.inspect(|memory| memory.prefetch(0));
                        }
                        let len = (end - offset).min(rest.length as usize);
                        let at = Segment {
                            length: len as u64,
                            ..rest
                        };
                        self.tx.holes.push(Hole {
                            offset,
                            owner,
                            at,
                            transfer,
                        });
                        if let Some(whole) = user {
                            let start = whole.size() - rest.length as usize;
                            let memory = whole.slice(start..start + len);
                            self.tx.gathers.push(Gather { offset, memory });
                        }
                        (rest.address, rest.length) =
                            (rest.address + at.length, rest.length - at.length);
                        offset += len;
                    }
                }
            }
        }
    }
}
