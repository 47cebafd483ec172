//! Memory regions. Registration copies and pins nothing, and only a region that peers can reach
//! is known to the device.

mod keys;
mod register;
mod subregion;
pub mod token;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use libfabric_sys::*;
use uet_driver::{JobHold, Region, RegionSpec};
use uet_regmap::admin::{Access, JobScope};
use uet_regmap::ids::{JobId, MemoryKey};

pub use keys::{RegionRules, map_raw_key};
pub use register::OPS;

use crate::abi::{self, lock};
use crate::av::Av;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::ep::{Endpoint, Handle, Hold, Segments};
use crate::error::{Result, only_flags};
use crate::hmem::Memory;
use crate::object::{self, Class};
use crate::table::Table;

/// The jobs that a region's `auth_key` names.
enum Admitted {
    /// It has none.
    ByDefault,
    One(JobId),
    /// `fi_mr_auth_key`: one key of an address vector, or all that the endpoint took from it.
    OfVector(Arc<Av>, Option<JobId>),
}

/// A region that peers will reach once it is enabled.
struct Plan {
    segments: Segments,
    access: Access,
    admitted: Admitted,
    counted: Access,
    is_single_use: bool,
}

enum Stage {
    /// With no plan, no peer will ever reach it. A third variant would cost each region 16 bytes.
    Closed(Option<Box<Plan>>),
    Open(Region),
}

struct Bindings {
    stage: Stage,
    endpoint: Option<Hold>,
    extras: Option<Box<Extras>>,
}

/// What few regions have. It is kept apart so that a million others stay small.
#[derive(Default)]
struct Extras {
    counter: Option<Arc<Counter>>,
    /// Only on a NIC that has tokens.
    sharing: Option<token::Sharing>,
    /// Only once it is or has had a sub-region.
    lineage: Option<Arc<subregion::Lineage>>,
    /// The addresses of its iovecs after the first.
    later_runs: Box<[Range<u64>]>,
}

impl Bindings {
    fn counter(&self) -> Option<&Arc<Counter>> {
        self.extras.as_ref()?.counter.as_ref()
    }

    fn sharing(&mut self) -> Option<&mut token::Sharing> {
        self.extras.as_mut()?.sharing.as_mut()
    }
}

pub struct Mr {
    bindings: Mutex<Bindings>,
    key: MemoryKey,
    /// The addresses of its first iovec, as the application knows them.
    first_run: Range<u64>,
    memory: Memory,
    domain: Arc<Domain>,
}

pub fn remote_access(flags: u64) -> Access {
    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, flags & FI_REMOTE_READ != 0);
    access.set(Access::REMOTE_WRITE, flags & FI_REMOTE_WRITE != 0);
    access
}

impl Mr {
    /// The remote address of the first byte.
    fn base(&self) -> u64 {
        match self.domain.regions.virtual_addresses {
            true => self.first_run.start,
            false => 0,
        }
    }

    fn bind_endpoint(&self, endpoint: &Arc<Endpoint>, flags: u64) -> Result<()> {
        self.domain.owns(&endpoint.domain)?;
        ensure!(
            flags == 0,
            FI_EINVAL,
            "binding a region to an endpoint takes no flags"
        );
        if !self.domain.regions.per_endpoint {
            return Ok(());
        }
        let mut bindings = lock(&self.bindings);
        ensure!(
            bindings.endpoint.is_none(),
            FI_EINVAL,
            "the region is bound to an endpoint already"
        );
        let hold = Hold::for_region(endpoint)?;
        if let Stage::Closed(Some(plan)) = &bindings.stage {
            if let Admitted::OfVector(av, _) = &plan.admitted {
                ensure!(
                    hold.uses(av),
                    FI_EINVAL,
                    "fi_mr_auth_key.av is not this endpoint's"
                );
            }
            bindings.endpoint = Some(hold);
        }
        Ok(())
    }

    fn bind_counter(&self, counter: &Arc<Counter>, flags: u64) -> Result<()> {
        let counted = remote_access(flags);
        ensure!(
            !counted.is_empty() && flags & !(FI_REMOTE_READ | FI_REMOTE_WRITE) == 0,
            FI_EINVAL,
            "a region's counter takes FI_REMOTE_WRITE, FI_REMOTE_READ or both"
        );
        ensure!(
            !self.key.is_idempotent_safe(),
            FI_EINVAL,
            "accesses to a region with FI_UET_KEY_IDEMPOTENT_SAFE may repeat, so none can be counted"
        );
        let mut bindings = lock(&self.bindings);
        ensure!(
            bindings.counter().is_none(),
            FI_EINVAL,
            "the region has a counter already"
        );
        match &mut bindings.stage {
            Stage::Closed(None) => {}
            Stage::Closed(Some(plan)) => plan.counted = counted,
            Stage::Open(region) => {
                ensure!(
                    !self.domain.regions.per_endpoint,
                    FI_EINVAL,
                    "bind the counter before fi_mr_enable"
                );
                region.bind_counter(counter.device.id(), counted)?;
            }
        }
        bindings.extras.get_or_insert_default().counter = Some(Arc::clone(counter));
        Ok(())
    }

