//! Work that goes along the middle axis of `[outer, n, inner]` one step after another.

use crate::Context;
use crate::context::SharedMut;
use crate::layout::{check_len, even_piece};

/// Running totals: `combine` folds the elements up to each, or if `exclusive` those before it, starting from `zero`.
pub fn scan<T: Copy + Send + Sync>(
    cx: &Context,
    [outer, n, inner]: [usize; 3],
    [exclusive, reverse]: [bool; 2],
    (zero, combine): (T, impl Fn(T, T) -> T + Sync),
    x: &[T],
    out: &mut [T],
) {
    check_len("the input", x.len(), &[outer, n, inner]);
    let at = move |step: usize| if reverse { n - 1 - step } else { step };
    if inner == 1 {
        return cx.for_each_part(out, n, 2 * n, |lines, out| {
            for (x, out) in x[lines.start * n..].chunks_exact(n).zip(out.chunks_exact_mut(n)) {
                let mut total = x[at(0)];
                out[at(0)] = if exclusive { zero } else { total };
                for place in (1..n).map(at) {
                    let before = total;
                    total = combine(before, x[place]);
                    out[place] = if exclusive { before } else { total };
                }
            }
        });
    }
    check_len("the output", out.len(), &[outer, n, inner]);
    let (width, out) = (even_piece(inner, 1024), SharedMut::new(out));
    let bands = inner.div_ceil(width);
    cx.for_each_range(outer * bands, n * width, |items, _| {
        for (plane, first) in items.map(|item| (item / bands, item % bands * width)) {
            let row = |step: usize| {
                let start = (plane * n + at(step)) * inner;
                start + first..start + inner.min(first + width)
            };
            // SAFETY: each item has a band of the output to itself, and each row of that is taken once.
            let mut rows = (0..n).map(|step| unsafe { out.slice(row(step)) });
            let Some(mut before) = rows.next() else { return };
            if exclusive {
                before.fill(zero)
            } else {
                before.copy_from_slice(&x[row(0)])
            }
            for (step, out) in (usize::from(!exclusive)..).zip(rows) {
                out.iter_mut()
                    .zip(before.iter().zip(&x[row(step)]))
                    .for_each(|(out, (&sum, &x))| *out = combine(sum, x));
                before = out;
            }
        }
    });
}

/// Folds each line, from `start`, into `out`, of shape `[outer, inner]`. `fold` is also given each element's index.
pub fn fold_lines<T: Copy + Sync, S: Copy + Sync, U: Send>(
    cx: &Context,
    [outer, n, inner]: [usize; 3],
    (start, fold, finish): (S, impl Fn(S, usize, T) -> S + Sync, impl Fn(S) -> U + Sync),
    x: &[T],
    out: &mut [U],
) {
    /// The lines that are followed side by side, so that memory is read in order.
    const BAND: usize = 64;
    check_len("the input", x.len(), &[outer, n, inner]);
    check_len("the output", out.len(), &[outer, inner]);
    cx.for_each_part(out, inner, n * inner, |planes, out| {
        for (plane, out) in planes.zip(out.chunks_exact_mut(inner)) {
            let x = &x[plane * n * inner..][..n * inner];
            if let [only] = out {
                *only = finish(x.iter().enumerate().fold(start, |state, (index, &x)| fold(state, index, x)));
                continue;
            }
            for (band, out) in out.chunks_mut(BAND).enumerate() {
                let states = &mut [start; BAND][..out.len()];
                for (index, row) in x.chunks_exact(inner).enumerate() {
                    states.iter_mut().zip(&row[band * BAND..]).for_each(|(state, &x)| *state = fold(*state, index, x));
                }
                out.iter_mut().zip(states).for_each(|(out, state)| *out = finish(*state));
            }
        }
    });
}
