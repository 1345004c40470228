//! Kernels that work along some neighbouring axes: softmax, norms and reductions.

use std::ops::Range;

use porcini_kernels::{NormKind, Reduction};
use porcini_ops::builtin::*;
use porcini_ops::{OpRegistry, operand_type};

use super::prelude::*;

pub(super) fn has_kernel(graph: &Graph, node: &Node) -> bool {
    softmax_axis(graph, node).is_some() || norm_axes(graph, node).is_some()
}

fn axis_of(graph: &Graph, node: &Node, ops: [&str; 2]) -> Option<Range<usize>> {
    let rank = graph.ty(node.input(0).filter(|_| ops.contains(&&*node.op) && is_f32(graph, node))?).rank()?;
    Some(axis_index(node.attrs.read("axis").ok()?, rank).ok()?..rank)
}

fn softmax_axis(graph: &Graph, node: &Node) -> Option<usize> {
    axis_of(graph, node, [Softmax::NAME, LogSoftmax::NAME]).map(|axes| axes.start)
}

pub(super) fn softmax(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let axis = softmax_axis(selector.graph, node)?;
    selector.read(node.input(0)?);
    boxed(SoftmaxKernel { axes: axis..axis + 1, is_log: *node.op == *LogSoftmax::NAME })
}

struct SoftmaxKernel {
    axes: Range<usize>,
    is_log: bool,
}

impl Kernel for SoftmaxKernel {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let kernel = if self.is_log { kernels::log_softmax } else { kernels::softmax };
        kernel(cx, around(call.shapes.out(), &self.axes), call.get(0), floats(out));
        Ok(())
    }
}

/// The normalised axes, if the scale and the bias each have one element for each place along them.
fn norm_axes(graph: &Graph, node: &Node) -> Option<Range<usize>> {
    let axes = axis_of(graph, node, [LayerNormalization::NAME, RMSNormalization::NAME])?;
    let (x, result) = (graph.ty(node.input(0)?), graph.ty(node.outputs[0]));
    let row = &x.dims.as_ref()?[axes.clone()];
    let fits = |weight| {
        graph
            .ty(weight)
            .dims
            .as_ref()
            .is_some_and(|dims| dims.ends_with(row) && Dim::product(dims) == Dim::product(row))
    };
    (x.same_shape(result) && node.operands().skip(1).all(fits)).then_some(axes)
}

pub(super) fn norm(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let axes = norm_axes(selector.graph, node)?;
    selector.read(node.input(0)?);
    boxed(NormKernel::new(selector, node, axes)?)
}

pub(super) struct NormKernel {
    kind: NormKind,
    axes: Range<usize>,
    epsilon: f32,
    scale: Option<usize>,
    bias: Option<usize>,
}

impl NormKernel {
    fn new(selector: &mut Selector, node: &Node, axes: Range<usize>) -> Option<Self> {
        let epsilon = node.attrs.read::<f64>("epsilon").ok()? as f32;
        let kind = if *node.op == *LayerNormalization::NAME { NormKind::Layer } else { NormKind::Rms };
        let [scale, bias] = [1, 2].map(|index| node.input(index).map(|value| selector.read(value)));
        Some(Self { kind, axes, epsilon, scale, bias })
    }

    /// Makes a norm over the last axis part of the step being chosen, which reads its input itself.
    pub(super) fn of_rows(selector: &mut Selector, id: NodeId) -> Option<Self> {
        let node = &selector.graph[id];
        let axes = norm_axes(selector.graph, node).filter(|axes| axes.len() == 1)?;
        selector.fused.push(id);
        Self::new(selector, node, axes)
    }

    pub(super) fn bound<'a>(&self, call: &Call<'a>) -> kernels::Norm<'a> {
        let [scale, bias] = [self.scale, self.bias].map(|index| index.map(|index| call.get(index)));
        kernels::Norm { kind: self.kind, epsilon: self.epsilon, scale, bias }
    }
}

impl Kernel for NormKernel {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let [rows, columns, _] = around(call.shapes.out(), &self.axes);
        self.bound(call).run(cx, [rows, columns], call.get(0), floats(out));
        Ok(())
    }
}

/// The axes of a reduction, in order, if they are known.
pub(crate) fn reduced_axes(graph: &Graph, ops: &OpRegistry, node: &Node) -> Option<Vec<usize>> {
    let listed = operand_type(graph, ops, node, 1).map_or(Some(None), |ty| ty.as_constant()?.ints().ok().map(Some))?;
    let mut axes = builtin::reduced_axes(listed, graph.ty(node.input(0)?).rank()?).ok()?.into_vec();
    axes.sort_unstable();
    Some(axes)
}

/// The axes of a reduction, if they are neighbours.
pub(super) fn reduced_span(selector: &Selector, node: &Node) -> Option<Range<usize>> {
    let axes = reduced_axes(selector.graph, selector.ops, node)?;
    let span = axes.first().map_or(0..0, |&first| first..first + axes.len());
    axes.into_iter().eq(span.clone()).then_some(span)
}

pub(super) fn reduce(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let reduction = match &*node.op {
        ReduceSum::NAME => Reduction::Sum,
        ReduceMean::NAME => Reduction::Mean,
        ReduceProd::NAME => Reduction::Product,
        ReduceMax::NAME => Reduction::Max,
        ReduceMin::NAME => Reduction::Min,
        _ => return None,
    };
    let (x, span) = (node.input(0).filter(|&x| selector.ty(x).dtype == DType::F32)?, reduced_span(selector, node)?);
    let (reduction, x) = match (reduction, private_square(selector, x)) {
        (Reduction::Sum | Reduction::Mean, Some((square, root))) => {
            selector.fused = vec![square, id];
            (if reduction == Reduction::Sum { Reduction::SumOfSquares } else { Reduction::MeanOfSquares }, root)
        }
        _ => (reduction, x),
    };
    selector.read(x);
    boxed(ReduceKernel { reduction, axes: span })
}

/// The node that makes a value with one reader by squaring another, and that other.
fn private_square(selector: &Selector, value: ValueId) -> Option<(NodeId, ValueId)> {
    let id = selector.graph.sole_reader(value).and_then(|_| selector.planned_producer(value))?;
    let node = &selector.graph[id];
    let root = Mul::of(node).and(node.input(0)).filter(|&root| node.input(1) == Some(root))?;
    selector.ops.implementation(selector.graph, node).is_none().then_some((id, root))
}

struct ReduceKernel {
    reduction: Reduction,
    axes: Range<usize>,
}

impl Kernel for ReduceKernel {
    fn name(&self) -> &'static str {
        "reduce"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        kernels::reduce(cx, self.reduction, around(call.shapes.of(0), &self.axes), call.get(0), floats(out));
        Ok(())
    }
}