    fn enable(&self) -> Result<()> {
        let mut bindings = lock(&self.bindings);
        let Stage::Closed(Some(plan)) = &bindings.stage else {
            return Ok(());
        };
        let (context, endpoint) = (&self.domain.context, bindings.endpoint.as_ref());
        ensure!(
            endpoint.is_some() || !self.domain.regions.per_endpoint,
            FI_EINVAL,
            "with FI_MR_ENDPOINT, bind the region to an endpoint before fi_mr_enable"
        );
        let (scope, job) = self.scope(&plan.admitted, endpoint);
        let _hold = job.map(|job| crate::job::hold(context, job)).transpose()?;
        let spec = RegionSpec {
            key: self.key,
            base: self.base(),
            endpoint: endpoint.map(Hold::id).unwrap_or_default(),
            scope,
            job: job.unwrap_or_default(),
            access: plan.access,
            counter: (bindings.counter().map(|counter| counter.device.id())).unwrap_or_default(),
            counted: plan.counted,
            is_single_use: plan.is_single_use,
        };
        // SAFETY: the application registered this memory for peers to use until it closes the region.
        bindings.stage = Stage::Open(unsafe { Region::create(context, &spec, &plan.segments) }?);
        Ok(())
    }

    /// Which jobs the device admits.
    fn scope(&self, admitted: &Admitted, endpoint: Option<&Hold>) -> (JobScope, Option<JobId>) {
        let domain_job = self.domain.explicit_job.as_ref().map(JobHold::job);
        match (admitted, endpoint.map(Hold::is_absolute), domain_job) {
            (&Admitted::One(job) | &Admitted::OfVector(_, Some(job)), ..) => {
                (JobScope::ONE, Some(job))
            }
            (Admitted::ByDefault, Some(true), Some(job)) => (JobScope::ONE, Some(job)),
            // Only its own jobs reach a relative endpoint anyway.
            (Admitted::ByDefault, Some(true) | None, None) => (JobScope::ANY, None),
            _ => (JobScope::ENDPOINT, None),
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Memory::Window(window) = self.memory {
            self.domain.memories.windows.close(window);
        }
    }
}

static FID_OPS: Table<fi_ops> = Table::new(object::ops::<Mr>());

impl Class for Mr {
    type Header = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;
    const NAME: &str = "a memory region";

    fn ops() -> &'static Table<fi_ops> {
        &FID_OPS
    }

    fn release(&self) -> Result<()> {
        let mut bindings = lock(&self.bindings);
        if let Some(lineage) = bindings.extras.as_ref().and_then(|it| it.lineage.as_ref()) {
            lineage.check_last()?;
        }
        if let Some(sharing) = bindings.sharing() {
            sharing.close(&self.domain)?;
        }
        if let Stage::Open(region) = &mut bindings.stage {
            region.close()?;
        }
        if let Memory::Accelerator(_) = self.memory {
            self.domain.finish_accelerator_copies();
        }
        Ok(())
    }

    unsafe fn bind(&self, other: *mut fid, flags: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (*other).fclass as u32 {
                FI_CLASS_CNTR => self.bind_counter(Counter::of(&self.domain, other)?, flags),
                _ => self.bind_endpoint(&object::get::<Handle>(other)?.endpoint, flags),
            }
        }
    }

    unsafe fn control(&self, command: u32, argument: *mut c_void) -> Result<()> {
        match command {
            FI_ENABLE => self.enable(),
            // SAFETY: the caller's promise.
            FI_GET_RAW_MR => unsafe {
                keys::raw_key(self.key, self.base(), abi::input(argument.cast())?)
            },
            FI_REFRESH => {
                // SAFETY: the argument is an `fi_mr_modify`, which starts with its flags.
                let flags = *unsafe { abi::input(argument.cast::<u64>()) }?;
                only_flags(flags, 0, "fi_mr_refresh")?;
                // The whole region, whatever ranges are named.
                match &mut lock(&self.bindings).stage {
                    Stage::Open(region) => Ok(region.refresh()?),
                    Stage::Closed(_) => Ok(()),
                }
            }
            _ => Err(object::unknown_command(command)),
        }
    }
}
