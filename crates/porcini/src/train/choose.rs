//! Which weights are trained.

use porcini_ir::{Graph, Source, ValueId};
use porcini_ops::OpRegistry;
use porcini_tensor::{Result, ensure};

use super::TrainOptions;
use super::options::matches;
use crate::naming::name_layer_constants;
use crate::roles::{Role, readers, role};

/// How many names an error lists.
const MAX_LISTED: usize = 8;

fn parameters(graph: &Graph) -> impl Iterator<Item = ValueId> {
    graph.values().filter(|&value| graph.source(value) == Source::Parameter && graph.ty(value).dtype.is_float())
}

/// Some exporters write every weight as a nameless constant.
pub(super) fn find_nameless_weights(graph: &mut Graph, ops: &OpRegistry) {
    if !parameters(graph).any(|value| role(graph, ops, value).is_trained()) {
        name_layer_constants(graph, ops, |_| true);
    }
}

/// The weights that the options pick. Its whole name picks a parameter that would otherwise pass for a literal.
pub(super) fn chosen_weights(graph: &Graph, ops: &OpRegistry, options: &TrainOptions) -> Result<Vec<ValueId>> {
    let name = |value| graph.name(value).map_or("", |name| name);
    let is_named = |value| options.train.iter().flatten().any(|pattern| pattern == name(value));
    let is_weight = |&value: &ValueId| match role(graph, ops, value) {
        Role::Literal => is_named(value),
        role => role.is_trained(),
    };
    let weights: Vec<ValueId> = parameters(graph).filter(is_weight).collect();
    let picks = |pattern: &String, value| {
        matches(pattern, name(value))
            || readers(graph, ops, value).iter().any(|at| matches(pattern, &graph[at.node].provenance.name))
    };
    for pattern in options.train.iter().flatten().chain(&options.freeze) {
        let some: Vec<&str> = weights.iter().rev().take(MAX_LISTED).rev().map(|&value| name(value)).collect();
        ensure!(
            weights.iter().any(|&value| picks(pattern, value)),
            "{pattern:?} matches none of the {} weights, which end with {some:?}",
            weights.len()
        );
    }
    let is_chosen = |&value: &ValueId| {
        let any_picks = |patterns: &Vec<String>| patterns.iter().any(|pattern| picks(pattern, value));
        options.train.as_ref().is_none_or(any_picks) && !any_picks(&options.freeze)
    };
    Ok(weights.into_iter().filter(is_chosen).collect())
}
