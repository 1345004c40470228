//! Max and average pooling, channels-last.

mod strips;

use std::ops::Range;

use crate::fold::{Fold, Max, Sum};
use crate::isa::dispatch;
use crate::layout::check_len;
use crate::simd::*;
use crate::window::Line;
use crate::{Context, Quantised, Window};

/// The vectors of channels that are pooled side by side.
const CHAINS: usize = 4;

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
    if strips::suits(window, channels) { pooler.run_in_strips(cx, out) } else { pooler.run(cx, out) }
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
        self.share_lines(cx, out, |lines, out| {
            for (index, out) in lines.zip(out.chunks_exact_mut(self.line_len())) {
                let line = self.window.line(index);
                match self.pooling {
                    Pooling::Max => dispatch!(cx.isa(), V => self.line::<V, Max>(&line, out)),
                    Pooling::Average { .. } => dispatch!(cx.isa(), V => self.line::<V, Sum>(&line, out)),
                }
            }
        });
    }

    fn line_len(self) -> usize {
        self.window.axes[2].output * self.channels
    }

    fn share_lines(self, cx: &Context, out: &mut [X::Out], job: impl Fn(Range<usize>, &mut [X::Out]) + Sync) {
        check_len("the output", out.len(), &[self.window.output_pixels(), self.channels]);
        cx.for_each_part(out, self.line_len(), self.line_len().saturating_mul(self.window.taps()), job);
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
