//! The admin queue: one page of [`AdminSlot`]s, each a command that the device answers in place.
//!
//! A command takes effect after the descriptors whose doorbells rang before it, as far as the
//! device has room to fetch them.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::address::EndpointAddress;
use crate::descriptor::{MAX_SEGMENTS, Segment, Trigger};
use crate::ids::{
    AvId, ContextId, CounterId, CqId, Doorbell, EndpointId, ExportId, ImportId, JobId, MemoryKey,
    RegionId, Vector,
};
use crate::ring::RingSpec;
use crate::status::Status;

/// Slots in the admin queue.
pub const ADMIN_SLOTS: u32 = (crate::PAGE_SIZE / size_of::<AdminSlot>()) as u32;
/// The doorbells that EXTEND_DOORBELLS adds to a context.
pub const HOST_DOORBELLS: usize = 31 * Doorbell::PER_PAGE;

layout! {
    /// One command and its answer.
    pub struct AdminSlot[256] {
        pub opcode: AdminOpcode,
        /// Written by the device.
        pub status: Status,
        /// The context that the command is for; 0 for CREATE_CONTEXT, the self-tests and keys.
        pub context: ContextId,
        /// The command's structure, padded with zeros.
        pub command: [u64; 25],
        /// Written by the device.
        pub reply: Reply,
    }
}

layout! {
    /// What a successful command returns. Fields that do not apply are 0.
    pub struct Reply[48] {
        /// The new object.
        pub handle: u32,
        /// For an endpoint: transmit, receive. For a completion queue: entries read, arm.
        /// For a counter: unused, arm. Each starts at 0.
        pub doorbells: [Doorbell; 2],
        /// A new endpoint's address. That of a context has no port.
        pub address: EndpointAddress,
        /// For an export: its token. For an import: its length in bytes, then 0.
        pub data: [u64; 2],
    }
}

/// The body of an admin command.
pub trait Command: FromBytes + IntoBytes + Immutable {
    const OPCODE: AdminOpcode;
}

