//! Large weights that are used once, as in training. Transformed, they would leave the caches before they were read,
//! so each thread transforms a few just before it multiplies them.

use std::sync::atomic::{AtomicBool, Ordering};

use super::points::{STREAMED_BYTES, staggered};
use super::tile::Tiles;
use super::{Scheme, weights};
use crate::context::SharedMut;
use crate::gemm::{BLOCK_ROWS, Batches, Finisher, Left, Panels, Product, Words};
use crate::layout::{even_piece, pieces};
use crate::{Context, ConvShape, Epilogue, Filters, NotFinite, RowsMut, Window};

/// The floats of transformed weights that a thread keeps in L2.
const WEIGHT_FLOATS: usize = 36 * 1024;

pub(in crate::conv) fn suits(scheme: Scheme, shape: ConvShape) -> bool {
    let weights = scheme.points() * scheme.chunks() * shape.in_channels * shape.out_channels;
    !scheme.is_narrow && weights * size_of::<f32>() > STREAMED_BYTES
}

/// `x` and the finisher must be for the window.
pub(in crate::conv) fn convolve(
    cx: &Context,
    (scheme, window): (Scheme, &Window),
    filters: Filters,
    x: &[f32],
    finisher: &Finisher,
) -> Result<(), NotFinite> {
    let (ConvShape { in_channels, out_channels, .. }, points) = (filters.shape, scheme.points());
    let plain = weights::Plain::new(&cx.for_one_call(), filters, scheme);
    let (zeros, width) = (vec![0.0; in_channels], plain.panels().width);
    let tiles = Tiles::new(scheme, window, &zeros, [in_channels, out_channels]);
    let (pitch, at_once) = (staggered(scheme.chunks() * in_channels), even_piece(tiles.cover.count(), BLOCK_ROWS));
    let (tile_pitch, product_pitch) = (staggered(points * pitch), staggered(points * width));
    // An odd depth spreads the points over the cache's sets.
    let depth = even_piece(in_channels, WEIGHT_FLOATS / (points * width)) | 1;
    let own_len = points * depth * width + at_once * product_pitch;
    let (mut inputs, mut scratch) = (cx.borrow(at_once * tile_pitch), cx.borrow(cx.threads() * own_len));
    let (scratch, is_finite) = (SharedMut::new(scratch.floats_mut()), AtomicBool::new(true));

    for block in pieces(0..tiles.cover.count(), at_once) {
        let inputs = &mut inputs.floats_mut()[..block.len() * tile_pitch];
        cx.for_each_part(inputs, tile_pitch, 2 * tile_pitch, |own, rows| {
            for (tile, row) in own.zip(rows.chunks_exact_mut(tile_pitch)) {
                // SAFETY: `x` is the window's input, and the row has room for every point.
                unsafe { tiles.read(cx.isa(), block.start + tile, x, row, pitch) };
            }
        });
        cx.run(plain.panels().count(), |panel, thread| {
            // SAFETY: no two tasks run with the same thread number at once.
            let own = unsafe { scratch.slice(thread * own_len..(thread + 1) * own_len) };
            let (right, products) = own.split_at_mut(points * depth * width);
            let (columns, nothing) = (panel * width..out_channels.min((panel + 1) * width), Epilogue::default());
            let shape = [block.len(), points * columns.len()];
            let mut to_products = Finisher::new(&nothing, shape, RowsMut::new(products, product_pitch));
            for chunk in 0..scheme.chunks() {
                for rows in pieces(0..in_channels, depth) {
                    let panels = Panels { depth: rows.len(), columns: columns.len(), ..plain.panels() };
                    // SAFETY: `right` holds this many rows of a panel for each point.
                    unsafe { plain.transform(panel, chunk, rows.clone(), right.as_mut_ptr(), panels.panel_len()) };
                    let product = Product {
                        left: Left {
                            data: &inputs[chunk * in_channels + rows.start..],
                            rows: &[(block.len(), tile_pitch)],
                            segments: &[],
                            depth: rows.len(),
                            step: 1,
                        },
                        panels,
                        right: &right[..panels.len(points)],
                        batches: Batches { left: &[(points, pitch)], right: &[(points, 1)], side_by_side: true },
                        words: Words::Floats,
                    };
                    product.run(&cx.alone(), &to_products);
                    to_products.accumulates = true;
                }
            }
            drop(to_products);
            for (tile, products) in block.clone().zip(products.chunks_exact_mut(product_pitch)) {
                // SAFETY: the finisher is for the window, and each task has its own columns of it.
                if !unsafe { tiles.write(cx.isa(), tile, columns.clone(), products, finisher) } {
                    is_finite.store(false, Ordering::Relaxed);
                }
            }
        });
    }
    if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
}
