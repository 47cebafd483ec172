//! One host of a campaign run, whose process may stall, close its endpoint, exit or crash.

use uet_link::Instant;
use uet_regmap::admin::EndpointCounters;
use uet_regmap::ids::{CounterId, RegionId};
use uet_regmap::ring::CounterValues;
use uet_ses::Ses;
use uet_softnic::DoorbellBudget;
use uet_sys::shared_memory::Window;

use crate::host::{Host, Setup};
use crate::memory::{BufferId, SharedMemory};

pub struct Node {
    pub host: Host,
    /// That of its transport.
    pub seed: u64,
    /// When its application next calls. Until then nothing else runs the NIC.
    pub poll_at: Instant,
    /// What the NIC said after its last step.
    pub deadline: Instant,
    pub doorbell_budget: DoorbellBudget,
    pub stalled_until: Instant,
    /// Its port is closed until then.
    pub down_until: Instant,
    /// While it exits: when its NIC must have closed.
    pub closes_by: Option<Instant>,
    /// The counter that triggered operations watch, and its value.
    pub trigger: CounterId,
    pub level: u64,
    /// Counts every transmit operation.
    counter: (CounterId, Window),
    pub regions: Vec<(RegionId, BufferId)>,
}

impl Node {
    /// Its endpoint is still to be opened.
    pub fn new(index: usize, setup: &Setup, seed: u64, memory: &SharedMemory) -> Self {
        let mut host = Host::new(index, seed, setup, memory);
        Self {
            trigger: host.create_counter().0,
            counter: host.create_counter(),
            host,
            seed,
            poll_at: Instant::NEVER,
            deadline: Instant::NEVER,
            doorbell_budget: DoorbellBudget::default(),
            stalled_until: Instant::default(),
            down_until: Instant::default(),
            closes_by: None,
            level: 0,
            regions: Vec::new(),
        }
    }

    pub fn counters(&self) -> EndpointCounters {
        EndpointCounters {
            send: self.counter.0,
            read: self.counter.0,
            write: self.counter.0,
            ..Default::default()
        }
    }

    pub fn is_open(&self) -> bool {
        self.host.is_open()
    }

    pub fn ses(&self) -> &Ses {
        self.host.nic.ses()
    }

    /// The transmit operations that have ended.
    pub fn counted(&self) -> u64 {
        let values: CounterValues = self.counter.1.read(0);
        values.successes + values.errors
    }

    pub fn wakes_at(&self) -> Instant {
        let at = match self.poll_at {
            Instant::NEVER => self.deadline,
            at => at,
        };
        at.max(self.stalled_until)
    }
}
