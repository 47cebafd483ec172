//! Packets out.

use uet_wire::pds::{
    Ack, Control, ControlType, Flags, Fragment, MPR_UNIT, Nack, NackCode, NextHeader, NsccState,
    PacketType, Prologue, Request, Sack,
};
use uet_wire::{PdcId, Psn, U24};
use zerocopy::IntoBytes;

use crate::hold::Hold;
use crate::pdc::{Pdc, Phase, Role};
use crate::receiver::{PendingAck, Urgency};
use crate::sender::Packet;
use crate::{
    Config, Entropy, Instant, PacketSink, PacketSource, Path, PdcHandle, Pds, PortId, Stride,
    WINDOW,
};

/// The most packets that a segmented UDP send can carry.
const BURST_PACKETS: u32 = 64;
/// Replies beyond this many are dropped, as the network might have done.
const MAX_REPLIES: usize = 1024;
const SACK_BITS: u32 = 64;

/// What to do with an ACK that the sender waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckPolicy {
    /// Keep it: the application may be about to answer, and one send can carry both.
    Hold,
    Send,
    /// Send even those that nobody waits for, since the caller is going to sleep.
    Flush,
}

/// ACKs to write, and replies that outlive or never had a PDC.
#[derive(Default)]
pub(crate) struct Outbox {
    pub acks_now: Vec<PdcHandle>,
    pub acks_soon: Vec<PdcHandle>,
    /// Some ACK in `acks_soon` was asked for.
    pub is_requested: bool,
    pub acks_delayed: Vec<PdcHandle>,
    nacks: Vec<(Path, Entropy, Nack)>,
    close_acks: Vec<(Path, Entropy, Ack)>,
}

impl Outbox {
    /// Turns back a packet of `pdc`.
    pub fn nack(&mut self, pdc: &Pdc, request: &Request, code: NackCode) {
        self.push_nack((pdc.path, pdc.reply_route.entropy), pdc.id, request, code);
    }

    fn push_nack(
        &mut self,
        (path, entropy): (Path, Entropy),
        source: PdcId,
        request: &Request,
        code: NackCode,
    ) {
        let flags = request.prologue.flags() & Flags::RETX;
        let nack = Nack {
            prologue: Prologue::new(PacketType::NACK, NextHeader::NONE, flags),
            code,
            psn: request.psn,
            spdcid: source.0.into(),
            dpdcid: request.spdcid,
            ..Nack::default()
        };
        if self.nacks.len() < MAX_REPLIES {
            self.nacks.push((path, entropy, nack));
        }
    }

    pub fn acknowledge_close(&mut self, pdc: &Pdc, psn: Psn) {
        let prologue = Prologue::new(PacketType::ACK, NextHeader::NONE, Flags::empty());
        self.close_acks.push((
            pdc.path,
            pdc.reply_route.entropy,
            pdc.ack_header(prologue, psn, 0),
        ));
    }
}

fn send(sink: &mut impl PacketSink, path: &Path, entropy: Entropy, parts: &[&[u8]]) {
    sink.begin(path, entropy);
    parts.iter().for_each(|part| sink.put(part));
    sink.end();
}

impl Pds {
    /// Turns back a packet that has no PDC. One that is repeated may mean that the home port's
    /// route is dead, so half of those try another. The rest must not: a connected socket hears
    /// only the home port.
    pub(crate) fn nack_stray(&mut self, path: Path, request: &Request, code: NackCode) {
        let entropy = match request.prologue.has(Flags::RETX) && self.rng.bool() {
            true => Entropy(self.rng.u16(..self.config.entropies.max(1))),
            false => Entropy::HOME,
        };
        (self.outbox).push_nack((path, entropy), PdcId::NONE, request, code);
    }

    /// Whether [`Self::transmit`] has packets to send, held ACKs aside.
    #[inline]
    pub fn has_output(&self) -> bool {
        let outbox = &self.outbox;
        !(self.ready.is_empty()
            && outbox.acks_now.is_empty()
            && outbox.nacks.is_empty()
            && outbox.close_acks.is_empty())
    }

