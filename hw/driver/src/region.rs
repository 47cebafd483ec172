//! Memory that peers can reach.

use std::sync::Arc;

use uet_regmap::admin::{Access, BindRegionCounter, CreateRegion, JobScope};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{CounterId, EndpointId, JobId, MemoryKey, RegionId};

use crate::context::{Context, JobHold};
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
    pub is_single_use: bool,
}

pub struct Region {
    object: Object<RegionId>,
    /// Only if the bus needs buffers unmapped. The box keeps a million other regions small.
    pinned: Option<Box<Pinned>>,
}

/// A region's pages, and what it takes to make the region again on others.
struct Pinned {
    /// With the process's addresses.
    command: CreateRegion,
    _pages: Vec<Mapped>,
}

impl Pinned {
    /// Pins the pages that are at the region's addresses now, and returns the command for them.
    fn new(context: &Context, command: CreateRegion) -> Result<(Self, CreateRegion)> {
        let (mut for_device, mut pages) = (command, Vec::new());
        let writes = command.access.contains(Access::REMOTE_WRITE);
        for segment in &mut for_device.segments[..command.segment_count.into()] {
            let buffer = Mapped::new(context.device(), *segment, writes)?;
            *segment = buffer.segment;
            pages.push(buffer);
        }
        Ok((
            Self {
                command,
                _pages: pages,
            },
            for_device,
        ))
    }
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
            is_single_use,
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
            single_use: is_single_use.into(),
            ..Default::default()
        };
        command.segments[..segments.len()].copy_from_slice(segments);
        let writes = access.contains(Access::REMOTE_WRITE);
        (segments.iter())
            .try_for_each(|memory| context.bus().check_region(memory, writes))
            .map_err(Error::bus("open memory to peers"))?;
        let mut pinned = None;
        if context.bus().needs_unmap() {
            let pages;
            (pages, command) = Pinned::new(context, command)?;
            pinned = Some(Box::new(pages));
        }
        let (object, _) = Object::create(context, &command, (), RegionId)?;
        Ok(Self { object, pinned })
    }

    /// Moves a region that holds pages to those that are at its addresses now. Peers are refused
    /// meanwhile. If the new pages cannot be pinned, it keeps the old ones.
    pub fn refresh(&mut self) -> Result<()> {
        let Some(pinned) = &mut self.pinned else {
            return Ok(());
        };
        if pinned.command.single_use != 0 {
            return Err(Error::Invalid(
                "a single-use region cannot be refreshed, since it could then be used again",
            ));
        }
        let context = Arc::clone(&self.object.context);
        let (fresh, command) = Pinned::new(&context, pinned.command)?;
        // The old region may be all that holds its job.
        let _hold = (command.scope == JobScope::ONE)
            .then(|| JobHold::take(&context, command.job))
            .transpose()?;
        self.object.close()?;
        **pinned = fresh;
        self.object = Object::create(&context, &command, (), RegionId)?.0;
        Ok(())
    }

    pub fn id(&self) -> RegionId {
        self.object.id
    }

    /// Makes `counter` count the accesses in `counted`.
    pub fn bind_counter(&mut self, counter: CounterId, counted: Access) -> Result<()> {
        self.object.call(&BindRegionCounter {
            region: self.id(),
            counter,
            counted,
            reserved: [0; 3],
        })?;
        if let Some(pinned) = &mut self.pinned {
            (pinned.command.counter, pinned.command.counted) = (counter, counted);
        }
        Ok(())
    }

    /// Revokes the region: once this succeeds, no peer touches its memory.
    pub fn close(&mut self) -> Result<()> {
        self.object.close()?;
        self.pinned = None;
        Ok(())
    }
}
