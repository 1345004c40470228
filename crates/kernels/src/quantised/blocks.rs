//! Dense layers of floats by weights of 4 or 8 bits, in blocks that share a scale, or by weights of `bf16`.
//!
//! A few rows are bound by reading the weights, and multiply them as they are unpacked. Many rows share a stretch of
//! weights that is widened into the cache for the ordinary tile.

use std::ops::Range;

use crate::context::{MULTIPLY_ADDS_PER_COST, SharedMut};
use crate::gemm::{Batches, Destination, Finisher, Left, Panels, Product, Words};
use crate::isa::dispatch;
use crate::layout::{pieces, volume};
use crate::simd::*;
use crate::{AlignedBuffer, Context, Epilogue, Isa, Rows, RowsMut};

/// The vectors of columns in a slab, whose rows lie together.
const VECTORS: usize = 2;
/// Up to this many rows, unpacking the weights for each is quicker than widening them once.
const FEW_ROWS: usize = 3;
/// The widened weights that one thread keeps in L2.
const WIDE_FLOATS: usize = 32 * 1024;
/// How far ahead, in words, the weights are fetched.
const LOOKAHEAD: usize = 512;

/// The shape of block weights.
#[derive(Clone, Copy, Debug)]
pub struct BlockShape {
    /// The size that is summed over.
    pub depth: usize,
    /// The size of a row of the result.
    pub columns: usize,
    /// The neighbours along the depth that share a scale: all of them, or a multiple of eight.
    pub block: usize,
    /// The bits of a weight: 4 or 8 for an integer, and 16 for the upper half of an `f32`, whose zero point must be zero.
    pub bits: usize,
}

/// Weights that stand for `(code - zero) * scale`, packed once on one instruction set.
#[derive(Debug)]
pub struct BlockDense {
    isa: Isa,
    /// With a block of whole words.
    shape: BlockShape,
    /// The zero point, if all blocks have the same.
    zero: Option<f32>,
    /// For each slab and block: a row of scales, one of zero points if they differ, and the rows of words.
    rows: AlignedBuffer,
}

