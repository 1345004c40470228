//! The AVX2 and AVX-512 vectors, whose ragged ends use masked loads and stores.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use fearless_simd::{
    Avx2, Avx512, SimdCombine, SimdFrom, SimdInto, SimdSplit, f32x8, f32x16, i32x8, i32x16, u32x8, u32x16,
};

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{MAX_LANES, Vector};

pub(crate) type Avx2Vector = f32x8<Avx2>;
pub(crate) type Avx512Vector = f32x16<Avx512>;

/// All ones in the first `count` lanes.
#[inline(always)]
fn avx2_mask(_: Avx2, count: usize) -> __m256i {
    // SAFETY: the token proves AVX2.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

impl Vector for Avx2Vector {
    type Level = Avx2;
    type Words = u32x8<Avx2>;
    type Ints = i32x8<Avx2>;
    type Paired = f32x16<Avx2>;

    #[inline(always)]
    fn level() -> Avx2 {
        // SAFETY: `dispatch!` picks this type only where AVX2 is available.
        unsafe { Avx2::assume_supported() }
    }

    #[inline(always)]
    unsafe fn read_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: masked lanes are not accessed, and the caller vouches for the others.
        unsafe { _mm256_maskload_ps(from, avx2_mask(Self::level(), count)) }.simd_into(Self::level())
    }

    /// Four lanes, two and one, since AMD's masked store takes a dozen cycles.
    #[inline(always)]
    unsafe fn write_masked(self, mut to: *mut f32, count: usize) {
        // SAFETY: the stores come to `count` values, which the caller vouches for.
        unsafe {
            let mut rest = _mm256_castps256_ps128(self.into());
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (rest, to) = (_mm256_extractf128_ps::<1>(self.into()), to.add(4));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
            }
            if count & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        }
    }

    /// In assembly, since LLVM would regroup the additions and run out of registers.
    #[inline(always)]
    fn add_pair_products<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn add<const FUSED: bool>(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: the instructions touch only registers, and `FUSED` is set only where there is AVX-VNNI.
            unsafe {
                if FUSED {
                    asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
                } else {
                    asm!(
                        "vpmaddwd {products}, {a}, {b}",
                        "vpaddd {sum}, {sum}, {products}",
                        sum = inout(ymm_reg) sum,
                        a = in(ymm_reg) a,
                        b = in(ymm_reg) b,
                        products = out(ymm_reg) _,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
            sum
        }
        // SAFETY: this type is used only where AVX2 is available.
        unsafe { add::<FUSED>(self.into(), a.into(), b.into()) }.simd_into(Self::level())
    }

    /// In assembly, for the same reason.
    #[inline(always)]
    fn add_byte_products<const IN_HALVES: bool>(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn add<const IN_HALVES: bool>(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: the instructions touch only registers, and whole lanes are asked for only with AVX-VNNI.
            unsafe {
                if IN_HALVES {
                    asm!(
                        "vpmaddubsw {products}, {a}, {b}",
                        "vpaddw {sum}, {sum}, {products}",
                        sum = inout(ymm_reg) sum,
                        a = in(ymm_reg) a,
                        b = in(ymm_reg) b,
                        products = out(ymm_reg) _,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                } else {
                    asm!("{{vex}} vpdpbusd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
                }
            }
            sum
        }
        // SAFETY: this type is used only where AVX2 is available.
        unsafe { add::<IN_HALVES>(self.into(), a.into(), b.into()) }.simd_into(Self::level())
    }

    #[inline(always)]
    fn byte_pair_products(self, weights: Self) -> Self {
        // SAFETY: this type is used only where AVX2 is available.
        from_ints(unsafe { _mm256_maddubs_epi16(ints(self), ints(weights)) })
    }

    /// Not in assembly, so that `self` can be read from memory by the addition.
    #[inline(always)]
    fn add_halves(self, pairs: Self) -> Self {
        // SAFETY: this type is used only where AVX2 is available.
        unsafe { from_ints(_mm256_add_epi32(ints(self), _mm256_madd_epi16(ints(pairs), _mm256_set1_epi16(1)))) }
    }

    #[inline(always)]
    fn high_products(self, other: Self, nudge: Self) -> Self {
        let (a, b, nudge) = (ints(self), ints(other), ints(nudge));
        // SAFETY: this type is used only where AVX2 is available.
        unsafe {
            let even =
                _mm256_add_epi64(_mm256_mul_epu32(a, b), _mm256_and_si256(nudge, _mm256_set1_epi64x(0xffff_ffff)));
            let odd = _mm256_mul_epu32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
            let odd = _mm256_add_epi64(odd, _mm256_srli_epi64::<32>(nudge));
            from_ints(_mm256_blend_epi32::<0b1010_1010>(_mm256_srli_epi64::<31>(even), _mm256_add_epi64(odd, odd)))
        }
    }

    #[inline(always)]
    fn from_low_bytes(bytes: [u8; 16]) -> Self {
        // SAFETY: this type is used only where AVX2 is available.
        from_ints(unsafe { _mm256_cvtepu8_epi32(bytemuck::cast(bytes)) })
    }

    #[inline(always)]
    fn low_bytes(self) -> [u8; 16] {
        self.combine(self).low_bytes()
    }

    /// The library's own conversions cannot be inlined into code for this instruction set.
    #[inline(always)]
    fn widen_halves(from: &[f16], to: &mut [MaybeUninit<f32>]) {
        let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (from, to) in from.iter().zip(to) {
            // SAFETY: every CPU that we count as having AVX2 has F16C.
            *to =
                bytemuck::cast::<_, [f32; 8]>(unsafe { _mm256_cvtph_ps(bytemuck::cast(*from)) }).map(MaybeUninit::new);
        }
        to_rest.iter_mut().zip(from_rest).for_each(|(to, from)| _ = to.write(from.to_f32()));
    }

    #[inline(always)]
    fn narrow_to_halves(from: &[f32], to: &mut [f16]) {
        let ((from, from_rest), (to, to_rest)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
        for (from, to) in from.iter().zip(to) {
            // SAFETY: as in `widen_halves`.
            *to = bytemuck::cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(*from)) });
        }
        to_rest.convert_from_f32_slice(from_rest);
    }

    /// The compiler would narrow each vector apart, with three times the shuffles.
    #[inline(always)]
    fn store_truths(values: &[f32], out: &mut [u8]) {
        let ((values, rest), (out, out_rest)) = (values.as_chunks::<32>(), out.as_chunks_mut::<32>());
        for (values, out) in values.iter().zip(out) {
            // SAFETY: this type is used only where AVX2 is available.
            *out = bytemuck::cast(unsafe {
                let mut masks: [__m256i; 4] = bytemuck::cast(*values);
                for mask in &mut masks {
                    *mask = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_NEQ_UQ>(
                        _mm256_castsi256_ps(*mask),
                        _mm256_setzero_ps(),
                    ));
                }
                let bytes =
                    _mm256_packs_epi16(_mm256_packs_epi32(masks[0], masks[1]), _mm256_packs_epi32(masks[2], masks[3]));
                _mm256_abs_epi8(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
            });
        }
        super::PortableVector::store_truths(rest, out_rest);
    }

    /// Only the last of three rounds crosses between the registers' halves, which is the dear part of a shuffle.
    #[inline(always)]
    fn transpose(vectors: &mut [Self; MAX_LANES]) {
        // SAFETY: this type is used only where AVX2 is available.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 8];
            (0..8).for_each(|row| rows[row] = vectors[row].into());
            for four in rows.as_chunks_mut::<4>().0 {
                for _ in 0..2 {
                    let [a, b, c, d] = *four;
                    *four = [
                        _mm256_unpacklo_ps(a, c),
                        _mm256_unpackhi_ps(a, c),
                        _mm256_unpacklo_ps(b, d),
                        _mm256_unpackhi_ps(b, d),
                    ];
                }
            }
            for row in 0..4 {
                vectors[row] = _mm256_permute2f128_ps::<0x20>(rows[row], rows[row + 4]).simd_into(Self::level());
                vectors[row + 4] = _mm256_permute2f128_ps::<0x31>(rows[row], rows[row + 4]).simd_into(Self::level());
            }
        }
    }
}

