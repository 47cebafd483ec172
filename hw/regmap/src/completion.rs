//! What the device writes into completion rings.

use crate::address::EndpointAddress;
use crate::ids::{EndpointId, JobId};
use crate::status::Status;

codes! {
    /// What a completion reports.
    pub struct CompletionKind(u8) {
        /// A message was sent.
        SEND = 1,
        /// An RMA write ended.
        WRITE = 2,
        /// An RMA read ended.
        READ = 3,
        /// A non-fetching atomic ended.
        ATOMIC = 4,
        /// A fetching atomic ended.
        FETCH_ATOMIC = 5,
        /// A message was received, or a receive failed.
        RECEIVE = 6,
        /// A peek ended, or a claimed message was dropped. `length` is the whole message's.
        PEEK = 7,
        /// A peer's write with remote data landed. The cookie is 0.
        REMOTE_WRITE = 8,
        /// A peer's atomic with remote data landed. The cookie is 0.
        REMOTE_ATOMIC = 9,
        /// A multi-receive buffer was released, and no message's completion could say so.
        RELEASE = 10,
    }
}

flags! {
    /// Details of a completion.
    pub struct CompletionFlags(u16) {
        /// The message or receive is tagged.
        TAGGED = 1 << 0,
        /// `data` is valid.
        REMOTE_DATA = 1 << 1,
        /// The buffer is a multi-receive buffer.
        MULTI = 1 << 2,
        /// This is the last completion of a multi-receive buffer.
        RELEASED = 1 << 3,
        /// `source` and `job` are valid.
        SOURCE = 1 << 4,
        /// `source` uses absolute addressing.
        ABSOLUTE_SOURCE = 1 << 5,
        /// `source` has the HPC profile, and takes small headers. From ABI 1.1.
        HPC_SOURCE = 1 << 6,
        /// A tagged atomic has ended the receive. `length` reaches to its last element. From ABI 1.1.
        ATOMIC = 1 << 7,
        /// A transmit operation failed, and `source` and `job` name its target. From ABI 1.1.
        TARGET = 1 << 8,
        /// `silence_ms` counts from the peer's last packet. From ABI 1.1.
        HEARD = 1 << 9,
        /// `silence_ms` counts from the opening of a PDC that the peer never answered. From ABI 1.1.
        UNANSWERED = 1 << 10,
    }
}

layout! {
    /// The end of an operation. The device writes `phase` last.
    pub struct Completion[128] {
        pub cookie: u64,
        pub tag: u64,
        /// Remote completion data.
        pub data: u64,
        /// The device address where a received message starts.
        pub address: u64,
        /// Bytes transferred.
        pub length: u32,
        /// Bytes that did not fit the receive buffer.
        pub overflow: u32,
        /// Who sent the message.
        pub source: EndpointAddress,
        /// The sender's job.
        pub job: JobId,
        pub endpoint: EndpointId,
        pub status: Status,
        pub flags: CompletionFlags,
        pub kind: CompletionKind,
        /// With REFUSED, the target's UET return code.
        pub return_code: u8,
        pub reserved: [u16; 21],
        /// With HEARD or UNANSWERED, how long the peer had been silent when it was given up.
        pub silence_ms: u32,
        /// 1 on the first pass over the ring, 0 on the second, and so on.
        pub phase: u32,
    }
}

/// The phase of the completion with running index `index` in a ring of `entries`.
pub const fn phase(index: u32, entries: u32) -> u32 {
    (index & entries == 0) as u32
}
