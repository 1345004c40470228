//! The gradient of a region, in two halves: one that runs the region and records a tape, and one that reads that tape.
//!
//! The gradient is first appended to a copy of the region, where each rule sees every forward value. What the rules
//! turn out to read is then worked out from sizes, computed again, or taped.

use porcini_ir::{Dim, Graph, Known, NodeId, Provenance, Symbol, Type, ValueId};
use porcini_tensor::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::walk::{backward_site, sweep};
use crate::builtin::Sizes;
use crate::infer::infer_results;
use crate::{Builder, Expr, Exprs, OpRegistry, Site};

/// An `If` or a `Loop`, as the walk reaches it.
pub(super) struct Holder<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) ops: &'a OpRegistry,
    pub(super) id: NodeId,
    /// Its operands, as its gradient should read them.
    pub(super) operands: &'a [Option<ValueId>],
    pub(super) needed: &'a [bool],
    pub(super) cotangents: &'a [Option<ValueId>],
    pub(super) site: Site,
}

impl Holder<'_> {
    /// Gives the node regions that also record a tape, and so more results, which are put at these ascending positions.
    pub(super) fn extend(&mut self, mut regions: Vec<Graph>, positions: &[usize]) -> Result<Vec<ValueId>> {
        let types = infer_results(self.graph, self.ops, &self.graph[self.id], &mut regions)?;
        *self.graph.regions_mut(self.id) = regions;
        Ok(positions.iter().map(|&at| self.graph.insert_result(self.id, at, types[at].clone())).collect())
    }
}

/// What is asked of a region. Inputs and outputs are given by position.
#[derive(Default)]
pub(super) struct Request {
    /// The outputs that take a cotangent.
    pub(super) seeded: Vec<usize>,
    /// The inputs whose gradients are added to a running sum, which is taken after the cotangents.
    pub(super) summed: Vec<usize>,
    /// The values whose gradients are given.
    pub(super) wrt: Vec<ValueId>,
    /// Forward values that are given after those.
    pub(super) also: Vec<ValueId>,
    /// The inputs that differ from one run of the region to the next. If there are none, only state is taped.
    pub(super) changing: Vec<ValueId>,
    /// For each symbol that is the same in every run, an input and an axis that have it.
    pub(super) steady: FxHashMap<Symbol, (usize, usize)>,
}

impl Request {
    /// Notes the axes of an input that are the same in every run.
    pub(super) fn note_steady(&mut self, region: &Graph, input: usize, is_steady: impl Fn(usize) -> bool) {
        for (axis, dim) in region.ty(region.inputs()[input]).dims.iter().flatten().enumerate() {
            if let Some(symbol) = dim.as_symbol().filter(|_| is_steady(axis)) {
                self.steady.entry(symbol.clone()).or_insert((input, axis));
            }
        }
    }

    /// Whether a value is a tensor of the same shape in every run.
    pub(super) fn can_stack(&self, ty: &Type) -> bool {
        let mut is_steady = ty.dims.is_some() && !ty.dtype.is_container();
        ty.without_value().for_each_symbol(&mut |symbol| is_steady &= self.steady.contains_key(symbol));
        is_steady
    }
}

/// A region with its gradient appended, and the plan for parting the two.
pub(super) struct Halves {
    joint: Graph,
    request: Request,
    holder: Provenance,
    /// How many of the inputs and the outputs are the region's own.
    own: [usize; 2],
    first_backward: u32,
    /// What the backward half gives.
    results: Vec<ValueId>,
    /// The nodes that it runs, last first.
    nodes: Vec<NodeId>,
    /// The values that it works out from sizes.
    derived: Vec<ValueId>,
    /// The tape: sizes that are not steady, each with a value and an axis that have it, and then whole values.
    measured: Vec<(Symbol, (ValueId, usize))>,
    taped: Vec<ValueId>,
}

type Copies<'b> = FxHashMap<ValueId, Expr<'b>>;

