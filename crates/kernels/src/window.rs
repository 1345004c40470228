//! The geometry of a sliding window, shared by convolution and pooling.

use std::ops::Range;

use crate::layout::{Axes, Axis, check_len, coalesce, volume};

/// How a window slides along one spatial axis.
///
/// Tap `t` of output `o` reads input `o * stride + t * dilation - pad_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    /// The input's size, without padding.
    pub input: usize,
    /// The output's size. Windows may hang over the padded input's end, as in pooling's ceil mode.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The step between windows.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// The padding before the input.
    pub pad_before: usize,
    /// The padding after the input.
    pub pad_after: usize,
}

impl WindowAxis {
    const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 };

    /// The taps of output `index` that fall on `positions` of the padded axis.
    #[inline(always)]
    fn taps_on(&self, index: usize, positions: Range<usize>) -> Range<usize> {
        let taps_before = |position: usize| {
            let distance = position.saturating_sub(index * self.stride);
            self.kernel.min(if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) })
        };
        taps_before(positions.start)..taps_before(positions.end)
    }

    /// The taps of output `index` that fall on the input.
    #[inline(always)]
    pub(crate) fn taps(&self, index: usize) -> Range<usize> {
        self.taps_on(index, self.pad_before..self.pad_before + self.input)
    }

    /// The taps of output `index` that fall on the input or its padding.
    #[inline(always)]
    pub(crate) fn padded_taps(&self, index: usize) -> Range<usize> {
        self.taps_on(index, 0..self.pad_before + self.input + self.pad_after)
    }

    /// The input that one of [`taps`](Self::taps) reads.
    #[inline(always)]
    pub(crate) fn source(&self, index: usize, tap: usize) -> usize {
        index * self.stride + tap * self.dilation - self.pad_before
    }

    /// The outputs whose taps all fall on the input.
    pub(crate) fn interior(&self) -> Range<usize> {
        let end = (self.pad_before + self.input).checked_sub(self.span()).map_or(0, |room| room / self.stride + 1);
        let end = end.min(self.output);
        self.pad_before.div_ceil(self.stride).min(end)..end
    }

    /// How much of the padded axis the windows cover.
    pub(crate) fn reach(&self) -> usize {
        self.output.checked_sub(1).map_or(0, |last| last * self.stride + self.span())
    }

    /// The inputs that some outputs read, and the axis that computes those outputs from just those inputs.
    pub(crate) fn part(&self, outputs: Range<usize>) -> (Range<usize>, Self) {
        let (top, own) = (outputs.start * self.stride, Self { output: outputs.len(), ..*self });
        let [start, end] = [top, top + own.reach()].map(|at| at.saturating_sub(self.pad_before).min(self.input));
        (start..end, Self { input: end - start, pad_before: self.pad_before.saturating_sub(top), ..own })
    }

    /// How much of the padded axis one window covers.
    pub(crate) fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }
}

/// A window that slides over a batch of channels-last images: `[batch, spatial.., channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub(crate) batch: usize,
    /// Depth, height and width. The leading ones have size one where there are fewer than three.
    pub(crate) axes: [WindowAxis; 3],
}

impl Window {
    /// A window over one to three spatial axes, outermost first.
    ///
    /// # Panics
    /// If there are more or fewer axes, a kernel, stride or dilation is zero, or a position overflows.
    pub fn new(batch: usize, spatial: &[WindowAxis]) -> Self {
        assert!((1..=3).contains(&spatial.len()), "a window has 1 to 3 axes, not {}", spatial.len());
        for axis in spatial {
            assert!(axis.kernel > 0 && axis.stride > 0 && axis.dilation > 0, "{axis:?} has a zero step or kernel");
            let windows = [axis.output.saturating_mul(axis.stride), axis.kernel.saturating_mul(axis.dilation)];
            let lengths = windows.into_iter().chain([axis.input, axis.pad_before, axis.pad_after]);
            assert!(lengths.fold(0, usize::saturating_add) < usize::MAX, "{axis:?} overflows");
        }
        let mut axes = [WindowAxis::UNIT; 3];
        axes[3 - spatial.len()..].copy_from_slice(spatial);
        Self { batch, axes }
    }

    /// The window of a dense layer: one tap on each of `rows` pixels.
    pub fn dense(rows: usize) -> Self {
        Self::new(1, &[WindowAxis { input: rows, output: rows, ..WindowAxis::UNIT }])
    }

    /// The number of output pixels in the whole batch.
    pub fn output_pixels(&self) -> usize {
        let [depth, height, width] = self.axes;
        volume(&[self.batch, depth.output, height.output, width.output])
    }

    /// The pixels of the padded batch that the windows reach. A direct convolution's scratch has room for no more.
    pub fn padded_pixels(&self) -> usize {
        let [depth, height, width] = self.axes;
        volume(&[self.batch, depth.reach(), height.reach(), width.reach()])
    }

    pub(crate) fn taps(&self) -> usize {
        volume(&self.axes.map(|axis| axis.kernel))
    }

    /// The walks over the patches, and over the taps of one, in images of `size` that no window leaves.
    pub(crate) fn patches(&self, [depth, height, width]: [usize; 3], channels: usize) -> (Axes, [Axis; 3]) {
        let pitches = [height * width * channels, width * channels, channels];
        let pixels = self.axes.into_iter().zip(pitches).map(|(axis, pitch)| (axis.output, axis.stride * pitch));
        let taps = std::array::from_fn(|axis| (self.axes[axis].kernel, self.axes[axis].dilation * pitches[axis]));
        (coalesce([(self.batch, depth * pitches[0])].into_iter().chain(pixels)), taps)
    }

    #[track_caller]
    pub(crate) fn check_input<T>(&self, x: &[T], channels: usize) {
        let [depth, height, width] = self.axes;
        check_len("the input", x.len(), &[self.batch, depth.input, height.input, width.input, channels]);
    }

    /// Line `index` of the output, where a line runs along the last spatial axis.
    #[inline(always)]
    pub(crate) fn line(&self, index: usize) -> Line<'_> {
        let [depth, height, _] = &self.axes;
        let (plane, y) = (index / height.output, index % height.output);
        let (image, z) = (plane / depth.output, plane % depth.output);
        Line { window: self, image, z, y, depth_taps: depth.taps(z), height_taps: height.taps(y) }
    }
}

/// One line of the output, and the lines of the input that it reads.
pub(crate) struct Line<'a> {
    window: &'a Window,
    image: usize,
    pub(crate) z: usize,
    pub(crate) y: usize,
    pub(crate) depth_taps: Range<usize>,
    pub(crate) height_taps: Range<usize>,
}

impl Line<'_> {
    /// The first pixel of the input line under the given taps.
    #[inline(always)]
    pub(crate) fn source(&self, depth_tap: usize, height_tap: usize) -> usize {
        let [depth, height, width] = &self.window.axes;
        let plane = self.image * depth.input + depth.source(self.z, depth_tap);
        (plane * height.input + height.source(self.y, height_tap)) * width.input
    }
}
