//! Exact convolutions and dense layers of 8-bit integers. Both sides are widened to `i16` less their zero points, so
//! nothing saturates and every CPU gives the same sums.

use super::tiled::{Tiled, pad, padded_size};
use super::{ConvShape, Filters};
use crate::gemm::{Finisher, Words};
use crate::isa::dispatch;
use crate::layout::volume;
use crate::simd::MAX_LANES;
use crate::{Context, Epilogue, RowsMut, Window};

/// Bytes that stand for themselves less a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Quantised<'a> {
    /// The elements.
    pub bytes: &'a [u8],
    /// Whether they are `i8` and not `u8`.
    pub is_signed: bool,
    /// The zero point.
    pub zero: i16,
}

/// Where the sums go.
pub enum IntegerOutput<'a> {
    /// As they are, in dense rows.
    Sums(&'a mut [i32]),
    /// Converted to `f32`, and then through an epilogue.
    Floats(&'a Epilogue<'a>, RowsMut<'a>),
}

/// Integer weights, packed once on one instruction set. A dense layer is a [`Window::dense`].
#[derive(Debug)]
pub struct IntegerConv {
    tiled: Tiled,
    in_channels: usize,
    out_channels: usize,
    /// The input channels of one group.
    depth: usize,
    ones: Vec<f32>,
}

impl Tiled {
    /// Packs `weight(output, input, tap)` as pairs of neighbouring inputs. An odd one out is paired with zero.
    pub(super) fn of_pairs(cx: &Context, shape: ConvShape, weight: impl Fn(usize, usize, usize) -> i16 + Sync) -> Self {
        let (depth, taps) = (shape.in_channels / shape.groups, volume(shape.kernel));
        let filter_len = depth.div_ceil(2) * taps;
        let mut words = vec![[0i16; 2]; shape.out_channels * filter_len];
        cx.for_each_part(&mut words, filter_len, 4 * filter_len, |outputs, words| {
            for (output, filter) in outputs.zip(words.chunks_exact_mut(filter_len)) {
                for (pair, words) in filter.chunks_exact_mut(taps).enumerate() {
                    for (tap, word) in words.iter_mut().enumerate() {
                        *word = [2 * pair, 2 * pair + 1]
                            .map(|input| if input < depth { weight(output, input, tap) } else { 0 });
                    }
                }
            }
        });
        let shape = ConvShape { in_channels: depth.div_ceil(2) * shape.groups, ..shape };
        Self::new(cx, Filters::plain(shape, bytemuck::cast_slice(&words)), false)
    }
}

/// Converts whole groups of `depth` channels to pairs of `i16`, ending an odd group with a zero.
#[inline(always)]
fn to_pairs<T: Copy>(x: &[T], depth: usize, words: &mut [f32], convert: impl Fn(T) -> i16) {
    let halves: &mut [i16] = bytemuck::cast_slice_mut(words);
    if depth.is_multiple_of(2) {
        return halves.iter_mut().zip(x).for_each(|(half, &x)| *half = convert(x));
    }
    for (halves, group) in halves.chunks_exact_mut(depth + 1).zip(x.chunks_exact(depth)) {
        halves.iter_mut().zip(group).for_each(|(half, &x)| *half = convert(x));
        halves[depth] = 0;
    }
}

impl IntegerConv {
    /// Packs `weight(output, input within the group, tap)`, which has had its zero point taken off.
    pub fn new(cx: &Context, shape: ConvShape, weight: impl Fn(usize, usize, usize) -> i16 + Sync) -> Self {
        let ConvShape { in_channels, out_channels, groups, .. } = shape;
        let ones = vec![1.0; out_channels + MAX_LANES];
        Self { tiled: Tiled::of_pairs(cx, shape, weight), in_channels, out_channels, depth: in_channels / groups, ones }
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        self.tiled.weights().bytes()
    }

    /// The scratch that [`run`](Self::run) needs.
    pub fn scratch_bytes(&self, window: &Window) -> usize {
        self.tiled.padded_bytes(window)
    }

    /// Convolves `x`, of shape `[batch, input.., in_channels]`, padded with its zero point.
    pub fn run(&self, cx: &mut Context, window: &Window, x: Quantised, out: IntegerOutput) {
        window.check_input(x.bytes, self.in_channels);
        let (none, shape) = (Epilogue::default(), [window.output_pixels(), self.out_channels]);
        let (words, finisher) = match out {
            IntegerOutput::Sums(sums) => {
                (Words::Integers, Finisher::new(&none, shape, RowsMut::new(bytemuck::cast_slice_mut(sums), shape[1])))
            }
            IntegerOutput::Floats(epilogue, out) => {
                (Words::Scaled { rows: &[1.0], columns: &self.ones }, Finisher::new(epilogue, shape, out))
            }
        };
        let (padded, cx) = cx.take_scratch(self.scratch_bytes(window));
        // Flipping the top bit of a signed byte adds 128 and makes it unsigned.
        let (flip, zero) = if x.is_signed { (0x80, x.zero + 128) } else { (0, x.zero) };
        pad(&cx, window, self.tiled.channels, padded, |first, out| {
            let bytes = &x.bytes[first * self.in_channels..];
            dispatch!(cx.isa(), _V => to_pairs(bytes, self.depth, out, |byte| i16::from(byte ^ flip) - zero));
        });
        self.tiled.multiply(&cx, window, (padded, padded_size(window)), words, (&finisher, 0));
    }
}
