//! The ONNX exporter.
//!
//! [`lower`] rewrites a graph until each node is one of ONNX's, by the [`table`]. [`emit`] names the values and builds
//! the messages, and [`file`] streams them to the disk.

mod emit;
mod file;
mod lower;
mod node;
mod survey;
mod table;
mod value;

use std::collections::BTreeMap;
use std::path::Path;

use porcini_ops::OpRegistry;
use porcini_tensor::{Context, Result};

use self::emit::Emitter;
use super::proto::{Entry, GraphProto, ModelProto, OperatorSetId};
use crate::Imported;

/// The oldest opset that is written. From this one on, axes and sizes are operands, so an operator has one form.
const LEAST_OPSET: i64 = 18;

const ML_DOMAIN: &str = "ai.onnx.ml";

/// The version of each domain that the nodes so far need.
#[derive(Default)]
struct Versions(BTreeMap<String, i64>);

impl Versions {
    fn require(&mut self, domain: &str, version: i64) {
        let own = self.0.entry(domain.to_owned()).or_insert(version);
        *own = version.max(*own);
    }

    /// The version of the file format that came out with these opsets.
    fn ir_version(&self) -> i64 {
        match self.0[""] {
            ..=22 if self.0.get(ML_DOMAIN) >= Some(&5) => 10,
            ..=18 if self.0.get(ML_DOMAIN) < Some(&4) => 8,
            ..=20 => 9,
            21 | 22 => 10,
            23 => 11,
            24 => 12,
            25..=27 => 13,
            _ => 14,
        }
    }
}

/// Writes a model as standard ONNX, whole or not at all. Weights that do not fit go to `<path>.data`.
pub fn write(path: &Path, model: Imported, registry: &OpRegistry) -> Result<()> {
    write_within(path, model, registry, file::MAX_MESSAGE_BYTES).at(|| path.display())
}

/// [`write()`], for a file that may take only so many bytes.
pub fn write_within(path: &Path, model: Imported, registry: &OpRegistry, max_bytes: usize) -> Result<()> {
    const NODE_METADATA_SINCE: i64 = 10;
    let Imported { mut graph, declared_outputs, metadata, .. } = model;
    let mut emitter = Emitter::new(lower::lower(&mut graph, registry)?);
    let body = emitter.main_graph(&graph, &declared_outputs)?;
    let Emitter { versions, weights, has_node_metadata, .. } = emitter;
    let or = |text: String, default: &str| if text.is_empty() { default.to_owned() } else { text };
    let body = GraphProto { name: or(metadata.graph_name, "main"), doc_string: metadata.graph_description, ..body };
    let header = ModelProto {
        ir_version: versions.ir_version().max(if has_node_metadata { NODE_METADATA_SINCE } else { 0 }),
        producer_name: or(metadata.producer_name, "porcini"),
        domain: metadata.domain,
        model_version: metadata.version,
        doc_string: metadata.description,
        opset_import: versions.0.into_iter().map(|(domain, version)| OperatorSetId { domain, version }).collect(),
        metadata_props: metadata.custom.into_iter().map(|(key, value)| Entry { key, value }).collect(),
        ..ModelProto::default()
    };
    file::write(path, &header, &body, &weights, max_bytes)
}
