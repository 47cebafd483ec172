//! What the driver writes into transmit and receive rings.

use crate::address::AvRef;
use crate::atomic::{AtomicOp, Datatype};
use crate::ids::{CounterId, JobId};
use crate::ring;

/// The most segments in one descriptor or region.
pub const MAX_SEGMENTS: usize = 4;
/// The longest inline payload.
pub const MAX_INLINE: usize = 16384;

codes! {
    /// Whose memory a segment lies in.
    pub struct MemoryType(u32) {
        /// The host's.
        HOST = 0,
        /// An accelerator's, which the CPU may be unable to touch.
        ACCELERATOR = 1,
        /// Another context's: `instance` is the handle of an import, and `address` an offset in it.
        IMPORTED = 2,
    }
}

layout! {
    /// A run of memory.
    pub struct Segment[24] {
        /// Device address.
        pub address: u64,
        pub length: u64,
        pub memory: MemoryType,
        /// Which memory of that type; the bus gives it meaning. Zero for host memory.
        pub instance: u32,
    }
}

layout! {
    /// Holds an operation back until a counter reaches a threshold.
    pub struct Trigger[16] {
        /// The operation starts once the counter's successes and errors add up to this.
        /// Operations start in threshold order, and in posting order within one threshold.
        pub threshold: u64,
        /// The counter to watch, or 0 to start at once.
        pub counter: CounterId,
        /// If not 0, counts this operation in place of the endpoint's counter.
        pub completion_counter: CounterId,
    }
}

codes! {
    /// What a transmit descriptor asks for.
    pub struct TxOpcode(u8) {
        /// A message; on a datagram endpoint, one datagram.
        SEND = 1,
        /// A tagged message.
        TAGGED_SEND = 2,
        /// An RMA write.
        WRITE = 3,
        /// An RMA read into the segments.
        READ = 4,
        /// An atomic on an array of elements, no longer than an inline payload can be.
        ATOMIC = 5,
        /// An atomic on one element that returns the old value. The body is inline: the operand
        /// (for READ too, which ignores it), then the compare value if the operation takes one.
        FETCH_ATOMIC = 6,
    }
}

flags! {
    /// Options of a transmit descriptor.
    pub struct TxFlags(u16) {
        /// Write a completion on success too. A failure always writes one.
        COMPLETION = 1 << 0,
        /// The body is the payload itself, not a list of segments.
        INLINE = 1 << 1,
        /// Deliver `data` in the target's completion.
        REMOTE_DATA = 1 << 2,
        /// Start this and later operations to the peer only when the earlier ones have ended.
        FENCE = 1 << 3,
        /// End a send only once a receive has matched it.
        MATCH_COMPLETE = 1 << 4,
        /// Report success once the device holds the inline payload, which makes a later failure
        /// a completion with cookie 0. Without it, success means that the target has the data.
        INJECT_COMPLETE = 1 << 5,
        /// Leave the endpoint's counter alone.
        UNCOUNTED = 1 << 6,
        /// An atomic works on the receive that its tag matches, and `remote_address` is an offset
        /// in that. It needs the HPC capability.
        TAGGED = 1 << 7,
    }
}

layout! {
    /// One transmit operation. Its body follows at once.
    pub struct TxDescriptor[128] {
        pub opcode: TxOpcode,
        /// Segments in the body; 0 with an inline payload.
        pub segments: u8,
        pub flags: TxFlags,
        /// Bytes to transfer: the inline payload's length, or the sum of the segments' lengths.
        pub length: u32,
        /// Returned in the completion.
        pub cookie: u64,
        pub peer: AvRef,
        /// The tag, or the memory key.
        pub match_bits: u64,
        /// The address in the remote region.
        pub remote_address: u64,
        /// Remote completion data.
        pub data: u64,
        pub trigger: Trigger,
        /// Where a fetching atomic puts the old value.
        pub result: Segment,
        pub atomic_op: AtomicOp,
        pub datatype: Datatype,
        pub reserved: [u16; 15],
        /// With a trigger: a name for DROP_TRIGGERED, chosen by the driver. From ABI 1.1.
        pub name: u64,
    }
}

impl TxDescriptor {
    /// The bytes of body that follow.
    pub const fn body_size(&self) -> usize {
        if self.flags.contains(TxFlags::INLINE) {
            self.length as usize
        } else {
            self.segments as usize * size_of::<Segment>()
        }
    }

    /// The ring units that the descriptor and its body take.
    pub const fn units(&self) -> u32 {
        ring::units(size_of::<Self>() + self.body_size())
    }
}

codes! {
    /// What a receive descriptor asks for.
    pub struct RxOpcode(u8) {
        /// Post a buffer.
        RECEIVE = 1,
        /// Report the first unexpected message that matches, or NO_MESSAGE.
        PEEK = 2,
        /// Receive the message that a claiming peek reserved under `claim`.
        CLAIM = 3,
        /// End one unmatched receive or untriggered operation that has this cookie, with CANCELLED.
        /// The command itself has no completion.
        CANCEL = 4,
    }
}

flags! {
    /// Options of a receive descriptor.
    pub struct RxFlags(u16) {
        /// Write a completion on success too.
        COMPLETION = 1 << 0,
        /// Match tagged messages, not untagged ones.
        TAGGED = 1 << 1,
        /// Match only messages from `peer`.
        DIRECTED = 1 << 2,
        /// Pack many messages into the one segment, until less than the endpoint's minimum is left.
        MULTI = 1 << 3,
        /// With PEEK: reserve the message under `claim`.
        RESERVE = 1 << 4,
        /// With PEEK or CLAIM: drop the message.
        DISCARD = 1 << 5,
        /// Leave the endpoint's counter alone.
        UNCOUNTED = 1 << 6,
    }
}

layout! {
    /// One receive-side command. Its segments follow at once.
    pub struct RxDescriptor[64] {
        pub opcode: RxOpcode,
        pub segments: u8,
        pub flags: RxFlags,
        /// Match only messages of this job. With all ones: the job of `peer`'s entry, else any.
        pub job: JobId,
        /// Returned in the completion.
        pub cookie: u64,
        pub peer: AvRef,
        pub tag: u64,
        /// Tag bits that need not match.
        pub ignore: u64,
        /// The name of a reserved message, chosen by the driver. From ABI 1.1, a RECEIVE with a
        /// trigger has its own name here, for DROP_TRIGGERED.
        pub claim: u64,
        pub trigger: Trigger,
    }
}

impl RxDescriptor {
    /// The bytes of body that follow.
    pub const fn body_size(&self) -> usize {
        self.segments as usize * size_of::<Segment>()
    }

    /// The ring units that the descriptor and its body take.
    pub const fn units(&self) -> u32 {
        ring::units(size_of::<Self>() + self.body_size())
    }
}
