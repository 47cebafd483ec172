//! Endpoints: made, bound and enabled here, and then posted to through [`transfer`].

/// Defines C entry points that all hand over to one poster. The names, types and order of their
/// arguments are libfabric's, and its contract for them is the poster's.
macro_rules! entry_points {
    ($($name:ident($ep:ident: Ep, $($argument:ident: $type:ty),+ $(,)?) => $post:expr;)+) => {$(
        unsafe extern "C" fn $name($ep: Ep, $($argument: $type),+) -> isize {
            // SAFETY: the arguments are the caller's.
            let result = $crate::abi::guard_count(|| unsafe { $post }.map(|()| 0));
            if result != 0 {
                // SAFETY: as above.
                unsafe { $crate::ep::transfer::flush($ep) };
            }
            result
        }
    )+};
}

/// The buffers of any of libfabric's message structures.
macro_rules! buffers {
    ($msg:expr) => {
        $crate::ep::transfer::Buffers {
            runs: $msg.msg_iov,
            descs: $msg.desc,
            count: $msg.iov_count,
        }
    };
}

pub mod atomic;
mod handle;
pub mod message;
mod options;
mod profile;
pub mod rma;
pub mod scalable;
pub mod shared;
pub mod tagged;
mod transfer;

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use libfabric_sys::*;
use uet_driver::{Bindings, JobHold, RxRing, TxRing};
use uet_regmap::admin::{EndpointCounters, EndpointFlags};
use uet_regmap::ids::{CqId, EndpointId};
use uet_regmap::registers::Capabilities;

pub use handle::{Handle, open, open_with_flags};
pub use transfer::{Form, Segments, run};

use crate::abi::lock;
use crate::address::Address;
use crate::av::Av;
use crate::counter::Counter;
use crate::cq::{Cq, Receiver};
use crate::domain::Domain;
use crate::eq::Eq;
use crate::error::Result;
use crate::info::{Request, caps, class};
use crate::mr;
use profile::{Profile, Role};
use shared::{Sharers, TransmitContext};

// Short names for the argument lists of `entry_points`.
type Ep = *mut fid_ep;
type In = *const c_void;
type Out = *mut c_void;
type Descs = *mut *mut c_void;
const NONE: Descs = std::ptr::null_mut();

/// The free space below which a multi-receive buffer is released, unless the application says.
const DEFAULT_MIN_MULTI_RECV: usize = 64;
/// What counters can be bound for, in the order of [`EndpointCounters`].
const COUNTED: [u64; 6] = [
    FI_SEND,
    FI_RECV,
    FI_READ,
    FI_WRITE,
    FI_REMOTE_READ,
    FI_REMOTE_WRITE,
];

#[derive(Clone)]
struct BoundCq {
    cq: Arc<Cq>,
    selective: bool,
}

/// What the application sets before `fi_enable`.
struct Setup {
    device: uet_driver::Endpoint,
    absolute: bool,
    shares_memory: bool,
    min_multi_recv: usize,
    av: Option<Arc<Av>>,
    tx_cq: Option<BoundCq>,
    rx_cq: Option<BoundCq>,
    counters: [Option<Arc<Counter>>; COUNTED.len()],
    eq: Option<Arc<Eq>>,
    shared_transmit: Option<Arc<TransmitContext>>,
    shared_receive: Option<Hold>,
    /// Of a scalable endpoint: the contexts that are open.
    contexts: Vec<Role>,
    /// Of a shared receive context.
    sharers: Sharers,
}

/// One direction of an enabled endpoint.
struct Side<Ring> {
    ring: Mutex<Ring>,
    /// `FI_SELECTIVE_COMPLETION`. It changes only in a shared receive context.
    selective: AtomicBool,
    /// The last post had `FI_MORE`, so the ring's doorbell is behind.
    has_more: AtomicBool,
}

impl<Ring> Side<Ring> {
    /// Follows a post to this side. Says whether that ends a run which the `other` side holds back.
    #[inline]
    fn ends_run_of<Other>(&self, other: &Side<Other>, has_more: bool) -> bool {
        self.has_more.store(has_more, Ordering::Relaxed);
        !has_more
            && other.has_more.load(Ordering::Relaxed)
            && other.has_more.swap(false, Ordering::Relaxed)
    }

    fn new(ring: Ring, cq: &Option<BoundCq>) -> Self {
        Self {
            ring: Mutex::new(ring),
            has_more: AtomicBool::new(false),
            selective: is_selective(cq).into(),
        }
    }
}

