//! Resampling, where each output is a weighted sum of a few inputs.

use crate::Context;
use crate::context::SharedMut;
use crate::isa::dispatch;
use crate::layout::{check_len, pieces};
use crate::simd::*;

/// Resamples `x`, of shape `[outer, n, inner]`, into `out`, of shape `[outer, outputs, inner]`. `taps` has `width`
/// (index, weight) pairs for each output. A weight of one alone copies exactly.
pub fn resample(
    cx: &Context,
    [outer, n, inner]: [usize; 3],
    taps: &[(usize, f32)],
    width: usize,
    x: &[f32],
    out: &mut [f32],
) {
    let outputs = taps.len() / width;
    check_len("the input", x.len(), &[outer, n, inner]);
    check_len("the output", out.len(), &[outer, outputs, inner]);
    cx.for_each_part(out, inner, inner * width, |rows, mut out| {
        for block in rows.start / outputs..rows.end.div_ceil(outputs) {
            let own = rows.start.saturating_sub(block * outputs)..outputs.min(rows.end - block * outputs);
            let out = out.split_off_mut(..own.len() * inner).expect("the part holds its rows");
            let (x, taps) = (&x[block * n * inner..][..n * inner], &taps[own.start * width..own.end * width]);
            // A constant width unrolls the sum.
            match (inner, width) {
                (1, 1) => blend_numbers(x, taps, 1, out),
                (1, 2) => blend_numbers(x, taps, 2, out),
                (1, _) => blend_numbers(x, taps, width, out),
                _ => dispatch!(cx.isa(), V => blend_rows::<V>(x, inner, taps, width, out)),
            }
        }
    });
}

#[inline(always)]
fn blend_numbers(x: &[f32], taps: &[(usize, f32)], width: usize, out: &mut [f32]) {
    for (out, taps) in out.iter_mut().zip(taps.chunks_exact(width)) {
        *out = taps.iter().map(|&(index, weight)| x[index] * weight).sum();
    }
}

#[inline(always)]
fn blend_rows<V: Vector>(x: &[f32], inner: usize, taps: &[(usize, f32)], width: usize, out: &mut [f32]) {
    for (out, taps) in out.chunks_exact_mut(inner).zip(taps.chunks_exact(width)) {
        for_each_vector!(V, span in inner => {
            let term = |index: usize| &x[index * inner..][span.clone()];
            let mut sum = V::load(term(taps[0].0)) * taps[0].1;
            for &(index, weight) in &taps[1..] {
                sum = V::load(term(index)).mul_add(V::of(weight), sum);
            }
            sum.store(&mut out[span]);
        });
    }
}

/// Interpolates each channel of one image, of shape `[channels, height, width]`, linearly at `positions`, which are
/// (row, column) pairs, into `out`, of shape `[channels, positions]`. Beyond the image lie zeros, or else its edge.
pub fn sample(
    cx: &Context,
    [channels, height, width]: [usize; 3],
    extends_edge: bool,
    x: &[f32],
    positions: &[[f32; 2]],
    out: &mut [f32],
) {
    /// The positions whose taps are worked out together, and then serve every channel.
    const BLOCK: usize = 128;
    check_len("the input", x.len(), &[channels, height, width]);
    check_len("the output", out.len(), &[channels, positions.len()]);
    let around = |position: f32, size: usize| {
        let position = position.clamp(-2.0, size as f32 + 1.0);
        let (below, share) = (position.floor() as isize, position - position.floor());
        [(below, 1.0 - share), (below + 1, share)].map(|(index, weight)| {
            let held = index.clamp(0, size as isize - 1);
            (held as usize, weight, extends_edge || held == index)
        })
    };
    let out = SharedMut::new(out);
    cx.for_each_range(positions.len().div_ceil(BLOCK), BLOCK * 4 * (channels + 8), |blocks, _| {
        for block in pieces(blocks.start * BLOCK..positions.len().min(blocks.end * BLOCK), BLOCK) {
            // A tap beyond the image gets an offset that no channel has.
            let mut taps = [[(0, 0.0); 4]; BLOCK];
            dispatch!(cx.isa(), _V => for (taps, &[row, column]) in taps.iter_mut().zip(&positions[block.clone()]) {
                let (rows, columns) = (around(row, height), around(column, width));
                for (corner, tap) in taps.iter_mut().enumerate() {
                    let (row, column) = (rows[corner / 2], columns[corner % 2]);
                    *tap = (if row.2 && column.2 { row.0 * width + column.0 } else { usize::MAX }, row.1 * column.1);
                }
            });
            for (channel, x) in x.chunks_exact(height * width).enumerate() {
                // SAFETY: each block has its own positions in every channel.
                let out = unsafe {
                    out.slice(channel * positions.len() + block.start..channel * positions.len() + block.end)
                };
                for (out, taps) in out.iter_mut().zip(&taps) {
                    *out = taps.iter().map(|&(at, weight)| x.get(at).map_or(0.0, |x| x * weight)).sum();
                }
            }
        }
    });
}
