//! The event loop, which runs each NIC as a bus would.

use std::time::Duration;

use uet_link::{Instant, Obstacle};
use uet_softnic::{DoorbellBudget, ProgressReason};

use super::World;
use super::ledger::RECEIVE_COOKIE;
use super::node::Node;
use super::plan::{one_in, pick};
use crate::host::Host;
use crate::packet::Packet;

/// Bursts that a socket holds for a process that is not reading.
const QUEUE_LIMIT: usize = 600;
/// An application that is away for this long makes a hold fail, and the NIC back off.
const ABSENCE: Duration = Duration::from_micros(200);
/// A run that sends more packets than this is going in circles.
const MAX_PACKETS: u64 = 3_000_000;

impl World {
    pub(super) fn next_event(&self) -> Instant {
        self.nodes
            .iter()
            .map(Node::wakes_at)
            .fold(self.network.next_arrival(), Instant::min)
    }

    pub(super) fn run_until(&mut self, end: Instant) {
        while let next = self.next_event()
            && next <= end
        {
            self.now = self.now.max(next);
            while let Some(packet) = self.network.take_due(self.now) {
                self.arrive(packet);
            }
            for host in 0..self.nodes.len() {
                if self.nodes[host].wakes_at() <= self.now {
                    self.poll(host);
                }
            }
            assert!(self.network.sent < MAX_PACKETS, "the packets never end");
        }
        self.now = self.now.max(end);
    }

    pub(super) fn poll_soon(&mut self, host: usize) {
        let at = self.now + Duration::from_nanos(self.rng.u64(1..4000));
        self.nodes[host].poll_at = self.nodes[host].poll_at.min(at);
    }

    fn arrive(&mut self, packet: Packet) {
        let (to, node) = (packet.to, &self.nodes[packet.to]);
        let is_closed = node.closes_by.is_none() && self.now < node.down_until;
        if !is_closed {
            if self.trace {
                println!("{:>12} got  {}", self.now.0, self.keys.in_clear(&packet));
            }
            if node.host.queued() < QUEUE_LIMIT {
                node.host.deliver(packet);
            }
            self.poll_soon(to);
        } else if one_in(&mut self.rng, 8) {
            self.report(packet, Obstacle::PortClosed);
        }
    }

    fn report(&mut self, packet: Packet, obstacle: Obstacle) {
        let from = packet.from;
        self.nodes[from].host.bounce(packet, obstacle);
        self.totals.reports += 1;
        self.poll_soon(from);
    }

    fn poll(&mut self, host: usize) {
        use ProgressReason::{Idle, Poll, Serve};
        let node = &mut self.nodes[host];
        let is_holding = node.doorbell_budget != DoorbellBudget(0) || node.ses().pds().holds_acks();
        if is_holding && node.closes_by.is_none() && one_in(&mut self.rng, 32) {
            return node.stalled_until = self.now + ABSENCE;
        }
        node.poll_at = Instant::NEVER;
        match pick(&mut self.rng, &[Poll, Poll, Serve, Idle]) {
            Idle => self.go_idle(host),
            reason => self.progress(host, reason),
        }
        self.finish_exit(host);
    }

    /// A bus sleeps after this step, so the NIC must keep nothing back that its deadline omits.
    fn go_idle(&mut self, index: usize) {
        let (now, looks_again) = (self.now, one_in(&mut self.rng, 4));
        let mut packets = Vec::new();
        self.with_host(index, |host| {
            host.set_tx_budget(usize::MAX);
            host.progress(now, ProgressReason::Idle);
            let holds_posts = host.nic.doorbell_budget() != DoorbellBudget(0);
            assert!(
                !holds_posts && !host.nic.ses().pds().holds_acks(),
                "host {index} sleeps on what it holds"
            );
            if looks_again && host.queued() == 0 && now < host.nic.deadline() {
                packets = host.take_sent();
                let worked = host.progress(now, ProgressReason::Idle);
                let late = host.take_sent();
                assert!(
                    !worked && late.is_empty(),
                    "host {index} would have slept with work to do: {late:?}"
                );
            }
        });
        self.send(packets);
    }

    fn progress(&mut self, host: usize, reason: ProgressReason) {
        let now = self.now;
        if self.trace {
            println!("{:>12} host {host} steps for {reason:?}", now.0);
        }
        self.with_host(host, |host| host.progress(now, reason));
    }

    /// The NIC need not see each doorbell while it holds posts.
    pub(super) fn ring_transmit(&mut self, host: usize, bytes: u32) {
        match self.nodes[host].doorbell_budget.spend(bytes.into()) {
            Some(left) => self.nodes[host].doorbell_budget = left,
            None => self.progress(host, ProgressReason::Transmit),
        }
    }

    pub(super) fn ring_receive(&mut self, host: usize) {
        if self.nodes[host].host.nic.receives_are_urgent() || self.rng.bool() {
            self.progress(host, ProgressReason::Receive);
        }
    }

    /// Lets `work` run a host's NIC, and takes its packets and completions.
    pub(super) fn with_host<T>(&mut self, index: usize, work: impl FnOnce(&mut Host) -> T) -> T {
        let node = &mut self.nodes[index];
        node.host.set_time(self.now);
        let bursts = pick(&mut self.rng, &[0, 1, 2, 3, 8, 64, 64, 64]);
        node.host.set_tx_budget(bursts);
        let result = work(&mut node.host);

        let (nic, packets) = (&node.host.nic, node.host.take_sent());
        (node.deadline, node.doorbell_budget) = (nic.deadline(), nic.doorbell_budget());
        let holds_acks = nic.ses().pds().holds_acks();
        self.totals.held_posts += u64::from(node.doorbell_budget != DoorbellBudget(0));
        self.totals.held_acks += u64::from(holds_acks && bursts > packets.len());
        if holds_acks || nic.ses().has_output() || node.host.queued() > 0 {
            self.poll_soon(index);
        }
        self.send(packets);
        self.collect(index);
        result
    }

    fn send(&mut self, packets: Vec<Packet>) {
        for packet in packets {
            if self.trace {
                println!("{:>12} sent {}", self.now.0, self.keys.in_clear(&packet));
            }
            if self.plan.setup.has_tss() {
                self.nonces.check(&packet);
            }
            if self.plan.security.replays {
                self.record_packet(&packet);
            }
            self.network.send(self.now, packet);
        }
        for packet in std::mem::take(&mut self.network.oversized) {
            self.report(packet, Obstacle::TooBig);
        }
    }

    /// Takes what a NIC has told its application.
    fn collect(&mut self, host: usize) {
        let mut renewals = Vec::new();
        for (completion, at) in self.nodes[host].host.completions.drain(..) {
            if self.trace {
                let (kind, cookie, status) =
                    (completion.kind, completion.cookie, completion.status);
                println!(
                    "{:>12} host {host} ends {kind:?} {cookie:#x}: {status:?}",
                    self.now.0
                );
            }
            (self.ledger).on_completion(host, &mut self.memory.lock(), &completion, at);
            let index = completion.cookie.wrapping_sub(RECEIVE_COOKIE) as usize;
            let receive = self.ledger.receives.get(index);
            renewals.extend(receive.filter(|r| r.renewed).map(|r| r.flags));
        }
        for flags in renewals {
            self.post_wildcard(host, flags);
            self.poll_soon(host);
        }
    }
}
