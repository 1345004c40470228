//! Dead code and common subexpressions.

use std::collections::hash_map::Entry;

use porcini_ir::{Graph, Provenance, Source, ValueId};
use porcini_ops::OpRegistry;
use porcini_tensor::Result;
use rustc_hash::FxHashMap;

use crate::rewriter::is_dead;

/// Larger constants are not compared, since that would read every weight.
const MAX_MERGED_BYTES: usize = 1024;

pub(crate) fn remove_dead_code(graph: &mut Graph, _: &OpRegistry) -> Result<bool> {
    let mut changed = false;
    for id in graph.node_ids().into_iter().rev() {
        if is_dead(graph, id) {
            graph.remove(id);
            changed = true;
        }
    }
    for value in graph.values().collect::<Vec<_>>() {
        changed |= graph.remove_unused_constant(value);
    }
    Ok(changed)
}

pub(crate) fn merge_common_subexpressions(graph: &mut Graph, _: &OpRegistry) -> Result<bool> {
    let mut changed = merge_constants(graph);
    let mut seen = FxHashMap::default();
    for id in graph.node_ids() {
        let node = &graph[id];
        if node.stateful || !node.regions.is_empty() {
            continue;
        }
        let is_recomputed = node.provenance.primal_attrs.get(Provenance::RECOMPUTED).is_some();
        match seen.entry((node.op.clone(), node.attrs.clone(), node.inputs.clone(), is_recomputed)) {
            Entry::Vacant(entry) => drop(entry.insert(id)),
            Entry::Occupied(entry) => {
                let first = *entry.get();
                for (repeat, original) in node.outputs.clone().into_iter().zip(graph[first].outputs.clone()) {
                    graph.replace_uses(repeat, original);
                }
                let repeat = graph.remove(id);
                graph.provenance_mut(first).absorb(&repeat.provenance);
                changed = true;
            }
        }
    }
    Ok(changed)
}

fn merge_constants(graph: &mut Graph) -> bool {
    let mut seen = FxHashMap::default();
    // Weights that happen to be equal must stay apart for training.
    let is_weight = |value| {
        graph.source(value) == Source::Parameter && graph.ty(value).dtype.is_float() && !graph.ty(value).count().is(1)
    };
    let literals = graph.values().filter(|&value| graph.is_literal(value) && graph.is_used(value) && !is_weight(value));
    let small = literals
        .filter_map(|value| Some((value, graph.constant(value)?)))
        .filter(|(_, tensor)| tensor.byte_len() <= MAX_MERGED_BYTES);
    let repeats: Vec<(ValueId, ValueId)> =
        small.map(|(value, tensor)| (value, *seen.entry(tensor).or_insert(value))).filter(|(a, b)| a != b).collect();
    for &(repeat, original) in &repeats {
        graph.replace_uses(repeat, original);
        graph.remove_unused_constant(repeat);
    }
    !repeats.is_empty()
}
