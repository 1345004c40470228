//! The instruction sets that kernels are compiled for, and the switch between them.

use std::fmt;
use std::str::FromStr;

use crate::simd::Vector;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// Four lanes, on what every CPU of the architecture has: SSE2, NEON or plain arithmetic.
    Portable,
    /// Eight lanes, with fused multiply-add.
    Avx2,
    /// Sixteen lanes, as on Ice Lake, Zen 4 and later.
    Avx512,
    /// The lanes and tiles of AVX-512 on portable instructions, so that any machine can test them.
    #[cfg(test)]
    Wide,
}

/// A name that is not one of [`Isa::name`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown instruction set {0:?}: expected portable, avx2 or avx512")]
pub struct UnknownIsa(pub String);

/// Evaluates `$body` with `$V` naming the vector type of `$isa`, and with that instruction set's features enabled.
///
/// Only inlined code gets the features, so every function and closure that handles vectors is `#[inline(always)]`.
/// `$isa` must be available; those that come from a [`Context`](crate::Context) are.
macro_rules! dispatch {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => $crate::isa::dispatch!(@on Avx2Vector, $V => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 => $crate::isa::dispatch!(@on Avx512Vector, $V => $body),
            #[cfg(test)]
            $crate::Isa::Wide => $crate::isa::dispatch!(@on WideVector, $V => $body),
            _ => $crate::isa::dispatch!(@on PortableVector, $V => $body),
        }
    };
    (@on $vector:ident, $V:ident => $body:expr) => {{
        type $V = $crate::simd::$vector;
        <$V as $crate::simd::Vector>::with_features(#[inline(always)] || $body)
    }};
}
pub(crate) use dispatch;

impl Isa {
    const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The fastest instruction set that this CPU has.
    pub fn detect() -> Self {
        Self::available().last().unwrap_or(Self::Portable)
    }

    /// The instruction sets that this CPU has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// Whether this CPU has the instruction set.
    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => fearless_simd::Level::new().as_avx2().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => fearless_simd::Level::new().as_avx512().is_some(),
            _ => !matches!(self, Self::Avx2 | Self::Avx512),
        }
    }

    /// The name that [`str::parse`] reads back. On Arm the portable set goes by `neon` too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable if cfg!(target_arch = "aarch64") => "neon",
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            #[cfg(test)]
            Self::Wide => "wide",
        }
    }

    /// Runs `body` with the loops that are inlined into it vectorised by the compiler. They gain nothing from more than
    /// AVX2, which spares a copy of their code.
    #[inline(always)]
    pub(crate) fn vectorising<R>(self, body: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if matches!(self, Self::Avx2 | Self::Avx512) {
            return crate::simd::Avx2Vector::with_features(body);
        }
        body()
    }

    /// The number of f32 values in a vector.
    pub(crate) fn lanes(self) -> usize {
        dispatch!(self, V => V::LANES)
    }

    /// The number of columns in a full tile.
    pub(crate) fn tile_columns(self) -> usize {
        dispatch!(self, V => V::LANES * V::TILE_VECTORS)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = UnknownIsa;

    fn from_str(name: &str) -> Result<Self, UnknownIsa> {
        let own = if name.eq_ignore_ascii_case("portable") { Self::Portable.name() } else { name };
        Self::ALL.into_iter().find(|isa| isa.name().eq_ignore_ascii_case(own)).ok_or_else(|| UnknownIsa(name.into()))
    }
}
