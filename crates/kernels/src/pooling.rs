//! Max and average pooling, channels-last.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::fold::{Fold, Max, Sum};
use crate::isa::dispatch;
use crate::layout::{check_len, pieces};
use crate::simd::*;
use crate::window::Line;
use crate::{Context, Quantised, Window};

/// The vectors of channels that are pooled side by side.
const CHAINS: usize = 4;
/// With fewer channels than this, the lanes run along the line instead.
const MIN_CHANNELS: usize = 4;
/// That pools at every pixel, so it does not suit a longer stride.
const MAX_STRIDE: usize = 4;
/// The floats of a line that it takes at once.
const STRIP: usize = 1024;

/// What [`pool`] computes over each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The largest value, or NaN if there is one. Padding is ignored.
    Max,
    /// The mean. Whatever hangs over the padding's end is never counted.
    Average {
        /// Whether the padding counts as zeros, or not at all.
        count_include_pad: bool,
    },
}

/// Pools `x`, of shape `[batch, input.., channels]`, into `out`, of shape `[batch, output.., channels]`.
pub fn pool(cx: &Context, pooling: Pooling, window: &Window, channels: usize, x: &[f32], out: &mut [f32]) {
    window.check_input(x, channels);
    let pooler = Pooler { pooling, window, channels, x };
    let width = window.axes[2];
    if channels >= MIN_CHANNELS || width.stride > MAX_STRIDE || width.span() > STRIP / (2 * MIN_CHANNELS) {
        return pooler.run(cx, out);
    }
    let interior = &width.interior();
    pooler.for_each_line(cx, out, |line, out| match pooling {
        Pooling::Max => dispatch!(cx.isa(), V => pooler.line_in_strips::<V, Max>(line, out)),
        Pooling::Average { .. } => dispatch!(cx.isa(), V => {
            pooler.line_in_strips::<V, Sum>(line, out);
            pooler.divide(line, interior, out);
        }),
    });
}

/// Bytes to pool, and how the results become bytes again: `clamp(round(pooled * factor) + zero)`.
#[derive(Clone, Copy, Debug)]
pub struct BytePool<'a> {
    /// The input.
    pub x: Quantised<'a>,
    /// Its scale over the output's.
    pub factor: f32,
    /// The output's zero point.
    pub zero: i32,
    /// Its lowest and highest integer.
    pub bounds: [i32; 2],
}

impl BytePool<'_> {
    /// As [`pool`] does.
    pub fn run(self, cx: &Context, pooling: Pooling, window: &Window, channels: usize, out: &mut [u8]) {
        window.check_input(self.x.bytes, channels);
        Pooler { pooling, window, channels, x: self }.run(cx, out);
    }
}

/// How a pool reads its input and writes its output.
trait Elements: Copy + Sync {
    type Out: Send;

    /// At most a vector of the input.
    fn load<V: Vector>(self, at: usize, len: usize) -> V;

    /// Stores `total / divisor` in as much of a vector as `out` has room for.
    fn store<V: Vector>(self, total: V, divisor: f32, out: &mut [Self::Out]);
}

impl Elements for &[f32] {
    type Out = f32;

    #[inline(always)]
    fn load<V: Vector>(self, at: usize, len: usize) -> V {
        V::load(&self[at..][..len])
    }

    #[inline(always)]
    fn store<V: Vector>(self, total: V, divisor: f32, out: &mut [f32]) {
        (total * divisor.recip()).store(out);
    }
}

impl Elements for BytePool<'_> {
    type Out = u8;

    #[inline(always)]
    fn load<V: Vector>(self, at: usize, len: usize) -> V {
        self.x.centred(at..at + len)
    }

    #[inline(always)]
    fn store<V: Vector>(self, total: V, divisor: f32, out: &mut [u8]) {
        let (steps, count) = (total * self.factor / divisor, out.len().min(V::LANES));
        // SAFETY: no more than the slice is written.
        unsafe { steps.write_steps(self.zero, self.bounds, out.as_mut_ptr(), count) }
    }
}

#[derive(Clone, Copy)]
struct Pooler<'a, X> {
    pooling: Pooling,
    window: &'a Window,
    channels: usize,
    x: X,
}

