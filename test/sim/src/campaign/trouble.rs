//! What is done to the hosts and the network while the applications run.

use std::time::Duration;

use uet_link::Instant;
use uet_regmap::status::Status;

use super::World;
use super::plan::up_to;
use crate::host::Host;

/// A NIC promises to close within two seconds. The rest is for its last poll.
const CLOSING_TIME: Duration = Duration::from_millis(2001);

impl World {
    /// Does one thing that the plan allows, or nothing.
    pub(super) fn make_trouble(&mut self, host: usize) {
        let troubles = self.plan.troubles;
        match self.rng.u8(..16) {
            0 if troubles.outages => self.stall(host),
            1 if troubles.outages => self.partition(host),
            2 if troubles.restarts && self.rng.bool() => self.crash(host),
            2 if troubles.restarts => self.exit(host),
            3 if troubles.endpoint_closes => self.close_endpoint(host),
            4..=7 if troubles.region_closes => self.close_region(host),
            8..=13 if troubles.memory_faults => self.unmap(),
            14 if self.plan.setup.has_rail => self.fail_rail(host),
            15 if self.plan.setup.has_rail && troubles.outages => self.fail_home_interface(host),
            _ => {}
        }
    }

    /// The same for what only TSS has to withstand.
    pub(super) fn try_tss(&mut self, host: usize) {
        let security = self.plan.security;
        match self.rng.u8(..128) {
            0 => self.fork(host),
            1..16 if security.rotations => self.rotate_keys(host),
            16..32 if security.replays => self.replay_something(),
            _ => {}
        }
    }

    /// However long it lasts, it excuses no error.
    fn fail_rail(&mut self, host: usize) {
        let until = self.now + up_to(&mut self.rng, Duration::from_secs(200));
        self.network.take_down(host, true, until);
    }

    /// To a peer that has no rail yet, this is a partition.
    fn fail_home_interface(&mut self, host: usize) {
        let until = self.now + self.draw_outage();
        self.network.take_down(host, false, until);
    }

    /// The length of an outage. Unless the plan says so, all together stay well below the timeout.
    fn draw_outage(&mut self) -> Duration {
        let timeout = self.plan.setup.transport.timeout;
        let outage = match self.rng.u8(..4) {
            0 if self.plan.troubles.long_outages => timeout * self.rng.u32(2..16) / 4,
            1 => (timeout / 3).saturating_sub(self.outages),
            _ => up_to(&mut self.rng, Duration::from_millis(100)),
        };
        self.outages += outage;
        self.ledger.timeouts_excused = self.outages > timeout * 2 / 5;
        self.troubled_until = self.troubled_until.max(self.now + outage);
        outage
    }

    fn stall(&mut self, host: usize) {
        self.nodes[host].stalled_until = self.now + self.draw_outage();
    }

    fn partition(&mut self, host: usize) {
        let (other, until) = (
            self.rng.usize(..self.nodes.len()),
            self.now + self.draw_outage(),
        );
        self.network.cut(host, other, until);
        if self.rng.bool() {
            self.network.cut(other, host, until);
        }
    }

    fn crash(&mut self, host: usize) {
        self.end_life(host, |_| {});
        self.plan_restart(host, self.now);
        self.replace_process(host);
    }

    /// The NIC outlives its function, to give peers what they are owed.
    fn exit(&mut self, host: usize) {
        self.totals.exits += 1;
        let close = |world: &mut Self| world.with_host(host, Host::start_closing);
        self.end_life(host, close);
        let closes_by = self.now + CLOSING_TIME;
        self.nodes[host].closes_by = Some(closes_by);
        self.plan_restart(host, closes_by);
    }

    pub(super) fn finish_exit(&mut self, host: usize) {
        let (node, nic) = (&self.nodes[host], &self.nodes[host].host.nic);
        let Some(closes_by) = node.closes_by else {
            return;
        };
        assert!(self.now <= closes_by, "host {host} closes late");
        if !nic.has_open_ports() {
            assert!(nic.holds_nothing(), "host {host} leaks at its exit");
            self.replace_process(host);
        }
    }

