//! Credit on the wire: what each packet of a PDC does to its CCCs, and what they send over it.

use uet_wire::U24;
use uet_wire::pds::{CcState, Control, ControlType, CreditTarget, Destination, Flags, Request};

use super::accounts::Account;
use super::grants::Evidence;
use super::{Credit, MAX_DISTANCE, REQUEST_COST, Total};
use crate::congestion::largest_window;
use crate::controls::resent_if;
use crate::network::STANDARD_PACKET;
use crate::pdc::{Pdc, Phase};
use crate::receiver::Urgency;
use crate::sender::Feedback;
use crate::{Arrival, Config, Entropy, Instant, PacketSink, PacketSource, PdcHandle, Pds, Trim};

/// A peer that has answered so many probes, and none of the credit requests that went with them,
/// gives no credit. With 30% loss each way, bad luck does that less than once in 10^9 times.
const ANSWERS_WITHOUT_CREDIT: u8 = 32;

/// The peer has another [`crate::CongestionControl`].
pub(crate) struct Mismatch;

impl Credit {
    /// Sends a burst of `pdc`. Returns how many packets were resent.
    #[inline(never)]
    pub(crate) fn spend<S: PacketSink>(
        &mut self,
        now: Instant,
        pdc: &mut Pdc,
        entropy: Entropy,
        source: &mut impl PacketSource<S>,
        sink: &mut S,
    ) -> u64 {
        let account = self.account_of(pdc);
        account.map_or(0, |account| {
            pdc.send_burst(now, entropy, account, source, sink)
        })
    }

    fn account_of(&mut self, pdc: &Pdc) -> Option<&mut Account> {
        Some(&mut self.accounts.all[pdc.credit.as_ref()?.account?])
    }
}

/// On sockets the receiver keeps count of what its senders hold, so none may be thrown away.
fn most_in_hand(config: &Config) -> i32 {
    match config.network.is_known() {
        true => largest_window(config),
        false => MAX_DISTANCE,
    }
}

/// The sender.
impl Pds {
    /// Precedes each transmit of a PDC. If it has packets and no credit, it is held back, and asks.
    #[inline(never)]
    pub(crate) fn check_credit(&mut self, handle: PdcHandle, sink: &mut impl PacketSink) {
        let pdc = &mut self.table[handle];
        pdc.sender.set_credit_wait(None);
        let (can_send, is_ordered) = (pdc.sender.can_send(), pdc.sends_in_order());
        let Some(state) = pdc.credit.as_mut().filter(|_| can_send) else {
            return;
        };
        let accounts = &mut self.credit.accounts;
        let key = *state.account.get_or_insert_with(|| {
            let first_flight = crate::congestion::first_window(&self.config) as i32;
            accounts.join(pdc.path, is_ordered, self.rng.u8(..), first_flight)
        });
        let (account, is_quiet) = (&mut accounts.all[key], !pdc.sender.has_in_flight());
        let must_resend = std::mem::take(&mut state.must_resend);
        if pdc.peer_id.is_none() && (is_quiet || must_resend) {
            account.allow_one_packet(&pdc.sender);
        }
        if account.has_credit() {
            return account.raise_target(&pdc.sender);
        }
        if !std::mem::replace(&mut state.is_waiting, true) {
            account.waiting.push(handle);
        }
        let (has_asked, has_timed_out) = (account.has_asked(), pdc.due.probe);
        // The receiver may be waiting for those packets, before it grants more.
        let has_lost_last = is_quiet && account.has_spent && pdc.sender.has_lost();
        if pdc.peer_id.is_some() && (has_timed_out || !has_asked || has_lost_last) {
            if !has_asked {
                account.raise_target(&pdc.sender);
            }
            state.has_probed |= has_timed_out;
            let (demand, is_repeated) = account.request(has_timed_out);
            let request = pdc.control(ControlType::CREDIT_REQUEST, demand.to_payload());
            pdc.send_control(
                resent_if(is_repeated, request),
                pdc.sender.routes.current,
                sink,
            );
            // A probe would add nothing, unless it is the route or the peer that is in doubt.
            pdc.due.probe &= !(is_quiet && account.has_answered && pdc.liveness.unanswered <= 1);
        }
        (pdc.sender).set_credit_wait(Some(account.patience * u8::from(is_quiet)));
    }

