//! Control packets out.

use uet_wire::Psn;
use uet_wire::pds::{Control, ControlType, Flags, Prologue, Request};
use zerocopy::IntoBytes;

use crate::pdc::Pdc;
use crate::{Entropy, PacketSink, PortId};

impl Pdc {
    /// The PSN of the control packets that take none. Under TSS it is not 0, since the NACK for a
    /// replayed one must not pass for that of a later PDC with the same id.
    pub fn control_psn(&self) -> Psn {
        match self.is_secure() {
            true => self.start.previous(),
            false => Psn(0),
        }
    }

    /// `port_number` gives None if the peer needs no telling, since all have the same home port.
    #[inline(never)]
    pub fn send_controls(
        &mut self,
        port_number: impl Fn(PortId) -> Option<u16>,
        sink: &mut impl PacketSink,
    ) {
        let due = std::mem::take(&mut self.due);
        // A close acknowledges read data too.
        self.due.close = due.close && self.receiver.is_suspended;
        let probe = due.probe.then(|| self.sender.start_probe());
        let route = self.sender.routes.current;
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
            } else if let Some(port) = port_number(self.path.local) {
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

pub(crate) fn resent_if(is_resent: bool, mut control: Control) -> Control {
    if is_resent {
        control.request.prologue = control.request.prologue.with(Flags::RETX);
    }
    control
}
