//! Runs each test in a process of its own, once for each variant that it applies to.

use std::env;
use std::num::NonZero;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};
use std::thread;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::fabric::library;
use crate::host::{Faults, KeyFile, Relay, keys, network, process, shared_nics};

const TEST: &str = "UET_TEST_NAME";
const VARIANT: &str = "UET_TEST_VARIANT";
pub const LINKS: &str = "FI_UET_LINKS";
const NETWORK_LINKS: &str = "UET_TEST_LINKS";
const SKIPPED: i32 = 77;
const SKIP_MARK: &str = "skipped: ";

/// The endpoint ordering and the network that a test runs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    name: &'static str,
    /// Endpoints ask for ordered sends, RMA and atomics.
    pub ordered: bool,
    pub ipv6: bool,
    /// 5% of packets each are dropped, duplicated and reordered: by the relay, or by two shared NICs.
    pub lossy: bool,
    pub mtu: u32,
    /// Packets go through shared memory. In the other variants they go over UDP.
    pub shm: bool,
}

impl Variant {
    const UNORDERED: Self = Self::new("unordered", false, false, false, network::LOOPBACK_MTU);
    const ORDERED: Self = Self::new("ordered", true, false, false, network::LOOPBACK_MTU);
    /// Between them they have payloads of 1024, 2048, 4096 and 8192 bytes.
    const ALL: [Self; 8] = [
        Self::UNORDERED,
        Self::ORDERED,
        Self::UNORDERED.on_shm("unordered_shm"),
        Self::ORDERED.on_shm("ordered_shm"),
        Self::new("unordered_ipv6", false, true, false, 2300),
        Self::new("ordered_ipv6", true, true, false, 1500),
        Self::new("unordered_lossy", false, false, true, 4400),
        Self::new("ordered_ipv6_lossy", true, true, true, 9000),
    ];

    const fn new(name: &'static str, ordered: bool, ipv6: bool, lossy: bool, mtu: u32) -> Self {
        Self {
            name,
            ordered,
            ipv6,
            lossy,
            mtu,
            shm: false,
        }
    }

    const fn on_shm(self, name: &'static str) -> Self {
        Self {
            name,
            shm: true,
            ..self
        }
    }

    /// Whether it runs on loopback as that comes.
    fn is_plain(&self) -> bool {
        !self.lossy && !self.ipv6
    }

    /// The variant of the running test.
    pub fn current() -> Self {
        let name = env::var(VARIANT).unwrap_or_default();
        let known = Self::ALL.into_iter().find(|variant| variant.name == name);
        known.unwrap_or(Self::UNORDERED)
    }

    fn has_relay(self) -> bool {
        self.lossy && shared_nics::count() < 2
    }

    fn prepare(self) {
        if self.has_relay() {
            Relay::start(self.mtu, self.ipv6).set(Faults::new(5).into_rule());
        } else if !self.lossy && self.mtu != network::LOOPBACK_MTU {
            network::shape_loopback(self.mtu, self.ipv6);
        }
    }
}

/// A test function and the conditions that it runs under.
pub struct Test {
    name: String,
    body: fn(),
    variants: Vec<Variant>,
    /// Why it cannot run on another NIC.
    embedded: Option<&'static str>,
    /// Why it cannot run under TSS.
    plain: Option<&'static str>,
    /// Whether it runs over shared memory, where that has been said.
    shm: Option<bool>,
    one_host: bool,
    nic_each: bool,
    libfabric2: bool,
    jobs_below: u32,
    env: Vec<(&'static str, &'static str)>,
}

impl Test {
    pub fn new(module: &str, name: &str, body: fn()) -> Self {
        let module = module.split_once("::").map_or(module, |(_, rest)| rest);
        Self {
            name: format!("{module}::{name}"),
            body,
            variants: Vec::new(),
            embedded: None,
            plain: None,
            shm: None,
            one_host: false,
            nic_each: false,
            libfabric2: false,
            jobs_below: 0,
            env: Vec::new(),
        }
        .variants(|variant| variant.is_plain() && !variant.ordered)
    }

    fn variants(mut self, wanted: impl Fn(&Variant) -> bool) -> Self {
        self.variants = Variant::ALL.into_iter().filter(wanted).collect();
        self
    }

    /// Runs in every variant.
    pub fn everywhere(self) -> Self {
        self.variants(|_| true)
    }

    /// Runs on ordered and unordered endpoints, with and without loss.
    pub fn both_orders_and_loss(self) -> Self {
        self.variants(|variant| variant.lossy || !variant.ipv6)
    }

