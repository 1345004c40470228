//! Nodes, and the record of where each came from.

use std::fmt;

use smallvec::SmallVec;

use crate::{Attr, Attrs, Graph, Name};

/// Identifies a node within its graph. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(crate) u32);

/// Identifies a value within its graph. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub(crate) u32);

impl NodeId {
    /// The id as a number, for another language.
    pub fn number(self) -> u32 {
        self.0
    }
}

impl ValueId {
    /// The id as a number, for another language.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// One application of an operator.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The operator's name in the registry.
    pub op: Name,
    /// The operator's attributes, and any constant inputs that have become attributes.
    pub attrs: Attrs,
    /// The operands by position. `None` is an operand that was left out or has become an attribute.
    pub inputs: SmallVec<[Option<ValueId>; 4]>,
    /// The results, which [`Graph::insert`] fills in.
    pub outputs: SmallVec<[ValueId; 2]>,
    /// Nested graphs, such as branches. They see only what the operator passes to their inputs.
    pub regions: Vec<Graph>,
    /// Whether running it does more than compute its results. If so it is never folded, merged, moved or dropped.
    pub stateful: bool,
    /// Its name and origin.
    pub provenance: Provenance,
}

impl Node {
    /// The operand at `index`, if it is a value of the graph.
    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    /// The operands that are values of the graph.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.inputs.iter().copied().flatten()
    }
}

/// How errors name a node: `block3/conv (Conv)`.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.provenance.name {
            "" => f.write_str(&self.op),
            name => write!(f, "{} ({})", name.escape_debug(), self.op),
        }
    }
}

/// Where a node came from. A rewrite hands it on to the nodes that it builds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance {
    /// The name of the source file's node that this one stands for. Several nodes may share it.
    pub name: Name,
    /// The names of other source nodes whose work was merged into this one.
    pub merged: Vec<Name>,
    /// Attributes that say something about the node rather than about its operator.
    pub primal_attrs: Attrs,
}

impl Provenance {
    /// Only this many merged names are kept, so that collapsing a long chain takes linear time.
    pub const MAX_MERGED: usize = 32;

    /// The primal attribute that names the node whose gradient this one helps to compute.
    pub const FORWARD_NODE: &str = "forward_node";

    /// The primal attribute that has a node computed again for its gradient, so that its result need not be kept.
    /// Neighbours with the same value are computed again together, and `true` leaves the grouping to Porcini.
    pub const RECOMPUTE: &str = "recompute";

    /// The primal attribute of such a second computation, which is never merged with the first.
    pub const RECOMPUTED: &str = "recomputed";

    /// The name of the node whose gradient this one helps to compute.
    pub fn forward_node(&self) -> Option<&str> {
        if let Some(Attr::Text(name)) = self.primal_attrs.get(Self::FORWARD_NODE) { Some(name) } else { None }
    }

    /// The provenance of a source file's node.
    pub fn named(name: impl Into<Name>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Records that this node also does the work of `other`. Primal attributes that are set already stay.
    pub fn absorb(&mut self, other: &Self) {
        for name in std::iter::once(&other.name).chain(&other.merged) {
            let is_new = !name.is_empty() && *name != self.name && !self.merged.contains(name);
            if is_new && self.merged.len() < Self::MAX_MERGED {
                self.merged.push(name.clone());
            }
        }
        for (name, attr) in other.primal_attrs.iter() {
            // A forward node stays one, whatever backward work it also does.
            if self.primal_attrs.get(name).is_none() && ![Self::FORWARD_NODE, Self::RECOMPUTED].contains(&&**name) {
                self.primal_attrs.set(name.clone(), attr.clone());
            }
        }
    }
}
