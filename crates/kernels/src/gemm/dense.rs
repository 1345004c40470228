//! Dense layers: rows times constant weights.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::narrow::narrow_row;
use super::row;
use super::{BLOCK_ROWS, Batches, Finisher, Left, Product, TILE_ROWS, Unpacked, Weights, Words};
use crate::context::{Blocks, SharedMut};
use crate::isa::dispatch;
use crate::simd::{MAX_LANES, Vector};
use crate::{Context, Epilogue, Exactness, Norm, NotFinite, Rows, RowsMut};

/// The words of narrowed rows that one thread keeps in L2 while it multiplies them.
const BLOCK_WORDS: usize = 32 * 1024;

/// The weights of a dense layer, packed once on one instruction set.
#[derive(Debug)]
pub struct Dense {
    weights: Weights,
    depth: usize,
}

impl Dense {
    /// Packs the `[k, n]` matrix whose element `(i, j)` is the little-endian f32 number `i * strides[0] + j * strides[1]`
    /// in `bytes`, which need not be aligned.
    pub fn new(cx: &Context, bytes: &[u8], shape: [usize; 2], strides: [usize; 2], exactness: Exactness) -> Self {
        Self::lazily(cx, || bytes, shape, strides, exactness)
    }

    /// [`new`](Self::new), asking for the bytes only if the context's store lacks the packed weights.
    pub fn lazily<B: AsRef<[u8]>>(
        cx: &Context,
        bytes: impl FnOnce() -> B,
        [k, n]: [usize; 2],
        strides: [usize; 2],
        exactness: Exactness,
    ) -> Self {
        let source = Unpacked::matrix(&[], (k, strides[0]), (n, strides[1]));
        Self { weights: source.pack_from(cx, exactness.narrows(k, n), bytes), depth: k }
    }

