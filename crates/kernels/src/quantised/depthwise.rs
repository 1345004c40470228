//! Depthwise convolution of bytes. It has no neighbouring products to add in one instruction, so floats are quickest,
//! and they are exact while the sums stay under 2^24. A band of lines at a time is padded, in the cache.

use super::Quantised;
use super::output::{Sink, Sums};
use super::patches::copy_flipped;
use crate::context::{Blocks, MIN_TASK_COST};
use crate::conv::pad;
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces, volume};
use crate::simd::*;
use crate::{AlignedBuffer, Context, ConvShape, Window, WindowAxis};

/// The most taps whose sum is sure to be exact.
const MAX_TAPS: usize = (1 << 24) / (255 * 255);
/// The bytes of padded lines that one thread keeps in L2.
const BAND_BYTES: usize = 96 * 1024;
/// The neighbouring pixels that share each load of a weight.
const PIXELS: usize = 4;
/// The pixels whose sums wait in L1 to be finished, a vector of channels at a time.
const BATCH: usize = 128;

#[derive(Debug)]
pub(super) struct IntegerDepthwise {
    channels: usize,
    /// As `[channel / MAX_LANES, tap, lane]`. After the taps comes their sum.
    weights: AlignedBuffer,
}

impl IntegerDepthwise {
    pub(super) fn suits(ConvShape { in_channels, out_channels, groups, kernel }: ConvShape) -> bool {
        groups > 1 && [in_channels, out_channels] == [groups; 2] && kernel.len() <= 2 && volume(kernel) <= MAX_TAPS
    }

    pub(super) fn new(shape: ConvShape, weight: impl Fn(usize, usize, usize) -> i16) -> Self {
        let (channels, taps) = (shape.groups, volume(shape.kernel));
        let mut weights = AlignedBuffer::zeroed(channels.next_multiple_of(MAX_LANES) * (taps + 1) * size_of::<f32>());
        let rows: &mut [[f32; MAX_LANES]] = bytemuck::cast_slice_mut(&mut weights);
        for (channel, tap) in (0..channels).flat_map(|channel| (0..taps).map(move |tap| (channel, tap))) {
            for row in [tap, taps] {
                rows[channel / MAX_LANES * (taps + 1) + row][channel % MAX_LANES] += f32::from(weight(channel, 0, tap));
            }
        }
        Self { channels, weights }
    }

    pub(super) fn bytes(&self) -> usize {
        self.weights.len()
    }

    pub(super) fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        self.blocks(window, threads).scratch_bytes()
    }

    fn band_lines(&self, window: &Window) -> usize {
        let [_, height, width] = window.axes;
        (BAND_BYTES / (height.stride * width.reach() * self.channels).max(1)).clamp(1, height.output.max(1))
    }

    fn blocks(&self, window: &Window, threads: usize) -> Blocks {
        let ([_, height, width], lines) = (window.axes, window.batch * window.axes[1].output);
        let is_shared = window.output_pixels() * self.channels * window.taps() >= 8 * MIN_TASK_COST;
        let band =
            volume(&[WindowAxis { output: self.band_lines(window), ..height }.reach(), width.reach(), self.channels]);
        // The last channels are read as a whole vector.
        let floats = (band + MAX_LANES).div_ceil(size_of::<f32>());
        Blocks::new(lines, threads, is_shared.then(|| lines.div_ceil(threads)), lines, 0).with_extra(floats)
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: Quantised, sink: &Sink) {
        let ([_, height, width], (flip, zero), channels) = (window.axes, x.unsigned(), self.channels);
        assert_eq!(self.weights.floats().len(), channels.next_multiple_of(MAX_LANES) * (window.taps() + 1));
        self.blocks(window, cx.threads()).run(cx, |cx, lines, scratch| {
            let (padded, cx): (&mut [u8], _) = (bytemuck::cast_slice_mut(scratch), cx.alone());
            for image in lines.start / height.output..lines.end.div_ceil(height.output) {
                let first = image * height.output;
                let own = lines.start.max(first) - first..lines.end.min(first + height.output) - first;
                for lines in pieces(own.clone(), even_piece(own.len(), self.band_lines(window))) {
                    let (read, axis) = height.part(lines.clone());
                    let (window, start) =
                        (Window::new(1, &[axis, width]), (image * height.input + read.start) * width.input);
                    pad(
                        &cx,
                        &window,
                        channels,
                        (&mut padded[..window.padded_pixels() * channels], zero),
                        |first, out| {
                            let bytes = &x.bytes[(start + first) * channels..];
                            dispatch!(cx.isa(), V => copy_flipped::<V>(bytes, flip, out));
                        },
                    );
                    let rows = (first + lines.start) * width.output..(first + lines.end) * width.output;
                    let band = Band { conv: self, axes: [axis, width], padded, zero, first_row: rows.start };
                    // SAFETY: the band was padded, and each block has its own lines of the output.
                    unsafe {
                        // The commonest windows have copies of their own, which read each input once.
                        match (width.kernel, width.stride, width.dilation) {
                            (3, 1, 1) => band.run::<3, 1>(&cx, sink),
                            (3, 2, 1) => band.run::<3, 2>(&cx, sink),
                            (5, 1, 1) => band.run::<5, 1>(&cx, sink),
                            _ => band.run::<0, 0>(&cx, sink),
                        }
                        sink.run_tail(cx.isa(), rows, 0..channels);
                    }
                }
            }
        });
    }
}

