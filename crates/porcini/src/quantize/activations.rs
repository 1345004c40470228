//! Decides which activations become bytes in a statically quantised graph.
//!
//! Every integer layer reads bytes. A convolution writes them too, and they stay bytes through pools, reshapes, joins
//! and residual sums. Elsewhere only the layers read the bytes, so a transformer's residual stream is never rounded.

use std::collections::{HashMap, HashSet};

use porcini_ir::{Graph, NodeId, Provenance, Use, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Builder, Kind, Op, OpRegistry, Site, one};
use porcini_tensor::{DType, Result};

use super::grid::usable;
use super::statistics::Range;

/// A value that is quantised.
pub(super) struct Point {
    pub(super) value: ValueId,
    /// Those that read it back from bytes.
    readers: Vec<Use>,
    /// An earlier or the same point, whose scale it shares.
    leader: usize,
    /// Whether it only has elements of other points, and so needs no range of its own.
    is_copy: bool,
    /// Whether its elements are from a ReLU or a Clip, which engines drop only if the range of the bytes does that work.
    is_clamped: bool,
}

#[derive(Default)]
pub(super) struct Placement {
    pub(super) points: Vec<Point>,
    numbers: HashMap<ValueId, usize>,
}

impl Placement {
    /// `integer` has the layers that multiply integers, and `floats` the nodes that must not be given rounded values.
    pub(super) fn new(graph: &Graph, ops: &OpRegistry, integer: &HashSet<NodeId>, floats: &HashSet<NodeId>) -> Self {
        let (mut this, mut upstream) = (Self::default(), HashSet::new());
        for id in graph.node_ids().into_iter().rev() {
            if integer.contains(&id) || graph[id].outputs.iter().any(|y| upstream.contains(y)) {
                upstream.extend(graph[id].operands());
            }
        }
        // Any other activation is best computed on the layer's exact sums.
        let is_activation =
            |at: Use| ops.kind(&graph[at.node]) == Kind::Elementwise && *graph[at.node].op != *Add::NAME;
        let suits_bytes = |y: &ValueId| {
            let is_wanted_exact = graph.is_output(*y) || graph.uses(*y).any(|at| floats.contains(&at.node));
            upstream.contains(y) && !is_wanted_exact && !graph.uses(*y).all(is_activation)
        };
        let clamped = |y: ValueId| {
            let is_clamp = |id: &NodeId| [Relu::NAME, Clip::NAME].contains(&&*graph[*id].op) && !floats.contains(id);
            graph.sole_reader(y).filter(is_clamp).map_or(y, |clamp| graph[clamp].outputs[0])
        };
        for (id, node) in graph.nodes().filter(|(id, node)| !floats.contains(id) && node.outputs.len() == 1) {
            let points = |count| -> Option<Vec<usize>> {
                node.operands().take(count).map(|x| this.numbers.get(&x).copied()).collect()
            };
            let (y, sources) = match &*node.op {
                Conv::NAME if integer.contains(&id) => (clamped(node.outputs[0]), Some(Vec::new())),
                Add::NAME => (clamped(node.outputs[0]), points(2).map(|_| Vec::new())),
                Concat::NAME => {
                    let are_alike = |all: &[usize]| {
                        all.iter().all(|&it| this.points[it].is_clamped == this.points[all[0]].is_clamped)
                    };
                    (node.outputs[0], points(usize::MAX).map(|all| if are_alike(&all) { all } else { Vec::new() }))
                }
                MaxPool::NAME | Transpose::NAME => (node.outputs[0], points(1)),
                _ if ops.kind(node) == Kind::Reshape => (node.outputs[0], points(1)),
                _ => continue,
            };
            if let Some(sources) = sources.filter(|_| suits_bytes(&y)) {
                this.add(y, graph.uses(y).collect(), &sources, y != node.outputs[0]);
            }
        }
        let is_layer_input = |at: &Use| at.index == 0 && integer.contains(&at.node);
        for x in graph.nodes().filter(|(id, _)| integer.contains(id)).filter_map(|(_, node)| node.input(0)) {
            if !this.numbers.contains_key(&x) {
                this.add(x, graph.uses(x).filter(is_layer_input).collect(), &[], false);
            }
        }
        this
    }

    fn add(&mut self, value: ValueId, readers: Vec<Use>, sources: &[usize], is_clamped: bool) {
        let is_clamped = sources.first().map_or(is_clamped, |&source| self.points[source].is_clamped);
        let leaders: Vec<usize> = sources.iter().map(|&source| self.root(source)).collect();
        let leader = leaders.iter().copied().min().unwrap_or(self.points.len());
        leaders.into_iter().for_each(|other| self.points[other].leader = leader);
        self.numbers.insert(value, self.points.len());
        self.points.push(Point { value, readers, leader, is_copy: !sources.is_empty(), is_clamped });
    }

    fn root(&self, mut point: usize) -> usize {
        while self.points[point].leader != point {
            point = self.points[point].leader;
        }
        point
    }

    /// Adds the `QuantizeLinear` and `DequantizeLinear` of each point, and gives the scale of each by its value.
    pub(super) fn insert(
        &self,
        graph: &mut Graph,
        ops: &OpRegistry,
        ranges: &HashMap<ValueId, Range>,
    ) -> Result<HashMap<ValueId, f32>> {
        let (mut hulls, mut scales) = (vec![(0f32, 0f32); self.points.len()], HashMap::new());
        for (number, point) in self.points.iter().enumerate().filter(|(_, point)| !point.is_copy) {
            let ((low, high), hull) = (ranges[&point.value].ends, &mut hulls[self.root(number)]);
            *hull = (hull.0.min(low), hull.1.max(high));
        }
        for (number, point) in self.points.iter().enumerate() {
            let (low, high) = hulls[self.root(number)];
            let scale = if low < high { usable(high / 255.0 - low / 255.0) } else { 1.0 };
            let (before, name) = match graph.producer(point.value) {
                Some(id) => (graph.next(id), graph[id].provenance.name.clone()),
                None => (graph.nodes().next().map(|(id, _)| id), graph.name(point.value).cloned().unwrap_or_default()),
            };
            let site = Site { before, provenance: Provenance::named(format!("{name}.bytes")) };
            let rounded = Builder::edit(graph, ops, site, |b| {
                let zero = f64::from((-low / scale).round().min(255.0));
                let grid = [b.scalar(DType::F32, f64::from(scale)), b.scalar(DType::U8, zero)];
                let op = QuantizeLinear { to: DType::U8, axis: 1, block_size: 0, saturate: true };
                let bytes = b.expr(point.value).apply_with(op, &grid);
                one(bytes.apply_with(DequantizeLinear { to: DType::F32, axis: 1, block_size: 0 }, &grid))
            })?;
            point.readers.iter().for_each(|at| graph.set_input(at.node, at.index, Some(rounded[0])));
            scales.insert(point.value, scale);
        }
        Ok(scales)
    }
}
