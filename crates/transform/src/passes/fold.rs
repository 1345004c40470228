//! Constant and shape folding, in one walk that infers each node afresh as its operands become better known.
//!
//! Shape arithmetic ends as one [`Sizes`] node that reads the axes which define its symbols, and every kind of reshape
//! as a [`Reshape`] to explicit sizes.

use porcini_ir::{Dim, Graph, Known, Node, NodeId, Symbol, Type, ValueId};
use porcini_ops::builtin::{DequantizeLinear, If, Reshape, Sizes};
use porcini_ops::{Builder, Expr, Exprs, Interpreter, Kind, NarrowWeights, Op, OpRegistry, Site, infer_node, one};
use porcini_tensor::{DType, Result, Tensor};
use rustc_hash::FxHashMap;

use super::cleanup::remove_dead_code;
use super::inline::inline;

/// A node is folded only if its results are at most this large, or this many times the size of its operands.
const ALWAYS_FOLDED_BYTES: usize = 4 << 20;
const MAX_GROWTH_FACTOR: usize = 8;

/// Results that are small are folded whatever their operands' size, until they come to this much in all.
const MAX_INVENTED_BYTES: usize = 256 << 20;

/// Folds all but quantised weights, which are saved as they are, and which a kernel may read so.
pub(crate) fn fold(graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
    fold_unless(graph, ops, |graph, node| {
        *node.op == *DequantizeLinear::NAME && !graph.ty(node.outputs[0]).count().is(1)
    })
}

/// Folds quantised weights too, unless they are of a kind that kernels read.
pub(crate) fn fold_all(graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
    fold_unless(graph, ops, |graph, node| node.outputs.iter().any(|&y| NarrowWeights::behind(graph, y).is_some()))
}

fn fold_unless(graph: &mut Graph, ops: &OpRegistry, stays: fn(&Graph, &Node) -> bool) -> Result<bool> {
    let mut folder = Folder { graph, ops, stays, sources: FxHashMap::default(), invented_bytes: 0, changed: false };
    for input in folder.graph.inputs().to_vec() {
        folder.note_sources(input);
        // A region's input may be a constant of the graph around it.
        if let Some(tensor) = folder.graph.constant(input).filter(|_| folder.graph.is_used(input)).cloned() {
            let literal = folder.graph.add_constant(tensor);
            folder.graph.replace_uses(input, literal);
            folder.changed = true;
        }
    }
    let mut pending = folder.graph.node_ids();
    pending.reverse();
    while let Some(id) = pending.pop() {
        infer_node(folder.graph, ops, id)?;
        let node = &folder.graph[id];
        match If::of(node).and_then(|_| If::taken_branch(folder.graph.ty(node.input(0)?))) {
            Some(taken) => {
                let captures: Vec<_> = node.operands().skip(1).collect();
                pending.extend(inline(folder.graph, id, taken, &captures)?.into_iter().rev());
                folder.changed = true;
            }
            None => folder.visit(id)?,
        }
    }
    Ok(folder.changed | remove_dead_code(graph, ops)?)
}

struct Folder<'a> {
    graph: &'a mut Graph,
    ops: &'a OpRegistry,
    stays: fn(&Graph, &Node) -> bool,
    /// The first value and axis whose size is each symbol.
    sources: FxHashMap<Symbol, (ValueId, usize)>,
    invented_bytes: usize,
    changed: bool,
}

/// A [`Sizes`] node and its operands, not yet built.
struct SizesNode(Sizes, Vec<Option<ValueId>>);

impl SizesNode {
    fn build<'b>(self, b: &'b Builder) -> Expr<'b> {
        let sizes = b.apply(self.0, &b.exprs(&self.1));
        sizes.ty().as_constant().map_or(sizes, |tensor| b.constant(tensor.clone()))
    }
}

