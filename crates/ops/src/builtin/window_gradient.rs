//! The gradients of convolution and pooling. Each has a kernel, and a formula for all else.

use super::prelude::*;
use super::{
    ArgMaxPool, AutoPad, AveragePool, Conv, ConvTranspose, MaxPool, Merge, Pad, PadMode, ScatterElements, Slice,
    SumPool, Transpose, Window,
};

family!(composite: [ConvInputGradient, ConvWeightGradient, MaxPoolGradient]);

macro_rules! windowed {
    ($($(#[doc = $doc:literal])+ $name:ident($($ports:tt)*) { $($own:tt)* })+) => {$(
        op! {
            $(#[doc = $doc])+
            $name($($ports)*) -> (gradient) {
                /// See [`Window`].
                strides: Vec<usize> = Vec::new(),
                /// See [`Window`].
                dilations: Vec<usize> = Vec::new(),
                /// See [`Window`].
                pads: Vec<usize> = Vec::new(),
                /// See [`Window`].
                auto_pad: AutoPad = AutoPad::Explicit,
                /// See [`Window`].
                channels_last: bool = false,
                $($own)*
            }
        }

        impl $name {
            /// The forward window. How many steps it took is told by `dy`.
            pub fn window(&self) -> Window<'_> {
                let Self { ref strides, ref dilations, ref pads, auto_pad, channels_last, .. } = *self;
                Window { strides, dilations, pads, auto_pad, ceil_mode: false, channels_last }
            }
        }
    )+};
}

windowed! {
    /// The gradient of a [`Conv`] by its input, whose spatial sizes are `size`.
    ConvInputGradient(dy, weight, size: const_input) {
        /// As for [`Conv`].
        groups: usize = 1,
    }

    /// The gradient of a [`Conv`] by its weight, as (kernel..., inputs / groups, outputs).
    ConvWeightGradient(x, dy) {
        /// The window's size along each spatial axis.
        kernel: Vec<usize>,
        /// As for [`Conv`].
        groups: usize = 1,
    }

    /// The gradient of a [`MaxPool`]. Each window's cotangent goes to its first largest element.
    MaxPoolGradient(x, dy) {
        /// The window's size along each spatial axis.
        kernel: Vec<usize>,
        /// See [`Window`].
        ceil_mode: bool = false,
    }
}

impl Window<'_> {
    /// An image with its channels first.
    fn enter<'b>(&self, x: Expr<'b>, spatial_rank: usize) -> Expr<'b> {
        if self.channels_last { x.apply(Transpose::moving(spatial_rank + 2, spatial_rank + 1, 1)) } else { x }
    }

    /// Undoes [`Window::enter`].
    fn leave<'b>(&self, x: Expr<'b>, spatial_rank: usize) -> Expr<'b> {
        if self.channels_last { x.apply(Transpose::moving(spatial_rank + 2, 1, spatial_rank + 1)) } else { x }
    }

    fn spatial_sizes<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        if self.channels_last { x.sizes(1, -1) } else { x.sizes(2, i64::MAX) }
    }

    /// The strides and the dilations, with their defaults.
    fn steps(&self, kernel: &[usize]) -> Result<[Vec<usize>; 2]> {
        let sizes: Dims = kernel.iter().map(|&size| size.into()).collect();
        let axes = self.axes(&unknown_dims(kernel.len()).collect::<Dims>(), &sizes)?;
        Ok([axes.iter().map(|axis| axis.stride).collect(), axes.iter().map(|axis| axis.dilation).collect()])
    }

    /// How much of the padded input the windows cover, and how much padding comes first.
    fn reach<'b>(&self, kernel: &[usize], input: Expr<'b>, output: Expr<'b>) -> Result<[Expr<'b>; 2]> {
        let list = |sizes: &[usize]| input.builder().ints(&Vec::from_iter(sizes.iter().map(|&size| size as i64)));
        let [strides, dilations] = self.steps(kernel)?;
        let reach = (output - 1.0) * list(&strides) + (list(kernel) - 1.0) * list(&dilations) + 1.0;
        let total = (reach - input).max(input.like(0.0));
        let before = match self.auto_pad {
            AutoPad::Explicit => list(self.pads.get(..kernel.len()).unwrap_or(&vec![0; kernel.len()])),
            AutoPad::SameUpper => total / 2.0,
            AutoPad::SameLower => (total + 1.0) / 2.0,
        };
        Ok([reach, before])
    }
}

