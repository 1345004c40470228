//! What this back end asks of a graph before it chooses kernels.

use porcini_ir::{Graph, NodeId};
use porcini_ops::builtin::{Attention, Conv, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum};
use porcini_ops::{Expr, Op, OpRegistry};
use porcini_tensor::{DType, Result};
use porcini_transform::{Backend, Rewriter};

use crate::select;

pub(crate) fn prepare(graph: &mut Graph, ops: &OpRegistry) -> Result<()> {
    porcini_transform::lower(
        graph,
        ops,
        &Backend { keeps, rules: &[reduce_in_steps, merge_attention_batches, scale_channels], channels_last: true },
    )
}

/// A node whose ranks are unknown is compiled when it runs, and is taken apart then if need be.
fn keeps(rw: &Rewriter, id: NodeId) -> bool {
    rw[id].operands().any(|value| rw.ty(value).rank().is_none()) || select::has_kernel(rw, rw.ops, &rw[id])
}

/// The kernel reduces neighbouring axes, so other sets of axes are reduced one stretch at a time.
fn reduce_in_steps(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let reductions = [ReduceSum::NAME, ReduceMean::NAME, ReduceProd::NAME, ReduceMax::NAME, ReduceMin::NAME];
    let node = Some(&rw[id]).filter(|node| reductions.contains(&&*node.op))?;
    let x = node.input(0).filter(|&x| rw.ty(x).dtype == DType::F32)?;
    let mut axes = select::reduced_axes(rw, rw.ops, node)?;
    let gap = axes.windows(2).rposition(|pair| pair[0] + 1 != pair[1])?;
    let (inner, node) = (axes.split_off(gap + 1), node.clone());
    Some(rw.replace(id, |b| {
        [inner, axes].iter().fold(b.expr(x), |x, axes| {
            let axes = b.ints(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
            b.reapply(&node, &[x, axes]).first().copied().unwrap_or(x)
        })
    }))
}

/// The kernel has one axis of batches before the heads, so several, such as images and their windows, become one.
fn merge_attention_batches(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (op, node) = (Attention::of(&rw[id])?, rw[id].clone());
    let batches = |value| rw.ty(value).dims.as_deref().and_then(|dims| Some(dims.split_last_chunk::<3>()?.0));
    let whole = batches(rw.result(id)).filter(|batches| batches.len() > 1)?;
    let is_plain = node.operands().take(3).all(|value| batches(value) == Some(whole));
    (is_plain && node.input(3).is_none_or(|mask| batches(mask).is_some())).then_some(())?;
    let axes = whole.len() as i64;
    Some(rw.replace(id, |b| {
        let [query, key, value, mask] = [0, 1, 2, 3].map(|index| b.expr(node.input(index)));
        let (batches, count) =
            (query.sizes(0, -3), (1..axes).fold(query.size(0), |count, axis| count * query.size(axis)));
        let merged = |x: Expr<'_>| b.expr(x.value()).reshape(&[count, b.expr(x.value()).sizes(-3, i64::MAX)]);
        let mask = if node.input(3).is_some() {
            merged(mask.expand(Expr::concat(b, 0, &[batches, mask.sizes(-3, i64::MAX)])))
        } else {
            mask
        };
        let result = merged(query).apply_with(op.clone(), &[merged(key), merged(value), mask]);
        result.reshape(&[batches, result.sizes(1, i64::MAX)])
    }))
}

/// A depthwise convolution of single pixels only scales each channel, which needs no particular layout.
fn scale_channels(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (op, node) = (Conv::of(&rw[id]).filter(|op| !op.channels_last)?, rw[id].clone());
    let shape = rw.ty(node.input(1)?).shape().filter(|shape| shape.iter().skip(1).all(|&size| size == 1))?;
    let keeps_pixels = op.strides.iter().all(|&stride| stride == 1) && op.pads.iter().all(|&pad| pad == 0);
    let channels = rw.ty(node.input(0)?).dims.as_ref()?.get(1)?.size()?;
    (keeps_pixels && [shape[0], op.groups] == [channels; 2]).then_some(())?;
    Some(rw.replace(id, |b| {
        let by_channel =
            |index| b.expr(node.input(index)).reshape(&[b.ints(&[&[-1], &vec![1; shape.len() - 2][..]].concat())]);
        let scaled = b.expr(node.input(0)) * by_channel(1);
        if node.input(2).is_some() { scaled + by_channel(2) } else { scaled }
    }))
}
