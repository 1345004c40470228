//! Attention for a block of queries, on the product's tile.
//!
//! Everything is held transposed, with a query in each lane: `scoresᵀ = k qᵀ` and `outᵀ = vᵀ weightsᵀ`. So keys and
//! values are left operands, which are read in place, and the softmax needs no sums across lanes.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::narrow::NarrowHead;
use super::{Attention, Head, INITIAL_MAX};
use crate::gemm::{Addend, Destination, Magnitude, Pairs, Scales, Strip, TILE_ROWS, narrow_columns, pair_up};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces};
use crate::math::{exp_nonpositive, exp_rough};
use crate::movement::Plane;
use crate::simd::*;
use crate::{Isa, Rows};

/// The queries in a block: whole panels on every instruction set.
pub(super) const QUERIES: usize = 128;
/// The most keys in a chunk. Their scores stay in L1.
const KEYS: usize = 16 * TILE_ROWS;
/// The most rows in one strip of the output.
const STRIP_ROWS: usize = KEYS;
/// Room for the scores and the mask's terms of one chunk, on the widest tile.
const CHUNK_LEN: usize = 2 * KEYS * 4 * MAX_LANES;

pub(super) fn scratch_len(shape: &Attention) -> usize {
    let (panels, values) = ((2 * shape.head_size + shape.value_size + 4) * QUERIES, KEYS * shape.value_size);
    CHUNK_LEN + panels + values
}

/// The keys in each chunk but the last, which is an even number.
pub(super) fn key_chunks(keys: usize) -> usize {
    even_piece(keys, KEYS).next_multiple_of(TILE_ROWS)
}

/// # Safety
/// The head's operands must fit its shape, and the queries' rows of the output be writable by this thread alone.
pub(super) unsafe fn attend(
    isa: Isa,
    head: &Head,
    narrow: Option<&NarrowHead>,
    queries: Range<usize>,
    scratch: &mut [f32],
) {
    let shape = head.shape;
    let (chunk, mut rest) = scratch.split_at_mut(CHUNK_LEN);
    let mut panels = ArrayVec::<Panel, { QUERIES / 8 }>::new();
    for queries in pieces(queries.clone(), isa.tile_columns()) {
        let width = queries.len().next_multiple_of(isa.lanes());
        let mut take = |rows: usize| rest.split_off_mut(..rows * width).expect("scratch holds every panel");
        let (q, out, max, sum) = (take(shape.head_size), take(shape.value_size), take(1), take(1));
        let narrow = narrow.map(|head| Narrow {
            head,
            q: take(shape.head_size.div_ceil(2)),
            q_scales: take(1),
            weight_scales: take(1),
        });
        panels.push(Panel { isa, head, queries, width, q, out, max, sum, narrow });
    }
    // SAFETY: the caller vouches for the head, and the keys are among its own.
    unsafe {
        panels.iter_mut().for_each(|panel| panel.start());
        // The panels take turns at each chunk, while its keys and values are in cache.
        for keys in head.chunks(key_chunks(shape.keys)) {
            let [_, mut values] = head.rows_from(keys.start);
            if queries.len() > MAX_LANES && narrow.is_none() {
                values = compact(values, keys.len(), shape.value_size, rest);
            }
            panels.iter_mut().for_each(|panel| panel.absorb(keys.clone(), values, chunk));
        }
        panels.iter_mut().for_each(|panel| panel.finish());
    }
}

/// The first `count` rows with no gaps between them. Values are read down their columns, and rows that are a whole
/// model's width apart would crowd into a few of the cache's sets.
fn compact<'a>(rows: Rows<'a>, count: usize, len: usize, buffer: &'a mut [f32]) -> Rows<'a> {
    if rows.pitch <= len {
        return rows;
    }
    for (index, row) in buffer[..count * len].chunks_exact_mut(len).enumerate() {
        row.copy_from_slice(&rows.skip(index).data[..len]);
    }
    Rows::new(buffer, len)
}

/// The state of a tile's width of queries. Each buffer has rows of `width`, and a column for each query.
struct Panel<'a> {
    isa: Isa,
    head: &'a Head<'a>,
    queries: Range<usize>,
    width: usize,
    q: &'a mut [f32],
    out: &'a mut [f32],
    max: &'a mut [f32],
    sum: &'a mut [f32],
    narrow: Option<Narrow<'a>>,
}

/// What a panel needs besides, to multiply in 16 bits.
struct Narrow<'a> {
    head: &'a NarrowHead<'a>,
    q: &'a mut [f32],
    q_scales: &'a mut [f32],
    /// What restores the weights of the current chunk.
    weight_scales: &'a mut [f32],
}

