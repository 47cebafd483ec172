//! Checks that no nonce is used twice.

use std::collections::HashSet;

use uet_regmap::descriptor::{TxDescriptor, TxOpcode};
use uet_tss::rekey_of;
use uet_wire::tss::Header;

use super::World;
use super::node::Node;
use crate::memory::SharedMemory;
use crate::packet::Packet;

/// The times that a fork runs before it ends. After the first it resends.
const FORK_STEPS: usize = 4;

#[derive(Default)]
pub struct Nonces {
    /// Sender ids and counters. They select both the key and the nonce, so none may come twice.
    used: HashSet<(u32, u64)>,
    /// The packets that were the last of a key, and of an epoch.
    pub rekeys: u64,
    pub epochs: u64,
}

impl Nonces {
    /// Takes each packet as it leaves a NIC.
    pub fn check(&mut self, packet: &Packet) {
        let header = Header::parse(&packet.bytes).expect("every packet is sealed");
        let is_new = self.used.insert((header.ssi.get(), header.tsc.get()));
        assert!(is_new, "host {} repeats a nonce: {header:?}", packet.from);
        self.rekeys += u64::from(rekey_of(&header.next()) != rekey_of(header));
        self.epochs += u64::from(header.next().epoch() != header.epoch());
    }
}

impl World {
    /// Opens a second NIC with all that a child inherits: the keys and the transport's seed. It
    /// sends to every host, and its packets go no further than the check of their nonces.
    pub(super) fn fork(&mut self, host: usize) {
        let setup = (self.keys).setup_for(host, &self.plan, self.now, &mut self.rng);
        let (seed, memory) = (self.nodes[host].seed, SharedMemory::default());
        let mut child = Node::new(host, &setup, seed, &memory).host;
        child.open_endpoint(self.plan.orders[host], Default::default());
        for to in 0..self.nodes.len() {
            let send = TxDescriptor {
                opcode: TxOpcode::SEND,
                length: 100,
                ..Default::default()
            };
            child.post_blank(to, send);
        }
        let (mut now, before) = (self.now, self.nonces.used.len());
        for _ in 0..FORK_STEPS {
            (child.flush(now).iter()).for_each(|packet| self.nonces.check(packet));
            now = child.nic.deadline();
        }
        assert!(self.nonces.used.len() >= before + self.nodes.len());
        self.totals.forks += 1;
    }
}