impl Halves {
    pub(super) fn new(region: &Graph, holder: &Provenance, ops: &OpRegistry, request: Request) -> Result<Self> {
        let (mut joint, own) = (region.clone(), [region.inputs().len(), region.outputs().len()]);
        joint.node_ids().into_iter().for_each(|id| inherit(joint.provenance_mut(id), holder));
        // As outputs, these values are followed through the expansion of composites.
        let summed = request.summed.iter().map(|&input| region.inputs()[input]);
        summed.chain(request.also.iter().copied()).for_each(|value| joint.add_output("", value));
        let (mut cotangents, sums) = (vec![None; joint.outputs().len()], own[1]..own[1] + request.summed.len());
        for output in request.seeded.iter().copied().chain(sums.clone()) {
            cotangents[output] = Some(joint.add_input("", joint.ty(joint.outputs()[output].value).without_symbols()));
        }
        let (gradients, first_backward) = sweep(&mut joint, ops, &request.wrt, &cotangents)?;
        let mut results = Builder::edit(&mut joint, ops, backward_site(holder), |b| {
            let or_zeros =
                |(&x, dx): (&ValueId, Option<ValueId>)| dx.map_or_else(|| b.expr(x).zeros(), |dx| b.expr(dx));
            Ok(request.wrt.iter().zip(gradients).map(or_zeros).collect())
        })?;
        results.extend(joint.outputs()[sums.end..].iter().map(|output| output.value));
        let (holder, nodes, derived, measured, taped) = (holder.clone(), vec![], vec![], vec![], vec![]);
        Ok(Self { joint, request, holder, own, first_backward, results, nodes, derived, measured, taped }.planned())
    }

    fn is_backward(&self, id: NodeId) -> bool {
        id.number() >= self.first_backward
    }

