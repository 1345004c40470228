//! The graph and its edits. Each edit keeps the use lists true, and costs time only in proportion to what it touches.

use std::collections::BTreeSet;
use std::ops::Index;

use porcini_tensor::{Result, Tensor, bail};

use crate::{Attrs, Dim, Name, Node, NodeId, Provenance, Symbol, Type, ValueId};

/// A list of nodes in an order that they can run in, over values that are each defined once.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Option<Link>>,
    first: Option<NodeId>,
    last: Option<NodeId>,
    len: usize,
    values: Vec<Value>,
    inputs: Vec<ValueId>,
    outputs: Vec<Output>,
    fresh_symbols: u32,
}

#[derive(Clone, Debug)]
struct Link {
    node: Node,
    previous: Option<NodeId>,
    next: Option<NodeId>,
}

#[derive(Clone, Debug)]
struct Value {
    ty: Type,
    name: Option<Name>,
    source: Source,
    uses: BTreeSet<Use>,
    times_output: usize,
}

/// What defines a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Whoever runs the graph.
    Input,
    /// A literal, which its type holds.
    Constant,
    /// A weight that the source file named. Its type holds it.
    Parameter,
    /// A node.
    Node(NodeId),
    /// Nothing any more.
    Removed,
}

/// A place where a node reads a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    /// The reader.
    pub node: NodeId,
    /// The position among its inputs.
    pub index: usize,
}

/// One result of a graph. The name belongs to the result, so it stays when the value is replaced.
#[derive(Clone, Debug)]
pub struct Output {
    /// The name that callers know it by.
    pub name: Name,
    /// The value.
    pub value: ValueId,
}

impl Graph {
    /// The inputs, in order.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The number of nodes, not counting those in regions.
    pub fn node_count(&self) -> usize {
        self.len
    }

