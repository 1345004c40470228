//! The gradient by the weights, which is the convolution read backwards: at each point, the transformed inputs times
//! the transformed cotangents, summed over the tiles and taken back to the taps.

use std::sync::atomic::{AtomicBool, Ordering};

use super::tile::Tiles;
use super::{Scheme, coefficients, staggered};
use crate::gemm::{Batches, Finisher, Left, Panels, Product, Unpacked, Words, add_weighted_rows};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces};
use crate::{Context, Epilogue, NotFinite, Rows, RowsMut, Window};

/// The floats of transformed tiles that the threads keep in L3.
const BLOCK_FLOATS: usize = 1 << 20;
/// Fewer tiles would not pay for reading the sums again.
const MIN_TILES: usize = 128;

/// Writes `[tap, input channel]` by output channel. The operands must be those of the window, and not empty.
pub(crate) fn weight_gradient(
    cx: &Context,
    (scheme, window): (Scheme, &Window),
    [inputs, outputs]: [usize; 2],
    [x, dy]: [&[f32]; 2],
    finisher: &Finisher,
) -> Result<(), NotFinite> {
    let (zeros, points, depth) = (vec![0.0; inputs.max(outputs)], scheme.points(), scheme.chunks() * inputs);
    let tiles = Tiles::new(scheme, window, &zeros, [inputs, outputs]);
    let [left_pitch, right_pitch] = [staggered(depth), staggered(outputs)];
    let (tile_pitch, sums_pitch) = (staggered(points * (left_pitch + right_pitch)), staggered(points * outputs));
    let at_once = even_piece(tiles.count(), (BLOCK_FLOATS / tile_pitch).max(MIN_TILES));
    let most = Panels::new(cx.isa(), at_once, outputs).len(points);
    let mut loans = [at_once * tile_pitch, most, depth * sums_pitch].map(|len| cx.borrow(len));
    let [transformed, packed, sums] = loans.each_mut().map(|loan| loan.floats_mut());

    for block in pieces(0..tiles.count(), at_once) {
        let transformed = &mut transformed[..block.len() * tile_pitch];
        cx.for_each_part(transformed, tile_pitch, 2 * tile_pitch, |own, rows| {
            for (tile, row) in own.zip(rows.chunks_exact_mut(tile_pitch)) {
                let (left, right) = row.split_at_mut(points * left_pitch);
                // SAFETY: the operands are the window's, and each half of the row has room for every point.
                unsafe {
                    tiles.read(cx.isa(), block.start + tile, x, left, left_pitch);
                    tiles.read_cotangent(cx.isa(), block.start + tile, dy, right, right_pitch);
                }
            }
        });
        let panels = Panels::new(cx.isa(), block.len(), outputs);
        let packed = &mut packed[..panels.len(points)];
        let cotangents = Unpacked {
            bytes: bytemuck::cast_slice(&transformed[points * left_pitch..]),
            matrices: &[(points, right_pitch)],
            segments: &[],
            reverses_segments: false,
            rows: (block.len(), tile_pitch),
            columns: (outputs, 1),
        };
        cotangents.pack_into(cx, panels, packed);
        let product = Product {
            left: Left { data: transformed, rows: &[(depth, 1)], segments: &[], depth: block.len(), step: tile_pitch },
            panels,
            right: packed,
            batches: Batches { left: &[(points, left_pitch)], right: &[(points, 1)], side_by_side: true },
            words: Words::Floats,
        };
        let nothing = Epilogue::default();
        let mut to_sums = Finisher::new(&nothing, [depth, points * outputs], RowsMut::new(sums, sums_pitch));
        to_sums.accumulates = block.start > 0;
        product.run(cx, &to_sums);
    }
    to_taps(cx, (scheme, window), Rows::new(sums, sums_pitch), inputs, finisher)
}

/// `sums` has a row for each chunk and input channel, with the points side by side.
fn to_taps(
    cx: &Context,
    (scheme, window): (Scheme, &Window),
    sums: Rows,
    inputs: usize,
    finisher: &Finisher,
) -> Result<(), NotFinite> {
    let by_point = coefficients(scheme, [window.axes[1].kernel, window.axes[2].kernel]);
    let of_tap = |tap: usize| {
        let in_chunk = |chunk| Vec::from_iter(by_point[chunk..].iter().step_by(scheme.chunks()).map(|taps| taps[tap]));
        let mut chunks = (0..scheme.chunks()).map(|chunk| (chunk, in_chunk(chunk)));
        chunks.find(|(_, shares)| shares.iter().any(|&share| share != 0.0)).expect("a tap is in a chunk")
    };
    let (taps, outputs, is_finite) =
        (Vec::from_iter((0..window.taps()).map(of_tap)), finisher.shape[1], AtomicBool::new(true));
    cx.for_each_range(inputs, taps.len() * outputs * (scheme.points() / 4 + finisher.cost()), |own, _| {
        for some in pieces(own, 4) {
            for (tap, (chunk, shares)) in taps.iter().enumerate() {
                for input in some.clone() {
                    let (row, points) = (tap * inputs + input, sums.skip(chunk * inputs + input).data);
                    // SAFETY: each task has its own input channels, and so its own rows.
                    let out = unsafe { finisher.out.slice(row * finisher.pitch..row * finisher.pitch + outputs) };
                    out.fill(0.0);
                    let all_finite = dispatch!(cx.isa(), V => {
                        add_weighted_rows::<V>(shares, Rows::new(points, outputs), out);
                        out.iter().fold(true, |all, sum| all & sum.is_finite())
                    });
                    if !all_finite {
                        is_finite.store(false, Ordering::Relaxed);
                    }
                }
                // SAFETY: as above.
                unsafe { finisher.finish_in_place(cx.isa(), tap * inputs + some.start..tap * inputs + some.end) };
            }
        }
    });
    if is_finite.into_inner() { Ok(()) } else { Err(NotFinite) }
}
