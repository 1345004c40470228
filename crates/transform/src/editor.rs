//! The graph as a user's pass sees it. Edits may come in any order, and each is checked as it is made.

use std::ops::Deref;

use porcini_ir::{Attr, Attrs, Graph, Name, NodeId, Provenance, Source, Type, Use, ValueId};
use porcini_ops::{Builder, Expr, Exprs, OpRegistry, Site, infer_node};
use porcini_tensor::{Result, Tensor, ensure};
use rustc_hash::FxHashSet;

use crate::passes::cleanup::remove_dead_code;
use crate::{Match, Pass, Pattern};

/// A graph being edited, which can be read as a [`Graph`].
///
/// Ids stay valid until [`Editor::finish`], which puts the nodes in order and clears away those that nothing reads.
#[derive(Clone)]
pub struct Editor {
    graph: Graph,
    ops: OpRegistry,
    /// Where new nodes go, and what they are stamped with.
    pub site: Site,
    /// The nodes that were built and stand for nothing yet.
    unplaced: FxHashSet<NodeId>,
    /// The nodes that were replaced or removed.
    gone: FxHashSet<NodeId>,
    removed: Vec<NodeId>,
    changed: bool,
}

impl Deref for Editor {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

/// A pass that edits each graph, and each region, with `edit`.
pub fn editing(edit: impl Fn(&mut Editor) -> Result<()> + Send + Sync) -> impl Pass {
    move |graph: &mut Graph, ops: &OpRegistry| {
        let mut editor = Editor::new(std::mem::take(graph), ops);
        edit(&mut editor)?;
        let changed = editor.changed;
        *graph = editor.finish()?;
        Ok(changed)
    }
}

impl Editor {
    /// Starts editing a graph.
    pub fn new(graph: Graph, ops: &OpRegistry) -> Self {
        let (site, unplaced, gone, removed) = Default::default();
        Self { graph, ops: ops.clone(), site, unplaced, gone, removed, changed: false }
    }

    /// The operators that can be used.
    pub fn ops(&self) -> &OpRegistry {
        &self.ops
    }

    /// The nodes that have not been replaced or removed, with those that were built last.
    pub fn live_nodes(&self) -> Vec<NodeId> {
        self.nodes().map(|(id, _)| id).filter(|id| !self.gone.contains(id)).collect()
    }

    /// The nodes that read a value, and have not been replaced or removed.
    pub fn readers(&self, value: ValueId) -> Vec<NodeId> {
        let mut readers: Vec<_> = self.uses(value).map(|at| at.node).filter(|id| !self.gone.contains(id)).collect();
        readers.dedup();
        readers
    }

    /// Matches a pattern whose outermost operator is this node's.
    pub fn match_at(&mut self, pattern: &Pattern, node: NodeId) -> Option<Match> {
        (!self.gone.contains(&node)).then(|| pattern.match_at(&mut self.graph, &self.ops, node))?
    }

    /// Replaces the result of each match of a [`Pattern`] with what `build` gives, unless that is `None`.
    pub fn rewrite(
        &mut self,
        pattern: &str,
        mut build: impl for<'b> FnMut(&'b Builder<'b>, &Match) -> Option<Expr<'b>>,
    ) -> Result<()> {
        let pattern: Pattern = pattern.parse()?;
        pattern.check(&self.ops)?;
        for id in self.live_nodes() {
            let Some(found) = self.match_at(&pattern, id) else { continue };
            let built = self.build(|b| Ok(build(b, &found).into_iter().collect()))?;
            self[id].outputs.clone().into_iter().zip(built).try_for_each(|(old, new)| self.replace(old, new))?;
        }
        Ok(())
    }

    /// Adds nodes and literals, and gives the values of the expressions that `build` returns.
    pub fn build(&mut self, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>) -> Result<Vec<ValueId>> {
        let earlier = self.last_built();
        let values = Builder::edit(&mut self.graph, &self.ops, self.site.clone(), build);
        let added = std::iter::successors(self.last_built(), |&id| self.graph.previous(id));
        for id in added.take_while(|&id| Some(id) != earlier) {
            self.unplaced.insert(id);
            self.changed = true;
        }
        values
    }

    /// The node that new ones would follow.
    pub fn last_built(&self) -> Option<NodeId> {
        self.site.before.map_or(self.last(), |id| self.previous(id))
    }

    /// Adds a node by its operator's name, and gives its results. Attributes that are not set take their defaults.
    pub fn call(&mut self, op: &str, inputs: &[Option<ValueId>], attrs: Attrs) -> Result<Vec<ValueId>> {
        self.build(|b| Ok(b.call(op, attrs, &b.exprs(inputs), Vec::new()))).map_err(|error| error.at(op))
    }

