//! Takes one tile from the image to the points, and from the points to the output.

use std::ops::Range;

use super::Scheme;
use super::grid::{self, Placing};
use super::transform::{self, MAX_SIZE, with_size};
use crate::gemm::{Destination, Finisher};
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::simd::*;
use crate::{Isa, Window, WindowAxis};

/// The channels that go through both axes together, while they are in L1.
const SLAB: usize = 128;

/// The tiles of one run.
pub(super) struct Tiles<'a> {
    scheme: Scheme,
    images: usize,
    axes: [WindowAxis; 2],
    counts: [usize; 2],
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
        let [depth, height, width] = window.axes;
        assert!(depth.input == depth.output && depth.pad_before == 0, "the weights were transformed for two axes");
        let axes = [height, width];
        let counts = [0, 1].map(|axis| scheme.axes[axis].tiles(axes[axis].output, axes[axis].dilation));
        Self { scheme, images: window.batch * depth.input, axes, counts, zeros, in_channels, out_channels }
    }

    pub(super) fn count(&self) -> usize {
        self.images * self.counts[0] * self.counts[1]
    }

    /// A tile's image, and its first output along each axis.
    #[inline(always)]
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let (line, across) = (tile / self.counts[1], tile % self.counts[1]);
        let start = |axis: usize, index| self.scheme.axes[axis].start(index, self.axes[axis].dilation);
        (line / self.counts[0], [start(0, line % self.counts[0]), start(1, across)])
    }

    /// Transforms a tile of `x` into rows of `points`, which lie `pitch` apart.
    ///
    /// # Safety
    /// `x` must be the window's input, and `points` must hold a row of all the chunks' channels for each point.
    pub(super) unsafe fn read(&self, isa: Isa, tile: usize, x: &[f32], points: &mut [f32], pitch: usize) {
        let ((image, starts), [inner, outer], channels) = (self.locate(tile), self.scheme.roles(), self.in_channels);
        let [along, across] = [inner, outer].map(|axis| self.scheme.axes[axis].size);
        let steps = [self.axes[1].input * channels, channels];
        let image = x.as_ptr().wrapping_add(image * self.axes[0].input * steps[0]);
        dispatch!(isa, V => for chunk in 0..self.scheme.chunks() {
            let first_taps = self.scheme.first_taps(chunk);
            let offset = |axis: usize, index: usize| {
                let WindowAxis { input, dilation, pad_before, .. } = self.axes[axis];
                let at = (starts[axis] + (first_taps[axis] + index) * dilation).wrapping_sub(pad_before);
                (at < input).then(|| at * steps[axis])
            };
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
        let (first_row, Placing { counts, kept, steps }) = self.place(tile);
        dispatch!(isa, V => for slab in pieces(0..self.out_channels, SLAB) {
            let pixel = |[y, x]: [usize; 2]| match y < kept[0] && x < kept[1] {
                true => dy[(first_row + y * steps[0] + x * steps[1]) * self.out_channels..][slab.clone()].as_ptr(),
                false => self.zeros[slab.clone()].as_ptr(),
            };
            // SAFETY: each pixel holds the slab, and the caller vouches for the rows.
            unsafe { grid::to_points::<V>(self.scheme, counts, pixel, (points.as_mut_ptr().add(slab.start), pitch), slab.len()) };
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
        let (first_row, placing @ Placing { kept, steps, .. }) = self.place(tile);
        let is_finite = dispatch!(isa, V => {
            let mut probe = V::of(0.0);
            for slab in pieces(columns.clone(), SLAB) {
                let addends = finisher.addends(first_row, slab.start);
                let to = Destination { out: finisher.at(first_row, slab.start), pitch: finisher.pitch, addends: &addends, clamp: finisher.clamp() };
                let from = (products[slab.start - columns.start..].as_mut_ptr(), columns.len());
                // SAFETY: the caller vouches for the products and for the pixels, of which only those that exist are kept.
                probe += unsafe { grid::from_points::<V>(self.scheme, from, placing, to, slab.len()) };
            }
            !probe.is_nan().any_true()
        });
        let [inner, outer] = self.scheme.roles();
        let (runs, run_len) = if steps[inner] == 1 { (1, kept[inner]) } else { (kept[inner], 1) };
        for line in 0..kept[outer] {
            for row in (0..runs).map(|run| first_row + line * steps[outer] + run * steps[inner]) {
                // SAFETY: these are the tile's own pixels.
                unsafe { finisher.run_tail(isa, row..row + run_len, columns.clone()) };
            }
        }
        is_finite
    }

    /// A tile's first pixel of the output, and where its others are.
    #[inline(always)]
    fn place(&self, tile: usize) -> (usize, Placing) {
        let ((image, starts), [height, width]) = (self.locate(tile), self.axes);
        let counts = self.scheme.axes.map(|axis| axis.outputs());
        let kept = [0, 1]
            .map(|axis| counts[axis].min((self.axes[axis].output - starts[axis]).div_ceil(self.axes[axis].dilation)));
        let placing = Placing { counts, kept, steps: [height.dilation * width.output, width.dilation] };
        ((image * height.output + starts[0]) * width.output + starts[1], placing)
    }
}
