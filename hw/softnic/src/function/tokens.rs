//! Memory by token. An import names its token and nothing more, and every copy looks the token up
//! afresh, so ending a token ends every access through it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use uet_regmap::admin::{
    Access, AdminOpcode as Op, AdminSlot, CreateRegion, ExportMemory, ImportMemory, ReleaseMemory,
    Reply, RevokeMemory, TokenRights as Rights,
};
use uet_regmap::descriptor::{MemoryType, Segment};
use uet_regmap::status::Status;
use uet_ses::{ContextKey, Fault, Scatter};

use super::admin::body;
use crate::FunctionConfig;

type Token = [u64; 2];

struct Export {
    owner: ContextKey,
    memory: Scatter<1>,
    rights: Rights,
}

#[derive(Clone, Copy)]
enum Handle {
    Export(Token),
    Import(Token, Rights),
}

/// One context's exports and imports.
#[derive(Default)]
struct Handles {
    by_number: HashMap<u32, Handle>,
    /// Numbers go round, so that an operation that outlives an import finds no other in its place.
    last: u32,
}

impl Handles {
    fn add(&mut self, handle: Handle, limit: u32) -> Result<u32, Status> {
        if self.by_number.len() >= limit as usize {
            return Err(Status::LIMIT);
        }
        loop {
            self.last = self.last.checked_add(1).unwrap_or(1);
            if let Entry::Vacant(entry) = self.by_number.entry(self.last) {
                entry.insert(handle);
                return Ok(self.last);
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Tokens {
    exports: HashMap<Token, Export>,
    handles: HashMap<ContextKey, Handles>,
}

fn reply(handle: u32, data: [u64; 2]) -> Reply {
    Reply {
        handle,
        data,
        ..Reply::default()
    }
}

impl Export {
    fn covers(&self, at: &Segment) -> bool {
        (at.address.checked_add(at.length)).is_some_and(|end| end <= self.memory.length())
    }
}

impl Tokens {
    pub fn execute(
        &mut self,
        context: ContextKey,
        config: &FunctionConfig,
        slot: &AdminSlot,
    ) -> Result<Reply, Status> {
        let limit = config.limits.regions;
        match slot.opcode {
            _ if !config.memory_tokens => Err(Status::UNSUPPORTED),
            Op::EXPORT_MEMORY => self.export(context, limit, &body(slot)),
            Op::IMPORT_MEMORY => self.import(context, limit, &body(slot)),
            Op::REVOKE_MEMORY => self.close(context, body::<RevokeMemory>(slot).exported.0, true),
            _ => self.close(context, body::<ReleaseMemory>(slot).import.0, false),
        }
    }

    fn export(
        &mut self,
        owner: ContextKey,
        limit: u32,
        command: &ExportMemory,
    ) -> Result<Reply, Status> {
        // An import cannot be passed on: its owner could not tell who has the memory.
        let segments = (command.segments.get(..command.segment_count.into()))
            .filter(|segments| segments.iter().all(|at| at.memory == MemoryType::HOST));
        let export = Export {
            owner,
            memory: Scatter::new(segments.ok_or(Status::BAD_FIELD)?)?,
            rights: command.rights,
        };
        let token = uet_sys::random_secret().or(Err(Status::UNSUPPORTED))?;
        let number = (self.handles.entry(owner).or_default()).add(Handle::Export(token), limit)?;
        self.exports.insert(token, export);
        Ok(reply(number, token))
    }

    fn import(
        &mut self,
        context: ContextKey,
        limit: u32,
        command: &ImportMemory,
    ) -> Result<Reply, Status> {
        let export = self.exports.get(&command.token).ok_or(Status::BAD_TOKEN)?;
        if !export.rights.contains(command.rights) {
            return Err(Status::TOKEN_RIGHTS);
        }
        let handle = Handle::Import(command.token, command.rights);
        let number = (self.handles.entry(context).or_default()).add(handle, limit)?;
        Ok(reply(number, [export.memory.length(), 0]))
    }

    fn close(&mut self, context: ContextKey, number: u32, exported: bool) -> Result<Reply, Status> {
        let handles = self.handles.get_mut(&context).ok_or(Status::BAD_HANDLE)?;
        match (handles.by_number.get(&number), exported) {
            (Some(Handle::Export(token)), true) => _ = self.exports.remove(token),
            (Some(Handle::Import(..)), false) => {}
            _ => return Err(Status::BAD_HANDLE),
        }
        handles.by_number.remove(&number);
        Ok(Reply::default())
    }

    /// Ends the tokens and imports of a context that has gone.
    pub fn forget(&mut self, context: ContextKey) {
        let handles = self.handles.remove(&context).unwrap_or_default();
        for handle in handles.by_number.values() {
            if let Handle::Export(token) = handle {
                self.exports.remove(token);
            }
        }
    }

    fn imported(&self, context: ContextKey, number: u32) -> Option<(&Export, Rights)> {
        match self.handles.get(&context)?.by_number.get(&number)? {
            Handle::Import(token, rights) => Some((self.exports.get(token)?, *rights)),
            Handle::Export(_) => None,
        }
    }

    /// Checks that a new region opens no more of its imports to peers than their tokens allow.
    pub fn check_region(&self, context: ContextKey, region: &CreateRegion) -> Result<(), Status> {
        let mut needed = Rights::empty();
        needed.set(
            Rights::REMOTE_READ,
            region.access.contains(Access::REMOTE_READ),
        );
        needed.set(
            Rights::REMOTE_WRITE,
            region.access.contains(Access::REMOTE_WRITE),
        );
        let segments = region.segments.iter().take(region.segment_count.into());
        let mut imported = segments.filter(|at| at.memory == MemoryType::IMPORTED);
        imported.try_for_each(|at| match self.imported(context, at.instance) {
            None => Err(Status::BAD_TOKEN),
            Some((_, rights)) if !rights.contains(needed) => Err(Status::TOKEN_RIGHTS),
            Some((export, _)) if !export.covers(at) => Err(Status::BAD_FIELD),
            Some(_) => Ok(()),
        })
    }

    /// The owner of an imported segment, and its parts there, each with its position in `at`.
    pub fn resolve(
        &self,
        context: ContextKey,
        at: &Segment,
        writes: bool,
    ) -> Result<(ContextKey, impl Iterator<Item = (Segment, usize)>), Fault> {
        // A remote right gives as much as the local one, since an importer can be its own peer.
        let needed = match writes {
            true => Rights::DESTINATION | Rights::REMOTE_WRITE,
            false => Rights::SOURCE | Rights::REMOTE_READ,
        };
        let (export, _) = (self.imported(context, at.instance))
            .filter(|(export, rights)| rights.intersects(needed) && export.covers(at))
            .ok_or(Fault)?;
        Ok((
            export.owner,
            export.memory.pieces(at.address, at.length as usize),
        ))
    }
}
