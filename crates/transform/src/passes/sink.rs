//! Moves a transposition from a node's operands to its result.

use porcini_ir::{Attr, Node, NodeId, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Builder, Expr, Kind, Op, axis_index};
use porcini_tensor::Result;

use crate::Rewriter;

/// How a node is applied to operands that have not been transposed yet.
struct Commuted {
    /// The node, with any attribute that names an axis renumbered.
    node: Node,
    /// How many leading operands are data. The rest do not change, unless `list` replaces one.
    data_operands: usize,
    /// An operand that lists something by axis, with its new elements.
    list: Option<(usize, Vec<i64>)>,
    /// What is left to do to the result.
    after: Transpose,
}

/// Rewrites `op(transpose(x), ...)` as `transpose(op(x, ...))`, if the operator allows. Data operands that are not
/// this transposition are given its inverse.
pub(super) fn sink(rw: &mut Rewriter, id: NodeId, transpose: &Transpose) -> Option<Result<()>> {
    let Commuted { node, data_operands, list, after } = commute(rw, &rw[id], transpose)?;
    let ranks = (0..data_operands).filter_map(|index| rw.operand(&node, index)).map(|ty| ty.rank());
    (ranks.collect::<Option<Vec<_>>>()?.into_iter().max() == Some(transpose.perm.len())).then_some(())?;
    let sources: Vec<_> = node.inputs.iter().map(|input| source(rw, (*input)?, transpose)).collect();
    Some(rw.replace(id, |b| {
        let mut operands = b.operands(&node);
        for (index, operand) in operands.iter_mut().enumerate().take(data_operands) {
            *operand =
                sources.get(index).copied().flatten().map_or_else(|| undo(b, *operand, transpose), |x| b.expr(x));
        }
        if let Some((index, elements)) = list {
            operands[index] = b.ints(&elements);
        }
        let result = b.reapply(&node, &operands).first().copied().unwrap_or(Expr::absent(b));
        if after.is_identity() { result } else { result.apply(after) }
    }))
}

/// What a value is this transposition of.
pub(super) fn source(rw: &Rewriter, value: ValueId, transpose: &Transpose) -> Option<ValueId> {
    rw.made_by::<Transpose>(value).filter(|(own, _)| own == transpose)?.1.input(0)
}

/// The operand that `transpose` would turn into `x`, once broadcast to the full rank.
fn undo<'b>(b: &'b Builder, x: Expr<'b>, transpose: &Transpose) -> Expr<'b> {
    let (ty, inverse) = (x.ty(), transpose.inverse());
    let Some(missing) = ty.rank().filter(|&rank| rank > 0).map(|rank| inverse.perm.len() - rank) else { return x };
    match ty.as_constant() {
        Some(tensor) => {
            let full = tensor.reshaped(&[&vec![1; missing], tensor.shape()].concat());
            full.and_then(|full| full.permuted(&inverse.perm)).map_or_else(|error| b.fail(error), |x| b.constant(x))
        }
        None => x.unsqueeze(&Vec::from_iter(0..missing as i64)).apply(inverse),
    }
}

fn commute(rw: &Rewriter, node: &Node, transpose: &Transpose) -> Option<Commuted> {
    let rank = transpose.perm.len();
    let renumber = |axis: i64| Some(transpose.perm[axis_index(axis, rank).ok()?] as i64);
    let renumber_all = |axes: &[i64]| axes.iter().map(|&axis| renumber(axis)).collect::<Option<Vec<_>>>();
    let plain = |data_operands, list| Commuted { node: node.clone(), data_operands, list, after: transpose.clone() };
    let with_axis = |data_operands| {
        let mut commuted = plain(data_operands, None);
        commuted.node.attrs.set("axis", Attr::Int(renumber(node.attrs.read("axis").ok()?)?));
        Some(commuted)
    };
    match &*node.op {
        _ if rw.ops.kind(node) == Kind::Elementwise => Some(plain(rw.operand_count(node)?, None)),
        Concat::NAME => with_axis(node.inputs.len()),
        Softmax::NAME | LogSoftmax::NAME | ResizeAxis::NAME => with_axis(1),
        QuantizeLinear::NAME | DequantizeLinear::NAME if rw.ty(node.input(1)?).count().is(1) => Some(plain(1, None)),
        QuantizeLinear::NAME | DequantizeLinear::NAME if rw.ty(node.input(1)?).rank() == Some(1) => with_axis(1),
        Gather::NAME if rw.ty(node.input(1)?).rank() == Some(1) => with_axis(1),
        Slice::NAME => {
            let leading = || Some(Vec::from_iter(0..rw.operand(node, 1)?.count().known()?));
            let axes = if rw.operand(node, 3).is_some() { rw.ints(node, 3) } else { leading() }?;
            Some(plain(1, Some((3, renumber_all(&axes)?))))
        }
        Pad::NAME => {
            let (pads, inverse) = (rw.ints(node, 1).filter(|pads| pads.len() == 2 * rank)?, transpose.inverse());
            Some(plain(
                1,
                Some((1, pads.chunks(rank.max(1)).flat_map(|side| inverse.reorder::<_, Vec<_>>(side)).collect())),
            ))
        }
        ReduceSum::NAME | ReduceMean::NAME | ReduceProd::NAME | ReduceMax::NAME | ReduceMin::NAME => {
            let axes = renumber_all(&rw.ints(node, 1)?)?;
            let mut after = transpose.clone();
            if !node.attrs.read("keep_dims").unwrap_or(true) {
                let kept = transpose.perm.iter().filter(|&&axis| !axes.contains(&(axis as i64)));
                after.perm = kept.map(|&axis| axis - axes.iter().filter(|&&gone| gone < axis as i64).count()).collect();
            }
            Some(Commuted { after, ..plain(1, Some((1, axes))) })
        }
        _ => None,
    }
}
