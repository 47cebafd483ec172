//! The transmit path: the transport's packets are joined into bursts, sealed, and given to the link.
//!
//! Packets are laid out in one buffer as they will be on the wire. Headers and inline payloads are
//! written at once. A payload in host memory leaves a hole, which the link gathers if it can, and
//! which is otherwise [filled](holes) before the burst is sealed.

mod holes;

use std::io;
use std::ops::Range;

use holes::Holes;
use uet_link::{
    Entropy, Link, MAX_BURST_BYTES, MAX_BURST_PACKETS, PacketBuffer, Path, TxBurst, Unmapped,
};
use uet_pds::PacketSink;
use uet_ses::{Burst, BurstSink, Payload, TransferId};

use crate::function::Hosts;
use crate::protection::{Flow, Overhead, Peeked, Protection};
use crate::rails::Rails;
use crate::{ProtectionMode, WireOptions};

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
            && (self.entropy, self.path.class, &self.path) == (entropy, path.class, path)
    }
}

/// The most bytes of the transport's that still make one burst once they are sealed, with an ACK
/// behind them.
pub(crate) fn longest_burst(wire: &WireOptions) -> u32 {
    const ACK_ROOM: usize = 128;
    (MAX_BURST_BYTES - ACK_ROOM - MAX_BURST_PACKETS * wire.overhead()) as u32
}

/// Where a transmit finds its payloads, and where its bursts go.
pub(crate) struct TxContext<'a> {
    link: &'a mut dyn Link,
    rails: &'a mut Rails,
    hosts: &'a Hosts,
}

impl<'a> TxContext<'a> {
    #[inline]
    pub fn new(link: &'a mut dyn Link, rails: &'a mut Rails, hosts: &'a Hosts) -> Self {
        Self { link, rails, hosts }
    }
}

/// What lasts from one transmit to the next.
pub(crate) struct TxPath {
    buffer: PacketBuffer,
    /// The burst that packets are added to, and those before it that have not left.
    open: Option<Queued>,
    queue: Vec<Queued>,
    holes: Holes,
    protection: Option<Box<dyn Protection>>,
    overhead: Overhead,
    /// A trailer is right only for the very bytes that are sent, and user memory may change at any
    /// time. So only a NIC without protection lets its link gather.
    link_gathers: bool,
    /// Transfers whose memory could not be read.
    pub faults: Vec<TransferId>,
    /// The packets that were left out for that reason, or for want of a key.
    pub dropped: u64,
}

impl TxPath {
    pub fn new(
        link: &dyn Link,
        mode: ProtectionMode,
        protection: Option<Box<dyn Protection>>,
    ) -> io::Result<Self> {
        let gathers = link.properties().gathers;
        Ok(Self {
            buffer: PacketBuffer::new(
                holes::CHUNK + 2 * MAX_BURST_BYTES,
                gathers && protection.is_some(),
            )?,
            open: None,
            queue: Vec::new(),
            holes: Holes::default(),
            overhead: mode.overhead(),
            link_gathers: gathers && protection.is_none(),
            protection,
            faults: Vec::new(),
            dropped: 0,
        })
    }

    /// See [`Protection::peek_quote`].
    pub fn peek_quote(&self, quote: &[u8]) -> Option<Peeked> {
        self.protection.as_ref()?.peek_quote(quote)
    }

    pub fn forget_keys(&mut self) {
        self.protection.iter_mut().for_each(|it| it.forget_keys());
    }

    /// Says whether the application's own thread runs the NIC.
    #[inline]
    pub fn set_in_call(&mut self, is_in_call: bool) {
        self.holes.is_in_call = is_in_call;
    }

    /// Sends the packets that `write` gives its sink.
    #[inline]
    pub fn transmit(&mut self, cx: TxContext<'_>, write: impl FnOnce(&mut Sink)) {
        let mut sink = Sink { tx: self, cx };
        write(&mut sink);
        sink.tx.flush(&mut sink.cx);
    }

    /// Sends all that is in the buffer.
    #[inline]
    fn flush(&mut self, cx: &mut TxContext<'_>) {
        let Some(mut burst) = self.open.take() else {
            return;
        };
        let is_whole = self.holes.is_empty() || (self.link_gathers && self.holes.are_gatherable());
        let result = match self.queue.is_empty() && is_whole {
            true => self.send(cx, &burst, burst.bytes.clone()),
            false => Err(Unmapped { sent: 0 }),
        };
        if let Err(Unmapped { sent }) = result {
            burst.bytes.start += sent;
            self.queue.push(burst);
            self.fill_and_send(cx);
        }
        self.holes.clear();
    }

    /// Sends every packet but those whose memory cannot be read.
    #[inline(never)]
    fn fill_and_send(&mut self, cx: &mut TxContext<'_>) {
        let unfilled = self.holes.fill(cx.hosts, &mut self.buffer);
        (self.faults).extend(unfilled.iter().map(|hole| hole.transfer));
        let mut queue = std::mem::take(&mut self.queue);
        for burst in queue.drain(..) {
            let (mut start, size) = (burst.bytes.start, burst.segment_size);
            for hole in unfilled
                .iter()
                .filter(|hole| burst.bytes.contains(&hole.offset))
            {
                let packet = hole.offset - (hole.offset - burst.bytes.start) % size;
                if packet >= start {
                    let _ = self.send(cx, &burst, start..packet);
                    (start, self.dropped) = (packet + size, self.dropped + 1);
                }
            }
            let _ = self.send(cx, &burst, start..burst.bytes.end);
        }
        self.queue = queue;
    }

