//! Tells a model's weights from its other constants, by what reads them. Files do not say which is which.

use std::collections::HashSet;

use porcini_ir::{Graph, Use, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Kind, Op, OpRegistry};
use porcini_tensor::Tensor;

/// What a float literal is to a model. Where its readers differ, the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A scale, an epsilon, a mask or a setting.
    Literal,
    /// A weight that is simply added or multiplied in, such as a position embedding.
    Loose,
    /// The weight of a layer.
    Weight,
    /// The bias of a layer.
    Bias,
    /// BatchNorm's mean or variance.
    Statistic,
}

impl Role {
    pub(crate) fn is_trained(self) -> bool {
        matches!(self, Self::Loose | Self::Weight | Self::Bias)
    }
}

/// Words in the names that frameworks give to what they store but do not train.
const BUFFER_WORDS: &[&str] =
    &["mean", "var", "variance", "std", "mask", "eps", "epsilon", "freq", "freqs", "cos", "sin"];
/// The last words of the names that they give to weights.
const WEIGHT_WORDS: &[&str] = &["weight", "bias", "gamma", "beta", "slope"];

pub(crate) fn role(graph: &Graph, ops: &OpRegistry, literal: ValueId) -> Role {
    let Some(tensor) = graph.constant(literal).filter(|tensor| tensor.dtype().is_float()) else { return Role::Literal };
    let name = graph.name(literal).map_or(String::new(), |name| name.to_lowercase());
    let words: Vec<&str> = name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_named_weight = words.last().is_some_and(|word| WEIGHT_WORDS.contains(word));
    let is_named_buffer = !is_named_weight && words.iter().rev().take(2).any(|word| BUFFER_WORDS.contains(word));
    let may_be_loose = || !is_named_buffer && (tensor.len() > 1 || is_named_weight) && !is_mask(tensor);
    let of_reader = |at: Use| {
        let node = &graph[at.node];
        let follows_layer = || {
            node.operands()
                .filter_map(|x| graph.producer(x))
                .any(|id| [MatMul::NAME, Conv::NAME].contains(&&*graph[id].op))
        };
        match (&*node.op, at.index) {
            _ if is_setting(graph, ops, at) => Role::Literal,
            (BatchNormalization::NAME, 3..) => Role::Statistic,
            (
                Conv::NAME
                | ConvTranspose::NAME
                | BatchNormalization::NAME
                | GroupNormalization::NAME
                | LayerNormalization::NAME,
                2,
            )
            | (RNN::NAME | GRU::NAME | LSTM::NAME, 3) => Role::Bias,
            (
                Conv::NAME
                | ConvTranspose::NAME
                | BatchNormalization::NAME
                | GroupNormalization::NAME
                | LayerNormalization::NAME
                | RMSNormalization::NAME
                | MatMul::NAME,
                _,
            )
            | (RNN::NAME | GRU::NAME | LSTM::NAME, 1 | 2 | 7) => Role::Weight,
            (Gather::NAME, 0) if may_be_loose() => Role::Weight,
            (Add::NAME, _) if follows_layer() && is_bias(tensor, graph, node.outputs[0]) => Role::Bias,
            (RNN::NAME | GRU::NAME | LSTM::NAME, _) | (Attention::NAME, 3) if !is_named_weight => Role::Literal,
            (Add::NAME | Mul::NAME, _) if may_be_loose() => Role::Loose,
            _ if ops.kind(node) != Kind::Elementwise && may_be_loose() => Role::Loose,
            _ => Role::Literal,
        }
    };
    readers(graph, ops, literal).into_iter().map(of_reader).max().unwrap_or(Role::Literal)
}

/// Whether a constant read here becomes an attribute.
pub(crate) fn is_setting(graph: &Graph, ops: &OpRegistry, at: Use) -> bool {
    let def = ops.get(&graph[at.node].op);
    def.is_ok_and(|def| def.signature.inputs.get(at.index).is_some_and(|port| port.is_const_input))
}

/// Whether a constant read here has no effect, because folding has left each region with a copy of its own.
pub(crate) fn is_ignored_capture(graph: &Graph, at: Use) -> bool {
    let node = &graph[at.node];
    let is_carried = Loop::of(node).is_some_and(|op| at.index < 2 + op.carried);
    let ignores = |region: &Graph| {
        let input = (at.index + region.inputs().len()).checked_sub(node.inputs.len());
        input.is_some_and(|input| !region.is_used(region.inputs()[input]))
    };
    !node.regions.is_empty() && !is_carried && node.regions.iter().all(ignores)
}

/// Where a value's elements are used, once they have been rearranged.
pub(crate) fn readers(graph: &Graph, ops: &OpRegistry, value: ValueId) -> Vec<Use> {
    const MOVING: [&str; 6] = [Cast::NAME, Transpose::NAME, Slice::NAME, Expand::NAME, Tile::NAME, Concat::NAME];
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![value], HashSet::new());
    while let Some(value) = pending.pop() {
        for at in graph.uses(value).filter(|at| ![Shape::NAME, Sizes::NAME].contains(&&*graph[at.node].op)) {
            let node = &graph[at.node];
            let is_data = |x| {
                graph.producer(x).is_some_and(|id| graph[id].op != node.op) && *node.op == *Concat::NAME && x != value
            };
            let moves = (ops.kind(node) == Kind::Reshape || MOVING.contains(&&*node.op)) && !is_setting(graph, ops, at);
            match moves && !node.operands().any(is_data) {
                true => pending.extend(seen.insert(at.node).then_some(node.outputs[0])),
                false => found.push(at),
            }
        }
    }
    found
}

/// One number for each of the sum's channels, which a single epsilon is not.
fn is_bias(tensor: &Tensor, graph: &Graph, sum: ValueId) -> bool {
    let is_list = tensor.rank() > 0 && tensor.shape().contains(&tensor.len());
    let has_one_column = || graph.ty(sum).dims.as_ref().and_then(|dims| dims.last()).is_some_and(|dim| dim.is(1));
    is_list && (tensor.len() > 1 || has_one_column()) && !is_mask(tensor)
}

/// Zeros and ones, or zeros and a number that rules a place out.
fn is_mask(tensor: &Tensor) -> bool {
    const RULED_OUT: f64 = -50.0;
    let head = tensor.reshaped(&[tensor.len()]).and_then(|flat| flat.strided(0, &[tensor.len().min(1 << 16)], &[1]));
    let values = head.and_then(|head| head.numbers::<f64>()).unwrap_or_default();
    let only =
        |other: fn(f64) -> bool| values.iter().all(|&x| x == 0.0 || other(x)) && values.iter().any(|&x| other(x));
    only(|x| x <= RULED_OUT) || (only(|x| x == 1.0) && values.contains(&0.0)) || values.iter().any(|x| !x.is_finite())
}