    /// Runs on ordered and unordered endpoints.
    pub fn both_orders(self) -> Self {
        self.variants(Variant::is_plain)
    }

    /// Runs in every variant that has ordered endpoints.
    pub fn ordered(self) -> Self {
        self.variants(|variant| variant.ordered)
    }

    /// Runs in every variant that loses nothing.
    pub fn lossless(self) -> Self {
        self.variants(|variant| !variant.lossy)
    }

    /// Marks a test of something that only the embedded NIC has, and says what.
    pub fn embedded(mut self, reason: &'static str) -> Self {
        self.embedded = Some(reason);
        self
    }

    /// Marks a test of something that TSS changes on purpose, and says what.
    pub fn plain(mut self, reason: &'static str) -> Self {
        self.plain = Some(reason);
        self
    }

    /// Marks a test that is about UDP, and so has no variant over shared memory.
    pub fn udp(mut self) -> Self {
        self.shm = Some(false);
        self
    }

    /// Keeps the variants over shared memory of a test that is [`Self::one_host`].
    pub fn shm_too(mut self) -> Self {
        self.shm = Some(true);
        self
    }

    /// Leaves the choice of link to the provider, and checks nothing about it.
    pub fn any_link(self) -> Self {
        self.udp().env(LINKS, "")
    }

    /// Marks a test that lays out its own UDP network, and so has no form for two namespaces.
    pub fn one_host(mut self) -> Self {
        self.one_host = true;
        self
    }

    /// Marks a test that sets up, counts or cuts off each domain's NIC by itself. In place of one
    /// shared NIC, each domain of the test's own process then has a daemon and an IP address.
    pub fn nic_each(mut self) -> Self {
        self.nic_each = true;
        self.one_host()
    }

    /// Runs under the libfabric 2.x that `UET_TEST_LIBFABRIC2` names.
    pub fn libfabric2(mut self) -> Self {
        self.libfabric2 = true;
        self
    }

    /// On a shared NIC, the test is granted every job ID below `end`.
    pub fn jobs_below(mut self, end: u32) -> Self {
        self.jobs_below = end;
        self
    }

    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self
    }

    /// Makes a silent peer fail its operations after two seconds.
    pub fn short_timeout(self) -> Self {
        self.env("FI_UET_TIMEOUT", "2")
    }

    /// Marks a test that meets a closed port, which under TSS only the timeout reveals.
    pub fn closed_port(self) -> Self {
        if keys::are_used() {
            self.short_timeout()
        } else {
            self
        }
    }

    fn runs_in(&self, variant: &Variant) -> bool {
        if !is_on_udp() {
            // The other tests are about sockets, or about shared memory.
            let is_general = self.shm.is_none() && !self.one_host;
            return is_general && !variant.shm && (shared_nics::count() < 2 || !variant.ipv6);
        }
        let has_shm = self.shm.unwrap_or(!self.one_host);
        match shared_nics::count() {
            0 => has_shm || !variant.shm,
            // Separate daemons share no memory.
            1 if self.nic_each || !has_shm => !variant.shm,
            // The run on two NICs covers plain UDP.
            1 => variant.shm || !variant.is_plain() || self.one_host,
            // The other variants shape loopback, which the packets of two NICs do not take.
            _ => variant.is_plain() && !variant.shm && !self.one_host,
        }
    }

    /// Those that it runs in. Of more than `UET_TEST_VARIANTS`, its name and the seed pick so many.
    fn chosen_variants(&self) -> Vec<&Variant> {
        let mut chosen = Vec::from_iter(self.variants.iter().filter(|it| self.runs_in(it)));
        if let Ok(most) = env::var("UET_TEST_VARIANTS") {
            let mix = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
            let seed = self.name.bytes().fold(random().get_seed(), mix);
            fastrand::Rng::with_seed(seed).shuffle(&mut chosen);
            chosen.truncate(most.parse().expect("a number"));
        }
        chosen
    }

    fn trials(&self, capture: bool) -> impl Iterator<Item = Trial> {
        self.chosen_variants().into_iter().map(move |variant| {
            let (mut command, [own_link, _]) = (process::this_program(), network_links());
            command.env(TEST, &self.name).env(VARIANT, variant.name);
            command.env(LINKS, if variant.shm { "" } else { &own_link });
            command.envs(self.env.iter().copied());
            if let Some(path) = env::var_os(library::LIBFABRIC2).filter(|_| self.libfabric2) {
                command.env(library::LIBFABRIC, path);
            }
            if !capture {
                command.stderr(Stdio::inherit());
            }
            let name = format!("{}::{}", self.name, variant.name);
            Trial::ignorable_test(name, move || verdict(command.output()?))
        })
    }

    fn run_here(&self) {
        if let Some(reason) = self.embedded.filter(|_| !is_embedded()) {
            skip(&format!("embedded NIC only: {reason}"));
        }
        if let Some(reason) = self.plain.filter(|_| keys::are_used()) {
            skip(&format!("not under TSS: {reason}"));
        }
        if self.libfabric2 && env::var_os(library::LIBFABRIC2).is_none() {
            missing("UET_TEST_LIBFABRIC2 does not name a libfabric 2.x");
        }
        if has_own_nics() {
            network::isolate();
        } else if self.one_host {
            network::require_private();
        }
        if keys::are_used() {
            KeyFile::of(&keys::random()).choose();
        }
        Variant::current().prepare();
        shared_nics::start();
        shared_nics::grant_below(self.jobs_below);
        if self.nic_each {
            shared_nics::give_each_domain_its_own();
        }
        (self.body)();
        if Variant::current().has_relay() {
            assert!(Relay::get().packets() > 0, "no packet passed the relay");
        }
        if Variant::current().shm && network::is_private() {
            assert_eq!(
                network::udp_datagrams_received(),
                0,
                "packets went over UDP"
            );
        }
    }
}

