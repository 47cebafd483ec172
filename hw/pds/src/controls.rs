//! Control packets, out and in.

use uet_wire::Psn;
use uet_wire::pds::{Control, ControlType, Flags, Nack, NackCode, NextHeader, Prologue, Request};
use zerocopy::IntoBytes;

use crate::pdc::Pdc;
use crate::receiver::{PsnClass, Urgency};
use crate::{Arrival, Entropy, Instant, PacketSink, PdcHandle, Pds, Upper};

/// A probe that is repeated this often shows that no answer reaches the peer.
const UNHEARD_PROBES: u8 = 4;

impl Pdc {
    /// The PSN of the control packets that take none. Under TSS it is not 0, since the NACK for a
    /// replayed one must not pass for that of a later PDC with the same id.
    pub fn control_psn(&self) -> Psn {
        match self.is_secure() {
            true => self.start.previous(),
            false => Psn(0),
        }
    }

    #[inline(never)]
    pub fn send_controls(
        &mut self,
        now: Instant,
        home_port: Option<u16>,
        sink: &mut impl PacketSink,
    ) {
        let due = std::mem::take(&mut self.due);
        // A close acknowledges read data too.
        self.due.close = due.close && self.receiver.is_suspended;
        let route = self.sender.routes.current;
        // UET has a probe wait until the PDC is open.
        let needs_noop =
            due.probe && self.peer_id.is_none() && self.is_standard && !self.has_socket_peer;
        if needs_noop {
            let psn = self.sender.take_noop(now);
            sink.send(&self.path, route, &[self.noop(psn).as_bytes()]);
        }
        let probe = (due.probe && !needs_noop).then(|| self.sender.start_probe());
        if self.sender.owes_clear() {
            let clear = self.control(ControlType::CLEAR_COMMAND, self.sender.clear_psn().0);
            self.send_control(resent_if(self.sender.has_sent_clear(), clear), route, sink);
            self.sender.note_clear_sent();
        }
        if let Some((opaque, is_repeated)) = probe {
            let mut probe = self.control(ControlType::PROBE, (self.sender.clear_psn() + 1).0);
            probe.request.clear_psn_offset = (opaque as i16).into();
            let probe = resent_if(is_repeated, probe);
            if self.peer_id.is_some() {
                self.send_control(probe, route, sink);
            } else if let Some(port) = home_port {
                sink.send(&self.path, route, &[self.with_syn(probe, port).as_bytes()]);
            }
        }
        if due.close && !self.receiver.is_suspended {
            let close = self.control(ControlType::CLOSE_COMMAND, 0);
            self.send_control(resent_if(self.liveness.attempts > 0, close), route, sink);
        }
    }

    pub fn control(&self, kind: ControlType, payload: u32) -> Control {
        let (psn, flags) = match kind {
            ControlType::CLOSE_COMMAND => (self.sender.next_psn(), Flags::ACK_REQUEST),
            ControlType::PROBE => (self.control_psn(), Flags::ACK_REQUEST),
            _ => (self.control_psn(), Flags::empty()),
        };
        Control {
            request: Request {
                prologue: Prologue::control(kind, flags),
                clear_psn_offset: 0.into(),
                psn: psn.0.into(),
                spdcid: self.id.0.into(),
                dpdcid: self.peer_id.unwrap_or_default().0.into(),
            },
            payload: payload.into(),
        }
    }

    pub fn noop(&self, psn: Psn) -> Control {
        let (mut noop, mut flags) = (self.control(ControlType::NOOP, 0), Flags::ACK_REQUEST);
        flags.set(Flags::SYN, self.peer_id.is_none());
        flags.set(Flags::IS_ROD, self.sends_in_order());
        noop.request.prologue = noop.request.prologue.with(flags);
        (noop.request.psn, noop.request.dpdcid) = (psn.0.into(), self.dpdcid(psn).into());
        resent_if(self.sender.packet(psn).is_resent(), noop)
    }

    /// Sends nothing until the PDC is open.
    pub fn send_control(&self, control: Control, route: Entropy, sink: &mut impl PacketSink) {
        if self.peer_id.is_some() {
            sink.send(&self.path, route, &[control.as_bytes()]);
        }
    }

