//! Element types.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use half::{bf16, f16};

use crate::minifloat::MiniFloat;
use crate::{Error, error};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Text,
    Container,
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $numpy:literal, $class:ident, $bits:literal;)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $($(#[$doc])* $variant,)+
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),+];

            /// The short name that messages and the text form use, such as `f32`.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)+ }
            }

            /// The name that NumPy gives this type, such as `float32`.
            pub fn numpy_name(self) -> &'static str {
                match self { $(DType::$variant => $numpy,)+ }
            }

            /// How many bits of an element carry its value.
            pub const fn bits(self) -> u32 {
                match self { $(DType::$variant => $bits,)+ }
            }

            fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)+ }
            }
        }
    };
}

dtypes! {
    /// A truth value, stored as one byte. Any byte but zero is true.
    Bool = "bool", "bool", Bool, 1;
    /// An 8-bit signed integer.
    I8 = "i8", "int8", Signed, 8;
    /// A 16-bit signed integer.
    I16 = "i16", "int16", Signed, 16;
    /// A 32-bit signed integer.
    I32 = "i32", "int32", Signed, 32;
    /// A 64-bit signed integer.
    I64 = "i64", "int64", Signed, 64;
    /// An 8-bit unsigned integer.
    U8 = "u8", "uint8", Unsigned, 8;
    /// A 16-bit unsigned integer.
    U16 = "u16", "uint16", Unsigned, 16;
    /// A 32-bit unsigned integer.
    U32 = "u32", "uint32", Unsigned, 32;
    /// A 64-bit unsigned integer.
    U64 = "u64", "uint64", Unsigned, 64;
    /// IEEE half precision.
    F16 = "f16", "float16", Float, 16;
    /// The upper half of an `f32`.
    BF16 = "bf16", "bfloat16", Float, 16;
    /// IEEE single precision.
    F32 = "f32", "float32", Float, 32;
    /// IEEE double precision.
    F64 = "f64", "float64", Float, 64;
    /// A 2-bit signed integer. Like every type under a byte, it is stored in the low bits of one.
    I2 = "i2", "int2", Signed, 2;
    /// A 2-bit unsigned integer.
    U2 = "u2", "uint2", Unsigned, 2;
    /// A 4-bit signed integer.
    I4 = "i4", "int4", Signed, 4;
    /// A 4-bit unsigned integer.
    U4 = "u4", "uint4", Unsigned, 4;
    /// A 4-bit float with no infinity or NaN.
    F4E2M1 = "f4e2m1", "float4_e2m1fn", Float, 4;
    /// A 6-bit float with two bits of exponent, and no infinity or NaN.
    F6E2M3 = "f6e2m3", "float6_e2m3fn", Float, 6;
    /// A 6-bit float with three bits of exponent, and no infinity or NaN.
    F6E3M2 = "f6e3m2", "float6_e3m2fn", Float, 6;
    /// An 8-bit float with four bits of exponent, and no infinity.
    F8E4M3FN = "f8e4m3fn", "float8_e4m3fn", Float, 8;
    /// An 8-bit float with four bits of exponent, and no infinity or negative zero.
    F8E4M3FNUZ = "f8e4m3fnuz", "float8_e4m3fnuz", Float, 8;
    /// An 8-bit float with five bits of exponent.
    F8E5M2 = "f8e5m2", "float8_e5m2", Float, 8;
    /// An 8-bit float with five bits of exponent, and no infinity or negative zero.
    F8E5M2FNUZ = "f8e5m2fnuz", "float8_e5m2fnuz", Float, 8;
    /// An 8-bit power of two, used as a scale.
    F8E8M0 = "f8e8m0", "float8_e8m0fnu", Float, 8;
    /// Unicode text.
    String = "string", "object", Text, 192;
    /// The items of a sequence, which are tensors of one element type.
    Sequence = "sequence", "sequence", Container, 192;
    /// The item of an optional, if it has one.
    Optional = "optional", "optional", Container, 192;
    /// The two items of a map: a list of keys, and a list of values.
    Map = "map", "map", Container, 192;
}

impl DType {
    /// The bytes that one element occupies.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    /// Whether this is an integer type, signed or not.
    pub fn is_int(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// Whether this is an integer or a floating-point type.
    pub fn is_number(self) -> bool {
        self.is_int() || self.is_float()
    }

    /// Whether the elements are other tensors.
    pub fn is_container(self) -> bool {
        self.class() == Class::Container
    }

    /// Whether the elements are plain bytes, as all but strings and containers are.
    pub fn is_plain(self) -> bool {
        !matches!(self.class(), Class::Text | Class::Container)
    }

    /// The largest finite value of a number type.
    pub fn largest(self) -> Option<f64> {
        match self {
            Self::F16 => Some(f16::MAX.into()),
            Self::BF16 => Some(bf16::MAX.into()),
            Self::F32 => Some(f32::MAX.into()),
            Self::F64 => Some(f64::MAX),
            _ => MiniFloat::of(self).map(MiniFloat::largest).or_else(|| Some(*self.int_range()?.end() as f64)),
        }
    }

    /// The values of an integer or boolean type.
    pub fn int_range(self) -> Option<RangeInclusive<i128>> {
        let count = 1i128 << self.bits().min(64);
        match self.class() {
            Class::Signed => Some(-count / 2..=count / 2 - 1),
            Class::Unsigned | Class::Bool => Some(0..=count - 1),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Reads either the short name or NumPy's.
    fn from_str(name: &str) -> Result<Self, Error> {
        let named = |dtype: &DType| dtype.name() == name || dtype.numpy_name() == name;
        Self::ALL.iter().copied().find(named).ok_or_else(|| error!(Unsupported: "unknown element type `{name}`"))
    }
}

/// A Rust number type that is stored exactly as one [`DType`] is.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),+) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$variant;
        })+
    };
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
