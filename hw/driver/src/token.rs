//! Memory that one context lends to another of the same device, by token.

use std::sync::Arc;

use uet_regmap::admin::{ExportMemory, ImportMemory, TokenRights};
use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{ExportId, ImportId};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::object::Object;
use crate::post;

/// A random number of the device's.
pub type Token = [u64; 2];

pub struct Export {
    object: Object<ExportId>,
    token: Token,
}

impl Export {
    /// Makes a token for `segments`, laid end to end.
    ///
    /// # Safety
    /// Whoever has the token reads and writes that memory, as `rights` allow, until it is closed.
    pub unsafe fn create(
        context: &Arc<Context>,
        rights: TokenRights,
        segments: &[Segment],
    ) -> Result<Self> {
        let mut command = ExportMemory {
            rights,
            segment_count: post::count(segments)?,
            ..ExportMemory::default()
        };
        command.segments[..segments.len()].copy_from_slice(segments);
        let writes = rights.intersects(TokenRights::DESTINATION | TokenRights::REMOTE_WRITE);
        (segments.iter())
            .try_for_each(|memory| context.bus().check_region(memory, writes))
            .map_err(Error::bus("export memory"))?;
        let (object, reply) = Object::create(context, &command, (), ExportId)?;
        let token = reply.data;
        Ok(Self { object, token })
    }

    pub fn token(&self) -> Token {
        self.token
    }

    /// Revokes the token: once this succeeds, no importer touches the memory.
    pub fn close(&self) -> Result<()> {
        self.object.close()
    }
}

pub struct Import {
    object: Object<ImportId>,
    length: u64,
}

impl Import {
    pub fn create(context: &Arc<Context>, token: Token, rights: TokenRights) -> Result<Self> {
        let command = ImportMemory {
            token,
            rights,
            reserved: [0; _],
        };
        let (object, reply) = Object::create(context, &command, (), ImportId)?;
        let [length, _] = reply.data;
        Ok(Self { object, length })
    }

    /// The `instance` of its segments.
    pub fn id(&self) -> ImportId {
        self.object.id
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn close(&self) -> Result<()> {
        self.object.close()
    }
}
