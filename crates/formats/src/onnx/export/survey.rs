//! What a line needs to know of the whole graph, gathered before any of it is rewritten.

use porcini_ir::{Dim, Graph, Node, ValueId};
use porcini_ops::builtin::Slice;
use porcini_ops::{Op, OpRegistry, operand_type};
use rustc_hash::FxHashMap;

/// A split has no more parts than this, since each part describes all of them.
const MAX_PARTS: usize = 256;

/// Nodes are known by their first results.
#[derive(Default)]
pub(super) struct Survey {
    positions: FxHashMap<ValueId, usize>,
    /// The first value and axis that has each symbolic size.
    axes: FxHashMap<Dim, (ValueId, usize)>,
    /// For a slice that is one part of a whole: the axis, the sizes of all the parts, and which it is.
    splits: FxHashMap<ValueId, (usize, Vec<i64>, usize)>,
}

impl Survey {
    pub(super) fn of(graph: &Graph, ops: &OpRegistry) -> Self {
        let mut survey = Self::default();
        let mut slices = FxHashMap::<_, Vec<_>>::default();
        for (position, (_, node)) in graph.nodes().enumerate() {
            for &output in &node.outputs {
                survey.positions.insert(output, position);
                for (axis, dim) in graph.ty(output).dims.iter().flatten().enumerate() {
                    if matches!(dim, Dim::Expr(_)) {
                        survey.axes.entry(dim.clone()).or_insert((output, axis));
                    }
                }
            }
            if let Some((x, axis, [start, end, len])) = range(graph, ops, node) {
                slices.entry((x, axis, len)).or_default().push((start, end, node.outputs[0]));
            }
        }
        for ((_, axis, len), mut parts) in
            slices.into_iter().filter(|(_, parts)| (2..=MAX_PARTS).contains(&parts.len()))
        {
            parts.sort_unstable();
            if parts.iter().try_fold(0, |at, &(start, end, _)| (start == at).then_some(end)) == Some(len) {
                let sizes = Vec::from_iter(parts.iter().map(|(start, end, _)| end - start));
                survey
                    .splits
                    .extend(parts.iter().enumerate().map(|(index, part)| (part.2, (axis, sizes.clone(), index))));
            }
        }
        survey
    }

    /// A value that is computed before `node` and has an axis of this size.
    pub(super) fn earlier_axis(&self, node: &Node, size: &Dim) -> Option<(ValueId, usize)> {
        self.axes.get(size).copied().filter(|(x, _)| self.positions.get(x) < self.positions.get(&node.outputs[0]))
    }

    pub(super) fn split(&self, node: &Node) -> Option<(usize, &[i64], usize)> {
        self.splits.get(&node.outputs[0]).map(|(axis, sizes, index)| (*axis, &sizes[..], *index))
    }
}

/// For a slice of neighbours along one axis: the operand, the axis, and the start, the end and that axis's size.
fn range(graph: &Graph, ops: &OpRegistry, node: &Node) -> Option<(ValueId, usize, [i64; 3])> {
    let x = Slice::of(node).and_then(|_| node.input(0))?;
    let types = [0, 1, 2, 3, 4].map(|index| operand_type(graph, ops, node, index));
    let (spans, dims) = (Slice::spans(&types.each_ref().map(Option::as_ref)).ok()??, graph.ty(x).dims.as_ref()?);
    spans.iter().all(|span| span.step == 1).then_some(())?;
    let [axis] = Vec::from_iter((0..dims.len()).filter(|&axis| spans[axis].len != dims[axis]))[..] else { return None };
    let start = spans[axis].start.known()?;
    Some((x, axis, [start, start + spans[axis].len.known()?, dims[axis].known()?]))
}
