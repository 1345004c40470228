//! Brings an optimised graph into the form that one back end has kernels for.

use porcini_ir::{Graph, NodeId};
use porcini_ops::{OpRegistry, infer_graph};
use porcini_tensor::Result;

use crate::passes::{cleanup, const_inputs, fold, layout, quantised, simplify, transposes, widen};
use crate::{Rewriter, Rule};

/// What a back end wants of a graph.
pub struct Backend<'a> {
    /// Whether to leave a composite whole. The others are replaced by their formulas.
    pub keeps: fn(&Rewriter, NodeId) -> bool,
    /// Rewrites of its own, which come first.
    pub rules: &'a [Rule],
    /// Whether its convolutions and pools take channels last.
    pub channels_last: bool,
}

/// Lowers one graph, but not its regions, and leaves it freshly inferred. Arithmetic on 16-bit floats becomes `f32`.
pub fn lower(graph: &mut Graph, ops: &OpRegistry, backend: &Backend) -> Result<()> {
    ops.seal(graph);
    // A region that a formula built has never been folded, and its weights are still inputs.
    let mut changed = graph.inputs().iter().any(|&input| graph.constant(input).is_some() && graph.is_used(input));
    changed |= quantised::use_integers(graph, ops, backend.keeps)?;
    let mut widener = widen::Widener::default();
    changed |= Rewriter::new(graph, ops).apply_with(|rw, id| {
        if ops.implementation(rw, &rw[id]).is_some() {
            return None;
        }
        let expands = |rw: &Rewriter| ops.get(&rw[id].op).is_ok_and(|def| def.is_composite) && !(backend.keeps)(rw, id);
        let own = widener.widen(rw, id).or_else(|| backend.rules.iter().find_map(|rule| rule(rw, id)));
        own.or_else(|| expands(rw).then(|| rw.expand(id)))
    })?;
    if changed {
        ops.seal(graph);
        fold::fold(graph, ops)?;
        Rewriter::new(graph, ops).apply(&[simplify::RULES, transposes::RULES].concat())?;
    }
    changed |= backend.channels_last && layout::prefer_channels_last(graph, ops)?;
    if changed {
        fold::fold(graph, ops)?;
        const_inputs::to_attrs(graph, ops)?;
        cleanup::merge_common_subexpressions(graph, ops)?;
    }
    cleanup::remove_dead_code(graph, ops)?;
    ops.seal(graph);
    infer_graph(graph, ops)?;
    ops.check_implemented(graph)
}
