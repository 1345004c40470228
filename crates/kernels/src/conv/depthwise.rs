//! Depthwise convolution, and groups so narrow that they would leave most of a tile's lanes empty.
//!
//! Each lane is a channel. The input is read in place, and taps that fall on the padding are skipped.

use std::ops::Range;

use super::{ConvShape, Filters};
use crate::gemm::{Destination, Finisher};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces, volume};
use crate::simd::*;
use crate::window::Line;
use crate::{AlignedBuffer, Context, Isa, StridedCopy, Window};

/// The neighbouring pixels that share each load of a weight.
const PIXELS: usize = 4;
/// The vectors of channels that are summed side by side for those pixels.
const VECTORS: usize = 2;
/// The same for a pixel that goes alone, which needs more to hide the multiply-add's latency.
const LONE_VECTORS: usize = 4;
/// The neighbouring taps that share loads of the input, where the stride equals the dilation.
const SLIDE: usize = 3;
/// The most pixels in one item of work.
const MAX_PIECE: usize = 256;
/// A line is computed in slabs of channels that have about this many weights, which then stay in L1.
const SLAB_WEIGHTS: usize = 2048;

/// Weights as `[tap, channel within the group, output channel]`, with each last axis padded to whole vectors.
#[derive(Debug)]
pub(super) struct Depthwise {
    isa: Isa,
    channels: usize,
    /// The channels in a group: 1, 2 or 4, which a shuffle within 128 bits can reach.
    group: usize,
    weights: AlignedBuffer,
}

impl Depthwise {
    pub(super) fn suits(isa: Isa, shape: ConvShape) -> bool {
        let group = shape.in_channels / shape.groups;
        shape.in_channels == shape.out_channels && (group == 1 || (matches!(group, 2 | 4) && isa.lanes() > 4))
    }

    pub(super) fn new(cx: &Context, Filters { shape, bytes, steps, is_reversed }: Filters) -> Self {
        let (channels, group, taps) = (shape.in_channels, shape.in_channels / shape.groups, volume(shape.kernel));
        let pitch = channels.next_multiple_of(MAX_LANES);
        let mut weights = AlignedBuffer::zeroed(volume(&[taps, group, pitch, size_of::<f32>()]));
        let [groups, outputs, inputs, tap] = steps.map(|step| step as isize);
        let copy = StridedCopy {
            element_size: size_of::<f32>(),
            dims: &[shape.groups, group, group, taps],
            src_offset: if is_reversed { (taps - 1) * steps[3] } else { 0 },
            src_strides: &[groups, outputs, inputs, if is_reversed { -tap } else { tap }],
            dst_offset: 0,
            dst_strides: &[group, 1, pitch, group * pitch],
        };
        copy.run(cx, bytes, &mut weights);
        Self { isa: cx.isa(), channels, group, weights }
    }

    pub(super) fn bytes(&self) -> usize {
        self.weights.len()
    }

    pub(super) fn run(&self, cx: &Context, window: &Window, x: &[f32], finisher: &Finisher) {
        assert!(cx.isa() == self.isa, "weights packed for {} cannot run on {}", self.isa, cx.isa());
        // A long line is cut up, so that a one-dimensional signal is shared out too.
        let width = window.axes[2].output;
        let piece = even_piece(width, MAX_PIECE);
        let parts = width.div_ceil(piece);
        let cost = piece * self.channels * (finisher.cost() + window.taps() * self.group / 4);
        cx.for_each_range(window.output_pixels() / width * parts, cost, |items, _| {
            for item in items {
                let (index, start) = (item / parts, item % parts * piece);
                let (columns, first_row) = (start..width.min(start + piece), index * width);
                let job = LineJob {
                    window,
                    line: window.line(index),
                    channels: self.channels,
                    x,
                    weights: self.weights.floats(),
                    finisher,
                    first_row,
                };
                // Four lanes are never given groups, as `suits` says, so those copies are left out.
                // SAFETY: `Conv::run` checked the input and the kernel's size, and each item has its own pixels.
                unsafe {
                    match self.group {
                        1 => dispatch!(self.isa, V => job.run::<V, 1>(columns.clone())),
                        2 => dispatch!(self.isa, V => if const { V::LANES > 4 } { job.run::<V, 2>(columns.clone()) }),
                        _ => dispatch!(self.isa, V => if const { V::LANES > 4 } { job.run::<V, 4>(columns.clone()) }),
                    }
                    finisher.run_tail(self.isa, first_row + columns.start..first_row + columns.end, 0..self.channels);
                }
            }
        });
    }
}

/// One line of the output.
struct LineJob<'a, 'out> {
    window: &'a Window,
    line: Line<'a>,
    channels: usize,
    x: &'a [f32],
    weights: &'a [f32],
    finisher: &'a Finisher<'out>,
    /// The output's row for the line's first pixel.
    first_row: usize,
}

