//! What a send says about itself.

use uet_regmap::completion::{Completion, CompletionFlags};
use uet_regmap::ids::EndpointId;
use uet_regmap::status::Status;

use super::Request;
use super::matching::Envelope;

#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageInfo {
    pub envelope: Envelope,
    pub length: u32,
    /// TAGGED, ATOMIC, and what is known of the sender.
    pub flags: CompletionFlags,
    /// Only the first packet has it.
    pub data: Option<u64>,
}

impl MessageInfo {
    #[inline(always)]
    pub fn of(request: &Request<'_>) -> Self {
        let (mut tag, mut flags) = (0, request.source_flags());
        if request.opcode().is_tagged() {
            tag = request.header.match_bits;
            flags |= CompletionFlags::TAGGED;
        }
        Self {
            envelope: Envelope {
                tag,
                source: request.source(),
                job: request.job(),
            },
            length: request.length,
            flags,
            data: request.header.data(),
        }
    }

    #[inline]
    pub fn is_tagged(&self) -> bool {
        self.flags.contains(CompletionFlags::TAGGED)
    }

    #[inline]
    pub fn completion(&self, endpoint: EndpointId, status: Status) -> Completion {
        let mut flags = self.flags;
        flags.set(CompletionFlags::REMOTE_DATA, self.data.is_some());
        Completion {
            tag: self.envelope.tag,
            data: self.data.unwrap_or(0),
            length: self.length,
            source: self.envelope.source,
            job: self.envelope.job,
            endpoint,
            status,
            flags,
            ..Completion::default()
        }
    }
}