impl Panel<'_> {
    /// # Safety
    /// As for [`attend`].
    unsafe fn start(&mut self) {
        self.out.fill(0.0);
        self.max.fill(INITIAL_MAX);
        self.sum.fill(0.0);
        let q = self.head.q.skip(self.queries.start);
        // SAFETY: `q` has a row of the head's size for each query.
        unsafe { transpose_into(self.isa, q.data, [q.pitch, 1], self.queries.len(), self.q, self.width) };
        let scale = self.head.shape.scale;
        self.q.iter_mut().for_each(|element| *element *= scale);
        if let Some(narrow) = &mut self.narrow {
            narrow_columns(
                self.isa,
                Rows::new(self.q, self.width),
                self.head.shape.head_size,
                (narrow.q, self.width),
                narrow.q_scales,
            );
        }
    }

    /// Takes one chunk of keys, and their values `v`, into account.
    ///
    /// # Safety
    /// As for [`attend`], and `keys` must be at most [`KEYS`] of the head's.
    unsafe fn absorb(&mut self, keys: Range<usize>, v: Rows, chunk: &mut [f32]) {
        let mask = self.head.mask;
        let (scores, terms) = chunk[..2 * keys.len() * self.width].split_at_mut(keys.len() * self.width);
        let [k, _] = self.head.rows_from(keys.start);
        // SAFETY: the head has these keys, and the mask a term for each of them and each query.
        unsafe {
            let (left, strides, panel, scales) = match &self.narrow {
                None => (k.data, [k.pitch, 1], &*self.q, None),
                Some(Narrow { head, q, q_scales, .. }) => {
                    let [words, scales] = head.keys(keys.clone());
                    (words, [head.key_pitch, 1], &**q, Some([scales, q_scales]))
                }
            };
            multiply(self.isa, (left, strides), (panel, self.width), scales, scores, false);
            let terms = match mask {
                None => Terms::None,
                Some((data, [0, step])) => Terms::PerKey(&data[keys.start * step..], step),
                Some((data, strides)) => {
                    let data = &data[self.queries.start * strides[0] + keys.start * strides[1]..];
                    transpose_into(self.isa, data, strides, self.queries.len(), terms, self.width);
                    Terms::Full(terms)
                }
            };
            dispatch!(self.isa, V => if self.width.is_multiple_of(MAX_LANES) {
                self.weigh::<<V as Vector>::Paired>(keys.len(), scores, terms);
            } else {
                self.weigh::<V>(keys.len(), scores, terms);
            });
            let (left, step, rows, scales) = match &self.narrow {
                None => (v.data, v.pitch, keys.len(), None),
                Some(Narrow { head, weight_scales, .. }) => {
                    let [words, scales] = head.values(keys.start);
                    (words, head.value_pitch, keys.len().div_ceil(2), Some([scales, weight_scales]))
                }
            };
            multiply(self.isa, (left, [1, step]), (&scores[..rows * self.width], self.width), scales, self.out, true);
        }
    }

    /// Turns dot products into weights, and rescales what has been gathered to their new maximum.
    #[inline(always)]
    fn weigh<V: Vector>(&mut self, keys: usize, scores: &mut [f32], terms: Terms) {
        let width = self.width;
        for first in (0..width).step_by(V::LANES) {
            let lanes = first..first + V::LANES;
            let old_max = V::load(&self.max[lanes.clone()]);
            let mut max = V::of(INITIAL_MAX);
            for (index, row) in scores.chunks_exact_mut(width).enumerate() {
                let row = &mut row[first..][..V::LANES];
                let score = match terms {
                    Terms::None => V::load(row),
                    Terms::PerKey(terms, step) => V::load(row) + terms[index * step],
                    Terms::Full(terms) => V::load(row) + V::load(&terms[index * width + first..][..V::LANES]),
                };
                max = max.max(score);
                if !matches!(terms, Terms::None) {
                    score.store(row);
                }
            }
            let (own_max, max) = (max, max.max(old_max));
            let sum = match &mut self.narrow {
                None => exponentiate(scores, first, width, max),
                // Measured from the chunk's own maximum, weights keep their precision however small the chunk's share.
                Some(narrow) => {
                    let factor = Magnitude { squares: keys as f32, largest: 1.0 }.factor(keys);
                    let share = exp_nonpositive(own_max - max);
                    (share / factor).store(&mut narrow.weight_scales[lanes.clone()]);
                    exponentiate_into_pairs(scores, first, width, own_max, factor) * share
                }
            };
            let decay = exp_nonpositive(old_max - max);
            for row in self.out.chunks_exact_mut(width) {
                (V::load(&row[lanes.clone()]) * decay).store(&mut row[lanes.clone()]);
            }
            V::load(&self.sum[lanes.clone()]).mul_add(decay, sum).store(&mut self.sum[lanes.clone()]);
            max.store(&mut self.max[lanes]);
        }
    }

    /// # Safety
    /// As for [`attend`].
    unsafe fn finish(&mut self) {
        let Head { shape, out, out_pitch, .. } = *self.head;
        self.sum.iter_mut().for_each(|sum| *sum = shape.normaliser(*sum));
        for row in self.out.chunks_exact_mut(self.width) {
            row.iter_mut().zip(&*self.sum).for_each(|(value, factor)| *value *= factor);
        }
        let plane = Plane {
            shape: [self.queries.len(), shape.value_size],
            from: self.out.as_ptr(),
            from_strides: [1, self.width as isize],
            to: out.wrapping_add(self.queries.start * out_pitch),
            to_strides: [out_pitch as isize, 1],
        };
        // SAFETY: the buffer has a column for each query, and the caller vouches for their rows of the output.
        unsafe { plane.copy(self.isa) };
    }
}

