//! Random endpoints, regions and accesses, against a plain model of who may touch what.

use std::collections::BTreeMap;

use uet_api_tests::prelude::*;

tests! {
    every_decision_is_the_models,
    every_decision_is_the_models_with_several_jobs_per_endpoint.libfabric2(),
}

/// All regions are parts of one arena, so every byte outside a region is a guard byte.
const ARENA: usize = 24 * KIB;
const KEYS: [u64; 5] = [
    0,
    1,
    1 << 32 | 1,
    (1 << 48) - 1,
    2 | FI_UET_KEY_IDEMPOTENT_SAFE,
];
/// `None` is the job of a process that names none.
type Job = Option<u32>;
const JOBS: [Job; 4] = [None, Some(0), Some(1), Some(0x80_0001)];
const UNSEEN_ENDPOINT: [Refusal; 3] = [Refusal::BAD_JOB_ID, Refusal::BAD_PID, Refusal::BAD_INDEX];

struct ModelEndpoint {
    node: Node,
    id: u64,
    absolute: bool,
    jobs: Vec<Job>,
    /// For each initiator: this endpoint's address, then that address in the other mode.
    addresses: Vec<[u64; 2]>,
}

struct ModelRegion {
    _region: Region,
    /// `None` if it serves the whole domain.
    endpoint: Option<u64>,
    key: u64,
    job: Job,
    rights: u64,
    /// Where each of its parts lies in the arena.
    parts: Vec<std::ops::Range<usize>>,
}

struct ModelDomain {
    regions: Vec<ModelRegion>,
    endpoints: Vec<ModelEndpoint>,
    cq: Cq,
    domain: Domain,
    setup: Setup,
}

impl ModelDomain {
    fn open(setup: Setup) -> Self {
        let domain = Domain::open(&setup);
        let cq = Cq::open(&domain, setup.cq).unwrap();
        Self {
            regions: Vec::new(),
            endpoints: Vec::new(),
            cq,
            domain,
            setup,
        }
    }

    /// Whether `region` admits `job`, which has reached `endpoint`.
    fn admits(&self, endpoint: &ModelEndpoint, region: &ModelRegion, job: Job) -> bool {
        let only = region.job.or(self.setup.job.filter(|_| endpoint.absolute));
        region.endpoint.is_none_or(|id| id == endpoint.id) && (only.is_none() || only == job)
    }

