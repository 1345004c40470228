//! Rewrites a graph until each node is one of ONNX's.
//!
//! The walk goes from the outputs back. So a node can take in those before it, which are then dead when they are
//! reached, and whatever a formula builds is reached next.

use std::rc::Rc;

use porcini_ir::{Graph, Node, NodeId, Type, ValueId};
use porcini_ops::builtin::{Fail, If, Pack};
use porcini_ops::{Builder, Expr, Exprs, Interpreter, Op, OpRegistry, Site, one};
use porcini_tensor::{DType, Result, Tensor, ensure};

use super::node::{Form, OurNode, Spec};
use super::survey::Survey;
use super::table::Table;
use super::{LEAST_OPSET, Versions};

/// What the operator of a lowered node begins with, so that it is never taken for ours of the same name.
const LOWERED: &str = "onnx/";

/// The domain and the operator of a lowered node.
pub(super) fn onnx_name(node: &Node) -> (&str, &str) {
    let name = &node.op[LOWERED.len()..];
    name.rsplit_once("::").unwrap_or(("", name))
}

/// Where the captures begin among the operands of an `If` or a `Loop`, and among the inputs of its regions.
pub(super) fn first_capture(node: &Node) -> Option<(usize, usize)> {
    let of_loop = |carried: usize| (2 + carried, 2 + carried);
    (!node.regions.is_empty()).then(|| node.attrs.read("carried").map_or((1, 0), of_loop))
}

/// Lowers a graph with its regions, and gives the versions that it needs.
pub(super) fn lower(graph: &mut Graph, ops: &OpRegistry) -> Result<Versions> {
    let mut lowering = Lowering { ops, table: Table::new(), versions: Versions::default(), faults: Vec::new() };
    lowering.versions.require("", LEAST_OPSET);
    lowering.graph(graph)?;
    lowering.faults.reverse();
    ensure!(lowering.faults.is_empty(), Unsupported: "ONNX cannot express these nodes: {}", lowering.faults.join("; "));
    Ok(lowering.versions)
}

struct Lowering<'a> {
    ops: &'a OpRegistry,
    table: Table,
    versions: Versions,
    faults: Vec<String>,
}