/// With no queue, no success is reported either.
fn is_selective(cq: &Option<BoundCq>) -> bool {
    cq.as_ref().is_none_or(|bound| bound.selective)
}

fn id_of(cq: &Option<BoundCq>) -> CqId {
    cq.as_ref().map(|bound| bound.cq.id()).unwrap_or_default()
}

/// All that a transfer needs. It never changes.
struct Active {
    tx: Side<TxRing>,
    rx: Side<RxRing>,
    av: Arc<Av>,
    jobs: Vec<Arc<JobHold>>,
}

pub struct Endpoint {
    /// First, so that the rings and then the device's endpoint go before what they are bound to.
    active: OnceLock<Active>,
    setup: Mutex<Setup>,
    profile: Profile,
    /// How many [`Hold`]s it has.
    holds: AtomicUsize,
    /// The scalable endpoint of a context.
    parent: Option<Hold>,
    pub domain: Arc<Domain>,
}

impl Endpoint {
    /// Makes any endpoint but a context of a scalable one.
    fn new(domain: &Arc<Domain>, request: &Request, role: Role) -> Result<Self> {
        let profile = Profile::new(domain, request, role)?;
        let device = profile.create(domain, request.source.as_ref())?;
        let absolute = (request.source).map_or(domain.settings.absolute, |source| source.absolute);
        Ok(Self::around(domain, profile, device, absolute))
    }

    fn around(
        domain: &Arc<Domain>,
        profile: Profile,
        device: uet_driver::Endpoint,
        absolute: bool,
    ) -> Self {
        let setup = Setup {
            device,
            shares_memory: domain
                .context
                .device()
                .capabilities()
                .contains(Capabilities::SHARED_MEMORY),
            absolute,
            min_multi_recv: DEFAULT_MIN_MULTI_RECV,
            av: None,
            tx_cq: None,
            rx_cq: None,
            counters: Default::default(),
            eq: None,
            shared_transmit: None,
            shared_receive: None,
            contexts: Vec::new(),
            sharers: Sharers::default(),
        };
        Self {
            active: OnceLock::new(),
            setup: Mutex::new(setup),
            profile,
            holds: AtomicUsize::new(0),
            parent: None,
            domain: Arc::clone(domain),
        }
    }

    #[inline]
    fn active(&self) -> Result<&Active> {
        self.active
            .get()
            .ok_or_else(|| errno!(FI_EOPBADSTATE, "the endpoint is not enabled"))
    }

