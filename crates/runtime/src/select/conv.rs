//! Convolution and pooling, with channels last.

use porcini_kernels::{ConvShape, ConvUse, Exactness, Filters, Pooling, RowsMut};
use porcini_ops::builtin::{AveragePool, Conv, MaxPool, Window, WindowAxis};
use smallvec::SmallVec;

use super::epilogue::Finish;
use super::join::RowKernel;
use super::prelude::*;
use super::separable::Block;
use super::weights::Packed;
use crate::view::View;

/// A window over one operand.
pub(super) struct Sliding {
    pub(super) x: usize,
    axes: Vec<WindowAxis<Size>>,
}

/// The geometry of a window that the kernels take.
pub(super) fn geometry(selector: &Selector, node: &Node, window: Window, kernel: &[Dim]) -> Option<Vec<WindowAxis>> {
    (window.channels_last && kernel.len() <= 3).then_some(())?;
    let axes = window.axes(window.split(selector.dims(node.input(0)?)).ok()?.2, kernel).ok()?;
    axes.iter()
        .all(|axis| [&axis.pad_before, &axis.pad_after, &axis.output].iter().all(|dim| **dim != Dim::Unknown))
        .then_some(axes)
}

impl Sliding {
    pub(super) fn new(selector: &mut Selector, x: ValueId, axes: &[WindowAxis]) -> Self {
        Self { x: selector.read(x), axes: axes.iter().map(|axis| axis.map(|dim| selector.sizes.size(dim))).collect() }
    }

    pub(super) fn window(&self, shapes: &Shapes) -> kernels::Window {
        let axis = |axis: &WindowAxis<Size>| {
            let WindowAxis { input, kernel, stride, dilation, pad_before, pad_after, output } =
                axis.map(|&size| shapes.sizes[size]);
            kernels::WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after }
        };
        kernels::Window::new(shapes.of(self.x)[0], &self.axes.iter().map(axis).collect::<SmallVec<[_; 3]>>())
    }
}

pub(super) fn conv_geometry(selector: &Selector, node: &Node) -> Option<Vec<WindowAxis>> {
    geometry(
        selector,
        node,
        Conv::of(node).filter(|_| is_f32(selector.graph, node))?.window(),
        selector.dims(node.input(1)?).get(2..)?,
    )
}

pub(super) fn has_kernel(selector: &Selector, id: NodeId) -> bool {
    conv_geometry(selector, &selector.graph[id]).is_some()
}

pub(super) fn select(selector: &mut Selector, id: NodeId, finish: Finish) -> Option<Box<dyn Kernel>> {
    match Block::ending_in(selector, id) {
        Some(block) => block.select(selector, finish),
        None => layer(selector, id, finish).map(|layer| layer as _),
    }
}

pub(super) fn layer(selector: &mut Selector, id: NodeId, finish: Finish) -> Option<Box<dyn RowKernel>> {
    let node = &selector.graph[id];
    let (groups, weight, axes) = (Conv::of(node)?.groups, node.input(1)?, conv_geometry(selector, node)?);
    let weights = match pack(selector, id) {
        Some(packed) => Weights::Packed(Box::new(packed)),
        None => Weights::Operand(Unpacked::new(selector, weight, groups), selector.exactness(id)),
    };
    let (sliding, weight_shape) =
        (Sliding::new(selector, node.input(0)?, &axes), selector.sizes.list(selector.dims(weight)));
    Some(Box::new(Convolution { sliding, weights, weight_shape, finish }))
}

pub(super) fn conv_shape(weight_shape: &[usize], groups: usize) -> ConvShape<'_> {
    ConvShape {
        in_channels: weight_shape[1] * groups,
        out_channels: weight_shape[0],
        groups,
        kernel: &weight_shape[2..],
    }
}

/// Whether a window reads each pixel once, and nothing else.
pub(super) fn is_pointwise(axes: &[WindowAxis]) -> bool {
    axes.iter().all(|axis| axis.kernel.is(1) && axis.stride == 1 && axis.pad_before.is(0) && axis.pad_after.is(0))
}

pub(super) fn conv_use(axes: &[WindowAxis]) -> ConvUse {
    let last_two = [2, 1].map(|back| axes.len().checked_sub(back).map(|axis| &axes[axis]));
    ConvUse {
        has_unit_strides: axes.len() <= 2 && axes.iter().all(|axis| axis.stride == 1),
        is_unpadded: axes.iter().all(|axis| axis.pad_before.is(0) && axis.pad_after.is(0)),
        dilations: last_two.map(|axis| axis.map_or(1, |axis| axis.dilation)),
        output: last_two.map(|axis| axis.map_or(Some(1), |axis| axis.output.size())),
        ..ConvUse::DIRECT
    }
}

/// Packs a convolution's weights, if they are constant.
pub(super) fn pack(selector: &Selector, id: NodeId) -> Option<Packed<kernels::Conv>> {
    let node = &selector.graph[id];
    let (groups, tensor, axes) =
        (Conv::of(node)?.groups, selector.graph.constant(node.input(1)?)?, conv_geometry(selector, node)?);
    let usage = conv_use(&axes);
    Some(Packed::new(selector, id, tensor, move |cx, tensor, exactness| {
        kernels::Conv::new(cx, conv_shape(tensor.shape(), groups), tensor.bytes(), &ConvUse { exactness, ..usage })
    }))
}

