//! A convolution's gradient by its weights: a product that sums over every pixel of the batch.

use std::ops::Range;

use crate::conv::winograd::{self, Scheme};
use crate::conv::{needs_padding, pad, padded_size};
use crate::gemm::{Batches, Finisher, Left, Panels, Product, Unpacked, Words};
use crate::isa::dispatch;
use crate::layout::{check_len, coalesce, even_piece, pieces, share, volume};
use crate::simd::*;
use crate::{Context, ConvShape, ConvUse, Epilogue, Exactness, Reduction, RowsMut, Window, reduce};

/// Up to this many weights, each thread sums part of the batch for all of them. More are shared out instead.
const FEW_WEIGHTS: usize = 48 * 1024;
/// The floats of the operands that one thread keeps in L2, and that all keep in L3.
const OWN_FLOATS: usize = 48 * 1024;
const COMMON_FLOATS: usize = 2 << 20;
/// With this many channels on both sides, a pointwise product repays copying its left operand into panels.
const WIDE: usize = 128;
/// The vectors of channels that a depthwise gradient sums side by side.
const CHAINS: usize = 4;

/// Writes the gradient for the input `x` and the cotangent `dy`, as `[tap, input channel of a group]` by output channel.
///
/// Over a [`Window::dense`] it is the product of `x` transposed and `dy`.
pub fn conv_weight_gradient(
    cx: &Context,
    window: &Window,
    shape: ConvShape,
    [x, dy]: [&[f32]; 2],
    exactness: Exactness,
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let ConvShape { in_channels, out_channels, groups, .. } = shape;
    let result = [window.taps() * (in_channels / groups), out_channels];
    window.check_input(x, in_channels);
    check_len("the cotangent", dy.len(), &[window.output_pixels(), out_channels]);
    check_len("the output", out.len(), &result);
    // The pixels of a pointwise window are as independent as images are, and so can be shared out as finely.
    let is_pointwise = window
        .axes
        .iter()
        .all(|axis| axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output);
    let window = &if is_pointwise { Window { batch: window.output_pixels(), ..Window::dense(1) } } else { *window };
    let (sums, is_depthwise) = (Sums { window, shape, x, dy }, groups == in_channels && groups == out_channels);
    let usage =
        ConvUse::once(shape, window, if exactness == Exactness::Direct { exactness } else { Exactness::Transformed });
    if let Some(scheme) =
        Scheme::choose(shape, window.axes.map(|axis| axis.kernel), &usage).filter(|_| !x.is_empty() && !dy.is_empty())
    {
        let finisher = Finisher::new(epilogue, result, RowsMut::new(out, out_channels));
        if winograd::weight_gradient(cx, (scheme, window), [in_channels, out_channels], [x, dy], &finisher).is_ok() {
            return;
        }
    }
    if x.is_empty() || dy.is_empty() {
        out.fill(0.0);
    } else if is_depthwise {
        let lines = window.output_pixels() / window.axes[2].output;
        in_parts(cx, lines, dy.len() * window.taps() / 4, out, |cx, lines, out| sums.depthwise(cx, lines, out));
    } else if out.len() <= FEW_WEIGHTS && window.batch >= cx.threads() {
        let cost = window.output_pixels() * out.len() / 8;
        in_parts(cx, window.batch, cost, out, |cx, images, out| {
            sums.multiply(cx, images, OWN_FLOATS, &Epilogue::default(), out)
        });
    } else {
        return sums.multiply(cx, 0..window.batch, COMMON_FLOATS, epilogue, out);
    }
    let finisher = Finisher::new(epilogue, result, RowsMut::new(out, out_channels));
    // SAFETY: each task has its own rows.
    cx.for_each_range(result[0], out_channels * finisher.cost(), |rows, _| unsafe {
        finisher.finish_in_place(cx.isa(), rows)
    });
}

