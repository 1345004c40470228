//! Scaled dot-product attention that never stores its score matrix.
//!
//! Keys are taken a chunk at a time, and each query keeps a running maximum and sum, by which what it has gathered
//! so far is rescaled (the online softmax).

mod block;
mod narrow;
mod single;

use std::ops::Range;

use self::narrow::NarrowHead;
use crate::context::{MULTIPLY_ADDS_PER_COST, SharedMut};
use crate::isa::dispatch;
use crate::layout::{Axis, check_disjoint, check_fits, pieces, volume};
use crate::math::EXP_COST;
use crate::simd::MAX_LANES;
use crate::{Context, Exactness, Rows};

/// With fewer queries than this, most lanes of a block would be empty, so each goes by itself.
const MIN_BLOCK_QUERIES: usize = 4;

/// The shape and options of `softmax(q kᵀ scale + mask) v`.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The number of sequences.
    pub batch: usize,
    /// The heads of the queries and the output.
    pub heads: usize,
    /// The heads of the keys and values. Each serves `heads / kv_heads` consecutive query heads.
    pub kv_heads: usize,
    /// The queries in a sequence.
    pub queries: usize,
    /// The keys, and the values, in a sequence.
    pub keys: usize,
    /// How many of the first keys and values lie apart from the rest, as those in a cache do.
    pub cached: usize,
    /// The length of a query or a key.
    pub head_size: usize,
    /// The length of a value or a row of the output.
    pub value_size: usize,
    /// The factor on the dot products.
    pub scale: f32,
    /// Whether a query whose scores are all minus infinity gives zeros, rather than NaN.
    pub zero_masked_rows: bool,
    /// Whether the two products may be narrow. A head that is not finite never is.
    pub exactness: Exactness,
}

/// A tensor of contiguous rows, addressed by batch, head and row. `T` is `&[f32]` or `&mut [f32]`.
#[derive(Clone, Copy, Debug)]
pub struct Heads<T> {
    /// The elements, from the first row on.
    pub data: T,
    /// The steps between batches, heads and rows.
    pub strides: [usize; 3],
}

/// Terms that are added to the scaled scores.
#[derive(Clone, Copy, Debug)]
pub struct AttentionMask<'a> {
    /// The terms. They may be minus infinity or `f32::MIN`.
    pub data: &'a [f32],
    /// The steps between batches, heads, queries and keys; zero to broadcast.
    pub strides: [usize; 4],
}

impl<T> Heads<T> {
    fn axes(&self, [batch, heads, rows, len]: [usize; 4]) -> [Axis; 4] {
        [(batch, self.strides[0]), (heads, self.strides[1]), (rows, self.strides[2]), (len, 1)]
    }

    fn start(&self, batch: usize, head: usize) -> usize {
        batch * self.strides[0] + head * self.strides[1]
    }
}

impl<'a> Heads<&'a [f32]> {
    fn head(&self, batch: usize, head: usize) -> Rows<'a> {
        Rows::new(self.data.get(self.start(batch, head)..).unwrap_or_default(), self.strides[2])
    }
}

