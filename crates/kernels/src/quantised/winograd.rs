//! Winograd's convolution of bytes by 3×3 weights, in whole numbers and so exact. It takes a quarter of the
//! multiplications, in 16 bits, which repays a CPU that has no one instruction for bytes.
//!
//! The points are 0, ±1, ±2 and infinity. With their fractions cleared, transformed inputs and weights fit an `i16`, and
//! each result comes out 24² = 9 × 2⁶ times too large. Sums wrap at 2³², where 9 has an inverse, so 26 bits survive.

use std::ops::{Add, Shl, Sub};

use fearless_simd::i16x16;

use super::output::{Sink, Sums};
use super::{IntegerUse, Quantised};
use crate::context::{Blocks, SharedMut};
use crate::conv::winograd::{Cover, Points, Scheme};
use crate::gemm::{Panels, Words};
use crate::isa::dispatch;
use crate::simd::*;
use crate::{AlignedBuffer, Context, ConvShape, Window};

/// A tile's inputs along each axis, and its outputs.
const SIZE: usize = 6;
const OUTPUTS: usize = 4;
/// The channels that are transformed together.
const CHANNELS: usize = 16;
/// The most that one output's weights may come to, in magnitude, for its sums to fit 26 bits.
const MAX_TOTAL: usize = (1 << 25) / 255;
const INVERSE_OF_NINE: u32 = 0x38e3_8e39;

#[derive(Debug)]
pub(super) struct IntegerWinograd {
    in_channels: usize,
    out_channels: usize,
    points: Points,
    /// Pairs of `i16`.
    weights: AlignedBuffer,
}

impl IntegerWinograd {
    /// Whether it is likely to beat the direct sum. The transforms need channels to repay them, and the weights, which
    /// are eight times as large, need pixels. A size that is only a guess must leave a margin.
    pub(super) fn repays(shape: ConvShape, usage: IntegerUse) -> bool {
        let tiles = |axis: usize| usage.conv.expected_output(shape)[axis] / usage.conv.dilations[axis] / OUTPUTS;
        shape.in_channels.min(shape.out_channels) >= 4 * CHANNELS
            && (0..2).all(|axis| tiles(axis) >= if usage.conv.output[axis].is_some() { 3 } else { 6 })
    }

    /// `None` if the layer is of another kind, or its sums could be too large.
    pub(super) fn new(
        cx: &Context,
        ConvShape { in_channels, out_channels, groups, kernel }: ConvShape,
        usage: IntegerUse,
        weight: impl Fn(usize, usize, usize) -> i16 + Sync,
    ) -> Option<Self> {
        (usage.conv.has_unit_strides && kernel == [3, 3] && groups == 1 && in_channels >= CHANNELS).then_some(())?;
        let magnitude = |output, at| usize::from(weight(output, at / 9, at % 9).unsigned_abs());
        let fits = |output| (0..9 * in_channels).map(|at| magnitude(output, at)).sum::<usize>() <= MAX_TOTAL;
        (0..out_channels).all(fits).then_some(())?;

        let panels = Panels::new(cx.isa(), in_channels.div_ceil(2), out_channels.next_multiple_of(MAX_LANES));
        let points = Points { count: SIZE * SIZE, panels };
        let mut weights = AlignedBuffer::zeroed(panels.len(points.count) * size_of::<f32>());
        // A piece is a pair of inputs for half as many columns as there are channels in a vector.
        let (pieces, across) =
            (bytemuck::cast_slice_mut::<_, [i16; CHANNELS]>(&mut weights), panels.width * 2 / CHANNELS);
        let (per_point, pieces) = (pieces.len() / points.count, SharedMut::new(pieces));
        cx.for_each_range(per_point, 16 * CHANNELS, |own, _| {
            for piece in own {
                let (row, mut taps) = (piece / across, [[[0; CHANNELS]; 3]; 3]);
                let first = row / panels.depth * panels.width + piece % across * CHANNELS / 2;
                for lane in 0..CHANNELS {
                    let (output, input) = (first + lane / 2, row % panels.depth * 2 + lane % 2);
                    for tap in 0..if output < out_channels && input < in_channels { 9 } else { 0 } {
                        taps[tap / 3][tap % 3][lane] = weight(output, input, tap);
                    }
                }
                let taps = taps.map(|line| line.map(|tap| i16x16::simd_from(PortableVector::level(), tap)));
                let lines = taps.map(weights_to_points);
                for x in 0..SIZE {
                    for (y, point) in weights_to_points(lines.map(|line| line[x])).into_iter().enumerate() {
                        // SAFETY: each point has `per_point` pieces, and each task its own of them.
                        unsafe { pieces.at((y * SIZE + x) * per_point + piece).write(point.into()) };
                    }
                }
            }
        });
        Some(Self { in_channels, out_channels, points, weights })
    }

