//! Finds the nodes whose results decide a size or a branch. A small error there is no small error in the answer, so
//! they are never narrowed.

use porcini_ir::{Graph, Node, NodeId, ValueId};
use porcini_ops::builtin::{Conv, If, Loop, MatMul, Shape, Sizes};
use porcini_ops::{Op, OpRegistry};
use rustc_hash::FxHashSet;

/// `learning` are the nodes that are the first to know some size.
pub(crate) fn deciding_nodes(graph: &Graph, ops: &OpRegistry, learning: &[NodeId]) -> FxHashSet<NodeId> {
    let branching = graph.nodes().filter(|(_, node)| !node.regions.is_empty()).map(|(id, _)| id);
    let roots = learning.iter().copied().chain(branching);
    let mut pending: Vec<ValueId> = roots.flat_map(|id| deciding_operands(graph, ops, &graph[id])).collect();
    // The body of a loop with a condition decides for itself when to stop.
    let open_ended = graph.nodes().filter(|(_, node)| *node.op == *Loop::NAME && node.input(1).is_some());
    pending.extend(open_ended.filter_map(|(_, node)| node.outputs.first()));
    let mut deciding = FxHashSet::default();
    while let Some(value) = pending.pop() {
        let Some(id) = graph.producer(value).filter(|&id| deciding.insert(id)) else { continue };
        if ![Shape::NAME, Sizes::NAME].contains(&&*graph[id].op) {
            pending.extend(graph[id].operands());
        }
    }
    deciding.extend(heads_on(graph, &deciding));
    deciding
}

/// The first layers that branch off the deciding ones, if those far outweigh them. They are heads on a trunk that stays
/// wide: narrowing them would save nothing, and put an error under all that follows.
fn heads_on(graph: &Graph, deciding: &FxHashSet<NodeId>) -> Vec<NodeId> {
    let (mut heads, mut past_a_head) = (Vec::new(), FxHashSet::default());
    let (mut trunk_weights, mut head_weights) = (0, 0);
    for (id, node) in graph.nodes() {
        let mut producers = node.operands().filter_map(|value| graph.producer(value));
        let is_layer = [Conv::NAME, MatMul::NAME].contains(&&*node.op);
        match node.input(1).filter(|_| is_layer).and_then(|weight| graph.constant(weight)) {
            Some(weight) if deciding.contains(&id) => trunk_weights += weight.len(),
            _ if producers.any(|producer| past_a_head.contains(&producer)) => _ = past_a_head.insert(id),
            Some(weight) => {
                head_weights += weight.len();
                heads.push(id);
                past_a_head.insert(id);
            }
            None => {}
        }
    }
    heads.retain(|_| trunk_weights > 8 * head_weights);
    heads
}

fn deciding_operands(graph: &Graph, ops: &OpRegistry, node: &Node) -> Vec<ValueId> {
    let ports = ops.get(&node.op).map_or(&[][..], |def| &def.signature.inputs);
    let has_settings = ports.iter().any(|port| port.is_const_input);
    let is_ranked = node.operands().all(|value| graph.ty(value).rank().is_some());
    let decides = |index: usize| match &*node.op {
        If::NAME => index == 0,
        Loop::NAME => index < 2,
        // An operator whose size depends on its data, such as NonZero, has no operand that says so.
        _ if !has_settings => is_ranked,
        _ => ports.get(index).is_some_and(|port| port.is_const_input),
    };
    (0..node.inputs.len()).filter(|&index| decides(index)).filter_map(|index| node.input(index)).collect()
}
