//! Applies the gradient rules to a graph, from its outputs back.

use porcini_ir::{Attr, Graph, Node, NodeId, Provenance, Type, ValueId};
use porcini_tensor::{Context, Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::recompute::Recomputation;
use super::region::Holder;
use super::{Backward, branches, loops};
use crate::builtin::{If, Loop};
use crate::{Builder, Exprs, Kind, Op, OpDef, OpRegistry, Operation, Site, infer_graph, one};

/// Appends the nodes that carry cotangents back to `wrt`, and gives the gradient of each, or `None` where it is zero.
///
/// `cotangents` has an entry for each of the graph's outputs. Composites on the way that have no rule are expanded.
pub fn differentiate(
    graph: &mut Graph,
    ops: &OpRegistry,
    wrt: &[ValueId],
    cotangents: &[Option<ValueId>],
) -> Result<Vec<Option<ValueId>>> {
    sweep(graph, ops, wrt, cotangents).map(|(gradients, _)| gradients)
}

/// [`differentiate`], which also gives the number of the first backward node.
pub(super) fn sweep(
    graph: &mut Graph,
    ops: &OpRegistry,
    wrt: &[ValueId],
    cotangents: &[Option<ValueId>],
) -> Result<(Vec<Option<ValueId>>, u32)> {
    let (path, varying) = find_path(graph, ops, wrt, cotangents)?;
    // A formula may know sizes by other symbols than its composite did.
    infer_graph(graph, ops)?;
    let (recomputation, first_backward) = (Recomputation::plan(graph, &path), graph.next_node_number());
    let mut walk = Walk { graph, ops, varying, recomputation, sums: FxHashMap::default() };
    for (output, cotangent) in walk.graph.outputs().to_vec().into_iter().zip(cotangents) {
        if let Some(cotangent) = cotangent.filter(|_| walk.varying.contains(&output.value)) {
            let producer = walk.graph.producer(output.value).map(|id| &walk.graph[id].provenance);
            let site = backward_site(producer.unwrap_or(&Provenance::named(output.name.clone())));
            walk.add(output.value, cotangent, &site).at(|| format!("the cotangent of {:?}", output.name))?;
        }
    }
    for &id in path.iter().rev() {
        walk.visit(id).at(|| format!("the gradient of {}", walk.graph[id]))?;
    }
    Ok((wrt.iter().map(|value| walk.sums.get(value).copied()).collect(), first_backward))
}

pub(super) fn can_vary(ty: &Type) -> bool {
    ty.dtype.is_float() || ty.items.as_deref().is_some_and(|items| items.iter().any(can_vary))
}

/// The values that the cotangents of some may reach, and the nodes on the way, last first.
pub(super) fn feeding(graph: &Graph, mut useful: FxHashSet<ValueId>) -> (FxHashSet<ValueId>, Vec<NodeId>) {
    let mut nodes = Vec::new();
    for id in graph.node_ids().into_iter().rev() {
        if graph[id].outputs.iter().any(|&y| useful.contains(&y) && can_vary(graph.ty(y))) {
            useful.extend(graph[id].operands());
            nodes.push(id);
        }
    }
    (useful, nodes)
}

/// The nodes that lie between `wrt` and the outputs that have cotangents, and the values that depend on `wrt`.
fn find_path(
    graph: &mut Graph,
    ops: &OpRegistry,
    wrt: &[ValueId],
    cotangents: &[Option<ValueId>],
) -> Result<(Vec<NodeId>, FxHashSet<ValueId>)> {
    let seeded = graph.outputs().iter().zip(cotangents).filter(|(_, cotangent)| cotangent.is_some());
    let (_, mut pending) = feeding(graph, seeded.map(|(output, _)| output.value).collect());
    let (mut path, mut varying) = (Vec::new(), wrt.iter().copied().collect::<FxHashSet<_>>());
    while let Some(id) = pending.pop() {
        // A result that is itself among `wrt` is where a cotangent stops.
        let is_leaf = graph[id].outputs.iter().any(|y| varying.contains(y));
        if is_leaf || !graph[id].operands().any(|x| varying.contains(&x)) {
            continue;
        }
        let def = ops.get(&graph[id].op)?;
        if def.is_composite && ops.gradient(def).is_none() {
            let node = graph[id].to_string();
            pending.extend(expand(graph, ops, id).at(|| node)?);
        } else {
            varying.extend(graph[id].outputs.iter().filter(|&&y| can_vary(graph.ty(y))));
            path.push(id);
        }
    }
    Ok((path, varying))
}

/// Replaces a composite with its formula, and gives the formula's nodes, last first.
fn expand(graph: &mut Graph, ops: &OpRegistry, id: NodeId) -> Result<Vec<NodeId>> {
    let (node, earlier) = (graph[id].clone(), graph.previous(id));
    let (operation, site) =
        (Operation::bind(ops, &node)?, Site { before: Some(id), provenance: node.provenance.clone() });
    let results = Builder::edit(graph, ops, site, |b| operation.expand(b, &b.operands(&node)))?;
    let built = std::iter::successors(graph.previous(id), |&id| graph.previous(id));
    let built = built.take_while(|&id| Some(id) != earlier).collect();
    node.outputs.iter().zip(results).for_each(|(&old, new)| graph.replace_uses(old, new));
    graph.remove(id);
    Ok(built)
}

pub(super) fn backward_site(forward: &Provenance) -> Site {
    let mut provenance = Provenance { name: format!("{}/grad", forward.name).into(), ..forward.clone() };
    provenance.merged.clear();
    provenance.primal_attrs.set(Provenance::FORWARD_NODE, Attr::Text(forward.name.to_string()));
    Site { before: None, provenance }
}

struct Walk<'a> {
    graph: &'a mut Graph,
    ops: &'a OpRegistry,
    varying: FxHashSet<ValueId>,
    recomputation: Recomputation,
    /// The gradient that each value has gathered so far.
    sums: FxHashMap<ValueId, ValueId>,
}

