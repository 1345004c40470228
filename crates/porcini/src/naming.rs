//! Names for weights. Training, gradients and checkpoints know a weight only by its name, so no two may share one.

use std::collections::HashSet;

use porcini_ir::{Graph, Name, Source, ValueId};
use porcini_ops::OpRegistry;

use crate::roles::{Role, readers, role};

/// The names that a graph's values have, and those that have been handed out since.
pub(crate) struct TakenNames(HashSet<Name>);

impl TakenNames {
    pub(crate) fn of(graph: &Graph) -> Self {
        Self(graph.values().filter_map(|value| graph.name(value).cloned()).collect())
    }

    /// Takes the first that is free of `fc.weight`, `fc_.weight`, `fc__.weight` and so on.
    pub(crate) fn claim(&mut self, wanted: &str) -> Name {
        let (stem, ending) = wanted.split_at(wanted.rfind('.').unwrap_or(wanted.len()));
        let mut names = (0..).map(|extra| Name::from(format!("{stem}{}{ending}", "_".repeat(extra))));
        names.find(|name| self.0.insert(name.clone())).expect("there are more names than values")
    }
}

/// Renames each parameter that has the name of an earlier one.
pub(crate) fn name_parameters_apart(graph: &mut Graph) {
    let (mut taken, mut seen) = (TakenNames::of(graph), HashSet::new());
    let parameters: Vec<_> = graph.values().filter(|&value| graph.source(value) == Source::Parameter).collect();
    for value in parameters {
        let name = graph.name(value).cloned().unwrap_or_default();
        if !seen.insert(name.clone()) {
            graph.set_name(value, taken.claim(&name));
        }
    }
}

/// Makes named parameters of those constants that `picks` and that are the weights or the biases of layers.
pub(crate) fn name_layer_constants(graph: &mut Graph, ops: &OpRegistry, picks: impl Fn(ValueId) -> bool) {
    let mut taken = TakenNames::of(graph);
    let picked: Vec<_> =
        graph.values().filter(|&value| graph.source(value) == Source::Constant && picks(value)).collect();
    for value in picked {
        let part = match role(graph, ops, value) {
            Role::Weight => "weight",
            Role::Bias => "bias",
            _ => continue,
        };
        let layer =
            readers(graph, ops, value).first().map(|at| graph[at.node].provenance.name.clone()).unwrap_or_default();
        let name = graph.name(value).cloned().unwrap_or_else(|| taken.claim(&format!("{layer}.{part}")));
        let tensor = graph.make_input(value);
        graph.set_name(value, name);
        graph.make_parameter(value, tensor);
    }
}
