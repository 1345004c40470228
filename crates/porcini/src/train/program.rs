//! The graphs that a trainer runs. Each is an ordinary model.

use porcini_ir::{Graph, Provenance, Type, ValueId};
use porcini_ops::builtin::{Expand, Merge, ReduceSum, ScatterND, Transpose};
use porcini_ops::{Builder, Expr, Exprs, Op, Site, differentiate, one};
use porcini_tensor::{DType, Result};

use super::TrainOptions;
use super::forward::{Forms, Forward};
use super::network::Network;
use super::private::GUARD;
use crate::{Metadata, Model};

/// What a graph does. All but the last begin as a [`Forward`] does, and each says what it takes and gives after that.
#[derive(Clone, PartialEq)]
pub(super) enum Job {
    /// Nothing more.
    Evaluate(Forms),
    /// Takes the slots and the rates. Gives the next weights and the next slots, but see [`Program::tables`].
    Step(Forms),
    /// Gives the gradients.
    Gradients(Forms),
    /// Takes sums of gradients, and gives them with this batch's share added.
    Accumulate(Forms),
    /// Takes the weights, the gradients, the slots and the rates. Gives the next weights and the next slots.
    Apply,
}

/// A job, compiled.
pub(super) struct Program {
    pub(super) model: Model,
    /// The weights for which it gives only what to add to some rows. Their numbers are its last outputs.
    pub(super) tables: Vec<usize>,
}

impl Job {
    pub(super) fn compile(&self, network: &Network, options: &TrainOptions) -> Result<Program> {
        let (ops, mut tables) = (network.compiler.ops(), Vec::new());
        let like_weights = |graph: &mut Graph| {
            Vec::from_iter(network.weights.iter().map(|weight| graph.add_input("", weight.kept_type())))
        };
        let graph = match self {
            Self::Evaluate(forms) => Forward::new(network, forms, false)?.graph,
            Self::Step(forms) => {
                let (Forward { mut graph, weights }, gradients) = backward(network, forms)?;
                tables = add_update(&mut graph, network, options, &weights, gradients)?;
                graph
            }
            Self::Gradients(forms) => {
                let (Forward { mut graph, .. }, gradients) = backward(network, forms)?;
                gradients.into_iter().for_each(|gradient| graph.add_output("", gradient));
                graph
            }
            Self::Accumulate(forms) => {
                let (Forward { mut graph, .. }, gradients) = backward(network, forms)?;
                for (sum, gradient) in like_weights(&mut graph).into_iter().zip(gradients) {
                    let (site, share) = (after(&graph, gradient), 1.0 / options.accumulate as f64);
                    let next = Builder::edit(&mut graph, ops, site, |b| one(b.expr(sum) + b.expr(gradient) * share))?;
                    graph.add_output("", next[0]);
                }
                graph
            }
            Self::Apply => {
                let mut graph = Graph::default();
                let (weights, gradients) = (like_weights(&mut graph), like_weights(&mut graph));
                add_update(&mut graph, network, options, &weights, gradients)?;
                graph
            }
        };
        Ok(Program { model: network.compiler.derived(graph, Metadata::default())?, tables })
    }
}

fn backward(network: &Network, forms: &Forms) -> Result<(Forward, Vec<ValueId>)> {
    let (Forward { mut graph, weights }, ops) = (Forward::new(network, forms, true)?, network.compiler.ops());
    let (loss, site) = (graph.outputs()[0].value, Site { before: None, provenance: Provenance::named("loss") });
    let mut cotangents = vec![None; graph.outputs().len()];
    cotangents[0] = Builder::edit(&mut graph, ops, site, |b| one(b.op(GUARD, &[b.expr(loss)])))?.pop();
    let gradients = differentiate(&mut graph, ops, &weights, &cotangents)?;
    porcini_tensor::ensure!(
        gradients.iter().any(Option::is_some),
        "the loss does not depend on any of the chosen weights"
    );
    let gradients = Builder::edit(&mut graph, ops, Site::default(), |b| {
        Ok(gradients
            .into_iter()
            .zip(&weights)
            .map(|(gradient, &weight)| b.expr(gradient).given().unwrap_or_else(|| b.expr(weight).zeros()))
            .collect())
    })?;
    Ok((Forward { graph, weights }, gradients))
}