/// Some lines of one image.
struct Band<'a> {
    conv: &'a IntegerDepthwise,
    axes: [WindowAxis; 2],
    padded: &'a [u8],
    zero: u8,
    first_row: usize,
}

impl Band<'_> {
    /// `TAPS` and `STRIDE` are those along a line, or zero for any.
    ///
    /// # Safety
    /// The padded lines must cover the windows, and a vector more, and their part of the sink be this thread's alone.
    #[inline(never)]
    unsafe fn run<const TAPS: usize, const STRIDE: usize>(&self, cx: &Context, sink: &Sink) {
        let (channels, [height, width]) = (self.conv.channels, self.axes);
        let mut sums = [std::mem::MaybeUninit::<[f32; MAX_LANES]>::uninit(); BATCH];
        // A batch is some whole lines, or a piece of one.
        let lines_at_once = (BATCH / width.output).max(1);
        for lines in pieces(0..height.output, lines_at_once) {
            for columns in pieces(0..width.output, BATCH) {
                let slabs = self.conv.weights.floats().chunks_exact((height.kernel * width.kernel + 1) * MAX_LANES);
                for (slab, weights) in slabs.enumerate() {
                    let (channel, start) = (slab * MAX_LANES, sums.as_mut_ptr().cast::<f32>());
                    // SAFETY: the pixels are the band's, and the buffer has room for them.
                    unsafe {
                        dispatch!(cx.isa(), V => for (index, line) in lines.clone().enumerate() {
                            type P = <V as Vector>::Paired;
                            for lane in (0..MAX_LANES).step_by(P::LANES) {
                                let pixel = line * height.stride * width.reach() + columns.start * width.stride;
                                let (mut x, weights) = (self.padded.as_ptr().add(pixel * channels + channel + lane), &weights[lane..]);
                                let (mut out, step) = (start.add(index * columns.len() * MAX_LANES + lane), width.stride * channels);
                                for _ in 0..columns.len() / PIXELS {
                                    self.pixels::<P, TAPS, STRIDE, PIXELS>(x, weights, out);
                                    (x, out) = (x.wrapping_add(PIXELS * step), out.add(PIXELS * MAX_LANES));
                                }
                                match columns.len() % PIXELS {
                                    0 => {}
                                    1 => self.pixels::<P, TAPS, STRIDE, 1>(x, weights, out),
                                    2 => self.pixels::<P, TAPS, STRIDE, 2>(x, weights, out),
                                    _ => self.pixels::<P, TAPS, STRIDE, 3>(x, weights, out),
                                }
                            }
                        });
                        let corner = [self.first_row + lines.start * width.output + columns.start, channel];
                        let shape = [lines.len() * columns.len(), MAX_LANES.min(channels - channel)];
                        sink.store::<true>(cx.isa(), Sums { start, pitch: MAX_LANES, corner, shape });
                    }
                }
            }
        }
    }

    /// Writes the sums of `P` neighbouring pixels, for one vector of channels.
    ///
    /// # Safety
    /// Their windows must be readable from `x` on, and `out` have room for them.
    #[inline(always)]
    unsafe fn pixels<V: Vector, const TAPS: usize, const STRIDE: usize, const P: usize>(
        &self,
        x: *const u8,
        weights: &[f32],
        out: *mut f32,
    ) {
        let (channels, [height, width]) = (self.conv.channels, self.axes);
        let (taps, stride, dilation) =
            if TAPS == 0 { (width.kernel, width.stride, width.dilation) } else { (TAPS, STRIDE, 1) };
        // SAFETY: the weights have a row for each tap and one for their sum, and the caller vouches for the rest.
        unsafe {
            let mut sums = [V::read(weights.as_ptr().add(height.kernel * taps * MAX_LANES)) * -f32::from(self.zero); P];
            for row in 0..height.kernel {
                let (x, weights) = (
                    x.add(opaque(row * height.dilation * width.reach() * channels)),
                    weights.as_ptr().add(row * taps * MAX_LANES),
                );
                for p in 0..P {
                    for tap in 0..taps {
                        // The compiler merges the loads that repeat.
                        let bytes =
                            std::slice::from_raw_parts(x.add((p * stride + tap * dilation) * channels), V::LANES);
                        sums[p] = V::load_bytes(bytes)
                            .ints_to_floats()
                            .mul_add(V::read(weights.add(tap * MAX_LANES)), sums[p]);
                    }
                }
            }
            for p in 0..P {
                sums[p].write(out.add(p * MAX_LANES));
            }
        }
    }
}
