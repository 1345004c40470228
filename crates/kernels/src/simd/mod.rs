//! [`Vector`], which every kernel body is generic over: a `fearless_simd` vector, plus tile sizes and ragged ends.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(any(test, not(target_arch = "aarch64")))]
mod baseline;
mod hints;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::MaybeUninit;

#[cfg(target_arch = "aarch64")]
pub(crate) use arm::PortableVector;
#[cfg(not(target_arch = "aarch64"))]
pub(crate) use baseline::PortableVector;
#[cfg(test)]
pub(crate) use baseline::WideVector;
pub(crate) use fearless_simd::prelude::*;
use half::f16;
use half::slice::HalfFloatSliceExt;
pub(crate) use hints::{opaque, prefetch};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2Vector, Avx512Vector};

/// The most lanes that any [`Vector`] has. They fill one cache line.
pub(crate) const MAX_LANES: usize = 16;

/// Adding this rounds a small float to an integer, with halves to even, which then sits in the sum's low bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// A vector of f32 on one instruction set.
///
/// Only `dispatch!` names the implementing types, so code that is generic over `Vector` runs only on a CPU that has
/// its instructions.
pub(crate) trait Vector:
    SimdFloat<<Self as Vector>::Level, Element = f32, Bits = <Self as Vector>::Words> + SimdCvtFloat<<Self as Vector>::Ints>
{
    /// The proof that the instruction set is there.
    type Level: Simd;
    /// The same lanes, as integers.
    type Words: SimdInt<Self::Level, Element = u32, ByteVector = Self::ByteVector>;
    /// And as signed ones.
    type Ints: SimdInt<Self::Level, Element = i32, ByteVector = Self::ByteVector> + SimdCvtTruncate<Self>;
    /// The vector for long chains of dependent operations. Where it spans two registers, their chains interleave, and
    /// the core overlaps more of them than its scheduler would find by itself.
    type Paired: Vector;

    const LANES: usize = Self::LEN;
    /// The vectors across one row of a tile: as many as leave its sums in registers.
    const TILE_VECTORS: usize = if Self::LANES == 16 { 4 } else { 2 };

    fn level() -> Self::Level;

    /// Runs `body`, compiling whatever is inlined into it for this instruction set.
    #[inline(always)]
    fn with_features<R>(body: impl FnOnce() -> R) -> R {
        Self::level().vectorize(body)
    }

    /// `value` in every lane.
    #[inline(always)]
    fn of(value: f32) -> Self {
        Self::splat(Self::level(), value)
    }

    /// Returns `self`. Where it spans two registers, it also keeps the compiler from finishing one's chain of
    /// operations before it starts the other's.
    #[inline(always)]
    fn in_step(self) -> Self {
        self
    }

    /// Each lane's own number.
    #[inline(always)]
    fn lane_numbers() -> Self {
        Self::load(&[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.])
    }

    /// Reads a whole vector.
    ///
    /// # Safety
    /// `LANES` values must be readable at `from`, which need not be aligned.
    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: `Self::Array` is `[f32; LANES]`, which the caller vouches for.
        Self::load_array(Self::level(), unsafe { from.cast::<Self::Array>().read_unaligned() })
    }

    /// Writes a whole vector.
    ///
    /// # Safety
    /// `LANES` values must be writable at `to`, which need not be aligned.
    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: as in `read`.
        unsafe { to.cast::<Self::Array>().write_unaligned(self.to_array()) }
    }

    /// Reads `count < LANES` values, and zeros the other lanes.
    ///
    /// # Safety
    /// `count` values must be readable at `from`, which need not be aligned.
    #[inline(always)]
    unsafe fn read_masked(from: *const f32, count: usize) -> Self {
        // SAFETY: only the lanes below `count` are read.
        Self::from_fn(Self::level(), |lane| if lane < count { unsafe { from.add(lane).read_unaligned() } } else { 0.0 })
    }

    /// Writes the first `count < LANES` lanes.
    ///
    /// # Safety
    /// `count` values must be writable at `to`, which need not be aligned.
    #[inline(always)]
    unsafe fn write_masked(self, to: *mut f32, count: usize) {
        for (lane, value) in self.to_array().into_iter().enumerate() {
            if lane < count {
                // SAFETY: the lane is below `count`.
                unsafe { to.add(lane).write_unaligned(value) }
            }
        }
    }

    /// Reads `count` values or a whole vector, whichever is less.
    ///
    /// # Safety
    /// That many values must be readable at `from`.
    #[inline(always)]
    unsafe fn read_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: neither branch reads more than `count` values.
        unsafe { if count >= Self::LANES { Self::read(from) } else { Self::read_masked(from, count) } }
    }

    /// Writes `count` values or the whole vector, whichever is less.
    ///
    /// # Safety
    /// That many values must be writable at `to`.
    #[inline(always)]
    unsafe fn write_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: neither branch writes more than `count` values.
        unsafe { if count >= Self::LANES { self.write(to) } else { self.write_masked(to, count) } }
    }

    /// The start of `from`, with zeros in the lanes past its end.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: the count is the slice's length.
        unsafe { Self::read_up_to(from.as_ptr(), from.len()) }
    }

    /// Stores as many lanes as fit at the start of `to`.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: the count is the slice's length.
        unsafe { self.write_up_to(to.as_mut_ptr(), to.len()) }
    }

    /// Reads each lane of `self` as an `i32`, and of `a` and `b` as two `i16`s, and adds the products of the pairs.
    /// `FUSED` may be set only where [`has_fused_products`] says so.
    #[inline(always)]
    fn add_pair_products<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        let halves = |word: f32| [word.to_bits() as i16, (word.to_bits() >> 16) as i16].map(i32::from);
        Self::from_fn(Self::level(), |lane| {
            let ([a0, a1], [b0, b1]) = (halves(a[lane]), halves(b[lane]));
            f32::from_bits(self[lane].to_bits().wrapping_add((a0 * b0).wrapping_add(a1 * b1) as u32))
        })
    }

    /// Reads each lane of `a` as four `u8`s, or with NEON `i8`s, and of `b` as four `i8`s, and adds their products.
    ///
    /// With `IN_HALVES`, each half of a lane is an `i16` that takes two of them and wraps, and those two must not
    /// themselves overflow one. Only AVX2 has that form, and without [`has_fused_products`] it has no other.
    #[inline(always)]
    fn add_byte_products<const IN_HALVES: bool>(self, a: Self, b: Self) -> Self {
        let (a, b) = (a.to_bits(), b.to_bits());
        let mut sum = self;
        for shift in [0, 8] {
            // Adding 0x1fe times the top bit of a byte extends its sign through 16 bits.
            let (a, b) = ((a >> shift) & 0x00ff_00ff, (b >> shift) & 0x00ff_00ff);
            let signs = b & 0x0080_0080;
            sum = sum.add_pair_products::<false>(Self::from_bits(a), Self::from_bits(b + (signs << 9) - (signs << 1)));
        }
        sum
    }

    /// The products that [`add_byte_products`](Self::add_byte_products) adds in halves. Only AVX2 has them.
    #[inline(always)]
    fn byte_pair_products(self, _weights: Self) -> Self {
        unreachable!("only AVX2 multiplies bytes in pairs")
    }

    /// Adds both `i16` halves of each lane of `pairs` to the `i32` lanes of `self`.
    #[inline(always)]
    fn add_halves(self, pairs: Self) -> Self {
        self.add_pair_products::<false>(pairs, Self::of(f32::from_bits(0x0001_0001)))
    }

    /// `(self * other + nudge) >> 31` for lanes that are `u32`, with a product of 64 bits.
    #[inline(always)]
    fn high_products(self, other: Self, nudge: Self) -> Self {
        let (a, b, nudge) = (self.to_bits(), other.to_bits(), nudge.to_bits());
        let high = |lane: usize| (u64::from(a[lane]) * u64::from(b[lane]) + u64::from(nudge[lane])) >> 31;
        Self::from_bits(Self::Words::from_fn(Self::level(), |lane| high(lane) as u32))
    }

    /// Reads each lane as an `i32`, and converts it.
    #[inline(always)]
    fn ints_to_floats(self) -> Self {
        Self::float_from(self.bitcast::<Self::Ints>())
    }

    /// The reverse, for whole numbers that fit.
    #[inline(always)]
    fn floats_to_ints(self) -> Self {
        self.to_int::<Self::Ints>().bitcast()
    }

    /// Reads each lane as an `i32`, and holds it within bounds.
    #[inline(always)]
    fn clip_ints(self, low: i32, high: i32) -> Self {
        self.bitcast::<Self::Ints>().max(low).min(high).bitcast()
    }

    /// The start of `from`, a byte to each lane as an integer, with zeros in the lanes past its end.
    #[inline(always)]
    fn load_bytes(from: &[u8]) -> Self {
        let mut bytes = [0; MAX_LANES];
        match from.get(..Self::LANES) {
            Some(whole) => bytes[..Self::LANES].copy_from_slice(whole),
            None => bytes[..from.len()].copy_from_slice(from),
        }
        Self::from_low_bytes(bytes)
    }

    /// The first of `bytes`, one to each lane.
    #[inline(always)]
    fn from_low_bytes(bytes: [u8; MAX_LANES]) -> Self {
        Self::from_bits(Self::Words::from_fn(Self::level(), |lane| bytes[lane].into()))
    }

    /// Rounds numbers of steps from `zero`, with halves to even, and writes the first `count` as bytes within `bounds`.
    ///
    /// # Safety
    /// As for [`write_low_bytes`](Self::write_low_bytes).
    #[inline(always)]
    unsafe fn write_steps(self, zero: i32, bounds: [i32; 2], to: *mut u8, count: usize) {
        let rounded = self.clip((bounds[0] - zero) as f32, (bounds[1] - zero) as f32) + ROUNDER;
        // SAFETY: the caller vouches for the bytes.
        unsafe { Self::from_bits(rounded.to_bits() + zero as u32).write_low_bytes(to, count) }
    }

    /// Writes the lowest byte of each of the first `count` lanes.
    ///
    /// # Safety
    /// `count` bytes, which are at most `LANES`, must be writable at `to`.
    #[inline(always)]
    unsafe fn write_low_bytes(self, to: *mut u8, count: usize) {
        // SAFETY: the caller vouches for `count` bytes, and there are as many to read.
        unsafe { to.copy_from_nonoverlapping(self.low_bytes().as_ptr(), count) }
    }

    /// The lowest byte of each lane, and then anything.
    #[inline(always)]
    fn low_bytes(self) -> [u8; MAX_LANES] {
        let words = self.to_bits();
        std::array::from_fn(|lane| words[lane % Self::LANES] as u8)
    }

    /// Converts `from` into `to`, which is as long.
    #[inline(always)]
    fn widen_halves(from: &[f16], to: &mut [MaybeUninit<f32>]) {
        to.fill(MaybeUninit::new(0.0));
        // SAFETY: they were just written.
        from.convert_to_f32_slice(unsafe { to.assume_init_mut() });
    }

    /// The reverse, to the nearest.
    #[inline(always)]
    fn narrow_to_halves(from: &[f32], to: &mut [f16]) {
        to.convert_from_f32_slice(from);
    }

    /// Writes 1 for each value that is not zero, and 0 for the others.
    #[inline(always)]
    fn store_truths(values: &[f32], out: &mut [u8]) {
        out.iter_mut().zip(values).for_each(|(out, &x)| *out = u8::from(x != 0.0));
    }

    /// Transposes the square that the first `LANES` vectors make.
    #[inline(always)]
    fn transpose(vectors: &mut [Self; MAX_LANES]) {
        // A perfect shuffle rotates the bits of each element's (vector, lane) address by one place.
        for _ in 0..Self::LANES.ilog2() {
            let before = *vectors;
            for pair in 0..Self::LANES / 2 {
                (vectors[2 * pair], vectors[2 * pair + 1]) = before[pair].interleave(before[pair + Self::LANES / 2]);
            }
        }
    }

    /// Keeps the first `count` lanes, and puts `filler` in the rest.
    #[inline(always)]
    fn first_or(self, count: usize, filler: f32) -> Self {
        Self::lane_numbers().simd_lt(Self::of(count as f32)).select(self, Self::of(filler))
    }

    /// Raises the lanes that are below `bound`. A NaN in `self` stays.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        if MAX_KEEPS_SECOND_NAN { bound.max(self) } else { self.simd_lt(bound).select(bound, self) }
    }

    /// Lowers the lanes that are above `bound`. A NaN in `self` stays.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        if MAX_KEEPS_SECOND_NAN { bound.min(self) } else { self.simd_gt(bound).select(bound, self) }
    }

    /// NumPy's `clip`: NaN stays, and `high` wins when the bounds cross.
    #[inline(always)]
    fn clip(self, low: f32, high: f32) -> Self {
        self.at_least(Self::of(low)).at_most(Self::of(high))
    }

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        other.is_nan().select(other, self.at_least(other))
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        other.is_nan().select(other, self.at_most(other))
    }
}

/// Whether this CPU multiplies and adds small integers in one instruction: at 256 bits on x86, where AVX-512 always
/// does, and bytes alone on Arm.
pub(crate) fn has_fused_products() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avxvnni");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

/// Whether the hardware's `max` and `min` give NaN when their second operand is NaN.
const MAX_KEEPS_SECOND_NAN: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Runs `$body` for each vector's worth `$span` of `0..$len`. The ragged end has a copy of its own, so that the
/// main loop is compiled knowing that its vectors are whole.
macro_rules! for_each_vector {
    ($V:ty, $span:ident in $len:expr => $body:block) => {{
        let (len, lanes) = ($len, <$V>::LANES);
        let mut start = 0;
        while start + lanes <= len {
            let $span = start..start + lanes;
            $body
            start += lanes;
        }
        if start < len {
            let $span = start..len;
            $body
        }
    }};
}
pub(crate) use for_each_vector;
