//! Attention for one query, as in decoding: the keys and values are streamed once, where they lie.

use super::{Head, INITIAL_MAX};
use crate::fold::{LooseMax, fold};
use crate::gemm::{add_weighted_rows, dot_rows};
use crate::simd::Vector;
use crate::softmax::exponentiate;

/// The scores of one chunk of keys.
pub(super) const SCRATCH_LEN: usize = 1024;

/// # Safety
/// The query's row of the output must be writable by this thread alone.
#[inline(always)]
pub(super) unsafe fn attend<V: Vector>(head: &Head, query: usize, scratch: &mut [f32]) {
    let Head { shape, q, .. } = *head;
    // SAFETY: the caller vouches for the row.
    let out = unsafe { std::slice::from_raw_parts_mut(head.out.add(query * head.out_pitch), shape.value_size) };
    out.fill(0.0);
    let (mut max, mut sum) = (INITIAL_MAX, 0.0);
    for keys in head.chunks(SCRATCH_LEN) {
        let (scores, [k, v]) = (&mut scratch[..keys.len()], head.rows_from(keys.start));
        dot_rows::<V>(&q.skip(query).data[..shape.head_size], k, scores);
        scores.iter_mut().for_each(|score| *score *= shape.scale);
        if let Some((terms, [query_step, key_step])) = head.mask {
            for (score, key) in scores.iter_mut().zip(keys.clone()) {
                *score += terms[query * query_step + key * key_step];
            }
        }
        let new_max = max.max(fold::<V, LooseMax>(scores));
        let decay = (max - new_max).exp();
        (max, sum) = (new_max, sum * decay + exponentiate::<V::Paired>(scores, new_max));
        out.iter_mut().for_each(|value| *value *= decay);
        add_weighted_rows::<V>(scores, v, out);
    }
    let factor = shape.normaliser(sum);
    out.iter_mut().for_each(|value| *value *= factor);
}