/// Lists a module's tests, each with the [`Test`] methods that set its conditions.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(. $method:ident ($($argument:expr),*))*,)+) => {
        pub fn tests() -> Vec<$crate::runner::Test> {
            vec![$(
                $crate::runner::Test::new(module_path!(), stringify!($name), $name)
                    $(.$method($($argument),*))*
            ),+]
        }
    };
}

/// Whether the tests run on the NIC inside the process.
pub fn is_embedded() -> bool {
    shared_nics::count() == 0
        && env::var("FI_UET_DEVICE").map_or(true, |device| device == "embedded")
}

/// The link that NICs reach the network by, and that of the second of two shared NICs.
pub(crate) fn network_links() -> [String; 2] {
    let links = env::var(NETWORK_LINKS).unwrap_or("udp".into());
    let (own, other) = links.split_once(':').unwrap_or((&links, &links));
    [own.into(), other.into()]
}

pub(crate) fn is_on_udp() -> bool {
    network_links() == ["udp"; 2]
}

/// Whether each test starts its NICs, which then have its settings and count only its traffic.
pub fn has_own_nics() -> bool {
    is_embedded() || shared_nics::count() > 0
}

/// A generator with the seed in `UET_TEST_SEED`, or a fixed one.
pub fn random() -> fastrand::Rng {
    let seed = env::var("UET_TEST_SEED").map_or(4793, |seed| seed.parse().expect("a number"));
    fastrand::Rng::with_seed(seed)
}

/// Ends a test that does not apply here.
pub fn skip(reason: &str) -> ! {
    println!("{SKIP_MARK}{reason}");
    std::process::exit(SKIPPED)
}

/// Ends a test for which this machine lacks something. Under `CI=true` that is a failure.
pub fn missing(reason: &str) -> ! {
    let required = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!required, "{reason}, and CI=true allows no skipping");
    skip(reason)
}

fn verdict(output: std::process::Output) -> Result<Completion, Failed> {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    match (output.status.code(), output.status.signal()) {
        (Some(0), _) => Ok(Completion::Completed),
        (Some(SKIPPED), _) => {
            let reason = stdout.rsplit(SKIP_MARK).next().unwrap_or_default();
            Ok(Completion::ignored_with(reason.trim()))
        }
        (_, Some(libc::SIGALRM)) => Err(format!("{stdout}{stderr}the test hung").into()),
        _ => Err(format!("{stdout}{stderr}{}", output.status).into()),
    }
}

/// The `main` of a test binary.
pub fn main(tests: Vec<Test>) -> ExitCode {
    if process::run_if_child() {
        return ExitCode::SUCCESS;
    }
    if let Ok(name) = env::var(TEST) {
        process::limit_lifetime();
        let test = tests.iter().find(|test| test.name == name);
        test.expect("no such test").run_here();
        return ExitCode::SUCCESS;
    }
    let mut arguments = Arguments::from_args();
    // Tests spend much of their time asleep, so more of them than cores run at once.
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    arguments.test_threads.get_or_insert(2 * cores);
    if !arguments.list {
        library::build_provider();
    }
    let capture = !arguments.nocapture;
    let trials = tests.iter().flat_map(|test| test.trials(capture));
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
