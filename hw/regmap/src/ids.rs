//! Handles and other numbers that name things.

macro_rules! handles {
    ($($(#[$meta:meta])* $name:ident,)+) => {$(
        newtype! { $(#[$meta])* #[derive(Debug)] pub struct $name(u32); }

        impl $name {
            /// The device never hands out this handle.
            pub const NONE: Self = Self(0);

            pub const fn is_none(self) -> bool {
                self.0 == 0
            }
        }
    )+};
}

handles! {
    /// A context of one function. Context `n` has the `n`th page after the register page for
    /// its doorbells.
    ContextId,
    /// An endpoint.
    EndpointId,
    /// A completion queue.
    CqId,
    /// A counter.
    CounterId,
    /// An address vector.
    AvId,
    /// A memory region that peers can reach.
    RegionId,
    /// Memory that a context has made a token for.
    ExportId,
    /// Memory that a context reaches through a token.
    ImportId,
    /// An interrupt vector of one function.
    Vector,
}

newtype! {
    /// A 24-bit job ID.
    #[derive(Debug)]
    pub struct JobId(u32);
}

impl JobId {
    /// The job of a process that was given none.
    pub const FALLBACK: Self = Self(0xFF_FFFF);
    /// Not a job: "any" in a filter, "the default" in a request.
    pub const UNSPECIFIED: Self = Self(u32::MAX);

    /// A valid ID in decimal, or in hexadecimal after 0x.
    pub fn parse(text: &str) -> Option<Self> {
        let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => text.parse(),
        };
        number.ok().map(Self).filter(|job| job.is_valid())
    }

    pub const fn is_valid(self) -> bool {
        self.0 <= Self::FALLBACK.0
    }
}

newtype! {
    /// A UET memory key: `idempotent_safe:1 optimized:1 reserved:6 vendor:8 rkey:48`.
    #[derive(Debug)]
    pub struct MemoryKey(u64);
}

impl MemoryKey {
    /// Peers may repeat reads and writes (RUDI), so the region cannot count them.
    pub const IDEMPOTENT_SAFE: u64 = 1 << 63;
    /// The RKEY has 12 bits and travels as the resource index.
    pub const OPTIMIZED: u64 = 1 << 62;
    /// The bits of the RKEY.
    pub const RKEY: u64 = (1 << 48) - 1;
    /// The bits of an optimized RKEY.
    pub const OPTIMIZED_RKEY: u64 = (1 << 12) - 1;

    pub const fn is_idempotent_safe(self) -> bool {
        self.0 & Self::IDEMPOTENT_SAFE != 0
    }

    pub const fn is_optimized(self) -> bool {
        self.0 & Self::OPTIMIZED != 0
    }

    /// Whether the reserved and vendor bits are clear and the RKEY fits its form.
    pub const fn is_valid(self) -> bool {
        let rkey = if self.is_optimized() {
            Self::OPTIMIZED_RKEY
        } else {
            Self::RKEY
        };
        self.0 & !(Self::IDEMPOTENT_SAFE | Self::OPTIMIZED | rkey) == 0
    }
}

newtype! {
    /// The index of a 32-bit word in a context's doorbell page or, counting on from its end, in
    /// the memory of EXTEND_DOORBELLS. The device assigns them.
    #[derive(Debug)]
    pub struct Doorbell(u16);
}

impl Doorbell {
    /// Doorbells in one page.
    pub const PER_PAGE: usize = crate::PAGE_SIZE / size_of::<u32>();

    /// The byte offset from the start of the page.
    pub const fn offset(self) -> usize {
        self.0 as usize * size_of::<u32>()
    }
}