    /// Takes what an ACK says of credit, before its acknowledgements.
    #[inline(never)]
    pub(crate) fn on_credit_ack(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        feedback: &Feedback<'_>,
    ) -> Result<(), Mismatch> {
        let has_nscc = self.config.congestion.has_nscc();
        match feedback.state {
            CcState::Credit(_) if has_nscc => return Err(Mismatch),
            CcState::Nscc(_) if !has_nscc => return Err(Mismatch),
            CcState::Credit(state) => _ = self.on_total(now, handle, state.credit, false),
            _ => {}
        }
        self.end_speculation(handle);
        let pdc = &mut self.table[handle];
        let is_doubtful = (self.credit.account_of(pdc)).is_some_and(|it| !it.has_answered);
        if let Some(state) = &mut pdc.credit
            && is_doubtful
            && feedback.ack.probe_opaque().is_some()
            && std::mem::take(&mut state.has_probed)
        {
            state.answers_without_credit += 1;
            if state.answers_without_credit == ANSWERS_WITHOUT_CREDIT {
                return Err(Mismatch);
            }
        }
        Ok(())
    }

    /// The peer has answered, so the PDC's needs may have changed too.
    pub(crate) fn end_speculation(&mut self, handle: PdcHandle) {
        let pdc = &mut self.table[handle];
        pdc.sender.set_credit_wait(None);
        if let Some(account) = self.credit.account_of(pdc) {
            account.end_speculation();
        }
    }

    /// A credit packet draws no NACK, since it may have crossed the PDC's close.
    pub(crate) fn on_credit_packet(&mut self, now: Instant, arrival: &Arrival, packet: &Control) {
        let handle = match packet.request.destination() {
            Destination::Open(id) => self.table.by_id(id),
            Destination::Syn { .. } => None,
        };
        let Some(handle) = handle.filter(|&handle| {
            let pdc = &mut self.table[handle];
            pdc.peer_id.is_some()
                && pdc.accepts(arrival, packet.request.source())
                && pdc.take_stamp(now, arrival)
        }) else {
            return self.counters.drop_stale += 1;
        };
        let pdc = &mut self.table[handle];
        // With packets in flight, only their ACK shows that the route works.
        let was_awaited = pdc.sender.waits_for_credit() && !pdc.sender.has_in_flight();
        let was_requested = was_awaited && pdc.liveness.unanswered > 0;
        if was_awaited {
            pdc.answered(now);
            pdc.progressed(now);
        }
        if !self.on_total(now, handle, packet.credit(), true)
            && was_requested
            && let Some(account) = self.credit.account_of(&self.table[handle])
        {
            account.on_queued();
            (self.table[handle].sender).set_credit_wait(Some(account.patience));
        }
        self.reschedule(handle);
    }

    /// Returns whether the total was news. The PDCs that wait for it then try again.
    fn on_total(&mut self, now: Instant, handle: PdcHandle, total: U24, is_current: bool) -> bool {
        let Some(account) = self.credit.account_of(&self.table[handle]) else {
            return false;
        };
        if !account.on_total(
            Total::from_wire(total),
            is_current,
            most_in_hand(&self.config),
        ) {
            return false;
        }
        for waiting in std::mem::take(&mut account.waiting) {
            let pdc = &mut self.table[waiting];
            pdc.credit.iter_mut().for_each(|it| it.is_waiting = false);
            if pdc.sender.waits_for_credit() && !pdc.sender.has_in_flight() {
                pdc.progressed(now);
            }
            pdc.sender.set_credit_wait(None);
            self.schedule(waiting);
        }
        true
    }
}

/// The receiver.
impl Pds {
    /// Takes the demand of `count` requests like `request`, whose bodies have `bytes` together.
    #[inline(never)]
    pub(crate) fn on_credit_target(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        (request, demand): (&Request, CreditTarget),
        (count, bytes): (u32, u32),
        is_marked: bool,
    ) {
        let receiver = &self.table[handle].receiver;
        let is_pushing = receiver.pressure(&self.reorder) > 0;
        let evidence = Evidence {
            bytes: (bytes + count * REQUEST_COST) as i32,
            shows_loss: request.prologue.has(Flags::RETX) && !receiver.has_arrived(request.psn()),
            is_congested: is_pushing || (is_marked && !self.config.congestion.has_nscc()),
            ..Evidence::default()
        };
        self.on_demand(now, handle, demand, evidence);
    }

