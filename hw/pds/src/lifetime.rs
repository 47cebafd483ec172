//! Timers, and how a PDC ends: by a close, by silence, or on proof that the peer is gone.

use std::time::Duration;

use uet_wire::pds::{Flags, Header, NextHeader};
use uet_wire::{PdcId, Psn};

use crate::pdc::{Pdc, Phase, Role};
use crate::receiver::Urgency;
use crate::{Cause, Config, Instant, Path, PdcHandle, Pds, PortId, Upper};

/// Silence counts only once this many attempts have gone unanswered.
const MIN_UNANSWERED: u8 = 6;
/// By then every route has been tried, if so many attempts were made.
const UNHEARD_TIME: Duration = Duration::from_millis(500);
/// A close command is repeated this often. If all are lost, the target times out.
const CLOSE_COMMANDS: u8 = 4;
/// A target that is going away repeats its last ACK this often.
const CLOSE_REQUESTS: u8 = 10;

impl Pdc {
    /// Takes the time in which either process was stopped off the peer's silence.
    fn excuse_stops(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        config: &Config,
        upper: &mut impl Upper,
    ) {
        let (due, silence) = (
            self.retry_deadline(config),
            now - self.liveness.silent_since,
        );
        if due > now {
            return;
        }
        // Asking takes a descriptor, so it waits until the silence is about to have an effect.
        let worrying = match (self.sender.is_idle() && !upper.expects(handle), self.role) {
            (true, Role::Initiator) => return,
            (true, Role::Target) => config.target_idle_close() - config.timeout / 4,
            (false, _) => config.timeout / 2,
        };
        let liveness = &mut self.liveness;
        if now - due > config.watch_interval() {
            // The target of a syn may have run it, and forgotten it meanwhile.
            if self.peer_id.is_some() {
                liveness.silent_since = now.min(liveness.silent_since + (now - due));
            }
        } else if silence >= worrying
            && liveness.stopped_for < config.longest_stop
            && upper.is_stopped(&self.path)
        {
            let stop = (now - liveness.checked_at).min(silence);
            liveness.silent_since = liveness.silent_since + stop;
            liveness.stopped_for += stop;
        }
    }
}

impl Pds {
    /// Runs the timers that are due. Packets that have arrived should be taken first.
    pub fn on_timeout(&mut self, now: Instant, upper: &mut impl Upper) {
        if self.credit_deadline <= now {
            self.on_credit_timer(now);
        }
        while let Some(handle) = self.timers.pop_due(now) {
            let pdc = &mut self.table[handle];
            pdc.excuse_stops(now, handle, &self.config, upper);
            if pdc.is_stale_syn(now, &self.config) {
                self.fail(now, handle, Cause::Silence, None, upper);
                continue;
            }
            if pdc.receiver.is_suspended {
                pdc.keep_alive(now, &self.config);
                self.reschedule(handle);
                continue;
            }
            pdc.sender.on_timer(now, &self.config);
            let retry = pdc.retry_deadline(&self.config) <= now;
            if pdc.receiver.deadline() <= now {
                self.want_ack(now, handle, Urgency::Now);
            }
            if retry {
                self.retry(now, handle, upper);
            }
            if self.table.get_mut(handle).is_some() {
                self.reschedule(handle);
            }
        }
    }

    fn retry(&mut self, now: Instant, handle: PdcHandle, upper: &mut impl Upper) {
        let pdc = &mut self.table[handle];
        pdc.liveness.checked_at = now;
        // A close acknowledges read data too, and a rendezvous send fails if it never hears that.
        let may_owe_ack = pdc.receiver.end() != pdc.start
            && now - pdc.liveness.silent_since < self.config.timeout;
        match (pdc.phase, pdc.role) {
            (Phase::Closing, _) if pdc.liveness.attempts >= CLOSE_COMMANDS && !may_owe_ack => {
                self.remove(now, handle)
            }
            (Phase::Closing, _) => {
                pdc.liveness.attempts = pdc.liveness.attempts.saturating_add(1);
                pdc.due.close = true;
            }
            _ if pdc.sender.awaits_peer() || upper.expects(handle) => {
                self.probe(now, handle, upper)
            }
            _ if !pdc.sender.is_idle() => {}
            (Phase::Draining, Role::Target) if pdc.liveness.attempts < CLOSE_REQUESTS => {
                pdc.liveness.attempts += 1;
                self.want_ack(now, handle, Urgency::Now);
            }
            (Phase::Draining, Role::Target) => self.forget(now, handle, upper),
            (Phase::Draining, Role::Initiator) => self.drain(now, handle, upper),
            (Phase::Open, _) if pdc.sender.has_uncleared() => pdc.sender.repeat_clear(),
            (Phase::Open, _) => self.check_idle(now, handle, upper),
        }
    }

