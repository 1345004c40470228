//! A convolution's gradient by its input.

use super::spread::{Listed, Shares, Weighted, spread};
use crate::context::Blocks;
use crate::gemm::{Batches, Finisher, Left, Product, Unpacked, Words};
use crate::layout::{check_len, volume};
use crate::{Context, Conv, ConvShape, Epilogue, Exactness, Filters, RowsMut, StridedCopy, Window, WindowAxis};

/// The floats of shares that one thread keeps in L2, and that all keep in L3.
const OWN_SHARES: usize = 64 * 1024;
const COMMON_SHARES: usize = 1 << 20;
/// Larger weights are not read by each thread for a few images at a time.
const STREAMED_BYTES: usize = 512 << 10;

/// Writes the gradient for the cotangent `dy` to `out`, which has a row for each pixel of the input.
pub fn conv_input_gradient(
    cx: &Context,
    window: &Window,
    filters: Filters,
    dy: &[f32],
    exactness: Exactness,
    epilogue: &Epilogue,
    out: &mut [f32],
) {
    let ConvShape { in_channels, out_channels, groups, .. } = filters.shape;
    window.check_input(out, in_channels);
    check_len("the cotangent", dy.len(), &[window.output_pixels(), out_channels]);
    if out.is_empty() {
        return;
    }
    let is_depthwise = groups == in_channels && groups == out_channels;
    // Few input channels would leave most of a tile empty, where all their taps together fill it.
    if let Some(back) = reversed(window).filter(|_| !dy.is_empty() && (is_depthwise || in_channels / groups >= 8)) {
        return Conv::once(cx, filters.transposed(), &back, dy, exactness, epilogue, RowsMut::new(out, in_channels));
    }
    let finisher = Finisher::new(epilogue, [out.len() / in_channels, in_channels], RowsMut::new(out, in_channels));
    if is_depthwise {
        depthwise(cx, window, filters, dy, &finisher)
    } else {
        by_shares(cx, window, filters, dy, &finisher)
    }
}

/// With unit strides, the gradient is a convolution too.
fn reversed(window: &Window) -> Option<Window> {
    let back = |axis: WindowAxis| {
        let reach = (axis.kernel - 1) * axis.dilation;
        let pad_before = reach.checked_sub(axis.pad_before).filter(|_| axis.stride == 1)?;
        let pad_after = (axis.input + reach).checked_sub(pad_before + axis.output)?;
        Some(WindowAxis { input: axis.output, output: axis.input, pad_before, pad_after, ..axis })
    };
    let [depth, height, width] = window.axes.map(back);
    Some(Window { batch: window.batch, axes: [depth?, height?, width?] })
}

/// # Safety
/// Nothing else may use this image's rows of the output.
unsafe fn write_image(cx: &Context, window: &Window, image: usize, shares: &impl Shares, finisher: &Finisher) {
    let first = image * volume(&window.axes.map(|axis| axis.input));
    // SAFETY: the finisher holds all the images, and the caller vouches for this one.
    unsafe {
        spread(cx.isa(), window, finisher.shape[1], shares, finisher.at(first, 0), |pixels| {
            finisher.finish_in_place(cx.isa(), first + pixels.start..first + pixels.end)
        });
    }
}

fn depthwise(cx: &Context, window: &Window, filters: Filters, dy: &[f32], finisher: &Finisher) {
    let (channels, taps, [channel_step, .., tap_step]) = (filters.shape.groups, window.taps(), filters.steps);
    let mut weights = cx.borrow(taps * channels);
    let (dims, src_strides) = (&[taps, channels], &[tap_step as isize, channel_step as isize]);
    let copy = StridedCopy {
        element_size: size_of::<f32>(),
        dims,
        src_offset: 0,
        src_strides,
        dst_offset: 0,
        dst_strides: &[channels, 1],
    };
    copy.run(cx, filters.bytes, bytemuck::cast_slice_mut(weights.floats_mut()));
    let (weights, result_len) = (&*weights.floats_mut(), dy.len() / window.batch);
    cx.for_each_range(window.batch, result_len * taps + finisher.shape[0] / window.batch * channels, |images, _| {
        // SAFETY: each task has its own images.
        images.for_each(|image| unsafe {
            write_image(cx, window, image, &Weighted(&dy[image * result_len..], weights), finisher)
        });
    });
}

/// One product gives every tap's share, with no multiplication by the zeros between strides.
fn by_shares(cx: &Context, window: &Window, filters: Filters, dy: &[f32], finisher: &Finisher) {
    let (ConvShape { in_channels, out_channels, groups, .. }, [group_step, out_step, in_step, tap_step]) =
        (filters.shape, filters.steps);
    let (taps, inputs, outputs) = (window.taps(), in_channels / groups, out_channels / groups);
    let matrices = if groups == 1 && tap_step == inputs * in_step { 1 } else { taps };
    let source = Unpacked {
        bytes: filters.bytes,
        matrices: &[(matrices, tap_step), (groups, group_step)],
        segments: &[],
        reverses_segments: false,
        rows: (outputs, out_step),
        columns: (taps / matrices * inputs, in_step),
    };
    let (weights, pixels, width) =
        (source.pack(&cx.for_one_call(), false), window.output_pixels() / window.batch, taps * in_channels);
    let images_in = |floats: usize| floats / (pixels * width).max(1);
    let own = (weights.bytes() <= STREAMED_BYTES && window.batch >= cx.threads()).then(|| images_in(OWN_SHARES));
    let blocks = Blocks::new(window.batch, cx.threads(), own, images_in(COMMON_SHARES), pixels * width);
    let mut scratch = cx.borrow(blocks.scratch_bytes() / size_of::<f32>());
    blocks.run(&mut cx.with_scratch(scratch.floats_mut()), |cx, images, shares| {
        let rows = images.len() * pixels;
        let product = Product {
            left: Left {
                data: &dy[images.start * pixels * out_channels..],
                rows: &[(rows, out_channels)],
                segments: &[],
                depth: outputs,
                step: 1,
            },
            panels: weights.panels,
            right: weights.words(),
            batches: Batches {
                left: &[(matrices, 0), (groups, outputs)],
                right: &[(matrices * groups, 1)],
                side_by_side: true,
            },
            words: Words::Floats,
        };
        product.run(cx, &Finisher::new(&Epilogue::default(), [rows, width], RowsMut::new(shares, width)));
        cx.for_each_range(images.len(), 2 * pixels * width, |own, _| {
            // SAFETY: each task has its own images.
            own.for_each(|i| unsafe {
                write_image(cx, window, images.start + i, &Listed(&shares[i * pixels * width..], taps), finisher)
            });
        });
    });
}