    /// Whether [`AckPolicy::Hold`] is keeping an ACK back.
    pub fn holds_acks(&self) -> bool {
        !self.outbox.acks_soon.is_empty()
    }

    /// Sends at most `bursts` bursts of requests, then the replies, so that an ACK can be the
    /// short last segment of a burst.
    pub fn transmit<S: PacketSink>(
        &mut self,
        now: Instant,
        (bursts, acks): (usize, AckPolicy),
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) {
        let mut last_burst = None;
        for _ in 0..bursts {
            let Some(handle) = self.ready.pop_front() else {
                break;
            };
            let Some(pdc) = self.table.get_mut(handle) else {
                continue;
            };
            pdc.scheduled = false;
            if pdc.is_stale_syn(now, &self.config) {
                self.timers.fire_by(handle, now);
                continue;
            }
            self.counters.resends += pdc.send_burst(now, &self.config, source, sink);
            self.counters.probes += u64::from(pdc.due.probe);
            pdc.send_controls(
                |port| self.port_numbers.get(&port).copied().unwrap_or(0),
                sink,
            );
            last_burst = Some(pdc.path);
            let has_more = pdc.sender.backlog() > 0;
            if has_more && acks != AckPolicy::Hold && self.outbox.is_requested {
                self.send_riders(now, self.table[handle].path, sink);
            }
            self.reschedule(handle);
        }
        self.send_acks(now, acks, last_burst, sink);
        self.counters.tx_nacks += self.outbox.nacks.len() as u64;
        for (path, entropy, nack) in self.outbox.nacks.drain(..) {
            send(sink, &path, entropy, &[nack.as_bytes()]);
        }
        for (path, entropy, ack) in self.outbox.close_acks.drain(..) {
            send(sink, &path, entropy, &[ack.as_bytes()]);
        }
    }

    /// Sends the ACKs that wait for a reply on `path`, behind the first burst of a long one. Their
    /// peer may not post its receive until it has them.
    fn send_riders(&mut self, now: Instant, path: Path, sink: &mut impl PacketSink) {
        for &handle in &self.outbox.acks_soon {
            if let Some(pdc) = self.table.get_mut(handle)
                && pdc.path == path
                && pdc.receiver.ack.urgency == Urgency::Requested
            {
                self.counters.tx_acks += pdc.send_acks(now, Entropy::ANY, &self.hold, sink);
            }
        }
    }

    fn send_acks(
        &mut self,
        now: Instant,
        policy: AckPolicy,
        mut last_burst: Option<Path>,
        sink: &mut impl PacketSink,
    ) {
        let outbox = &mut self.outbox;
        if policy != AckPolicy::Hold {
            outbox.acks_now.append(&mut outbox.acks_soon);
            outbox.is_requested = false;
        }
        if policy == AckPolicy::Flush {
            for handle in outbox.acks_delayed.drain(..) {
                if let Some(pdc) = self.table.get_mut(handle) {
                    pdc.receiver.listed = false;
                    outbox.acks_now.push(handle);
                }
            }
        }
        for handle in outbox.acks_now.drain(..) {
            if let Some(pdc) = self.table.get_mut(handle)
                && pdc.receiver.ack.urgency != Urgency::None
            {
                // An ACK that follows a burst to its peer shares that burst's route, and so its send.
                last_burst.take_if(|path| *path != pdc.path);
                let entropy = if last_burst.is_some() {
                    Entropy::ANY
                } else {
                    pdc.reply_route.entropy
                };
                self.counters.tx_acks += pdc.send_acks(now, entropy, &self.hold, sink);
            }
        }
    }
}

