//! Softmax and log-softmax over one axis.

use crate::context::SharedMut;
use crate::fold::{LooseMax, Sum, fold, fold_map};
use crate::isa::dispatch;
use crate::layout::{check_len, pieces};
use crate::math::{EXP_COST, exp_nonpositive, log1p};
use crate::movement::Plane;
use crate::simd::*;
use crate::{Context, Isa};

/// Exponentials are summed in blocks of this many terms a lane, to keep long sums accurate.
const SUM_BLOCK: usize = 128;
/// A sum below this has a single term of one, which would round away the rest of it before the logarithm.
const SMALL_SUM: f32 = 1.5;
/// Rows up to this long would leave most of their time to the sums across lanes, so each gets a lane instead.
const SHORT_ROW: usize = 24;

/// Softmax over the middle axis of `[outer, n, inner]`. As in NumPy, a line of nothing but minus infinity gives NaN.
pub fn softmax(cx: &Context, shape: [usize; 3], x: &[f32], out: &mut [f32]) {
    normalise::<false>(cx, shape, x, out);
}

/// The logarithm of [`softmax`], without its underflow.
pub fn log_softmax(cx: &Context, shape: [usize; 3], x: &[f32], out: &mut [f32]) {
    normalise::<true>(cx, shape, x, out);
}

fn normalise<const LOG: bool>(cx: &Context, shape: [usize; 3], x: &[f32], out: &mut [f32]) {
    let [outer, n, inner] = shape;
    check_len("the input", x.len(), &shape);
    check_len("the output", out.len(), &shape);
    if x.is_empty() {
        return;
    }
    if inner == 1 {
        return cx.for_each_part(out, n, n * EXP_COST, |items, out| {
            let x = &x[items.start * n..];
            if n <= SHORT_ROW && outer >= MAX_LANES {
                return short_rows::<LOG>(cx.isa(), x, n, out);
            }
            dispatch!(cx.isa(), V => rows::<V, LOG>(x, n, out));
        });
    }
    let lanes = cx.isa().lanes();
    let (bands, out) = (inner.div_ceil(lanes), SharedMut::new(out));
    cx.for_each_range(outer * bands, n * lanes * EXP_COST, |items, _| {
        for item in items {
            let first = item % bands * lanes;
            let start = item / bands * n * inner + first;
            let (x, out) = (x[start..].as_ptr(), out.at(start));
            // SAFETY: the band lies inside both tensors, and is this item's alone.
            unsafe { band::<LOG>(cx.isa(), x, out, n, inner, inner - first) };
        }
    });
}

#[inline(always)]
fn rows<V: Vector, const LOG: bool>(x: &[f32], n: usize, out: &mut [f32]) {
    for (x, out) in x.chunks_exact(n).zip(out.chunks_exact_mut(n)) {
        let max = fold::<V, LooseMax>(x);
        out.copy_from_slice(x);
        let sum = exponentiate::<V::Paired>(out, max);
        let total = if !LOG {
            sum.recip()
        } else if sum < SMALL_SUM {
            fold_map::<V, Sum>(out, below_one).ln_1p()
        } else {
            sum.ln()
        };
        for_each_vector!(V, span in n => {
            let y = if LOG { V::load(&x[span.clone()]) - max - total } else { V::load(&out[span.clone()]) * total };
            y.store(&mut out[span]);
        });
    }
}

/// Turns blocks of rows into columns and back.
fn short_rows<const LOG: bool>(isa: Isa, x: &[f32], n: usize, out: &mut [f32]) {
    const BLOCK: usize = 64;
    let mut turned = [0.0; SHORT_ROW * BLOCK];
    for (x, out) in x.chunks(n * BLOCK).zip(out.chunks_mut(n * BLOCK)) {
        let (rows, turned, [pitch, block]) = (out.len() / n, turned.as_mut_ptr(), [n as isize, BLOCK as isize]);
        // SAFETY: `x` and `out` hold `rows` rows of `n`, and `turned` has room for `n` rows of a whole block.
        unsafe {
            Plane { shape: [n, rows], from: x.as_ptr(), from_strides: [1, pitch], to: turned, to_strides: [block, 1] }
                .copy(isa);
            for first in (0..rows).step_by(isa.lanes()) {
                band::<LOG>(isa, turned.add(first), turned.add(first), n, BLOCK, BLOCK - first);
            }
            let to = out.as_mut_ptr();
            Plane { shape: [rows, n], from: turned, from_strides: [1, block], to, to_strides: [pitch, 1] }.copy(isa);
        }
    }
}

#[inline(always)]
fn below_one<V: Vector>(power: V) -> V {
    power.simd_lt(V::of(1.0)).select(power, V::of(0.0))
}

/// Replaces each value by `exp(value - max)`, and returns their sum.
#[inline(always)]
pub(crate) fn exponentiate<V: Vector>(values: &mut [f32], max: f32) -> f32 {
    let mut total = V::of(0.0);
    for block in values.chunks_mut(SUM_BLOCK * V::LANES) {
        let mut sum = V::of(0.0);
        for_each_vector!(V, span in block.len() => {
            let part = &mut block[span];
            let power = exp_nonpositive(V::load(part) - max);
            power.store(part);
            sum += if part.len() == V::LANES { power } else { power.first_or(part.len(), 0.0) };
        });
        total += sum;
    }
    total.reduce_sum()
}

/// Normalises up to a vector's worth of neighbouring columns, each in a lane of its own.
///
/// # Safety
/// `n` rows of `min(width, LANES)` values, `pitch` apart, must be readable at `x` and writable at `out`, which may
/// be the same place.
unsafe fn band<const LOG: bool>(isa: Isa, x: *const f32, out: *mut f32, n: usize, pitch: usize, width: usize) {
    // SAFETY: the caller vouches for the rows.
    unsafe { dispatch!(isa, V => columns::<V, LOG>(x, out, n, pitch, width)) }
}

/// # Safety
/// As for [`band`].
#[inline(always)]
unsafe fn columns<V: Vector, const LOG: bool>(x: *const f32, out: *mut f32, n: usize, pitch: usize, width: usize) {
    // SAFETY: every access is to the first `width` lanes of a row below `n`.
    unsafe {
        let mut max = V::of(f32::NEG_INFINITY);
        for row in 0..n {
            max = max.max(V::read_up_to(x.add(row * pitch), width));
        }
        let (mut total, mut rest) = (V::of(0.0), V::of(0.0));
        for block in pieces(0..n, SUM_BLOCK) {
            let mut sum = V::of(0.0);
            for row in block {
                let shifted = V::read_up_to(x.add(row * pitch), width) - max;
                let power = exp_nonpositive(shifted);
                (if LOG { shifted } else { power }).write_up_to(out.add(row * pitch), width);
                sum += power;
                if LOG {
                    rest += below_one(power);
                }
            }
            total += sum;
        }
        let total = if LOG { log1p(total.simd_lt(V::of(SMALL_SUM)).select(rest, total - 1.0)) } else { total.recip() };
        for row in 0..n {
            let y = V::read_up_to(out.add(row * pitch), width);
            (if LOG { y - total } else { y * total }).write_up_to(out.add(row * pitch), width);
        }
    }
}