impl BlockDense {
    /// Packs the unsigned `code(k, column)`. `parameters(block, column)` gives a scale and a zero point.
    pub fn new(
        cx: &Context,
        shape: BlockShape,
        code: impl Fn(usize, usize) -> u16 + Sync,
        parameters: impl Fn(usize, usize) -> [f32; 2] + Sync,
    ) -> Self {
        let BlockShape { depth, columns, block, bits } = shape;
        assert!(matches!(bits, 4 | 8 | 16) && depth > 0 && columns > 0, "{shape:?} cannot be packed");
        assert!(block >= depth || block.is_multiple_of(8), "{shape:?} has blocks that end within a word");
        let shape = BlockShape { block: block.min(depth).next_multiple_of(8), ..shape };
        let mut this = Self { isa: cx.isa(), shape, zero: None, rows: AlignedBuffer::zeroed(0) };
        let (blocks, width, fields, first_zero) = (this.blocks(), this.width(), 32 / bits, parameters(0, 0)[1]);
        let is_shared = (0..columns).all(|column| (0..blocks).all(|block| parameters(block, column)[1] == first_zero));
        this.zero = is_shared.then_some(first_zero);
        let mut rows = AlignedBuffer::zeroed(volume(&[columns.div_ceil(width), this.slab_len(), size_of::<u32>()]));
        cx.for_each_part(
            bytemuck::cast_slice_mut(&mut rows),
            this.block_len(),
            32 * this.block_len(),
            |items, rows| {
                for (item, rows) in items.zip(rows.chunks_exact_mut(this.block_len())) {
                    let (first, block) = (item / blocks * width, item % blocks);
                    let (head, words) = rows.split_at_mut(this.head_rows() * width);
                    for (lane, column) in (first..columns.min(first + width)).enumerate() {
                        for (row, parameter) in head.chunks_exact_mut(width).zip(parameters(block, column)) {
                            row[lane] = parameter.to_bits();
                        }
                        let ks = pieces(block * shape.block..depth.min((block + 1) * shape.block), fields);
                        for (row, ks) in words.chunks_exact_mut(width).zip(ks) {
                            row[lane] = ks.rev().fold(0, |word: u32, k| word << bits | u32::from(code(k, column)));
                        }
                    }
                }
            },
        );
        Self { rows, ..this }
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.shape.depth, self.shape.columns]
    }

    /// The bits of a weight.
    pub fn bits(&self) -> usize {
        self.shape.bits
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        self.rows.len()
    }

    fn width(&self) -> usize {
        VECTORS * self.isa.lanes()
    }

    fn blocks(&self) -> usize {
        self.shape.depth.div_ceil(self.shape.block)
    }

    fn head_rows(&self) -> usize {
        1 + usize::from(self.zero.is_none())
    }

    fn block_len(&self) -> usize {
        (self.head_rows() + self.shape.block * self.shape.bits / 32) * self.width()
    }

    fn slab_len(&self) -> usize {
        self.blocks() * self.block_len()
    }

    fn slab(&self, index: usize) -> &[f32] {
        &self.rows.floats()[index * self.slab_len()..][..self.slab_len()]
    }

    /// The layout of the columns that are widened at once.
    fn stretch(&self) -> Panels {
        let (depth, width) = (self.shape.depth, self.isa.tile_columns());
        Panels { isa: self.isa, depth, columns: (WIDE_FLOATS / (depth * width)).max(1) * width, width }
    }

    /// A row as [`Self::stage`] leaves it: each block, and then its sum.
    fn staged_len(&self) -> usize {
        self.blocks() * (self.shape.block + 1)
    }

    /// The scratch that [`run`](Self::run) needs for `m` rows on a pool of `threads`.
    pub fn scratch_bytes(&self, m: usize, threads: usize) -> usize {
        size_of::<f32>() * if m <= FEW_ROWS { m * self.staged_len() } else { threads * self.stretch().len(1) }
    }

    /// `out = epilogue(a × weights)`, where `a` has `m` rows.
    pub fn run(&self, cx: &mut Context, m: usize, a: Rows, epilogue: &Epilogue, out: RowsMut) {
        assert!(cx.isa() == self.isa, "weights packed for {} cannot run on {}", self.isa, cx.isa());
        a.check("the left operand", m, self.shape.depth);
        let finisher = Finisher::new(epilogue, [m, self.shape.columns], out);
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(m, cx.threads()));
        match self.shape.bits {
            4 => self.multiply::<4>(&cx, a, scratch, &finisher),
            8 => self.multiply::<8>(&cx, a, scratch, &finisher),
            _ => self.multiply::<16>(&cx, a, scratch, &finisher),
        }
    }

    fn multiply<const BITS: usize>(&self, cx: &Context, a: Rows, scratch: &mut [f32], finisher: &Finisher) {
        match finisher.shape[0] {
            ..=FEW_ROWS => self.few_rows::<BITS>(cx, a, scratch, finisher),
            _ => self.many_rows::<BITS>(cx, a, scratch, finisher),
        }
    }

    /// A code is masked but not shifted down its half of a word, so each element is divided by that code's place.
    #[inline(always)]
    fn stage<V: Vector, const BITS: usize>(&self, x: &[f32], staged: &mut [f32]) {
        let places = V::from_fn(V::level(), |lane| 1.0 / (1 << (lane * BITS % 16)) as f32);
        for (x, staged) in x.chunks(self.shape.block).zip(staged.chunks_exact_mut(self.shape.block + 1)) {
            let mut sum = V::of(0.0);
            for_each_vector!(V, span in self.shape.block => {
                let x = V::load(x.get(span.start..).unwrap_or_default());
                (x * places).store(&mut staged[span]);
                sum += x;
            });
            staged[self.shape.block] = if BITS == 16 { 0.0 } else { sum.reduce_sum() };
        }
    }

    fn few_rows<const BITS: usize>(&self, cx: &Context, a: Rows, staged: &mut [f32], finisher: &Finisher) {
        let (BlockShape { depth, columns, .. }, width, m) = (self.shape, self.width(), finisher.shape[0]);
        dispatch!(self.isa, V => for (row, staged) in staged.chunks_exact_mut(self.staged_len()).enumerate() {
            self.stage::<V, BITS>(&a.skip(row).data[..depth], staged);
        });
        let (staged, addends) = (&*staged, || finisher.addends(0, 0));
        cx.for_each_range(columns.div_ceil(width), m * width * (depth / 3 + finisher.cost()), |slabs, _| {
            let to = Destination {
                out: finisher.at(0, 0),
                pitch: finisher.pitch,
                addends: &addends(),
                clamp: finisher.clamp(),
            };
            // SAFETY: each task has its own columns of the output.
            unsafe {
                dispatch!(self.isa, V => for slab in slabs.clone() {
                    for (row, x) in staged.chunks_exact(self.staged_len()).enumerate() {
                        let sums = self.dot::<V, BITS>(x, self.slab(slab));
                        for (sum, column) in sums.into_iter().zip((slab * width..columns).step_by(V::LANES)) {
                            to.store([[sum]], [row, column], V::LANES.min(columns - column));
                        }
                    }
                });
                finisher.run_tail(self.isa, 0..m, slabs.start * width..columns.min(slabs.end * width));
            }
        });
    }

    /// A block's scales and zero points, and its rows of words.
    #[inline(always)]
    fn open<'b, V: Vector>(&self, block: &'b [f32]) -> ([[V; VECTORS]; 2], &'b [f32]) {
        let (head, words) = block.split_at(self.head_rows() * VECTORS * V::LANES);
        let mut parameters = [[V::of(self.zero.unwrap_or(0.0)); VECTORS]; 2];
        for v in 0..VECTORS {
            parameters[0][v] = V::load(&head[v * V::LANES..][..V::LANES]);
            if self.zero.is_none() {
                parameters[1][v] = V::load(&head[(VECTORS + v) * V::LANES..][..V::LANES]);
            }
        }
        (parameters, words)
    }

    /// One staged row times one slab.
    #[inline(always)]
    fn dot<V: Vector, const BITS: usize>(&self, x: &[f32], slab: &[f32]) -> [V; VECTORS] {
        let mut totals = [V::of(0.0); VECTORS];
        for (x, block) in x.chunks_exact(self.shape.block + 1).zip(slab.chunks_exact(self.block_len())) {
            let ([scales, zeros], words) = self.open::<V>(block);
            // Each half of a word has sums of its own, which hides the multiply-add's latency.
            let mut sums = [[V::of(0.0); VECTORS]; 2];
            prefetch(block.as_ptr().wrapping_add(LOOKAHEAD));
            for (x, words) in x.chunks_exact(32 / BITS).zip(words.chunks_exact(VECTORS * V::LANES)) {
                prefetch(words.as_ptr().wrapping_add(LOOKAHEAD));
                for field in 0..32 / BITS {
                    let (half, place, x) = (field * BITS / 16, field * BITS % 16, V::of(x[field]));
                    for v in 0..VECTORS {
                        let code = code::<V, BITS>(V::load(&words[v * V::LANES..]), 16 * half, place);
                        sums[half][v] = code.mul_add(x, sums[half][v]);
                    }
                }
            }
            for v in 0..VECTORS {
                let centred = zeros[v].mul_add(V::of(-x[self.shape.block]), sums[0][v] + sums[1][v]);
                totals[v] = centred.mul_add(scales[v], totals[v]);
            }
        }
        totals
    }

    fn many_rows<const BITS: usize>(&self, cx: &Context, a: Rows, scratch: &mut [f32], finisher: &Finisher) {
        let (BlockShape { depth, columns, .. }, stretch, m) = (self.shape, self.stretch(), finisher.shape[0]);
        let (scratch, len, alone) = (SharedMut::new(scratch), stretch.len(1), cx.alone());
        // A narrow layer is shared out by rows too, at the cost of widening it for each part.
        let (panels, part) = (columns.div_ceil(stretch.width), cx.threads());
        let parts = if panels >= part { 1 } else { part.min(m) };
        cx.for_each_range(
            parts * panels,
            (1 + m / parts / MULTIPLY_ADDS_PER_COST) * stretch.panel_len(),
            |items, thread| {
                // SAFETY: no two tasks run with the same thread number at once.
                let wide = unsafe { scratch.slice(thread * len..(thread + 1) * len) };
                for part in items.start / panels..items.end.div_ceil(panels) {
                    let [start, end] = [items.start.max(part * panels), items.end.min((part + 1) * panels)]
                        .map(|item| columns.min((item - part * panels) * stretch.width));
                    let rows = crate::layout::share(m, parts, part);
                    for own in pieces(start..end, stretch.columns) {
                        dispatch!(self.isa, V => self.widen::<V, BITS>(own.clone(), stretch, wide));
                        let panels = Panels { columns: own.len(), ..stretch };
                        let left = Left {
                            data: a.skip(rows.start).data,
                            rows: &[(rows.len(), a.pitch)],
                            segments: &[],
                            depth,
                            step: 1,
                        };
                        let right = &wide[..panels.len(1)];
                        let product = Product { left, panels, right, batches: Batches::SINGLE, words: Words::Floats };
                        // SAFETY: each item has its own block of the output.
                        unsafe { product.run_at(&alone, finisher, [rows.start, own.start]) };
                    }
                }
            },
        );
    }

    /// Writes some columns, from the start of a slab on, as panels of floats.
    #[inline(always)]
    fn widen<V: Vector, const BITS: usize>(&self, columns: Range<usize>, panels: Panels, wide: &mut [f32]) {
        let width = VECTORS * V::LANES;
        for first in (0..columns.len()).step_by(width) {
            let panel = &mut wide[first / panels.width * panels.panel_len()..][..panels.panel_len()];
            let mut rows = panel.chunks_exact_mut(panels.width);
            for block in self.slab((columns.start + first) / width).chunks_exact(self.block_len()) {
                let ([scales, zeros], words) = self.open::<V>(block);
                for words in words.chunks_exact(width) {
                    for (field, row) in (0..32 / BITS).zip(&mut rows) {
                        let row = &mut row[first % panels.width..][..width];
                        for v in 0..VECTORS {
                            let code = code::<V, BITS>(V::load(&words[v * V::LANES..]), field * BITS, 0);
                            ((code - zeros[v]) * scales[v]).store(&mut row[v * V::LANES..]);
                        }
                    }
                }
            }
        }
    }
}

/// The code that lies `shift + place` bits up each word, times `2^place`.
#[inline(always)]
fn code<V: Vector, const BITS: usize>(words: V, shift: usize, place: usize) -> V {
    match BITS {
        16 => V::from_bits((words.to_bits() >> shift as u32) << 16),
        _ => V::from_bits((words.to_bits() >> shift as u32) & (((1 << BITS) - 1) << place)).ints_to_floats(),
    }
}