impl Lowering<'_> {
    fn graph(&mut self, graph: &mut Graph) -> Result<()> {
        self.unpack_containers(graph)?;
        let survey = Rc::new(Survey::of(graph, self.ops));
        let mut next = graph.nodes().last().map(|(id, _)| id);
        while let Some(id) = next {
            if graph[id].op.starts_with(LOWERED) {
                next = graph.previous(id);
                continue;
            }
            let is_needed = graph[id].stateful || graph[id].outputs.iter().any(|&output| graph.is_used(output));
            let outcome = if is_needed { self.replace(graph, id, &survey) } else { Ok(()) };
            next = graph.previous(id);
            match outcome {
                Ok(()) => _ = graph.remove(id),
                Err(fault) => self.faults.push(format!("{}: {fault}", graph[id])),
            }
        }
        Ok(())
    }

    /// ONNX has no constant containers, so nodes build them.
    fn unpack_containers(&self, graph: &mut Graph) -> Result<()> {
        fn build<'b>(b: &'b Builder<'b>, tensor: &Tensor) -> Expr<'b> {
            let (container @ (DType::Sequence | DType::Optional), Ok(items)) = (tensor.dtype(), tensor.items()) else {
                return b.constant(tensor.clone());
            };
            let items: Exprs = items.into_iter().map(|item| build(b, item)).collect();
            b.apply(Pack { container, item: Some(Type::unranked(DType::F32).to_string()) }, &items)
        }
        let literals = graph.values().filter(|&value| graph.is_literal(value) && graph.ty(value).dtype.is_container());
        for (value, tensor) in Vec::from_iter(literals.filter_map(|x| Some((x, graph.constant(x)?.clone())))) {
            let site = Site { before: graph.nodes().next().map(|(id, _)| id), ..Site::default() };
            let built = Builder::edit(graph, self.ops, site, |b| one(build(b, &tensor)))?;
            graph.replace_uses(value, built[0]);
        }
        Ok(())
    }

    /// Builds what stands for a node in front of it, and leaves the node unread.
    fn replace(&mut self, graph: &mut Graph, id: NodeId, survey: &Rc<Survey>) -> Result<()> {
        let (node, earlier) = (Rc::new(graph[id].clone()), graph.previous(id));
        let site = Site { before: Some(id), provenance: node.provenance.clone() };
        let mut twin = None;
        let mut results = Builder::edit(graph, self.ops, site.clone(), |b| {
            let ours = OurNode { b, node: node.clone(), inputs: b.operands(&node), survey: survey.clone() };
            Ok(match self.table.translate(&ours)? {
                Form::Formula(results) => results,
                Form::Twin(found) => {
                    twin = Some((found.inputs.iter().map(Expr::value).collect(), found.spec));
                    Exprs::new()
                }
            })
        })?;
        let outputs = node.outputs.clone();
        if let Some((inputs, spec)) = twin {
            results = self.insert_twin(graph, site, Rc::unwrap_or_clone(node), inputs, spec)?;
        }
        outputs.into_iter().zip(results).for_each(|(old, new)| graph.replace_uses(old, new));
        self.fold_between(graph, earlier, id);
        Ok(())
    }

    fn insert_twin(
        &mut self,
        graph: &mut Graph,
        site: Site,
        mut node: Node,
        inputs: Vec<Option<ValueId>>,
        spec: Spec,
    ) -> Result<Vec<ValueId>> {
        let Spec { name, attrs, since, unused_results: [before, after], finish } = spec;
        let own: Vec<Type> = match &finish {
            Some((ty, _)) => vec![ty.clone()],
            None => node.outputs.iter().map(|&output| graph.ty(output).without_value()).collect(),
        };
        if *node.op == *If::NAME {
            node.regions.iter_mut().for_each(|branch| shape_failures(branch, &own));
        }
        (node.op, node.attrs, node.inputs) = (format!("{LOWERED}{name}").into(), attrs, inputs.into());
        self.regions(&mut node)?;
        while node.inputs.last() == Some(&None) {
            node.inputs.pop();
        }
        self.versions.require(onnx_name(&node).0, since);
        let unused = |count| std::iter::repeat_n(Type::unranked(DType::F32), count);
        let (count, types) = (own.len(), unused(before).chain(own).chain(unused(after)));
        let id = graph.insert(site.before, node, types);
        let results = graph[id].outputs[before..][..count].to_vec();
        match finish {
            Some((_, finish)) => Builder::edit(graph, self.ops, site, |b| one(finish(b.expr(results[0])))),
            None => Ok(results),
        }
    }

    /// Lowers a node's regions, and drops the captures that they do not read.
    fn regions(&mut self, node: &mut Node) -> Result<()> {
        let Some((first, own_inputs)) = first_capture(node) else { return Ok(()) };
        node.regions.iter_mut().try_for_each(|region| self.graph(region))?;
        for (capture, index) in node.inputs.iter_mut().skip(first).zip(own_inputs..) {
            if !node.regions.iter().any(|region| region.inputs().get(index).is_some_and(|&x| region.is_used(x))) {
                *capture = None;
            }
        }
        Ok(())
    }

    /// Works out the new nodes whose results are constant, such as the transpose of a weight.
    fn fold_between(&self, graph: &mut Graph, after: Option<NodeId>, before: NodeId) {
        let built = std::iter::successors(graph.previous(before), |&id| graph.previous(id));
        for id in Vec::from_iter(built.take_while(|&id| Some(id) != after)).into_iter().rev() {
            for (tensor, output) in
                self.evaluate(graph, &graph[id]).into_iter().flatten().zip(graph[id].outputs.clone())
            {
                let literal = graph.add_constant(tensor);
                graph.replace_uses(output, literal);
            }
        }
    }

    fn evaluate(&self, graph: &Graph, node: &Node) -> Option<Vec<Tensor>> {
        /// A result may be this large, or else no larger than the operands.
        const MOST_INVENTED_BYTES: usize = 1 << 16;
        let size = |&output| {
            Some(graph.ty(output))
                .filter(|ty| ty.dtype.is_plain())
                .and_then(|ty| Some(ty.count().size()? * ty.dtype.size()))
        };
        let written: usize = node.outputs.iter().map(size).sum::<Option<_>>()?;
        (!node.stateful && node.regions.is_empty() && !node.op.starts_with(LOWERED)).then_some(())?;
        if let Some(inferred) = node.outputs.iter().map(|&output| graph.constant(output).cloned()).collect() {
            return Some(inferred);
        }
        let operands = node.inputs.iter().map(|input| input.map_or(Some(None), |x| graph.constant(x).map(Some)));
        let operands: Vec<Option<&Tensor>> = operands.collect::<Option<_>>()?;
        let read: usize = operands.iter().flatten().map(|tensor| tensor.byte_len()).sum();
        (written <= read.max(MOST_INVENTED_BYTES)).then_some(())?;
        Some(Interpreter::new(self.ops).eval(node, &operands).ok()?.into_vec())
    }
}

/// Gives a branch that always fails the ranks of the other, which readers of the file would otherwise lose.
fn shape_failures(branch: &mut Graph, results: &[Type]) {
    for id in branch.node_ids() {
        let gives_results = branch[id].outputs.iter().eq(branch.outputs().iter().map(|output| &output.value));
        if let Some(fail) = Fail::of(&branch[id]).filter(|_| gives_results) {
            let types = results.iter().map(|ty| ty.without_symbols().to_string()).collect();
            *branch.attrs_mut(id) = Fail { types, ..fail }.to_attrs();
        }
    }
}
