//! The TFLite importer.

mod fixed_point;
mod flex;
mod hybrid;
mod names;
mod node;
mod schema;
mod scope;
mod translate;
mod weights;

use std::collections::{BTreeMap, BTreeSet};

use porcini_ir::Name;
use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result, ensure};

use self::schema::{Model, Signature};
use self::scope::Scope;
use crate::flat::Flat;
use crate::idioms::UnknownOperators;
use crate::unique::UniqueNames;
use crate::{Imported, Metadata, Variant};

/// The operators that can be imported, in order.
pub fn operators() -> BTreeSet<&'static str> {
    translate::names().collect()
}

/// What all the subgraphs of one model are read with.
struct Importer<'a> {
    flat: &'a Flat<'a>,
    model: &'a Model<'a>,
    registry: &'a OpRegistry,
}

/// Reads the first subgraph, which is the one that LiteRT's `invoke` runs.
pub(crate) fn import(file: &FileBytes, registry: &OpRegistry, variant: &Variant) -> Result<Imported> {
    let flat = Flat::new(file);
    let model = Model::read(&flat)?;
    let importer = Importer { flat: &flat, model: &model, registry };
    importer.check_operators()?;

    let (main, mut scope) = (model.subgraph(0)?, Scope::main(&importer, &variant.overridden)?);
    let signature = model.signatures.iter().find(|signature| signature.subgraph == 0);
    let public_names = |tensors: &[usize], side: fn(&Signature) -> &[(String, usize)]| {
        let mut aliases = BTreeMap::<usize, Vec<&str>>::new();
        signature.map_or(&[][..], side).iter().rev().for_each(|(name, at)| aliases.entry(*at).or_default().push(name));
        let mut taken = UniqueNames::default();
        let name = |&at: &usize| taken.claim(aliases.get_mut(&at).and_then(Vec::pop).unwrap_or(&main.tensors[at].name));
        Vec::from_iter(tensors.iter().map(name).map(Name::from))
    };
    ensure!(BTreeSet::from_iter(&main.inputs).len() == main.inputs.len(), "the model lists an input twice");
    for (position, name) in public_names(&main.inputs, |signature| &signature.inputs).into_iter().enumerate() {
        let ty = main.tensors[main.inputs[position]].declared_type(position)?;
        scope.add_input(main.inputs[position], name, if variant.unrelated_sizes { ty.without_symbols() } else { ty });
    }
    let outputs: Vec<Name> = public_names(&main.outputs, |signature| &signature.outputs);
    ensure!(!outputs.is_empty(), "this file is damaged: the model has no outputs");
    let (graph, overridable) = scope.finish_main(outputs)?;
    let metadata = Metadata {
        description: model.description.to_owned(),
        graph_name: signature.map_or(main.name, |signature| &signature.key).to_owned(),
        ..Metadata::default()
    };
    Ok(Imported { graph, overridable, metadata, ..Imported::default() })
}

impl Importer<'_> {
    /// Lists every operator that has no translation, in the subgraphs that a run can reach.
    fn check_operators(&self) -> Result<()> {
        let (mut unknown, mut pending, mut seen) = (UnknownOperators::default(), vec![0], BTreeSet::from([0]));
        while let Some(index) = pending.pop() {
            let subgraph = self.model.subgraph(index)?;
            for operator in &subgraph.operators {
                pending.extend(translate::callees(operator)?.into_iter().filter(|&callee| seen.insert(callee)));
                if translate::find(self.registry, operator).is_none() {
                    unknown.add(operator.code.name, subgraph.label(operator));
                }
            }
        }
        unknown.check()
    }
}
