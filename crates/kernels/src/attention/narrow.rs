//! One head's keys and values in 16 bits, which all of its queries then share.

use std::ops::Range;

use super::block::key_chunks;
use super::{Attention, Head};
use crate::Isa;
use crate::gemm::{narrow_columns, narrow_row};
use crate::isa::dispatch;
use crate::simd::MAX_LANES;

/// With fewer queries or keys than this, narrowing costs more than it saves.
const MIN_LEN: usize = 48;

/// Each key has a scale, and so does each column of each chunk of values. Values are paired from key to key.
pub(super) struct NarrowHead<'a> {
    keys: &'a mut [f32],
    key_scales: &'a mut [f32],
    /// For each chunk, its scales and then its pairs, in rows of `value_pitch`.
    values: &'a mut [f32],
    pub(super) key_pitch: usize,
    pub(super) value_pitch: usize,
    chunk_keys: usize,
}

impl<'a> NarrowHead<'a> {
    pub(super) fn suits(shape: &Attention) -> bool {
        shape.exactness == crate::Exactness::Narrow
            && shape.cached == 0
            && shape.queries.min(shape.keys) >= MIN_LEN
            && shape.head_size >= 32
    }

    fn lens(shape: &Attention) -> [usize; 3] {
        let (chunk, value_pitch) = (key_chunks(shape.keys), shape.value_size.next_multiple_of(MAX_LANES));
        let values = shape.keys.div_ceil(chunk) * (1 + chunk / 2) * value_pitch;
        [values, shape.keys * shape.head_size.div_ceil(2), shape.keys]
    }

    pub(super) fn scratch_len(shape: &Attention) -> usize {
        if Self::suits(shape) { Self::lens(shape).iter().sum::<usize>().next_multiple_of(MAX_LANES) } else { 0 }
    }

    /// Takes its memory from the start of `scratch`.
    pub(super) fn new(shape: &Attention, scratch: &'a mut [f32]) -> Self {
        let (values, rest) = scratch.split_at_mut(Self::lens(shape)[0]);
        let (keys, key_scales) = rest.split_at_mut(Self::lens(shape)[1]);
        let (key_pitch, value_pitch) = (shape.head_size.div_ceil(2), shape.value_size.next_multiple_of(MAX_LANES));
        Self {
            keys,
            key_scales: &mut key_scales[..shape.keys],
            values,
            key_pitch,
            value_pitch,
            chunk_keys: key_chunks(shape.keys),
        }
    }

    /// Narrows a head, and says whether it was finite.
    pub(super) fn fill(&mut self, isa: Isa, head: &Head) -> bool {
        let shape = head.shape;
        dispatch!(isa, V => for (key, (words, scale)) in self.keys.chunks_exact_mut(self.key_pitch).zip(&mut *self.key_scales).enumerate() {
            *scale = narrow_row::<V>(&head.rows_from(0)[0].skip(key).data[..shape.head_size], words);
        });
        let mut is_finite = self.key_scales.iter().all(|scale| scale.is_finite());
        let chunk_len = self.chunk_len();
        for (first, chunk) in (0..shape.keys).step_by(self.chunk_keys).zip(self.values.chunks_exact_mut(chunk_len)) {
            let (scales, words) = chunk.split_at_mut(self.value_pitch);
            let (scales, count) = (&mut scales[..shape.value_size], self.chunk_keys.min(shape.keys - first));
            narrow_columns(isa, head.rows_from(0)[1].skip(first), count, (words, self.value_pitch), scales);
            is_finite &= scales.iter().all(|scale| scale.is_finite());
        }
        is_finite
    }

    /// The words and the scales of some keys.
    pub(super) fn keys(&self, keys: Range<usize>) -> [&[f32]; 2] {
        [&self.keys[keys.start * self.key_pitch..], &self.key_scales[keys]]
    }

    /// The words and the scales of the chunk of values that starts at a key.
    pub(super) fn values(&self, first: usize) -> [&[f32]; 2] {
        let (scales, words) = self.values[first / self.chunk_keys * self.chunk_len()..].split_at(self.value_pitch);
        [words, scales]
    }

    fn chunk_len(&self) -> usize {
        (1 + self.chunk_keys / 2) * self.value_pitch
    }
}
