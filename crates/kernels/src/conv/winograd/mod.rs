//! Winograd's convolution, along one axis or two. Tiles of the input are transformed, multiplied point by point with
//! transformed weights as ordinary matrix products, and transformed back, for a fraction of the multiplications.

pub(super) mod fleeting;
mod gradient;
mod grid;
mod scheme;
mod tile;
mod transform;
mod weights;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use self::gradient::weight_gradient;
pub(crate) use self::scheme::Scheme;
use self::tile::Tiles;
use super::Filters;
use crate::context::{Blocks, SharedMut};
use crate::gemm::{BLOCK_ROWS, Batches, Finisher, Left, Panels, Product, TILE_ROWS, Weights, Words, narrow_row};
use crate::isa::dispatch;
use crate::simd::MAX_LANES;
use crate::{Context, Epilogue, NotFinite, RowsMut, Window};

/// The floats of transformed inputs and products that one thread keeps in L2.
const BLOCK_FLOATS: usize = 72 * 1024;
/// Weights up to this size are streamed from L3 by each thread, for a few tiles at a time. Threads share out larger
/// ones, and take many tiles together.
const STREAMED_BYTES: usize = 3 << 20;

/// For each point, a packed matrix of `[chunk, input channel]` by output channel.
#[derive(Debug)]
pub(super) struct Winograd {
    scheme: Scheme,
    in_channels: usize,
    weights: Weights,
    /// What a tile reads beyond the image.
    zeros: Vec<f32>,
}

impl Winograd {
    pub(super) fn new(cx: &Context, filters: Filters, scheme: Scheme) -> Self {
        let shape = filters.shape;
        let panels = Panels::new(cx.isa(), scheme.chunks() * shape.in_channels, shape.out_channels);
        let fill = |out: &mut [f32]| {
            let (plain, out) = (weights::Plain::new(cx, filters, scheme), SharedMut::new(out));
            let (stretch, count) = (shape.in_channels * panels.width, panels.count() * scheme.chunks());
            cx.for_each_range(count, 2 * scheme.points() * stretch, |items, _| {
                for item in items {
                    let (panel, chunk) = (item / scheme.chunks(), item % scheme.chunks());
                    // SAFETY: each item has its own stretch of each point's matrix.
                    unsafe {
                        plain.transform(panel, chunk, 0..shape.in_channels, out.at(item * stretch), panels.len(1))
                    };
                }
            });
        };
        let weights = Weights::new(cx, &(shape, scheme), panels, scheme.points(), scheme.is_narrow, fill);
        Self { scheme, in_channels: shape.in_channels, weights, zeros: vec![0.0; shape.in_channels] }
    }

    pub(super) fn weights(&self) -> &Weights {
        &self.weights
    }