/// Has each thread `sum` some of the items, and adds up what they give. The parts are fixed, so the result is too.
fn in_parts(
    cx: &Context,
    items: usize,
    cost: usize,
    out: &mut [f32],
    sum: impl Fn(&Context, Range<usize>, &mut [f32]) + Sync,
) {
    let (parts, len) = (cx.tasks_for(cost).min(cx.threads()).min(items), out.len());
    if parts == 1 {
        return sum(&cx.alone(), 0..items, out);
    }
    let mut partial = cx.borrow(parts * len);
    cx.for_each_part(partial.floats_mut(), len, cost, |own, out| {
        own.zip(out.chunks_exact_mut(len)).for_each(|(part, out)| sum(&cx.alone(), share(items, parts, part), out));
    });
    reduce(cx, Reduction::Sum, [1, parts, len], partial.floats_mut(), out);
}

struct Sums<'a> {
    window: &'a Window,
    shape: ConvShape<'a>,
    x: &'a [f32],
    dy: &'a [f32],
}

impl Sums<'_> {
    /// Sums over some images, about `budget` floats of them at a time.
    fn multiply(&self, cx: &Context, images: Range<usize>, budget: usize, epilogue: &Epilogue, out: &mut [f32]) {
        let ConvShape { in_channels, out_channels, groups, .. } = self.shape;
        let (inputs, outputs, one) = (in_channels / groups, out_channels / groups, Window { batch: 1, ..*self.window });
        let ([image_len, result_len], is_padded) =
            ([self.x.len(), self.dy.len()].map(|len| len / self.window.batch), needs_padding(&one));
        let at_once = even_piece(images.len(), (budget / (image_len + result_len)).max(1));
        let packs_left =
            one == Window::dense(1) && groups == 1 && inputs.min(outputs) >= WIDE && inputs.is_multiple_of(MAX_LANES);
        let padded_len = if is_padded || packs_left { one.padded_pixels() * in_channels } else { 0 };
        let most = Panels::new(cx.isa(), at_once * one.output_pixels(), outputs).len(groups);
        let mut scratch = cx.borrow(most + at_once * padded_len);
        let (packed, padded) = scratch.floats_mut().split_at_mut(most);

        for some in pieces(images.clone(), at_once) {
            let (window, mut x) = (Window { batch: some.len(), ..one }, &self.x[some.start * image_len..]);
            let mut size = window.axes.map(|axis| axis.input);
            let (padded, copy) =
                padded[..some.len() * padded_len].split_at_mut(if is_padded { some.len() * padded_len } else { 0 });
            if is_padded {
                pad(cx, &window, in_channels, (padded, 0.0), |first, out| {
                    out.copy_from_slice(&x[first * in_channels..][..out.len()])
                });
                (x, size) = (padded, padded_size(&window));
            }
            let panels = Panels::new(cx.isa(), window.output_pixels(), outputs);
            let packed = &mut packed[..panels.len(groups)];
            let dy = bytemuck::cast_slice(&self.dy[some.start * result_len..]);
            let matrix = Unpacked::matrix(dy, (panels.depth, out_channels), (outputs, 1));
            Unpacked { matrices: &[(groups, outputs)], ..matrix }.pack_into(cx, panels, packed);

            let pitches = [size[1] * size[2] * in_channels, size[2] * in_channels, in_channels];
            let axes = || window.axes.into_iter().zip(pitches);
            let mut rows =
                coalesce(axes().map(|(axis, pitch)| (axis.kernel, axis.dilation * pitch)).chain([(inputs, 1)]));
            let pixels = axes().map(|(axis, pitch)| (axis.output, axis.stride * pitch));
            let mut segments = coalesce([(some.len(), volume(&size) * in_channels)].into_iter().chain(pixels));
            let (depth, mut step) = segments.pop().unwrap_or((1, 1));
            if packs_left {
                let left = Panels { isa: cx.isa(), depth, columns: inputs, width: MAX_LANES };
                Unpacked::matrix(bytemuck::cast_slice(x), (depth, inputs), (inputs, 1)).pack_into(cx, left, copy);
                (x, rows, step) = (copy, coalesce([(left.count(), left.panel_len()), (left.width, 1)]), left.width);
            }
            let product = Product {
                left: Left { data: x, rows: &rows, segments: &segments, depth, step },
                panels,
                right: packed,
                batches: Batches { left: &[(groups, inputs)], right: &[(groups, 1)], side_by_side: true },
                words: Words::Floats,
            };
            let (nothing, shape) = (Epilogue::default(), [one.taps() * inputs, out_channels]);
            let mut finisher = Finisher::new(
                if some.end == images.end { epilogue } else { &nothing },
                shape,
                RowsMut::new(out, out_channels),
            );
            finisher.accumulates = some.start > images.start;
            product.run(cx, &finisher);
        }
    }

    /// Sums over some lines of the output, with a channel in each lane.
    fn depthwise(&self, cx: &Context, lines: Range<usize>, out: &mut [f32]) {
        let ([_, height, width], channels) = (self.window.axes, self.shape.groups);
        let columns_of = |tap: usize| {
            let before =
                |edge: usize| edge.saturating_sub(tap * width.dilation).div_ceil(width.stride).min(width.output);
            before(width.pad_before)..before(width.pad_before + width.input)
        };
        let reached: smallvec::SmallVec<[_; 8]> =
            (0..width.kernel).map(|tap| (tap, columns_of(tap))).filter(|(_, columns)| !columns.is_empty()).collect();
        out.fill(0.0);
        dispatch!(cx.isa(), V => for index in lines.clone() {
            let line = self.window.line(index);
            for z in line.depth_taps.clone() {
                for y in line.height_taps.clone() {
                    for (tap, columns) in &reached {
                        let x = &self.x[(line.source(z, y) + width.source(columns.start, *tap)) * channels..];
                        let x = &x[..((columns.len() - 1) * width.stride + 1) * channels];
                        let dy = &self.dy[(index * width.output + columns.start) * channels..][..columns.len() * channels];
                        let out = &mut out[((z * height.kernel + y) * width.kernel + tap) * channels..][..channels];
                        let whole = channels / (CHAINS * V::LANES) * CHAINS * V::LANES;
                        // SAFETY: both slices hold all the channels of each column.
                        unsafe {
                            for first in (0..whole).step_by(CHAINS * V::LANES) {
                                add_products::<V, CHAINS>([x, dy], [width.stride * channels, channels], first, V::LANES, out);
                            }
                            for rest in pieces(whole..channels, V::LANES) {
                                add_products::<V, 1>([x, dy], [width.stride * channels, channels], rest.start, rest.len(), out);
                            }
                        }
                    }
                }
            }
        });
    }
}

/// Adds the products of `N` vectors of `lanes` channels, from `first` on, over all the pixels of `dy`.
///
/// # Safety
/// `out`, and each of those pixels of both operands, must hold these channels.
#[inline(always)]
unsafe fn add_products<V: Vector, const N: usize>(
    [x, dy]: [&[f32]; 2],
    steps: [usize; 2],
    first: usize,
    lanes: usize,
    out: &mut [f32],
) {
    let (mut sums, mut at) = ([V::of(0.0); N], [first; 2]);
    // SAFETY: the caller vouches for the channels.
    unsafe {
        while at[1] < dy.len() {
            for v in 0..N {
                let own = V::read_up_to(x.as_ptr().add(at[0] + v * V::LANES), lanes);
                sums[v] = own.mul_add(V::read_up_to(dy.as_ptr().add(at[1] + v * V::LANES), lanes), sums[v]);
            }
            at = [at[0] + steps[0], at[1] + steps[1]];
        }
        for v in 0..N {
            let out = out.as_mut_ptr().add(first + v * V::LANES);
            (sums[v] + V::read_up_to(out, lanes)).write_up_to(out, lanes);
        }
    }
}
