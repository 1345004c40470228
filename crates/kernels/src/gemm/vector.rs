//! Products of one vector with a matrix that is used only once, and so is not worth packing.

use crate::Rows;
use crate::layout::pieces;
use crate::simd::*;

/// Independent sums, to hide the multiply-add's latency.
const CHAINS: usize = 4;
/// The rows that are summed in registers: few enough that the hardware prefetches them all.
const ROW_GROUP: usize = 16;

/// `out[i] = x · matrix[i]`.
#[inline(always)]
pub(crate) fn dot_rows<V: Vector>(x: &[f32], matrix: Rows, out: &mut [f32]) {
    if x.is_empty() {
        return out.fill(0.0);
    }
    let (groups, rest) = out.as_chunks_mut::<CHAINS>();
    for (group, out) in groups.iter_mut().enumerate() {
        *out = dots::<V, CHAINS>(x, matrix, group * CHAINS);
    }
    for (row, out) in rest.iter_mut().enumerate() {
        [*out] = dots::<V, 1>(x, matrix, groups.len() * CHAINS + row);
    }
}

#[inline(always)]
fn dots<V: Vector, const N: usize>(x: &[f32], matrix: Rows, first: usize) -> [f32; N] {
    let (mut rows, mut sums, mut totals) = ([x; N], [V::of(0.0); N], [0.0; N]);
    for r in 0..N {
        rows[r] = &matrix.data[(first + r) * matrix.pitch..][..x.len()];
    }
    for_each_vector!(V, span in x.len() => {
        let x = V::load(&x[span.clone()]);
        for r in 0..N {
            sums[r] = x.mul_add(V::load(&rows[r][span.clone()]), sums[r]);
        }
    });
    for r in 0..N {
        totals[r] = sums[r].reduce_sum();
    }
    totals
}

/// `out += Σ weights[i] * matrix[i]`.
#[inline(always)]
pub(crate) fn add_weighted_rows<V: Vector>(weights: &[f32], matrix: Rows, out: &mut [f32]) {
    // Rows that are whole pages apart share the cache's sets, and would push each other out.
    let rows_at_once = if matrix.pitch.is_multiple_of(256) { ROW_GROUP / 4 } else { ROW_GROUP };
    for group in pieces(0..weights.len(), rows_at_once) {
        let (weights, mut at) = (&weights[group.clone()], group.start * matrix.pitch);
        let mut bands = out.chunks_exact_mut(CHAINS * V::LANES);
        for out in &mut bands {
            add_band::<V, CHAINS>(weights, Rows::new(&matrix.data[at..], matrix.pitch), out);
            at += out.len();
        }
        for out in bands.into_remainder().chunks_mut(V::LANES) {
            add_band::<V, 1>(weights, Rows::new(&matrix.data[at..], matrix.pitch), out);
            at += out.len();
        }
    }
}

#[inline(always)]
fn add_band<V: Vector, const N: usize>(weights: &[f32], matrix: Rows, out: &mut [f32]) {
    let mut sums = [V::of(0.0); N];
    for (index, &weight) in weights.iter().enumerate() {
        let row = &matrix.data[index * matrix.pitch..][..out.len()];
        for v in 0..N {
            sums[v] = V::of(weight).mul_add(V::load(&row[v * V::LANES..]), sums[v]);
        }
    }
    for v in 0..N {
        let out = &mut out[v * V::LANES..];
        (sums[v] + V::load(out)).store(out);
    }
}