impl<X: Elements> Pooler<'_, X> {
    fn run(self, cx: &Context, out: &mut [X::Out]) {
        self.for_each_line(cx, out, |line, out| match self.pooling {
            Pooling::Max => dispatch!(cx.isa(), V => self.line::<V, Max>(line, out)),
            Pooling::Average { .. } => dispatch!(cx.isa(), V => self.line::<V, Sum>(line, out)),
        });
    }

    fn for_each_line(self, cx: &Context, out: &mut [X::Out], pool: impl Fn(&Line, &mut [X::Out]) + Sync) {
        check_len("the output", out.len(), &[self.window.output_pixels(), self.channels]);
        let line_len = self.window.axes[2].output * self.channels;
        cx.for_each_part(out, line_len, line_len.saturating_mul(self.window.taps()), |lines, out| {
            lines.zip(out.chunks_exact_mut(line_len)).for_each(|(index, out)| pool(&self.window.line(index), out));
        });
    }

    #[inline(always)]
    fn line<V: Vector, F: Fold>(self, line: &Line, out: &mut [X::Out]) {
        for (column, out) in out.chunks_exact_mut(self.channels).enumerate() {
            let divisor = self.divisor(line, column) as f32;
            let mut channel = 0;
            while self.channels - channel >= CHAINS * V::LANES {
                let out = &mut out[channel..][..CHAINS * V::LANES];
                self.pixel::<V, F, CHAINS>(line, column, channel, divisor, out);
                channel += out.len();
            }
            for out in out[channel..].chunks_mut(V::LANES) {
                self.pixel::<V, F, 1>(line, column, channel, divisor, out);
                channel += out.len();
            }
        }
    }

    #[inline(always)]
    fn divisor(self, line: &Line, column: usize) -> usize {
        let [depth, height, width] = &self.window.axes;
        match self.pooling {
            Pooling::Max => 1,
            Pooling::Average { count_include_pad: false } => {
                line.depth_taps.len() * line.height_taps.len() * width.taps(column).len()
            }
            Pooling::Average { count_include_pad: true } => {
                depth.padded_taps(line.z).len() * height.padded_taps(line.y).len() * width.padded_taps(column).len()
            }
        }
    }

    /// Pools `N` vectors of one pixel's channels.
    #[inline(always)]
    fn pixel<V: Vector, F: Fold, const N: usize>(
        self,
        line: &Line,
        column: usize,
        channel: usize,
        divisor: f32,
        out: &mut [X::Out],
    ) {
        let width = &self.window.axes[2];
        let (taps, mut totals) = (width.taps(column), [V::of(F::IDENTITY); N]);
        for depth_tap in line.depth_taps.clone() {
            for height_tap in line.height_taps.clone() {
                let first = line.source(depth_tap, height_tap);
                for tap in taps.clone() {
                    let (at, lanes) = ((first + width.source(column, tap)) * self.channels + channel, out.len() / N);
                    for v in 0..N {
                        totals[v] = F::combine(totals[v], self.x.load(at + v * V::LANES, lanes));
                    }
                }
            }
        }
        for v in 0..N {
            self.x.store(totals[v], divisor, &mut out[v * V::LANES..]);
        }
    }
}

impl Pooler<'_, &[f32]> {
    /// Folds the input's lines into one, folds that along itself at every pixel, and picks those that are wanted.
    #[inline(always)]
    fn line_in_strips<V: Vector, F: Fold>(self, line: &Line, out: &mut [f32]) {
        let (width, channels) = (&self.window.axes[2], self.channels);
        let mut strip = [MaybeUninit::uninit(); STRIP + MAX_LANES];
        for columns in pieces(0..width.output, STRIP / 2 / (width.stride * channels)) {
            let (inputs, own) = width.part(columns.clone());
            let [before, reach] = [own.pad_before.min(own.reach()), own.reach()].map(|pixels| pixels * channels);
            strip[..reach + MAX_LANES].fill(MaybeUninit::new(F::IDENTITY));
            // SAFETY: they were just written.
            let strip = unsafe { strip[..reach + MAX_LANES].assume_init_mut() };
            self.fold_lines::<V, F>(line, inputs.start, &mut strip[before..], inputs.len() * channels);

            let (step, last) = (width.stride * channels, reach - (width.span() - 1) * channels);
            for at in (0..last).step_by(V::LANES) {
                let mut total = V::load(&strip[at..][..V::LANES]);
                for tap in 1..width.kernel {
                    total = F::combine(total, V::load(&strip[at + tap * width.dilation * channels..][..V::LANES]));
                }
                total.store(&mut strip[at..][..V::LANES]);
            }

            let out = &mut out[columns.start * channels..columns.end * channels];
            match (channels, step) {
                (1, 2) => out.iter_mut().zip(strip.chunks_exact(2)).for_each(|(out, pair)| *out = pair[0]),
                _ if step == channels => out.copy_from_slice(&strip[..out.len()]),
                _ => out
                    .chunks_exact_mut(channels)
                    .zip(strip.chunks(step))
                    .for_each(|(out, pixel)| out.iter_mut().zip(pixel).for_each(|(out, &total)| *out = total)),
            }
        }
    }

    /// Turns a line's sums into means. The windows of the `interior` columns all have as many taps.
    #[inline(always)]
    fn divide(self, line: &Line, interior: &Range<usize>, out: &mut [f32]) {
        let mut start = 0;
        while start < self.window.axes[2].output {
            let end = if start == interior.start { interior.end.max(start + 1) } else { start + 1 };
            let factor = (self.divisor(line, start) as f32).recip();
            out[start * self.channels..end * self.channels].iter_mut().for_each(|total| *total *= factor);
            start = end;
        }
    }

    /// Folds `len` floats of each line under the window, from `column` on. `strip` has a vector to spare.
    #[inline(always)]
    fn fold_lines<V: Vector, F: Fold>(self, line: &Line, column: usize, strip: &mut [f32], len: usize) {
        for depth_tap in line.depth_taps.clone() {
            for height_tap in line.height_taps.clone() {
                let x = &self.x[(line.source(depth_tap, height_tap) + column) * self.channels..][..len];
                for_each_vector!(V, span in len => {
                    let (total, lanes) = (&mut strip[span.start..][..V::LANES], span.len());
                    let x = if lanes == V::LANES { V::load(&x[span]) } else { V::load(&x[span]).first_or(lanes, F::IDENTITY) };
                    F::combine(V::load(total), x).store(total);
                });
            }
        }
    }
}
