//! Moves and picks integers before they are dequantised, so that they may never need to be.

use porcini_ir::NodeId;
use porcini_ops::builtin::*;
use porcini_ops::{Expr, Grid, Kind, NarrowWeights, Op, axis_index};
use porcini_tensor::Result;

use crate::{Rewriter, Rule};

pub(super) const RULES: &[Rule] = &[move_bytes, transpose_weights, gather_rows, join_bytes, cancel];

/// An operator that only picks elements, or the largest of them, can pick the bytes.
fn move_bytes(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let node = &rw[id];
    let picks = [Transpose::NAME, Slice::NAME, Gather::NAME, MaxPool::NAME].contains(&&*node.op);
    let x = node.input(0).filter(|_| node.outputs.len() == 1 && (picks || rw.ops.kind(node) == Kind::Reshape))?;
    Grid::behind(rw, x)?;
    let (node, dequantise) = (node.clone(), rw[rw.producer(x)?].clone());
    Some(rw.replace_all(id, |b| {
        let (mut operands, mut source) = (b.operands(&node), b.operands(&dequantise));
        operands[0] = source[0];
        source[0] = b.reapply(&node, &operands).first().copied().unwrap_or(Expr::absent(b));
        Ok(b.reapply(&dequantise, &source))
    }))
}

fn transpose_weights(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (transpose, x) = (Transpose::of(&rw[id])?, rw[id].input(0)?);
    let NarrowWeights { axis, block, .. } = NarrowWeights::behind(rw, x)?;
    let (op, dequantise) = rw.made_by::<DequantizeLinear>(x).map(|(op, node)| (op, node.clone()))?;
    let op = DequantizeLinear { axis: axis.map_or(0, |axis| transpose.inverse().perm[axis] as i64), ..op };
    Some(rw.replace(id, |b| {
        let mut operands = b.operands(&dequantise);
        for operand in operands.iter_mut().take(if block.is_some() { 3 } else { 1 }).filter(|x| !x.is_absent()) {
            *operand = operand.apply(transpose.clone());
        }
        b.apply(op, &operands)
    }))
}

/// A table stays narrow, and only the rows that are picked are widened.
fn gather_rows(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (table, indices) = (rw[id].input(0)?, rw[id].input(1)?);
    axis_index(Gather::of(&rw[id])?.axis, 2).ok().filter(|&axis| axis == 0)?;
    let NarrowWeights { codes, axis, block, .. } =
        NarrowWeights::behind(rw, table).filter(|own| own.codes.rank() == 2)?;
    let (op, dequantise) = rw.made_by::<DequantizeLinear>(table).map(|(op, node)| (op, node.clone()))?;
    let width = codes.shape()[1];
    Some(rw.replace(id, |b| {
        let (indices, mut operands) = (b.expr(indices), b.operands(&dequantise));
        operands[0] = operands[0].gather(0, indices);
        for parameter in operands.iter_mut().skip(1).filter(|x| !x.is_absent()) {
            *parameter = match (axis, block) {
                (Some(0), None) => parameter.gather(0, indices).unsqueeze(&[-1]),
                (Some(0), Some(block)) => {
                    let rows = b.expr(table).size(0).cast(indices.dtype());
                    parameter.gather(0, indices.less(indices.like(0.0)).select(indices + rows, indices) / block as f64)
                }
                (_, Some(_)) => parameter.gather(0, indices),
                (_, None) => *parameter,
            };
        }
        let block_size = if axis == Some(0) { block.map_or(width, |_| 1) } else { op.block_size };
        b.apply(DequantizeLinear { axis: -1, block_size, ..op }, &operands)
    }))
}

/// Parts are quantised before they are joined, since some of them were bytes already.
fn join_bytes(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (op, quantise) = (QuantizeLinear::of(&rw[id])?, rw[id].clone());
    let (concat, parts) = rw.solely_made_by::<Concat>(quantise.input(0)?).map(|(op, node)| (op, node.clone()))?;
    Grid::of(rw, &quantise).filter(|_| parts.operands().any(|part| Grid::behind(rw, part).is_some()))?;
    Some(rw.replace(id, |b| {
        let parameters = &b.operands(&quantise)[1..];
        b.apply(concat, &Vec::from_iter(b.operands(&parts).iter().map(|part| part.apply_with(op.clone(), parameters))))
    }))
}

fn cancel(rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
    let (bytes, grid) = QuantizeLinear::of(&rw[id]).and_then(|_| Grid::behind(rw, rw[id].input(0)?))?;
    (Grid::of(rw, &rw[id]) == Some(grid)).then(|| rw.forward(id, bytes))
}
