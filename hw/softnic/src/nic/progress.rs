//! One bounded step of the NIC's work: fetch descriptors, receive, run timers, transmit, publish.

use std::ops::Range;
use std::time::Duration;

use uet_link::{Entropy, Instant};
use uet_pds::{AckPolicy, PacketSink};
use uet_ses::{MAX_PAYLOAD, Ses};
use uet_sys::heap;
use zerocopy::IntoBytes;

use super::Nic;
use crate::function::{Fetched, SesHost};
use crate::rails::OutgoingProbe;
use crate::tx::TxContext;

/// Rounds of transmitting and receiving in one step, and bursts received in one round.
const MAX_ROUNDS: usize = 8;
const MAX_RECEIVES: usize = 8;
/// A round that has received this much goes on receiving, even with packets to send. Otherwise
/// two-way traffic would queue up a whole window, which would fall out of the cache.
const BULK_BYTES: usize = 32 * 1024;
/// Rounds that may pass without timers, because the link is never empty.
const MAX_UNTIMED_ROUNDS: u32 = 8;
/// An application that keeps calling has no other thread run the NIC for it. So after this long
/// without a poll, a step receives and runs the timers whatever its reason.
const MAX_POLL_INTERVAL: Duration = Duration::from_micros(300);
/// How often the link is scanned and asked for its backlog, ports are closed, and the statistics registers are refreshed.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(4);

/// Why the NIC is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgressReason {
    /// The application posted a transmit descriptor, and may post more.
    Transmit,
    /// The application posted a receive descriptor.
    Receive,
    /// The application polls, and may answer what it finds.
    Poll,
    /// A driver waits for a control register or an admin command.
    Control,
    /// A thread of the NIC's own is spinning: everything is served, and nothing held back.
    Serve,
    /// As `Serve`, by a thread that has just woken or is about to sleep.
    Idle,
}

/// When the work is due that not every step does.
#[derive(Default)]
pub(super) struct Schedule {
    step_began: Instant,
    receive: Instant,
    housekeeping: Instant,
    /// The probes that had been sent by the last housekeeping.
    probes: u64,
    untimed_rounds: u32,
}

impl Nic {
    /// Does a bounded amount of work, and says whether there was any.
    pub fn progress(&mut self, reason: ProgressReason) -> bool {
        self.progress_with_heartbeat(reason, |_| {})
    }

    /// As [`Self::progress`]. A long step tells `heartbeat` the time between its rounds.
    #[inline(always)]
    pub fn progress_with_heartbeat(
        &mut self,
        reason: ProgressReason,
        mut heartbeat: impl FnMut(Instant),
    ) -> bool {
        use ProgressReason::{Control, Idle, Poll, Receive, Serve, Transmit};
        self.now = self.link.now();
        self.schedule.step_began = self.now;
        self.tx
            .set_in_call(matches!(reason, Transmit | Receive | Poll));
        let mut worked = matches!(reason, Control | Serve | Idle) && self.serve_control();
        let is_poll = matches!(reason, Poll | Serve | Idle);
        let receives = is_poll || self.schedule.receive <= self.now;
        // Receive descriptors can wait until packets are read, which keeps them off a reply's path.
        let fetched = self.fetch(receives || reason != Transmit);
        let is_held = match reason {
            Transmit => self
                .coalescer
                .hold_posts(self.now, fetched, || self.link.sends_cheaply()),
            Receive => self.coalescer.is_holding_posts() || !self.ses.has_output(),
            _ => false,
        };
        // The peer may wait for an ACK before it posts the receives for what is held.
        if is_held && reason == Transmit && self.ses.pds().holds_acks() {
            self.coalescer.on_acks_sent(self.now);
            self.send_round(AckPolicy::Send, 0);
        }
        let acks = match receives {
            false => (!is_held).then_some(AckPolicy::Send),
            true => {
                if is_poll {
                    self.coalescer.on_poll();
                }
                worked |= self.transmit(AckPolicy::Send);
                self.keep_house(reason);
                worked |= self.receive();
                let completed = self.publish();
                worked |= completed;
                Some(self.ack_policy(reason, completed))
            }
        };
        if let Some(acks) = acks
            && self.transmit(acks)
        {
            worked = true;
            if self.ses.has_output() {
                self.transmit_more(acks, &mut heartbeat);
            }
        }
        worked |= self.publish();
        if matches!(reason, Control | Idle) {
            self.close_ports();
            self.mirror_registers();
        }
        worked || fetched.count > 0
    }

