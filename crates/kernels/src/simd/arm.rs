//! The NEON vector. Its 32 registers hold a tile of six rows by four vectors.

use std::arch::aarch64::*;
use std::arch::asm;

use fearless_simd::{Neon, SimdInto, f32x4, i32x4, u32x4};

use super::{MAX_LANES, Vector};

pub(crate) type PortableVector = f32x4<Neon>;

/// The same bits as another type of register.
#[inline(always)]
fn bits<T: bytemuck::Pod>(x: PortableVector) -> T {
    bytemuck::cast::<float32x4_t, _>(x.into())
}

#[inline(always)]
fn vector(bits: impl bytemuck::Pod) -> PortableVector {
    bytemuck::cast::<_, float32x4_t>(bits).simd_into(PortableVector::level())
}

impl Vector for PortableVector {
    type Level = Neon;
    type Words = u32x4<Neon>;
    type Ints = i32x4<Neon>;
    type Paired = Self;

    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn level() -> Neon {
        // SAFETY: NEON is part of the architecture.
        unsafe { Neon::assume_supported() }
    }

    /// Each operand's halves are parted once for a whole row or column of the tile.
    #[inline(always)]
    fn add_pair_products<const FUSED: bool>(self, a: Self, b: Self) -> Self {
        let (a, b) = (bits(a), bits(b));
        // SAFETY: NEON is part of the architecture.
        vector(unsafe {
            let sum = vmlal_s16(bits(self), vmovn_s32(a), vmovn_s32(b));
            vmlal_s16(sum, vshrn_n_s32::<16>(a), vshrn_n_s32::<16>(b))
        })
    }

    /// In assembly, since the intrinsic is not stable.
    #[inline(always)]
    fn add_byte_products<const IN_HALVES: bool>(self, a: Self, b: Self) -> Self {
        let mut sum: int32x4_t = bits(self);
        // SAFETY: the instruction touches only registers, and bytes are multiplied only where the CPU has it.
        unsafe {
            asm!(
                ".arch_extension dotprod",
                "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                inout(vreg) sum,
                in(vreg) bits::<int8x16_t>(a),
                in(vreg) bits::<int8x16_t>(b),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        vector(sum)
    }

    #[inline(always)]
    fn high_products(self, other: Self, nudge: Self) -> Self {
        let (a, b, nudge) = (bits(self), bits(other), bits(nudge));
        // SAFETY: NEON is part of the architecture.
        vector(unsafe {
            let low = vmlal_u32(vmovl_u32(vget_low_u32(nudge)), vget_low_u32(a), vget_low_u32(b));
            vshrn_high_n_u64::<31>(vshrn_n_u64::<31>(low), vmlal_high_u32(vmovl_high_u32(nudge), a, b))
        })
    }

    #[inline(always)]
    fn from_low_bytes(bytes: [u8; MAX_LANES]) -> Self {
        // SAFETY: NEON is part of the architecture.
        vector(unsafe { vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(bytemuck::cast(bytes))))) })
    }

    #[inline(always)]
    fn low_bytes(self) -> [u8; MAX_LANES] {
        // SAFETY: NEON is part of the architecture.
        bytemuck::cast(unsafe { vqtbl1q_u8(bits(self), bytemuck::cast([0x0c08_0400u32; 4])) })
    }
}