    pub(super) fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        self.blocks(window, threads).scratch_bytes()
    }

    pub(super) fn run(
        &self,
        cx: &mut Context,
        window: &Window,
        x: &[f32],
        finisher: &Finisher,
    ) -> Result<(), NotFinite> {
        assert!(window.axes.iter().all(|axis| axis.stride == 1), "the weights were transformed for unit strides");
        let (tiles, is_finite) = (self.tiles(window), AtomicBool::new(true));
        self.blocks(window, cx.threads()).run(cx, |cx, block, scratch| {
            let (inputs, rest) = scratch.split_at_mut(block.len() * self.input_pitch());
            let (products, rest) = rest.split_at_mut(block.len() * self.product_pitch());
            let (scales, spare) = rest.split_at_mut(block.len() * self.scheme.points());
            self.transform_inputs(cx, &tiles, x, block.clone(), [inputs, scales, spare]);
            self.multiply(cx, inputs, scales, products);
            cx.for_each_part(products, self.product_pitch(), 2 * self.product_pitch(), |own, products| {
                for (tile, products) in own.zip(products.chunks_exact_mut(self.product_pitch())) {
                    // SAFETY: `Conv::run` checked the output, and each tile has its own pixels of it.
                    if !unsafe { tiles.write(cx.isa(), block.start + tile, 0..finisher.shape[1], products, finisher) } {
                        is_finite.store(false, Ordering::Relaxed);
                    }
                }
            });
        });
        if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
    }

    fn tiles<'a>(&'a self, window: &Window) -> Tiles<'a> {
        Tiles::new(self.scheme, window, &self.zeros, [self.in_channels, self.weights.panels.columns])
    }

    fn depth(&self) -> usize {
        self.scheme.chunks() * self.in_channels
    }

    /// The distance between the points of a tile's floats, and between those of its words.
    fn point_pitches(&self) -> [usize; 2] {
        [self.depth(), self.weights.panels.depth].map(staggered)
    }

    fn input_pitch(&self) -> usize {
        staggered(self.scheme.points() * self.point_pitches()[1])
    }

    fn product_pitch(&self) -> usize {
        staggered(self.scheme.points() * self.weights.panels.columns)
    }

    fn blocks(&self, window: &Window, threads: usize) -> Blocks {
        let (count, per_tile) = (self.tiles(window).count(), self.input_pitch() + self.product_pitch());
        let is_streamed = self.weights.bytes() <= STREAMED_BYTES && count >= threads * 2 * TILE_ROWS;
        let own = is_streamed.then(|| (BLOCK_FLOATS / per_tile).clamp(3 * TILE_ROWS, BLOCK_ROWS));
        let spare = if self.scheme.is_narrow { threads * self.scheme.points() * self.point_pitches()[0] } else { 0 };
        Blocks::new(count, threads, own, BLOCK_ROWS, per_tile + self.scheme.points()).with_extra(spare + MAX_LANES)
    }

    /// Narrow tiles are transformed in `spare`, which has room for one for each thread.
    fn transform_inputs(&self, cx: &Context, tiles: &Tiles, x: &[f32], block: Range<usize>, memory: [&mut [f32]; 3]) {
        let ([pitch, word_pitch], points, tile_pitch) =
            (self.point_pitches(), self.scheme.points(), self.input_pitch());
        let lead = memory[2].as_ptr().align_offset(MAX_LANES * size_of::<f32>());
        let [inputs, scales, spare] = memory.map(SharedMut::new);
        cx.for_each_range(block.len(), 2 * tile_pitch, |own, thread| {
            for tile in own {
                // SAFETY: `Conv::run` checked the input. Each tile has its own row and scales, and no two tasks run
                // with the same thread number at once.
                unsafe {
                    let row = inputs.slice(tile * tile_pitch..(tile + 1) * tile_pitch);
                    if !self.scheme.is_narrow {
                        tiles.read(cx.isa(), block.start + tile, x, row, pitch);
                        continue;
                    }
                    let floats = spare.slice(lead + thread * points * pitch..lead + (thread + 1) * points * pitch);
                    tiles.read(cx.isa(), block.start + tile, x, floats, pitch);
                    dispatch!(cx.isa(), V => for point in 0..points {
                        let scale = narrow_row::<V>(&floats[point * pitch..][..self.depth()], &mut row[point * word_pitch..]);
                        scales.at(point * block.len() + tile).write(scale);
                    });
                }
            }
        });
    }

    fn multiply(&self, cx: &Context, inputs: &[f32], scales: &[f32], products: &mut [f32]) {
        let (panels, points, count) =
            (self.weights.panels, self.scheme.points(), products.len() / self.product_pitch());
        let product = Product {
            left: Left {
                data: inputs,
                rows: &[(count, self.input_pitch())],
                segments: &[],
                depth: panels.depth,
                step: 1,
            },
            panels,
            right: self.weights.words(),
            batches: Batches { left: &[(points, self.point_pitches()[1])], right: &[(points, 1)], side_by_side: true },
            words: self.weights.scales().map_or(Words::Floats, |columns| Words::Scaled { rows: scales, columns }),
        };
        let out = RowsMut::new(products, self.product_pitch());
        product.run(cx, &Finisher::new(&Epilogue::default(), [count, points * panels.columns], out));
    }
}

/// Room for `len` floats, as an odd number of cache lines, so that a run of such rows spreads over the cache's sets.
fn staggered(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
}
