//! Puts channels last in convolutions and pools, and carries that layout on for as long as the operators allow.

use porcini_ir::{Attr, Graph, Node, NodeId};
use porcini_ops::builtin::*;
use porcini_ops::{Op, OpRegistry};
use porcini_tensor::{DType, Result};

use super::cleanup::merge_common_subexpressions;
use super::sink::{sink, source};
use super::transposes::merge;
use crate::Rewriter;

/// For an operator with a window, how many of its first operands are images, and whether its result is one.
fn images(op: &str) -> Option<(usize, bool)> {
    match op {
        Conv::NAME | ConvInteger::NAME | MaxPool::NAME | AveragePool::NAME | ConvInputGradient::NAME => Some((1, true)),
        MaxPoolGradient::NAME => Some((2, true)),
        ConvWeightGradient::NAME => Some((2, false)),
        _ => None,
    }
}

/// Inputs and outputs keep their layout. This is not in the pipeline, since the choice belongs to a back end.
pub(crate) fn prefer_channels_last(graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
    if !graph.nodes().any(|(_, node)| images(&node.op).is_some()) {
        return Ok(false);
    }
    // What this builds is not visited again, so a transposition only ever moves forward.
    let mut rw = Rewriter::new(graph, ops);
    for id in rw.node_ids() {
        if rw.contains(id) {
            [convert, merge, carry].iter().find_map(|rule| rule(&mut rw, id)).transpose()?;
        }
    }
    rw.apply(&[merge])?;
    merge_common_subexpressions(graph, ops)?;
    Ok(true)
}

fn to_channels_first(rank: usize) -> Option<Transpose> {
    (rank >= 3).then(|| Transpose::moving(rank, rank - 1, 1))
}

/// Whether a pool is quicker on each plane as an image of one channel, than transposed there and back.
fn suits_planes(rw: &Rewriter, node: &Node) -> bool {
    let strides = MaxPool::of(node).map(|op| op.strides).or_else(|| Some(AveragePool::of(node)?.strides));
    // A pool of bytes is found by its neighbours.
    let x = node.input(0).filter(|&x| rw.ty(x).dtype == DType::F32 && rw.made_by::<DequantizeLinear>(x).is_none());
    let width = x.and_then(|x| rw.ty(x).dims.as_ref()?.last());
    strides.is_some_and(|strides| strides.last().is_none_or(|&stride| stride <= 4))
        && width.is_some_and(|width| width.size().is_none_or(|width| width >= 32))
}

fn convert(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let is_channels_first = rw[id].attrs.get("channels_last") != Some(&Attr::Bool(true));
    let (count, gives_image) = images(&rw[id].op).filter(|_| is_channels_first)?;
    let (mut node, to_first) = (rw[id].clone(), to_channels_first(rw.ty(rw.result(id)).rank()?)?);
    node.attrs.set("channels_last", Attr::Bool(true));
    let ready: Vec<_> = node.operands().take(count).map(|image| source(rw, image, &to_first)).collect();
    if ready == [None] && suits_planes(rw, &node) {
        return Some(rw.replace(id, |b| {
            let x = b.expr(node.input(0));
            let planes = x.reshape(&[x.size(0) * x.size(1), x.sizes(2, i64::MAX), b.ints(&[1])]);
            let pooled = b.reapply(&node, &[planes]).first().copied().unwrap_or(planes);
            pooled.reshape(&[x.sizes(0, 2), pooled.sizes(1, -1)])
        }));
    }
    Some(rw.replace_all(id, |b| {
        let mut operands = b.operands(&node);
        for (operand, ready) in operands.iter_mut().zip(ready) {
            *operand = ready.map_or_else(|| operand.apply(to_first.inverse()), |x| b.expr(x));
        }
        Ok(b.reapply(&node, &operands)
            .into_iter()
            .map(|y| if gives_image { y.apply(to_first.clone()) } else { y })
            .collect())
    }))
}

fn carry(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let to_first = rw[id].operands().find_map(|value| {
        let to_first = to_channels_first(rw.ty(value).rank()?)?;
        source(rw, value, &to_first).map(|_| to_first)
    })?;
    sink(rw, id, &to_first)
}
