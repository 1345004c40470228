//! The importer of MindSpore Lite's `.ms` files.

mod flow;
mod names;
mod schema;
mod scope;
mod tensor;
mod training;
mod translate;

use std::collections::HashSet;

use porcini_ir::Graph;
use porcini_ops::OpRegistry;
use porcini_tensor::{Context, FileBytes, Result, ensure};

use self::flow::Flow;
use self::names::distinct;
use self::schema::Model;
use crate::flat::Flat;
use crate::idioms::UnknownOperators;
use crate::{Imported, Metadata};

/// How import rules name this format.
const FORMAT: &str = "lite";

/// Whether this is the name of an operator that can be imported.
pub fn reads(op: &str) -> bool {
    flow::OPERATORS.contains(&op) || translate::ours(op).is_some()
}

pub(crate) fn import(file: &FileBytes, registry: &OpRegistry) -> Result<Imported> {
    let flat = Flat::new(file);
    let mut model = Model::read(&flat)?;
    training::keep_forward_part(&mut model)?;
    let mut unknown = UnknownOperators::default();
    for node in model.subgraphs.iter().flat_map(|subgraph| &subgraph.nodes).map(|&index| &model.nodes[index]) {
        if !flow::OPERATORS.contains(&node.op) && translate::find(registry, node.op).is_none() {
            unknown.add(node.op, node.name);
        }
    }
    unknown.check()?;

    let (mut graph, main, mut taken) = (Graph::default(), &model.subgraphs[0], HashSet::new());
    let mut inputs = Vec::new();
    for (place, &index) in main.inputs.iter().enumerate() {
        let name = distinct(model.tensors[index].name, "input", place, &mut taken);
        let ty = model.tensors[index].ty().at(|| format!("input {name:?}"))?;
        inputs.push(graph.add_input(name, ty));
    }
    let results = Flow::new(&model, registry, &flat).call(&mut graph, 0, inputs, None)?;
    ensure!(
        results.len() == model.outputs.len(),
        "it declares {} outputs, but gives {}",
        model.outputs.len(),
        results.len()
    );
    taken.clear();
    for (place, (&index, value)) in model.outputs.iter().zip(results).enumerate() {
        graph.add_output(distinct(model.tensors[index].name, "output", place, &mut taken), value);
    }
    let metadata =
        Metadata { producer_name: model.version.into(), graph_name: model.name.into(), ..Metadata::default() };
    Ok(Imported { declared_outputs: vec![None; model.outputs.len()], graph, metadata, ..Imported::default() })
}
