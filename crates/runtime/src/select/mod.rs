//! Chooses kernels. The walk goes backward from the outputs, and a node becomes a step only if a later step asks for
//! its result in memory. So whatever is fused into a step, or read through as a view, simply is never asked for.

mod attention;
mod axis;
mod chain;
mod conv;
mod dense;
mod elementwise;
mod epilogue;
mod gradient;
mod indexing;
mod integer;
mod join;
mod movement;
mod quantised;
mod reference;
mod resize;
mod scan;
mod separable;
mod weights;

use std::sync::Arc;

use porcini_ir::{Dim, Graph, Node, NodeId, Type, ValueId};
use porcini_kernels::{BlockDense, Dense, Exactness};
use porcini_ops::{OpRegistry, operand_type};
use porcini_tensor::{Context, DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::axis::reduced_axes;
use self::weights::Packed;
use crate::executable::Target;
use crate::kernel::{Call, Kernel, Operand};
use crate::sizes::{List, Size, SizeTable};
use crate::stage::Label;
use crate::stages::Stages;
use crate::view::View;

/// The steps of a graph, with operands that are still its values.
pub(crate) struct Selection {
    pub(crate) stages: Vec<SelectedStage>,
    pub(crate) outputs: Vec<Whole>,
}

pub(crate) struct SelectedStage {
    pub(crate) sizes: SizeTable,
    pub(crate) steps: Vec<Choice>,
    pub(crate) dynamic_operands: Vec<Option<Whole>>,
}

pub(crate) struct Choice {
    pub(crate) label: Label,
    pub(crate) kernel: Box<dyn Kernel>,
    pub(crate) operands: Vec<Operand<ValueId>>,
    pub(crate) result: Operand<ValueId>,
}

/// All the elements of a stored value, perhaps in another shape.
pub(crate) struct Whole {
    pub(crate) value: ValueId,
    pub(crate) reshape: Option<Vec<Dim>>,
}

/// Gives a kernel for a node, or `None` to leave it to the next rule. A rule declines before it reads any operand.
type Rule = fn(&mut Selector, NodeId) -> Option<Box<dyn Kernel>>;

const RULES: &[Rule] = &[
    integer::sizes,
    attention::transposed,
    movement::copy,
    quantised::bytewise::sum,
    quantised::bytewise::look_up,
    quantised::pool::select,
    quantised::requantise::select,
    quantised::bytewise::quantise,
    integer::lone_logic,
    elementwise::select,
    |selector, id| epilogue::Fusion::new(selector, id, chain::Chain::empty(selector, id))?.select(selector),
    dense::batched,
    quantised::product::sums,
    resize::select,
    resize::sample,
    scan::top_k,
    attention::select,
    conv::pool,
    gradient::max_pool,
    axis::softmax,
    axis::norm,
    axis::reduce,
    movement::concat,
    movement::pad,
    indexing::select,
    scan::select,
    integer::elementwise,
    integer::range,
];

/// Whether a composite has a kernel of its own.
pub(crate) fn has_kernel(graph: &Graph, ops: &OpRegistry, node: &Node) -> bool {
    chain::is_supported(graph, ops, node)
        || axis::has_kernel(graph, node)
        || attention::has_kernel(graph, node)
        || gradient::has_kernel(graph, node)
        || quantised::has_kernel(graph, node)
}

pub(crate) fn select(graph: &Graph, stages: &Stages, target: &Target) -> Result<Selection> {
    let mut selector = Selector::new(graph, stages, target);
    let outputs = graph.outputs().iter().map(|output| selector.whole(output.value)).collect();
    let mut selected = Vec::new();
    for nodes in stages.stages.iter().rev() {
        let inputs = nodes.dynamic.iter().flat_map(|&id| &graph[id].inputs);
        let dynamic_operands = inputs.map(|input| input.map(|value| selector.whole(value))).collect();
        let mut steps = Vec::new();
        for &id in nodes.planned.iter().rev() {
            if selector.wanted.contains(&graph[id].outputs[0]) {
                steps.push(selector.choose(id).at(|| &graph[id])?);
            }
        }
        steps.reverse();
        selected.push(SelectedStage { sizes: std::mem::take(&mut selector.sizes), steps, dynamic_operands });
    }
    selected.reverse();
    Ok(Selection { stages: selected, outputs })
}

/// What rules look at, and how they ask for operands.
struct Selector<'a> {
    graph: &'a Graph,
    ops: &'a OpRegistry,
    target: &'a Target,
    stages: &'a Stages,
    /// The order of the nodes that can be planned. The others are never fused or looked through.
    positions: FxHashMap<NodeId, usize>,
    views: FxHashMap<ValueId, View>,
    /// The values that some step reads from memory.
    wanted: FxHashSet<ValueId>,
    /// Packed weights, by value and by whether it is transposed, for layers that share them.
    packed: FxHashMap<(ValueId, bool, Exactness), Arc<Packed<Dense>>>,
    packed_blocks: FxHashMap<(ValueId, bool), Arc<BlockDense>>,
    sizes: SizeTable,
    /// The operands of the step being chosen, and the nodes that it stands for if there are several.
    operands: Vec<Operand<ValueId>>,
    fused: Vec<NodeId>,
}