#[inline(always)]
fn ints(x: Avx2Vector) -> __m256i {
    bytemuck::cast::<__m256, _>(x.into())
}

#[inline(always)]
fn from_ints(x: __m256i) -> Avx2Vector {
    bytemuck::cast::<_, __m256>(x).simd_into(Avx2Vector::level())
}

impl Vector for f32x16<Avx2> {
    type Level = Avx2;
    type Words = u32x16<Avx2>;
    type Ints = i32x16<Avx2>;
    type Paired = Self;

    #[inline(always)]
    fn level() -> Avx2 {
        Avx2Vector::level()
    }

    #[inline(always)]
    fn high_products(self, other: Self, nudge: Self) -> Self {
        let (a, b, nudge) = (self.split(), other.split(), nudge.split());
        a.0.high_products(b.0, nudge.0).combine(a.1.high_products(b.1, nudge.1))
    }

    #[inline(always)]
    fn load_bytes(from: &[u8]) -> Self {
        Avx2Vector::load_bytes(from).combine(Avx2Vector::load_bytes(from.get(8..).unwrap_or_default()))
    }

    #[inline(always)]
    fn low_bytes(self) -> [u8; 16] {
        let (low, high) = self.split();
        // SAFETY: this type is used only where AVX2 is available.
        bytemuck::cast(unsafe {
            // Each half of a register gathers four bytes of `low` and then four of `high`.
            let picks = _mm256_set1_epi32(0x0c08_0400);
            let both = _mm256_blend_epi32::<0b1010_1010>(
                _mm256_shuffle_epi8(ints(low), picks),
                _mm256_shuffle_epi8(ints(high), picks),
            );
            _mm_unpacklo_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256::<1>(both))
        })
    }

    #[inline(always)]
    fn in_step(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn tie(mut low: __m256, mut high: __m256) -> (__m256, __m256) {
            // SAFETY: the assembly is only a comment.
            unsafe {
                asm!("/* {} {} */", inout(ymm_reg) low, inout(ymm_reg) high, options(pure, nomem, nostack, preserves_flags))
            };
            (low, high)
        }
        let (low, high) = self.split();
        // SAFETY: this type is used only where AVX2 is available.
        let (low, high) = unsafe { tie(low.into(), high.into()) };
        Avx2Vector::simd_from(Self::level(), low).combine(high)
    }

    #[inline(always)]
    unsafe fn read_masked(from: *const f32, count: usize) -> Self {
        let (second, rest) = (from.wrapping_add(8), count.saturating_sub(8));
        // SAFETY: the halves read `count` values between them.
        unsafe { Avx2Vector::read_up_to(from, count).combine(Avx2Vector::read_masked(second, rest)) }
    }

    #[inline(always)]
    unsafe fn write_masked(self, to: *mut f32, count: usize) {
        let (low, high) = self.split();
        // SAFETY: the halves write `count` values between them.
        unsafe {
            low.write_up_to(to, count);
            if count > 8 {
                high.write_masked(to.add(8), count - 8);
            }
        }
    }
}

