//! Depthwise convolution of bytes. It has no neighbouring products to add in one instruction, so floats are quickest,
//! and they are exact while the sums stay under 2^24. A band of lines at a time is converted, in the cache.

use super::Quantised;
use super::output::{Sink, Sums};
use crate::context::{Blocks, MIN_TASK_COST};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces, volume};
use crate::simd::MAX_LANES;
use crate::{Context, Conv, ConvShape, ConvUse, Epilogue, RowsMut, Window, WindowAxis};

/// The most taps whose sum is sure to be exact.
const MAX_TAPS: usize = (1 << 24) / (255 * 255);
/// The floats of converted lines that one thread keeps in L2.
const BAND_FLOATS: usize = 48 * 1024;
/// The sums that wait in L1 to be finished.
const SUM_FLOATS: usize = 4 * 1024;

#[derive(Debug)]
pub(super) struct IntegerDepthwise {
    channels: usize,
    conv: Conv,
}

impl IntegerDepthwise {
    pub(super) fn suits(ConvShape { in_channels, out_channels, groups, kernel }: ConvShape) -> bool {
        groups > 1 && [in_channels, out_channels] == [groups; 2] && kernel.len() <= 2 && volume(kernel) <= MAX_TAPS
    }

    pub(super) fn new(cx: &Context, shape: ConvShape, weight: impl Fn(usize, usize, usize) -> i16) -> Self {
        let taps = volume(shape.kernel);
        let floats: Vec<f32> = (0..shape.groups * taps).map(|at| weight(at / taps, 0, at % taps).into()).collect();
        Self { channels: shape.groups, conv: Conv::new(cx, shape, bytemuck::cast_slice(&floats), &ConvUse::DIRECT) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.conv.bytes()
    }

    pub(super) fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        self.blocks(window, threads).scratch_bytes()
    }

    /// The output lines in a band, and those that are summed at once.
    fn lines(&self, window: &Window) -> [usize; 2] {
        let [_, height, width] = window.axes;
        let fitting =
            |floats: usize, pixels: usize| (floats / (pixels * self.channels).max(1)).clamp(1, height.output.max(1));
        [fitting(BAND_FLOATS / height.stride, width.input), fitting(SUM_FLOATS, width.output)]
    }

    /// The floats for a band's input, and for the sums.
    fn lens(&self, window: &Window) -> [usize; 2] {
        let ([_, height, width], [band, summed]) = (window.axes, self.lines(window));
        let inputs = WindowAxis { output: band, ..height }.reach().min(height.input);
        [inputs * width.input, summed * width.output].map(|pixels| (pixels * self.channels).next_multiple_of(MAX_LANES))
    }

    fn blocks(&self, window: &Window, threads: usize) -> Blocks {
        let lines = window.batch * window.axes[1].output;
        let is_shared = window.output_pixels() * self.channels * window.taps() >= 4 * MIN_TASK_COST;
        let own = is_shared.then(|| lines.div_ceil(threads));
        Blocks::new(lines, threads, own, lines, 0).with_extra(self.lens(window).iter().sum())
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: Quantised, sink: &Sink) {
        let ([_, height, width], [band_lines, summed_lines]) = (window.axes, self.lines(window));
        let (line_len, (flip, zero)) = (width.input * self.channels, x.unsigned());
        self.blocks(window, cx.threads()).run(cx, |cx, lines, scratch| {
            let ((floats, sums), mut cx) = (scratch.split_at_mut(self.lens(window)[0]), cx.alone());
            for image in lines.start / height.output..lines.end.div_ceil(height.output) {
                let first = image * height.output;
                let own = lines.start.max(first) - first..lines.end.min(first + height.output) - first;
                for band in pieces(own.clone(), even_piece(own.len(), band_lines)) {
                    let (held, _) = height.part(band.clone());
                    let bytes = &x.bytes[(image * height.input + held.start) * line_len..][..held.len() * line_len];
                    dispatch!(cx.isa(), _V => for (float, byte) in floats.iter_mut().zip(bytes) {
                        *float = (i32::from(byte ^ flip) - i32::from(zero)) as f32;
                    });
                    for lines in pieces(band, summed_lines) {
                        let (read, axis) = height.part(lines.clone());
                        let x = &floats[(read.start - held.start) * line_len..(read.end - held.start) * line_len];
                        let out = RowsMut::new(sums, self.channels);
                        let outcome =
                            self.conv.run(&mut cx, &Window::new(1, &[axis, width]), x, &Epilogue::default(), out);
                        outcome.expect("a direct kernel takes any value");
                        let rows = (first + lines.start) * width.output..(first + lines.end) * width.output;
                        let (corner, shape) = ([rows.start, 0], [rows.len(), self.channels]);
                        // SAFETY: those sums were just written, and each block has its own lines of the output.
                        unsafe {
                            sink.store::<true>(
                                cx.isa(),
                                Sums { start: sums.as_ptr(), pitch: self.channels, corner, shape },
                            );
                            sink.run_tail(cx.isa(), rows, 0..self.channels);
                        }
                    }
                }
            }
        });
    }
}
