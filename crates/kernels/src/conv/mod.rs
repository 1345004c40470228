//! Convolution, channels-last.

mod depthwise;
mod filters;
mod narrow;
mod separable;
mod tiled;
pub(crate) mod winograd;

use self::depthwise::Depthwise;
pub use self::filters::Filters;
use self::narrow::Narrow;
pub use self::separable::Separable;
use self::tiled::Tiled;
pub(crate) use self::tiled::{needs_padding, pad, padded_size};
use self::winograd::{Scheme, Winograd, fleeting};
use crate::gemm::Finisher;
use crate::layout::{check_len, volume};
use crate::{Context, Dense, Epilogue, Exactness, NotFinite, Rows, RowsMut, Window};

/// The shape of a convolution's weights, which are `[out_channels, in_channels / groups, kernel..]`.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape<'a> {
    /// The channels of the input, over all groups.
    pub in_channels: usize,
    /// The channels of the output, over all groups.
    pub out_channels: usize,
    /// The number of groups, which divides both.
    pub groups: usize,
    /// The taps along each of one to three spatial axes.
    pub kernel: &'a [usize],
}

/// What is known, when weights are packed, of the windows that they will be run with.
#[derive(Clone, Copy, Debug)]
pub struct ConvUse {
    /// What the kernel may do for speed.
    pub exactness: Exactness,
    /// A promise that every stride is one.
    pub has_unit_strides: bool,
    /// A promise that there is no padding.
    pub is_unpadded: bool,
    /// The dilations of the last two axes. Like the sizes, they only guide the choice of kernel.
    pub dilations: [usize; 2],
    /// The output's sizes along the last two axes, where they are known.
    pub output: [Option<usize>; 2],
    /// The images of the only batch that they will be run on, if there is only one.
    pub once_for: Option<usize>,
}

impl ConvUse {
    /// Any window, with [`Exactness::Direct`].
    pub const DIRECT: Self = Self {
        exactness: Exactness::Direct,
        has_unit_strides: false,
        is_unpadded: false,
        dilations: [1; 2],
        output: [None; 2],
        once_for: None,
    };

    /// The output's sizes. Networks widen as their maps shrink, which is all there is to go on for one that is not known.
    pub(crate) fn expected_output(&self, shape: ConvShape) -> [usize; 2] {
        let (inputs, outputs) = (shape.in_channels, shape.out_channels);
        let guess = match shape.kernel.len() {
            1 => [1, (32768 / inputs.max(outputs)).max(32)],
            _ => [(8192 / inputs.min(outputs)).max(8); 2],
        };
        [0, 1].map(|axis| self.output[axis].unwrap_or(guess[axis]))
    }

    /// One run over this window.
    pub(crate) fn once(shape: ConvShape, window: &Window, exactness: Exactness) -> Self {
        let [depth, height, width] = window.axes;
        Self {
            exactness,
            has_unit_strides: shape.kernel.len() <= 2 && window.axes.iter().all(|axis| axis.stride == 1),
            is_unpadded: window.axes.iter().all(|axis| axis.pad_before == 0 && axis.pad_after == 0),
            dilations: [height.dilation, width.dilation],
            output: [Some(height.output), Some(width.output)],
            once_for: Some(window.batch * depth.output),
        }
    }
}

/// A convolution's weights, packed once for the kernel that suits them, on one instruction set.
#[derive(Debug)]
pub struct Conv {
    in_channels: usize,
    out_channels: usize,
    kernel: [usize; 3],
    method: Method,
}

#[derive(Debug)]
enum Method {
    Tiled(Tiled),
    Depthwise(Depthwise),
    Winograd(Winograd),
    Narrow(Narrow),
    /// Narrow, with a scale for each pixel.
    Pointwise(Dense),
}

impl Conv {
    /// Packs `weights`, which are little-endian f32 numbers that need not be aligned.
    pub fn new(cx: &Context, shape: ConvShape, weights: &[u8], usage: &ConvUse) -> Self {
        let filters = Filters::plain(shape, weights);
        let bytes = [shape.out_channels, shape.in_channels / shape.groups, volume(shape.kernel), size_of::<f32>()];
        check_len("the weights' byte string", weights.len(), &bytes);
        Self::packing(cx, filters, usage)
    }

    /// [`new`](Self::new) and [`run`](Self::run), for weights that are used once. It takes any value.
    pub fn once(
        cx: &Context,
        filters: Filters,
        window: &Window,
        x: &[f32],
        exactness: Exactness,
        epilogue: &Epilogue,
        out: RowsMut,
    ) {
        let usage = ConvUse::once(filters.shape, window, exactness);
        exactness.for_one_call(window.output_pixels()).or_direct(|exactness| {
            let (shape, usage) = (filters.shape, ConvUse { exactness, ..usage });
            let scheme = Scheme::choose(shape, window.axes.map(|axis| axis.kernel), &usage);
            if let Some(scheme) = scheme.filter(|&scheme| fleeting::suits(scheme, shape) && window.output_pixels() > 0)
            {
                window.check_input(x, shape.in_channels);
                let out = RowsMut::new(out.data, out.pitch);
                let finisher = Finisher::new(epilogue, [window.output_pixels(), shape.out_channels], out);
                return fleeting::convolve(cx, (scheme, window), filters, x, &finisher);
            }
            let conv = Self::packing(&cx.for_one_call(), filters, &usage);
            let mut scratch = cx.borrow(conv.scratch_bytes(window, cx.threads()) / size_of::<f32>());
            conv.run(&mut cx.with_scratch(scratch.floats_mut()), window, x, epilogue, RowsMut::new(out.data, out.pitch))
        });
    }

