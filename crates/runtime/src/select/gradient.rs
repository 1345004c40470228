//! The gradients of convolution and pooling, and the product that is a dense layer's gradient by its weight.

use porcini_kernels::{ConvShape, Exactness};
use porcini_ops::builtin::{ConvInputGradient, ConvWeightGradient, MatMul, MaxPoolGradient, Window, WindowAxis};

use super::conv::{Sliding, Unpacked};
use super::epilogue::Finish;
use super::prelude::*;

/// Without these kernels, a saved gradient still runs, by its operators' formulas.
const ARE_BUILT: bool = cfg!(feature = "gradient-kernels");

/// Whether one of these composites will have a kernel once its channels are last.
pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    let is_plain = |value| {
        graph.ty(value).dtype == DType::F32 && graph.ty(value).rank().is_some_and(|rank| (3..=5).contains(&rank))
    };
    ARE_BUILT
        && [ConvInputGradient::NAME, ConvWeightGradient::NAME, MaxPoolGradient::NAME].contains(&&*node.op)
        && node.operands().take(2).all(is_plain)
}

/// The forward window, over an input of the shape of `x`. How far it went is told by the cotangent.
fn forward_axes(selector: &Selector, window: Window, [x, dy]: [ValueId; 2], kernel: &[Dim]) -> Option<Vec<WindowAxis>> {
    let spatial =
        |value| window.split(selector.dims(value)).ok().filter(|_| window.channels_last).map(|(.., spatial)| spatial);
    let mut axes = window.axes(spatial(x)?, kernel).ok()?;
    axes.iter_mut().zip(spatial(dy)?).for_each(|(axis, output)| axis.output = output.clone());
    axes.iter().all(|axis| axis.pad_before != Dim::Unknown && axis.pad_after != Dim::Unknown).then_some(axes)
}

fn as_dims(sizes: &[usize]) -> Vec<Dim> {
    sizes.iter().map(|&size| size.into()).collect()
}

/// The window and the groups of a gradient that takes an epilogue. A product has no window.
fn hosted(selector: &Selector, id: NodeId) -> Option<(Vec<WindowAxis>, usize)> {
    let node = ARE_BUILT.then(|| &selector.graph[id])?;
    let [a, b] = [node.input(0)?, node.input(1)?];
    if let Some(op) = MatMul::of(node) {
        let are_matrices = [a, b].iter().all(|&x| selector.dims(x).len() == 2);
        return (op.transpose_a && !op.transpose_b && are_matrices && is_f32(selector.graph, node))
            .then(|| (Vec::new(), 1));
    }
    has_kernel(selector.graph, node).then_some(())?;
    if let Some(op) = ConvInputGradient::of(node) {
        return Some((
            forward_axes(selector, op.window(), [selector.result(id), a], &selector.dims(b)[2..])?,
            op.groups,
        ));
    }
    let op = ConvWeightGradient::of(node)?;
    Some((forward_axes(selector, op.window(), [a, b], &as_dims(&op.kernel))?, op.groups))
}

pub(super) fn is_host(selector: &Selector, id: NodeId) -> bool {
    hosted(selector, id).is_some()
}

pub(super) fn select(selector: &mut Selector, id: NodeId, finish: Finish) -> Option<Box<dyn Kernel>> {
    ARE_BUILT.then_some(())?;
    let ((axes, groups), node) = (hosted(selector, id)?, &selector.graph[id]);
    let (sliding, other) = (Sliding::new(selector, node.input(0)?, &axes), node.input(1)?);
    match ConvInputGradient::of(node) {
        Some(_) => boxed(ByInput {
            sliding,
            weights: Unpacked::new(selector, other, groups),
            exactness: selector.exactness(id),
            finish,
        }),
        None => boxed(ByWeight {
            sliding,
            is_dense: axes.is_empty(),
            dy: selector.read(other),
            groups,
            exactness: selector.exactness(id),
            finish,
        }),
    }
}

struct ByInput {
    /// Its operand is the cotangent.
    sliding: Sliding,
    weights: Unpacked,
    exactness: Exactness,
    finish: Finish,
}

impl Kernel for ByInput {
    fn name(&self) -> &'static str {
        "input gradient"
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * self.sliding.window(shapes).output_pixels() * self.weights.len(shapes)
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let (window, dy, columns) =
            (self.sliding.window(&call.shapes), call.get(self.sliding.x), last(call.shapes.out()));
        self.finish.with(call, columns, |epilogue| {
            kernels::conv_input_gradient(
                cx,
                &window,
                self.weights.filters(call),
                dy,
                self.exactness,
                epilogue,
                floats(out),
            )
        });
        Ok(())
    }
}

struct ByWeight {
    sliding: Sliding,
    is_dense: bool,
    dy: usize,
    groups: usize,
    exactness: Exactness,
    finish: Finish,
}

impl ByWeight {
    fn window(&self, shapes: &Shapes) -> kernels::Window {
        if self.is_dense { kernels::Window::dense(shapes.of(self.dy)[0]) } else { self.sliding.window(shapes) }
    }
}

impl Kernel for ByWeight {
    fn name(&self) -> &'static str {
        "weight gradient"
    }

    fn flops(&self, shapes: &Shapes) -> usize {
        2 * self.window(shapes).output_pixels() * shapes.out_len()
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let (shapes, operands) = (&call.shapes, [self.sliding.x, self.dy]);
        let [in_channels, out_channels] = operands.map(|index| last(shapes.of(index)));
        let shape = ConvShape {
            in_channels,
            out_channels,
            groups: self.groups,
            kernel: &shapes.out()[..shapes.out().len() - 2],
        };
        self.finish.with(call, out_channels, |epilogue| {
            kernels::conv_weight_gradient(
                cx,
                &self.window(shapes),
                shape,
                operands.map(|index| call.get(index)),
                self.exactness,
                epilogue,
                floats(out),
            )
        });
        Ok(())
    }
}

pub(super) fn max_pool(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = ARE_BUILT.then(|| &selector.graph[id])?;
    let (op, x, dy) =
        (MaxPoolGradient::of(node).filter(|_| has_kernel(selector.graph, node))?, node.input(0)?, node.input(1)?);
    let axes = forward_axes(selector, op.window(), [x, dy], &as_dims(&op.kernel))?;
    boxed(ToLargest { sliding: Sliding::new(selector, x, &axes), dy: selector.read(dy) })
}

struct ToLargest {
    sliding: Sliding,
    dy: usize,
}

impl Kernel for ToLargest {
    fn name(&self) -> &'static str {
        "pool gradient"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let (window, operands) =
            (self.sliding.window(&call.shapes), [self.sliding.x, self.dy].map(|index| call.get(index)));
        kernels::max_pool_gradient(cx, &window, last(call.shapes.out()), operands, floats(out));
        Ok(())
    }
}

fn last(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}
