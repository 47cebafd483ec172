//! The NIC as a whole, and the life of its functions.

mod peers;
mod progress;
mod publish;
mod tenants;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use peers::PeerView;
pub use progress::ProgressReason;
use progress::Schedule;
use publish::WindowSample;
use slab::Slab;
use uet_link::raw::RawLink;
use uet_link::shm::ShmLink;
use uet_link::udp::UdpLink;
use uet_link::{Instant, Link};
use uet_ses::Ses;
use uet_sys::shared_memory::Window;
use uet_sys::{Watch, heap};
use uet_tss::{Keyring, SharedKeyring};

use crate::coalescing::Coalescer;
use crate::function::{AdminContext, Function, Hosts};
use crate::keys::{KeyProofs, Keys};
use crate::ports::Ports;
use crate::protection;
use crate::rails::Rails;
use crate::rx::RxPath;
use crate::tx::{TxPath, longest_burst};
use crate::{
    Config, DoorbellBudget, Dscp, FunctionConfig, FunctionId, Host, Links, ProtectionMode, Warnings,
};

const RECOVERY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Nic {
    /// The link's time, as last read.
    now: Instant,
    functions: Slab<Function>,
    hosts: Hosts,
    ses: Ses,
    coalescer: Coalescer,
    tx: TxPath,
    rx: RxPath,
    /// None without TSS.
    keys: Option<Keys>,
    dscp: Dscp,
    ports: Ports,
    rails: Rails,
    link: Box<dyn Link>,
    schedule: Schedule,
    windows: WindowSample,
    peers: PeerView,
    warnings: Option<Warnings>,
}

impl Nic {
    /// A NIC on the links that its options name.
    pub fn new(config: &Config) -> io::Result<Self> {
        let mut udp = UdpLink::new(config.interface, config.wire.dscp.data, config.wire.ports)?;
        let (keyring, mut proofs) = (SharedKeyring::default(), None);
        if config.wire.protection == ProtectionMode::Tss {
            (udp, proofs) = (
                udp.distrusting(),
                Some(Box::new(KeyProofs(keyring.clone())) as _),
            );
        }
        let link = match config.wire.links {
            Links::ShmAndUdp => ShmLink::before(udp, config.shm_reach, proofs),
            Links::Udp => Box::new(udp),
            Links::Raw | Links::RawIp => Box::new(RawLink::new(udp, config.raw_options()?)?),
        };
        let transport = Self::transport_for(&*link, config);
        Self::assemble(link, config, transport, keyring)
    }

    pub fn on_link(link: Box<dyn Link>, config: &Config) -> io::Result<Self> {
        let transport = Self::transport_for(&*link, config);
        Self::with_transport(link, config, transport)
    }

    fn transport_for(link: &dyn Link, config: &Config) -> uet_pds::Config {
        // The hasher's keys are random, but a forked child has its parent's.
        let seed = RandomState::new().hash_one((std::process::id(), link.now()));
        let mut transport = uet_pds::Config::new(seed);
        if let Some(timeout) = config.timeout {
            (transport.timeout, transport.longest_stop) = (timeout, Duration::ZERO);
        }
        transport
    }

    /// For simulators: `transport` has the seed and the timeout. The link may lower its limits.
    pub fn with_transport(
        link: Box<dyn Link>,
        config: &Config,
        transport: uet_pds::Config,
    ) -> io::Result<Self> {
        Self::assemble(link, config, transport, SharedKeyring::default())
    }

    fn assemble(
        link: Box<dyn Link>,
        config: &Config,
        mut transport: uet_pds::Config,
        keyring: SharedKeyring,
    ) -> io::Result<Self> {
        let (mut link, mut ports) = (config.wrap(link)?, Ports::default());
        if config.port != 0 {
            ports.open_own(&mut *link, config.port)?;
        }
        transport.max_window = transport.max_window.min(link.properties().queue_bytes);
        transport.entropies = transport.entropies.min(link.properties().entropies);
        transport.congestion = config.wire.congestion;
        let mode = config.wire.protection;
        transport.network.burst = transport.network.burst.min(longest_burst(&config.wire));
        let protection = || protection::new(mode, &keyring, config.first_stamp);
        let rails = Rails::new(&config.rails, config.port, transport.seed, config.wire);
        let (mut ses, mut hosts, has_tss) = (
            Ses::new(transport),
            Hosts::default(),
            mode == ProtectionMode::Tss,
        );
        hosts.wire = config.wire;
        if has_tss {
            ses.secure_jobs();
        }
        Ok(Self {
            now: link.now(),
            functions: Slab::new(),
            hosts,
            rails,
            ses,
            coalescer: Coalescer::default(),
            tx: TxPath::new(&*link, mode, protection()?)?,
            rx: RxPath::new(&*link, &config.wire, protection()?)?,
            keys: has_tss.then(|| Keys::new(keyring)),
            dscp: config.wire.dscp,
            ports,
            link,
            schedule: Schedule::default(),
            windows: WindowSample::default(),
            peers: PeerView::default(),
            warnings: (!config.quiet).then(|| Warnings::new(config.interface.ip)),
        })
    }

