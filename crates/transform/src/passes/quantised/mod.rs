//! Takes a graph that quantises and dequantises around float operators to one that computes in integers.
//!
//! This is part of lowering and not of the pipeline, so that a saved model keeps the standard form.

mod moves;
mod products;

use porcini_ir::{Graph, NodeId};
use porcini_ops::builtin::DequantizeLinear;
use porcini_ops::{NarrowWeights, Op, OpRegistry};
use porcini_tensor::Result;

use super::fold::{fold, fold_all};
use crate::Rewriter;

/// `keeps` says which narrow weights a kernel will read as they are. The others are widened.
pub(crate) fn use_integers(graph: &mut Graph, ops: &OpRegistry, keeps: fn(&Rewriter, NodeId) -> bool) -> Result<bool> {
    if !graph.nodes().any(|(_, node)| *node.op == *DequantizeLinear::NAME) {
        return Ok(false);
    }
    Rewriter::new(graph, ops).apply(moves::RULES)?;
    fold(graph, ops)?;
    Rewriter::new(graph, ops).apply(products::RULES)?;
    Rewriter::new(graph, ops).apply_with(|rw, id| {
        let floats = NarrowWeights::behind(rw, *rw[id].outputs.first()?).filter(|_| !keeps(rw, id))?.widened();
        Some(floats.and_then(|floats| rw.replace(id, |b| b.constant(floats))))
    })?;
    fold_all(graph, ops)?;
    Rewriter::new(graph, ops).apply(&[products::requantise])?;
    fold(graph, ops)?;
    Ok(true)
}
