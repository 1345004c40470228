//! Winograd's convolution, along one axis or two. Tiles of the input are transformed, multiplied point by point with
//! transformed weights as ordinary matrix products, and transformed back, for a fraction of the multiplications.

mod cover;
pub(super) mod fleeting;
mod gradient;
mod grid;
mod points;
mod scheme;
mod tile;
mod transform;
mod weights;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use self::cover::Cover;
pub(crate) use self::gradient::weight_gradient;
pub(crate) use self::points::Points;
use self::points::staggered;
pub(crate) use self::scheme::Scheme;
use self::tile::Tiles;
use super::Filters;
use crate::context::{Blocks, SharedMut};
use crate::gemm::{Finisher, Panels, Weights, Words, narrow_row};
use crate::isa::dispatch;
use crate::simd::MAX_LANES;
use crate::{Context, NotFinite, Window};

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
        let (tiles, points, is_finite) = (self.tiles(window), self.points(), AtomicBool::new(true));
        let pitch = points.product_pitch();
        self.blocks(window, cx.threads()).run(cx, |cx, block, scratch| {
            let (inputs, rest) = scratch.split_at_mut(block.len() * points.input_pitch());
            let (products, rest) = rest.split_at_mut(block.len() * pitch);
            let (scales, spare) = rest.split_at_mut(block.len() * points.count);
            self.transform_inputs(cx, &tiles, x, block.clone(), [inputs, scales, spare]);
            let words = self.weights.scales().map_or(Words::Floats, |columns| Words::Scaled { rows: scales, columns });
            points.multiply(cx, inputs, (self.weights.words(), words), products);
            cx.for_each_part(products, pitch, 2 * pitch, |own, products| {
                for (tile, products) in own.zip(products.chunks_exact_mut(pitch)) {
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

    fn points(&self) -> Points {
        Points { count: self.scheme.points(), panels: self.weights.panels }
    }

    fn blocks(&self, window: &Window, threads: usize) -> Blocks {
        let (points, tiles) = (self.points(), Cover::new(self.scheme, window).count());
        let spare = if self.scheme.is_narrow { threads * points.count * staggered(self.depth()) } else { 0 };
        points.blocks(tiles, threads, points.count).with_extra(spare + MAX_LANES)
    }

    /// Narrow tiles are transformed in `spare`, which has room for one for each thread.
    fn transform_inputs(&self, cx: &Context, tiles: &Tiles, x: &[f32], block: Range<usize>, memory: [&mut [f32]; 3]) {
        let (points, pitch) = (self.scheme.points(), staggered(self.depth()));
        let (word_pitch, tile_pitch) = (self.points().point_pitch(), self.points().input_pitch());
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
}