    /// Adds a function. `bar` is its zeroed register page, then one doorbell page a context.
    pub fn attach(
        &mut self,
        bar: Window,
        host: Box<dyn Host>,
        config: FunctionConfig,
    ) -> FunctionId {
        let id = FunctionId(self.hosts.hosts.insert(host));
        let function = Function::new(
            id,
            bar,
            config,
            &self.link.properties().interface,
            &self.hosts.wire,
        );
        let slot = self.functions.insert(function);
        debug_assert_eq!(slot, id.0);
        self.mirror_registers();
        self.functions[slot].registers.set_identity();
        id
    }

    /// Removes a function, whose memory is then never touched again. Inline payloads still go.
    pub fn detach(&mut self, id: FunctionId) {
        let (functions, mut nic) = self.admin();
        functions.remove(id.0).destroy_contexts(&mut nic);
        self.hosts.hosts.remove(id.0);
    }

    /// Sets all TSS keys, for an operator whose functions set none.
    pub fn set_keys(&mut self, keyring: Keyring) {
        self.keys
            .iter_mut()
            .for_each(|keys| keys.replace(keyring.clone()));
        self.follow_keys();
    }

    /// Wipes the keys that are done with, and all that was derived from any that have changed.
    fn follow_keys(&mut self) {
        let Some(keys) = &mut self.keys else {
            return;
        };
        keys.wipe_orphans_if(|| self.ses.holds_nothing() && !self.ses.has_output());
        if keys.take_change() {
            self.tx.forget_keys();
            self.rx.forget_keys();
        }
    }

    /// Stops a function and tells its driver so, until the driver resets it.
    pub fn fail(&mut self, id: FunctionId) {
        let (functions, mut nic) = self.admin();
        functions[id.0].fail(&mut nic);
    }

    /// Detaches every function. Each port then closes once peers have what they are owed, which
    /// takes two seconds at most.
    pub fn start_closing(&mut self) {
        self.progress(ProgressReason::Control);
        let ids: Vec<_> = self.functions.iter().map(|(_, f)| f.id).collect();
        ids.into_iter().for_each(|id| self.detach(id));
        if let Some(port) = self.ports.take_own() {
            self.admin().1.leave_port(port);
        }
    }

    pub fn has_open_ports(&self) -> bool {
        !self.ports.is_empty()
    }

    /// [Starts closing](Self::start_closing), and waits in real time until that is done.
    pub fn close(&mut self) {
        self.start_closing();
        self.progress(ProgressReason::Idle);
        let mut watch = Watch::default();
        while self.has_open_ports() {
            watch.clear();
            self.prepare_to_sleep(&mut watch);
            watch.sleep();
            self.progress(ProgressReason::Idle);
        }
    }

    /// Whether every object, operation, packet and port has been given back.
    pub fn holds_nothing(&self) -> bool {
        self.ports.is_empty() && self.hosts.hosts.is_empty() && self.ses.holds_nothing()
    }

    /// The transport's state, for simulators.
    pub fn ses(&self) -> &Ses {
        &self.ses
    }

    #[inline]
    pub fn doorbell_budget(&self) -> DoorbellBudget {
        self.coalescer.doorbell_budget()
    }

    /// Whether a sender may be waiting for the next receive that is posted.
    #[inline]
    pub fn receives_are_urgent(&self) -> bool {
        self.ses.has_deferred_messages()
    }

    /// When the NIC next needs progress, should no packet come and no doorbell ring. Whatever it
    /// holds for company does not count: [`ProgressReason::Idle`] sends that.
    pub fn deadline(&self) -> Instant {
        // The last round may have made room for descriptors after it had fetched.
        let can_fetch = self.functions.iter().any(|(_, f)| f.can_fetch(&self.ses));
        let can_send = self.ses.has_output() && self.link.tx_budget() > 0;
        match can_fetch || can_send || self.rx.has_pending() {
            true => self.now,
            false => (self.ses.deadline().min(self.ports.deadline()))
                .min(self.rails.deadline().min(self.peers.deadline())),
        }
    }

    /// Makes `watch` wake at the NIC's deadline. Call it after [`ProgressReason::Idle`].
    pub fn watch_deadline(&self, watch: &mut Watch) {
        // Nothing announces that memory has been freed.
        if heap::is_short() {
            watch.limit(RECOVERY_INTERVAL);
        }
        match self.deadline() {
            Instant::NEVER => {}
            deadline => watch.limit(deadline - self.link.now()),
        }
    }

    /// As [`Self::watch_deadline`], and makes it wake for packets too.
    pub fn prepare_to_sleep(&mut self, watch: &mut Watch) {
        self.watch_deadline(watch);
        self.link.prepare_to_sleep(watch);
    }

    fn admin(&mut self) -> (&mut Slab<Function>, AdminContext<'_>) {
        let nic = AdminContext {
            now: self.link.now(),
            ses: &mut self.ses,
            hosts: &mut self.hosts,
            link: &mut *self.link,
            ports: &mut self.ports,
            dscp: &self.dscp,
            keys: &mut self.keys,
        };
        (&mut self.functions, nic)
    }

    /// Stops the contexts that have broken the ABI.
    #[cold]
    fn stop_faulty(&mut self) {
        let (functions, mut nic) = self.admin();
        (functions.iter_mut()).for_each(|(_, function)| function.stop_faulty(&mut nic));
    }
}
