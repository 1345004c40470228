//! The matrix product at each point, and the layout of a block of tiles around it.

use crate::context::Blocks;
use crate::gemm::{BLOCK_ROWS, Batches, Finisher, Left, Panels, Product, TILE_ROWS, Words};
use crate::simd::MAX_LANES;
use crate::{Context, Epilogue, RowsMut};

/// The floats of transformed inputs and products that one thread keeps in L2.
const BLOCK_FLOATS: usize = 72 * 1024;
/// Weights up to this size are streamed from L3 by each thread, for a few tiles at a time. Threads share out larger
/// ones, and take many tiles together.
pub(super) const STREAMED_BYTES: usize = 3 << 20;

/// Products that each have a packed matrix of one shape. A tile has a row of inputs and a row of products, and in each
/// the points lie side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Points {
    pub(crate) count: usize,
    pub(crate) panels: Panels,
}

impl Points {
    /// The words between the points of a tile's inputs.
    pub(crate) fn point_pitch(&self) -> usize {
        staggered(self.panels.depth)
    }

    pub(crate) fn input_pitch(&self) -> usize {
        staggered(self.count * self.point_pitch())
    }

    pub(crate) fn product_pitch(&self) -> usize {
        staggered(self.count * self.panels.columns)
    }

    /// Blocks whose scratch has both rows for each of `tiles`, and `more` floats.
    pub(crate) fn blocks(&self, tiles: usize, threads: usize, more: usize) -> Blocks {
        let (per_tile, bytes) = (self.input_pitch() + self.product_pitch(), self.panels.len(self.count) * 4);
        let is_streamed = bytes <= STREAMED_BYTES && tiles >= threads * 2 * TILE_ROWS;
        let own = is_streamed.then(|| (BLOCK_FLOATS / per_tile).clamp(3 * TILE_ROWS, BLOCK_ROWS));
        Blocks::new(tiles, threads, own, BLOCK_ROWS, per_tile + more)
    }

    pub(crate) fn multiply(&self, cx: &Context, inputs: &[f32], (right, words): (&[f32], Words), products: &mut [f32]) {
        let (Self { count, panels }, tiles) = (*self, products.len() / self.product_pitch());
        let rows = [(tiles, self.input_pitch())];
        let product = Product {
            left: Left { data: inputs, rows: &rows, segments: &[], depth: panels.depth, step: 1 },
            panels,
            right,
            batches: Batches { left: &[(count, self.point_pitch())], right: &[(count, 1)], side_by_side: true },
            words,
        };
        let out = RowsMut::new(products, self.product_pitch());
        product.run(cx, &Finisher::new(&Epilogue::default(), [tiles, count * panels.columns], out));
    }
}

/// Room for `len` floats, as an odd number of cache lines, so that a run of such rows spreads over the cache's sets.
pub(super) fn staggered(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
}