macro_rules! commands {
    ($($(#[doc = $doc:literal])+ $opcode:ident = $value:literal, $name:ident[$size:literal] $fields:tt)+) => {
        codes! {
            /// What an admin command asks for.
            pub struct AdminOpcode(u16) { $($(#[doc = $doc])+ $opcode = $value,)+ }
        }
        $(layout! { $(#[doc = $doc])+ pub struct $name[$size] $fields }

        impl Command for $name {
            const OPCODE: AdminOpcode = AdminOpcode::$opcode;
        })+

        /// The body of every command.
        pub const COMMAND_LAYOUTS: &[&crate::schema::Layout] = &[$(&$name::LAYOUT),+];
    };
}

codes! {
    /// The service that an endpoint gives.
    pub struct EndpointKind(u8) {
        /// Reliable messages, RMA and atomics.
        RELIABLE = 0,
        /// Unreliable datagrams, over UUD.
        DATAGRAM = 1,
    }
}

codes! {
    /// The part that an endpoint plays. All but WHOLE need the ENDPOINT_ROLES capability.
    pub struct EndpointRole(u8) {
        /// It has an address, transmits and receives.
        WHOLE = 0,
        /// It has a run of resource indices, and the jobs, addressing mode and regions of its
        /// contexts. No request reaches it. It is enabled before them and destroyed after them.
        SCALABLE = 1,
        /// A context that transmits under its parent's first index.
        TRANSMIT = 2,
        /// A context that takes the requests for one of its parent's indices.
        RECEIVE = 3,
        /// Receives that other endpoints' messages match. It has no address and needs no job.
        /// Each message is reported and counted by its own endpoint, and all else goes to this
        /// one's `rx_cq`. It can be enabled again with other bindings.
        SHARED_RECEIVE = 4,
    }
}

codes! {
    /// How an endpoint gets its address.
    pub struct Placement(u8) {
        /// The device's own port, the context's PIDonFEP and any free index.
        ANY = 0,
        /// The device's own port, and the PIDonFEP and index given.
        NAMED = 1,
        /// The port given (any free one for 0), with the PIDonFEP and index given.
        OWN_PORT = 2,
        /// From ABI 1.1, the same on every IP address of the host. The name has the device's own.
        WILDCARD_PORT = 3,
        /// As NAMED, with the index given and any PIDonFEP at which that is free. It needs the
        /// FREE_NAMES capability.
        FREE_NAME = 4,
    }
}

codes! {
    /// The traffic class of an endpoint. The device's operator gives each label its code point.
    pub struct TrafficClass(u8) {
        /// Best effort.
        DEFAULT = 0,
        /// Short messages that should not wait.
        LOW_LATENCY = 1,
        /// Long transfers.
        BULK_DATA = 2,
        /// Traffic that yields to all other.
        SCAVENGER = 3,
        /// Traffic to which all other yields, but for network control.
        DEDICATED_ACCESS = 4,
        /// The management of the fabric.
        NETWORK_CONTROL = 5,
        /// Code point 0. The next 63 values are the other code points, in order.
        CODE_POINT = 64,
    }
}

impl TrafficClass {
    /// `code_point` is below 64.
    pub const fn of(code_point: u8) -> Self {
        Self(Self::CODE_POINT.0 + code_point)
    }

    /// None for a label.
    pub fn code_point(self) -> Option<u8> {
        (self.0.checked_sub(Self::CODE_POINT.0)).filter(|&point| point < 64)
    }
}

flags! {
    /// Options of an endpoint.
    pub struct EndpointFlags(u32) {
        /// Absolute addressing, not relative.
        ABSOLUTE = 1 << 0,
        /// Sends to one peer are matched in the order posted.
        ORDER_SENDS = 1 << 1,
        /// RMA and atomics to one peer take effect in the order posted.
        ORDER_RMA = 1 << 2,
        /// Sends are ordered with RMA and atomics too. Implies the other two.
        ORDER_ALL = 1 << 3,
        /// Under absolute addressing, take messages only from the endpoint's own jobs.
        OWN_JOBS_ONLY = 1 << 4,
        /// ORDER_RMA need not cover reads and writes. A device before ABI 1.1 ignores this.
        UNORDERED_READ_WRITE = 1 << 5,
    }
}

flags! {
    /// What peers may do.
    pub struct Access(u8) {
        /// RMA reads, and atomics that fetch.
        REMOTE_READ = 1 << 0,
        /// RMA writes, and atomics that change memory.
        REMOTE_WRITE = 1 << 1,
    }
}

flags! {
    /// What the holder of a token may do with its memory.
    pub struct TokenRights(u8) {
        /// Send or write from it.
        SOURCE = 1 << 0,
        /// Receive or read into it.
        DESTINATION = 1 << 1,
        /// Open it to peers with REMOTE_READ.
        REMOTE_READ = 1 << 2,
        /// Open it to peers with REMOTE_WRITE.
        REMOTE_WRITE = 1 << 3,
    }
}

codes! {
    /// Which jobs a region admits, of those that reach its endpoint.
    pub struct JobScope(u8) {
        /// All of them.
        ANY = 0,
        /// The one named.
        ONE = 1,
        /// The endpoint's own jobs.
        ENDPOINT = 2,
    }
}

codes! {
    /// A change to a counter.
    pub struct CounterOp(u8) {
        /// Add to the successes.
        ADD = 0,
        /// Set the successes.
        SET = 1,
        /// Add to the errors.
        ADD_ERRORS = 2,
        /// Set the errors.
        SET_ERRORS = 3,
    }
}

layout! {
    /// The counters of an endpoint; 0 where there is none.
    pub struct EndpointCounters[24] {
        pub send: CounterId,
        pub receive: CounterId,
        /// RMA reads and fetching atomics.
        pub read: CounterId,
        /// RMA writes and other atomics.
        pub write: CounterId,
        pub remote_read: CounterId,
        pub remote_write: CounterId,
    }
}

commands! {
    /// Does nothing, after the descriptors posted before it.
    SYNC = 1, Synchronize[4] {
        pub reserved: u32,
    }
    /// Self-test: copies host memory to host memory, 4096 bytes at most.
    TEST_DMA = 2, TestDma[24] {
        pub source: u64,
        pub destination: u64,
        pub length: u64,
    }
    /// Self-test: raises an interrupt.
    TEST_INTERRUPT = 3, TestInterrupt[4] {
        pub vector: Vector,
    }
    /// Makes a context, which holds no job yet.
    CREATE_CONTEXT = 4, CreateContext[4] {
        pub reserved: u32,
    }
    /// Destroys a context and all that it owns.
    DESTROY_CONTEXT = 5, DestroyContext[4] {
        pub reserved: u32,
    }
    /// Lets the context use a job ID, if the function has been granted it and, under TSS, the
    /// device has its key. Holds are counted.
    HOLD_JOB = 6, HoldJob[4] {
        pub job: JobId,
    }
    /// Undoes one HOLD_JOB. Endpoints and regions that have the job keep it.
    RELEASE_JOB = 7, ReleaseJob[4] {
        pub job: JobId,
    }
    /// Makes a completion queue.
    CREATE_CQ = 8, CreateCq[24] {
        pub ring: RingSpec,
        /// The interrupt to raise when armed, or 0.
        pub vector: Vector,
        pub reserved: u32,
    }
    /// Destroys a completion queue that no endpoint uses.
    DESTROY_CQ = 9, DestroyCq[4] {
        pub cq: CqId,
    }
    /// Makes a counter that starts at 0.
    CREATE_COUNTER = 10, CreateCounter[16] {
        /// The device address of its CounterValues, aligned to a page.
        pub address: u64,
        /// The interrupt to raise when armed, or 0.
        pub vector: Vector,
        /// If not 0, a success adds the operation's length in bytes, not 1.
        pub counts_bytes: u32,
    }
    /// Destroys a counter that no endpoint or region uses. Operations that wait on it end as CANCELLED.
    DESTROY_COUNTER = 11, DestroyCounter[4] {
        pub counter: CounterId,
    }
    /// Changes a counter, at once or on a trigger.
    UPDATE_COUNTER = 12, UpdateCounter[40] {
        pub counter: CounterId,
        pub op: CounterOp,
        pub reserved: [u8; 3],
        pub value: u64,
        pub trigger: Trigger,
        /// Names a triggered change for DROP_TRIGGERED.
        pub cookie: u64,
    }
    /// Drops operations that wait for a trigger, with no completion. NO_MESSAGE if the cookie
    /// names none.
    DROP_TRIGGERED = 13, DropTriggered[24] {
        /// The counter that they watch, or 0 for every counter.
        pub counter: CounterId,
        /// If not 0, drop them whatever their cookie.
        pub all: u32,
        pub cookie: u64,
        /// If not 0, of the transfers with that cookie only those with this name. From ABI 1.1.
        pub name: u64,
    }
    /// Makes an address vector with no blocks.
    CREATE_AV = 14, CreateAv[4] {
        pub reserved: u32,
    }
    /// Adds the next block to an address vector.
    EXTEND_AV = 15, ExtendAv[16] {
        pub av: AvId,
        pub reserved: u32,
        /// The block's device address, aligned to a page.
        pub address: u64,
    }
    /// Destroys an address vector that no endpoint uses.
    DESTROY_AV = 16, DestroyAv[4] {
        pub av: AvId,
    }
    /// Makes an endpoint and gives it an address. Peers cannot reach it until it is enabled.
    CREATE_ENDPOINT = 17, CreateEndpoint[48] {
        pub tx: RingSpec,
        pub rx: RingSpec,
        pub kind: EndpointKind,
        pub placement: Placement,
        pub port: u16,
        pub pid: u16,
        /// For a RECEIVE context, counted from its parent's first index.
        pub index: u16,
        /// The SCALABLE endpoint of a context, which takes the place of a placement. From ABI 1.1.
        pub parent: EndpointId,
        /// How many indices a SCALABLE endpoint has. From ABI 1.1.
        pub indices: u16,
        /// From ABI 1.1.
        pub role: EndpointRole,
        pub reserved: u8,
    }
    /// Gives an endpoint, before it is enabled, a job that the context holds. The first is the
    /// job of transfers that name none.
    ADD_ENDPOINT_JOB = 18, AddEndpointJob[8] {
        pub endpoint: EndpointId,
        pub job: JobId,
    }
    /// Binds an endpoint that has at least one job, and starts it. From ABI 1.1, it can be given
    /// again with counters in places that had none, and nothing else changed.
    ENABLE_ENDPOINT = 19, EnableEndpoint[52] {
        pub endpoint: EndpointId,
        pub av: AvId,
        /// Where transmit completions go, or 0 to drop them.
        pub tx_cq: CqId,
        /// Where receive and remote completions go, or 0 to drop them.
        pub rx_cq: CqId,
        pub counters: EndpointCounters,
        pub flags: EndpointFlags,
        /// What peers may do through this endpoint, as far as each region allows.
        pub access: Access,
        /// That of its requests. Any but DEFAULT needs the TRAFFIC_CLASSES capability. A code
        /// point that marks trimmed packets is a BAD_FIELD.
        pub traffic_class: TrafficClass,
        pub reserved: [u8; 2],
        /// The SHARED_RECEIVE endpoint whose receives its messages match, or 0. From ABI 1.1.
        pub shared_receive: EndpointId,
    }
    /// Sets the free space below which a multi-receive buffer is released.
    SET_MULTI_RECV_MINIMUM = 20, SetMultiRecvMinimum[16] {
        pub endpoint: EndpointId,
        pub reserved: u32,
        pub minimum: u64,
    }
    /// Destroys an endpoint that no region or endpoint uses. Its operations end with no completion
    /// and no longer touch host memory; inline payloads are still delivered. Shared receives that
    /// its messages have matched end as CANCELLED.
    DESTROY_ENDPOINT = 21, DestroyEndpoint[4] {
        pub endpoint: EndpointId,
    }
    /// Opens memory to peers.
    CREATE_REGION = 22, CreateRegion[136] {
        pub key: MemoryKey,
        /// The remote address of the first byte.
        pub base: u64,
        /// The enabled endpoint that peers reach it through, or 0 for every one of the context.
        pub endpoint: EndpointId,
        /// With scope ONE, a job that the context holds.
        pub job: JobId,
        /// Counts accesses, or 0.
        pub counter: CounterId,
        pub access: Access,
        /// The accesses that `counter` counts.
        pub counted: Access,
        pub scope: JobScope,
        pub segment_count: u8,
        pub segments: [Segment; MAX_SEGMENTS],
        /// If not 0, the first access that passes every check is the last. It needs the HPC
        /// capability, and a key that is not idempotent-safe.
        pub single_use: u8,
        pub reserved: [u8; 7],
    }
    /// Sets the counter of a region.
    BIND_REGION_COUNTER = 23, BindRegionCounter[12] {
        pub region: RegionId,
        pub counter: CounterId,
        pub counted: Access,
        pub reserved: [u8; 3],
    }
    /// Revokes a region. Once this is answered, the device no longer touches its memory.
    DESTROY_REGION = 24, DestroyRegion[4] {
        pub region: RegionId,
    }
    /// Makes a random token for host memory, which any context of the device can import.
    EXPORT_MEMORY = 25, ExportMemory[104] {
        pub rights: TokenRights,
        pub segment_count: u8,
        pub reserved: [u16; 3],
        pub segments: [Segment; MAX_SEGMENTS],
    }
    /// Ends a token. Once this is answered, the device touches its memory for no importer.
    REVOKE_MEMORY = 26, RevokeMemory[4] {
        pub exported: ExportId,
    }
    /// Gives the context a handle for a token's memory, to name in IMPORTED segments.
    IMPORT_MEMORY = 27, ImportMemory[24] {
        pub token: [u64; 2],
        /// No more than the token has.
        pub rights: TokenRights,
        pub reserved: [u8; 7],
    }
    /// Gives up an import. Operations and regions that still name it fault.
    RELEASE_MEMORY = 28, ReleaseMemory[4] {
        pub import: ImportId,
    }
    /// Keeps the endpoint's port, and so every endpoint on it, off shared memory for as long as it
    /// is open. Nothing is lost. It needs the SHARED_MEMORY capability.
    STOP_SHARING_MEMORY = 29, StopSharingMemory[4] {
        pub endpoint: EndpointId,
    }
    /// Gives the context, once, HOST_DOORBELLS more doorbells in host memory. Their numbers follow
    /// those of its page, and each store to one is followed by one to DOORBELL_NOTICE. From ABI 1.1.
    EXTEND_DOORBELLS = 30, ExtendDoorbells[8] {
        /// The device address of their words, aligned to a page.
        pub address: u64,
    }
    /// Sets or replaces the TSS keys of a job, or of the site. Keys cannot be read back. After a
    /// reset they serve only what is left to send, and are then wiped. It needs KEY_COMMANDS.
    SET_KEY = 31, SetKey[72] {
        /// 0xFFFFFFFF for the site key, from which a job that has none derives its own.
        pub job: JobId,
        /// The association number of `key`: 0 or 1.
        pub an: u8,
        /// 1 if packets with the other association number are accepted too.
        pub has_other: u8,
        pub reserved: [u8; 2],
        /// Packets are sent with this one.
        pub key: [u8; 32],
        pub other_key: [u8; 32],
    }
    /// Wipes the keys of one SET_KEY. The packets of a job that has none are dropped both ways.
    DELETE_KEY = 32, DeleteKey[4] {
        pub job: JobId,
    }
}