impl Folder<'_> {
    fn visit(&mut self, id: NodeId) -> Result<()> {
        if let Some(tensors) = self.evaluate(id) {
            return self.replace(id, |b| Ok(tensors.into_iter().map(|tensor| b.constant(tensor)).collect()));
        }
        let node = &self.graph[id];
        if let (&[result], false) = (&node.outputs[..], node.stateful) {
            let ty = self.graph.ty(result);
            if let (Known::Sizes(values), Some(shape), None) = (&ty.value, ty.shape(), Sizes::of(node))
                && let Some(sizes) = self.express(values, &shape, ty.dtype)
            {
                return self.replace(id, |b| one(sizes.build(b)));
            }
            if let (Kind::Reshape, Some(dims), Some(x)) = (self.ops.kind(node), &ty.dims, node.input(0))
                && !self.is_explicit_reshape(id)
                && let Some(sizes) = self.express(dims, &[dims.len()], DType::I64)
            {
                return self.replace(id, |b| one(b.expr(x).reshape(&[sizes.build(b)])));
            }
        }
        node.outputs.clone().into_iter().for_each(|output| self.note_sources(output));
        Ok(())
    }

    /// A node's results, if they are constant and not too large to keep.
    fn evaluate(&mut self, id: NodeId) -> Option<Vec<Tensor>> {
        let (graph, node) = (&*self.graph, &self.graph[id]);
        // An empty container would lose the type of its items.
        let gives_container = node.outputs.iter().any(|&output| graph.ty(output).dtype.is_container());
        if node.stateful || !node.regions.is_empty() || gives_container || (self.stays)(graph, node) {
            return None;
        }
        if let Some(inferred) = node.outputs.iter().map(|&output| graph.constant(output).cloned()).collect() {
            return Some(inferred);
        }
        let operands =
            node.inputs.iter().map(|input| input.map_or(Some(None), |value| graph.constant(value).map(Some)));
        let operands: Vec<Option<&Tensor>> = operands.collect::<Option<_>>()?;
        let read: usize = operands.iter().flatten().map(|tensor| tensor.byte_len()).sum();
        // A size that depends on the elements, such as a count of non-zeros, is in proportion to them.
        let size = |ty: &Type| ty.count().size().map_or(read, |len| len * ty.dtype.size());
        let written: usize = node.outputs.iter().map(|&output| size(graph.ty(output))).sum();
        // Growth is allowed for weights that are stored narrow, and cannot compound, as those are then wide.
        let first = operands.first().copied().flatten();
        let widens =
            node.outputs.iter().all(|&output| first.is_some_and(|x| graph.ty(output).count().is(x.len() as i64)));
        if written > read && !(widens && written <= MAX_GROWTH_FACTOR * read) {
            (written <= ALWAYS_FOLDED_BYTES && self.invented_bytes + written <= MAX_INVENTED_BYTES).then_some(())?;
            self.invented_bytes += written;
        }
        // A fault is left for a run to report, as the node may never be reached.
        let results = Interpreter::new(self.ops).eval(node, &operands).ok()?;
        if self.ops.kind(node) != Kind::Reshape {
            operands.iter().flatten().for_each(|tensor| tensor.release_pages());
        }
        Some(results.into_vec())
    }

    fn is_explicit_reshape(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        let target = porcini_ops::operand_type(self.graph, self.ops, node, 1).and_then(|ty| ty.elements());
        Reshape::of(node).is_some_and(|op| !op.zero_copies)
            && target.as_deref() == self.graph.ty(node.outputs[0]).dims.as_deref()
    }

    /// A node that computes these values, if each of their symbols is the size of an earlier axis.
    fn express(&self, values: &[Dim], shape: &[usize], dtype: DType) -> Option<SizesNode> {
        let source = |symbol: &Symbol| self.sources.get(symbol).map(|&(value, axis)| (Some(value), axis));
        Sizes::reading(values, shape, dtype, source).map(|(sizes, operands)| SizesNode(sizes, operands))
    }

    fn note_sources(&mut self, value: ValueId) {
        for (axis, dim) in self.graph.ty(value).dims.iter().flatten().enumerate() {
            if let Some(symbol) = dim.as_symbol() {
                self.sources.entry(symbol.clone()).or_insert((value, axis));
            }
        }
    }

    /// Unlike the rewriter, this leaves dead nodes until the end, since one may yet be the source of a symbol.
    fn replace(&mut self, id: NodeId, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>) -> Result<()> {
        let site = Site { before: Some(id), provenance: self.graph[id].provenance.clone() };
        let results = Builder::edit(self.graph, self.ops, site, build)?;
        self.graph[id]
            .outputs
            .clone()
            .into_iter()
            .zip(results)
            .for_each(|(old, new)| self.graph.replace_uses(old, new));
        for operand in self.graph.remove(id).operands() {
            self.graph.remove_unused_constant(operand);
        }
        self.changed = true;
        Ok(())
    }
}
