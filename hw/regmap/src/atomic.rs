//! Atomic operations and datatypes, numbered as on the UET wire. Operands in host memory and in
//! descriptors are little-endian.

codes! {
    /// What an atomic does to each target element.
    pub struct AtomicOp(u8) {
        /// The smaller of target and operand.
        MIN = 0x00,
        /// The larger of target and operand.
        MAX = 0x01,
        /// Target plus operand.
        SUM = 0x02,
        /// Target minus operand.
        DIFF = 0x03,
        /// Target times operand.
        PROD = 0x04,
        /// Logical or.
        LOR = 0x05,
        /// Logical and.
        LAND = 0x06,
        /// Bitwise or.
        BOR = 0x07,
        /// Bitwise and.
        BAND = 0x08,
        /// Logical exclusive or.
        LXOR = 0x09,
        /// Bitwise exclusive or.
        BXOR = 0x0A,
        /// Leaves the target as it is.
        READ = 0x0B,
        /// Replaces the target.
        WRITE = 0x0C,
        /// Replaces the target if the compare value equals it.
        CSWAP = 0x0D,
        /// Replaces the target if the compare value differs from it.
        CSWAP_NE = 0x0E,
        /// Replaces the target if the compare value is at most the target.
        CSWAP_LE = 0x0F,
        /// Replaces the target if the compare value is less than the target.
        CSWAP_LT = 0x10,
        /// Replaces the target if the compare value is at least the target.
        CSWAP_GE = 0x11,
        /// Replaces the target if the compare value is greater than the target.
        CSWAP_GT = 0x12,
        /// Replaces the bits that are set in the compare value.
        MSWAP = 0x13,
    }
}

codes! {
    /// The type of an atomic's elements.
    pub struct Datatype(u8) {
        /// Signed, 8 bits.
        I8 = 0x00,
        /// Unsigned, 8 bits.
        U8 = 0x01,
        /// Signed, 16 bits.
        I16 = 0x02,
        /// Unsigned, 16 bits.
        U16 = 0x03,
        /// Signed, 32 bits.
        I32 = 0x04,
        /// Unsigned, 32 bits.
        U32 = 0x05,
        /// Signed, 64 bits.
        I64 = 0x06,
        /// Unsigned, 64 bits.
        U64 = 0x07,
        /// Signed, 128 bits.
        I128 = 0x08,
        /// Unsigned, 128 bits.
        U128 = 0x09,
        /// IEEE 754 binary32.
        FLOAT = 0x0A,
        /// IEEE 754 binary64.
        DOUBLE = 0x0B,
        /// Two binary32: real, imaginary.
        FLOAT_COMPLEX = 0x0C,
        /// Two binary64: real, imaginary.
        DOUBLE_COMPLEX = 0x0D,
        /// The C `long double` of the host, in 16 bytes.
        LONG_DOUBLE = 0x0E,
        /// Two `long double`: real, imaginary.
        LONG_DOUBLE_COMPLEX = 0x0F,
        /// bfloat16.
        BF16 = 0x10,
        /// IEEE 754 binary16.
        FP16 = 0x11,
    }
}

/// The largest element.
pub const MAX_ELEMENT: usize = 32;
/// The largest element that UET's compare-and-swap header can carry.
pub const MAX_COMPARE_ELEMENT: usize = 16;

impl Datatype {
    /// The size of one element, if the type is known.
    pub const fn size(self) -> Option<usize> {
        Some(match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::BF16 | Self::FP16 => 2,
            Self::I32 | Self::U32 | Self::FLOAT => 4,
            Self::I64 | Self::U64 | Self::DOUBLE | Self::FLOAT_COMPLEX => 8,
            Self::I128 | Self::U128 | Self::DOUBLE_COMPLEX | Self::LONG_DOUBLE => 16,
            Self::LONG_DOUBLE_COMPLEX => 32,
            _ => return None,
        })
    }

    pub const fn is_integer(self) -> bool {
        self.0 <= Self::U128.0
    }

    pub const fn is_complex(self) -> bool {
        matches!(
            self,
            Self::FLOAT_COMPLEX | Self::DOUBLE_COMPLEX | Self::LONG_DOUBLE_COMPLEX
        )
    }
}

impl AtomicOp {
    /// Whether the operation takes a compare value.
    pub const fn compares(self) -> bool {
        self.0 >= Self::CSWAP.0 && self.0 <= Self::MSWAP.0
    }

    /// Whether the operation exists only in the fetching form.
    pub const fn must_fetch(self) -> bool {
        self.compares() || self.0 == Self::READ.0
    }

    /// Whether a device does this operation on this type.
    pub const fn supports(self, datatype: Datatype) -> bool {
        let Some(size) = datatype.size() else {
            return false;
        };
        if self.compares() && size > MAX_COMPARE_ELEMENT {
            return false;
        }
        match self {
            Self::BOR | Self::BAND | Self::BXOR | Self::MSWAP => datatype.is_integer(),
            Self::MIN | Self::MAX => !datatype.is_complex(),
            Self::CSWAP_LE | Self::CSWAP_LT | Self::CSWAP_GE | Self::CSWAP_GT => {
                !datatype.is_complex()
            }
            _ => self.0 <= Self::MSWAP.0,
        }
    }
}
