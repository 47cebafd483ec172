//! `fi_mr_attr.base_mr`: a region that lies within another, and has that one's kind of memory.

use std::ops::Range;
use std::sync::Arc;

use libfabric_sys::*;

use super::Mr;
use super::register::Buffers;
use crate::abi::lock;
use crate::error::Result;
use crate::hmem::Memory;

/// A region's place among sub-regions. Each of its own holds a reference to this.
#[derive(Default)]
pub(super) struct Lineage {
    _base: Option<Arc<Lineage>>,
}

impl Lineage {
    /// Fails while the region is the base of another.
    pub fn check_last(self: &Arc<Self>) -> Result<()> {
        let open = Arc::strong_count(self) - 1;
        ensure!(
            open == 0,
            FI_EBUSY,
            "close the region's {open} sub-regions first"
        );
        Ok(())
    }
}

impl Mr {
    /// The memory of a new sub-region of this one.
    pub(super) fn part(&self, list: &[iovec]) -> Result<Buffers> {
        ensure!(
            matches!(self.memory, Memory::Host | Memory::Accelerator(_)),
            FI_EOPNOTSUPP,
            "base_mr is a mapped descriptor or an import, which can have no sub-region"
        );
        let buffers = Buffers::of_list(list, self.memory)?;
        let mut bindings = lock(&self.bindings);
        let extras = bindings.extras.get_or_insert_default();
        for run in buffers.segments.iter().filter(|run| run.length > 0) {
            let (address, length) = (run.address, run.length);
            ensure!(
                self.covers(&extras.later_runs, address..address + length),
                FI_EINVAL,
                "the {length} bytes at {address:#x} do not lie within base_mr"
            );
        }
        let own = Arc::clone(extras.lineage.get_or_insert_default());
        Ok(Buffers {
            lineage: Some(Arc::new(Lineage { _base: Some(own) })),
            ..buffers
        })
    }

    /// A range may run from one iovec into its neighbour.
    fn covers(&self, later_runs: &[Range<u64>], mut range: Range<u64>) -> bool {
        let runs = || later_runs.iter().chain([&self.first_run]);
        while let Some(run) = runs().find(|run| run.contains(&range.start)) {
            range.start = run.end;
        }
        range.is_empty()
    }
}