enum Weights {
    Packed(Box<Packed<kernels::Conv>>),
    /// They are computed by the run, and packed each time.
    Operand(Unpacked, Exactness),
}

/// A convolution's weights as an operand, read in place if their taps step evenly.
pub(super) struct Unpacked {
    view: Strided,
    tap_step: Size,
    groups: usize,
}

impl Unpacked {
    pub(super) fn new(selector: &mut Selector, weight: ValueId, groups: usize) -> Self {
        let tap_step = |view: &View| {
            let (channels, kernel) = view.dims.split_at(2);
            Some(
                view.reshaped(&[channels, &[Dim::product(kernel)]].concat())
                    .filter(View::steps_forward)?
                    .strides()
                    .swap_remove(2),
            )
        };
        let step = tap_step(&selector.view(weight));
        let view = selector.read_view(weight, |_| step.is_some());
        Self { view, tap_step: selector.sizes.size(&step.unwrap_or(Dim::Known(1))), groups }
    }

    pub(super) fn len(&self, shapes: &Shapes) -> usize {
        shapes.sizes.count(self.view.shape)
    }

    pub(super) fn filters<'a>(&self, call: &Call<'a>) -> Filters<'a> {
        let (sizes, bytes) = (call.shapes.sizes, bytemuck::cast_slice(self.view.floats(call)));
        let strides = &sizes[self.view.strides];
        Filters::strided(
            conv_shape(&sizes[self.view.shape], self.groups),
            bytes,
            [strides[0], strides[1], sizes[self.tap_step]],
        )
    }
}

struct Convolution {
    sliding: Sliding,
    weights: Weights,
    weight_shape: List,
    finish: Finish,
}

impl Kernel for Convolution {
    fn name(&self) -> &'static str {
        if let Weights::Packed(packed) = &self.weights { packed.quick.method() } else { "conv" }
    }

    fn scratch(&self, shapes: &Shapes, cpu: &Cpu) -> usize {
        let window = self.sliding.window(shapes);
        match &self.weights {
            Weights::Packed(packed) => packed.quick.scratch_bytes(&window, cpu.threads()),
            Weights::Operand(..) => 0,
        }
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * shapes.out_rows() * shapes.sizes.count(self.weight_shape)
    }

    fn weight_bytes(&self) -> usize {
        if let Weights::Packed(packed) = &self.weights { packed.quick.bytes() } else { 0 }
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        self.write(call, cx, floats(out), call.shapes.sizes[self.weight_shape][0])
    }
}

impl RowKernel for Convolution {
    fn write(&self, call: &Call, cx: &mut Context, out: &mut [f32], pitch: usize) -> Result<()> {
        let (weight_shape, window) = (&call.shapes.sizes[self.weight_shape], self.sliding.window(&call.shapes));
        let (x, filters) = (call.get(self.sliding.x), weight_shape[0]);
        self.finish.with(call, filters, |epilogue| {
            let mut run =
                |conv: &kernels::Conv, cx: &mut Context| conv.run(cx, &window, x, epilogue, RowsMut::new(out, pitch));
            match &self.weights {
                Weights::Packed(packed) => run(&packed.quick, cx).or_else(|_| {
                    let direct = packed.direct()?;
                    packed.redo(direct.scratch_bytes(&window, cx.threads()), |cx| run(direct, cx))
                }),
                Weights::Operand(weights, exactness) => {
                    kernels::Conv::once(
                        cx,
                        weights.filters(call),
                        &window,
                        x,
                        *exactness,
                        epilogue,
                        RowsMut::new(out, pitch),
                    );
                    Ok(())
                }
            }
        })
    }
}

/// What a pool computes, and the geometry of its window.
pub(super) fn pooling(selector: &Selector, node: &Node) -> Option<(Pooling, Vec<WindowAxis>)> {
    let axes = |window, kernel: &[usize]| {
        geometry(selector, node, window, &kernel.iter().map(|&size| size.into()).collect::<Vec<_>>())
    };
    let (max, average) = (MaxPool::of(node), AveragePool::of(node));
    Some(match (&max, &average) {
        (Some(op), _) => (Pooling::Max, axes(op.window(), &op.kernel)?),
        (_, Some(op)) => (Pooling::Average { count_include_pad: op.count_padding }, axes(op.window(), &op.kernel)?),
        _ => return None,
    })
}

pub(super) fn pool(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = Some(&selector.graph[id]).filter(|node| is_f32(selector.graph, node))?;
    let (pooling, axes) = pooling(selector, node)?;
    boxed(Pool { pooling, sliding: Sliding::new(selector, node.input(0)?, &axes) })
}

struct Pool {
    pooling: Pooling,
    sliding: Sliding,
}

impl Kernel for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let channels = call.shapes.out()[call.shapes.out().len() - 1];
        kernels::pool(cx, self.pooling, &self.sliding.window(&call.shapes), channels, call.get(0), floats(out));
        Ok(())
    }
}