impl Pdc {
    /// Returns how many of the packets were resent.
    fn send_burst<S: PacketSink>(
        &mut self,
        now: Instant,
        config: &Config,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) -> u64 {
        if self.peer_id.is_none() && !self.has_sent() {
            self.heard(now);
        }
        // Unless it knows it, the target learns the home port from a syn's source port.
        let any_route = self.peer_id.is_some() || config.fabric.common_port.is_some();
        // With only a probe to send, spraying would skip routes that its search must try.
        if any_route && self.sender.can_send() && !self.sender.has_lone_message() {
            self.spray(now);
        }
        let entropy = if any_route {
            self.sender.routes.current
        } else {
            Entropy::HOME
        };
        let (mut packets, mut bytes, mut resends, mut last) = (0, 0, 0, None);
        let burst = self.sender.burst_size(config.fabric.burst);
        while self.sender.can_send() {
            let room = (BURST_PACKETS - packets, burst.saturating_sub(bytes));
            let Some((psn, count)) = (self.send_stride((now, entropy), room, source, sink))
                .or_else(|| {
                    self.send_packet((now, entropy), source, sink)
                        .map(|psn| (psn, 1))
                })
            else {
                break;
            };
            let packet = self.sender.packet(psn);
            resends += u64::from(packet.is_resent());
            (packets, bytes, last) = (packets + count, bytes + count * packet.size(), Some(psn));
            if packets == BURST_PACKETS || bytes + packet.size() > burst {
                break;
            }
        }
        if let Some(last) = last {
            self.sender.end_burst(last);
        }
        resends
    }

    /// Returns the last PSN, and how many packets there were.
    #[inline(always)]
    fn send_stride<S: PacketSink>(
        &mut self,
        (now, entropy): (Instant, Entropy),
        room: (u32, u32),
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) -> Option<(Psn, u32)> {
        self.peer_id?;
        let count = (self.sender).send_stride((now, entropy), room, |h| source.is_abandoned(h));
        if count == 0 {
            return None;
        }
        let psn = self.sender.next_psn().offset(-(count as i32));
        let first = self.sender.packet(psn);
        let stride = Stride {
            path: &self.path,
            entropy,
            count,
            starts_burst: room.0 == BURST_PACKETS,
            header: self.request_header(psn, first.next_header, Flags::empty()),
            chunk: first.chunk,
        };
        source.write_stride(&stride, first.payload, sink);
        Some((psn + (count - 1), count))
    }

    #[inline(always)]
    fn send_packet<S: PacketSink>(
        &mut self,
        (now, entropy): (Instant, Entropy),
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) -> Option<Psn> {
        let psn = self.sender.send(now, entropy, |h| source.is_abandoned(h))?;
        let mut flags = Flags::empty();
        flags.set(Flags::ACK_REQUEST, self.sender.requests_ack(psn));
        let packet = self.sender.packet(psn);
        flags.set(Flags::RETX, packet.is_resent());
        let header = self.request_header(psn, packet.next_header, flags);
        if packet.payload > self.sender.mtu.payload_size(now) {
            self.send_in_pieces(header, packet, entropy, source, sink);
        } else {
            sink.begin(&self.path, entropy);
            sink.put(header.as_bytes());
            source.write(packet.chunk, 0..packet.payload.into(), sink);
            sink.end();
        }
        Some(psn)
    }

    #[cold]
    fn send_in_pieces<S: PacketSink>(
        &self,
        mut header: Request,
        packet: &Packet,
        entropy: Entropy,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) {
        header.prologue = Prologue::new(
            header.prologue.kind(),
            NextHeader::FRAGMENT,
            header.prologue.flags(),
        );
        for (index, start) in (0..packet.payload)
            .step_by(Fragment::PAYLOAD.into())
            .enumerate()
        {
            let fragment = Fragment {
                next_header: packet.next_header,
                header_size: packet.header_size,
                index: index as u8,
                reserved: 0,
                payload_length: packet.payload.into(),
            };
            sink.begin(&self.path, entropy);
            sink.put(header.as_bytes());
            sink.put(fragment.as_bytes());
            let end = packet.payload.min(start + Fragment::PAYLOAD);
            source.write(packet.chunk, start.into()..end.into(), sink);
            sink.end();
        }
    }

