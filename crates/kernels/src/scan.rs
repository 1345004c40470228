//! Work that goes along the middle axis of `[outer, n, inner]` one step after another.

use crate::Context;
use crate::layout::check_len;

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
    cx.for_each_part(out, n * inner, n * inner, |planes, out| {
        for (x, out) in x[planes.start * n * inner..].chunks_exact(n * inner).zip(out.chunks_exact_mut(n * inner)) {
            let at = |step: usize| if reverse { n - 1 - step } else { step } * inner;
            (0..inner).for_each(|i| out[at(0) + i] = if exclusive { zero } else { x[at(0) + i] });
            for step in 1..n {
                let source = at(step - usize::from(exclusive));
                if inner == 1 {
                    out[at(step)] = combine(out[at(step - 1)], x[source]);
                    continue;
                }
                let rows = out.get_disjoint_mut([step - 1, step].map(|step| at(step)..at(step) + inner));
                let [before, row] = rows.expect("each step has a row of its own");
                row.iter_mut()
                    .zip(before.iter().zip(&x[source..]))
                    .for_each(|(out, (&sum, &x))| *out = combine(sum, x));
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