    /// When the last step began, and when it ended as far as the NIC knows.
    #[inline]
    pub fn last_step(&self) -> Range<Instant> {
        self.schedule.step_began..self.now
    }

    #[inline]
    fn ack_policy(&mut self, reason: ProgressReason, completed: bool) -> AckPolicy {
        match reason {
            ProgressReason::Idle => AckPolicy::Flush,
            ProgressReason::Poll if completed && self.ses.pds().holds_acks() => {
                self.coalescer.ack_policy(self.now)
            }
            _ => AckPolicy::Send,
        }
    }

    #[inline]
    fn keep_house(&mut self, reason: ProgressReason) {
        // A probe means that an answer is missing, which a scan of the link may find.
        let probes = self.ses.pds().counters().probes;
        if self.schedule.housekeeping <= self.now || self.schedule.probes != probes {
            self.schedule.housekeeping = self.now + HOUSEKEEPING_INTERVAL;
            self.ses.set_backlogged(self.link.is_backlogged());
            self.schedule.probes = probes;
            if !heap::recover() {
                let host = &mut SesHost::new(&self.hosts, &mut *self.link);
                self.ses.make_room_for_pdcs(self.now, host);
            }
            self.link.scan();
            self.close_ports();
            self.mirror_registers();
        } else if reason == ProgressReason::Idle {
            self.link.scan();
        }
    }

    #[inline(never)]
    fn serve_control(&mut self) -> bool {
        let mut served = false;
        for slot in 0..self.functions.capacity() {
            let Some(function) = self.functions.get(slot) else {
                continue;
            };
            let posted = function.commands_posted();
            if function.has_commands(posted) {
                self.fetch(true);
                // What was posted before an endpoint is destroyed gets its chance to leave.
                self.transmit(AckPolicy::Send);
            } else if !function.has_register_writes() {
                continue;
            }
            let (functions, mut nic) = self.admin();
            if functions[slot].serve_control(posted, &mut nic) {
                self.follow_keys();
                self.publish();
                self.functions[slot].announce_commands();
                served = true;
            }
        }
        served
    }

    #[inline(always)]
    fn fetch(&mut self, receives: bool) -> Fetched {
        let (mut fetched, mut faulty) = (Fetched::default(), false);
        let (ses, host) = (
            &mut self.ses,
            &mut SesHost::new(&self.hosts, &mut *self.link),
        );
        for (_, function) in &mut self.functions {
            for context in function.running() {
                if let Err(status) = context.fetch(self.now, receives, ses, host, &mut fetched) {
                    (context.fault, faulty) = (Some(status), true);
                }
            }
        }
        if faulty {
            self.stop_faulty();
        }
        fetched
    }

