//! The model that is being trained, with its weights taken out of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use porcini_ir::{Attr, Graph, Name, Provenance, Source, Type, ValueId};
use porcini_ops::builtin::{BatchNormalization, Conv, Transpose};
use porcini_ops::{Builder, Op, Site, one};
use porcini_tensor::{DType, Result, Tensor, ensure, error};

use super::choose::{chosen_weights, find_nameless_weights};
use super::lora::{Adapter, adapt};
use super::loss::Objective;
use super::options::matches;
use super::{TrainOptions, head, private};
use crate::compile::Compiler;
use crate::naming::name_parameters_apart;
use crate::{Metadata, Model, TensorInfo};

pub(super) struct Network {
    /// The model's own, which has none of the private operators.
    plain_compiler: Compiler,
    pub(super) compiler: Compiler,
    /// The graph with any new head, whose weights are replaced to give the trained model.
    base: Graph,
    /// That with any low-rank updates.
    pub(super) graph: Graph,
    adapters: Vec<Adapter>,
    metadata: Metadata,
    pub(super) inputs: Vec<TensorInfo>,
    pub(super) objective: Objective,
    pub(super) weights: Vec<Variable>,
    /// BatchNorm's means and variances, if they are updated.
    pub(super) statistics: Vec<Variable>,
}

/// A parameter that changes, and the form that it is kept in meanwhile.
pub(super) struct Variable {
    pub(super) name: Name,
    pub(super) value: ValueId,
    /// Its type in the model.
    ty: Type,
    /// A convolution's weight is kept in the order of its gradient, which is also the quickest to pack.
    order: Option<Transpose>,
}

impl Variable {
    fn new(graph: &Graph, value: ValueId) -> Self {
        let ty = graph.ty(value).without_value();
        let is_filter = graph.uses(value).all(|at| at.index == 1 && Conv::of(&graph[at.node]).is_some());
        let order = ty
            .rank()
            .filter(|&rank| is_filter && rank > 2)
            .map(|rank| Transpose { perm: (2..rank).chain([1, 0]).collect() });
        Self { name: graph.name(value).cloned().unwrap_or_default(), value, ty, order }
    }

    /// Small updates would be lost to the rounding of a narrow float.
    fn kept_dtype(&self) -> DType {
        if self.ty.dtype == DType::F64 { DType::F64 } else { DType::F32 }
    }

    pub(super) fn kept_type(&self) -> Type {
        let dims = self.ty.dims.clone().unwrap_or_default();
        Type::new(self.kept_dtype(), self.order.as_ref().map_or(dims.clone(), |order| order.reorder(&dims)))
    }

    /// A tensor of this one's shape, in the form that it is kept in.
    pub(super) fn keep(&self, tensor: &Tensor) -> Result<Tensor> {
        let fits = tensor.dtype().is_float() && self.ty.shape().as_deref() == Some(tensor.shape());
        ensure!(fits, Input: "{:?} is {}, but is given {}", self.name, self.ty, Type::of(tensor));
        let wide = tensor.cast(self.kept_dtype())?;
        self.order.as_ref().map_or_else(|| wide.to_owned_memory(), |order| wide.permuted(&order.perm))
    }

    /// Undoes [`Variable::keep`], but for the element type.
    pub(super) fn show(&self, kept: &Tensor) -> Result<Tensor> {
        self.order.as_ref().map_or(Ok(kept.clone()), |order| kept.permuted(&order.inverse().perm))
    }

    /// Makes it the graph's next input, in the form that it is kept in.
    pub(super) fn lift(&self, graph: &mut Graph, compiler: &Compiler) -> Result<ValueId> {
        let kept = graph.add_input("", self.kept_type());
        let site =
            Site { before: graph.nodes().next().map(|(id, _)| id), provenance: Provenance::named(self.name.clone()) };
        let seen = Builder::edit(graph, compiler.ops(), site, |b| {
            let kept = b.expr(kept).cast(self.ty.dtype);
            one(self.order.as_ref().map_or(kept, |order| kept.apply(order.inverse())))
        })?;
        graph.replace_uses(self.value, seen[0]);
        graph.remove_unused_constant(self.value);
        Ok(kept)
    }
}

