//! Requests out.

use uet_wire::Psn;
use uet_wire::pds::{Flags, Fragment, NextHeader, PacketType, Prologue, Request};
use zerocopy::{IntoBytes, Unaligned};

use crate::burst::FragmentHeader;
use crate::controller::{Controller, WindowOnly};
use crate::pdc::Pdc;
use crate::sender::{Packet, Room, Taken};
use crate::{
    AckPolicy, Config, DeliveryHeader, Entropy, Instant, OutgoingPackets, PacketSink, PacketSource,
    Pds,
};

/// The most packets that a segmented UDP send can carry.
const BURST_PACKETS: u32 = 64;

impl Pds {
    /// Whether [`Self::transmit`] has packets to send, held ACKs aside.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.ready.is_empty() || self.outbox.has_output()
    }

    /// Sends at most `bursts` bursts of requests, then the replies, so that an ACK can be the
    /// short last segment of a burst.
    pub fn transmit<S: PacketSink>(
        &mut self,
        now: Instant,
        bursts: usize,
        acks: AckPolicy,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) {
        let mut last_burst = None;
        for _ in 0..bursts {
            let Some(handle) = self.ready.pop_front() else {
                break;
            };
            let Some(mut pdc) = self.table.get_mut(handle) else {
                continue;
            };
            pdc.scheduled = false;
            if pdc.is_stale_syn(now, &self.config) {
                self.timers.fire_by(handle, now);
                continue;
            }
            if pdc.credit.is_some() {
                self.check_credit(handle, sink);
                pdc = &mut self.table[handle];
            }
            let (path, entropy) = (pdc.path, pdc.choose_route(now, &self.config));
            // Through shared memory an ACK costs little alone, and a long burst arrives in parts.
            if pdc.sender.congestion.is_fixed()
                && acks != AckPolicy::Hold
                && self.outbox.is_requested
            {
                self.piggyback_acks(now, &path, entropy, sink);
                pdc = &mut self.table[handle];
            }
            self.counters.resends += match (pdc.receiver.is_suspended, pdc.credit.is_some()) {
                (true, _) => 0,
                (false, false) => pdc.send_burst(now, entropy, &mut WindowOnly, source, sink),
                (false, true) => (self.credit).spend(now, pdc, entropy, source, sink),
            };
            if pdc.due.probe || pdc.due.close || pdc.sender.owes_clear() {
                self.counters.probes += u64::from(pdc.due.probe);
                pdc.send_controls(now, self.port_numbers.get(&path.local).copied(), sink);
            }
            last_burst = Some((path, entropy));
            if pdc.sender.backlog() > 0 && acks != AckPolicy::Hold && self.outbox.is_requested {
                self.piggyback_acks(now, &path, entropy, sink);
            }
            self.reschedule(handle);
        }
        self.send_replies(now, acks, last_burst, sink);
    }
}

impl Pdc {
    #[inline]
    fn choose_route(&mut self, now: Instant, config: &Config) -> Entropy {
        // Unless it knows it, the target learns the home port from a syn's source port.
        if self.peer_id.is_none() && config.network.common_port.is_none() {
            return Entropy::HOME;
        }
        // Spraying would skip routes that a probe's search must try. A resent syn goes with its NOOP.
        let searches = !self.sender.can_send() || (self.peer_id.is_none() && self.due.probe);
        if !self.sends_in_order() && self.sender.is_worth_spraying() && !searches {
            self.sender.spray(now, config);
        }
        self.sender.routes.current
    }

    /// Sends what fits one segmented send, message by message. Returns how many packets were resent.
    #[inline(always)]
    pub fn send_burst<S: PacketSink>(
        &mut self,
        now: Instant,
        entropy: Entropy,
        controller: &mut impl Controller,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) -> u64 {
        if self.peer_id.is_none() && !self.has_sent() {
            self.restart_silence(now);
        }
        let mut room = Room {
            packets: BURST_PACKETS,
            bytes: self.sender.congestion.burst(),
        };
        let (mut resends, mut bytes, mut last) = (0, 0, None);
        while let Some(allowed) = controller.limit(&self.sender, room)
            && let Some(taken) =
                (self.sender).take(now, entropy, allowed, |h| source.is_abandoned(h))
        {
            // The size of a small data response is its reader's choice, over another route.
            let is_oversized = (taken.is_resent
                || taken.next_header == NextHeader::SMALL_RESPONSE_DATA)
                && self.sender.packet(taken.psn).payload > self.sender.mtu.payload_size(now);
            let next_header = if is_oversized {
                NextHeader::FRAGMENT
            } else {
                taken.next_header
            };
            let request = self.request_header(&taken, next_header);
            let (path, header) = (&self.path, controller.on_taken(&taken, request));
            let mut last_flags = Flags::empty();
            last_flags.set(Flags::ACK_REQUEST, taken.requests_ack);
            let Taken {
                count,
                chunk,
                chunk_size,
                ..
            } = taken;
            let packets = OutgoingPackets {
                path,
                entropy,
                header,
                last_flags,
                count,
                chunk,
                chunk_size,
            };
            if is_oversized {
                self.sender
                    .packet(taken.psn)
                    .send_in_pieces(packets, source, sink);
            } else if taken.is_resent && self.sender.packet(taken.psn).is_noop {
                sink.send(path, entropy, &[self.noop(taken.psn).as_bytes()]);
            } else {
                source.fill(&packets, sink);
            }
            resends += u64::from(taken.is_resent);
            last = Some(taken.psn + (taken.count - 1));
            bytes += taken.bytes;
            room.packets -= taken.count;
            room.bytes = room.bytes.saturating_sub(taken.bytes);
            if room.packets == 0 || room.bytes < taken.packet_size {
                break;
            }
        }
        if let Some(last) = last {
            self.sender.end_burst(last, bytes);
        }
        resends
    }

    #[inline(always)]
    fn request_header(&self, taken: &Taken, next_header: NextHeader) -> Request {
        let psn = taken.psn;
        let kind = if self.sends_in_order() {
            PacketType::ROD_REQ
        } else {
            PacketType::RUD_REQ
        };
        let mut flags = Flags::empty();
        flags.set(Flags::RETX, taken.is_resent);
        flags.set(Flags::SYN, self.peer_id.is_none());
        Request {
            prologue: Prologue::new(kind, next_header, flags),
            clear_psn_offset: ((self.sender.clear_psn() - psn) as i16).into(),
            psn: psn.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.dpdcid(psn).into(),
        }
    }

    /// With syn, the field holds the distance from Start_PSN.
    #[inline(always)]
    pub fn dpdcid(&self, psn: Psn) -> u16 {
        self.peer_id.map_or((psn - self.start) as u16, |id| id.0)
    }
}

impl Packet {
    /// Resends it as fragments, since it is too large for the path by now.
    #[cold]
    fn send_in_pieces<S>(
        &self,
        whole: OutgoingPackets<'_, impl DeliveryHeader + Unaligned>,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) {
        let (request, _) = whole.packet(0);
        for index in 0..self.payload.div_ceil(Fragment::PAYLOAD) {
            let fragment = Fragment {
                next_header: self.next_header,
                header_size: self.header_size,
                index: index as u8,
                reserved: 0,
                payload_length: self.payload.into(),
            };
            let header = FragmentHeader(request, fragment);
            source.fill(
                &OutgoingPackets::single(whole.path, whole.entropy, header, whole.chunk),
                sink,
            );
        }
    }
}
