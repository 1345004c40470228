//! Cuts a graph into stages. Within one, every size follows from symbols that are bound before it starts.

use porcini_ir::{Graph, Node, NodeId, Symbol, Type};
use porcini_kernels::Exactness;
use porcini_ops::OpRegistry;
use porcini_tensor::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::deciding::deciding_nodes;
use crate::user::returns_results;

/// The nodes of a graph by stage, and its symbols.
pub(crate) struct Stages {
    pub(crate) stages: Vec<StageNodes>,
    /// The position of each symbol among a frame's numbers.
    pub(crate) symbols: FxHashMap<Symbol, usize>,
    /// The nodes whose results decide a size or a branch.
    deciding: FxHashSet<NodeId>,
}

/// Nodes that can be planned together, and the node after them that cannot.
#[derive(Default)]
pub(crate) struct StageNodes {
    pub(crate) planned: Vec<NodeId>,
    pub(crate) dynamic: Option<NodeId>,
}

impl Stages {
    pub(crate) fn of(graph: &Graph, ops: &OpRegistry) -> Result<Self> {
        let mut this = Self { stages: Vec::new(), symbols: FxHashMap::default(), deciding: FxHashSet::default() };
        for &input in graph.inputs() {
            let ty = graph.ty(input);
            let is_plain = ty.dims.iter().flatten().all(|dim| dim.size().is_some() || dim.as_symbol().is_some());
            ensure!(is_plain, Unsupported: "each size of an input must be a number or a symbol, but one is {ty}");
            this.learn(ty);
        }
        let (mut stage, mut learning) = (StageNodes::default(), Vec::new());
        for (id, node) in graph.nodes() {
            let learns = node.outputs.iter().fold(false, |learns, &output| this.learn(graph.ty(output)) | learns);
            learning.extend(learns.then_some(id));
            if learns || !can_be_planned(graph, node) || returns_results(graph, ops, node).at(|| node)? {
                this.stages.push(StageNodes { dynamic: Some(id), ..std::mem::take(&mut stage) });
            } else {
                stage.planned.push(id);
            }
        }
        this.stages.push(stage);
        Ok(Self { deciding: deciding_nodes(graph, ops, &learning), ..this })
    }

    /// What a node's kernel may do for speed, given what the model's may.
    pub(crate) fn exactness(&self, id: NodeId, allowed: Exactness) -> Exactness {
        if allowed == Exactness::Narrow && self.deciding.contains(&id) { Exactness::Transformed } else { allowed }
    }

    /// Numbers the symbols that this type is the first to have, and says whether there were any.
    fn learn(&mut self, ty: &Type) -> bool {
        let before = self.symbols.len();
        for symbol in ty.dims.iter().flatten().filter_map(|dim| dim.as_symbol()) {
            let next = self.symbols.len();
            self.symbols.entry(symbol.clone()).or_insert(next);
        }
        self.symbols.len() > before
    }
}

fn can_be_planned(graph: &Graph, node: &Node) -> bool {
    let mut types = node.operands().chain(node.outputs.iter().copied()).map(|value| graph.ty(value));
    types.all(|ty| ty.rank().is_some() && ty.dtype.is_plain())
        && node.outputs.len() == 1
        && node.regions.is_empty()
        && !node.stateful
}
