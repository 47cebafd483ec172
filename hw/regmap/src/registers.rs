//! The register page of a function.
//!
//! Every register is 32 bits wide and works as plain polled memory: reading has no effect, and a
//! request is a running index that the device echoes in another register when it is done.

use crate::ids::ContextId;
use crate::schema::Values;

/// Who writes a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Device,
    Driver,
}

/// A 32-bit register.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub name: &'static str,
    pub doc: &'static str,
    pub offset: usize,
    pub writer: Writer,
    /// The meaning of its bits or values, where they have names.
    pub values: Option<&'static Values>,
}

macro_rules! registers {
    ($($(#[doc = $doc:literal])+ $offset:literal $name:ident: $writer:ident $(as $values:ty)?,)+) => {
        $($(#[doc = $doc])+
        pub const $name: Register = Register {
            name: stringify!($name),
            doc: concat!($($doc),+),
            offset: $offset,
            writer: Writer::$writer,
            values: registers!(@values $($values)?),
        };)+

        /// Every single register, by offset.
        pub const ALL: &[Register] = &[$($name),+];
    };
    (@values) => { None };
    (@values $values:ty) => { Some(&<$values>::VALUES) };
}

flags! {
    /// Optional features of a device.
    pub struct Capabilities(u32) {
        /// An endpoint can have a UDP port of its own.
        ENDPOINT_PORTS = 1 << 0,
        /// Segments may lie in accelerator memory.
        ACCELERATOR_MEMORY = 1 << 1,
        /// Packets carry the CRC trailer.
        CRC = 1 << 2,
        /// Every packet is encrypted and authenticated with TSS, under the key of its job.
        TSS = 1 << 3,
        /// Sends use UDP segmentation offload.
        SEGMENTATION_OFFLOAD = 1 << 4,
        /// Receives use UDP receive offload.
        RECEIVE_OFFLOAD = 1 << 5,
        /// Memory can be exported and imported by token.
        MEMORY_TOKENS = 1 << 6,
        /// Packets to other NICs of the host may go through shared memory. From ABI 1.1.
        SHARED_MEMORY = 1 << 7,
        /// Scalable endpoints and shared receives. From ABI 1.1.
        ENDPOINT_ROLES = 1 << 8,
        /// Each endpoint has a traffic class of its own. From ABI 1.1.
        TRAFFIC_CLASSES = 1 << 9,
        /// The placement FREE_NAME. From ABI 1.1.
        FREE_NAMES = 1 << 10,
        /// The commands SET_KEY and DELETE_KEY. Without it, any keys are the operator's. From ABI 1.1.
        KEY_COMMANDS = 1 << 11,
        /// UET's HPC profile, with small headers, tagged atomics and single-use regions. From ABI 1.1.
        HPC = 1 << 12,
    }
}

flags! {
    /// The state of a function.
    pub struct DeviceStatus(u32) {
        /// The admin queue is running.
        READY = 1 << 0,
        /// The function has stopped, and no longer touches host memory. Only a reset revives it.
        FAILED = 1 << 1,
        /// The link is up.
        LINK_UP = 1 << 2,
    }
}

registers! {
    /// "UET1" in ASCII.
    0x000 IDENTITY: Device,
    /// The ABI's major version in the high half and minor version in the low half.
    0x004 ABI_VERSION: Device,
    /// Optional features.
    0x008 CAPABILITIES: Device as Capabilities,
    /// The state of the function.
    0x00C STATUS: Device as DeviceStatus,
    /// Any value; the device copies it to SCRATCH_ECHO.
    0x010 SCRATCH: Driver,
    /// The last value that the device saw in SCRATCH.
    0x014 SCRATCH_ECHO: Device,
    /// Increment to reset the function. The device destroys every context, sets ADMIN_DOORBELL
    /// and ADMIN_DONE to 0, and starts the admin queue at ADMIN_BASE, unless that is 0.
    0x018 RESET_REQUEST: Driver,
    /// The last RESET_REQUEST that is done.
    0x01C RESET_DONE: Device,
    /// The low half of the admin queue's device address, read at reset.
    0x020 ADMIN_BASE_LOW: Driver,
    /// The high half of the admin queue's device address.
    0x024 ADMIN_BASE_HIGH: Driver,
    /// The running count of admin commands posted.
    0x028 ADMIN_DOORBELL: Driver,
    /// The running count of admin commands answered.
    0x02C ADMIN_DONE: Device,
    /// Names a doorbell in host memory that has just been written: its context in the high half
    /// and its number in the low half. A device that polls that memory ignores this. From ABI 1.1.
    0x030 DOORBELL_NOTICE: Driver,
    /// The most contexts of this function.
    0x040 MAX_CONTEXTS: Device,
    /// The most endpoints of one context.
    0x044 MAX_ENDPOINTS: Device,
    /// The most completion queues of one context.
    0x048 MAX_CQS: Device,
    /// The most counters of one context.
    0x04C MAX_COUNTERS: Device,
    /// The most regions of one context.
    0x050 MAX_REGIONS: Device,
    /// The most jobs of one endpoint.
    0x054 MAX_JOBS: Device,
    /// The job that this function holds without asking.
    0x058 DEFAULT_JOB: Device,
    /// The link's IP MTU in bytes.
    0x060 LINK_MTU: Device,
    /// The link's speed in Mb/s, or 0 if unknown.
    0x064 LINK_SPEED: Device,
    /// The largest packet payload on this link, which is also the largest datagram.
    0x068 LINK_PAYLOAD: Device,
    /// Bytes 0 to 3 of the IP address (IPv6, or IPv4 mapped into it), byte 0 lowest.
    0x070 LINK_IP_0: Device,
    /// Bytes 4 to 7 of the IP address.
    0x074 LINK_IP_1: Device,
    /// Bytes 8 to 11 of the IP address.
    0x078 LINK_IP_2: Device,
    /// Bytes 12 to 15 of the IP address.
    0x07C LINK_IP_3: Device,
}

/// The most contexts that the register page has room for.
pub const CONTEXT_LIMIT: u32 = 63;
/// The offset of the array of context status registers, indexed by context ID.
pub const CONTEXT_STATUS_BASE: usize = 0x100;

/// The offset of a context's [`Status`](crate::status::Status). Anything but OK means that the
/// context has stopped: it touches no host memory, and its operations will never complete.
pub const fn context_status(context: ContextId) -> usize {
    CONTEXT_STATUS_BASE + context.0 as usize * size_of::<u32>()
}

/// The offset of a context's doorbell page from the register page.
pub const fn doorbell_page(context: ContextId) -> usize {
    context.0 as usize * crate::PAGE_SIZE
}