impl Walk<'_> {
    fn visit(&mut self, id: NodeId) -> Result<()> {
        let original = self.graph[id].clone();
        let cotangents: Vec<_> = original.outputs.iter().map(|y| self.sums.get(y).copied()).collect();
        if cotangents.iter().all(Option::is_none) {
            return Ok(());
        }
        let def = self.ops.get(&original.op)?;
        let needed: Vec<bool> = original.inputs.iter().map(|x| x.is_some_and(|x| self.varying.contains(&x))).collect();
        let (node, site) = (self.recomputation.node(self.graph, id), backward_site(&original.provenance));
        let (operands, cotangents) = (&node.inputs, &cotangents);
        let holder =
            Holder { graph: self.graph, ops: self.ops, id, operands, needed: &needed, cotangents, site: site.clone() };
        let gradients = match &*node.op {
            If::NAME => branches::differentiate(holder)?,
            Loop::NAME => loops::differentiate(holder)?,
            _ => self.apply_rule(def, &original, node, needed, cotangents)?,
        };
        gradients.into_iter().try_for_each(|(index, dx)| {
            let (x, ports) = (original.input(index).expect("only an operand is needed"), &def.signature.inputs);
            self.add(x, dx, &site).at(|| format!("what its rule gave for `{}`", ports[index.min(ports.len() - 1)].name))
        })
    }

    /// `node` is the `original` as its rule should see it. Each gradient comes with its operand's position.
    fn apply_rule(
        &mut self,
        def: &OpDef,
        original: &Node,
        node: Node,
        needed: Vec<bool>,
        cotangents: &[Option<ValueId>],
    ) -> Result<Vec<(usize, ValueId)>> {
        let rule = self.ops.gradient(def).ok_or_else(|| error!(Unsupported: "{} has no gradient rule", original.op))?;
        let (earlier, mut gradients) = (original.input(0).and_then(|x| self.sums.get(&x).copied()), Vec::new());
        Builder::edit(self.graph, self.ops, backward_site(&original.provenance), |b| {
            let (inputs, outputs) = (b.operands(&node), node.outputs.iter().map(|&y| b.expr(y)).collect());
            let g =
                Backward { b, node, inputs, outputs, cotangents: b.exprs(cotangents), needed, earlier: earlier.into() };
            let built = (rule.0)(&g)?;
            ensure!(
                built.len() <= g.inputs.len(),
                "its rule gave {} gradients for {} inputs",
                built.len(),
                g.inputs.len()
            );
            if g.earlier.get().is_none() {
                original.input(0).map(|x| self.sums.remove(&x));
            }
            for (index, dx) in built.into_iter().enumerate().filter(|(index, _)| g.needs(*index)) {
                let dx = if def.signature.kind == Kind::Elementwise { dx.sum_to(g.x(index)) } else { dx };
                gradients.extend(dx.value().map(|dx| (index, dx)));
            }
            Ok(Exprs::new())
        })?;
        Ok(gradients)
    }

    fn add(&mut self, value: ValueId, gradient: ValueId, site: &Site) -> Result<()> {
        let (ty, given) = (self.graph.ty(value), self.graph.ty(gradient));
        ensure!(ty.may_equal(given), "expected {ty}, got {given}");
        let earlier = self.sums.get(&value).copied();
        let sum = Builder::edit(self.graph, self.ops, site.clone(), |b| {
            one(b.expr(gradient).shaped_like(b.expr(value)).plus(b.expr(earlier)))
        })?;
        self.sums.insert(value, sum[0]);
        Ok(())
    }
}