    fn probe(&mut self, now: Instant, handle: PdcHandle, upper: &mut impl Upper) {
        let pdc = &mut self.table[handle];
        let liveness = &mut pdc.liveness;
        let tried = liveness.unanswered >= MIN_UNANSWERED;
        if tried && now - liveness.silent_since >= self.config.timeout {
            return self.fail(now, handle, Cause::Silence, None, upper);
        }
        if tried && now - liveness.silent_since >= UNHEARD_TIME {
            upper.unheard(&pdc.path);
        }
        if pdc.sender.mtu.has_timed_out(now, self.config.timeout) {
            return self.fail(now, handle, Cause::PathMtu, None, upper);
        }
        if std::mem::replace(&mut liveness.suspects_route, true) {
            pdc.sender.routes.on_silence(now);
        }
        // Once a syn has gone unanswered twice, a control packet tries the other routes.
        pdc.due.probe = pdc.peer_id.is_some() || liveness.unanswered > 0;
        liveness.attempts = liveness.attempts.saturating_add(1);
        liveness.unanswered = liveness.unanswered.saturating_add(1);
        if pdc.peer_id.is_none() {
            self.counters.timeouts += 1;
            pdc.allow_resend();
            pdc.sender.resend_oldest(pdc.is_standard);
        }
    }

    fn check_idle(&mut self, now: Instant, handle: PdcHandle, upper: &mut impl Upper) {
        let pdc = &mut self.table[handle];
        let idle = now - pdc.liveness.silent_since;
        pdc.sender.shrink();
        match pdc.role {
            Role::Initiator if idle >= self.config.idle_close => self.drain(now, handle, upper),
            Role::Target if idle >= self.config.target_idle_close() => {
                self.forget(now, handle, upper);
            }
            _ => {}
        }
    }

    /// Closes a PDC once it is idle. A target can only ask its initiator to.
    pub fn drain(&mut self, now: Instant, handle: PdcHandle, upper: &mut impl Upper) {
        let pdc = &mut self.table[handle];
        match pdc.role {
            _ if pdc.phase == Phase::Closing => return,
            Role::Target => {
                pdc.phase = Phase::Draining;
                pdc.progressed(now);
                self.want_ack(now, handle, Urgency::Now);
            }
            Role::Initiator if !pdc.sender.is_idle() || upper.expects(handle) => {
                pdc.phase = Phase::Draining;
            }
            Role::Initiator if pdc.peer_id.is_none() => return self.forget(now, handle, upper),
            Role::Initiator => {
                pdc.phase = Phase::Closing;
                pdc.due.close = true;
                pdc.progressed(now);
                upper.closed(handle, None);
                self.leave_credit(handle);
            }
        }
        self.reschedule(handle);
    }

    fn pdcs_of(&self, port: PortId) -> impl Iterator<Item = PdcHandle> {
        self.table
            .iter()
            .filter(move |(_, pdc)| pdc.path.local == port)
            .map(|(handle, _)| handle)
    }

    pub fn uses_port(&self, port: PortId) -> bool {
        self.pdcs_of(port).next().is_some()
    }

    /// Drains every PDC of a port that is about to close.
    pub fn drain_port(&mut self, now: Instant, port: PortId, upper: &mut impl Upper) {
        for handle in self.pdcs_of(port).collect::<Vec<_>>() {
            self.drain(now, handle, upper);
        }
    }

    /// Closes this NIC's own PDCs that are idle, before their time.
    pub fn drain_idle(&mut self, now: Instant, upper: &mut impl Upper) {
        let is_idle = |(handle, pdc): &(PdcHandle, &Pdc)| {
            pdc.role == Role::Initiator && pdc.sender.is_idle() && !upper.expects(*handle)
        };
        let idle = self.table.iter().filter(is_idle).map(|(handle, _)| handle);
        for handle in idle.collect::<Vec<_>>() {
            self.drain(now, handle, upper);
        }
    }