    fn packing(cx: &Context, filters: Filters, usage: &ConvUse) -> Self {
        let shape @ ConvShape { in_channels, out_channels, groups, kernel: spatial } = filters.shape;
        let mut kernel = [1; 3];
        kernel[3 - spatial.len()..].copy_from_slice(spatial);
        let is_narrow = usage.exactness.narrows(in_channels / groups * volume(spatial), out_channels / groups);
        let method = if Depthwise::suits(cx.isa(), shape) {
            Method::Depthwise(Depthwise::new(cx, filters))
        } else if let Some(scheme) = Scheme::choose(shape, kernel, usage) {
            Method::Winograd(Winograd::new(cx, filters, scheme))
        } else if is_narrow && kernel == [1; 3] && groups == 1 && usage.has_unit_strides && usage.is_unpadded {
            Method::Pointwise(Dense::new(
                cx,
                filters.bytes,
                [in_channels, out_channels],
                [filters.steps[2], filters.steps[1]],
                usage.exactness,
            ))
        } else if is_narrow && Narrow::suits(shape) {
            Method::Narrow(Narrow::new(cx, filters))
        } else {
            Method::Tiled(Tiled::new(cx, filters, false))
        };
        Self { in_channels, out_channels, kernel, method }
    }

    /// Every transform that the weights of a dense, two-dimensional convolution could get.
    #[cfg(test)]
    pub(crate) fn with_each_scheme(cx: &Context, shape: ConvShape, weights: &[u8], is_narrow: bool) -> Vec<Self> {
        let (ConvShape { in_channels, out_channels, .. }, kernel) = (shape, [shape.kernel[0], shape.kernel[1]]);
        let methods = Scheme::all(kernel, is_narrow)
            .into_iter()
            .map(|scheme| Method::Winograd(Winograd::new(cx, Filters::plain(shape, weights), scheme)));
        methods.map(|method| Self { in_channels, out_channels, kernel: [1, kernel[0], kernel[1]], method }).collect()
    }

    /// The kernel that was chosen, for profiles.
    pub fn method(&self) -> &'static str {
        match &self.method {
            Method::Tiled(_) => "conv",
            Method::Depthwise(_) => "depthwise",
            Method::Winograd(winograd) if winograd.weights().scales().is_some() => "winograd i16",
            Method::Winograd(_) => "winograd",
            Method::Narrow(_) | Method::Pointwise(_) => "conv i16",
        }
    }

    /// The memory that the packed weights take.
    pub fn bytes(&self) -> usize {
        match &self.method {
            Method::Tiled(tiled) | Method::Narrow(Narrow { tiled, .. }) => tiled.weights().bytes(),
            Method::Depthwise(depthwise) => depthwise.bytes(),
            Method::Winograd(winograd) => winograd.weights().bytes(),
            Method::Pointwise(dense) => dense.bytes(),
        }
    }

    /// The scratch that [`run`](Self::run) needs on a pool of `threads`.
    pub fn scratch_bytes(&self, window: &Window, threads: usize) -> usize {
        match &self.method {
            Method::Tiled(tiled) => tiled.scratch_bytes(window),
            Method::Depthwise(_) => 0,
            Method::Winograd(winograd) => winograd.scratch_bytes(window, threads),
            Method::Narrow(narrow) => narrow.scratch_bytes(window),
            Method::Pointwise(dense) => dense.scratch_bytes(window.output_pixels(), threads),
        }
    }

    /// Enough scratch for a pointwise convolution of any number of pixels up to `pixels`.
    fn most_pointwise_scratch(&self, pixels: usize, threads: usize) -> usize {
        if let Method::Pointwise(dense) = &self.method { dense.most_scratch_bytes(pixels, threads) } else { 0 }
    }

    /// Convolves `x`, of shape `[batch, input.., in_channels]`, padded with zeros.
    ///
    /// The output and the epilogue's matrices have a row for each output pixel, and a column for each channel.
    pub fn run(
        &self,
        cx: &mut Context,
        window: &Window,
        x: &[f32],
        epilogue: &Epilogue,
        out: RowsMut,
    ) -> Result<(), NotFinite> {
        assert_eq!(window.axes.map(|axis| axis.kernel), self.kernel, "the window does not match the weights");
        window.check_input(x, self.in_channels);
        let finisher = Finisher::new(epilogue, [window.output_pixels(), self.out_channels], out);
        match &self.method {
            _ if finisher.shape.contains(&0) => {}
            Method::Tiled(tiled) => tiled.run(cx, window, x, &finisher),
            Method::Depthwise(depthwise) => depthwise.run(cx, window, x, &finisher),
            Method::Winograd(winograd) => winograd.run(cx, window, x, &finisher)?,
            Method::Narrow(narrow) => narrow.run(cx, window, x, &finisher)?,
            Method::Pointwise(dense) => dense.finish(cx, Rows::new(x, self.in_channels), None, &finisher)?,
        }
        Ok(())
    }
}