/// Just after a gradient is complete, so that it is used while it is in the cache and is never kept.
fn after(graph: &Graph, gradient: ValueId) -> Site {
    let producer = graph.producer(gradient);
    Site {
        before: producer.and_then(|id| graph.next(id)),
        provenance: producer.map_or_else(|| Provenance::named("update"), |id| graph[id].provenance.clone()),
    }
}

/// Gives [`Program::tables`].
fn add_update(
    graph: &mut Graph,
    network: &Network,
    options: &TrainOptions,
    weights: &[ValueId],
    mut gradients: Vec<ValueId>,
) -> Result<Vec<usize>> {
    let (ops, optimizer) = (network.compiler.ops(), options.optimizer);
    if let Some(limit) = options.clip_norm {
        gradients = Builder::edit(graph, ops, Site { before: None, provenance: Provenance::named("clip") }, |b| {
            Ok(clipped(b, &gradients, limit))
        })?;
    }
    let mut slot = |weight: &super::network::Variable| graph.add_input("", weight.kept_type());
    let slots: Vec<Vec<ValueId>> =
        network.weights.iter().map(|weight| optimizer.slots().iter().map(|_| slot(weight)).collect()).collect();
    let rates = [(); 3].map(|()| graph.add_input("", Type::fixed(network.weights[0].kept_type().dtype, &[])));
    let (decay, mut next_slots) = (options.decay(), Vec::new());
    let (mut tables, mut rows) = (Vec::new(), Vec::new());
    for (index, ((&weight, gradient), slots)) in weights.iter().zip(gradients).zip(slots).enumerate() {
        // Plain descent changes only the rows of an embedding table that were read.
        let sparse = rows_among_zeros(graph, gradient).filter(|_| slots.is_empty() && decay == 0.0);
        let next = Builder::edit(graph, ops, after(graph, gradient), |b| {
            if let Some([numbers, values]) = sparse {
                tables.push(index);
                rows.push(numbers);
                return one(b.expr(values) * -b.expr(rates[0]).cast(DType::F32));
            }
            let slots: Exprs = slots.into_iter().map(|slot| b.expr(slot)).collect();
            Ok(optimizer.update(b.expr(weight), &slots, b.expr(gradient), rates.map(|rate| b.expr(rate)), decay).into())
        })?;
        graph.add_output("", next[0]);
        next_slots.extend_from_slice(&next[1..]);
    }
    next_slots.into_iter().chain(rows).for_each(|value| graph.add_output("", value));
    Ok(tables)
}

/// The numbers and the values of the rows whose sum this f32 table is, if it is made that way.
fn rows_among_zeros(graph: &Graph, mut value: ValueId) -> Option<[ValueId; 2]> {
    let producer = |value| graph.producer(value).map(|id| &graph[id]);
    while let Some(node) = producer(value).filter(|node| Transpose::of(node).is_some_and(|op| op.is_identity())) {
        value = node.input(0)?;
    }
    let scatter = producer(value).filter(|node| ScatterND::of(node).is_some_and(|op| op.merge == Merge::Add))?;
    let filling = producer(scatter.input(0)?).filter(|node| Expand::of(node).is_some())?.input(0)?;
    let ([numbers, values], table) = ([scatter.input(1)?, scatter.input(2)?], graph.ty(value));
    let are_rows = graph.ty(numbers).dims.as_ref()?.last()?.size() == Some(1) && !table.shape()?.contains(&0);
    (are_rows && table.dtype == DType::F32 && graph.constant(filling)?.item::<f64>().ok()? == 0.0)
        .then_some([numbers, values])
}

fn clipped<'b>(b: &'b Builder, gradients: &[ValueId], limit: f64) -> Exprs<'b> {
    let squares =
        gradients.iter().map(|&g| (b.expr(g) * b.expr(g)).apply(ReduceSum { keep_dims: false }).cast(DType::F32));
    let norm = squares.reduce(|sum, square| sum + square).unwrap_or(Expr::absent(b)).sqrt();
    let factor = (limit / (norm + 1e-6)).min(norm.like(1.0));
    gradients.iter().map(|&g| b.expr(g) * factor.cast(b.expr(g).dtype())).collect()
}