    #[inline(always)]
    pub fn request_header(&self, psn: Psn, next_header: NextHeader, mut flags: Flags) -> Request {
        let kind = if self.sends_in_order() {
            PacketType::ROD_REQ
        } else {
            PacketType::RUD_REQ
        };
        flags.set(Flags::SYN, self.peer_id.is_none());
        Request {
            prologue: Prologue::new(kind, next_header, flags),
            clear_psn_offset: ((self.sender.clear_psn() - psn) as i16).into(),
            psn: psn.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self
                .peer_id
                .map_or((psn - self.start) as u16, |id| id.0)
                .into(),
        }
    }

    fn send_controls(&mut self, port_number: impl Fn(PortId) -> u16, sink: &mut impl PacketSink) {
        let due = std::mem::take(&mut self.due);
        let opaque = due.probe.then(|| self.sender.start_probe());
        if self.sender.take_clear() {
            self.send_control(ControlType::CLEAR_COMMAND, 0, self.sender.clear_psn(), sink);
        }
        if let Some(opaque) = opaque {
            // A probe with syn may take any route, so it says where the answer is to go.
            let payload = match self.peer_id {
                Some(_) => self.sender.clear_psn() + 1,
                None => Psn(port_number(self.path.local).into()),
            };
            self.send_control(ControlType::PROBE, opaque, payload, sink);
        }
        if due.close {
            self.send_control(ControlType::CLOSE_COMMAND, 0, Psn(0), sink);
        }
    }

    fn send_control(
        &self,
        kind: ControlType,
        opaque: u16,
        payload: Psn,
        sink: &mut impl PacketSink,
    ) {
        let psn = match (kind, self.peer_id) {
            (ControlType::PROBE, None) => self.start,
            (_, None) => return,
            (ControlType::CLOSE_COMMAND, _) => self.sender.next_psn(),
            _ => Psn(0),
        };
        // A NACK echoes retx, which keeps it from passing for that of a request's first copy.
        let mut flags = Flags::RETX;
        flags.set(Flags::ACK_REQUEST, kind != ControlType::CLEAR_COMMAND);
        flags.set(Flags::SYN, self.peer_id.is_none());
        flags.set(
            Flags::IS_ROD,
            self.peer_id.is_none() && self.sends_in_order(),
        );
        let request = Request {
            prologue: Prologue::control(kind, flags),
            clear_psn_offset: (opaque as i16).into(),
            psn: psn.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.peer_id.unwrap_or_default().0.into(),
        };
        let control = Control {
            request,
            payload: payload.0.into(),
        };
        send(
            sink,
            &self.path,
            self.sender.routes.current,
            &[control.as_bytes()],
        );
    }

