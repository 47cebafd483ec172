//! Whether a peer has the HPC profile, which an operation needs for rendezvous or a tagged atomic.
//!
//! Its address may say so. A socket address cannot, so such a peer is asked.

use uet_regmap::address::AvFlags;
use uet_regmap::status::Status;
use uet_wire::ses::{RENDEZVOUS_QUERY, Tokens};

use super::flow::{Lane, Support};
use super::op::{Op, Purpose};
use super::{Initiator, OpKey};

impl Initiator {
    /// Finds that out about the target of a new operation. The flow starts nothing until any
    /// question has been answered.
    pub(super) fn learn_profile(&mut self, key: OpKey) {
        let op = &self.ops[key];
        let flow = &mut self.flows[op.flow];
        if flow.hpc != Support::Asked && op.peer.contains(AvFlags::HPC) {
            flow.hpc = Support::Yes;
        } else if flow.hpc == Support::Unknown && op.status == Status::OK {
            flow.hpc = Support::Asked;
            flow.reads += 1;
            let tokens = Tokens {
                initiator: 0,
                target: RENDEZVOUS_QUERY,
            };
            self.send_no_op(Purpose::Query, key, tokens);
        }
    }

    pub(super) fn on_query_end(&mut self, query: &Op) {
        let flow = &mut self.flows[query.flow];
        flow.reads -= 1;
        flow.hpc = match (query.status, query.report.length) {
            (Status::OK, RENDEZVOUS_QUERY) => Support::Yes,
            (Status::OK | Status::REFUSED, _) => Support::No,
            _ => Support::Unknown,
        };
        // One that went to an older release would never be answered.
        if flow.hpc == Support::Unknown {
            for &key in &flow.held {
                if self.ops[key].lane() == Lane::TaggedAtomics {
                    self.ops[key].fail(query.status);
                }
            }
        }
    }
}