    /// The setup, while it can still change.
    fn configure(&self) -> Result<MutexGuard<'_, Setup>> {
        let setup = lock(&self.setup);
        ensure!(
            self.active.get().is_none(),
            FI_EOPBADSTATE,
            "this must come before fi_enable"
        );
        Ok(setup)
    }

    /// The setup, while the endpoint's address and addressing mode can still change.
    fn readdress(&self) -> Result<MutexGuard<'_, Setup>> {
        ensure!(
            self.parent.is_none(),
            FI_EINVAL,
            "a context has the address of its scalable endpoint"
        );
        self.configure()
    }

    fn address(&self) -> Result<Address> {
        ensure!(
            self.profile.role != Role::SharedReceive,
            FI_EOPNOTSUPP,
            "a shared receive context has no address"
        );
        let setup = lock(&self.parent.as_deref().unwrap_or(self).setup);
        Ok(Address {
            endpoint: setup.device.address(),
            absolute: setup.absolute,
            features: Address::features_of_nic(self.domain.has_hpc),
        })
    }

    fn set_address(&self, address: &Address) -> Result<()> {
        let mut setup = self.readdress()?;
        if address.endpoint != setup.device.address() {
            ensure!(
                setup.contexts.is_empty(),
                FI_EBUSY,
                "fi_setname must come before the first context"
            );
            setup.device = self.profile.create(&self.domain, Some(address))?;
        }
        setup.absolute = address.absolute;
        Ok(())
    }

    fn bind_av(&self, av: &Arc<Av>) -> Result<()> {
        self.domain.owns(&av.domain)?;
        bind_once(
            &mut self.configure()?.av,
            Arc::clone(av),
            "an address vector",
        )
    }

    fn bind_eq(&self, eq: &Arc<Eq>) -> Result<()> {
        bind_once(&mut self.configure()?.eq, Arc::clone(eq), "an event queue")
    }

    fn check_reports(&self) -> Result<()> {
        ensure!(
            self.profile.reports(),
            FI_EINVAL,
            "queues and counters bind to neither a scalable endpoint nor a shared receive context"
        );
        Ok(())
    }

    fn bind_cq(&self, cq: &Arc<Cq>, flags: u64) -> Result<()> {
        self.domain.owns(&cq.domain)?;
        self.check_reports()?;
        ensure!(
            flags & (FI_SEND | FI_RECV) != 0
                && flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0,
            FI_EBADFLAGS,
            "a completion queue takes FI_TRANSMIT, FI_RECV or both, and FI_SELECTIVE_COMPLETION"
        );
        let Setup { tx_cq, rx_cq, .. } = &mut *self.configure()?;
        let bound = || BoundCq {
            cq: Arc::clone(cq),
            selective: flags & FI_SELECTIVE_COMPLETION != 0,
        };
        bind_each(
            [(FI_SEND, tx_cq), (FI_RECV, rx_cq)],
            flags,
            bound,
            "a completion queue",
        )
    }

    fn bind_counter(&self, counter: &Arc<Counter>, flags: u64) -> Result<()> {
        self.check_reports()?;
        let unknown = flags & !(caps::TX_DIRECTIONS | caps::RX_DIRECTIONS);
        ensure!(
            unknown == 0,
            FI_EBADFLAGS,
            "a counter cannot count {}",
            caps::names(unknown)
        );
        let mut setup = lock(&self.setup);
        let before = setup.counters.clone();
        let places = COUNTED.into_iter().zip(&mut setup.counters);
        bind_each(places, flags, || Arc::clone(counter), "a counter")?;
        // The manual wants this before `fi_enable`, but OpenSHMEM does it afterwards.
        let Some(active) = self.active.get().filter(|_| flags != 0) else {
            return Ok(());
        };
        // What was posted with FI_MORE came before the counter.
        lock(&active.rx.ring).flush();
        lock(&active.tx.ring).flush();
        let added = (self.bindings(&setup))
            .and_then(|bindings| Ok(setup.device.add_counters(&active.av.table, &bindings)?));
        added.inspect_err(|_| setup.counters = before)
    }

    fn enable(&self) -> Result<()> {
        let mut setup = lock(&self.setup);
        if self.active.get().is_some() {
            return Ok(());
        }
        if let Some(parent) = &self.parent {
            parent.pass_on(&mut setup)?;
        }
        let av = setup
            .av
            .clone()
            .ok_or_else(|| errno!(FI_ENOAV, "the endpoint has no address vector"))?;
        let bindings = self.bindings(&setup)?;
        let jobs = self.jobs(&av)?;
        jobs.iter()
            .try_for_each(|hold| setup.device.add_job(hold.job()))?;
        setup
            .device
            .set_multi_recv_minimum(setup.min_multi_recv as u64)?;
        self.join_shared_receives(&setup, &av)?;
        let enabled = setup.device.enable(&av.table, &bindings);
        let (tx, rx) = enabled.inspect_err(|_| setup.leave_shared_receives())?;
        if let Some(bound) = &setup.rx_cq {
            let receiver = Receiver {
                endpoint: setup.device.id(),
                av: Arc::clone(&av),
                unknown_is_error: self.profile.caps & FI_SOURCE_ERR != 0,
            };
            bound
                .cq
                .change_receivers(|receivers| receivers.push(receiver));
        }
        self.active.get_or_init(|| Active {
            tx: Side::new(tx, &setup.tx_cq),
            rx: Side::new(rx, &setup.rx_cq),
            av,
            jobs,
        });
        Ok(())
    }

    fn bindings(&self, setup: &Setup) -> Result<Bindings> {
        let counted = COUNTED
            .iter()
            .zip(&setup.counters)
            .filter(|(_, counter)| counter.is_some());
        let counted = counted.fold(0, |all, (flag, _)| all | flag);
        for (cq, directions, side) in [
            (&setup.tx_cq, caps::TX_DIRECTIONS, "FI_TRANSMIT"),
            (&setup.rx_cq, FI_RECV, "FI_RECV"),
        ] {
            let reported =
                cq.is_some() || counted & directions != 0 || self.profile.caps & directions == 0;
            ensure!(
                reported || !self.profile.reports(),
                FI_ENOCQ,
                "the endpoint has no completion queue for {side}"
            );
        }
        let [send, receive, read, write, remote_read, remote_write] = (setup.counters.each_ref())
            .map(|counter| {
                counter
                    .as_ref()
                    .map(|counter| counter.device.id())
                    .unwrap_or_default()
            });
        let (_, mut flags) = caps::grant_order(self.profile.order);
        flags.set(EndpointFlags::ABSOLUTE, setup.absolute);
        // Messages are checked as a region would be: against an explicit key, if there is one.
        let keyed = self.profile.job.is_some()
            || self.domain.explicit_job.is_some()
            || self.domain.keys_in_av;
        flags.set(EndpointFlags::OWN_JOBS_ONLY, setup.absolute && keyed);
        let shared = setup.shared_transmit.as_ref();
        let tclass = shared.map_or(FI_TC_UNSPEC, |shared| shared.tclass);
        let tclass = class::or_inherited(tclass, self.profile.tclass);
        Ok(Bindings {
            tx_cq: id_of(&setup.tx_cq),
            rx_cq: id_of(&setup.rx_cq),
            counters: EndpointCounters {
                send,
                receive,
                read,
                write,
                remote_read,
                remote_write,
            },
            flags,
            access: mr::remote_access(self.profile.caps),
            // Each of them was checked when it was given.
            class: class::of_device(tclass, self.domain.has_classes).unwrap_or_default(),
            shared_receive: setup
                .shared_receive
                .as_ref()
                .map(Hold::id)
                .unwrap_or_default(),
        })
    }

    fn jobs(&self, av: &Av) -> Result<Vec<Arc<JobHold>>> {
        let Domain {
            context,
            explicit_job,
            ..
        } = &*self.domain;
        if self.profile.role == Role::SharedReceive {
            return Ok(Vec::new());
        } else if let Some(parent) = &self.parent {
            return Ok(parent.active()?.jobs.clone());
        } else if self.domain.keys_in_av {
            let keys = av.keys();
            ensure!(
                !keys.is_empty(),
                FI_ENOKEY,
                "FI_AV_AUTH_KEY: insert a key before fi_enable"
            );
            return Ok(keys);
        }
        let job = self.profile.job.or(explicit_job.as_ref().map(JobHold::job));
        Ok(vec![Arc::new(crate::job::hold(
            context,
            job.unwrap_or_else(|| context.device().default_job()),
        )?)])
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let setup = lock(&self.setup);
        if let Some(bound) = &setup.rx_cq {
            let id = setup.device.id();
            bound
                .cq
                .change_receivers(|receivers| receivers.retain(|known| known.endpoint != id));
        }
        if self.active.get().is_some() {
            setup.leave_shared_receives();
        }
        if let Some(parent) = &self.parent {
            lock(&parent.setup)
                .contexts
                .retain(|&open| open != self.profile.role);
        }
    }
}

