//! A domain: one context of one device, on one interface.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, OnceLock};

use libfabric_sys::*;
use uet_bus::embedded::Warnings;
use uet_bus::interface::HostInterface;
use uet_bus::key_watch::KeyWatch;
use uet_driver::{Context, JobHold};
use uet_regmap::registers::Capabilities;

use crate::abi::{self, Slot, guard};
use crate::address::Format;
use crate::eq::Eq;
use crate::error::{Result, only_flags};
use crate::fabric::Fabric;
use crate::hmem::Memories;
use crate::info::{self, Request};
use crate::job::AuthKey;
use crate::mr::RegionRules;
use crate::object::{self, Class};
use crate::settings::Settings;
use crate::statistics::{self, Report};
use crate::table::Table;
use crate::tss::{self, KeyFile};
use crate::{av, counter, cq, deferred, device, ep, mr};

pub struct Domain {
    _key_watch: Option<KeyWatch>,
    /// The job of the domain's `auth_key`.
    pub explicit_job: Option<JobHold>,
    /// `FI_AV_AUTH_KEY`: endpoints take their jobs from their address vector.
    pub keys_in_av: bool,
    pub context: Arc<Context>,
    /// After `context`, so that the counts include the packets that closing it sends.
    _report: Option<Arc<Report>>,
    /// None if the NIC writes them, or the user wants none.
    pub warnings: Option<Mutex<Warnings>>,
    pub memories: Memories,
    pub regions: RegionRules,
    /// The NIC can pass memory by token.
    pub has_tokens: bool,
    /// The NIC has scalable endpoints and shared receives.
    pub has_roles: bool,
    /// The NIC has UET's HPC profile.
    pub has_hpc: bool,
    /// The NIC has traffic classes.
    pub has_classes: bool,
    pub has_shared_transmit: bool,
    /// That of endpoints that name none.
    pub tclass: u32,
    pub interface: HostInterface,
    pub format: Format,
    pub caps: u64,
    pub settings: Settings,
    /// The default of address vectors that report events.
    pub eq: OnceLock<Arc<Eq>>,
    pub fabric: Arc<Fabric>,
}

impl Domain {
    fn new(fabric: &Arc<Fabric>, request: &Request, mut settings: Settings) -> Result<Self> {
        info::check(request, &settings, true)?;
        let interface = info::domain_link(request, &settings)?;
        let job = request.domain_key.job()?;
        let keys = KeyFile::open(&settings)?;
        settings.job = (settings.job).or(keys.as_ref().and_then(KeyFile::default_job));
        let device = device::open(&settings, &interface)?;
        tss::require(&device, &settings)?;
        let key_watch = keys
            .map(|keys| keys.install(&device, &settings))
            .transpose()?;
        let has_classes = (device.capabilities()).contains(Capabilities::TRAFFIC_CLASSES);
        info::class::check(request, &settings, has_classes)?;
        let context = Context::create(&device)?;
        log!(
            FI_LOG_INFO,
            "opened {} ({}), MTU {}",
            interface.name,
            interface.ip,
            interface.mtu
        );
        Ok(Self {
            _key_watch: key_watch,
            explicit_job: job.map(|job| crate::job::hold(&context, job)).transpose()?,
            keys_in_av: request.domain_key == AuthKey::InAddressVector,
            context,
            _report: (settings.stats.clone()).map(|to| Report::new(&device, &interface.name, to)),
            warnings: (!settings.quiet && !settings.device.writes_warnings())
                .then(|| Warnings::new(interface.ip).into()),
            memories: Memories::new(&device),
            regions: RegionRules::new(request, &settings),
            has_tokens: (device.capabilities()).contains(Capabilities::MEMORY_TOKENS),
            has_roles: device::has_roles(&device),
            has_hpc: device.capabilities().contains(Capabilities::HPC),
            has_classes,
            tclass: request.domain.tclass,
            has_shared_transmit: request.wants_shared_transmit(),
            interface,
            format: request.format,
            caps: request.all_caps() | request.domain.caps,
            settings,
            eq: OnceLock::new(),
            fabric: Arc::clone(fabric),
        })
    }

    /// A copy to an accelerator that the NIC has given up on can still land. This waits for it,
    /// and so comes before anything that gives an unfinished operation's buffer back.
    #[cold]
    pub fn finish_accelerator_copies(&self) {
        self.context.device().bus().finish_accelerator_copies();
    }

    /// Fails unless an object's `domain` is this one.
    pub fn owns(&self, domain: &Self) -> Result<()> {
        ensure!(
            std::ptr::eq(self, domain),
            FI_EINVAL,
            "the objects belong to different domains"
        );
        Ok(())
    }
}

static FID_OPS: Table<fi_ops> = Table::new(fi_ops {
    ops_open: Some(open_ops),
    ops_set: Some(set_ops),
    ..object::ops::<Arc<Domain>>()
});

static OPS: Table<fi_ops_domain> = Table::new(fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(ep::open),
    scalable_ep: Some(ep::scalable::open),
    cntr_open: Some(counter::open),
    poll_open: Slot::ENOSYS,
    stx_ctx: Some(ep::shared::open_transmit),
    srx_ctx: Some(ep::shared::open_receive),
    query_atomic: Some(ep::atomic::query),
    query_collective: Slot::ENOSYS,
    endpoint2: Some(ep::open_with_flags),
});

