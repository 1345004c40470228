//! The position of the largest or smallest element along an axis.

use crate::Context;
use crate::context::SharedMut;
use crate::fold::{Max, fold_map};
use crate::isa::dispatch;
use crate::layout::check_len;
use crate::simd::*;

/// Finds the best along the middle axis of `[outer, n, inner]`. NaN is the best of all.
#[derive(Clone, Copy, Debug)]
pub struct ArgMax {
    /// `[outer, n, inner]`. `n` must be at least one, and fit 32 bits.
    pub shape: [usize; 3],
    /// Whether the smallest is best.
    pub smallest: bool,
    /// Whether a tie goes to the last, or to the first.
    pub last: bool,
}

impl ArgMax {
    /// Writes the indices to `out`, of shape `[outer, inner]`.
    pub fn run(&self, cx: &Context, x: &[f32], out: &mut [i64]) {
        let [outer, n, inner] = self.shape;
        check_len("the input", x.len(), &self.shape);
        check_len("the output", out.len(), &[outer, inner]);
        if inner == 1 {
            return cx.for_each_part(out, 1, n + 32, |rows, out| {
                dispatch!(cx.isa(), V => for (row, out) in x[rows.start * n..].chunks_exact(n).zip(out) {
                    *out = self.in_row::<V>(row) as i64;
                });
            });
        }
        let (bands, out) = (inner.div_ceil(MAX_LANES), SharedMut::new(out));
        cx.for_each_range(outer * bands, 2 * n * inner.min(MAX_LANES), |items, _| {
            for (plane, first) in items.map(|item| (item / bands, item % bands * MAX_LANES)) {
                // SAFETY: each item has a band of the output to itself.
                let out = unsafe { out.slice(plane * inner + first..plane * inner + inner.min(first + MAX_LANES)) };
                dispatch!(cx.isa(), V => for (part, out) in out.chunks_mut(<V as Vector>::Paired::LANES).enumerate() {
                    let x = &x[plane * n * inner + first + part * <V as Vector>::Paired::LANES..];
                    self.in_columns::<<V as Vector>::Paired>(x, out);
                });
            }
        });
    }

    fn sign(&self) -> f32 {
        if self.smallest { -1.0 } else { 1.0 }
    }

    /// Finding the best value and then its place is quicker than carrying the place along.
    #[inline(always)]
    fn in_row<V: Vector>(&self, row: &[f32]) -> usize {
        let sign = self.sign();
        let best = sign
            * fold_map::<V, Max>(
                row,
                #[inline(always)]
                |x| x * sign,
            );
        let vectors = row.len().div_ceil(V::LANES);
        for step in 0..vectors {
            let start = if self.last { vectors - 1 - step } else { step } * V::LANES;
            let (x, lanes) = (V::load(&row[start..]), (row.len() - start).min(V::LANES));
            let found = (x.simd_eq(V::of(best)) | x.is_nan()).to_bitmask() & ((1 << lanes) - 1);
            if found != 0 {
                return start + if self.last { found.ilog2() } else { found.trailing_zeros() } as usize;
            }
        }
        unreachable!("the best is one of the row's")
    }

    /// Follows up to a vector of columns, each in a lane of its own.
    #[inline(always)]
    fn in_columns<V: Vector>(&self, x: &[f32], out: &mut [i64]) {
        let ([_, n, pitch], sign) = (self.shape, self.sign());
        // The first row that is visited keeps a tie.
        let (mut row, step) = if self.last { (n - 1, usize::MAX) } else { (0, 1) };
        let (mut best, mut places) = (V::of(f32::NEG_INFINITY), V::of(f32::from_bits(row as u32)));
        for _ in 0..n {
            // Lanes beyond the band are read if they are there, and ignored.
            let x = V::load(&x[row * pitch..]) * sign;
            let stays = x.simd_le(best) | best.is_nan();
            (best, places) = (stays.select(best, x), stays.select(places, V::of(f32::from_bits(row as u32))));
            row = row.wrapping_add(step);
        }
        out.iter_mut().zip(places.to_array()).for_each(|(out, place)| *out = place.to_bits().into());
    }
}