fn bind_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<()> {
    ensure!(slot.is_none(), FI_EINVAL, "the endpoint has {what} already");
    *slot = Some(value);
    Ok(())
}

/// Fills every slot whose flag is in `flags`, or none of them.
fn bind_each<'a, T: 'a>(
    slots: impl IntoIterator<Item = (u64, &'a mut Option<T>)>,
    flags: u64,
    value: impl Fn() -> T,
    what: &str,
) -> Result<()> {
    let chosen: Vec<_> = slots
        .into_iter()
        .filter(|(flag, _)| flags & flag != 0)
        .collect();
    let free = chosen.iter().all(|(_, slot)| slot.is_none());
    ensure!(free, FI_EINVAL, "the endpoint has {what} for that already");
    chosen
        .into_iter()
        .for_each(|(_, slot)| *slot = Some(value()));
    Ok(())
}

/// Keeps an endpoint from closing, for a region, a context or another endpoint that needs it.
pub struct Hold(Arc<Endpoint>);

impl Hold {
    fn new(endpoint: &Arc<Endpoint>) -> Self {
        endpoint.holds.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(endpoint))
    }

    /// The regions of a scalable endpoint are those of all its contexts.
    pub fn for_region(endpoint: &Arc<Endpoint>) -> Result<Self> {
        let endpoint = endpoint
            .parent
            .as_ref()
            .map_or(endpoint, |parent| &parent.0);
        ensure!(
            endpoint.active.get().is_some() && endpoint.profile.role != Role::SharedReceive,
            FI_EINVAL,
            "enable the endpoint before binding a region; a shared context takes none"
        );
        Ok(Self::new(endpoint))
    }

    pub fn id(&self) -> EndpointId {
        lock(&self.0.setup).device.id()
    }

    pub fn is_absolute(&self) -> bool {
        lock(&self.0.setup).absolute
    }

    pub fn uses(&self, av: &Arc<Av>) -> bool {
        self.0
            .active
            .get()
            .is_some_and(|active| Arc::ptr_eq(&active.av, av))
    }
}

impl Deref for Hold {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::Relaxed);
    }
}