impl Class for Arc<Domain> {
    type Header = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;
    const NAME: &str = "a domain";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        object::unshared(self)?;
        // A receiver has no failed operation to learn it from.
        let statistics = self.context.device().statistics();
        if let dropped @ 1.. = statistics.drop_auth {
            log!(
                FI_LOG_WARN,
                "{dropped} packets failed authentication: they were damaged or forged, or their \
                 senders have another key or FI_UET_PROTECTION"
            );
        }
        if let dropped @ 1.. = statistics.drop_crc {
            log!(
                FI_LOG_WARN,
                "{dropped} packets failed the CRC check: the network damaged them, or their \
                 senders have another FI_UET_PROTECTION"
            );
        }
        Ok(())
    }

    unsafe fn bind(&self, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        let eq = unsafe { object::get::<Arc<Eq>>(other) }?;
        ensure!(
            flags & FI_REG_MR == 0,
            FI_EBADFLAGS,
            "FI_REG_MR: registration is synchronous"
        );
        only_flags(flags, 0, "fi_domain_bind")?;
        (self.eq.set(Arc::clone(eq)))
            .map_err(|_| errno!(FI_EINVAL, "the domain has an event queue"))
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match command {
                FI_MAP_RAW_MR => mr::map_raw_key(abi::input(argument.cast())?),
                // A mapped key holds nothing.
                FI_UNMAP_KEY => Ok(()),
                FI_QUEUE_WORK => deferred::queue(self, abi::input(argument.cast())?),
                FI_CANCEL_WORK => deferred::cancel(self, abi::input(argument.cast())?),
                FI_FLUSH_WORK => {
                    deferred::flush(self, argument.cast::<fi_deferred_work>().as_ref())
                }
                _ => Err(object::unknown_command(command)),
            }
        }
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the same contract.
    unsafe { open_with_flags(fabric, info, out, 0, context) }
}

pub unsafe extern "C" fn open_with_flags(
    fabric: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the fabric, the info and `out` are the caller's.
    guard(|| unsafe {
        let fabric = object::get::<Arc<Fabric>>(fabric)?;
        ensure!(flags == 0, FI_EBADFLAGS, "fi_domain2 takes no flags here");
        let settings = Settings::read()?;
        let request = Request::read(abi::input(info)?, fabric.api, &settings)?;
        let domain = Arc::new(Domain::new(fabric, &request, settings)?);
        let (ops, mr) = (OPS.pointer(), mr::OPS.pointer());
        object::publish(domain, context, out, |fid| fid_domain { fid, ops, mr })
    })
}

/// `struct fi_uet_ops_domain`.
#[repr(C)]
struct Extensions {
    size: usize,
    statistic: unsafe extern "C" fn(*mut fid_domain, *const c_char, *mut u64) -> c_int,
    tokens: mr::token::Ops,
}

static EXTENSIONS: Extensions = Extensions {
    size: size_of::<Extensions>(),
    statistic,
    tokens: mr::token::OPS,
};

/// The domain, if `name` is the one set of calls that it `knows`.
unsafe fn named_ops<'a>(
    domain: *mut fid,
    (name, flags): (*const c_char, u64),
    knows: &str,
) -> Result<&'a Arc<Domain>> {
    // SAFETY: the domain and the string are the caller's.
    let (domain, name) = unsafe { (object::get(domain)?, abi::text(name).unwrap_or_default()) };
    ensure!(
        name == knows,
        FI_ENOSYS,
        "the domain has no ops \"{name}\", only \"{knows}\""
    );
    only_flags(flags, 0, knows)?;
    Ok(domain)
}

unsafe extern "C" fn open_ops(
    domain: *mut fid,
    name: *const c_char,
    flags: u64,
    out: *mut *mut c_void,
    _context: *mut c_void,
) -> c_int {
    // SAFETY: the domain, the name and `out` are the caller's.
    guard(|| unsafe {
        named_ops(domain, (name, flags), "uet_domain_ops")?;
        abi::output(out, (&raw const EXTENSIONS).cast_mut().cast())
    })
}

unsafe extern "C" fn set_ops(
    domain: *mut fid,
    name: *const c_char,
    flags: u64,
    ops: *mut c_void,
    _context: *mut c_void,
) -> c_int {
    // SAFETY: the domain and the name are the caller's, and the name says what `ops` is.
    guard(|| unsafe {
        let domain = named_ops(domain, (name, flags), "hmem_override_ops")?;
        domain.memories.set_overrides(abi::input(ops.cast())?)
    })
}

unsafe extern "C" fn statistic(
    domain: *mut fid_domain,
    name: *const c_char,
    out: *mut u64,
) -> c_int {
    // SAFETY: the domain, the name and `out` are the caller's.
    guard(|| unsafe {
        let device = object::get::<Arc<Domain>>(domain)?.context.device();
        let name = abi::text(name).unwrap_or_default();
        let found = statistics::read(device).find(|(known, _)| *known == name);
        abi::output(
            out,
            found
                .ok_or_else(|| errno!(FI_ENOENT, "the NIC has no count \"{name}\""))?
                .1,
        )
    })
}
