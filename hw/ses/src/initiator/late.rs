//! Reads and fetches whose data has come, and which wait for [late copies](crate::late).

use uet_pds::PdcHandle;
use uet_regmap::descriptor::MemoryType;
use uet_regmap::status::Status;
use uet_wire::ses::Opcode;

use super::op::{LocalData, Op, Purpose, Stage};
use super::{Initiator, OpKey};
use crate::objects::Objects;

impl Op {
    fn writes_accelerator(&self) -> bool {
        match (self.opcode(), &self.payload) {
            _ if self.stage == Stage::Held => false,
            (Opcode::READ, LocalData::Memory(memory)) => !memory.is_host(),
            (opcode, _) if opcode.fetches() => self.result.memory != MemoryType::HOST,
            _ => false,
        }
    }
}

impl Initiator {
    pub fn pdc_of(&self, key: OpKey) -> Option<PdcHandle> {
        let op = self.ops.get(key)?;
        self.flows[op.flow].pdc(op.lane())
    }

    /// Keeps the end of an operation for later, if its bytes may be among the late ones.
    #[cold]
    pub(super) fn hold_op(&mut self, key: OpKey) -> bool {
        let op = &self.ops[key];
        let is_reported =
            matches!(op.purpose, Purpose::Application(_)) && !op.report.endpoint.is_none();
        let waits = is_reported && op.status == Status::OK && op.writes_accelerator();
        self.landing.extend(waits.then_some(key));
        waits
    }

    pub fn on_copies_landed(&mut self, objects: &mut Objects, has_lost_write: bool) {
        if has_lost_write {
            for key in self.ops.select(Op::writes_accelerator) {
                self.on_memory_fault(key);
            }
        }
        for key in std::mem::take(&mut self.landing) {
            self.finish(objects, key);
        }
    }
}
