//! The TSS keys of a run, and their rotation.

use fastrand::Rng;
use uet_link::Instant;
use uet_pds::Stamp;
use uet_regmap::ids::JobId;
use uet_tss::{KeySet, Keyring, Scope};

use super::World;
use super::plan::{Plan, pick};
use crate::host::Setup;
use crate::packet::Packet;

const STEPS_PER_ROTATION: usize = 3;

pub struct Keys {
    /// The site's keys after each step of a rotation. Empty without TSS.
    history: Vec<KeySet>,
    /// Each host's place in the history.
    steps: Vec<usize>,
    jobs: Vec<JobId>,
}

impl Keys {
    pub fn new(plan: &Plan) -> Self {
        let first = plan.setup.has_tss().then(|| KeySet::random().unwrap());
        Self {
            history: first.into_iter().collect(),
            steps: vec![0; plan.hosts()],
            jobs: [&[JobId::FALLBACK], &plan.setup.other_jobs[..]].concat(),
        }
    }

    /// Every second host holds the site's keys, and the others only those of their jobs.
    fn of(&self, host: usize) -> Keyring {
        let mut keyring = Keyring::default();
        match self.history.get(self.steps[host]) {
            Some(site) if host.is_multiple_of(2) => return Keyring::of(Scope::Site, site.clone()),
            Some(site) => (self.jobs.iter())
                .for_each(|&job| assert!(keyring.set(Scope::Job(job), site.for_job(job).unwrap()))),
            None => {}
        }
        keyring
    }

    /// That of a process which starts on `host`.
    pub fn setup_for(&self, host: usize, plan: &Plan, now: Instant, rng: &mut Rng) -> Setup {
        let first_stamp = plan.security.chooses_stamps.then(|| {
            // A change of key, of epoch, or from the last epoch to the first.
            let change = (rng.u64(..)).unbounded_shl(pick(rng, &[24, 48, 64]));
            Stamp {
                ssi: rng.u32(..),
                tsc: change.wrapping_sub(rng.u64(1..300)),
            }
        });
        Setup {
            keys: self.of(host),
            first_stamp,
            started_at: now,
            ..plan.setup.clone()
        }
    }

    fn slowest_step(&self) -> usize {
        self.steps.iter().copied().min().unwrap_or(0)
    }

    pub fn rotations(&self) -> u64 {
        (self.slowest_step() / STEPS_PER_ROTATION) as u64
    }

    /// For a trace. One that its sender's keys do not open stays as it is.
    pub fn in_clear(&self, packet: &Packet) -> Packet {
        (packet.open(&self.of(packet.from))).map_or_else(|| packet.clone(), |(_, plain)| plain)
    }
}

impl World {
    /// Has a host take its next step, unless another is a step behind it.
    pub(super) fn rotate_keys(&mut self, host: usize) {
        let (keys, step) = (&mut self.keys.history, self.keys.steps[host]);
        if step + 1 == keys.len() {
            keys.push(keys[step].clone());
            keys[step + 1].rotate().unwrap();
        }
        if step == self.keys.slowest_step() {
            self.keys.steps[host] += 1;
            let keyring = self.keys.of(host);
            self.with_host(host, |host| host.set_keys(&keyring));
        }
    }
}
