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
        self.reach_of(kernel.len(), list(input.builder(), kernel), input, output)
    }

    /// [`Window::reach`] for a kernel whose sizes only a run may know.
    fn reach_of<'b>(&self, rank: usize, kernel: Expr<'b>, input: Expr<'b>, output: Expr<'b>) -> Result<[Expr<'b>; 2]> {
        let ([strides, dilations], list) =
            (self.steps(&vec![1; rank])?, |sizes: &[usize]| list(input.builder(), sizes));
        let reach = (output - 1.0) * list(&strides) + (kernel - 1.0) * list(&dilations) + 1.0;
        let total = (reach - input).max(input.like(0.0));
        let before = match self.auto_pad {
            AutoPad::Explicit => list(self.pads.get(..rank).unwrap_or(&vec![0; rank])),
            AutoPad::SameUpper => total / 2.0,
            AutoPad::SameLower => (total + 1.0) / 2.0,
        };
        Ok([reach, before])
    }

    /// The convolution that takes as many steps as `like` has, in any sizes. It is a matrix product of the patches
    /// unless the weight's shape is fixed.
    fn convolve<'b>(&self, x: Expr<'b>, weight: Expr<'b>, groups: usize, like: Expr<'b>) -> Result<Expr<'b>> {
        let (b, rank, steps) = (x.builder(), weight.rank()? - 2, self.spatial_sizes(like));
        let (x, kernel, [strides, dilations]) =
            (self.enter(x, rank), weight.sizes(2, i64::MAX), self.steps(&vec![1; rank])?);
        let [reach, before] = self.reach_of(rank, kernel, x.sizes(2, i64::MAX), steps)?;
        let padded = pad_image(x, before, reach - x.sizes(2, i64::MAX) - before);
        if weight.ty().shape().is_some() {
            let conv = Conv {
                strides,
                dilations,
                pads: Vec::new(),
                auto_pad: AutoPad::Explicit,
                groups,
                channels_last: false,
            };
            return Ok(self.leave(padded.apply_with(conv, &[weight]), rank));
        }
        let patches = (0..rank).rev().fold(padded, |patches, axis| {
            let places = |sizes: Expr<'b>, step: usize| sizes.at(0, axis as i64).count_up() * step as f64;
            patches
                .gather(axis as i64 + 2, places(kernel, dilations[axis]).unsqueeze(&[1]) + places(steps, strides[axis]))
        });
        let (groups, depth) = (list(b, &[groups]), weight.sizes(1, i64::MAX).product());
        let order = [0, 1].into_iter().chain((2..2 * rank + 2).step_by(2)).chain((3..2 * rank + 2).step_by(2));
        let columns = patches.transpose(order).reshape(&[x.size(0), groups, depth, steps.product()]);
        let sums = weight.reshape(&[groups, weight.size(0) / groups, depth]).matmul(columns);
        Ok(self.leave(sums.reshape(&[x.size(0), weight.size(0), steps]), rank))
    }
}

fn list<'b>(b: &'b Builder<'b>, sizes: &[usize]) -> Expr<'b> {
    b.ints(&Vec::from_iter(sizes.iter().map(|&size| size as i64)))
}

/// An image with its channels first, padded with zeros along its spatial axes. A negative count crops.
fn pad_image<'b>(x: Expr<'b>, before: Expr<'b>, after: Expr<'b>) -> Expr<'b> {
    let (b, none) = (x.builder(), x.builder().ints(&[0, 0]));
    x.apply_with(Pad { mode: PadMode::Constant }, &[Expr::concat(b, 0, &[none, before, none, after])])
}

pub(super) fn kernel_of(weight: Expr) -> Result<Vec<usize>> {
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
        one(sums.transpose((2..rank + 2).chain([0, 1])).reshape(&[list(b, &self.kernel), inputs, dy.size(1)]))
    }
}

impl MaxPoolGradient {
    /// The offset of each window's first largest element, in an image with its channels first.
    fn winners<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        let Self { strides, dilations, pads, auto_pad, kernel, ceil_mode, .. } = self.clone();
        x.apply(ArgMaxPool { kernel, strides, dilations, pads, auto_pad, ceil_mode, channels_last: false })
    }
}

impl Composite for MaxPoolGradient {
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let rank = self.kernel.len();
        let [x, dy] = [0, 1].map(|i| self.window().enter(args[i], rank));
        let winners = self.winners(x);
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
        if g.x(1).ty().shape().is_none() {
            let spatial = Vec::from_iter(1..g.x(1).rank()? as i64 - 1);
            return g.through(|args| {
                let y = window.convolve(args[0], args[1], groups, args[3])?;
                Ok(args[2].given().map_or(y, |bias| y + bias.unsqueeze(if channels_last { &[] } else { &spatial })))
            });
        }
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
    ConvInputGradient: |op, g| {
        let (ConvInputGradient { strides, dilations, pads, auto_pad, channels_last, groups }, kernel) = (op.clone(), kernel_of(g.x(1))?);
        let (rank, by_weight) = (kernel.len(), ConvWeightGradient { strides, dilations, pads, auto_pad, channels_last, kernel, groups });
        let dw = g.if_needed(1, || g.dy().apply_with(by_weight, &[g.x(0)]).transpose([rank + 1, rank].into_iter().chain(0..rank)));
        [op.window().convolve(g.dy(), g.x(1), groups, g.x(0))?, dw]
    };
    ConvWeightGradient: |op, g| {
        let ConvWeightGradient { strides, dilations, pads, auto_pad, channels_last, ref kernel, groups } = op.clone();
        let (window, weight) = (op.window(), g.dy().transpose([kernel.len() + 1, kernel.len()].into_iter().chain(0..kernel.len())));
        if weight.ty().shape().is_none() {
            return g.through(|args| Ok(op.expand(args[0].builder(), args)?[0]));
        }
        let by_input = ConvInputGradient { strides, dilations, pads, auto_pad, channels_last, groups };
        let dx = g.if_needed(0, || g.x(1).apply_with(by_input, &[weight, window.spatial_sizes(g.x(0))]));
        [dx, window.convolve(g.x(0), weight, groups, g.x(1))?]
    };
    MaxPoolGradient: |op, g| {
        let [x, cotangent] = [g.x(0), g.dy()].map(|image| op.window().enter(image, op.kernel.len()));
        let places = Expr::concat(g.b, 0, &[cotangent.flat(), x.like(0.0).unsqueeze(&[0])]);
        [g.none(), op.window().leave(places.gather(0, op.winners(x)), op.kernel.len())]
    };
}