/// Turns one vector of columns of `scores` into weights, and gives their sums.
#[inline(always)]
fn exponentiate<V: Vector>(scores: &mut [f32], first: usize, width: usize, max: V) -> V {
    let mut sum = V::of(0.0);
    for row in scores.chunks_exact_mut(width) {
        let weight = exp_nonpositive(V::load(&row[first..][..V::LANES]) - max);
        weight.store(&mut row[first..][..V::LANES]);
        sum += weight;
    }
    sum
}

/// [`exponentiate`], but the weights are multiplied by `factor` and paired, in the first half of the rows.
#[inline(always)]
fn exponentiate_into_pairs<V: Vector>(scores: &mut [f32], first: usize, width: usize, max: V, factor: f32) -> V {
    let (mut sum, rows) = (V::of(0.0), scores.len() / width);
    for pair in 0..rows.div_ceil(2) {
        let mut weights = [V::of(0.0); 2];
        for half in 0..2 {
            if 2 * pair + half < rows {
                weights[half] = exp_rough(V::load(&scores[(2 * pair + half) * width + first..][..V::LANES]) - max);
            }
        }
        pair_up(weights[0], weights[1], V::of(factor)).store(&mut scores[pair * width + first..][..V::LANES]);
        sum += weights[0] + weights[1];
    }
    sum
}

/// The mask's terms for one chunk of one panel.
#[derive(Clone, Copy)]
enum Terms<'a> {
    None,
    /// The same for every query, and this far apart.
    PerKey(&'a [f32], usize),
    /// Laid out like the scores.
    Full(&'a [f32]),
}

/// Makes the first `rows` rows of `from` the columns of `to`, and zeros its other columns.
///
/// # Safety
/// `from` must have those rows, each with an element for every row of `to`, and `rows` must not exceed `width`.
unsafe fn transpose_into(isa: Isa, from: &[f32], strides: [usize; 2], rows: usize, to: &mut [f32], width: usize) {
    if rows < width {
        to.fill(0.0);
    }
    let plane = Plane {
        shape: [to.len() / width, rows],
        from: from.as_ptr(),
        from_strides: [strides[1] as isize, strides[0] as isize],
        to: to.as_mut_ptr(),
        to_strides: [width as isize, 1],
    };
    // SAFETY: the caller vouches for the source, and the plane fits `to`.
    unsafe { plane.copy(isa) };
}

/// `out = left × panel`, or `out += left × panel`, where `panel` and `out` have rows of `width`. With `scales`, for the
/// rows and for the columns, the operands are pairs.
///
/// # Safety
/// `left` must have a row for each of `out`'s and a column for each of `panel`'s rows, and `width` be whole vectors.
unsafe fn multiply(
    isa: Isa,
    (left, [pitch, step]): (&[f32], [usize; 2]),
    (panel, width): (&[f32], usize),
    scales: Option<[&[f32]; 2]>,
    out: &mut [f32],
    add: bool,
) {
    let offsets: [usize; STRIP_ROWS] = std::array::from_fn(|row| row.wrapping_mul(pitch));
    for (part, out) in out.chunks_mut(STRIP_ROWS * width).enumerate() {
        let rows = &offsets[..out.len() / width];
        let out = out.as_mut_ptr();
        let previous = add.then_some(Addend { start: out, pitch: width });
        let strip = Strip {
            left: left.as_ptr().wrapping_add(part * STRIP_ROWS * pitch),
            rows,
            segments: if panel.is_empty() { &[] } else { &[0] },
            depth: panel.len() / width,
            step,
            panel: panel.as_ptr(),
            panel_pitch: width,
            columns: width,
            upcoming: None,
            pairs: scales.map(|[by_row, by_column]| {
                let (rows, columns) = (by_row[part * STRIP_ROWS..][..rows.len()].as_ptr(), by_column[..width].as_ptr());
                Pairs { resumes: false, scales: Some(Scales { rows, row_step: 1, columns }) }
            }),
            destination: Destination { out, pitch: width, addends: previous.as_slice(), clamp: None },
        };
        // SAFETY: the caller vouches for `left`, and the rest are whole slices.
        unsafe { strip.run(isa) };
    }
}
