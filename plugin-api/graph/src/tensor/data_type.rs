//! Element types.

use std::fmt;
use std::ops::RangeInclusive;

use half::{bf16, f16};

use crate::declare::choice;

choice! {
    /// How one element of a tensor is stored. Quantization is described apart from it.
    DataType {
        /// IEEE 754 single precision.
        Float32 = 1 @ 1,
        /// IEEE 754 half precision.
        Float16 = 2 @ 1,
        /// The upper half of a `Float32`.
        BFloat16 = 3 @ 1,
        /// IEEE 754 double precision.
        Float64 = 4 @ 1,
        /// One byte, 0 or 1.
        Bool = 5 @ 1,
        /// Signed, two to a byte over the whole tensor, the first in the low bits.
        Int4 = 6 @ 1,
        /// Unsigned, packed like `Int4`.
        Uint4 = 7 @ 1,
        /// Signed, 8 bits.
        Int8 = 8 @ 1,
        /// Unsigned, 8 bits.
        Uint8 = 9 @ 1,
        /// Signed, 16 bits.
        Int16 = 10 @ 1,
        /// Unsigned, 16 bits.
        Uint16 = 11 @ 1,
        /// Signed, 32 bits.
        Int32 = 12 @ 1,
        /// Unsigned, 32 bits.
        Uint32 = 13 @ 1,
        /// Signed, 64 bits.
        Int64 = 14 @ 1,
        /// Unsigned, 64 bits.
        Uint64 = 15 @ 1,
        /// Signed, four to a byte over the whole tensor, the first in the low bits.
        Int2 = 16 @ 2,
        /// Unsigned, packed like `Int2`.
        Uint2 = 17 @ 2,
    }
}

impl DataType {
    /// The width of one element.
    pub fn bits(self) -> usize {
        match self {
            Self::Int2 | Self::Uint2 => 2,
            Self::Int4 | Self::Uint4 => 4,
            Self::Bool | Self::Int8 | Self::Uint8 => 8,
            Self::Float16 | Self::BFloat16 | Self::Int16 | Self::Uint16 => 16,
            Self::Float32 | Self::Int32 | Self::Uint32 => 32,
            Self::Float64 | Self::Int64 | Self::Uint64 => 64,
        }
    }

    /// The bytes of `count` elements, whose bits may be too many for a 32-bit `usize`.
    #[doc(hidden)]
    pub fn size_of(self, count: usize) -> usize {
        let bits = (count as u64).saturating_mul(self.bits() as u64);
        bits.div_ceil(8).try_into().unwrap_or(usize::MAX)
    }

    /// The alignment, in bytes, that data of this type always has.
    pub fn alignment(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float16 | Self::BFloat16 | Self::Float64)
    }

    /// Whether this is an integer type, which `Bool` is not.
    pub fn is_integer(self) -> bool {
        self.integer_range().is_some()
    }

    /// Whether this is an integer type with negative values.
    pub fn is_signed_integer(self) -> bool {
        use DataType::{Int2, Int4, Int8, Int16, Int32, Int64};
        matches!(self, Int2 | Int4 | Int8 | Int16 | Int32 | Int64)
    }

    /// The values of an integer type.
    pub fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let count = 1i128 << self.bits();
        match self {
            _ if self.is_signed_integer() => Some(-count / 2..=count / 2 - 1),
            Self::Uint2
            | Self::Uint4
            | Self::Uint8
            | Self::Uint16
            | Self::Uint32
            | Self::Uint64 => Some(0..=count - 1),
            _ => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that tensors hold. `u8` also reads `Bool` tensors.
pub trait Element: Sealed + bytemuck::Pod + PartialOrd + fmt::Debug + Send + Sync {
    /// The data type that this Rust type stands for.
    const DATA_TYPE: DataType;
}

/// Sealed, so that [`Element`] can gain items without breaking other crates.
pub trait Sealed {}

macro_rules! elements {
    ($($type:ty => $data_type:ident),*) => {
        $(impl Sealed for $type {})*
        $(impl Element for $type { const DATA_TYPE: DataType = DataType::$data_type; })*
    };
}

elements!(
    f32 => Float32, f16 => Float16, bf16 => BFloat16, f64 => Float64, i8 => Int8, u8 => Uint8,
    i16 => Int16, u16 => Uint16, i32 => Int32, u32 => Uint32, i64 => Int64, u64 => Uint64
);
