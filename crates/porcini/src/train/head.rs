//! Gives a model a new last layer.

use fastrand::Rng;
use porcini_ir::{Graph, NodeId, Provenance, Source, Type, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Builder, Kind, Op, OpRegistry, Site, infer_graph, one};
use porcini_tensor::{Context, DType, Result, Tensor};

/// What may stand between a last layer and the output.
const AFTER_HEAD: [&str; 7] =
    [Add::NAME, Softmax::NAME, LogSoftmax::NAME, Sigmoid::NAME, ReduceMean::NAME, AveragePool::NAME, Cast::NAME];

/// Numbers drawn evenly within the bound that suits a layer of so many inputs.
pub(super) fn fresh_weights(rng: &mut Rng, dtype: DType, shape: &[usize], inputs: usize) -> Result<Tensor> {
    let (len, bound) = (porcini_tensor::checked_len(dtype, shape)?, (inputs.max(1) as f64).sqrt().recip());
    Tensor::from_numbers(dtype, shape, &Vec::from_iter((0..len).map(|_| (rng.f64() * 2.0 - 1.0) * bound)))
}

/// Replaces the dense layer or convolution that gives an output, or else adds one. Gives its weight and its bias.
pub(super) fn new_head(
    graph: &mut Graph,
    ops: &OpRegistry,
    output: usize,
    width: usize,
    rng: &mut Rng,
) -> Result<Vec<ValueId>> {
    let weights = match last_layer(graph, ops, graph.outputs()[output].value) {
        Some((layer, bias)) => replace(graph, layer, bias, width, rng),
        None => append(graph, ops, output, width, rng),
    };
    weights.and_then(|weights| infer_graph(graph, ops).map(|()| weights)).at(|| format!("a new head of {width}"))
}

/// The layer, and the node and operand that are its bias.
fn last_layer(graph: &Graph, ops: &OpRegistry, mut value: ValueId) -> Option<(NodeId, Option<(NodeId, usize)>)> {
    let mut bias = None;
    loop {
        let id = graph.producer(value)?;
        let node = &graph[id];
        let literal = node.inputs.iter().position(|x| x.is_some_and(|x| graph.is_literal(x)));
        let is_layer = MatMul::of(node).is_some() || Conv::of(node).is_some_and(|conv| conv.groups == 1);
        if is_layer {
            return (literal == Some(1) && graph.ty(node.input(1)?).rank() >= Some(2))
                .then(|| (id, node.input(2).map(|_| (id, 2)).or(bias)));
        }
        (ops.kind(node) == Kind::Reshape || AFTER_HEAD.contains(&&*node.op)).then_some(())?;
        if Add::of(node).is_some() {
            bias = Some((id, literal?));
        }
        value = node.operands().find(|&x| !graph.is_literal(x))?;
    }
}

fn replace(
    graph: &mut Graph,
    layer: NodeId,
    bias: Option<(NodeId, usize)>,
    width: usize,
    rng: &mut Rng,
) -> Result<Vec<ValueId>> {
    let old = graph.ty(graph[layer].input(1).expect("a layer has a weight")).clone();
    let mut shape = old.shape().unwrap_or_default();
    let axis = MatMul::of(&graph[layer]).map_or(0, |op| shape.len() - 1 - usize::from(op.transpose_b));
    let (old_width, inputs) = (shape[axis], shape.iter().product::<usize>() / shape[axis].max(1));
    shape[axis] = width;
    let mut parts = vec![((layer, 1), "head.weight", shape)];
    if let Some((node, index)) = bias {
        let mut shape = graph[node].input(index).and_then(|bias| graph.ty(bias).shape()).unwrap_or_default();
        shape.iter_mut().rev().find(|size| **size == old_width).into_iter().for_each(|size| *size = width);
        parts.push(((node, index), "head.bias", shape));
    }
    let swap = |((node, index), fallback, shape): ((NodeId, usize), &str, porcini_tensor::Shape)| {
        let earlier = graph[node].input(index).expect("it was found there");
        let name = graph
            .name(earlier)
            .filter(|_| graph.source(earlier) == Source::Parameter && graph.uses(earlier).len() == 1)
            .cloned();
        let value =
            graph.add_parameter(name.unwrap_or(fallback.into()), fresh_weights(rng, old.dtype, &shape, inputs)?);
        graph.set_input(node, index, Some(value));
        graph.remove_unused_constant(earlier);
        Ok(value)
    };
    parts.into_iter().map(swap).collect()
}

/// A sequence is read at its first place, where a text model keeps its summary, and an image is averaged.
fn append(graph: &mut Graph, ops: &OpRegistry, output: usize, width: usize, rng: &mut Rng) -> Result<Vec<ValueId>> {
    let (mut outputs, mut weights) = (graph.take_outputs(), Vec::new());
    let site = Site { before: None, provenance: Provenance::named("head") };
    outputs[output].value = Builder::edit(graph, ops, site, |b| {
        let y = b.expr(outputs[output].value);
        let features = match y.rank()? as i64 {
            3 => y.at(1, 0),
            rank => y.apply_with(ReduceMean { keep_dims: false }, &[b.ints(&Vec::from_iter(2..rank))]),
        };
        let Type { dtype, dims, .. } = features.ty();
        let inputs = dims
            .and_then(|dims| dims.last()?.size())
            .ok_or_else(|| porcini_tensor::error!("{} has no fixed width", y.ty()))?;
        let weight = b.parameter("head.weight", fresh_weights(rng, dtype, &[inputs, width], inputs)?);
        let bias = b.parameter("head.bias", fresh_weights(rng, dtype, &[width], inputs)?);
        weights.extend([weight, bias].iter().filter_map(|x| x.value()));
        one(features.matmul(weight) + bias)
    })?[0];
    outputs.into_iter().for_each(|output| graph.add_output(output.name, output.value));
    Ok(weights)
}
