//! Applies the gradient rules to a graph, from its outputs back.

use porcini_ir::{Attr, Graph, NodeId, Provenance, Type, ValueId};
use porcini_tensor::{Context, Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Backward;
use super::recompute::Recomputation;
use crate::{Builder, Exprs, Kind, OpRegistry, Operation, Site, infer_graph, one};

/// Appends the nodes that carry cotangents back to `wrt`, and gives the gradient of each, or `None` where it is zero.
///
/// `cotangents` has an entry for each of the graph's outputs. Composites on the way that have no rule are expanded.
pub fn differentiate(
    graph: &mut Graph,
    ops: &OpRegistry,
    wrt: &[ValueId],
    cotangents: &[Option<ValueId>],
) -> Result<Vec<Option<ValueId>>> {
    let (path, varying) = find_path(graph, ops, wrt, cotangents)?;
    // A formula may know sizes by other symbols than its composite did.
    infer_graph(graph, ops)?;
    let recomputation = Recomputation::plan(graph, &path);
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
    Ok(wrt.iter().map(|value| walk.sums.get(value).copied()).collect())
}

fn can_vary(ty: &Type) -> bool {
    ty.dtype.is_float() || ty.item().is_some_and(can_vary)
}

/// The nodes that lie between `wrt` and the outputs that have cotangents, and the values that depend on `wrt`.
fn find_path(
    graph: &mut Graph,
    ops: &OpRegistry,
    wrt: &[ValueId],
    cotangents: &[Option<ValueId>],
) -> Result<(Vec<NodeId>, FxHashSet<ValueId>)> {
    let seeded = graph.outputs().iter().zip(cotangents).filter(|(_, cotangent)| cotangent.is_some());
    let mut useful: FxHashSet<ValueId> = seeded.map(|(output, _)| output.value).collect();
    let mut pending = Vec::new();
    for id in graph.node_ids().into_iter().rev() {
        if graph[id].outputs.iter().any(|&y| useful.contains(&y) && can_vary(graph.ty(y))) {
            useful.extend(graph[id].operands());
            pending.push(id);
        }
    }
    let (mut path, mut varying) = (Vec::new(), wrt.iter().copied().collect::<FxHashSet<_>>());
    while let Some(id) = pending.pop() {
        if !graph[id].operands().any(|x| varying.contains(&x)) {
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

fn backward_site(forward: &Provenance) -> Site {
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
        let rule = self.ops.gradient(def).ok_or_else(|| error!(Unsupported: "{} has no gradient rule", original.op))?;
        let needed: Vec<bool> = original.inputs.iter().map(|x| x.is_some_and(|x| self.varying.contains(&x))).collect();
        let (node, site) = (self.recomputation.node(self.graph, id), backward_site(&original.provenance));

        let mut gradients = Vec::new();
        Builder::edit(self.graph, self.ops, site.clone(), |b| {
            let (inputs, outputs) = (b.operands(&node), node.outputs.iter().map(|&y| b.expr(y)).collect());
            let g = Backward { b, node, inputs, outputs, cotangents: b.exprs(&cotangents), needed };
            let built = (rule.0)(&g)?;
            ensure!(
                built.len() <= g.inputs.len(),
                "its rule gave {} gradients for {} inputs",
                built.len(),
                g.inputs.len()
            );
            for (index, dx) in built.into_iter().enumerate().filter(|(index, _)| g.needs(*index)) {
                let dx = if def.signature.kind == Kind::Elementwise { dx.sum_to(g.x(index)) } else { dx };
                gradients.extend(dx.value().map(|dx| (index, dx)));
            }
            Ok(Exprs::new())
        })?;
        gradients.into_iter().try_for_each(|(index, dx)| {
            let (x, ports) = (original.input(index).expect("only an operand is needed"), &def.signature.inputs);
            self.add(x, dx, &site).at(|| format!("what its rule gave for `{}`", ports[index.min(ports.len() - 1)].name))
        })
    }

    fn add(&mut self, value: ValueId, gradient: ValueId, site: &Site) -> Result<()> {
        let (ty, given) = (self.graph.ty(value), self.graph.ty(gradient));
        ensure!(ty.may_equal(given), "expected {ty}, got {given}");
        let earlier = self.sums.get(&value).copied();
        let sum = Builder::edit(self.graph, self.ops, site.clone(), |b| {
            let gradient = b.expr(gradient).shaped_like(b.expr(value));
            one(earlier.map_or(gradient, |earlier| b.expr(earlier) + gradient))
        })?;
        self.sums.insert(value, sum[0]);
        Ok(())
    }
}
