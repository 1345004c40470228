//! Reductions over one axis.

use crate::context::SharedMut;
use crate::fold::{Fold, Max, Min, Product, Squares, Sum, fold};
use crate::isa::dispatch;
use crate::layout::check_len;
use crate::simd::*;
use crate::{Context, Isa};

/// The columns that are reduced side by side.
const BAND: usize = 64;
/// Longer columns are halved, which keeps the rounding error logarithmic in their length.
const MAX_RUN: usize = 128;
/// Longer rows are halved too. The limit is higher because a row is spread over many lanes.
const MAX_ROW: usize = 2048;

/// What [`reduce`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum; 0 of nothing.
    Sum,
    /// The mean; NaN of nothing.
    Mean,
    /// The sum of the squares.
    SumOfSquares,
    /// Their mean.
    MeanOfSquares,
    /// The largest value, or NaN if there is one; minus infinity of nothing.
    Max,
    /// The smallest value, or NaN if there is one; infinity of nothing.
    Min,
    /// The product; 1 of nothing.
    Product,
}

/// Reduces `x`, of shape `[outer, n, inner]`, to `out`, of shape `[outer, inner]`.
pub fn reduce(cx: &Context, reduction: Reduction, shape: [usize; 3], x: &[f32], out: &mut [f32]) {
    let [outer, n, inner] = shape;
    check_len("the input", x.len(), &shape);
    check_len("the output", out.len(), &[outer, inner]);
    match reduction {
        Reduction::Sum | Reduction::Mean => reduce_with::<Sum>(cx, shape, x, out),
        Reduction::SumOfSquares | Reduction::MeanOfSquares => reduce_with::<Squares>(cx, shape, x, out),
        Reduction::Max => reduce_with::<Max>(cx, shape, x, out),
        Reduction::Min => reduce_with::<Min>(cx, shape, x, out),
        Reduction::Product => reduce_with::<Product>(cx, shape, x, out),
    }
    if matches!(reduction, Reduction::Mean | Reduction::MeanOfSquares) {
        out.iter_mut().for_each(|sum| *sum /= n as f32);
    }
}

fn reduce_with<F: Fold>(cx: &Context, [outer, n, inner]: [usize; 3], x: &[f32], out: &mut [f32]) {
    if x.is_empty() {
        out.fill(F::IDENTITY);
    } else if inner == 1 && n > MAX_ROW {
        cx.for_each_part(out, 1, n, |rows, out| {
            rows.zip(out).for_each(|(row, out)| *out = fold_long_row::<F>(cx.isa(), &x[row * n..][..n]));
        });
    } else if inner == 1 {
        cx.for_each_part(
            out,
            1,
            n,
            |rows, out| dispatch!(cx.isa(), V => fold_rows::<V, F>(&x[rows.start * n..], n, out)),
        );
    } else if let Some(k) = [8, 4, 2].into_iter().find(|&k| k * inner <= BAND && n % k == 0 && n >= 8 * k) {
        // A few short rows make one that fills the vectors.
        cx.for_each_part(out, inner, n * inner, |planes, out| {
            for (plane, out) in planes.zip(out.chunks_exact_mut(inner)) {
                let wide = fold_band::<F>(cx.isa(), &x[plane * n * inner..], n / k, k * inner, k * inner);
                out.copy_from_slice(&fold_band::<F::Merge>(cx.isa(), &wide, k, inner, inner)[..inner]);
            }
        });
    } else {
        let (bands, out) = (inner.div_ceil(BAND), SharedMut::new(out));
        cx.for_each_range(outer * bands, n * inner.min(BAND), |items, _| {
            for item in items {
                let (plane, first) = (item / bands, item % bands * BAND);
                let width = BAND.min(inner - first);
                let totals = fold_band::<F>(cx.isa(), &x[plane * n * inner + first..], n, inner, width);
                let start = plane * inner + first;
                // SAFETY: each item has a band of the output to itself.
                unsafe { out.slice(start..start + width) }.copy_from_slice(&totals[..width]);
            }
        });
    }
}

#[inline(always)]
fn fold_rows<V: Vector, F: Fold>(x: &[f32], n: usize, out: &mut [f32]) {
    for (row, out) in x.chunks_exact(n).zip(out) {
        *out = fold::<V, F>(row);
    }
}

fn fold_long_row<F: Fold>(isa: Isa, x: &[f32]) -> f32 {
    if x.len() <= MAX_ROW {
        return dispatch!(isa, V => fold::<V, F>(x));
    }
    let (left, right) = x.split_at((x.len() / 2).next_multiple_of(BAND));
    fold_long_row::<F::Merge>(isa, &[fold_long_row::<F>(isa, left), fold_long_row::<F>(isa, right)])
}

/// Folds each of the first `width` columns, pairwise.
fn fold_band<F: Fold>(isa: Isa, x: &[f32], rows: usize, pitch: usize, width: usize) -> [f32; BAND] {
    if rows <= MAX_RUN {
        return dispatch!(isa, V => match width {
            BAND => fold_columns::<V, F>(x, rows, pitch, BAND),
            _ => fold_columns::<V, F>(x, rows, pitch, width),
        });
    }
    let top = rows / 2;
    let halves =
        [fold_band::<F>(isa, x, top, pitch, width), fold_band::<F>(isa, &x[top * pitch..], rows - top, pitch, width)];
    fold_band::<F::Merge>(isa, halves.as_flattened(), 2, BAND, width)
}

#[inline(always)]
fn fold_columns<V: Vector, F: Fold>(x: &[f32], rows: usize, pitch: usize, width: usize) -> [f32; BAND] {
    let mut totals = [F::IDENTITY; BAND];
    for row in 0..rows {
        let row = &x[row * pitch..][..width];
        for_each_vector!(V, span in width => {
            let total = &mut totals[span.start..];
            F::combine(V::load(total), F::term(V::load(&row[span]))).store(total);
        });
    }
    totals
}
