//! Memory that peers can reach.

use std::sync::{Arc, Mutex};

use uet_regmap::admin::{Access, BindRegionCounter, CreateRegion, JobScope};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{CounterId, EndpointId, JobId, MemoryKey, RegionId};

use crate::context::Context;
use crate::device::lock;
use crate::error::{Error, Result};
use crate::mapped::Mapped;
use crate::object::Object;
use crate::post;

/// Who reaches a region, and how; see [`CreateRegion`].
#[derive(Clone, Copy, Debug, Default)]
pub struct RegionSpec {
    pub key: MemoryKey,
    pub base: u64,
    pub endpoint: EndpointId,
    pub scope: JobScope,
    pub job: JobId,
    pub access: Access,
    pub counter: CounterId,
    pub counted: Access,
}

pub struct Region {
    object: Object<RegionId>,
    /// Only if the bus needs buffers unmapped. The box keeps a million other regions small.
    mapped: Option<Box<Mutex<Vec<Mapped>>>>,
}

impl Region {
    /// Opens `segments`, laid end to end, to peers.
    ///
    /// # Safety
    /// Peers read and write that memory, as `spec.access` allows, until the region is closed.
    pub unsafe fn create(
        context: &Arc<Context>,
        spec: &RegionSpec,
        segments: &[Segment],
    ) -> Result<Self> {
        let RegionSpec {
            key,
            base,
            endpoint,
            scope,
            job,
            access,
            counter,
            counted,
        } = *spec;
        let mut command = CreateRegion {
            key,
            base,
            endpoint,
            job,
            counter,
            access,
            counted,
            scope,
            segment_count: post::count(segments)?,
            segments: Default::default(),
        };
        command.segments[..segments.len()].copy_from_slice(segments);
        let writes = access.contains(Access::REMOTE_WRITE);
        (segments.iter())
            .try_for_each(|memory| context.bus().check_region(memory, writes))
            .map_err(Error::bus("open memory to peers"))?;
        let mut mapped = Vec::new();
        if context.bus().needs_unmap() {
            for segment in &mut command.segments[..segments.len()] {
                let buffer = Mapped::new(context.device(), *segment, writes)?;
                *segment = buffer.segment;
                mapped.push(buffer);
            }
        }
        let (object, _) = Object::create(context, &command, (), RegionId)?;
        Ok(Self {
            object,
            mapped: (!mapped.is_empty()).then(|| Box::new(Mutex::new(mapped))),
        })
    }

    pub fn id(&self) -> RegionId {
        self.object.id
    }

    /// Makes `counter` count the accesses in `counted`.
    pub fn bind_counter(&self, counter: CounterId, counted: Access) -> Result<()> {
        self.object
            .call(&BindRegionCounter {
                region: self.id(),
                counter,
                counted,
                reserved: [0; 3],
            })
            .map(drop)
    }

    /// Revokes the region: once this succeeds, no peer touches its memory.
    pub fn close(&self) -> Result<()> {
        self.object.close()?;
        self.mapped.iter().for_each(|mapped| lock(mapped).clear());
        Ok(())
    }
}
