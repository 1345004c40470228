//! Computes only the rows that are read, as by a head on the first token, or by logits for the last.
//!
//! The walk goes backward. Where all the readers of a result take the same slice of it, and the node works on each
//! position of that axis alone, the slice moves to the node's operands.

use porcini_ir::{Dim, Graph, Node, NodeId, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Expr, Kind, Op, OpRegistry, axis_index};
use porcini_tensor::Result;

use crate::Rewriter;

/// Elements `start..end` along an axis. Either bound may count from the end.
#[derive(Clone, Copy, PartialEq)]
struct Cut {
    axis: usize,
    start: i64,
    end: i64,
}

pub(super) fn prune_rows(graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
    let (mut rw, mut changed) = (Rewriter::new(graph, ops), false);
    for id in rw.node_ids().into_iter().rev() {
        if rw.contains(id) {
            changed |= prune(&mut rw, id).transpose()?.is_some();
        }
    }
    Ok(changed)
}

/// The slice that a node takes of its first operand, and whether it then drops the axis.
fn cut_of(rw: &Rewriter, node: &Node) -> Option<(Cut, bool)> {
    let rank = rw.ty(node.input(0)?).rank()?;
    if let Some(gather) = Gather::of(node) {
        let index = rw.constant(node.input(1)?).filter(|index| index.rank() == 0)?.ints().ok()?.pop()?;
        let end = if index == -1 { i64::MAX } else { index.checked_add(1)? };
        return Some((Cut { axis: axis_index(gather.axis, rank).ok()?, start: index, end }, true));
    }
    Slice::of(node)?;
    let only = |index, default| match rw.operand(node, index) {
        Some(_) => <[i64; 1]>::try_from(rw.ints(node, index)?).ok().map(|[only]| only),
        None => default,
    };
    let cut = Cut { axis: axis_index(only(3, Some(0))?, rank).ok()?, start: only(1, None)?, end: only(2, None)? };
    (only(4, Some(1))? == 1).then_some((cut, false))
}

fn prune(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let &[result] = &rw[id].outputs[..] else { return None };
    let reading =
        |reader: porcini_ir::Use| Some((reader.node, cut_of(rw, &rw[reader.node]).filter(|_| reader.index == 0)?));
    let readers: Vec<_> = rw.uses(result).map(reading).collect::<Option<_>>().filter(|_| !rw.is_output(result))?;
    let (_, (cut, _)) = *readers.first()?;
    readers.iter().all(|(_, (other, _))| *other == cut).then_some(())?;
    let (axes, node) = (operand_axes(rw, &rw[id], cut.axis)?, rw[id].clone());

    // The first reader comes before the others, so what is built in its place serves them all.
    let first = rw.nodes_from(id).find(|&later| readers.iter().any(|(reader, _)| *reader == later))?;
    let ordered =
        readers.iter().filter(|reader| reader.0 == first).chain(readers.iter().filter(|reader| reader.0 != first));
    let mut pruned: Option<ValueId> = None;
    Some(ordered.copied().collect::<Vec<_>>().into_iter().try_for_each(|(reader, (_, drops_axis))| {
        rw.replace(reader, |b| {
            let rows = pruned.map_or_else(|| cut.apply(b, &node, &axes), |value| b.expr(value));
            pruned = rows.value();
            if drops_axis { rows.squeeze(&[cut.axis as i64]) } else { rows }
        })
    }))
}

impl Cut {
    fn apply<'b>(self, b: &'b porcini_ops::Builder, node: &Node, axes: &[Option<usize>]) -> Expr<'b> {
        let mut operands = b.operands(node);
        for (operand, axis) in operands.iter_mut().zip(axes) {
            *operand = axis.map_or(*operand, |axis| operand.slice(axis as i64, self.start, self.end));
        }
        if *node.op == *Reshape::NAME {
            let after = self.axis as i64 + 1;
            return operands[0].reshape(&[operands[0].sizes(0, after), operands[1].slice(0, after, i64::MAX)]);
        }
        b.reapply(node, &operands).first().copied().unwrap_or(Expr::absent(b))
    }
}

/// For each operand, the axis that becomes `axis` of the result, if the node treats its positions separately.
fn operand_axes(rw: &Rewriter, node: &Node, axis: usize) -> Option<Vec<Option<usize>>> {
    let dims = |value| rw.ty(value).dims.as_deref();
    let (result, x) = (dims(node.outputs[0])?, dims(node.input(0)?)?);
    // The matching axis of an operand that broadcasts to the result, or none if it is broadcast along it.
    let broadcast = |index: usize| {
        let own = rw.operand(node, index).map_or(Some(Default::default()), |ty| ty.dims)?;
        match (axis + own.len()).checked_sub(result.len()) {
            Some(at) if own[at] == result[axis] && own[at] != Dim::Known(1) => Some(Some(at)),
            Some(at) if !own[at].is(1) => None,
            _ => Some(None),
        }
    };
    let (is_row, x_alone) = (axis + 1 < result.len(), Some(vec![Some(axis)]));
    (!result[axis].is(1)).then_some(())?;
    match &*node.op {
        _ if rw.ops.kind(node) == Kind::Elementwise => (0..rw.operand_count(node)?).map(broadcast).collect(),
        MatMul::NAME => x_alone.filter(|_| {
            is_row
                && MatMul::of(node).is_some_and(|op| !op.transpose_a)
                && rw.operand(node, 1).and_then(|ty| ty.rank()) == Some(2)
        }),
        LayerNormalization::NAME | RMSNormalization::NAME => {
            let is_outside = axis < axis_index(node.attrs.read("axis").ok()?, x.len()).ok()? && x == result;
            x_alone.filter(|_| is_outside && (1..3).all(|index| broadcast(index) == Some(None)))
        }
        Transpose::NAME => Some(vec![Some(Transpose::of(node)?.perm[axis])]),
        Reshape::NAME => {
            let is_explicit = !Reshape::of(node)?.zero_copies
                && rw.operand(node, 1)?.elements()?.iter().all(|size| size.bounds().0 >= 0);
            x_alone.filter(|_| is_explicit && x.get(..=axis) == Some(&result[..=axis]))
        }
        Attention::NAME if axis + 2 == result.len() => Some(vec![broadcast(0)?, None, None, broadcast(3)?]),
        _ => None,
    }
}
