//! The gradient by the weights, which is the convolution read backwards: at each point, the transformed inputs times
//! the transformed cotangents, summed over the tiles and taken back to the taps.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Scheme;
use super::cover::Placing;
use super::grid;
use super::points::staggered;
use super::tile::Tiles;
use crate::context::SharedMut;
use crate::gemm::{Addend, Batches, Destination, Finisher, Left, Panels, Product, TILE_ROWS, Unpacked, Words};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces, share};
use crate::simd::*;
use crate::{Context, Epilogue, NotFinite, RowsMut, Window};

/// The floats of transformed tiles that the threads keep in L3.
const BLOCK_FLOATS: usize = 1 << 20;
/// Fewer tiles would not pay for reading the result again.
const MIN_TILES: usize = 128;
/// The input and the output channels whose sums, at every point, one thread keeps in L2.
const ROWS: usize = 4 * TILE_ROWS;
const COLUMNS: usize = 64;

/// Writes `[tap, input channel]` by output channel. The operands must be those of the window, and not empty.
pub(crate) fn weight_gradient(
    cx: &Context,
    (scheme, window): (Scheme, &Window),
    [inputs, outputs]: [usize; 2],
    [x, dy]: [&[f32]; 2],
    finisher: &Finisher,
) -> Result<(), NotFinite> {
    let (zeros, points) = (vec![0.0; inputs.max(outputs)], scheme.points());
    let tiles = Tiles::new(scheme, window, &zeros, [inputs, outputs]);
    let [pitch, right_pitch] = [scheme.chunks() * inputs, outputs].map(staggered);
    let tile_pitch = staggered(points * (pitch + right_pitch));
    let at_once = even_piece(tiles.cover.count(), (BLOCK_FLOATS / tile_pitch).max(MIN_TILES));
    let (band_len, sums_len) = (points * at_once * COLUMNS, ROWS * staggered(points * COLUMNS));
    let lens = [at_once * tile_pitch, outputs.div_ceil(COLUMNS) * band_len, cx.threads() * sums_len];
    let mut loans = lens.map(|len| cx.borrow(len));
    let [transformed, packed, sums] = loans.each_mut().map(|loan| loan.floats_mut());
    let (sums, is_finite) = (SharedMut::new(sums), AtomicBool::new(true));

    for block in pieces(0..tiles.cover.count(), at_once) {
        let transformed = &mut transformed[..block.len() * tile_pitch];
        cx.for_each_part(transformed, tile_pitch, 2 * tile_pitch, |own, rows| {
            for (tile, row) in own.zip(rows.chunks_exact_mut(tile_pitch)) {
                let (left, right) = row.split_at_mut(points * pitch);
                // SAFETY: the operands are the window's, and each half of the row has room for every point.
                unsafe {
                    tiles.read(cx.isa(), block.start + tile, x, left, pitch);
                    tiles.read_cotangent(cx.isa(), block.start + tile, dy, right, right_pitch);
                }
            }
        });
        for (columns, band) in pieces(0..outputs, COLUMNS).zip(packed.chunks_exact_mut(band_len)) {
            let bytes = bytemuck::cast_slice(&transformed[points * pitch + columns.start..]);
            let matrix = Unpacked::matrix(bytes, (block.len(), tile_pitch), (columns.len(), 1));
            let panels = Panels::new(cx.isa(), block.len(), columns.len());
            Unpacked { matrices: &[(points, right_pitch)], ..matrix }.pack_into(
                cx,
                panels,
                &mut band[..panels.len(points)],
            );
        }
        let kernel = [window.axes[1].kernel, window.axes[2].kernel];
        let summing =
            Summing { scheme, kernel, inputs, block: block.clone(), transformed, pitch, tile_pitch, finisher };
        let parts = inputs.div_ceil(ROWS).next_multiple_of(cx.threads()).min(inputs.div_ceil(TILE_ROWS));
        cx.run(parts, |part, thread| {
            let units = share(inputs.div_ceil(TILE_ROWS), parts, part);
            let rows = units.start * TILE_ROWS..inputs.min(units.end * TILE_ROWS);
            // SAFETY: each task has its own input channels, and so its own rows of the output. No two run with the
            // same thread number at once.
            unsafe {
                let sums = sums.slice(thread * sums_len..(thread + 1) * sums_len);
                for (columns, band) in pieces(0..outputs, COLUMNS).zip(packed.chunks_exact(band_len)) {
                    if !summing.add(&cx.alone(), rows.clone(), columns, band, sums) {
                        is_finite.store(false, Ordering::Relaxed);
                    }
                }
                for tap in 0..if block.end == tiles.cover.count() { window.taps() } else { 0 } {
                    finisher.finish_in_place(cx.isa(), tap * inputs + rows.start..tap * inputs + rows.end);
                }
            }
        });
    }
    if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
}

/// The sums over one block of tiles.
struct Summing<'a, 'f> {
    scheme: Scheme,
    kernel: [usize; 2],
    inputs: usize,
    block: Range<usize>,
    /// The block's inputs, whose points lie `pitch` apart and whose tiles lie `tile_pitch` apart.
    transformed: &'a [f32],
    pitch: usize,
    tile_pitch: usize,
    finisher: &'a Finisher<'f>,
}

impl Summing<'_, '_> {
    /// Adds the block's share to every tap of some input and output channels, and says whether it was finite.
    ///
    /// # Safety
    /// Those must be in the output, and nothing else may use them meanwhile.
    unsafe fn add(
        &self,
        cx: &Context,
        rows: Range<usize>,
        columns: Range<usize>,
        band: &[f32],
        sums: &mut [f32],
    ) -> bool {
        let Self { scheme, kernel, inputs, finisher, .. } = *self;
        let (points, panels) = (scheme.points(), Panels::new(cx.isa(), self.block.len(), columns.len()));
        let (shape, sums_pitch) = ([rows.len(), points * columns.len()], staggered(points * columns.len()));
        (0..scheme.chunks()).all(|chunk| {
            let product = Product {
                left: Left {
                    data: &self.transformed[chunk * inputs + rows.start..],
                    rows: &[(rows.len(), 1)],
                    segments: &[],
                    depth: self.block.len(),
                    step: self.tile_pitch,
                },
                panels,
                right: &band[..panels.len(points)],
                batches: Batches { left: &[(points, self.pitch)], right: &[(points, 1)], side_by_side: true },
                words: Words::Floats,
            };
            product.run(cx, &Finisher::new(&Epilogue::default(), shape, RowsMut::new(sums, sums_pitch)));

            let (first, counts) = (scheme.first_taps(chunk), scheme.axes.map(|axis| axis.taps));
            let kept = [0, 1].map(|axis| counts[axis].min(kernel[axis] - first[axis]));
            let placing = Placing { counts, kept, steps: [kernel[1] * inputs, inputs] };
            dispatch!(cx.isa(), V => {
                let mut probe = V::of(0.0);
                for (row, sums) in rows.clone().zip(sums.chunks_exact_mut(sums_pitch)) {
                    let out = finisher.at((first[0] * kernel[1] + first[1]) * inputs + row, columns.start);
                    let so_far = (self.block.start > 0).then_some(Addend { start: out, pitch: finisher.pitch });
                    let to = Destination { out, pitch: finisher.pitch, addends: so_far.as_slice(), clamp: None };
                    // SAFETY: the row holds each point's columns, and only the kernel's own taps are kept.
                    probe += unsafe { grid::from_points::<V>(scheme, (sums.as_mut_ptr(), columns.len()), placing, to, columns.len()) };
                }
                !probe.is_nan().any_true()
            })
        })
    }
}