    /// Nothing has checked a trimmed packet, so under TSS its demand does not count.
    pub(crate) fn on_trimmed_target(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        demand: CreditTarget,
        trim: Trim,
    ) {
        let evidence = Evidence {
            bytes: STANDARD_PACKET as i32,
            is_trimmed: trim == Trim::Fabric && !self.config.congestion.has_nscc(),
            ..Evidence::default()
        };
        if !self.table[handle].is_secure() {
            self.on_demand(now, handle, demand, evidence);
        }
    }

    /// It is answered even if there is no credit to spare, so that its sender knows it was heard.
    pub(crate) fn on_credit_request(&mut self, now: Instant, handle: PdcHandle, request: &Control) {
        let evidence = Evidence {
            is_request: true,
            ..Evidence::default()
        };
        self.on_demand(now, handle, request.credit_target(), evidence);
        self.outbox.send_credit(handle, &mut self.table[handle]);
    }

    fn on_demand(
        &mut self,
        now: Instant,
        handle: PdcHandle,
        demand: CreditTarget,
        evidence: Evidence,
    ) {
        let (pdc, grants) = (&mut self.table[handle], &mut self.credit.grants);
        let Some(state) = pdc.credit.as_mut().filter(|_| pdc.phase != Phase::Closing) else {
            return;
        };
        let join = || grants.join(now, &self.config, pdc.path, demand.ccc_id);
        let key = *state.claim.get_or_insert_with(join);
        state.granted = grants.granted(key);
        let (demand, mut news) = (
            (Total::from_wire(demand.credit_target), evidence),
            Vec::new(),
        );
        let announce = |pdc, total| news.push((pdc, total));
        let deadline = grants.on_demand(now, &self.config, (key, handle), demand, announce);
        self.credit_deadline = self.credit_deadline.min(deadline);
        self.announce(now, news);
    }

    #[inline(never)]
    pub(crate) fn on_credit_timer(&mut self, now: Instant) {
        let mut news = Vec::new();
        let announce = |pdc, total| news.push((pdc, total));
        self.credit_deadline = self.credit.grants.on_timer(now, &self.config, announce);
        self.announce(now, news);
    }

    /// Credit travels in ACKs, unless those carry NSCC's state.
    fn announce(&mut self, now: Instant, news: Vec<(PdcHandle, Total)>) {
        for (handle, total) in news {
            let pdc = &mut self.table[handle];
            pdc.credit.iter_mut().for_each(|it| it.granted = total);
            match self.config.congestion.has_nscc() {
                true => self.outbox.send_credit(handle, pdc),
                false => self.want_ack(now, handle, Urgency::Now),
            }
        }
    }

    /// Takes a PDC that carries no more requests out of its CCCs.
    pub(crate) fn leave_credit(&mut self, handle: PdcHandle) {
        let Some(state) = &mut self.table[handle].credit else {
            return;
        };
        if let Some(key) = state.account.take() {
            self.credit.accounts.leave(key, handle);
        }
        if let Some(key) = state.claim.take() {
            self.credit.grants.leave(key, handle);
        }
    }
}

impl Pdc {
    /// Lets it resend a syn, whether or not it has credit.
    pub fn allow_resend(&mut self) {
        self.credit.iter_mut().for_each(|it| it.must_resend = true);
        self.sender.set_credit_wait(None);
    }

    /// Sends the credit packet that is due, if one is. Returns how many packets that made.
    pub fn send_credit(&mut self, sink: &mut impl PacketSink) -> u64 {
        let Some(state) = self.credit.as_mut().filter(|state| state.is_due) else {
            return 0;
        };
        state.is_due = false;
        let payload = Control::credit_payload(state.granted.wire());
        let packet = self.control(ControlType::CREDIT, payload);
        self.send_control(packet, self.reply_route.entropy, sink);
        1
    }
}