    /// Sends an ACK for each response that is due, and as many more as the news needs bitmaps.
    /// Returns how many that made.
    fn send_acks(
        &mut self,
        now: Instant,
        entropy: Entropy,
        hold: &Hold,
        sink: &mut impl PacketSink,
    ) -> u64 {
        let mut pending = std::mem::take(&mut self.receiver.ack);
        pending.back_pressure = self.receiver.back_pressure(hold);
        let mut count = 0;
        let (first, end) = (self.receiver.cack() + 1, self.receiver.end());
        let newest = end.offset(-(SACK_BITS as i32)).later(first);
        let mut base = pending
            .sack_from
            .map_or(newest, |from| from.later(first).earlier(newest));
        // Older bitmaps go first and name no packet. The sender would take what they have yet to
        // cover for lost, were it told of a newer arrival.
        let filler = pending.unnamed();
        while base.is_before(newest) {
            self.send_ack(now, entropy, &filler, base, (NextHeader::NONE, &[]), sink);
            (base, count) = (base + SACK_BITS, count + 1);
        }

        // The newest bitmap precedes the other responses for the same reason. A probe's answer
        // comes last, since it tells the sender that no more is coming.
        let is_probe = pending.probe.is_some();
        if !is_probe {
            let stored = pending
                .sack_from
                .and_then(|_| self.receiver.take_due(pending.psn));
            let response = match (&stored, &pending.response) {
                (Some(stored), _) => (stored.next_header(), stored.bytes()),
                (None, Some(default)) => (NextHeader::RESPONSE, default.as_bytes()),
                (None, None) => (NextHeader::NONE, &[][..]),
            };
            self.send_ack(now, entropy, &pending, newest, response, sink);
        }
        // ACKs of one size in a row can share a segmented send, so the two kinds stay apart.
        for position in 0..self.receiver.stored.len() {
            if std::mem::take(&mut self.receiver.stored[position].due) {
                let stored = &self.receiver.stored[position];
                let response = (stored.response.next_header(), stored.response.bytes());
                self.send_ack(
                    now,
                    entropy,
                    &pending.for_response(stored.psn),
                    newest,
                    response,
                    sink,
                );
                count += 1;
            }
        }
        for (psn, default) in &self.receiver.defaults {
            let is_told = !is_probe && *psn == pending.psn && pending.response.is_some();
            if !is_told && self.receiver.cack().is_before(*psn) {
                let response = (NextHeader::RESPONSE, default.as_bytes());
                self.send_ack(
                    now,
                    entropy,
                    &pending.for_response(*psn),
                    newest,
                    response,
                    sink,
                );
                count += 1;
            }
        }
        self.receiver.defaults.clear();
        if is_probe {
            self.send_ack(
                now,
                entropy,
                &pending,
                newest,
                (NextHeader::NONE, &[]),
                sink,
            );
        }
        count + 1
    }

    fn send_ack(
        &self,
        now: Instant,
        entropy: Entropy,
        pending: &PendingAck,
        sack_base: Psn,
        (next_header, response): (NextHeader, &[u8]),
        sink: &mut impl PacketSink,
    ) {
        let (receiver, cack) = (&self.receiver, self.receiver.cack());
        let mut flags = pending.echo;
        flags.set(Flags::PROBE, pending.probe.is_some());
        if pending.probe.is_none() {
            if self.role == Role::Target
                && self.phase == Phase::Draining
                && (response.is_empty() || receiver.stored.is_empty())
            {
                flags |= Flags::PLEASE_CLOSE;
            } else if !receiver.stored.is_empty() {
                flags |= Flags::PLEASE_CLEAR;
            }
        }
        // An ACK that no packet called for names its CACK.
        let named = if pending.sack_from.is_some() {
            pending.psn - cack
        } else {
            0
        };
        let offset = pending.probe.map_or(named as i16, |opaque| opaque as i16);
        let ack = self.ack_header(
            Prologue::new(PacketType::ACK_CC, next_header, flags),
            cack,
            offset,
        );
        let sack = Sack {
            cc_type: 0,
            mpr: (WINDOW / MPR_UNIT) as u8,
            sack_psn_offset: ((sack_base - cack) as i16).into(),
            bitmap: receiver.bitmap(sack_base).into(),
        };
        let state = NsccState {
            service_time: pending.service_time(now).into(),
            back_pressure: pending.back_pressure,
            rcvd_bytes: U24::new(receiver.received_bytes.div_ceil(256) as u32),
            ooo_count: receiver.out_of_order_count().into(),
        };

        send(
            sink,
            &self.path,
            entropy,
            &[ack.as_bytes(), sack.as_bytes(), state.as_bytes(), response],
        );
    }

    fn ack_header(&self, prologue: Prologue, cack: Psn, offset: i16) -> Ack {
        Ack {
            prologue,
            ack_psn_offset: offset.into(),
            cack_psn: cack.0.into(),
            spdcid: self.id.0.into(),
            dpdcid: self.peer_id.unwrap_or_default().0.into(),
        }
    }
}
