//! One host of a campaign run: a NIC, and a process that may stall, close its endpoint or restart.

use std::collections::BTreeSet;

use uet_pds::{Config, Instant};
use uet_regmap::admin::EndpointCounters;
use uet_regmap::ids::{CounterId, RegionId};

use super::plan::Plan;
use crate::memory::BufferId;
use crate::nic::{Nic, Packet};

pub struct Node {
    pub nic: Nic,
    pub inbox: Vec<Packet>,
    /// When it next polls, for packets or for an ACK that it holds.
    pub poll_at: Instant,
    pub stalled_until: Instant,
    /// Its port is closed until then.
    pub down_until: Instant,
    /// The counter that triggered operations watch, and its value.
    pub trigger: CounterId,
    pub level: u64,
    /// Counts every transmit operation, and the total that it last reported.
    pub counter: CounterId,
    pub counted: u64,
    pub regions: Vec<(RegionId, BufferId)>,
    /// The peers and classes that the NIC has paused.
    pub paused: BTreeSet<(u32, u8)>,
}

impl Node {
    /// Applies the NIC's pause changes, those of an endpoint that has just closed included.
    pub fn take_pauses(&mut self) {
        for change in self.nic.ses.pauses() {
            let key = (change.index, change.class.bits());
            if change.paused {
                self.paused.insert(key);
            } else {
                self.paused.remove(&key);
            }
        }
        self.nic.ses.drain_pauses(|_, _| {});
    }

    /// Its endpoint is still to be opened.
    pub fn new(host: usize, plan: &Plan, seed: u64) -> Self {
        let mut nic = Nic::new(
            host,
            Config {
                seed,
                ..plan.config.clone()
            },
            plan.limits,
        );
        let [trigger, counter] = [(); 2].map(|()| {
            nic.ses
                .create_counter(nic.context, false)
                .expect("the context is new")
        });
        Self {
            nic,
            inbox: Vec::new(),
            poll_at: Instant::NEVER,
            stalled_until: Instant::default(),
            down_until: Instant::default(),
            trigger,
            level: 0,
            counter,
            counted: 0,
            regions: Vec::new(),
            paused: BTreeSet::new(),
        }
    }

    pub fn open_endpoint(&mut self, plan: &Plan) {
        let counters = EndpointCounters {
            send: self.counter,
            read: self.counter,
            write: self.counter,
            ..Default::default()
        };
        self.nic.open_endpoint(plan.orders[self.nic.host], counters);
    }

    pub fn is_open(&self) -> bool {
        !self.nic.endpoint.is_none()
    }

    pub fn wakes_at(&self) -> Instant {
        self.poll_at
            .min(self.nic.ses.deadline())
            .max(self.stalled_until)
    }
}
