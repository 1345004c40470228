//! Dense and grouped convolution, as a product whose left operand's rows are the image's patches, read in place.

use super::Filters;
use crate::gemm::{Batches, Finisher, Left, Product, Weights, Words};
use crate::layout::{coalesce, pieces, volume};
use crate::{Context, Window};

/// A batch is padded about this many bytes at a time, so that the copy is still in cache when it is read.
const PADDED_BUDGET: usize = 1 << 20;

/// For each group, a packed matrix of `[tap, input channel]` by output channel.
#[derive(Debug)]
pub(super) struct Tiled {
    /// The words of one pixel.
    pub(super) channels: usize,
    groups: usize,
    weights: Weights,
}

impl Tiled {
    /// If it is narrow, each group must have an even number of channels.
    pub(super) fn new(cx: &Context, filters: Filters, is_narrow: bool) -> Self {
        let (shape, weights) = (filters.shape, filters.as_matrices(|source| source.pack(cx, is_narrow)));
        Self { channels: shape.in_channels / if is_narrow { 2 } else { 1 }, groups: shape.groups, weights }
    }

    pub(super) fn weights(&self) -> &Weights {
        &self.weights
    }

    pub(super) fn scratch_bytes(&self, window: &Window) -> usize {
        if needs_padding(window) {
            self.padded_bytes(&Window { batch: self.images_at_once(window), ..*window })
        } else {
            0
        }
    }

    fn images_at_once(&self, window: &Window) -> usize {
        (PADDED_BUDGET / self.padded_bytes(&Window { batch: 1, ..*window }).max(1)).clamp(1, window.batch.max(1))
    }

    /// The size of the padded image.
    pub(super) fn padded_bytes(&self, window: &Window) -> usize {
        volume(&[window.padded_pixels(), self.channels, size_of::<f32>()])
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: &[f32], finisher: &Finisher) {
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(window));
        if !needs_padding(window) {
            return self.multiply(&cx, window, (x, window.axes.map(|axis| axis.input)), Words::Floats, (finisher, 0));
        }
        let (image_len, pixels) = (x.len() / window.batch, window.output_pixels() / window.batch);
        for images in pieces(0..window.batch, self.images_at_once(window)) {
            let (window, x) = (&Window { batch: images.len(), ..*window }, &x[images.start * image_len..]);
            let padded = &mut scratch[..self.padded_bytes(window) / size_of::<f32>()];
            pad(&cx, window, self.channels, (padded, 0.0), |first, out| {
                out.copy_from_slice(&x[first * self.channels..][..out.len()])
            });
            self.multiply(&cx, window, (padded, padded_size(window)), Words::Floats, (finisher, images.start * pixels));
        }
    }

    /// Multiplies the patches of an image of the given size, which no window leaves, by the weights, into the
    /// output from `first_row` on.
    pub(super) fn multiply(
        &self,
        cx: &Context,
        window: &Window,
        (data, size): (&[f32], [usize; 3]),
        words: Words,
        (finisher, first_row): (&Finisher, usize),
    ) {
        let (rows, taps) = window.patches(size, self.channels);
        // Coalescing makes one segment of a whole row of taps where it is contiguous, and a plain product of a 1×1.
        let inputs = self.channels / self.groups;
        let mut segments = coalesce(taps.into_iter().chain([(inputs, 1)]));
        let (depth, step) = segments.pop().unwrap_or((1, 1));
        let product = Product {
            left: Left { data, rows: &rows, segments: &segments, depth, step },
            panels: self.weights.panels,
            right: self.weights.words(),
            batches: Batches { left: &[(self.groups, inputs)], right: &[(self.groups, 1)], side_by_side: true },
            words,
        };
        // SAFETY: a convolution has its output to itself, and runs one product at a time.
        unsafe { product.run_at(cx, finisher, [first_row, 0]) };
    }
}

/// Writes the part of the image that the windows reach to `out`, with `zero` around it. `write(first, out)` fills
/// `out` from the input's pixels, from number `first` on.
pub(crate) fn pad<T: Copy + Send + Sync>(
    cx: &Context,
    window: &Window,
    channels: usize,
    (out, zero): (&mut [T], T),
    write: impl Fn(usize, &mut [T]) + Sync,
) {
    let ([depth, height, width], size) = (window.axes, padded_size(window));
    // Parts are whole pixels and not whole lines, so that a one-dimensional signal is shared out too.
    cx.for_each_part(out, channels, (channels * size_of::<T>()).div_ceil(size_of::<f32>()), |pixels, mut out| {
        for line in pixels.start / size[2]..pixels.end.div_ceil(size[2]) {
            let columns = pixels.start.saturating_sub(line * size[2])..size[2].min(pixels.end - line * size[2]);
            let out = out.split_off_mut(..columns.len() * channels).expect("the part holds its pixels");
            let (plane, image) = (line / size[1], line / size[1] / size[0]);
            let z = (plane % size[0]).wrapping_sub(depth.pad_before);
            let y = (line % size[1]).wrapping_sub(height.pad_before);
            let [start, end] = [0, width.input].map(|edge| (width.pad_before + edge).clamp(columns.start, columns.end));
            if z >= depth.input || y >= height.input || start == end {
                out.fill(zero);
                continue;
            }
            let (before, rest) = out.split_at_mut((start - columns.start) * channels);
            let (inside, after) = rest.split_at_mut((end - start) * channels);
            before.fill(zero);
            write(((image * depth.input + z) * height.input + y) * width.input + start - width.pad_before, inside);
            after.fill(zero);
        }
    });
}

pub(crate) fn needs_padding(window: &Window) -> bool {
    window.axes.iter().any(|axis| axis.pad_before > 0 || axis.reach() > axis.input)
}

/// The size of the part of the padded image that the windows reach.
pub(crate) fn padded_size(window: &Window) -> [usize; 3] {
    window.axes.map(|axis| axis.reach())
}
