//! The ONNX importer and exporter.

mod data_files;
mod export;
mod function;
mod node;
mod order;
mod proto;
mod scope;
mod tensor;
mod translate;
mod user;
mod value;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use porcini_ir::MAX_NESTING;
use porcini_ops::OpRegistry;
use porcini_tensor::{Context, FileBytes, Result, ensure, error};
use prost::Message;

pub(crate) use self::data_files::data_files;
pub use self::export::{write, write_within};
use self::function::Functions;
use self::proto::{GraphProto, ModelProto, NodeProto, OperatorSetId};
use self::scope::Scope;
use self::tensor::{TensorReader, declared_type};
use self::translate::{Translate, Translations};
pub use self::value::{read_value, value_name};
use crate::idioms::UnknownOperators;
use crate::storage::Storage;
use crate::{Imported, Metadata, Variant};

/// The versions of the `ai.onnx` operator set that Porcini reads.
pub const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

/// The operators that can be imported, in order: `Conv` for the default domain, or else `ai.onnx.ml::Scaler`.
pub fn operators() -> BTreeSet<&'static str> {
    Translations::new().names().collect()
}

/// The version of each domain that a model or a function imports.
type Opsets<'a> = BTreeMap<&'a str, i64>;

/// What all the graphs of one model are read with.
struct Importer<'a> {
    tensors: TensorReader<'a>,
    registry: &'a OpRegistry,
    translations: Translations,
    functions: Functions<'a>,
    /// How many times a subgraph has been read again, with other types.
    second_readings: Cell<usize>,
}

pub(crate) fn import(file: &Storage, registry: &OpRegistry, variant: &Variant) -> Result<Imported> {
    let model = decode(&file.bytes)?;
    let proto =
        model.graph.as_ref().ok_or_else(|| error!("this file holds no graph: it is cut short, or is no model"))?;
    ensure!(!model.opset_import.is_empty(), "this file names no operator set: it is cut short, or is no model");
    let opsets = with_opsets(Opsets::new(), &model.opset_import);
    let importer = Importer {
        tensors: TensorReader::new(file),
        registry,
        translations: Translations::new(),
        functions: Functions::new(&model.functions)?,
        second_readings: Cell::new(0),
    };
    importer.functions.check_expansion(proto)?;
    importer.check_operators(proto)?;

    let (mut scope, mut overridable) = (Scope::new(&importer, &opsets, proto), Vec::new());
    let weights: BTreeSet<&String> = proto.initializer_names().collect();
    for input in &proto.input {
        let (name, ty) = (&*input.name, declared_type(&input.r#type).at(|| format!("input {:?}", input.name)));
        // Before version 4, every initializer had to be listed as an input.
        if let (true, Ok(ty), 4..) = (weights.contains(&input.name), &ty, model.ir_version) {
            overridable.push((name.into(), ty.clone()));
        }
        if !weights.contains(&input.name) || variant.overridden.contains(name) {
            scope.add_input(name, if variant.unrelated_sizes { ty?.without_symbols() } else { ty? })?;
        }
    }
    let declared_outputs = proto.output.iter().map(|output| declared_type(&output.r#type).ok()).collect();
    let metadata = metadata(&model, proto);
    Ok(Imported { graph: scope.finish()?, declared_outputs, overridable, metadata, ..Imported::default() })
}

fn with_opsets<'a>(mut opsets: Opsets<'a>, imports: &'a [OperatorSetId]) -> Opsets<'a> {
    opsets.extend(imports.iter().map(|set| (domain_name(&set.domain), set.version)));
    opsets
}

fn metadata(model: &ModelProto, graph: &GraphProto) -> Metadata {
    Metadata {
        producer_name: model.producer_name.clone(),
        domain: model.domain.clone(),
        version: model.model_version,
        description: model.doc_string.clone(),
        graph_name: graph.name.clone(),
        graph_description: graph.doc_string.clone(),
        custom: model.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect(),
    }
}

/// Decodes the protobuf. Weights stay where they are in the file.
fn decode(file: &FileBytes) -> Result<ModelProto> {
    ModelProto::decode(file.bytes().clone()).map_err(|fault| match &file.bytes()[..] {
        _ if fault.to_string().contains("recursion limit") => error!(Limit: "graphs nest more than {MAX_NESTING} deep"),
        // Every writer starts with the IR version, which is field 1.
        bytes @ ([0x08] | [0x08, 1..=64, ..]) => {
            error!("this ONNX file is cut short or damaged: its {} bytes do not decode ({fault})", bytes.len())
        }
        _ => error!("this file is not a model in a format that Porcini reads (ONNX, MindIR, MindSpore Lite, TFLite)"),
    })
}

/// The default domain has two spellings.
fn domain_name(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// How an operator is named in messages and in the table of translations: `Conv`, or `com.example::Thing`.
fn qualified_name(node: &NodeProto) -> String {
    match domain_name(&node.domain) {
        "" | user::DOMAIN => node.op_type.clone(),
        domain => format!("{domain}::{}", node.op_type),
    }
}

impl Importer<'_> {
    fn translation(&self, node: &NodeProto) -> Option<Translate> {
        let call: Translate = |n| n.call_function();
        self.operator(&qualified_name(node)).or_else(|| self.functions.called_by(node).map(|_| call))
    }

    /// A user's reading comes before ours.
    fn operator(&self, name: &str) -> Option<Translate> {
        user::translation(self.registry, name).or_else(|| self.translations.get(name))
    }

    /// Lists every operator that has no translation, so that users do not meet them one at a time.
    fn check_operators(&self, graph: &GraphProto) -> Result<()> {
        let mut unknown = UnknownOperators::default();
        let (mut pending, mut called) = (vec![&graph.node], BTreeSet::new());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(node.subgraphs().map(|graph| &graph.node));
                let name = qualified_name(node);
                match (self.operator(&name), self.functions.called_by(node)) {
                    (None, None) => unknown.add(name, node.label()),
                    (None, Some(function)) if called.insert((name.clone(), &node.overload)) => {
                        pending.push(&function.node)
                    }
                    _ => {}
                }
            }
        }
        unknown.check()
    }
}