    pub(super) fn bytes(&self) -> usize {
        self.weights.len()
    }

    fn blocks(&self, cover: &Cover, threads: usize) -> Blocks {
        self.points.blocks(cover.count(), threads, 0).with_extra(self.in_channels.div_ceil(size_of::<f32>()))
    }

    pub(super) fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        self.blocks(&Cover::new(Scheme::FOUR_BY_THREE, window), threads).scratch_bytes()
    }

    pub(super) fn run(&self, cx: &mut Context, window: &Window, x: Quantised, sink: &Sink) {
        let cover = Cover::new(Scheme::FOUR_BY_THREE, window);
        let (input_pitch, product_pitch) = (self.points.input_pitch(), self.points.product_pitch());
        self.blocks(&cover, cx.threads()).run(cx, |cx, block, scratch| {
            let (inputs, rest) = scratch.split_at_mut(block.len() * input_pitch);
            let (products, rest) = rest.split_at_mut(block.len() * product_pitch);
            let padding = &mut bytemuck::cast_slice_mut(rest)[..self.in_channels];
            padding.fill(x.zero as u8);
            cx.for_each_part(inputs, input_pitch, input_pitch, |own, rows| {
                for (tile, row) in own.zip(rows.chunks_exact_mut(input_pitch)) {
                    let pixels = self.pixels(&cover, block.start + tile, x.bytes, padding);
                    // SAFETY: each pixel has all the channels, and the row has room for every point.
                    dispatch!(cx.isa(), V => unsafe { self.read::<V>(&pixels, x.unsigned(), row) });
                }
            });
            self.points.multiply(cx, inputs, (self.weights.floats(), Words::Pairs), products);
            cx.for_each_part(products, product_pitch, product_pitch, |own, rows| {
                for (tile, row) in own.zip(rows.chunks_exact_mut(product_pitch)) {
                    // SAFETY: the row holds every point. The sink is the window's, and each tile has its own pixels.
                    unsafe {
                        dispatch!(cx.isa(), V => self.sum::<V>(row));
                        self.write(cx, &cover, block.start + tile, row, sink);
                    }
                }
            });
        });
    }

    /// Where each of a tile's inputs starts.
    fn pixels(&self, cover: &Cover, tile: usize, x: &[u8], padding: &[u8]) -> [[*const u8; SIZE]; SIZE] {
        let ((image, starts), [height, width]) = (cover.locate(tile), cover.axes.map(|axis| axis.input));
        let mut pixels = [[padding.as_ptr(); SIZE]; SIZE];
        for (line, own) in pixels.iter_mut().enumerate() {
            for (column, pixel) in own.iter_mut().enumerate() {
                if let (Some(y), Some(at)) = (cover.input(starts, 0, line), cover.input(starts, 1, column)) {
                    *pixel = x.as_ptr().wrapping_add(((image * height + y) * width + at) * self.in_channels);
                }
            }
        }
        pixels
    }

    /// Takes a tile's pixels to the points.
    ///
    /// # Safety
    /// Each pixel must hold the input's channels, and `row` be a row of inputs.
    #[inline(always)]
    unsafe fn read<V: Vector>(&self, pixels: &[[*const u8; SIZE]; SIZE], (flip, zero): (u8, u8), row: &mut [f32]) {
        let (to, pitch) = (row.as_mut_ptr().cast::<i16>(), 2 * self.points.point_pitch());
        let nothing = i16x16::splat(V::level(), 0);
        // A ragged end overlaps the channels before it. After an odd one lies anything, whose weights are zero.
        for channel in (0..self.in_channels).step_by(CHANNELS).map(|at| at.min(self.in_channels - CHANNELS)) {
            let mut lines = [[nothing; SIZE]; SIZE];
            for y in 0..SIZE {
                for x in 0..SIZE {
                    // SAFETY: the channels are the pixel's.
                    let bytes = unsafe { pixels[y][x].add(channel).cast::<[u8; CHANNELS]>().read() };
                    lines[y][x] = i16x16::from_fn(V::level(), |lane| (bytes[lane] ^ flip).into());
                }
                lines[y] = inputs_to_points(lines[y]);
            }
            for x in 0..SIZE {
                let mut points = inputs_to_points(column(&lines, x));
                // A constant reaches only the point (1, 1), and 36 times over.
                points[1] -= if x == 1 { 36 * i16::from(zero) } else { 0 };
                for y in 0..SIZE {
                    // SAFETY: the channels are the point's.
                    unsafe {
                        to.add((y * SIZE + x) * pitch + channel).cast::<[i16; CHANNELS]>().write(points[y].into())
                    };
                }
            }
        }
    }

    /// Turns a tile's products into its sums, which take the place of the first points along each axis.
    ///
    /// # Safety
    /// `row` must be a row of products.
    #[inline(always)]
    unsafe fn sum<V: Vector>(&self, row: &mut [f32]) {
        let (start, pitch, nothing) = (row.as_mut_ptr(), self.points.panels.columns, V::of(0.0).to_bits());
        for first in (0..pitch).step_by(V::LANES) {
            let (at, mut lines) =
                (|y, x| start.wrapping_add((y * SIZE + x) * pitch + first), [[nothing; OUTPUTS]; SIZE]);
            for y in 0..SIZE {
                let mut points = [nothing; SIZE];
                for x in 0..SIZE {
                    // SAFETY: each point has whole vectors of columns.
                    points[x] = unsafe { V::read(at(y, x)) }.to_bits();
                }
                lines[y] = points_to_outputs(points);
            }
            for x in 0..OUTPUTS {
                for (y, scaled) in points_to_outputs(column(&lines, x)).into_iter().enumerate() {
                    let sums = (scaled * INVERSE_OF_NINE).bitcast::<V::Ints>() >> 6;
                    // SAFETY: as above.
                    unsafe { sums.bitcast::<V>().write(at(y, x)) };
                }
            }
        }
    }

    /// # Safety
    /// `row` must hold the tile's sums, and its pixels of the sink be this thread's alone.
    unsafe fn write(&self, cx: &Context, cover: &Cover, tile: usize, row: &[f32], sink: &Sink) {
        let ((first, placing), pitch) = (cover.place(tile), self.points.panels.columns);
        let (runs, len) = placing.runs(1);
        for y in 0..placing.kept[0] {
            for x in 0..runs {
                let (start, top) =
                    (row[(y * SIZE + x) * pitch..].as_ptr(), first + y * placing.steps[0] + x * placing.steps[1]);
                // SAFETY: these are the tile's own sums and pixels.
                unsafe {
                    sink.store::<false>(
                        cx.isa(),
                        Sums { start, pitch, corner: [top, 0], shape: [len, self.out_channels] },
                    );
                    sink.run_tail(cx.isa(), top..top + len, 0..self.out_channels);
                }
            }
        }
    }
}