impl Network {
    pub(super) fn new(model: &Model, options: &TrainOptions) -> Result<Self> {
        let (mut base, ops, mut rng) = (model.begun()?, model.compiler.ops(), Rng::with_seed(options.seed));
        let is_output = |output: &porcini_ir::Output| {
            base.ty(output.value).dtype.is_float() && options.output.as_ref().is_none_or(|name| *name == output.name)
        };
        let output = base.outputs().iter().position(is_output);
        let output = output.ok_or_else(|| {
            error!("the model has no float output {}", options.output.as_deref().unwrap_or("to train on"))
        })?;
        find_nameless_weights(&mut base, ops);
        let head =
            options.head.map_or(Ok(Vec::new()), |width| head::new_head(&mut base, ops, output, width, &mut rng))?;
        name_parameters_apart(&mut base);
        let mut chosen = chosen_weights(&base, ops, options)?;
        chosen.retain(|weight| !head.contains(weight));

        let (mut graph, mut adapters) = (base.clone(), Vec::new());
        if let Some(lora) = options.lora {
            (graph, adapters) = adapt(graph, ops, &chosen, lora, &mut rng)?;
            ensure!(!adapters.is_empty(), "LoRA updates dense layers, and none is among the chosen weights");
            let is_factor = |name: &Name| adapters.iter().any(|adapter| adapter.factors.contains(name));
            chosen = graph
                .values()
                .filter(|&value| graph.is_literal(value) && graph.name(value).is_some_and(is_factor))
                .collect();
        }
        mark_for_recomputing(&mut graph, &options.recompute)?;
        let weights: Vec<_> = chosen
            .into_iter()
            .chain(head)
            .filter(|&value| graph.is_used(value))
            .map(|value| Variable::new(&graph, value))
            .collect();
        ensure!(!weights.is_empty(), "there are no weights to train");

        let mut registry = crate::Registry::clone(model.registry());
        private::register(&mut registry)?;
        let ty = graph.ty(graph.outputs()[output].value).without_value();
        Ok(Self {
            plain_compiler: model.compiler.clone(),
            compiler: Compiler { registry: Arc::new(registry), ..model.compiler.clone() },
            objective: Objective { loss: options.loss.clone(), output, ty, class_axis: options.class_axis },
            statistics: if options.update_statistics { statistics(&graph) } else { Vec::new() },
            inputs: model.inputs().to_vec(),
            metadata: model.metadata().clone(),
            base,
            graph,
            adapters,
            weights,
        })
    }

    /// What some variables are in the model, in the form that they are kept in.
    pub(super) fn initial(&self, variables: &[Variable]) -> Result<Vec<Tensor>> {
        let kept = |variable: &Variable| {
            let tensor = self.graph.constant(variable.value).expect("a variable is a parameter");
            tensor.check_unchanged()?;
            variable.keep(tensor).inspect(|_| tensor.release_pages())
        };
        variables.iter().map(kept).collect()
    }

    /// The model with these values for its variables, and any low-rank updates merged.
    pub(super) fn trained(&self, values: impl Iterator<Item = (Name, Tensor)>) -> Result<Model> {
        let (mut graph, values): (_, HashMap<_, _>) = (self.base.clone(), values.collect());
        let set = |graph: &mut Graph, value, tensor: &Tensor| {
            tensor.cast(graph.ty(value).dtype).map(|tensor| graph.set_type(value, Type::constant(tensor)))
        };
        let is_factor = |name: &Name| self.adapters.iter().any(|adapter| adapter.factors.contains(name));
        for variable in self.weights.iter().chain(&self.statistics).filter(|variable| !is_factor(&variable.name)) {
            set(&mut graph, variable.value, &values[&variable.name])?;
        }
        for adapter in &self.adapters {
            let [down, up] = adapter.factors.each_ref().map(|name| &values[name]);
            let weight = graph.constant(adapter.weight).expect("a weight is a parameter").cast(down.dtype())?;
            set(&mut graph, adapter.weight, &adapter.merged(&self.compiler, [&weight, down, up])?)?;
        }
        self.plain_compiler.derived(graph, self.metadata.clone())
    }
}

/// BatchNorm's stored means and variances, each once, though a layer may be applied several times.
fn statistics(graph: &Graph) -> Vec<Variable> {
    let norms = graph.nodes().filter(|(_, node)| BatchNormalization::of(node).is_some());
    let operands = norms.flat_map(|(_, node)| [3, 4].map(|index| node.input(index))).flatten();
    let mut seen = HashSet::new();
    let stored = operands.filter(|&value| graph.source(value) == Source::Parameter && seen.insert(value));
    stored.map(|value| Variable::new(graph, value)).collect()
}

fn mark_for_recomputing(graph: &mut Graph, patterns: &[String]) -> Result<()> {
    for pattern in patterns {
        let marked: Vec<_> =
            graph.nodes().filter(|(_, node)| matches(pattern, &node.provenance.name)).map(|(id, _)| id).collect();
        ensure!(!marked.is_empty(), "{pattern:?} matches no node to recompute");
        marked
            .into_iter()
            .for_each(|id| graph.provenance_mut(id).primal_attrs.set(Provenance::RECOMPUTE, Attr::Bool(true)));
    }
    Ok(())
}