impl LineJob<'_, '_> {
    /// # Safety
    /// The input and the weights must fit the window, and nothing else may use these pixels of the output.
    #[inline(always)]
    unsafe fn run<V: Vector, const GROUP: usize>(&self, columns: Range<usize>) {
        let interior = self.window.axes[2].interior();
        let slab = (SLAB_WEIGHTS / (self.window.taps() * GROUP)).max(1).next_multiple_of(LONE_VECTORS * MAX_LANES);
        for channels in pieces(0..self.channels, slab) {
            let mut column = columns.start;
            while column < columns.end {
                // SAFETY: pixels go together only in the interior, where they all have the same taps.
                unsafe {
                    if column >= interior.start && column + PIXELS <= interior.end.min(columns.end) {
                        let blocks = (interior.end.min(columns.end) - column) / PIXELS;
                        self.pixels::<V, GROUP, PIXELS, VECTORS>(column, blocks, channels.clone());
                        column += blocks * PIXELS;
                    } else {
                        self.pixels::<V, GROUP, 1, LONE_VECTORS>(column, 1, channels.clone());
                        column += 1;
                    }
                }
            }
        }
    }

    /// Computes the given channels of some blocks of `P` pixels, `N` vectors at a time.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and the same taps of all the pixels must fall on the input.
    #[inline(always)]
    unsafe fn pixels<V: Vector, const GROUP: usize, const P: usize, const N: usize>(
        &self,
        column: usize,
        blocks: usize,
        channels: Range<usize>,
    ) {
        let (taps, row) = (self.taps::<GROUP>(column), self.first_row + column);
        let destination = Destination {
            out: self.finisher.at(row, 0),
            pitch: self.finisher.pitch,
            addends: &self.finisher.addends(row, 0),
            clamp: self.finisher.clamp(),
        };
        // SAFETY: the caller vouches for the taps. The commonest window has its own copy, with its loops unrolled.
        unsafe {
            if GROUP == 1 && P > 1 && taps.counts == [1, 3, 3] {
                Taps { counts: [1, 3, 3], ..taps }.compute::<V, GROUP, P, N>(blocks, channels, destination)
            } else {
                taps.compute::<V, GROUP, P, N>(blocks, channels, destination)
            }
        }
    }

    #[inline(always)]
    fn taps<const GROUP: usize>(&self, column: usize) -> Taps {
        let [depth, height, width] = &self.window.axes;
        let ranges = [self.line.depth_taps.clone(), self.line.height_taps.clone(), width.taps(column)];
        let ([z, y, x], counts) = (ranges.each_ref().map(|taps| taps.start), ranges.each_ref().map(|taps| taps.len()));
        let pixel = if counts.contains(&0) { 0 } else { self.line.source(z, y) + width.source(column, x) };
        let (line_len, weight_pitch) = (width.input * self.channels, self.channels.next_multiple_of(MAX_LANES));
        let tap_len = GROUP * weight_pitch;
        Taps {
            counts,
            x: self.x.as_ptr().wrapping_add(pixel * self.channels),
            x_steps: [
                depth.dilation * height.input * line_len,
                height.dilation * line_len,
                width.dilation * self.channels,
            ],
            pixel_step: width.stride * self.channels,
            weights: self.weights.as_ptr().wrapping_add(((z * height.kernel + y) * width.kernel + x) * tap_len),
            weight_steps: [height.kernel * width.kernel * tap_len, width.kernel * tap_len],
            weight_pitch,
        }
    }
}

/// The taps of some neighbouring pixels that fall on the input, along depth, height and width.
#[derive(Clone, Copy)]
struct Taps {
    counts: [usize; 3],
    /// The first pixel's first tap.
    x: *const f32,
    x_steps: [usize; 3],
    pixel_step: usize,
    weights: *const f32,
    weight_steps: [usize; 2],
    weight_pitch: usize,
}

impl Taps {
    /// Computes some blocks of `P` pixels, in `N` vectors at a time as far as the channels fill them.
    ///
    /// # Safety
    /// The taps must be readable for all those pixels of `channels`, and the destination must hold them.
    #[inline(always)]
    unsafe fn compute<V: Vector, const GROUP: usize, const P: usize, const N: usize>(
        mut self,
        blocks: usize,
        channels: Range<usize>,
        destination: Destination,
    ) {
        for row in (0..blocks).map(|block| block * P) {
            let mut channel = channels.start;
            // SAFETY: each step takes only channels that exist.
            unsafe {
                while channel + N * V::LANES <= channels.end {
                    destination.store(self.sum::<V, GROUP, P, N>(opaque(channel), V::LANES), [row, channel], V::LANES);
                    channel += N * V::LANES;
                }
                while channel + V::LANES <= channels.end {
                    destination.store(self.sum::<V, GROUP, P, 1>(opaque(channel), V::LANES), [row, channel], V::LANES);
                    channel += V::LANES;
                }
                if let lanes @ 1.. = channels.end - channel {
                    destination.store(self.sum::<V, GROUP, P, 1>(channel, lanes), [row, channel], lanes);
                }
            }
            self.x = self.x.wrapping_add(P * self.pixel_step);
        }
    }