/// An operand that is read at strides: the whole of its base, and where in that it lies.
#[derive(Clone, Copy)]
struct Strided {
    operand: usize,
    offset: Size,
    shape: List,
    strides: List,
}

impl Strided {
    /// The elements from the first on, for a view that only steps forward. An empty view's offset means nothing.
    fn floats<'a>(&self, call: &Call<'a>) -> &'a [f32] {
        call.get(self.operand).get(call.shapes.sizes[self.offset]..).unwrap_or_default()
    }
}

impl<'a> Selector<'a> {
    fn new(graph: &'a Graph, stages: &'a Stages, target: &'a Target) -> Self {
        let planned = || stages.stages.iter().flat_map(|stage| stage.planned.iter().copied());
        let (views, wanted, packed, packed_blocks, sizes, operands, fused) = Default::default();
        let positions = planned().zip(0..).collect();
        let mut this = Self {
            graph,
            ops: &target.ops,
            target,
            stages,
            positions,
            views,
            wanted,
            packed,
            packed_blocks,
            sizes,
            operands,
            fused,
        };
        for node in planned().map(|id| &graph[id]) {
            let view = node.input(0).and_then(|x| this.view(x).through(graph, this.ops, node));
            this.views.extend(view.map(|view| (node.outputs[0], view)));
        }
        this
    }

    fn choose(&mut self, id: NodeId) -> Result<Choice> {
        let rules = if self.ops.implementation(self.graph, &self.graph[id]).is_some() { &[] } else { RULES };
        let kernel = rules.iter().find_map(|rule| rule(self, id)).map_or_else(|| reference::select(self, id), Ok)?;
        let mut nodes = std::mem::take(&mut self.fused);
        if nodes.is_empty() {
            nodes.push(id);
        }
        nodes.sort_by_key(|node| self.positions[node]);
        let ops = nodes.iter().map(|&node| &*self.graph[node].op).collect::<Vec<_>>().join("+");
        let label = Label { name: self.graph[nodes[0]].provenance.name.clone(), ops };
        let result = self.operand(&View::whole(self.graph, self.graph[id].outputs[0]));
        Ok(Choice { label, kernel, operands: std::mem::take(&mut self.operands), result })
    }