    /// Seals and sends some whole packets of a burst. Only holes that are left can make it fail.
    #[inline]
    fn send(
        &mut self,
        cx: &mut TxContext<'_>,
        burst: &Queued,
        packets: Range<usize>,
    ) -> Result<(), Unmapped> {
        if packets.is_empty() {
            return Ok(());
        }
        let bytes = &mut self.buffer[packets];
        let (mut path, mut entropy) = (&burst.path, burst.entropy);
        let rail;
        if cx.rails.has_interfaces() {
            rail = cx
                .rails
                .route(path, entropy, &bytes[self.overhead.header..]);
            (path, entropy) = (&rail.0, rail.1);
        }
        if let Some(protection) = &mut self.protection {
            let Some(source) = cx.link.source(path, entropy) else {
                return Ok(());
            };
            let flow = Flow {
                source,
                destination: cx.link.destination(path),
            };
            if !protection.seal(&flow, path.domain, bytes, burst.segment_size) {
                self.dropped += bytes.len().div_ceil(burst.segment_size) as u64;
                return Ok(());
            }
        }
        cx.link.transmit(&TxBurst {
            gathers: self.holes.gathers(),
            ..TxBurst::new(path, entropy, bytes, burst.segment_size)
        })
    }
}

/// Takes the packets of one transmit.
pub(crate) struct Sink<'a, 'c> {
    tx: &'a mut TxPath,
    cx: TxContext<'c>,
}

/// Room in the buffer for packets of one size.
struct Slots {
    /// Where the first packet's own bytes start.
    start: usize,
    /// From one packet to the next, overhead included.
    segment_size: usize,
    count: usize,
}

impl Sink<'_, '_> {
    /// Adds at least one and at most `wanted` packets of `len` bytes to the open burst, or to a new one.
    #[inline(always)]
    fn reserve(&mut self, path: &Path, entropy: Entropy, len: usize, wanted: usize) -> Slots {
        let Overhead { header, trailer } = self.tx.overhead;
        let segment_size = header + len + trailer;
        let burst = match &mut self.tx.open {
            Some(burst) if burst.takes(path, entropy, segment_size) => burst,
            _ => self.open_burst(path, entropy, segment_size),
        };
        let (start, mut count) = (burst.bytes.end + header, 1);
        if wanted > 1 && segment_size == burst.segment_size {
            count =
                wanted.min(MAX_BURST_PACKETS.min(MAX_BURST_BYTES / segment_size) - burst.packets);
        }
        burst.bytes.end += count * segment_size;
        burst.packets += count;
        Slots {
            start,
            segment_size,
            count,
        }
    }

    fn open_burst(&mut self, path: &Path, entropy: Entropy, segment_size: usize) -> &mut Queued {
        let (tx, mut start) = (&mut *self.tx, 0);
        match tx
            .open
            .take_if(|burst| tx.holes.want_more(burst.bytes.clone()))
        {
            Some(burst) => {
                start = burst.bytes.end;
                tx.queue.push(burst);
            }
            None => tx.flush(&mut self.cx),
        }
        tx.open.insert(Queued {
            path: *path,
            entropy,
            bytes: start..start,
            segment_size,
            packets: 0,
        })
    }
}

impl PacketSink for Sink<'_, '_> {
    #[inline]
    fn send(&mut self, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum();
        let mut offset = self.reserve(path, entropy, len, 1).start;
        for part in parts {
            self.tx.buffer[offset..][..part.len()].copy_from_slice(part);
            offset += part.len();
        }
    }
}

impl BurstSink for Sink<'_, '_> {
    #[inline(always)]
    fn send_burst(&mut self, burst: &Burst<'_>, mut write_header: impl FnMut(usize, &mut [u8])) {
        let total = match burst.payload {
            Payload::Bytes(bytes) => bytes.len(),
            Payload::Memory { memory, .. } => memory.iter().map(|at| at.length as usize).sum(),
        };
        let mut index = 0;
        while index < burst.count {
            let done = index * burst.payload_size;
            let (len, left) = (burst.payload_size.min(total - done), burst.count - index);
            // A last packet that is shorter takes a step of its own.
            let wanted = left - usize::from(left > 1 && left * len > total - done);
            let slots = self.reserve(burst.path, burst.entropy, burst.header_size + len, wanted);
            let buffer = &mut self.tx.buffer[..];
            for packet in 0..slots.count {
                let place = &mut buffer[slots.start + packet * slots.segment_size..];
                let (header, place) = place.split_at_mut(burst.header_size);
                write_header(index + packet, header);
                if let Payload::Bytes(bytes) = burst.payload {
                    place[..len].copy_from_slice(&bytes[done + packet * len..][..len]);
                }
            }
            if let Payload::Memory {
                owner,
                memory,
                transfer,
                is_posted,
            } = burst.payload
            {
                let payloads = Slots {
                    start: slots.start + burst.header_size,
                    ..slots
                };
                let source = holes::Source {
                    owner,
                    memory,
                    skipped: done,
                    transfer,
                    is_posted,
                };
                self.tx.holes.add(self.cx.hosts, &source, &payloads, len);
            }
            index += slots.count;
        }
    }
}
