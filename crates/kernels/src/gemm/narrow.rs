//! Floats as scaled `i16`, which multiply twice as fast.
//!
//! Each row of the left operand and each column of the right is scaled to the same L2 norm, the largest whose square
//! fits an `i32`. By Cauchy and Schwarz no sum of products can then overflow, however the values lie.

use std::fmt::Debug;

use super::{Panels, Weights};
use crate::isa::dispatch;
use crate::simd::*;
use crate::{Context, Isa, Rows};

/// What a vector's scale is chosen from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Magnitude {
    pub(crate) squares: f32,
    pub(crate) largest: f32,
}

impl Magnitude {
    #[inline(always)]
    pub(crate) fn of<V: Vector>(x: &[f32]) -> Self {
        // Two chains of each, since one would wait on itself.
        let (mut squares, mut largest) = ([V::of(0.0); 2], [V::of(0.0); 2]);
        let mut take = |chain: usize, x: V| {
            squares[chain] = x.mul_add(x, squares[chain]);
            largest[chain] = largest[chain].max(x.abs());
        };
        let mut pairs = x.chunks_exact(2 * V::LANES);
        for pair in &mut pairs {
            take(0, V::load(&pair[..V::LANES]));
            take(1, V::load(&pair[V::LANES..]));
        }
        for rest in pairs.remainder().chunks(V::LANES) {
            take(0, V::load(rest));
        }
        Self { squares: (squares[0] + squares[1]).reduce_sum(), largest: largest[0].max(largest[1]).reduce_max() }
    }

    /// The factor for a vector of `len` elements. It is NaN if an element, or the sum of their squares, is not finite.
    #[inline(always)]
    pub(crate) fn factor(self, len: usize) -> f32 {
        // Just under the root of 2^31, less the most that rounding can add.
        let norm = 46_300.0 - 0.5 * (len as f32).sqrt();
        // The squares of tiny values vanish, so their norm is bounded another way.
        let own = if self.largest < 1e-15 { self.largest * (len as f32).sqrt() } else { self.squares.sqrt() };
        (norm / own).min(32_767.0 / self.largest).min(1e30) + self.squares * 0.0
    }
}

/// Writes `x * factor` as pairs of `i16`, ending an odd length with a zero.
#[inline(always)]
pub(crate) fn scale_into(x: &[f32], factor: f32, words: &mut [f32]) {
    let halves: &mut [i16] = bytemuck::cast_slice_mut(words);
    halves.iter_mut().zip(x).for_each(|(half, &x)| *half = (x * factor + ROUNDER).to_bits() as i16);
    if !x.len().is_multiple_of(2) {
        halves[x.len()] = 0;
    }
}

/// Narrows one row, and gives the scale that restores it, which is NaN if the row is not finite.
#[inline(always)]
pub(crate) fn narrow_row<V: Vector>(x: &[f32], words: &mut [f32]) -> f32 {
    let factor = Magnitude::of::<V>(x).factor(x.len());
    scale_into(x, factor, words);
    factor.recip()
}

/// The layout of some panels once their rows are paired.
fn narrow_panels(wide: Panels) -> Panels {
    Panels { depth: wide.depth.div_ceil(2), ..wide }
}

impl Weights {
    /// Packs `matrices` matrices as pairs, from the floats that `fill` packs. A column that is not finite gets a scale
    /// of NaN.
    pub(crate) fn narrow(
        cx: &Context,
        recipe: &dyn Debug,
        wide: Panels,
        matrices: usize,
        fill: impl FnOnce(&mut [f32]),
    ) -> Self {
        let panels = narrow_panels(wide);
        Self::build(cx, recipe, panels, matrices, matrices * wide.columns + MAX_LANES, |words, scales| {
            let mut floats = cx.memory_for_weights(wide.len(matrices));
            fill(floats.floats_mut());
            let (floats, scales) = (&*floats.floats_mut(), crate::context::SharedMut::new(scales));
            cx.for_each_part(words, panels.panel_len(), 4 * wide.panel_len(), |indices, words| {
                for (index, words) in indices.zip(words.chunks_exact_mut(panels.panel_len())) {
                    let (matrix, first) = (index / wide.count(), index % wide.count() * wide.width);
                    let start = matrix * wide.columns + first;
                    // SAFETY: each panel has its own columns.
                    let scales = unsafe { scales.slice(start..start + wide.width.min(wide.columns - first)) };
                    narrow_columns(
                        wide.isa,
                        Rows::new(&floats[index * wide.panel_len()..], wide.width),
                        wide.depth,
                        (words, wide.width),
                        scales,
                    );
                }
            });
        })
    }
}

/// Narrows each column of the first `depth` rows of `x`, pairing neighbouring rows. There is a scale for each column,
/// and the rows of `words` are `pitch` apart, which is whole vectors.
pub(crate) fn narrow_columns(isa: Isa, x: Rows, depth: usize, (words, pitch): (&mut [f32], usize), scales: &mut [f32]) {
    dispatch!(isa, V => for (first, scales) in (0..).step_by(V::LANES).zip(scales.chunks_mut(V::LANES)) {
        let lanes = scales.len();
        let (mut squares, mut largest) = (V::of(0.0), V::of(0.0));
        for index in 0..depth {
            let row = V::load(&x.data[index * x.pitch + first..][..lanes]);
            (squares, largest) = (row.mul_add(row, squares), largest.max(row.abs()));
        }
        let factors = V::from_fn(V::level(), |lane| Magnitude { squares: squares[lane], largest: largest[lane] }.factor(depth));
        (V::of(1.0) / factors).store(scales);
        for pair in 0..depth.div_ceil(2) {
            let low = V::load(&x.data[2 * pair * x.pitch + first..][..lanes]);
            let high = if 2 * pair + 1 < depth { V::load(&x.data[(2 * pair + 1) * x.pitch + first..][..lanes]) } else { V::of(0.0) };
            pair_up(low, high, factors).store(&mut words[pair * pitch + first..][..V::LANES]);
        }
    });
}

/// Scales and rounds two vectors, and makes a pair of each lane.
#[inline(always)]
pub(crate) fn pair_up<V: Vector>(low: V, high: V, factors: V) -> V {
    let (low, high) = (low * factors + ROUNDER, high * factors + ROUNDER);
    V::from_bits((low.to_bits() & 0xffff) | (high.to_bits() << 16))
}