impl Vector for Avx512Vector {
    type Level = Avx512;
    type Words = u32x16<Avx512>;
    type Ints = i32x16<Avx512>;
    type Paired = Self;

    #[inline(always)]
    fn level() -> Avx512 {
        // SAFETY: `dispatch!` picks this type only where AVX-512 is available.
        unsafe { Avx512::assume_supported() }
    }

    #[inline(always)]
    fn widen_halves(from: &[f16], to: &mut [MaybeUninit<f32>]) {
        Avx2Vector::widen_halves(from, to);
    }

    #[inline(always)]
    fn narrow_to_halves(from: &[f32], to: &mut [f16]) {
        Avx2Vector::narrow_to_halves(from, to);
    }

    #[inline(always)]
    unsafe fn read_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: masked lanes are not accessed, and the caller vouches for the others.
        unsafe { _mm512_maskz_loadu_ps((1 << count) - 1, from) }.simd_into(Self::level())
    }

    #[inline(always)]
    unsafe fn write_masked(self, to: *mut f32, count: usize) {
        // SAFETY: as in `read_masked`.
        unsafe { _mm512_mask_storeu_ps(to, (1 << count) - 1, self.into()) }
    }

    /// In assembly, since LLVM would split the intrinsic into a multiply and an add.
    #[inline(always)]
    fn add_pair_products<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn add(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: the instruction touches only registers.
            unsafe {
                asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
        // SAFETY: this type is used only with Ice Lake's AVX-512, which includes VNNI.
        unsafe { add(self.into(), a.into(), b.into()) }.simd_into(Self::level())
    }

    #[inline(always)]
    fn add_byte_products<const IN_HALVES: bool>(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn add(mut sum: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: the instruction touches only registers.
            unsafe {
                asm!("vpdpbusd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
            }
            sum
        }
        // SAFETY: this type is used only with Ice Lake's AVX-512, which includes VNNI.
        unsafe { add(self.into(), a.into(), b.into()) }.simd_into(Self::level())
    }

    #[inline(always)]
    fn from_low_bytes(bytes: [u8; 16]) -> Self {
        // SAFETY: this type is used only where AVX-512 is available.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepu8_epi32(bytemuck::cast(bytes))) }.simd_into(Self::level())
    }

    #[inline(always)]
    fn low_bytes(self) -> [u8; 16] {
        // SAFETY: this type is used only where AVX-512 is available.
        bytemuck::cast(unsafe { _mm512_cvtepi32_epi8(_mm512_castps_si512(self.into())) })
    }
}
