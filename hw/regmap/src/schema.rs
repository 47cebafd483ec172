//! Each definition in this crate also describes itself, so that the C header, the SystemRDL file
//! and the manual are generated from the same text as the Rust types.

/// A structure in host memory.
#[derive(Debug)]
pub struct Layout {
    pub name: &'static str,
    pub doc: &'static str,
    pub size: usize,
    pub fields: &'static [Field],
}

/// One member of a [`Layout`].
#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub doc: &'static str,
    /// The Rust type, as written.
    pub type_name: &'static str,
    pub offset: usize,
    pub size: usize,
}

/// A set of named numbers: either alternatives or bits.
#[derive(Debug)]
pub struct Values {
    pub name: &'static str,
    pub doc: &'static str,
    pub size: usize,
    pub are_bits: bool,
    pub values: &'static [Value],
}

/// One member of a [`Values`].
#[derive(Debug)]
pub struct Value {
    pub name: &'static str,
    pub doc: &'static str,
    pub value: u64,
}

/// A structure with no padding that any bytes are a valid value of.
macro_rules! layout {
    ($(#[doc = $doc:literal])+ pub struct $name:ident[$size:literal] {
        $($(#[doc = $field_doc:literal])* pub $field:ident: $type:ty,)+
    }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name {
            $($(#[doc = $field_doc])* pub $field: $type,)+
        }

        const _: () = assert!(size_of::<$name>() == $size);

        impl $name {
            pub const LAYOUT: $crate::schema::Layout = $crate::schema::Layout {
                name: stringify!($name),
                doc: concat!($($doc),+),
                size: $size,
                fields: &[$($crate::schema::Field {
                    name: stringify!($field),
                    doc: concat!($($field_doc),*),
                    type_name: stringify!($type),
                    offset: core::mem::offset_of!($name, $field),
                    size: size_of::<$type>(),
                },)+],
            };
        }
    };
}

/// An integer with a type of its own.
macro_rules! newtype {
    ($(#[$meta:meta])* pub struct $name:ident($repr:ty);) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name(pub $repr);
    };
}

macro_rules! describe_values {
    ($name:ident, $repr:ty, $are_bits:literal, [$($doc:literal)+],
     $([$($value_doc:literal)+] $member:ident = $value:expr,)+) => {
        impl $name {
            pub const VALUES: $crate::schema::Values = $crate::schema::Values {
                name: stringify!($name),
                doc: concat!($($doc),+),
                size: size_of::<$repr>(),
                are_bits: $are_bits,
                values: &[$($crate::schema::Value {
                    name: stringify!($member),
                    doc: concat!($($value_doc),+),
                    value: $value,
                },)+],
            };
        }
    };
}

/// An open enumeration: the other side may write any number.
macro_rules! codes {
    ($(#[doc = $doc:literal])+ pub struct $name:ident($repr:ty) {
        $($(#[doc = $value_doc:literal])+ $member:ident = $value:expr,)+
    }) => {
        newtype! { $(#[doc = $doc])+ pub struct $name($repr); }
        describe_values!($name, $repr, false, [$($doc)+], $([$($value_doc)+] $member = $value,)+);

        impl $name {
            $($(#[doc = $value_doc])+ pub const $member: Self = Self($value);)+

            /// The name and meaning of this code, if it has one.
            pub fn describe(self) -> Option<&'static $crate::schema::Value> {
                Self::VALUES.values.iter().find(|known| known.value == u64::from(self.0))
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.describe() {
                    Some(known) => f.write_str(known.name),
                    None => write!(f, "{}({:#x})", stringify!($name), self.0),
                }
            }
        }
    };
}

/// A word of flags.
macro_rules! flags {
    ($(#[doc = $doc:literal])+ pub struct $name:ident($repr:ty) {
        $($(#[doc = $value_doc:literal])+ $member:ident = $value:expr,)+
    }) => {
        newtype! { $(#[doc = $doc])+ #[derive(Debug)] pub struct $name($repr); }
        describe_values!($name, $repr, true, [$($doc)+], $([$($value_doc)+] $member = $value,)+);

        bitflags::bitflags! {
            impl $name: $repr {
                $($(#[doc = $value_doc])+ const $member = $value;)+
            }
        }
    };
}