    /// Fails every PDC of a port that has closed.
    pub fn abort_port(&mut self, now: Instant, port: PortId, upper: &mut impl Upper) {
        for handle in self.pdcs_of(port).collect::<Vec<_>>() {
            self.fail(now, handle, Cause::Unreachable, None, upper);
        }
    }

    /// Fails every PDC to a peer that the link has given up, in any domain.
    pub fn fail_path(&mut self, now: Instant, path: &Path, cause: Cause, upper: &mut impl Upper) {
        let pdcs = self.pdcs_of(path.local);
        for handle in (pdcs.filter(|&pdc| self.table[pdc].path.ends() == *path)).collect::<Vec<_>>()
        {
            self.fail(now, handle, cause, None, upper);
        }
    }

    pub(crate) fn on_close_command(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        psn: Psn,
        upper: &mut impl Upper,
    ) {
        let pdc = &mut self.table[handle];
        if pdc.role != Role::Target || psn != pdc.receiver.next() {
            return self.counters.drop_stale += 1;
        }
        pdc.sender.acknowledge_all(upper);
        self.outbox.acknowledge_close(pdc, psn);
        self.forget(now, handle, upper);
    }

    /// The host reports that `packet`, sent along `path`, cannot be delivered. Only the start of
    /// the packet is needed.
    pub fn on_undeliverable(
        &mut self,
        now: Instant,
        path: &Path,
        packet: &[u8],
        cause: Cause,
        upper: &mut impl Upper,
    ) {
        let source = match Header::parse(packet) {
            Ok((Header::Request(request, _), _)) => request.source(),
            Ok((Header::Control(control), _)) => control.request.source(),
            Ok((Header::Ack(ack, ..), _)) => PdcId(ack.spdcid.get()),
            Ok((Header::Nack(nack), _)) if !nack.prologue.has(Flags::RUDI) => {
                PdcId(nack.spdcid.get())
            }
            _ => return,
        };
        if let Some(handle) = self.quoted_pdc(source, path) {
            self.fail(now, handle, cause, None, upper);
        }
    }

    /// The quoted id keeps a late report from failing a newer PDC to a restarted peer.
    fn quoted_pdc(&self, id: PdcId, path: &Path) -> Option<PdcHandle> {
        (self.table.by_id(id)).filter(|&handle| self.table[handle].path == *path)
    }

    /// The host reports that `packet` is too large for `path`, which takes `payload_size` bytes.
    pub fn on_oversized(
        &mut self,
        now: Instant,
        path: &Path,
        packet: &[u8],
        payload_size: u16,
        upper: &mut impl Upper,
    ) {
        let Ok((Header::Request(request, _), _)) = Header::parse(packet) else {
            return;
        };
        let Some(handle) = self.quoted_pdc(request.source(), path) else {
            return;
        };
        let is_piece = request.prologue.next_header() == NextHeader::FRAGMENT;
        if !is_piece
            && self.table[handle]
                .sender
                .on_oversized(now, request.psn(), payload_size)
        {
            self.reschedule(handle);
        } else if !path.domain.is_secure() {
            // Under TSS the report may be forged, so that is left to the timeout.
            self.fail(now, handle, Cause::PathMtu, None, upper);
        }
    }

    /// Fails a PDC with every message on it. For `refused`, see `Sender::fail`.
    pub fn fail(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        cause: Cause,
        refused: Option<Psn>,
        upper: &mut impl Upper,
    ) {
        let pdc = &mut self.table[handle];
        if pdc.phase != Phase::Closing {
            self.counters.pdc_failures += u64::from(!pdc.sender.is_idle() || upper.expects(handle));
            upper.failing(&pdc.observe());
            pdc.sender.fail(cause, refused, upper);
            upper.closed(handle, Some(cause));
        }
        self.remove(now, handle);
    }

    fn forget(&mut self, now: Instant, handle: PdcHandle, upper: &mut impl Upper) {
        upper.closed(handle, None);
        self.remove(now, handle);
    }

    pub(crate) fn remove(&mut self, now: Instant, handle: PdcHandle) {
        self.timers.cancel(handle);
        self.leave_credit(handle);
        let mut pdc = self
            .table
            .remove(handle, now, now + 2 * self.config.timeout);
        pdc.receiver.release(&mut self.reorder);
        self.reassembly.forget(handle);
        if pdc.receiver.listed {
            self.outbox.acks_delayed.retain(|&listed| listed != handle);
        }
    }
}
