//! The importer of MindIR, MindSpore's format, in its 1.x and 2.x encodings.
//!
//! MindIR is a functional language. Importing it is evaluating it on symbolic tensors, until tuples, closures and
//! calls are gone and only operators and regions are left.

mod control;
mod data_files;
mod literal;
mod node;
mod program;
mod proto;
mod scope;
mod structure;
mod translate;
mod user;
mod value;

use std::collections::BTreeSet;

use porcini_ir::Graph;
use porcini_ops::OpRegistry;
use porcini_tensor::{Context, Result, bail, ensure, error};
use prost::Message;

use self::control::Tail;
pub(crate) use self::data_files::data_files;
use self::program::Program;
use self::proto::{AttributeProto, ModelProto, ValueInfoProto, kind};
use self::scope::Scope;
use self::value::Value;
use crate::storage::Storage;
use crate::{Imported, Metadata};

/// The primitives that can be imported, in order.
pub fn operators() -> BTreeSet<&'static str> {
    translate::all().map(|(name, _)| name).chain(structure::all().map(|(name, _)| name)).collect()
}

/// There is no magic number, but the first field is a version such as `1.1`.
pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    matches!(bytes, [0x0a, 3..=16, b'0'..=b'9', b'.', ..])
}

pub(crate) fn import(file: &Storage, registry: &OpRegistry) -> Result<Imported> {
    let bytes = file.bytes.bytes();
    let model = ModelProto::decode(bytes.clone()).map_err(|fault| {
        error!("this MindIR file is cut short or damaged: its {} bytes do not decode ({fault})", bytes.len())
    })?;
    let entry = model.graph.as_ref().ok_or_else(|| error!("this MindIR file is cut short: it holds no graph"))?;
    ensure!(model.little_endian != Some(false), Unsupported: "it was written on a big-endian machine");
    let program = Program::new(file, registry, &model, entry)?;

    let mut scope = Scope::new(&program);
    let arguments = entry.input.iter().map(|it| input(&mut scope.graph, it).at(|| format!("input {:?}", it.name)));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    for weight in &entry.parameter {
        let name = if weight.ref_key.is_empty() { users_name(&weight.name) } else { &weight.ref_key };
        let tensor = literal::tensor(file, weight).at(|| format!("weight {name:?}"))?;
        scope.weights.insert(&weight.name, scope.graph.add_parameter(name, tensor));
    }
    let result = scope.call_function(Program::ENTRY, arguments, &Tail::default())?;
    let results = result.leaves().into_iter().filter(|leaf| !matches!(leaf, Value::None | Value::Monad));
    for (index, result) in results.enumerate() {
        let value = scope.tensor(result).at(|| "the graph's outputs")?;
        scope.graph.add_output(format!("output_{index}"), value);
    }
    scope.graph.verify()?;

    let mut custom = model.user_info.clone();
    custom.insert("mindspore_version".into(), model.model_version.clone());
    let metadata = Metadata { producer_name: model.producer_name.clone(), custom, ..Metadata::default() };
    Ok(Imported { graph: scope.graph, metadata, ..Imported::default() })
}

/// An input or a weight is called `graph:name`.
fn users_name(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, own)| own)
}

fn input(graph: &mut Graph, proto: &ValueInfoProto) -> Result<Value> {
    let name = users_name(&proto.name);
    match (&proto.tensor[..], &proto.attr_info) {
        ([tensor], _) => Ok(Value::Computed(graph.add_input(name, literal::declared_type(tensor)?))),
        (_, Some(described)) => described_input(graph, name, described),
        _ => bail!("it has no type"),
    }
}

/// A tuple `x` becomes the inputs `x.0`, `x.1` and so on.
fn described_input(graph: &mut Graph, name: &str, proto: &AttributeProto) -> Result<Value> {
    match (proto.r#type, &literal::recorded_types(proto)[..]) {
        (kind::TUPLE | kind::LIST, _) => {
            let item = |(index, item)| described_input(graph, &format!("{name}.{index}"), item);
            Value::tuple(proto.values.iter().enumerate().map(item).collect::<Result<Vec<_>>>()?)
        }
        (kind::UMONAD | kind::IOMONAD, _) => Ok(Value::Monad),
        (kind::NONE, _) => Ok(Value::None),
        (_, [Some(ty)]) => Ok(Value::Computed(graph.add_input(name, ty.clone()))),
        _ => bail!(Unsupported: "only tensors, numbers and tuples of them can be inputs"),
    }
}