    /// [`new`](Self::new) and [`run`](Self::run), for weights that are used once. It takes any value.
    pub fn once(
        cx: &Context,
        (weights, strides): (&[f32], [usize; 2]),
        [m, k, n]: [usize; 3],
        a: Rows,
        exactness: Exactness,
        epilogue: &Epilogue,
        out: RowsMut,
    ) {
        let finisher = Finisher::new(epilogue, [m, n], out);
        exactness.for_one_call(m).or_direct(|exactness| {
            let layer = Self::new(&cx.for_one_call(), bytemuck::cast_slice(weights), [k, n], strides, exactness);
            let mut scratch = cx.borrow(layer.scratch_bytes(m, cx.threads()) / size_of::<f32>());
            layer.finish(&mut cx.with_scratch(scratch.floats_mut()), a, None, &finisher)
        });
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.depth, self.weights.panels.columns]
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        self.weights.bytes()
    }

    /// Whether it multiplies in 16 bits.
    pub fn is_narrow(&self) -> bool {
        self.weights.scales().is_some()
    }

    /// The scratch that [`run`](Self::run) needs for `m` rows on a pool of `threads`.
    pub fn scratch_bytes(&self, m: usize, threads: usize) -> usize {
        if self.is_narrow() { self.blocks(m, threads).scratch_bytes() } else { 0 }
    }

    /// Enough scratch for any number of rows up to `m`.
    pub(crate) fn most_scratch_bytes(&self, m: usize, threads: usize) -> usize {
        let block = m * (self.word_pitch() + 1) + threads * (self.word_pitch() + 1 + threads * self.depth + MAX_LANES);
        block.next_multiple_of(MAX_LANES) * size_of::<f32>()
    }

    /// `out = epilogue(a × weights)`, where `a` has `m` rows.
    pub fn run(&self, cx: &mut Context, m: usize, a: Rows, epilogue: &Epilogue, out: RowsMut) -> Result<(), NotFinite> {
        self.finish(cx, a, None, &Finisher::new(epilogue, [m, self.shape()[1]], out))
    }

    /// [`run`](Self::run) on rows that are normalised as they are narrowed, and so are never stored as floats.
    ///
    /// # Panics
    /// If the layer is not narrow.
    pub fn run_normalised(
        &self,
        cx: &mut Context,
        m: usize,
        a: Rows,
        norm: &Norm,
        epilogue: &Epilogue,
        out: RowsMut,
    ) -> Result<(), NotFinite> {
        assert!(self.is_narrow(), "only narrowing can normalise");
        self.finish(cx, a, Some(norm), &Finisher::new(epilogue, [m, self.shape()[1]], out))
    }

    pub(crate) fn finish(
        &self,
        cx: &mut Context,
        a: Rows,
        norm: Option<&Norm>,
        finisher: &Finisher,
    ) -> Result<(), NotFinite> {
        let m = finisher.shape[0];
        if m == 1 && row::suits(&self.weights) {
            row::multiply(cx, &a.data[..self.depth], &self.weights, finisher);
            return Ok(());
        }
        let Some(columns) = self.weights.scales() else {
            // SAFETY: these are all the rows, and nothing else has the output.
            unsafe { self.multiply(cx, a, 0..m, Words::Floats, finisher) };
            return Ok(());
        };
        a.check("the left operand", m, self.depth);
        let (pitch, is_finite) = (self.word_pitch(), AtomicBool::new(self.weights.is_finite()));
        self.blocks(m, cx.threads()).run(cx, |cx, rows, scratch| {
            let (words, rest) = scratch.split_at_mut(rows.len() * pitch);
            let (scales, spare) = rest.split_at_mut(rows.len());
            self.narrow_rows(cx, a.skip(rows.start), norm, words, scales, spare);
            if scales.iter().any(|scale| scale.is_nan()) {
                return is_finite.store(false, Ordering::Relaxed);
            }
            // SAFETY: each block has its own rows of the output.
            unsafe {
                self.multiply(cx, Rows::new(words, pitch), rows, Words::Scaled { rows: scales, columns }, finisher)
            };
        });
        if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
    }

    /// Rows that are a power of two apart would crowd into a few of the cache's sets.
    fn word_pitch(&self) -> usize {
        let words = self.weights.panels.depth;
        if words.is_multiple_of(256) { words + MAX_LANES } else { words }
    }

    /// Where there are more rows than columns, each thread narrows rows just before it multiplies them.
    fn blocks(&self, m: usize, threads: usize) -> Blocks {
        let is_tall = m > self.shape()[1];
        let own_rows = is_tall.then(|| (BLOCK_WORDS / self.word_pitch()).clamp(8 * TILE_ROWS, BLOCK_ROWS));
        Blocks::new(m, threads, own_rows, m, self.word_pitch() + 1).with_extra(threads * self.depth)
    }

    /// `spare` has a row for each thread.
    fn narrow_rows(
        &self,
        cx: &Context,
        a: Rows,
        norm: Option<&Norm>,
        words: &mut [f32],
        scales: &mut [f32],
        spare: &mut [f32],
    ) {
        let (depth, pitch, count) = (self.depth, self.word_pitch(), scales.len());
        let (words, scales, spare) = (SharedMut::new(words), SharedMut::new(scales), SharedMut::new(spare));
        cx.for_each_range(count, 2 * depth, |rows, thread| {
            // SAFETY: each task has its own rows, and no two run with the same thread number at once.
            let (words, scales, spare) = unsafe {
                (
                    words.slice(rows.start * pitch..rows.end * pitch),
                    scales.slice(rows.clone()),
                    spare.slice(thread * depth..(thread + 1) * depth),
                )
            };
            dispatch!(cx.isa(), V => for ((row, words), scale) in rows.zip(words.chunks_exact_mut(pitch)).zip(scales) {
                let mut row = &a.data[row * a.pitch..][..depth];
                if let Some(norm) = norm {
                    norm.row::<<V as Vector>::Paired>(row, spare);
                    row = spare;
                }
                *scale = narrow_row::<V>(row, words);
            });
        });
    }

    /// # Safety
    /// Nothing else may use these rows of the output.
    unsafe fn multiply(&self, cx: &Context, a: Rows, rows: Range<usize>, words: Words, finisher: &Finisher) {
        let left = Left {
            data: a.data,
            rows: &[(rows.len(), a.pitch)],
            segments: &[],
            depth: self.weights.panels.depth,
            step: 1,
        };
        let product =
            Product { left, panels: self.weights.panels, right: self.weights.words(), batches: Batches::SINGLE, words };
        // SAFETY: the caller vouches for the rows.
        unsafe { product.run_at(cx, finisher, [rows.start, 0]) };
    }
}