    /// A target that takes a syn's source port for the home port can be reached over other routes
    /// only by a packet that names that port. UET has none, and allows no probe to have syn.
    fn with_syn(&self, mut probe: Control, home_port: u16) -> Control {
        let mut flags = Flags::SYN;
        flags.set(Flags::IS_ROD, self.sends_in_order());
        probe.request.prologue = probe.request.prologue.with(flags);
        (probe.request.psn, probe.payload) = (self.start.0.into(), u32::from(home_port).into());
        // It has the first request's PSN, and follows a resend of that.
        resent_if(true, probe)
    }
}

impl Pds {
    #[inline(never)]
    pub(crate) fn on_control(
        &mut self,
        now: Instant,
        arrival: &Arrival,
        control: &Control,
        upper: &mut impl Upper,
    ) {
        let (request, kind) = (&control.request, control.request.prologue.control_type());
        let may_open = matches!(
            kind,
            ControlType::NOOP | ControlType::NEGOTIATION | ControlType::PROBE
        );
        if kind.name().is_none() || (request.prologue.has(Flags::SYN) && !may_open) {
            return self.counters.drop_malformed += 1;
        }
        if kind == ControlType::CREDIT {
            return self.on_credit_packet(now, arrival, control);
        }
        let mut arrival = *arrival;
        if kind == ControlType::PROBE && request.prologue.has(Flags::SYN) {
            match control.payload.get() as u16 {
                0 => return self.counters.drop_malformed += 1,
                home_port => arrival.source.set_port(home_port),
            }
        }
        let Some(incoming) = self.find_or_open(now, &arrival, request) else {
            return;
        };
        let handle = incoming.pdc;
        let pdc = &mut self.table[handle];
        match kind {
            ControlType::NOOP | ControlType::NEGOTIATION => {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
            }
            ControlType::CLOSE_REQUEST => {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
                self.drain(now, handle, upper);
            }
            ControlType::ACK_REQUEST
                if pdc.receiver.classify(request.psn()) == PsnClass::Duplicate =>
            {
                self.accept_one(incoming, NextHeader::NONE, &[], upper);
            }
            ControlType::ACK_REQUEST => {
                self.outbox
                    .nack(pdc, request, NackCode::PKT_NOT_RCVD, incoming.marked)
            }
            ControlType::CLEAR_COMMAND => self.on_clear(incoming, Psn(control.payload.get())),
            ControlType::CLEAR_REQUEST => {
                pdc.sender.repeat_clear();
                self.schedule(handle);
            }
            ControlType::CLOSE_COMMAND => self.on_close_command(now, handle, request.psn(), upper),
            ControlType::PROBE => self.on_probe(now, handle, control, upper),
            ControlType::CREDIT_REQUEST if pdc.credit.is_some() => {
                self.on_credit_request(now, handle, control)
            }
            ControlType::CREDIT_REQUEST => self.nack_stray(&arrival, Nack::of_mismatch(request)),
            _ => {}
        }
    }

    fn on_probe(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        probe: &Control,
        upper: &mut impl Upper,
    ) {
        let (pdc, opaque) = (&mut self.table[handle], probe.probe_opaque());
        let route = &mut pdc.reply_route;
        let heard_at = std::mem::replace(&mut route.probed_at, now);
        let is_repeated = route.last_probe.replace(opaque) == Some(opaque)
            || probe.request.prologue.has(Flags::SYN);
        if is_repeated {
            route.move_on(&self.config);
        }
        // Probes that waited while this process was not running come all at once, and show nothing.
        let is_spaced = now - heard_at >= self.config.network.resend_timeout;
        route.repeats = u8::from(is_repeated) * route.repeats.saturating_add(is_spaced.into());
        if route.repeats == UNHEARD_PROBES {
            upper.unheard(&pdc.path);
        }
        let sack_base = (!probe.request.prologue.has(Flags::SYN)).then(|| Psn(probe.payload.get()));
        pdc.receiver.answer_probe(opaque, sack_base);
        self.want_ack(now, handle, Urgency::Now);
    }
}

pub(crate) fn resent_if(is_resent: bool, mut control: Control) -> Control {
    if is_resent {
        control.request.prologue = control.request.prologue.with(Flags::RETX);
    }
    control
}