    /// Makes whatever read `old` read `new`, but for the nodes that were just built to compute `new`. Those take the
    /// name and the primal attributes of the node that computed `old`.
    pub fn replace(&mut self, old: ValueId, new: ValueId) -> Result<()> {
        let (was, is) = (self.ty(old), self.ty(new));
        let place = self.producer(old).map_or_else(|| "a value".to_owned(), |id| self[id].to_string());
        ensure!(was.may_equal(is), "{place}: gives {was}, but is replaced by {is}");
        let (mut pending, mut kept) = (vec![new], Vec::new());
        let origin = self.producer(old).map_or_else(Provenance::default, |id| self[id].provenance.clone());
        while let Some(value) = pending.pop() {
            let Some(id) = self.producer(value).filter(|id| self.unplaced.remove(id)) else { continue };
            pending.extend(self[id].operands());
            kept.extend(self.uses(old).filter(|at| at.node == id));
            let provenance = self.graph.provenance_mut(id);
            if provenance.name.is_empty() {
                provenance.name = origin.name.clone();
            }
            provenance.absorb(&origin);
        }
        self.graph.replace_uses(old, new);
        kept.iter().for_each(|&Use { node, index }| self.graph.set_input(node, index, Some(old)));
        let is_unread =
            |id: &NodeId| self[*id].outputs.iter().all(|&y| !self.is_output(y) && self.readers(y).is_empty());
        let unread = self.producer(old).filter(|id| is_unread(id) && !self[*id].stateful);
        self.gone.extend(unread);
        self.changed |= old != new;
        Ok(())
    }

    /// Removes a node, even a stateful one. Nothing may read its results when the editing ends.
    pub fn remove(&mut self, node: NodeId) {
        self.gone.insert(node);
        self.removed.push(node);
        self.changed = true;
    }

    /// Changes or clears one operand of a node, which takes the place of any attribute that it had become.
    pub fn set_input(&mut self, node: NodeId, index: usize, value: Option<ValueId>) -> Result<()> {
        let ports = &self.ops.get(&self.graph[node].op)?.signature.inputs;
        let count = self.graph[node].inputs.len().max(ports.len());
        ensure!(index <= count, "{}: has no input {index}", self.graph[node]);
        if let Some(port) = ports.get(index).filter(|port| port.is_const_input) {
            self.graph.attrs_mut(node).remove(&port.name);
        }
        self.edit().set_input(node, index, value);
        Ok(())
    }

    /// Sets one of a node's attributes, or with `None` restores its default.
    pub fn set_attr(&mut self, node: NodeId, name: &str, attr: Option<Attr>) -> Result<()> {
        let earlier = self[node].attrs.clone();
        match attr {
            Some(attr) => self.edit().attrs_mut(node).set(name, attr),
            None => _ = self.edit().attrs_mut(node).remove(name),
        }
        infer_node(&mut self.graph, &self.ops, node).inspect_err(|_| *self.graph.attrs_mut(node) = earlier)
    }

    /// A node's name and primal attributes, for changing.
    pub fn provenance_mut(&mut self, node: NodeId) -> &mut Provenance {
        self.edit().provenance_mut(node)
    }

    /// Gives a constant or a weight other elements, for all that read it.
    pub fn set_constant(&mut self, value: ValueId, tensor: Tensor) -> Result<()> {
        ensure!(self.is_literal(value), "this value is not a constant");
        self.edit().set_type(value, Type::constant(tensor));
        Ok(())
    }

    /// Adds an input to the graph.
    pub fn add_input(&mut self, name: &str, ty: Type) -> Result<ValueId> {
        let is_taken = self.inputs().iter().any(|&input| self.name(input).is_some_and(|own| **own == *name));
        ensure!(!is_taken, "there is an input {name:?} already");
        Ok(self.edit().add_input(name, ty))
    }

    /// Makes these the graph's outputs.
    pub fn set_outputs(&mut self, outputs: impl IntoIterator<Item = (Name, ValueId)>) {
        self.edit().take_outputs();
        outputs.into_iter().for_each(|(name, value)| self.graph.add_output(name, value));
    }

    /// The graph as it is, for one who only added nodes.
    pub fn into_graph(self) -> Graph {
        self.graph
    }

    /// Ends the editing.
    pub fn finish(mut self) -> Result<Graph> {
        if !self.changed {
            let values: Vec<_> = self.values().filter(|&value| self.source(value) == Source::Constant).collect();
            values.into_iter().for_each(|value| _ = self.graph.remove_unused_constant(value));
            return Ok(self.graph);
        }
        self.graph.sort()?;
        self.removed.iter().for_each(|&id| self.graph.set_stateful(id, false));
        remove_dead_code(&mut self.graph, &self.ops)?;
        match self.removed.iter().find(|&&id| self.contains(id)) {
            Some(&id) => Err(porcini_tensor::error!("{} was removed, but its result is still read", self[id])),
            None => Ok(self.graph),
        }
    }

    fn edit(&mut self) -> &mut Graph {
        self.changed = true;
        &mut self.graph
    }
}
