//! One row times packed weights. A tile of one row has too few sums to hide the multiply-add's latency, so this takes
//! several panels side by side.

use super::{Destination, Finisher, Weights};
use crate::Context;
use crate::isa::dispatch;
use crate::simd::*;

/// The independent sums.
const CHAINS: usize = 8;
/// The weights that are read from the cache in one unit of [`MIN_TASK_COST`](crate::context::MIN_TASK_COST).
const WEIGHTS_PER_COST: usize = 2;

/// Whether the weights are floats, with enough columns for all the sums.
pub(super) fn suits(weights: &Weights) -> bool {
    weights.scales().is_none() && weights.panels.columns >= CHAINS * weights.panels.isa.lanes()
}

/// Computes an output of one row.
pub(super) fn multiply(cx: &Context, x: &[f32], weights: &Weights, finisher: &Finisher) {
    let (panels, band) = (weights.panels, CHAINS * cx.isa().lanes());
    assert!(cx.isa() == panels.isa, "weights packed for {} cannot run on {}", panels.isa, cx.isa());
    assert!(suits(weights) && finisher.shape == [1, panels.columns] && x.len() == panels.depth);
    let cost = band * (panels.depth / WEIGHTS_PER_COST + finisher.cost());
    cx.for_each_range(panels.columns.div_ceil(band), cost, |bands, _| {
        // SAFETY: the sizes were checked, and each task has its own columns.
        unsafe {
            dispatch!(cx.isa(), V => for index in bands.clone() {
                multiply_band::<V>(x, weights, index * band, finisher);
            });
            finisher.run_tail(cx.isa(), 0..1, bands.start * band..panels.columns.min(bands.end * band));
        }
    });
}

/// # Safety
/// The operands must fit each other, and the band of the output from column `first` on be this thread's alone.
#[inline(always)]
unsafe fn multiply_band<V: Vector>(x: &[f32], weights: &Weights, first: usize, finisher: &Finisher) {
    let (panels, width) = (weights.panels, V::TILE_VECTORS * V::LANES);
    let (mut sums, mut starts) = ([V::of(0.0); CHAINS], [weights.words().as_ptr(); CHAINS]);
    for (chain, start) in starts.iter_mut().enumerate() {
        // A band that hangs over the end reads the last panel again.
        let panel = (first / width + chain / V::TILE_VECTORS).min(panels.columns.saturating_sub(1) / width);
        *start = start.wrapping_add(panel * panels.panel_len() + chain % V::TILE_VECTORS * V::LANES);
    }
    // SAFETY: each panel has a row of `width` for each element of `x`, and only columns that exist are stored.
    unsafe {
        for (row, &x) in x.iter().enumerate() {
            for chain in 0..CHAINS {
                sums[chain] = V::of(x).mul_add(V::read(starts[chain].add(row * width)), sums[chain]);
            }
        }
        let addends = finisher.addends(0, 0);
        let to = Destination { out: finisher.at(0, 0), pitch: 0, addends: &addends, clamp: finisher.clamp() };
        if first + CHAINS * V::LANES <= panels.columns {
            return to.store([sums], [0, first], V::LANES);
        }
        for (column, sum) in (first..panels.columns).step_by(V::LANES).zip(sums) {
            to.store([[sum]], [0, column], V::LANES.min(panels.columns - column));
        }
    }
}
