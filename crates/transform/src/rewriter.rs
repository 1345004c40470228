//! The driver for local rewrites. It owns the work list, the fuel, dead nodes and provenance, so that a rule only has
//! to look at the graph and then say what to build.

use std::ops::Deref;

use porcini_ir::{Graph, Node, NodeId, Provenance, Type, ValueId};
use porcini_ops::{Builder, Expr, Exprs, Op, OpRegistry, Operation, Site, one, operand_type};
use porcini_tensor::{Context, Result, ensure};

/// Looks at one node, and gives `None` if it has nothing to do there, or else the outcome of replacing something.
pub type Rule = fn(&mut Rewriter, NodeId) -> Option<Result<()>>;

/// A graph being rewritten. It can be read as a [`Graph`].
pub struct Rewriter<'a> {
    graph: &'a mut Graph,
    /// The operators that can be used.
    pub ops: &'a OpRegistry,
    /// The nodes that the last replacement built.
    built: Vec<NodeId>,
}

impl Deref for Rewriter<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl<'a> Rewriter<'a> {
    /// Starts rewriting a graph.
    pub fn new(graph: &'a mut Graph, ops: &'a OpRegistry) -> Self {
        Self { graph, ops, built: Vec::new() }
    }

    /// Offers each node, and each node that a rule builds, to the rules in turn. Says whether any applied.
    pub fn apply(self, rules: &[Rule]) -> Result<bool> {
        self.apply_with(|rw, id| rules.iter().find_map(|rule| rule(rw, id)))
    }

    /// [`Rewriter::apply`] for one rule, which may be a closure.
    pub fn apply_with(mut self, mut rule: impl FnMut(&mut Rewriter, NodeId) -> Option<Result<()>>) -> Result<bool> {
        let mut pending = self.node_ids();
        pending.reverse();
        // Each rule moves toward a simpler form. Should two ever undo each other, stopping early is still right.
        let fuel = 32 * pending.len() + 1000;
        let mut spent = 0;
        while let Some(id) = pending.pop().filter(|_| spent < fuel) {
            if self.contains(id)
                && let Some(outcome) = rule(&mut self, id)
            {
                outcome?;
                spent += 1;
                pending.extend(self.built.drain(..).rev());
            }
        }
        Ok(spent > 0)
    }

    /// The operator and the node that compute a value, if the operator is a `T`.
    pub fn made_by<T: Op>(&self, value: ValueId) -> Option<(T, &Node)> {
        let node = &self[self.producer(value)?];
        Some((T::of(node)?, node))
    }

    /// [`Rewriter::made_by`], for a value that has one reader and so will be gone with it.
    pub fn solely_made_by<T: Op>(&self, value: ValueId) -> Option<(T, &Node)> {
        self.sole_reader(value).and_then(|_| self.made_by(value))
    }

    /// A node and those after it, in order.
    pub fn nodes_from(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self.next(id))
    }

    /// The first result of a node.
    pub fn result(&self, id: NodeId) -> ValueId {
        self[id].outputs[0]
    }

    /// The type of an operand, whether it is an input or has become an attribute.
    pub fn operand(&self, node: &Node, index: usize) -> Option<Type> {
        operand_type(self, self.ops, node, index)
    }

    /// How many operands a node has a place for: one for each port, or more if the last is variadic.
    pub(crate) fn operand_count(&self, node: &Node) -> Option<usize> {
        Some(node.inputs.len().max(self.ops.get(&node.op).ok()?.signature.inputs.len()))
    }

    /// The elements of an operand that is a constant list of integers.
    pub fn ints(&self, node: &Node, index: usize) -> Option<Vec<i64>> {
        self.operand(node, index)?.as_constant()?.ints().ok()
    }

    /// The only element of a constant.
    pub fn scalar(&self, value: ValueId) -> Option<f64> {
        self.constant(value).filter(|tensor| tensor.len() == 1)?.item().ok()
    }

    /// The two operands of a `T`, in both orders.
    pub fn either_way<T: Op>(&self, id: NodeId) -> Option<[(ValueId, ValueId); 2]> {
        let (_, a, b) = (T::of(&self[id])?, self[id].input(0)?, self[id].input(1)?);
        Some([(a, b), (b, a)])
    }

    /// Replaces a node's only result with a value that is already there.
    pub fn forward(&mut self, id: NodeId, value: ValueId) -> Result<()> {
        self.replace(id, |b| b.expr(value))
    }

    /// Replaces a composite with its formula.
    pub fn expand(&mut self, id: NodeId) -> Result<()> {
        let node = self[id].clone();
        let operation = Operation::bind(self.ops, &node)?;
        self.replace_all(id, |b| operation.expand(b, &b.operands(&node)))
    }

    /// Replaces a node's only result with what `build` builds.
    pub fn replace(&mut self, id: NodeId, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Expr<'b>) -> Result<()> {
        self.replace_all(id, |b| one(build(b)))
    }

    /// Replaces a node's results with what `build` builds, and removes whatever only that node needed.
    pub fn replace_all(
        &mut self,
        id: NodeId,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>,
    ) -> Result<()> {
        let (previous, old) = (self.previous(id), self[id].outputs.clone());
        let site = Site { before: Some(id), provenance: self[id].provenance.clone() };
        let new = Builder::edit(self.graph, self.ops, site, build).at(|| &self[id])?;
        ensure!(new.len() == old.len(), "{}: has {} results, but is replaced by {}", self[id], old.len(), new.len());
        for (old, new) in old.into_iter().zip(new) {
            let (was, is) = (self.ty(old), self.ty(new));
            ensure!(was.may_equal(is), "{}: gives {was}, but is replaced by {is}", self[id]);
            self.graph.replace_uses(old, new);
        }
        let earlier = std::iter::successors(self.previous(id), |&node| self.previous(node));
        self.built = earlier.take_while(|&node| Some(node) != previous).collect();
        self.built.reverse();

        let mut removed = Provenance::default();
        let mut dead = vec![id];
        while let Some(node) = dead.pop().map(|id| self.graph.remove(id)) {
            removed.absorb(&node.provenance);
            for value in node.operands() {
                self.graph.remove_unused_constant(value);
                dead.extend(
                    self.producer(value).filter(|&producer| is_dead(self, producer) && !dead.contains(&producer)),
                );
            }
        }
        self.built.retain(|&node| self.graph.contains(node));
        self.built.iter().for_each(|&node| self.graph.provenance_mut(node).absorb(&removed));
        Ok(())
    }
}

/// Whether nothing would miss a node.
pub(crate) fn is_dead(graph: &Graph, id: NodeId) -> bool {
    !graph[id].stateful && graph[id].outputs.iter().all(|&output| !graph.is_used(output))
}