    /// Receives until the application or the link has something to act on, and then runs the timers.
    /// Says whether anything came.
    #[inline(always)]
    fn receive(&mut self) -> bool {
        let host = &mut SesHost::new(&self.hosts, &mut *self.link);
        let (mut bursts, mut bytes) = (0, 0);
        let is_empty = loop {
            let Some(taken) =
                self.rx
                    .step(self.now, &mut self.ses, &mut self.rails, &self.tx, host)
            else {
                break true;
            };
            (bursts, bytes) = (bursts + 1, bytes + taken.bytes);
            let must_act = self.ses.has_events() || (self.ses.has_output() && bytes < BULK_BYTES);
            if (must_act || bursts >= MAX_RECEIVES) && !taken.may_overtake {
                break false;
            }
            self.now = host.link.now();
        };
        self.schedule.receive = self.now + MAX_POLL_INTERVAL;
        // An answer that is waiting in the link must not count as missing.
        self.schedule.untimed_rounds += 1;
        if is_empty || self.schedule.untimed_rounds >= MAX_UNTIMED_ROUNDS {
            self.schedule.untimed_rounds = 0;
            if self.ses.deadline() <= self.now {
                self.ses.on_timeout(self.now, host);
            }
        }
        if self.rails.deadline() <= self.now {
            self.serve_rails();
        }
        bursts > 0
    }

    #[inline(never)]
    fn serve_rails(&mut self) {
        const PADDING: &[u8] = &[0; 2 * MAX_PAYLOAD as usize];
        let probes = self.rails.serve(self.now, &mut *self.link);
        let cx = TxContext::new(&mut *self.link, &mut self.rails, &self.hosts);
        self.tx.transmit(cx, |sink| {
            for OutgoingProbe {
                wire,
                probe,
                padding,
            } in probes
            {
                sink.send(
                    &wire,
                    Entropy::HOME,
                    &[probe.as_bytes(), &PADDING[..padding]],
                );
            }
        });
    }

    /// Transmits until the windows are full, and receives in between, since ACKs may stop a message.
    #[inline(never)]
    fn transmit_more(&mut self, acks: AckPolicy, heartbeat: &mut dyn FnMut(Instant)) {
        for _ in 1..MAX_ROUNDS {
            heartbeat(self.now);
            self.fetch(true);
            self.receive();
            if !(self.transmit(acks) && self.ses.has_output()) {
                break;
            }
        }
    }

    /// One round. Says whether there was anything to send, and room for it.
    #[inline(always)]
    fn transmit(&mut self, acks: AckPolicy) -> bool {
        self.coalescer.on_transmit(self.now, acks);
        let has_acks = acks == AckPolicy::Send && self.ses.pds().holds_acks();
        let has_output = has_acks || self.ses.has_output();
        let had_room =
            (has_output || acks == AckPolicy::Flush) && self.send_round(acks, usize::MAX);
        has_output && had_room
    }

    fn send_round(&mut self, acks: AckPolicy, most_bursts: usize) -> bool {
        let (now, budget) = (self.now, self.link.tx_budget());
        if budget == 0 {
            return false;
        }
        let bursts = budget.min(most_bursts);
        let (ses, link) = (&mut self.ses, &mut *self.link);
        let cx = TxContext::new(link, &mut self.rails, &self.hosts);
        let late_copies = ses.late_copies().count();
        (self.tx).transmit(cx, |sink| ses.transmit(now, bursts, acks, sink));
        while let Some(transfer) = self.tx.faults.pop() {
            // A true fault among late reads shows again when its packet is resent.
            match ses.late_copies().count() == late_copies {
                true => ses.on_memory_fault(transfer),
                false => ses.on_late_read(transfer),
            }
        }
        ses.drain_work_queue(now, &mut SesHost::new(&self.hosts, link));
        self.now = link.now();
        true
    }

    #[inline(never)]
    fn close_ports(&mut self) {
        let (ses, link) = (&mut self.ses, &mut *self.link);
        let is_drained = |ses: &Ses, port| !(ses.pds().uses_port(port) || ses.has_output());
        // A pending burst may have come to any port.
        while !self.rx.has_pending()
            && let Some(port) = self
                .ports
                .take_closed(self.now, |port| is_drained(ses, port))
        {
            ses.abort_port(self.now, &mut SesHost::new(&self.hosts, link), port);
            self.rails.close_port(link, port);
            link.close_port(port);
        }
        self.follow_keys();
        self.report_incidents();
    }
}