/// An image with its channels first, padded with zeros along its spatial axes. A negative count crops.
fn pad_image<'b>(x: Expr<'b>, before: Expr<'b>, after: Expr<'b>) -> Expr<'b> {
    let (b, none) = (x.builder(), x.builder().ints(&[0, 0]));
    x.apply_with(Pad { mode: PadMode::Constant }, &[Expr::concat(b, 0, &[none, before, none, after])])
}

fn kernel_of(weight: Expr) -> Result<Vec<usize>> {
    let kernel = weight.dims()?.iter().skip(2).map(Dim::size).collect::<Option<_>>();
    kernel.ok_or_else(|| error!(Unsupported: "the kernel's size must be known, but the weight is {}", weight.ty()))
}

impl Composite for ConvInputGradient {
    fn expand<'b>(&self, _: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (window, kernel, size) = (self.window(), kernel_of(args[1])?, args[2].cast(DType::I64));
        let (dy, [strides, dilations]) = (window.enter(args[0], kernel.len()), window.steps(&kernel)?);
        let [reach, before] = window.reach(&kernel, size, dy.sizes(2, i64::MAX))?;
        let spread = ConvTranspose { strides, dilations, crops: vec![0; 2 * kernel.len()], groups: self.groups };
        let whole = dy.apply_with(spread, &[args[1]]);
        let dx = pad_image(whole, -before, size + before - reach).reshape(&[whole.sizes(0, 2), size]);
        one(window.leave(dx, kernel.len()))
    }
}

impl Composite for ConvWeightGradient {
    /// A convolution of the input by the cotangent, in which the batch is what is summed over.
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (window, rank, groups) = (self.window(), self.kernel.len(), b.ints(&[self.groups as i64]));
        ensure!(self.groups > 0, "needs at least one group");
        let ([x, dy], [strides, dilations]) =
            ([0, 1].map(|i| window.enter(args[i], rank)), window.steps(&self.kernel)?);
        let (size, inputs) = (x.sizes(2, i64::MAX), x.size(1) / groups);
        let [reach, before] = window.reach(&self.kernel, size, dy.sizes(2, i64::MAX))?;
        let grouped = pad_image(x, before, reach - size - before).reshape(&[x.size(0), groups, inputs, reach]);
        let images =
            grouped.transpose([2, 1, 0].into_iter().chain(3..rank + 3)).reshape(&[inputs, groups * x.size(0), reach]);
        let (pads, auto_pad) = (Vec::new(), AutoPad::Explicit);
        let conv =
            Conv { strides: dilations, dilations: strides, pads, auto_pad, groups: self.groups, channels_last: false };
        let sums = images.apply_with(conv, &[dy.apply(Transpose::moving(rank + 2, 1, 0))]);
        let kernel = b.ints(&Vec::from_iter(self.kernel.iter().map(|&size| size as i64)));
        one(sums.transpose((2..rank + 2).chain([0, 1])).reshape(&[kernel, inputs, dy.size(1)]))
    }
}

impl Composite for MaxPoolGradient {
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let (Self { strides, dilations, pads, auto_pad, kernel, ceil_mode, .. }, rank) =
            (self.clone(), self.kernel.len());
        let [x, dy] = [0, 1].map(|i| self.window().enter(args[i], rank));
        let winners =
            x.apply(ArgMaxPool { kernel, strides, dilations, pads, auto_pad, ceil_mode, channels_last: false });
        // A window that lies wholly in the padding gives -1, which is a place that is then cut off.
        let places = x.like(0.0).expand(x.shape().product() + 1.0);
        let sums = places.apply_with(ScatterElements { axis: 0, merge: Merge::Add }, &[winners.flat(), dy.flat()]);
        one(self
            .window()
            .leave(sums.apply_with(Slice {}, &[b.ints(&[0]), x.shape().product()]).reshape(&[x.shape()]), rank))
    }
}