    /// The sums of `P` pixels by `N` vectors, each of `lanes` channels.
    ///
    /// # Safety
    /// The taps must be readable for those pixels and channels.
    #[inline(always)]
    unsafe fn sum<V: Vector, const GROUP: usize, const P: usize, const N: usize>(
        self,
        channel: usize,
        lanes: usize,
    ) -> [[V; N]; P] {
        let Self { counts, x_steps, pixel_step, weight_steps, weight_pitch, .. } = self;
        let slides = GROUP == 1 && P > 1 && pixel_step == x_steps[2];
        let mut block = Block::<V, GROUP, P, N> { sums: [[V::of(0.0); N]; P], lanes, weight_pitch };
        for z in 0..counts[0] {
            for y in 0..counts[1] {
                let mut x = self.x.wrapping_add(opaque(z * x_steps[0] + y * x_steps[1] + channel));
                let mut weights =
                    self.weights.wrapping_add(opaque(z * weight_steps[0] + y * weight_steps[1] + channel));
                let mut left = counts[2];
                // SAFETY: the caller vouches for each of the row's taps.
                unsafe {
                    while slides && left >= SLIDE {
                        block.slide(x, pixel_step, weights);
                        (x, weights, left) = (
                            x.wrapping_add(SLIDE * pixel_step),
                            weights.wrapping_add(SLIDE * weight_pitch),
                            left - SLIDE,
                        );
                    }
                    for _ in 0..left {
                        block.tap(x, pixel_step, weights);
                        (x, weights) = (x.wrapping_add(x_steps[2]), weights.wrapping_add(GROUP * weight_pitch));
                    }
                }
            }
        }
        block.sums
    }
}

/// The sums of `P` pixels by `N` vectors.
struct Block<V, const GROUP: usize, const P: usize, const N: usize> {
    sums: [[V; N]; P],
    lanes: usize,
    weight_pitch: usize,
}

impl<V: Vector, const GROUP: usize, const P: usize, const N: usize> Block<V, GROUP, P, N> {
    /// Adds one tap.
    ///
    /// # Safety
    /// The block's channels must be readable at `P` pixels `step` apart, and the tap's weights too.
    #[inline(always)]
    unsafe fn tap(&mut self, x: *const f32, step: usize, weights: *const f32) {
        for v in 0..N {
            for p in 0..P {
                // SAFETY: the caller vouches for both.
                unsafe {
                    let x = V::read_up_to(x.add(p * step + v * V::LANES), self.lanes);
                    for member in 0..GROUP {
                        let weight = V::read(weights.add(member * self.weight_pitch + v * V::LANES));
                        self.sums[p][v] = spread::<V, GROUP>(x, member).mul_add(weight, self.sums[p][v]);
                    }
                }
            }
        }
    }

    /// Adds [`SLIDE`] taps that are as far apart as the pixels, reading each input once.
    ///
    /// # Safety
    /// As for [`tap`](Self::tap), for each of them.
    #[inline(always)]
    unsafe fn slide(&mut self, x: *const f32, step: usize, weights: *const f32) {
        for v in 0..N {
            for p in 0..P {
                for tap in 0..SLIDE {
                    // SAFETY: the caller vouches for both. The compiler merges the loads that repeat.
                    let (x, weight) = unsafe {
                        let x = V::read_up_to(x.add((p + tap) * step + v * V::LANES), self.lanes);
                        (x, V::read(weights.add(tap * self.weight_pitch + v * V::LANES)))
                    };
                    self.sums[p][v] = x.mul_add(weight, self.sums[p][v]);
                }
            }
        }
    }
}

/// Gives every lane the value of its group's channel number `member`.
#[inline(always)]
fn spread<V: Vector, const GROUP: usize>(x: V, member: usize) -> V {
    if GROUP == 1 {
        return x;
    }
    // The four bytes of the chosen lane, counted within its 128 bits.
    let bytes = |lane: usize| 0x0302_0100 + 0x0404_0404 * (lane % 4 / GROUP * GROUP + member) as u32;
    x.swizzle_dyn_within_blocks(V::Words::from_fn(V::level(), bytes).to_bytes())
}