/// Lanes of integers that wrap.
trait Lanes: Copy + Add<Output = Self> + Sub<Output = Self> + Shl<u32, Output = Self> {}
impl<T: Copy + Add<Output = T> + Sub<Output = T> + Shl<u32, Output = T>> Lanes for T {}

#[inline(always)]
fn column<T: Copy, const N: usize>(lines: &[[T; N]; SIZE], x: usize) -> [T; SIZE] {
    [lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]
}

/// Magnitudes grow tenfold at most, so 255 stays within an `i16` through both axes.
#[inline(always)]
fn inputs_to_points<T: Lanes>([a, b, c, d, e, f]: [T; SIZE]) -> [T; SIZE] {
    let (ones, twos) = ([e - (c << 2), d - (b << 2)], [e - c, d - b]);
    let ends = [((a - c) << 2) + twos[0], f - d - (twos[1] << 2)];
    [ends[0], ones[0] + ones[1], ones[0] - ones[1], twos[0] + (twos[1] << 1), twos[0] - (twos[1] << 1), ends[1]]
}

/// Magnitudes grow sevenfold at most. The factors of four that would exceed that are left to [`points_to_outputs`].
fn weights_to_points<T: Lanes>([a, b, c]: [T; 3]) -> [T; SIZE] {
    let (six_times, even) = (|x: T| (x << 2) + (x << 1), a + (c << 2));
    [six_times(a), a + c + b, a + c - b, even + (b << 1), even - (b << 1), six_times(c)]
}

/// Gives 24 times the outputs.
#[inline(always)]
fn points_to_outputs<T: Lanes>([zero, one, minus_one, two, minus_two, infinity]: [T; SIZE]) -> [T; OUTPUTS] {
    let (ones, twos) = ([one + minus_one, one - minus_one], [two + minus_two, (two - minus_two) << 1]);
    [
        zero + twos[0] - (ones[0] << 2),
        twos[1] - (ones[1] << 2),
        (twos[0] - ones[0]) << 2,
        (twos[1] - ones[1] + infinity) << 2,
    ]
}
