//! Vectors on what every CPU of an architecture has. Arm's own is in `arm`.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use fearless_simd::Fallback as Baseline;
#[cfg(all(test, target_arch = "aarch64"))]
use fearless_simd::Neon as Baseline;
#[cfg(target_arch = "x86_64")]
use fearless_simd::SimdInto;
#[cfg(target_arch = "x86_64")]
use fearless_simd::Sse2 as Baseline;

#[cfg(target_arch = "aarch64")]
use super::PortableVector;
use super::Vector;

#[cfg(not(target_arch = "aarch64"))]
pub(crate) type PortableVector = fearless_simd::f32x4<Baseline>;

#[cfg(not(target_arch = "aarch64"))]
impl Vector for PortableVector {
    type Level = Baseline;
    type Words = fearless_simd::u32x4<Baseline>;
    type Ints = fearless_simd::i32x4<Baseline>;
    type Paired = Self;

    #[inline(always)]
    fn level() -> Baseline {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE2 is part of x86-64.
        return unsafe { Baseline::assume_supported() };
        #[cfg(not(target_arch = "x86_64"))]
        Baseline::new()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn add_pair_products<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        use std::arch::x86_64::*;
        // SAFETY: SSE2 is part of x86-64.
        unsafe {
            let [sum, a, b] = [self, a, b].map(|x| _mm_castps_si128(x.into()));
            _mm_castsi128_ps(_mm_add_epi32(sum, _mm_madd_epi16(a, b))).simd_into(Self::level())
        }
    }
}

#[cfg(test)]
pub(crate) type WideVector = fearless_simd::f32x16<Baseline>;

#[cfg(test)]
impl Vector for WideVector {
    type Level = Baseline;
    type Words = fearless_simd::u32x16<Baseline>;
    type Ints = fearless_simd::i32x16<Baseline>;
    type Paired = Self;

    fn level() -> Baseline {
        PortableVector::level()
    }
}