    fn ty(&self, value: ValueId) -> &'a Type {
        self.graph.ty(value)
    }

    /// The sizes of a value. Every operand and result of a planned node has a known rank.
    fn dims(&self, value: ValueId) -> &'a [Dim] {
        self.ty(value).dims.as_deref().unwrap_or_default()
    }

    fn result(&self, id: NodeId) -> ValueId {
        self.graph[id].outputs[0]
    }

    /// The type of an operand, whether it is an input or has become an attribute.
    fn operand_type(&self, node: &Node, index: usize) -> Option<Type> {
        operand_type(self.graph, self.ops, node, index)
    }

    fn exactness(&self, id: NodeId) -> Exactness {
        self.stages.exactness(id, self.target.exactness)
    }

    /// The node that computes a value, if it may be fused.
    fn planned_producer(&self, value: ValueId) -> Option<NodeId> {
        self.graph.producer(value).filter(|id| self.positions.contains_key(id))
    }

    fn view(&self, value: ValueId) -> View {
        self.views.get(&value).cloned().unwrap_or_else(|| View::whole(self.graph, value))
    }

    /// Makes a value the step's next operand, in row-major order, and gives its index.
    fn read(&mut self, value: ValueId) -> usize {
        let view = Some(self.view(value)).filter(View::is_dense).unwrap_or_else(|| View::whole(self.graph, value));
        self.wanted.insert(view.base);
        let operand = self.operand(&view);
        self.operands.push(operand);
        self.operands.len() - 1
    }

    /// Makes a view the step's next operand.
    fn read_strided(&mut self, view: &View) -> Strided {
        self.wanted.insert(view.base);
        let base = self.operand(&View::whole(self.graph, view.base));
        self.operands.push(base);
        let (shape, strides) = (self.sizes.list(&view.dims), self.sizes.list(&view.strides()));
        Strided { operand: self.operands.len() - 1, offset: self.sizes.size(&view.offset), shape, strides }
    }

    /// Reads a value in place if `accepts` its view, and else has it copied first.
    fn read_view(&mut self, value: ValueId, accepts: impl Fn(&View) -> bool) -> Strided {
        self.read_strided(&Some(self.view(value)).filter(accepts).unwrap_or_else(|| View::whole(self.graph, value)))
    }

    fn operand(&mut self, view: &View) -> Operand<ValueId> {
        let (offset, shape) = (self.sizes.size(&view.offset), self.sizes.list(&view.dims));
        Operand { place: view.base, dtype: self.ty(view.base).dtype, offset, shape }
    }

    fn whole(&mut self, value: ValueId) -> Whole {
        let covers_base = |view: &&View| {
            view.is_dense()
                && view.offset.is(0)
                && self.ty(value).count().equals(&self.ty(view.base).count()) == Some(true)
        };
        let whole = match self.views.get(&value).filter(covers_base) {
            Some(view) => Whole { value: view.base, reshape: Some(view.dims.to_vec()) },
            None => Whole { value, reshape: None },
        };
        self.wanted.insert(whole.value);
        whole
    }
}

/// Whether all of a node's operands and results are `f32`.
fn is_f32(graph: &Graph, node: &Node) -> bool {
    node.operands().chain(node.outputs.iter().copied()).all(|value| graph.ty(value).dtype == DType::F32)
}

/// What nearly every rule needs.
mod prelude {
    pub(super) use porcini_ir::{Dim, Graph, Node, NodeId, ValueId};
    pub(super) use porcini_kernels::{self as kernels, Context};
    pub(super) use porcini_ops::{Op, axis_index, builtin};
    pub(super) use porcini_tensor::{DType, Result};

    pub(super) use super::{Selector, Strided, is_f32};
    pub(super) use crate::Cpu;
    pub(super) use crate::kernel::{Call, Kernel, Shapes, around};
    pub(super) use crate::sizes::{List, Size};

    pub(super) fn boxed(kernel: impl Kernel + 'static) -> Option<Box<dyn Kernel>> {
        Some(Box::new(kernel))
    }

    pub(super) fn floats(out: &mut [u8]) -> &mut [f32] {
        bytemuck::cast_slice_mut(out)
    }
}