/// Gives each window's cotangent to each of its taps, in the given share, or in full if that is absent.
fn spread_evenly<'b>(g: &Backward<'b>, window: Window, kernel: &[usize], share: Expr<'b>) -> Result<Expr<'b>> {
    let (x, rank) = (g.x(0), kernel.len());
    let (dy, size) =
        (window.enter(share.given().map_or(g.dy(), |share| g.dy() * share), rank), window.spatial_sizes(x));
    let channels = dy.dims()?[1].size();
    let planes = if channels.is_some() {
        dy
    } else {
        dy.reshape(&[dy.sizes(0, 2).product(), g.b.ints(&[1]), dy.sizes(2, i64::MAX)])
    };
    let (groups, Window { strides, dilations, pads, auto_pad, .. }) = (channels.unwrap_or(1), window);
    let ones = x.like(1.0).expand(g.b.ints(&Vec::from_iter([groups, 1].iter().chain(kernel).map(|&size| size as i64))));
    let [strides, dilations, pads] = [strides, dilations, pads].map(<[_]>::to_vec);
    let op = ConvInputGradient { strides, dilations, pads, auto_pad, channels_last: false, groups };
    Ok(window.leave(planes.apply_with(op, &[ones, size]).shaped_like(window.enter(x, rank)), rank))
}

gradients! {
    Conv: |op, g| {
        let (window, Conv { strides, dilations, pads, auto_pad, groups, channels_last }) = (op.window(), op.clone());
        let (kernel, dy) = (kernel_of(g.x(1))?, g.dy());
        let rank = kernel.len();
        let by_input = ConvInputGradient { strides, dilations, pads, auto_pad, channels_last, groups };
        let ConvInputGradient { strides, dilations, pads, .. } = by_input.clone();
        let by_weight = ConvWeightGradient { strides, dilations, pads, auto_pad, channels_last, kernel, groups };
        let channel_axis = if channels_last { rank + 1 } else { 1 };
        let others: Vec<i64> = (0..rank as i64 + 2).filter(|&axis| axis != channel_axis as i64).collect();
        // The weight's gradient comes first, so that `x` can be freed before the input's takes memory.
        let dw = g.if_needed(1, || g.x(0).apply_with(by_weight, &[dy]).transpose([rank + 1, rank].into_iter().chain(0..rank)));
        let db = g.if_needed(2, || dy.sum(&others).shaped_like(g.x(2)));
        [g.if_needed(0, || dy.apply_with(by_input, &[g.x(1), window.spatial_sizes(g.x(0))])), dw, db]
    };
    MaxPool: |op, g| {
        let MaxPool { kernel, strides, dilations, pads, auto_pad, ceil_mode, channels_last } = op;
        [g.x(0).apply_with(MaxPoolGradient { strides, dilations, pads, auto_pad, channels_last, kernel, ceil_mode }, &[g.dy()])]
    };
    SumPool: |op, g| [spread_evenly(g, op.window(), &op.kernel, g.none())?];
    AveragePool: |op, g| {
        let AveragePool { kernel, strides, dilations, pads, auto_pad, ceil_mode, channels_last, .. } = op.clone();
        let (window, unit) = (op.window(), g.b.ints(&[1, 1]));
        let ones = g.x(0).like(1.0).expand(Expr::concat(g.b, 0, &[unit, window.spatial_sizes(g.x(0))]));
        let ones = window.leave(ones, kernel.len());
        let inside = ones.apply(SumPool { kernel, strides, dilations, pads, auto_pad, ceil_mode, channels_last });
        [spread_evenly(g, window, &op.kernel, ones.apply(op.clone()) / inside.max(inside.like(1.0)))?]
    };
}