    fn forward_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.joint.nodes().map(|(id, _)| id).filter(|&id| !self.is_backward(id))
    }

    /// For each symbol, the first forward value and axis that have it.
    fn symbol_sources(&self) -> FxHashMap<Symbol, (ValueId, usize)> {
        let (joint, mut sources) = (&self.joint, FxHashMap::default());
        let results = self.forward_nodes().flat_map(|id| joint[id].outputs.clone());
        for value in joint.inputs()[..self.own[0]].iter().copied().chain(results) {
            for (axis, dim) in joint.ty(value).dims.iter().flatten().enumerate() {
                dim.as_symbol().map(|symbol| sources.entry(symbol.clone()).or_insert((value, axis)));
            }
        }
        sources
    }

    fn planned(mut self) -> Self {
        let (joint, sources) = (&self.joint, self.symbol_sources());
        // What cannot be had again from the captures and the iteration's number.
        let mut fleeting: FxHashSet<ValueId> = self.request.changing.iter().copied().collect();
        for (_, node) in joint.nodes() {
            if node.stateful || node.operands().any(|x| fleeting.contains(&x)) {
                fleeting.extend(&node.outputs);
            }
        }
        let is_derived = |value: &ValueId| {
            let mut has_sources = match &joint.ty(*value).value {
                Known::Sizes(sizes) => !sizes.contains(&Dim::Unknown),
                known => *known != Known::Nothing,
            };
            joint.ty(*value).for_each_symbol(&mut |symbol| has_sources &= sources.contains_key(symbol));
            has_sources && fleeting.contains(value)
        };
        let mut wanted: FxHashSet<ValueId> = self.results.iter().copied().collect();
        for id in joint.node_ids().into_iter().rev() {
            let node = &joint[id];
            let (derived, read): (Vec<_>, Vec<_>) =
                node.outputs.iter().copied().filter(|y| wanted.contains(y)).partition(is_derived);
            self.derived.extend(derived);
            // A tape of containers would be a container of them, which ONNX does not have.
            let is_worth_taping = !self.request.changing.is_empty()
                && read.iter().all(|y| fleeting.contains(y) && !joint.ty(*y).dtype.is_container());
            if !self.is_backward(id) && (node.stateful || is_worth_taping) {
                self.taped.extend(read);
            } else if node.stateful || !read.is_empty() {
                self.nodes.push(id);
                wanted.extend(node.operands());
            }
        }
        self.taped.extend(self.request.changing.iter().filter(|x| wanted.contains(x)));
        for &value in self.derived.iter().chain(&self.taped) {
            joint.ty(value).for_each_symbol(&mut |symbol| {
                if !self.request.steady.contains_key(symbol) && self.measured.iter().all(|(own, _)| own != symbol) {
                    self.measured.extend(sources.get(symbol).map(|&source| (symbol.clone(), source)));
                }
            });
        }
        self
    }

    /// The type of each entry of the tape, and whether the entries of several runs can be stacked.
    pub(super) fn tape(&self) -> Vec<(Type, bool)> {
        let sizes = self.measured.iter().map(|_| Type::fixed(DType::I64, &[1]));
        let types = sizes.chain(self.taped.iter().map(|&value| self.joint.ty(value).without_value()));
        types.map(|ty| (ty.without_symbols(), self.request.can_stack(&ty))).collect()
    }

    /// Builds the forward half, and gives the region's results and the tape's entries.
    pub(super) fn record<'b>(&self, inputs: &[Expr<'b>]) -> [Exprs<'b>; 2] {
        let (b, mut copies) = (inputs[0].builder(), self.joint.inputs().iter().copied().zip(inputs.to_vec()).collect());
        self.forward_nodes().for_each(|id| self.copy(b, id, self.joint[id].provenance.clone(), &mut copies));
        let copy = |value| self.copy_of(b, value, &copies);
        let sizes = self.measured.iter().map(|&(_, (value, axis))| copy(value).size(axis as i64));
        let entries = b.stamping(self.holder.clone(), || sizes.chain(self.taped.iter().copied().map(copy)).collect());
        [self.joint.outputs()[..self.own[1]].iter().map(|output| copy(output.value)).collect(), entries]
    }

    /// Builds the backward half. Of the region's `inputs` that change, it reads only the steady sizes.
    pub(super) fn replay<'b>(&self, inputs: &[Expr<'b>], cotangents: &[Expr<'b>], entries: &[Expr<'b>]) -> Exprs<'b> {
        let (b, (sizes, entries)) = (inputs[0].builder(), entries.split_at(self.measured.len()));
        let mut copies: Copies = self.joint.inputs().iter().copied().zip([inputs, cotangents].concat()).collect();
        // A size becomes a symbol again as an axis of an empty tensor, so that values that agreed still do.
        let witness = |size| b.scalar(DType::I64, 0.0).expand(Expr::concat(b, 0, &[size, b.ints(&[0])]));
        let measured = self.measured.iter().zip(sizes).map(|((symbol, _), &size)| (symbol, (witness(size), 0)));
        let steady = self.request.steady.iter().map(|(symbol, &(input, axis))| (symbol, (inputs[input], axis)));
        let sources: FxHashMap<&Symbol, (Expr, usize)> = measured.chain(steady).collect();
        for &value in &self.derived {
            let ty = self.joint.ty(value);
            if let (Known::Sizes(values), Some(shape)) = (&ty.value, ty.shape()) {
                copies.extend(express(b, values, &shape, ty.dtype, &sources).map(|sizes| (value, sizes)));
            }
        }
        for (&value, &entry) in self.taped.iter().zip(entries) {
            let dims = self.joint.ty(value).dims.as_ref().filter(|_| !entry.dtype().is_container());
            let shape = dims.and_then(|dims| express(b, dims, &[dims.len()], DType::I64, &sources));
            copies.insert(value, shape.map_or(entry, |shape| entry.reshape(&[shape])));
        }
        let outer = backward_site(&self.holder).provenance;
        for &id in self.nodes.iter().rev() {
            let own = &self.joint[id].provenance;
            let provenance = match (self.is_backward(id), own.forward_node()) {
                (false, _) => backward_site(own).provenance,
                (true, None | Some("")) => outer.clone(),
                (true, _) => own.clone(),
            };
            self.copy(b, id, provenance, &mut copies);
        }
        self.results.iter().map(|&value| self.copy_of(b, value, &copies)).collect()
    }

    fn copy<'b>(&self, b: &'b Builder<'b>, id: NodeId, provenance: Provenance, copies: &mut Copies<'b>) {
        let node = &self.joint[id];
        let operands: Exprs =
            node.inputs.iter().map(|x| x.map_or(Expr::absent(b), |x| self.copy_of(b, x, copies))).collect();
        let results = b.stamping(provenance, || b.call(&node.op, node.attrs.clone(), &operands, node.regions.clone()));
        copies.extend(node.outputs.iter().copied().zip(results));
    }

    fn copy_of<'b>(&self, b: &'b Builder<'b>, value: ValueId, copies: &Copies<'b>) -> Expr<'b> {
        let literal = || self.joint.constant(value).map(|tensor| b.constant(tensor.clone()));
        copies.get(&value).copied().or_else(literal).unwrap_or(Expr::absent(b))
    }
}

/// What is set on an `If` or a `Loop` holds for the nodes in it too.
fn inherit(own: &mut Provenance, holder: &Provenance) {
    if own.name.is_empty() {
        own.name = holder.name.clone();
    }
    own.absorb(&Provenance { primal_attrs: holder.primal_attrs.clone(), ..Provenance::default() });
}

/// A tensor of these sizes, if each of their symbols is an axis of one of the sources.
fn express<'b>(
    b: &'b Builder<'b>,
    values: &[Dim],
    shape: &[usize],
    dtype: DType,
    sources: &FxHashMap<&Symbol, (Expr<'b>, usize)>,
) -> Option<Expr<'b>> {
    let (sizes, operands) = Sizes::reading(values, shape, dtype, |symbol| sources.get(symbol).copied())?;
    Some(b.apply(sizes, &operands))
}
