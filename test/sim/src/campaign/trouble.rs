//! What is done to the hosts and the network while the applications run.

use std::time::Duration;

use uet_regmap::ids::EndpointId;
use uet_regmap::status::Status;

use super::World;
use super::node::Node;
use super::plan::up_to;

impl World {
    /// Does one thing that the plan allows, or nothing.
    pub(super) fn make_trouble(&mut self, host: usize) {
        let troubles = self.plan.troubles;
        match self.rng.u8(..16) {
            0 if troubles.outages => self.stall(host),
            1 if troubles.outages => self.partition(host),
            2 if troubles.restarts => self.restart(host),
            3 if troubles.endpoint_closes => self.close_endpoint(host),
            4..=7 if troubles.region_closes => self.close_region(host),
            8..=13 if troubles.memory_faults => self.unmap(),
            _ => {}
        }
    }

    /// The length of an outage. Unless the plan says so, all together stay well below the timeout.
    fn draw_outage(&mut self) -> Duration {
        let timeout = self.plan.config.timeout;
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

    /// A restart takes longer than any packet lives.
    fn restart(&mut self, host: usize) {
        self.end_life(host);
        self.ledger.lives[host].process += 1;
        let until = self.now
            + self.network.lifetime() * 2
            + up_to(&mut self.rng, Duration::from_millis(100));
        self.nodes[host] = Node::new(host, &self.plan, self.rng.u64(..));
        (self.nodes[host].down_until, self.nodes[host].stalled_until) = (until, until);
        self.troubled_until = self.troubled_until.max(until);
    }

    fn close_endpoint(&mut self, host: usize) {
        self.end_life(host);
        let nic = &mut self.nodes[host].nic;
        let endpoint = std::mem::replace(&mut nic.endpoint, EndpointId::NONE);
        nic.ses
            .destroy_endpoint(self.now, &mut self.memory, nic.context, endpoint)
            .expect("it has no region");
        self.nodes[host].take_pauses();
    }

    pub(super) fn reopen_endpoint(&mut self, host: usize) {
        self.nodes[host].open_endpoint(&self.plan);
        self.ledger.lives[host].epoch += 1;
    }

    /// Takes back all the memory of a host's endpoint.
    fn end_life(&mut self, host: usize) {
        let (life, node) = (self.ledger.lives[host], &mut self.nodes[host]);
        self.ledger.lives[host].epoch += 1;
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
        let regions = node.regions.drain(..).map(|(region, buffer)| {
            node.nic
                .ses
                .destroy_region(node.nic.context, region)
                .expect("the region exists");
            buffer
        });
        for buffer in sources.chain(receives).chain(regions) {
            self.memory[buffer].released = true;
        }
    }

    fn close_region(&mut self, host: usize) {
        let Some(position) = self.recent(self.nodes[host].regions.len()) else {
            return;
        };
        let node = &mut self.nodes[host];
        let (region, buffer) = node.regions.remove(position);
        node.nic
            .ses
            .destroy_region(node.nic.context, region)
            .expect("the region exists");
        self.memory[buffer].released = true;
        let users = self
            .ledger
            .transfers
            .iter_mut()
            .filter(|t| t.region == Some(buffer));
        users.for_each(|transfer| transfer.excused.push(Status::REFUSED));
    }

    /// Unmaps a source, a destination, a region or a receive buffer.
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
            self.memory[buffer].unmapped = true;
        }
    }

    /// One of the last few of `count` things, which are the likeliest to be under way.
    pub(super) fn recent(&mut self, count: usize) -> Option<usize> {
        count.checked_sub(self.rng.usize(1..=4))
    }
}
