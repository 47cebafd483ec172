//! What a seed decides before its run starts.

use std::time::Duration;

use fastrand::Rng;
use uet_pds::{Config, NetworkProfile};
use uet_regmap::admin::EndpointFlags;
use uet_regmap::ids::JobId;
use uet_softnic::{Limits, ProtectionMode};

use crate::host::{FEATURES, Setup};

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

/// A duration up to `most`, with every order of magnitude from a microsecond equally likely.
pub fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    let nanos = (most.as_nanos() as u64 >> rng.u32(..=(most.as_micros().max(1)).ilog2())).max(1);
    Duration::from_nanos(rng.u64(nanos / 2..=nanos))
}

/// What the network does to packets. The shares are per packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss: f32,
    pub duplication: f32,
    pub marking: f32,
    pub reordering: f32,
    pub trimming: f32,
    /// One bit is flipped. Only NICs with a CRC or TSS meet this.
    pub damage: f32,
    /// Some entropy values of each direction, the home port's perhaps, lead nowhere.
    pub dead_routes: bool,
    /// Packets with more than the smallest payload vanish, and this share of them is reported.
    pub narrow: Option<f32>,
    pub latency: Duration,
    /// The most that a reordered packet or a duplicate is late.
    pub lateness: Duration,
}

/// The kinds of trouble that a run has. Each is off in most runs, so that it excuses few errors.
#[derive(Clone, Copy, Debug)]
pub struct Troubles {
    pub outages: bool,
    /// Outages may outlast the timeout.
    pub long_outages: bool,
    pub restarts: bool,
    pub endpoint_closes: bool,
    pub region_closes: bool,
    pub memory_faults: bool,
}

/// What a run with TSS has besides. Without TSS all is off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Security {
    pub replays: bool,
    pub rotations: bool,
    /// The run chooses each NIC's first stamp, close to a change of key or epoch.
    pub chooses_stamps: bool,
    /// A target's challenge has too many values to come up twice.
    pub has_strong_challenges: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub security: Security,
    pub weather: Weather,
    pub troubles: Troubles,
    pub setup: Setup,
    /// One for each host.
    pub orders: Vec<EndpointFlags>,
    pub steps: u32,
    pub longest_message: u32,
    /// The longest usual pause between two steps.
    pub pace: Duration,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Self {
        let (hosts, config) = (rng.usize(2..=4), Self::draw_config(rng));
        let has_crc = one_in(rng, 3);
        let (sends, rma) = (EndpointFlags::ORDER_SENDS, EndpointFlags::ORDER_RMA);
        let orders = [
            EndpointFlags::empty(),
            sends,
            sends | rma,
            sends | rma | EndpointFlags::UNORDERED_READ_WRITE,
            rma,
            EndpointFlags::ORDER_ALL,
        ];
        Self {
            security: Security::default(),
            weather: Weather {
                loss: pick(rng, &[0.0, 0.01, 0.05, 0.15, 0.3]),
                duplication: pick(rng, &[0.0, 0.02, 0.2]),
                marking: pick(rng, &[0.0, 0.0, 0.1]),
                reordering: pick(rng, &[0.0, 0.05, 0.5]),
                trimming: pick(rng, &[0.0, 0.0, 0.1]),
                damage: if has_crc {
                    pick(rng, &[0.0, 0.02, 0.1])
                } else {
                    0.0
                },
                dead_routes: config.entropies > 1 && one_in(rng, 5),
                narrow: one_in(rng, 6).then(|| pick(rng, &[0.0, 0.5])),
                latency: up_to(rng, Duration::from_micros(500)),
                lateness: up_to(rng, Duration::from_millis(50)),
            },
            troubles: Troubles {
                outages: one_in(rng, 2),
                long_outages: one_in(rng, 4),
                restarts: one_in(rng, 5),
                endpoint_closes: one_in(rng, 5),
                region_closes: one_in(rng, 3),
                memory_faults: one_in(rng, 4),
            },
            setup: Setup {
                transport: config,
                limits: Limits {
                    unexpected_bytes: pick(rng, &[2048, 100_000, 64 << 20]),
                    eager_size: pick(rng, &[2000, 8192, 32_768, Limits::default().eager_size]),
                    ..Limits::default()
                },
                protection: if has_crc {
                    ProtectionMode::Crc
                } else {
                    ProtectionMode::None
                },
                payload_sizes: (0..hosts)
                    .map(|_| pick(rng, &[1024, 1024, 4096, 8192]))
                    .collect(),
                features: (0..hosts).map(|_| pick(rng, &FEATURES)).collect(),
                receive_offload: !one_in(rng, 4),
                has_rail: one_in(rng, 3),
                completions: pick(rng, &[1, 32, 32]),
                ..Setup::new(0)
            },
            orders: (0..hosts).map(|_| pick(rng, &orders)).collect(),
            steps: pick(rng, &[10, 60, 150, 400]),
            longest_message: pick(rng, &[3000, 70_000, 70_000, 300_000]),
            pace: up_to(rng, Duration::from_millis(5)),
        }
    }

    pub fn add_tss(&mut self, rng: &mut Rng) {
        self.setup.protection = ProtectionMode::Tss;
        self.setup.other_jobs = (0..rng.u32(..3)).map(JobId).collect();
        self.weather.damage = pick(rng, &[0.0, 0.02, 0.1]);
        // A run makes PSNs wrap by leaving few Start_PSNs, and a replay would soon guess one.
        let wraps = *self.setup.transport.start_psns.start() > 0;
        self.troubles.restarts |= one_in(rng, 4);
        self.security = Security {
            replays: !wraps && !one_in(rng, 8),
            rotations: rng.bool(),
            // Where a PSN wraps depends on the sender id, and must be the same each time.
            chooses_stamps: wraps,
            has_strong_challenges: !wraps,
        };
    }

    fn draw_config(rng: &mut Rng) -> Config {
        let mut config = Config::new(0);
        config.idle_close = Duration::from_millis(pick(rng, &[1, 10_000]));
        config.max_held = pick(rng, &[0, 20_000, config.max_held]);
        config.max_window = pick(rng, &[16_384, config.max_window]);
        config.entropies = pick(rng, &[1, 8, 8]);
        if one_in(rng, 5) {
            config.network = NetworkProfile::hardware(
                config.network.link_rate,
                Duration::from_micros(100),
                rng.bool(),
            );
        }
        if one_in(rng, 3) {
            config.start_psns = u32::MAX - 200..=u32::MAX;
        }
        config
    }

    pub fn hosts(&self) -> usize {
        self.orders.len()
    }
}
