//! Trades time for memory. The rules of nodes that are marked `recompute` read copies of those nodes, which are made
//! a segment at a time as the walk reaches it, so only what passes between segments is kept meanwhile.

use std::ops::Range;

use porcini_ir::{Attr, Graph, Node, NodeId, Provenance, ValueId};
use rustc_hash::FxHashMap;

/// What a symbolic size counts for when segments are balanced.
const TYPICAL_SIZE: f64 = 32.0;

pub(super) struct Recomputation {
    /// The segments that the walk has not reached, in order.
    segments: Vec<Vec<NodeId>>,
    segment_of: FxHashMap<NodeId, usize>,
    /// The copies of the current segment's values.
    copies: FxHashMap<ValueId, ValueId>,
}

impl Recomputation {
    /// Neighbours with the same mark make a segment. Those that are marked only `true` are cut where it saves most.
    pub(super) fn plan(graph: &Graph, path: &[NodeId]) -> Self {
        let mark = |id: &NodeId| {
            let mark = graph[*id].provenance.primal_attrs.get(Provenance::RECOMPUTE);
            mark.filter(|mark| **mark != Attr::Bool(false))
        };
        let mut segments = Vec::new();
        for run in path.chunk_by(|a, b| mark(a) == mark(b)) {
            match mark(&run[0]) {
                None => {}
                Some(Attr::Bool(true)) => segments.extend(cut(graph, run).into_iter().map(|part| run[part].to_vec())),
                Some(_) => segments.push(run.to_vec()),
            }
        }
        let members = segments.iter().enumerate().flat_map(|(index, nodes)| nodes.iter().map(move |&id| (id, index)));
        Self { segment_of: members.collect(), segments, copies: FxHashMap::default() }
    }

    /// A node as its rule should see it. Nodes must be asked for last first.
    pub(super) fn node(&mut self, graph: &mut Graph, id: NodeId) -> Node {
        let Some(&segment) = self.segment_of.get(&id) else { return graph[id].clone() };
        if segment < self.segments.len() {
            self.copies.clear();
            for member in self.segments.split_off(segment).swap_remove(0) {
                self.copy(graph, member);
            }
        }
        let mut node = self.reading_copies(&graph[id]);
        node.outputs.iter_mut().for_each(|y| *y = *self.copies.get(y).unwrap_or(y));
        node
    }

    fn copy(&mut self, graph: &mut Graph, id: NodeId) {
        // A second run could give another answer. The nodes in a region inherit the mark instead.
        if graph[id].stateful || !graph[id].regions.is_empty() {
            return;
        }
        let mut node = self.reading_copies(&graph[id]);
        let name = Attr::Text(node.provenance.name.to_string());
        node.provenance.name = format!("{}/recomputed", node.provenance.name).into();
        node.provenance.primal_attrs.set(Provenance::FORWARD_NODE, name);
        node.provenance.primal_attrs.set(Provenance::RECOMPUTED, Attr::Bool(true));
        let types: Vec<_> = node.outputs.iter().map(|&y| graph.ty(y).clone()).collect();
        let copy = graph.insert(None, node, types);
        self.copies.extend(graph[id].outputs.iter().copied().zip(graph[copy].outputs.iter().copied()));
    }

    fn reading_copies(&self, node: &Node) -> Node {
        let inputs = node.inputs.iter().map(|x| x.map(|x| *self.copies.get(&x).unwrap_or(&x))).collect();
        Node { inputs, ..node.clone() }
    }
}

/// With `k` segments, the peak is about `k` cuts and one segment, which is least where those two are equal.
fn cut(graph: &Graph, run: &[NodeId]) -> Vec<Range<usize>> {
    let size = |y: ValueId| {
        graph
            .ty(y)
            .dims
            .iter()
            .flatten()
            .map(|dim| dim.size().map_or(TYPICAL_SIZE, |size| size as f64))
            .product::<f64>()
    };
    let position: FxHashMap<NodeId, usize> = run.iter().copied().zip(0..).collect();
    // After each node: all that has been made, and how much of it is still to be read.
    let (mut made, mut live, mut freed) = (Vec::new(), Vec::<f64>::new(), vec![0.0; run.len()]);
    for (index, &id) in run.iter().enumerate() {
        for &y in &graph[id].outputs {
            freed[graph.uses(y).filter_map(|at| position.get(&at.node).copied()).max().unwrap_or(index)] += size(y);
        }
        let own: f64 = graph[id].outputs.iter().map(|&y| size(y)).sum();
        made.push(made.last().unwrap_or(&0.0) + own);
        live.push(live.last().unwrap_or(&0.0) + own - freed[index]);
    }
    let (total, mut sorted) = (made[run.len() - 1], live.clone());
    sorted.sort_by(f64::total_cmp);
    let count = ((total / sorted[sorted.len() / 4].max(1.0)).sqrt().round() as usize).clamp(1, run.len());
    let reaching = |share: f64| made.partition_point(|&made| made < total * share / count as f64);
    let narrowest =
        |k: usize| (reaching(k as f64 - 0.5)..reaching(k as f64 + 0.5)).min_by(|&a, &b| live[a].total_cmp(&live[b]));
    let ends = (1..count).filter_map(narrowest).map(|last| last + 1).chain([run.len()]);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end)).filter(|part| !part.is_empty()).collect()
}
