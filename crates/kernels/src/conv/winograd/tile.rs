//! Takes one tile from the image to the points, and from the points to the output.

use std::ops::Range;

use super::cover::{Cover, Placing};
use super::transform::{self, MAX_SIZE, with_size};
use super::{Scheme, grid};
use crate::gemm::{Destination, Finisher};
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::simd::*;
use crate::{Isa, Window};

/// The channels that go through both axes together, while they are in L1.
const SLAB: usize = 128;

/// The tiles of one run.
pub(super) struct Tiles<'a> {
    pub(super) cover: Cover,
    /// At least a pixel of whatever is read.
    zeros: &'a [f32],
    in_channels: usize,
    out_channels: usize,
}

impl<'a> Tiles<'a> {
    pub(super) fn new(
        scheme: Scheme,
        window: &Window,
        zeros: &'a [f32],
        [in_channels, out_channels]: [usize; 2],
    ) -> Self {
        Self { cover: Cover::new(scheme, window), zeros, in_channels, out_channels }
    }

    /// Transforms a tile of `x` into rows of `points`, which lie `pitch` apart.
    ///
    /// # Safety
    /// `x` must be the window's input, and `points` must hold a row of all the chunks' channels for each point.
    pub(super) unsafe fn read(&self, isa: Isa, tile: usize, x: &[f32], points: &mut [f32], pitch: usize) {
        let ((image, starts), [inner, outer], channels) =
            (self.cover.locate(tile), self.cover.scheme.roles(), self.in_channels);
        let [along, across] = [inner, outer].map(|axis| self.cover.scheme.axes[axis].size);
        let steps = [self.cover.axes[1].input * channels, channels];
        let image = x.as_ptr().wrapping_add(image * self.cover.axes[0].input * steps[0]);
        dispatch!(isa, V => for chunk in 0..self.cover.scheme.chunks() {
            let first_taps = self.cover.scheme.first_taps(chunk);
            let offset = |axis: usize, index: usize| self.cover.input(starts, axis, first_taps[axis] + index).map(|at| at * steps[axis]);
            let offsets: [_; MAX_SIZE] = std::array::from_fn(|index| offset(inner, index));
            for slab in pieces(0..channels, SLAB) {
                let first = points.as_mut_ptr().wrapping_add(chunk * channels + slab.start);
                // SAFETY: each input is a pixel of the image or the zeros, and the caller vouches for the rows.
                unsafe {
                    for line in 0..across {
                        let line_offset = offset(outer, line);
                        let pixel = |own: Option<usize>| own.zip(line_offset).map_or(self.zeros.as_ptr(), |(a, b)| image.add(a + b + slab.start));
                        let (from, to) = (offsets.map(pixel), first.add(line * along * pitch));
                        with_size!(along, SIZE => transform::inputs::<V, SIZE>(&from, to, pitch, slab.len()));
                    }
                    for column in 0..if across > 1 { along } else { 0 } {
                        let (to, step) = (first.add(column * pitch), along * pitch);
                        let from: [_; MAX_SIZE] = std::array::from_fn(|line| to.wrapping_add(line * step).cast_const());
                        with_size!(across, SIZE => transform::inputs::<V, SIZE>(&from, to, step, slab.len()));
                    }
                }
            }
        });
    }

    /// Transforms a tile of `dy`, as if it were weights, into rows of `points` that lie `pitch` apart.
    ///
    /// # Safety
    /// `dy` must be shaped as the window's output, and `points` must hold a row of its channels for each point.
    pub(super) unsafe fn read_cotangent(&self, isa: Isa, tile: usize, dy: &[f32], points: &mut [f32], pitch: usize) {
        let (first_row, Placing { counts, kept, steps }) = self.cover.place(tile);
        dispatch!(isa, V => for slab in pieces(0..self.out_channels, SLAB) {
            let pixel = |[y, x]: [usize; 2]| match y < kept[0] && x < kept[1] {
                true => dy[(first_row + y * steps[0] + x * steps[1]) * self.out_channels..][slab.clone()].as_ptr(),
                false => self.zeros[slab.clone()].as_ptr(),
            };
            // SAFETY: each pixel holds the slab, and the caller vouches for the rows.
            unsafe { grid::to_points::<V>(self.cover.scheme, counts, pixel, (points.as_mut_ptr().add(slab.start), pitch), slab.len()) };
        });
    }

    /// Transforms a tile's `products` into some columns of its pixels of the output, and says whether all were finite.
    ///
    /// # Safety
    /// The finisher must be for the window's output, and nothing else may use this part of it. `products` must hold
    /// those columns for each point, side by side.
    pub(super) unsafe fn write(
        &self,
        isa: Isa,
        tile: usize,
        columns: Range<usize>,
        products: &mut [f32],
        finisher: &Finisher,
    ) -> bool {
        let (first_row, placing @ Placing { kept, steps, .. }) = self.cover.place(tile);
        let is_finite = dispatch!(isa, V => {
            let mut probe = V::of(0.0);
            for slab in pieces(columns.clone(), SLAB) {
                let addends = finisher.addends(first_row, slab.start);
                let to = Destination { out: finisher.at(first_row, slab.start), pitch: finisher.pitch, addends: &addends, clamp: finisher.clamp() };
                let from = (products[slab.start - columns.start..].as_mut_ptr(), columns.len());
                // SAFETY: the caller vouches for the products and for the pixels, of which only those that exist are kept.
                probe += unsafe { grid::from_points::<V>(self.cover.scheme, from, placing, to, slab.len()) };
            }
            !probe.is_nan().any_true()
        });
        let [inner, outer] = self.cover.scheme.roles();
        let (runs, run_len) = placing.runs(inner);
        for line in 0..kept[outer] {
            for row in (0..runs).map(|run| first_row + line * steps[outer] + run * steps[inner]) {
                // SAFETY: these are the tile's own pixels.
                unsafe { finisher.run_tail(isa, row..row + run_len, columns.clone()) };
            }
        }
        is_finite
    }
}