/// The checked operands of one head of one sequence.
struct Head<'a> {
    shape: &'a Attention,
    q: Rows<'a>,
    /// The keys and the values that are cached, and the rest.
    parts: [[Rows<'a>; 2]; 2],
    /// The terms from this head's first on, and the steps between queries and between keys.
    mask: Option<(&'a [f32], [usize; 2])>,
    out: *mut f32,
    out_pitch: usize,
}

impl<'a> Head<'a> {
    /// The keys and the values from number `first` to the end of its part.
    #[inline(always)]
    fn rows_from(&self, first: usize) -> [Rows<'a>; 2] {
        let (part, skipped) = first.checked_sub(self.shape.cached).map_or((0, first), |skipped| (1, skipped));
        self.parts[part].map(|rows| rows.skip(skipped))
    }

    /// The keys in chunks of at most `size`, each within one part.
    #[inline(always)]
    fn chunks(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        let Attention { cached, keys, .. } = *self.shape;
        pieces(0..cached, size).chain(pieces(cached..keys, size))
    }
}

impl Attention {
    /// The scratch that [`run`](Self::run) needs on a pool of `threads`.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        volume(&[threads.max(1), self.thread_scratch(), size_of::<f32>()])
    }

    fn thread_scratch(&self) -> usize {
        let len = if self.queries < MIN_BLOCK_QUERIES { single::SCRATCH_LEN } else { block::scratch_len(self) };
        NarrowHead::scratch_len(self) + len.next_multiple_of(MAX_LANES)
    }

    /// Attends with queries `q` over the keys and the values in `parts`: those that are cached, and the rest.
    /// With no keys at all, the output is zeros.
    pub fn run(
        &self,
        cx: &mut Context,
        q: Heads<&[f32]>,
        parts: [[Heads<&[f32]>; 2]; 2],
        mask: Option<AttentionMask>,
        out: Heads<&mut [f32]>,
    ) {
        let Self { batch, heads, kv_heads, queries, keys, head_size, value_size, .. } = *self;
        let out_shape = [batch, heads, queries, value_size];
        if out_shape.contains(&0) {
            return;
        }
        assert!(heads.is_multiple_of(kv_heads), "{kv_heads} key heads do not divide {heads} query heads");
        check_fits("q", q.data.len(), q.axes([batch, heads, queries, head_size]));
        for ([k, v], keys) in parts.into_iter().zip([self.cached, keys - self.cached]) {
            check_fits("k", k.data.len(), k.axes([batch, kv_heads, keys, head_size]));
            check_fits("v", v.data.len(), v.axes([batch, kv_heads, keys, value_size]));
        }
        check_fits("the output", out.data.len(), out.axes(out_shape));
        check_disjoint(out.axes(out_shape));
        if let Some(mask) = mask {
            check_fits("the mask", mask.data.len(), [batch, heads, queries, keys].into_iter().zip(mask.strides));
        }

        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(cx.threads()));
        let (scratch, out) = (SharedMut::new(scratch), Heads { data: SharedMut::new(out.data), strides: out.strides });
        let item_queries = if queries < MIN_BLOCK_QUERIES { 1 } else { block::QUERIES };
        let blocks = queries.div_ceil(item_queries);
        let score_cost = (head_size + value_size) / MULTIPLY_ADDS_PER_COST + EXP_COST;
        let cost = queries.min(item_queries).max(MIN_BLOCK_QUERIES) * keys * score_cost;
        cx.for_each_range(batch * heads * blocks, cost, |items, thread| {
            // SAFETY: no two tasks run with the same thread number at once.
            let scratch =
                unsafe { scratch.slice(thread * self.thread_scratch()..(thread + 1) * self.thread_scratch()) };
            let (shared, scratch) = scratch.split_at_mut(NarrowHead::scratch_len(self));
            let mut narrow = NarrowHead::suits(self).then(|| NarrowHead::new(self, shared));
            // Which keys and values have been narrowed, and whether they were finite.
            let mut narrowed = (None, false);
            for item in items {
                let (sequence, index, first) =
                    (item / blocks / heads, item / blocks % heads, item % blocks * item_queries);
                let kv_index = index / (heads / kv_heads);
                let head = Head {
                    shape: self,
                    q: q.head(sequence, index),
                    parts: parts.map(|part| part.map(|rows| rows.head(sequence, kv_index))),
                    mask: mask.filter(|_| keys > 0).map(|AttentionMask { data, strides }| {
                        (&data[sequence * strides[0] + index * strides[1]..], [strides[2], strides[3]])
                    }),
                    out: out.data.at(out.start(sequence, index)),
                    out_pitch: out.strides[2],
                };
                if let Some(narrow) = narrow.as_mut().filter(|_| narrowed.0 != Some((sequence, kv_index))) {
                    narrowed = (Some((sequence, kv_index)), narrow.fill(cx.isa(), &head));
                }
                // SAFETY: the operands were checked, and each item has its own rows of the output.
                unsafe {
                    if queries < MIN_BLOCK_QUERIES {
                        dispatch!(cx.isa(), V => single::attend::<V>(&head, first, scratch));
                    } else {
                        let (own, narrow) = (first..queries.min(first + item_queries), narrow.as_ref());
                        block::attend(cx.isa(), &head, narrow.filter(|_| narrowed.1), own, scratch);
                    }
                }
            }
        });
    }

    /// What a query's gathered values are multiplied by, given the sum of its weights.
    fn normaliser(&self, sum: f32) -> f32 {
        if sum == 0.0 && (self.zero_masked_rows || self.keys == 0) { 0.0 } else { sum.recip() }
    }
}

/// The running maximum starts finite, so that subtracting it from a score of minus infinity does not give NaN.
const INITIAL_MAX: f32 = f32::MIN;