    /// A restart takes longer than any packet lives.
    fn plan_restart(&mut self, host: usize, ended: Instant) {
        self.ledger.lives[host].process += 1;
        let pause = up_to(&mut self.rng, Duration::from_millis(100));
        let until = ended + self.network.lifetime() * 2 + pause;
        self.nodes[host].down_until = until;
        self.troubled_until = self.troubled_until.max(until);
        if self.plan.security.replays {
            self.replay_to_restarted(host, until);
        }
    }

    fn replace_process(&mut self, host: usize) {
        let until = self.nodes[host].down_until;
        self.nodes[host] = self.start_process(host);
        (self.nodes[host].down_until, self.nodes[host].stalled_until) = (until, until);
    }

    fn close_endpoint(&mut self, host: usize) {
        self.end_life(host, |world| {
            for (region, _) in world.nodes[host].regions.clone() {
                world.with_host(host, |host| host.deregister(region));
            }
            world.with_host(host, Host::close_endpoint);
        });
    }

    pub(super) fn reopen_endpoint(&mut self, host: usize) {
        let (flags, counters) = (self.plan.orders[host], self.nodes[host].counters());
        self.with_host(host, |host| host.open_endpoint(flags, counters));
        self.ledger.lives[host].epoch += 1;
    }

    /// Takes back all the memory of a host's endpoint, once `close` has returned.
    fn end_life(&mut self, host: usize, close: impl FnOnce(&mut Self)) {
        let life = self.ledger.lives[host];
        self.ledger.lives[host].epoch += 1;
        close(self);
        let sources = self
            .ledger
            .transfers
            .iter()
            .filter(|t| t.from == life)
            .filter_map(|t| t.local);
        let receives = self
            .ledger
            .receives
            .iter()
            .filter(|r| r.at == life)
            .map(|r| r.buffer);
        let regions = self.nodes[host].regions.drain(..).map(|(_, buffer)| buffer);
        for buffer in sources.chain(receives).chain(regions) {
            self.memory.lock()[buffer].released = true;
        }
    }

    fn close_region(&mut self, host: usize) {
        let Some(position) = self.recent(self.nodes[host].regions.len()) else {
            return;
        };
        let (region, buffer) = self.nodes[host].regions.remove(position);
        self.with_host(host, |host| host.deregister(region));
        self.memory.lock()[buffer].released = true;
        let users = self
            .ledger
            .transfers
            .iter_mut()
            .filter(|t| t.region == Some(buffer));
        users.for_each(|transfer| transfer.excused.push(Status::REFUSED));
    }

    /// Unmaps all or one byte of a source, a destination, a region or a receive buffer.
    fn unmap(&mut self) {
        let buffer = if self.rng.u8(..4) == 0 {
            self.recent(self.ledger.receives.len())
                .map(|index| self.ledger.receives[index].buffer)
        } else {
            self.recent(self.ledger.transfers.len()).and_then(|number| {
                let transfer = &mut self.ledger.transfers[number];
                let (buffer, status) = if self.rng.bool() {
                    (transfer.local?, Status::LOCAL_FAULT)
                } else {
                    (transfer.region?, Status::REFUSED)
                };
                transfer.excused.push(status);
                Some(buffer)
            })
        };
        if let Some(buffer) = buffer {
            let buffer = &mut self.memory.lock()[buffer];
            let byte = self.rng.usize(..buffer.bytes.len().max(1));
            let gap = if self.rng.bool() {
                0..usize::MAX
            } else {
                byte..byte + 1
            };
            buffer.unmapped.get_or_insert(gap);
        }
    }

    /// One of the last few of `count` things, which are the likeliest to be under way.
    pub(super) fn recent(&mut self, count: usize) -> Option<usize> {
        count.checked_sub(self.rng.usize(1..=4))
    }
}