    /// Whether a new region's name is taken.
    fn clashes(&self, endpoint: &ModelEndpoint, key: u64, job: Job) -> bool {
        self.regions
            .iter()
            .filter(|old| old.key == key)
            .any(|old| match old.endpoint {
                None => true,
                Some(id) if id != endpoint.id => false,
                Some(_) => {
                    endpoint.absolute || job.is_none() || old.job.is_none() || old.job == job
                }
            })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Write,
    Read,
    Add,
    FetchAdd,
}

#[derive(Debug)]
struct Access {
    initiator: usize,
    wrong_mode: bool,
    key: u64,
    kind: Kind,
    at: u64,
    len: usize,
}

/// The arena's bytes that an access touches, or the codes that may refuse it.
fn decide(
    domain: &ModelDomain,
    endpoint: &ModelEndpoint,
    access: &Access,
) -> Result<Vec<usize>, Vec<Refusal>> {
    let job = JOBS[access.initiator];
    if access.wrong_mode || !(endpoint.absolute || endpoint.jobs.contains(&job)) {
        return Err(UNSEEN_ENDPOINT.to_vec());
    }
    let named =
        |region: &&ModelRegion| region.key == access.key && domain.admits(endpoint, region, job);
    let region = domain
        .regions
        .iter()
        .find(named)
        .ok_or(vec![Refusal::BAD_MKEY])?;
    let needs = match access.kind {
        Kind::Write | Kind::Add => FI_REMOTE_WRITE,
        Kind::Read => FI_REMOTE_READ,
        Kind::FetchAdd => FI_REMOTE_READ | FI_REMOTE_WRITE,
    };
    let size: usize = region.parts.iter().map(ExactSizeIterator::len).sum();
    let faults = [
        (region.rights & needs != needs).then_some(Refusal::OP_VIOLATION),
        (u128::from(access.at) + access.len as u128 > size as u128).then_some(Refusal::BAD_ADDR),
    ];
    if faults != [None, None] {
        return Err(faults.into_iter().flatten().collect());
    }
    let bytes = region.parts.iter().cloned().flatten();
    Ok(bytes.skip(access.at as usize).take(access.len).collect())
}

struct World {
    random: fastrand::Rng,
    domains: Vec<ModelDomain>,
    initiators: Vec<Node>,
    arena: Buffer,
    expected: Vec<u8>,
    source: Buffer,
    sink: Buffer,
    /// How often each return code was given; 0 for allowed.
    outcomes: BTreeMap<i32, u32>,
}

impl World {
    fn new(targets: Vec<Setup>) -> Self {
        let home = ModelDomain::open(Setup::default());
        let initiator = |endpoint_job| {
            let setup = Setup {
                endpoint_job,
                ..Setup::default()
            };
            Node::with_queues(&home.domain, &setup, &home.cq, &home.cq).enabled()
        };
        Self {
            random: random(),
            domains: targets.into_iter().map(ModelDomain::open).collect(),
            initiators: JOBS.map(initiator).into(),
            arena: Buffer::patterned(ARENA, 1),
            expected: pattern(1, 0, ARENA),
            source: Buffer::patterned(2 * ARENA, 2),
            sink: Buffer::new(ARENA),
            outcomes: BTreeMap::new(),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Mostly small, and up to `most`.
    fn length(&mut self, most: usize) -> usize {
        let limit = self.pick(&[8, 64, 64, 512, most]);
        self.random.usize(..=limit.min(most))
    }

    fn open_endpoint(&mut self, index: usize) {
        let (absolute, own_job) = (self.random.bool(), self.pick(&JOBS));
        let domain = &mut self.domains[index];
        let mut setup = Setup {
            absolute: Some(absolute),
            ..domain.setup.clone()
        };
        let jobs = if setup.av_jobs.is_empty() {
            setup.endpoint_job = own_job.filter(|_| !absolute);
            vec![setup.endpoint_job.or(setup.job)]
        } else {
            setup.absolute = Some(false);
            setup.av_jobs.retain(|job| Some(*job) != own_job);
            setup.av_jobs.iter().copied().map(Some).collect()
        };
        let node = Node::with_queues(&domain.domain, &setup, &domain.cq, &domain.cq).enabled();
        let names = [node.name(), node.name().with_other_mode()];
        let addresses = self
            .initiators
            .iter()
            .map(|from| names.each_ref().map(|name| from.av.insert(name)))
            .collect();
        let (id, absolute) = (self.random.u64(..), names[0].is_absolute());
        domain.endpoints.push(ModelEndpoint {
            node,
            id,
            absolute,
            jobs,
            addresses,
        });
    }

    fn close_endpoint(&mut self, index: usize, which: usize) {
        let domain = &mut self.domains[index];
        let endpoint = domain.endpoints.swap_remove(which);
        let bound = |region: &ModelRegion| region.endpoint == Some(endpoint.id);
        if domain.regions.iter().any(bound) {
            assert_eq!(endpoint.node.close(), Err(FI_EBUSY));
        }
        domain.regions.retain(|region| !bound(region));
        endpoint.node.close().unwrap();
        for (initiator, addresses) in self.initiators.iter().zip(&endpoint.addresses) {
            initiator
                .write(&self.source.slice(0, 1), 0)
                .to(addresses[0])
                .fails(FI_EACCES);
            addresses
                .iter()
                .for_each(|address| initiator.av.remove(*address).unwrap());
        }
    }

    /// One to three parts that do not overlap, in any order.
    fn parts(&mut self) -> Vec<std::ops::Range<usize>> {
        let mut cuts: Vec<_> = (0..2 * self.random.usize(1..=3))
            .map(|_| self.random.usize(..=ARENA))
            .collect();
        cuts.sort_unstable();
        let mut parts: Vec<_> = cuts
            .chunks(2)
            .map(|cut| cut[0]..cut[0] + self.length(cut[1] - cut[0]))
            .collect();
        self.random.shuffle(&mut parts);
        parts
    }

    fn register(&mut self, index: usize, which: usize) {
        let (key, parts, any_job) = (self.pick(&KEYS), self.parts(), self.pick(&JOBS));
        let both = FI_REMOTE_READ | FI_REMOTE_WRITE;
        let rights = self.pick(&[FI_REMOTE_READ, FI_REMOTE_WRITE, both, both]);
        let domain = &mut self.domains[index];
        let (endpoint, per_endpoint) = (&domain.endpoints[which], domain.setup.mr_mode != 0);
        let job = any_job
            .filter(|_| !per_endpoint || endpoint.absolute || endpoint.jobs.contains(&any_job));
        let buffers: Vec<_> = parts
            .iter()
            .map(|part| self.arena.slice(part.start, part.len()))
            .collect();
        let (registration, av) = (
            domain
                .domain
                .register_parts(&buffers)
                .key(key)
                .access(rights),
            &endpoint.node.av,
        );
        let registration = match (job, domain.setup.av_jobs.is_empty()) {
            (None, true) => registration,
            (Some(job), true) => registration.job(job),
            (None, false) => registration.jobs_of(av, FI_ADDR_UNSPEC),
            (Some(job), false) => registration.jobs_of(av, av.job(job)).flags(FI_AUTH_KEY),
        };
        let opened = registration.open_on(&endpoint.node);
        assert_eq!(
            opened.as_ref().err(),
            domain.clashes(endpoint, key, job).then_some(&FI_ENOKEY)
        );
        let endpoint = per_endpoint.then_some(endpoint.id);
        domain.regions.extend(opened.map(|_region| ModelRegion {
            _region,
            endpoint,
            key,
            job,
            rights,
            parts,
        }));
    }

    fn random_access(&mut self, index: usize, which: usize) -> Access {
        let (any_key, kind) = (
            self.pick(&KEYS),
            self.pick(&[Kind::Write, Kind::Read, Kind::Add, Kind::FetchAdd]),
        );
        let domain = &self.domains[index];
        let (endpoint, own) = (&domain.endpoints[which], self.random.u8(..4) != 0);
        let fits = |at: &usize| !own || endpoint.absolute || endpoint.jobs.contains(&JOBS[*at]);
        let initiator = self
            .random
            .choice((0..JOBS.len()).filter(fits).collect::<Vec<_>>())
            .unwrap();
        let reachable: Vec<_> = domain
            .regions
            .iter()
            .filter(|region| domain.admits(endpoint, region, JOBS[initiator]))
            .collect();
        let aimed_at = self
            .random
            .choice(reachable)
            .filter(|_| self.random.u8(..4) != 0);
        let key = aimed_at.map_or(any_key, |region| region.key);
        let size = aimed_at.map_or(100, |region| {
            region.parts.iter().map(ExactSizeIterator::len).sum()
        });
        let len = match kind {
            Kind::Write | Kind::Read => self.length((size + 1).min(ARENA)),
            Kind::Add => 1 + self.length(size.min(63)),
            Kind::FetchAdd => 1,
        };
        let last = (size as u64).wrapping_sub(len as u64);
        let inside = self.random.u64(..=last.min(size as u64));
        let far = self.pick(&[
            1 << 32 | inside,
            1 << 63 | inside,
            (len as u64).wrapping_neg(),
            u64::MAX - inside,
        ]);
        let at = self.pick(&[
            0,
            inside,
            inside,
            inside,
            inside,
            last,
            last.wrapping_add(1),
            far,
        ]);
        Access {
            initiator,
            wrong_mode: self.random.u8(..16) == 0,
            key,
            kind,
            at,
            len,
        }
    }

    fn access(&mut self, index: usize, which: usize) {
        let access = self.random_access(index, which);
        let (domain, node) = (&self.domains[index], &self.initiators[access.initiator]);
        let endpoint = &domain.endpoints[which];
        let source = self.source.slice(self.random.usize(..ARENA), access.len);
        let (sink, operands) = (self.sink.slice(0, access.len), source.bytes());
        sink.set(&operands);
        let request = match access.kind {
            Kind::Write => node.write(&source, access.key),
            Kind::Read => node.read(&sink, access.key),
            Kind::Add => node.atomic(FI_SUM, FI_UINT8, &source, access.key),
            Kind::FetchAdd => node
                .atomic(FI_SUM, FI_UINT8, &source, access.key)
                .fetch(&sink),
        };
        let address = endpoint.addresses[access.initiator][usize::from(access.wrong_mode)];
        let entry = request.to(address).at(access.at).post().wait();

        let mut returned = operands.clone();
        match decide(domain, endpoint, &access) {
            Ok(places) => {
                assert_eq!(entry.err, 0, "{access:?} was refused: {entry:?}");
                for ((place, operand), returned) in
                    places.into_iter().zip(operands).zip(&mut returned)
                {
                    let old = self.expected[place];
                    (self.expected[place], *returned) = match access.kind {
                        Kind::Write => (operand, operand),
                        Kind::Read => (old, old),
                        Kind::Add => (old.wrapping_add(operand), operand),
                        Kind::FetchAdd => (old.wrapping_add(operand), old),
                    };
                }
            }
            Err(codes) => {
                let right =
                    entry.err == FI_EACCES && codes.contains(&Refusal(entry.prov_errno as u8));
                assert!(
                    right,
                    "{access:?} should get one of {codes:?}, but got {entry:?}"
                );
            }
        }
        sink.assert_bytes(&returned);
        self.arena.assert_bytes(&self.expected);
        *self.outcomes.entry(entry.prov_errno).or_default() += 1;
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.domains.len());
        let (endpoints, regions) = (
            self.domains[index].endpoints.len(),
            self.domains[index].regions.len(),
        );
        if endpoints < 3 {
            return self.open_endpoint(index);
        }
        let which = self.random.usize(..endpoints);
        match self.random.u32(..1000) {
            0..3 => self.close_endpoint(index, which),
            3..16 if regions > 0 => drop(
                self.domains[index]
                    .regions
                    .swap_remove(self.random.usize(..regions)),
            ),
            16..120 => self.register(index, which),
            _ => self.access(index, which),
        }
    }

    fn run(mut self, decisions: u32) {
        while self.outcomes.values().sum::<u32>() < decisions {
            self.step();
        }
        // The walk must not have spent itself on one kind of answer.
        let common = [
            0,
            Refusal::BAD_INDEX.0,
            Refusal::BAD_MKEY.0,
            Refusal::BAD_ADDR.0,
            Refusal::OP_VIOLATION.0,
        ];
        let share = |code: u8| {
            self.outcomes
                .get(&code.into())
                .map_or(0, |count| count * 100 / decisions)
        };
        assert!(
            share(0) >= 15 && common.into_iter().all(|code| share(code) >= 2),
            "{:?}",
            self.outcomes
        );
    }
}

fn every_decision_is_the_models() {
    let kinds = [
        (FI_MR_ENDPOINT, None),
        (FI_MR_ENDPOINT, JOBS[2]),
        (0, None),
        (0, JOBS[1]),
    ];
    let targets = kinds.map(|(mr_mode, job)| Setup {
        mr_mode,
        job,
        ..Setup::default()
    });
    World::new(targets.into()).run(100_000);
}

fn every_decision_is_the_models_with_several_jobs_per_endpoint() {
    let av_jobs = JOBS.into_iter().flatten().collect();
    World::new(vec![Setup {
        av_jobs,
        ..Setup::default()
    }])
    .run(20_000);
}
