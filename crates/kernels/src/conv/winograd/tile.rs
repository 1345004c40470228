//! Takes one tile from the image to the points, and from the points to the output.

use super::Scheme;
use super::transform::{self, MAX_SIZE};
use crate::gemm::{Destination, Finisher};
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::simd::*;
use crate::{Isa, Window, WindowAxis};

/// The channels that go through both axes together, while they are in L1.
const SLAB: usize = 128;

/// Evaluates `$body` with `$SIZE` as the constant that `$size` is.
macro_rules! with_size {
    ($size:expr, $SIZE:ident => $body:expr) => {
        match $size {
            4 => {
                const $SIZE: usize = 4;
                $body
            }
            6 => {
                const $SIZE: usize = 6;
                $body
            }
            _ => {
                const $SIZE: usize = 8;
                $body
            }
        }
    };
}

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

    /// The axis that reads the image and writes the output, which is the width if that is transformed at all, and the
    /// other one. Points are numbered with the width innermost, which is thus always the first of these.
    fn roles(&self) -> [usize; 2] {
        if self.scheme.axes[1].size > 1 { [1, 0] } else { [0, 1] }
    }

    /// Transforms a tile of `x` into rows of `points`, which lie `pitch` apart.
    ///
    /// # Safety
    /// `x` must be the window's input, and `points` must hold a row of all the chunks' channels for each point.
    pub(super) unsafe fn read(&self, isa: Isa, tile: usize, x: &[f32], points: &mut [f32], pitch: usize) {
        let ((image, starts), [inner, outer], channels) = (self.locate(tile), self.roles(), self.in_channels);
        let [along, across] = [inner, outer].map(|axis| self.scheme.axes[axis].size);
        let steps = [self.axes[1].input * channels, channels];
        let image = x.as_ptr().wrapping_add(image * self.axes[0].input * steps[0]);
        dispatch!(isa, V => for chunk in 0..self.scheme.chunks() {
            let chunk_of = [chunk / self.scheme.axes[1].chunks, chunk % self.scheme.axes[1].chunks];
            let offset = |axis: usize, index: usize| {
                let WindowAxis { input, dilation, pad_before, .. } = self.axes[axis];
                let at = (starts[axis] + (chunk_of[axis] * self.scheme.axes[axis].taps + index) * dilation).wrapping_sub(pad_before);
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

    /// The transpose of [`write`](Self::write): takes a tile of `dy` to rows of `points`, which lie `pitch` apart.
    ///
    /// # Safety
    /// `dy` must be shaped as the window's output, and `points` must hold a row of its channels for each point.
    pub(super) unsafe fn read_cotangent(&self, isa: Isa, tile: usize, dy: &[f32], points: &mut [f32], pitch: usize) {
        let ((image, starts), [inner, outer], channels) = (self.locate(tile), self.roles(), self.out_channels);
        let [along, across] = [inner, outer].map(|axis| self.scheme.axes[axis]);
        let steps = [self.axes[1].output * channels, channels];
        let image = dy.as_ptr().wrapping_add(image * self.axes[0].output * steps[0]);
        let offset = |axis: usize, index: usize| {
            let at = starts[axis] + index * self.axes[axis].dilation;
            (at < self.axes[axis].output).then(|| at * steps[axis])
        };
        let offsets: [_; MAX_SIZE] = std::array::from_fn(|index| offset(inner, index));
        dispatch!(isa, V => for slab in pieces(0..channels, SLAB) {
            let (first, step) = (points.as_mut_ptr().wrapping_add(slab.start), along.size * pitch);
            // SAFETY: each source is a pixel of the image or the zeros, and the caller vouches for the rows.
            unsafe {
                for line in 0..across.outputs() {
                    let line_offset = offset(outer, line);
                    let pixel = |own: Option<usize>| own.zip(line_offset).map_or(self.zeros.as_ptr(), |(a, b)| image.wrapping_add(a + b + slab.start));
                    let (from, to) = (offsets.map(pixel), first.add(line * step));
                    with_size!(along.size, SIZE => transform::cotangents::<V, SIZE>(&from[..along.outputs()], to, pitch, slab.len()));
                }
                for column in 0..if across.size > 1 { along.size } else { 0 } {
                    let to = first.add(column * pitch);
                    let from: [_; MAX_SIZE] = std::array::from_fn(|line| to.wrapping_add(line * step).cast_const());
                    with_size!(across.size, SIZE => transform::cotangents::<V, SIZE>(&from[..across.outputs()], to, step, slab.len()));
                }
            }
        });
    }

    /// Transforms a tile's `products` into its pixels of the output, and says whether all were finite.
    ///
    /// # Safety
    /// The finisher must be for the window's output, and nothing else may use this tile's pixels of it. `products`
    /// must hold the channels of each point, side by side.
    pub(super) unsafe fn write(&self, isa: Isa, tile: usize, products: &mut [f32], finisher: &Finisher) -> bool {
        let ((image, starts), [inner, outer], channels) = (self.locate(tile), self.roles(), self.out_channels);
        let [along, across] = [inner, outer].map(|axis| self.scheme.axes[axis].size);
        let [height, width] = self.axes;
        let first_row = (image * height.output + starts[0]) * width.output + starts[1];
        let row_steps = [height.dilation * width.output, width.dilation];
        let counts = [0, 1].map(|axis| {
            let (outputs, WindowAxis { output, dilation, .. }) = (self.scheme.axes[axis].outputs(), self.axes[axis]);
            [outputs, outputs.min((output - starts[axis]).div_ceil(dilation))]
        });
        let lines = || (0..counts[outer][1]).map(|line| (line, first_row + line * row_steps[outer]));
        let is_finite = dispatch!(isa, V => {
            let mut probe = V::of(0.0);
            for slab in pieces(0..channels, SLAB) {
                let (first, step) = (products.as_mut_ptr().wrapping_add(slab.start), along * channels);
                // SAFETY: the caller vouches for the products and for the pixels, of which only those that exist are kept.
                unsafe {
                    for column in 0..if across > 1 { along } else { 0 } {
                        let out = first.add(column * channels);
                        let in_place = Destination { out, pitch: step, addends: &[], clamp: None };
                        with_size!(across, SIZE => transform::outputs::<V, SIZE>((out, step), counts[outer], (in_place, 1), slab.len()));
                    }
                    for (line, row) in lines() {
                        let addends = finisher.addends(row, slab.start);
                        let to = Destination { out: finisher.at(row, slab.start), pitch: finisher.pitch, addends: &addends, clamp: finisher.clamp() };
                        let from = (first.add(line * step).cast_const(), channels);
                        probe += with_size!(along, SIZE => transform::outputs::<V, SIZE>(from, counts[inner], (to, row_steps[inner]), slab.len()));
                    }
                }
            }
            !probe.is_nan().any_true()
        });
        let (runs, run_len) = if row_steps[inner] == 1 { (1, counts[inner][1]) } else { (counts[inner][1], 1) };
        for row in lines().flat_map(|(_, row)| (0..runs).map(move |run| row + run * row_steps[inner])) {
            // SAFETY: these are the tile's own pixels.
            unsafe { finisher.run_tail(isa, row..row + run_len, 0..channels) };
        }
        is_finite
    }
}