    /// The nodes, each after those that it reads from.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        std::iter::successors(self.first, |&id| self.next(id)).map(|id| (id, &self[id]))
    }

    /// The ids of the nodes as they are now, for a loop that edits the graph.
    pub fn node_ids(&self) -> Vec<NodeId> {
        self.nodes().map(|(id, _)| id).collect()
    }

    /// The last node.
    pub fn last(&self) -> Option<NodeId> {
        self.last
    }

    /// The node whose [`NodeId::number`] this is, if it is in the graph.
    pub fn node_numbered(&self, number: u32) -> Option<NodeId> {
        Some(NodeId(number)).filter(|&id| self.contains(id))
    }

    /// The value whose [`ValueId::number`] this is, if it is in the graph.
    pub fn value_numbered(&self, number: u32) -> Option<ValueId> {
        Some(ValueId(number)).filter(|&value| self.source(value) != Source::Removed)
    }

    /// The node after this one.
    pub fn next(&self, id: NodeId) -> Option<NodeId> {
        self.link(id).next
    }

    /// The node before this one.
    pub fn previous(&self, id: NodeId) -> Option<NodeId> {
        self.link(id).previous
    }

    /// Whether the node is still in the graph.
    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes.get(id.0 as usize).is_some_and(Option::is_some)
    }

    /// Every value that is still defined.
    pub fn values(&self) -> impl Iterator<Item = ValueId> + '_ {
        (0..self.values.len() as u32).map(ValueId).filter(|&value| self.source(value) != Source::Removed)
    }

    /// What is known about a value.
    pub fn ty(&self, value: ValueId) -> &Type {
        &self.value(value).ty
    }

    /// The elements of a value, if all are known.
    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        self.ty(value).as_constant()
    }

    /// The name that the source gave a value.
    pub fn name(&self, value: ValueId) -> Option<&Name> {
        self.value(value).name.as_ref()
    }

    /// What defines a value.
    pub fn source(&self, value: ValueId) -> Source {
        self.values.get(value.0 as usize).map_or(Source::Removed, |value| value.source)
    }

    /// Whether a value is a constant or a parameter.
    pub fn is_literal(&self, value: ValueId) -> bool {
        matches!(self.source(value), Source::Constant | Source::Parameter)
    }

    /// The node that defines a value, if a node does.
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Source::Node(id) = self.source(value) { Some(id) } else { None }
    }

    /// The places where nodes read a value.
    pub fn uses(&self, value: ValueId) -> impl ExactSizeIterator<Item = Use> + '_ {
        self.value(value).uses.iter().copied()
    }

    /// Whether a value is among the graph's outputs.
    pub fn is_output(&self, value: ValueId) -> bool {
        self.value(value).times_output > 0
    }

    /// Whether a node or the graph's caller reads a value.
    pub fn is_used(&self, value: ValueId) -> bool {
        self.is_output(value) || self.uses(value).len() > 0
    }

    /// The node that reads a value, if it does so once and nothing else does.
    pub fn sole_reader(&self, value: ValueId) -> Option<NodeId> {
        let mut uses = self.uses(value);
        (uses.len() == 1 && !self.is_output(value)).then(|| uses.next()).flatten().map(|only| only.node)
    }

    /// Adds an input.
    pub fn add_input(&mut self, name: impl Into<Name>, ty: Type) -> ValueId {
        let value = self.add_value(ty, Source::Input);
        self.set_name(value, name);
        self.inputs.push(value);
        value
    }

    /// Adds a literal.
    pub fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        self.add_value(Type::constant(tensor), Source::Constant)
    }

    /// Adds a named weight.
    pub fn add_parameter(&mut self, name: impl Into<Name>, tensor: Tensor) -> ValueId {
        let value = self.add_value(Type::constant(tensor), Source::Parameter);
        self.set_name(value, name);
        value
    }

    /// Turns a literal into the last input, and gives the elements that it had.
    pub fn make_input(&mut self, literal: ValueId) -> Tensor {
        let tensor = self.constant(literal).filter(|_| self.is_literal(literal)).expect("it is a literal").clone();
        let value = self.value_mut(literal);
        (value.source, value.ty) = (Source::Input, value.ty.without_value());
        self.inputs.push(literal);
        tensor
    }

    /// Turns an input into a weight of the same name.
    pub fn make_parameter(&mut self, input: ValueId, tensor: Tensor) {
        self.inputs.retain(|&other| other != input);
        let value = self.value_mut(input);
        (value.source, value.ty) = (Source::Parameter, Type::constant(tensor));
    }

    /// Adds an output.
    pub fn add_output(&mut self, name: impl Into<Name>, value: ValueId) {
        self.value_mut(value).times_output += 1;
        self.outputs.push(Output { name: name.into(), value });
    }

    /// Leaves the graph with no outputs, and gives those that it had.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        let outputs = std::mem::take(&mut self.outputs);
        outputs.iter().for_each(|output| self.value_mut(output.value).times_output = 0);
        outputs
    }

    /// Moves each node that is read before its turn to just in front of its first reader. A cycle is an error.
    pub fn sort(&mut self) -> Result<()> {
        let (mut order, mut is_done) = (Vec::with_capacity(self.len), vec![None; self.nodes.len()]);
        let mut pending: Vec<_> = self.node_ids().into_iter().rev().map(|id| (id, false)).collect();
        while let Some((id, is_ready)) = pending.pop() {
            match (is_done[id.0 as usize], is_ready) {
                (Some(true), _) => continue,
                (Some(false), false) => bail!("{} reads its own result", self[id]),
                (_, true) => order.push(id),
                (None, false) => {
                    pending.push((id, true));
                    pending.extend(self[id].inputs.iter().rev().filter_map(|&x| Some((self.producer(x?)?, false))));
                }
            }
            is_done[id.0 as usize] = Some(is_ready);
        }
        let last = order.into_iter().fold(None, |previous, id| {
            self.join(previous, Some(id));
            Some(id)
        });
        self.join(last, None);
        Ok(())
    }

    /// Adds a node with results of the given types, in front of `before` or else at the end.
    pub fn insert(&mut self, before: Option<NodeId>, mut node: Node, types: impl IntoIterator<Item = Type>) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        node.outputs = types.into_iter().map(|ty| self.add_value(ty, Source::Node(id))).collect();
        for (index, input) in node.inputs.iter().enumerate() {
            input.map(|value| self.value_mut(value).uses.insert(Use { node: id, index }));
        }
        let previous = before.map_or(self.last, |next| self.previous(next));
        self.nodes.push(Some(Link { node, previous, next: before }));
        self.join(previous, Some(id));
        self.join(Some(id), before);
        self.len += 1;
        id
    }

    /// Gives a node one more result, at a position among those that it has.
    pub fn insert_result(&mut self, id: NodeId, position: usize, ty: Type) -> ValueId {
        let value = self.add_value(ty, Source::Node(id));
        self.link_mut(id).node.outputs.insert(position, value);
        value
    }

    /// The [`NodeId::number`] of the next node to be inserted, which no earlier one reaches.
    pub fn next_node_number(&self) -> u32 {
        self.nodes.len() as u32
    }

    /// Takes a node out. Nothing may read its results afterwards.
    pub fn remove(&mut self, id: NodeId) -> Node {
        let Link { node, previous, next } = self.nodes[id.0 as usize].take().expect("the node is in the graph");
        self.join(previous, next);
        self.len -= 1;
        for (index, input) in node.inputs.iter().enumerate() {
            input.map(|value| self.value_mut(value).uses.remove(&Use { node: id, index }));
        }
        for &output in &node.outputs {
            self.forget(output);
        }
        node
    }

    /// Frees a constant or a parameter if nothing reads it, and says whether it did.
    pub fn remove_unused_constant(&mut self, value: ValueId) -> bool {
        let is_unused = self.is_literal(value) && !self.is_used(value);
        if is_unused {
            self.forget(value);
        }
        is_unused
    }

    /// Changes or clears one operand of a node.
    pub fn set_input(&mut self, node: NodeId, index: usize, value: Option<ValueId>) {
        let inputs = &mut self.link_mut(node).node.inputs;
        inputs.resize(inputs.len().max(index + 1), None);
        let old = std::mem::replace(&mut inputs[index], value);
        while inputs.last() == Some(&None) {
            inputs.pop();
        }
        old.map(|old| self.value_mut(old).uses.remove(&Use { node, index }));
        value.map(|new| self.value_mut(new).uses.insert(Use { node, index }));
    }

    /// Makes every reader of `old`, the graph's outputs included, read `new`.
    pub fn replace_uses(&mut self, old: ValueId, new: ValueId) {
        if old == new {
            return;
        }
        for Use { node, index } in std::mem::take(&mut self.value_mut(old).uses) {
            self.set_input(node, index, Some(new));
        }
        if self.is_output(old) {
            self.value_mut(new).times_output += std::mem::take(&mut self.value_mut(old).times_output);
            self.outputs.iter_mut().filter(|output| output.value == old).for_each(|output| output.value = new);
        }
        if self.name(new).is_none() {
            self.value_mut(new).name = self.name(old).cloned();
        }
    }

    /// Names a value.
    pub fn set_name(&mut self, value: ValueId, name: impl Into<Name>) {
        self.value_mut(value).name = Some(name.into());
    }

    /// Sets a value's type. Each unknown size becomes a fresh symbol, so that its readers can be seen to agree.
    pub fn set_type(&mut self, value: ValueId, mut ty: Type) {
        self.reserve_symbols(&ty);
        for dim in ty.dims.iter_mut().flatten().filter(|dim| **dim == Dim::Unknown) {
            *dim = self.fresh_symbol().into();
        }
        self.value_mut(value).ty = ty;
    }

    /// Keeps [`Graph::fresh_symbol`] from giving any symbol that this type mentions.
    pub fn reserve_symbols(&mut self, ty: &Type) {
        ty.for_each_symbol(&mut |symbol| {
            if let Symbol::Fresh(taken) = symbol {
                self.fresh_symbols = self.fresh_symbols.max(taken + 1);
            }
        });
    }

    /// A symbol that no type in this graph has mentioned.
    pub fn fresh_symbol(&mut self) -> Symbol {
        self.fresh_symbols += 1;
        Symbol::Fresh(self.fresh_symbols - 1)
    }

    /// Names each node that has no name after its operator and its position, as in `Relu_3`.
    pub fn name_nodes(&mut self) {
        for (position, id) in self.node_ids().into_iter().enumerate() {
            if self[id].provenance.name.is_empty() {
                self.provenance_mut(id).name = format!("{}_{position}", self[id].op).into();
            }
        }
    }

    /// Changes a node's operator.
    pub fn set_op(&mut self, id: NodeId, op: impl Into<Name>) {
        self.link_mut(id).node.op = op.into();
    }

    /// Sets [`Node::stateful`].
    pub fn set_stateful(&mut self, id: NodeId, stateful: bool) {
        self.link_mut(id).node.stateful = stateful;
    }

    /// A node's attributes, for changing.
    pub fn attrs_mut(&mut self, id: NodeId) -> &mut Attrs {
        &mut self.link_mut(id).node.attrs
    }

    /// A node's regions, for changing.
    pub fn regions_mut(&mut self, id: NodeId) -> &mut Vec<Graph> {
        &mut self.link_mut(id).node.regions
    }

    /// A node's provenance, for changing.
    pub fn provenance_mut(&mut self, id: NodeId) -> &mut Provenance {
        &mut self.link_mut(id).node.provenance
    }

    fn add_value(&mut self, ty: Type, source: Source) -> ValueId {
        let id = ValueId(self.values.len() as u32);
        self.values.push(Value {
            ty: Type::unranked(ty.dtype),
            name: None,
            source,
            uses: BTreeSet::new(),
            times_output: 0,
        });
        self.set_type(id, ty);
        id
    }

    fn forget(&mut self, value: ValueId) {
        let value = self.value_mut(value);
        (value.source, value.ty) = (Source::Removed, Type::unranked(value.ty.dtype));
    }

    fn join(&mut self, previous: Option<NodeId>, next: Option<NodeId>) {
        match previous {
            Some(id) => self.link_mut(id).next = next,
            None => self.first = next,
        }
        match next {
            Some(id) => self.link_mut(id).previous = previous,
            None => self.last = previous,
        }
    }

    fn link(&self, id: NodeId) -> &Link {
        self.nodes[id.0 as usize].as_ref().expect("the node is in the graph")
    }

    fn link_mut(&mut self, id: NodeId) -> &mut Link {
        self.nodes[id.0 as usize].as_mut().expect("the node is in the graph")
    }

    fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0 as usize]
    }

    fn value_mut(&mut self, id: ValueId) -> &mut Value {
        &mut self.values[id.0 as usize]
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.link(id).node
    }
}
