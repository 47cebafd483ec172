//! How commands and operations end. Each description reads as the cause in an error message.

codes! {
    /// The result of an admin command or an operation, or the reason why a context stopped.
    pub struct Status(u16) {
        /// success
        OK = 0,
        /// the device does not know this command or opcode
        BAD_OPCODE = 1,
        /// a handle names no object of this context
        BAD_HANDLE = 2,
        /// a field of the command or descriptor is out of range
        BAD_FIELD = 3,
        /// the device cannot reach a ring or table at that address
        BAD_RING = 4,
        /// a doorbell holds an index outside its ring
        BAD_DOORBELL = 5,
        /// the object is in the wrong state for this command
        BAD_STATE = 6,
        /// other objects still use this one
        BUSY = 7,
        /// a limit of the device or of this client has been reached
        LIMIT = 8,
        /// the device does not offer this feature
        UNSUPPORTED = 9,
        /// the job ID has not been granted to this process, or has been taken back
        JOB_DENIED = 10,
        /// another region already has this key
        KEY_IN_USE = 11,
        /// the key has reserved bits set, or bits that forbid this use
        KEY_REJECTED = 12,
        /// the port, or the PIDonFEP and index, are in use
        ADDRESS_IN_USE = 13,
        /// the device cannot use that local address
        ADDRESS_UNAVAILABLE = 14,
        /// the device has stopped or gone away
        DEVICE_FAILED = 15,
        /// the token is not one of this NIC's, or has been revoked, or its owner has gone
        BAD_TOKEN = 16,
        /// the token does not give these rights
        TOKEN_RIGHTS = 17,
        /// the context has no doorbell left
        NO_DOORBELL = 18,
        /// the device protects its packets with TSS, and has no key for this job
        NO_KEY = 19,
        /// the device is short of memory
        NO_MEMORY = 30,
        /// every port that the device may choose is in use; FI_UET_PORTS may be too narrow
        NO_FREE_PORT = 31,
        /// the operation was cancelled
        CANCELLED = 32,
        /// the message is longer than the receive buffer
        TRUNCATED = 33,
        /// no matching message has arrived
        NO_MESSAGE = 34,
        /// the target refused the request
        REFUSED = 35,
        /// the peer was silent for the whole timeout
        TIMED_OUT = 36,
        /// the peer's host reports that its port is closed
        PORT_CLOSED = 37,
        /// there is no route to the peer
        UNREACHABLE = 38,
        /// the peer closed or restarted, and may or may not have run the operation
        PEER_RESET = 39,
        /// the packet is larger than the path MTU
        PATH_MTU = 40,
        /// a local buffer is unmapped or protected, or its token has ended
        LOCAL_FAULT = 41,
        /// the sender gave the message up
        SENDER_ABORTED = 42,
        /// the address vector has no such entry
        BAD_PEER = 43,
        /// the peer has another protection setting: only one end puts a CRC on its packets
        PROTECTION_MISMATCH = 44,
        /// the peer has another congestion control setting
        CONGESTION_MISMATCH = 45,
    }
}

impl Status {
    /// The cause, as a clause.
    pub fn meaning(self) -> &'static str {
        self.describe()
            .map_or("unknown device status", |known| known.doc.trim_ascii())
    }
}

codes! {
    /// UET return codes that come with REFUSED.
    pub struct Refusal(u8) {
        /// the target's resource index has another generation
        BAD_GENERATION = 0x02,
        /// the target's resource index is disabled
        DISABLED = 0x03,
        /// the target's resource index is disabled until its next generation
        DISABLED_GEN = 0x04,
        /// the target no longer holds the message
        NO_MATCH = 0x05,
        /// the target does not support the operation
        UNSUPPORTED_OP = 0x06,
        /// the target does not support the size
        UNSUPPORTED_SIZE = 0x07,
        /// the target's memory is unmapped or protected, or its token has ended
        AT_INVALID = 0x08,
        /// the target's memory is mapped without that right
        AT_PERM = 0x09,
        /// the target's address translation service failed
        AT_ATS_ERROR = 0x0A,
        /// the target has no translation for the address
        AT_NO_TRANS = 0x0B,
        /// the address lies outside what the target can translate
        AT_OUT_OF_RANGE = 0x0C,
        /// the target's memory is poisoned
        HOST_POISONED = 0x0D,
        /// the target's host did not complete the access
        HOST_UNSUCCESS_CMPL = 0x0E,
        /// the target does not support the atomic operation
        AMO_UNSUPPORTED_OP = 0x0F,
        /// the target does not support the atomic datatype
        AMO_UNSUPPORTED_DT = 0x10,
        /// the atomic's length is not a whole number of elements
        AMO_UNSUPPORTED_SIZE = 0x11,
        /// the atomic's target is misaligned
        AMO_UNALIGNED = 0x12,
        /// the atomic met a floating-point NaN
        AMO_FP_NAN = 0x13,
        /// the atomic's floating-point result underflowed
        AMO_FP_UNDERFLOW = 0x14,
        /// the atomic's floating-point result overflowed
        AMO_FP_OVERFLOW = 0x15,
        /// the atomic's floating-point result is inexact
        AMO_FP_INEXACT = 0x16,
        /// the target endpoint does not admit this job
        PERM_VIOLATION = 0x17,
        /// the region or endpoint lacks the access right
        OP_VIOLATION = 0x18,
        /// the target has no endpoint with this index in this job and addressing mode
        BAD_INDEX = 0x19,
        /// the target has no process with this PIDonFEP in this job and addressing mode
        BAD_PID = 0x1A,
        /// the target does not know this job ID
        BAD_JOB_ID = 0x1B,
        /// the key names no region that this job can reach on that endpoint
        BAD_MKEY = 0x1C,
        /// the range lies outside the region
        BAD_ADDR = 0x1D,
        /// the target closed its endpoint during the transfer
        CANCELLED = 0x1E,
        /// the target could not deliver the request
        UNDELIVERABLE = 0x1F,
        /// the target met an uncorrectable error, or its answer made no sense
        UNCOR = 0x20,
        /// the target met an uncorrectable error that may pass
        UNCOR_TRNSNT = 0x21,
        /// the message is longer than the target's receive buffer
        TOO_LONG = 0x22,
        /// the request was marked as in error by its own sender
        INITIATOR_ERROR = 0x23,
        /// the target dropped the request
        DROPPED = 0x24,
    }
}

impl Refusal {
    /// The cause, as a clause.
    pub fn meaning(self) -> &'static str {
        self.describe()
            .map_or("the target refused the request", |known| {
                known.doc.trim_ascii()
            })
    }
}
