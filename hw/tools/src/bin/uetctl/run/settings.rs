//! What each library needs in order to take uet and nothing else. All are set for any command,
//! since a script or `srun` does not show which library it will start.

use std::env;
use std::ffi::OsString;

use super::Variable;

pub struct Setting {
    pub name: &'static str,
    pub value: &'static str,
    /// Other values that also lead to uet or to a failure. They need not work by themselves, so
    /// they are trusted on a command line, but not when inherited.
    pub harmless: &'static [&'static str],
}

const fn set(name: &'static str, value: &'static str) -> Setting {
    Setting {
        name,
        value,
        harmless: &[],
    }
}

impl Setting {
    const fn or(self, harmless: &'static [&'static str]) -> Self {
        Self { harmless, ..self }
    }
}

/// With another value for one of these, a job may run without uet.
pub const REQUIRED: &[Setting] = &[
    set("FI_PROVIDER", "uet"),
    // Open MPI: messages take mtl/ofi, and version 5's windows btl/ofi.
    set("OMPI_MCA_pml", "cm").or(&["ob1"]),
    set("OMPI_MCA_mtl", "ofi"),
    set("OMPI_MCA_btl", "self,ofi").or(&["self", "ofi,self"]),
    // A list of what is allowed would have to differ between versions 4 and 5.
    set("OMPI_MCA_osc", "^ucx,portals4").or(&["rdma", "pt2pt"]),
    set("OMPI_MCA_opal_common_ofi_provider_include", "uet"),
    // These collectives bring transports of their own.
    set("OMPI_MCA_coll_hcoll_enable", "0"),
    set("OMPI_MCA_coll_ucc_enable", "0"),
    // MPICH
    set("MPIR_CVAR_CH4_NETMOD", "ofi"),
    set("MPIR_CVAR_NOLOCAL", "1"),
    // Intel MPI
    set("I_MPI_FABRICS", "ofi"),
    set("I_MPI_OFI_PROVIDER", "uet"),
    // NCCL fails without a network of this name, which older releases of its plugin spell otherwise.
    set("NCCL_NET", "Libfabric").or(&["AWS Libfabric"]),
    // Sandia OpenSHMEM
    set("SHMEM_OFI_PROVIDER", "uet"),
    // oneCCL
    set("CCL_ATL_TRANSPORT", "ofi").or(&["mpi"]),
];

/// These only choose how uet is used, so the user's own value stays.
const DEFAULTS: &[Setting] = &[
    // Open MPI 4's btl/ofi crashes in a compare-and-swap, so its windows go over messages.
    set("OMPI_MCA_osc_rdma_mtls", "ofi"),
    // The other protocol refuses an interface that has no PCI address.
    set("OFI_NCCL_PROTOCOL", "SENDRECV"),
    // Mercury fails at this step for a provider that is only in its table.
    set("NA_OFI_SKIP_DOMAIN_OPS", "1"),
];

/// A variable's value, unless it is unset or empty.
pub fn inherited(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub fn variables() -> impl Iterator<Item = Variable> {
    let required = (REQUIRED.iter()).map(|setting| (setting.name, setting.value.into()));
    let defaults = (DEFAULTS.iter()).map(|&Setting { name, value, .. }| {
        (name, inherited(name).unwrap_or_else(|| value.into()))
    });
    required.chain(defaults)
}

/// A site's modules often choose another network, so that is no error.
pub fn report_replaced() {
    for Setting { name, value, .. } in REQUIRED {
        if let Some(old) = inherited(name).filter(|old| old != value) {
            eprintln!("uetctl: replacing {name}={old:?} with {value:?}, so that the job takes uet");
        }
    }
}
