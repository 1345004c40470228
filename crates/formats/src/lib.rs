//! The files that Porcini reads: models, which become graphs of the one operator set, and tensors.
//!
//! A format's versions and quirks end here. This crate knows nothing of passes or kernels.

pub mod bits;
pub mod ckpt;
mod detect;
mod encrypted;
pub mod flat;
pub mod idioms;
mod key;
pub mod lite;
pub mod mindir;
pub mod native;
pub mod npy;
pub mod onnx;
mod replace;
pub mod safetensors;
pub mod sealed;
pub mod tflite;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use porcini_ir::{Graph, Name, Type};
use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result};

pub use crate::key::Key;
pub use crate::replace::write_file;

/// A model's file, whatever its format, with any that it keeps weights in. It can be imported again and again.
pub struct ModelFile {
    bytes: FileBytes,
    external: onnx::ExternalData,
}

impl ModelFile {
    /// `path` is where the file is, and is needed only for weights kept beside it.
    pub fn new(bytes: FileBytes, path: Option<&Path>) -> Self {
        Self { bytes, external: onnx::ExternalData::new(path, None) }
    }

    /// The same for a file that may be encrypted. One that is not needs no key, and ignores it.
    pub fn with_key(bytes: FileBytes, path: Option<&Path>, key: Option<&Key>) -> Result<Self> {
        // Weights beside an encrypted model are encrypted too.
        let external = onnx::ExternalData::new(path, key.filter(|_| encrypted::has_signature(bytes.bytes())).cloned());
        Ok(Self { bytes: encrypted::opened(bytes, key)?, external })
    }

    /// Reads the model.
    pub fn import(&self, registry: &OpRegistry, variant: &Variant) -> Result<Imported> {
        self.bytes.check_unchanged()?;
        let imported = match detect::format(self.bytes.bytes())? {
            detect::Format::Lite => lite::import(self, registry),
            detect::Format::MindIr => mindir::import(self, registry),
            detect::Format::Onnx => onnx::import(self, registry, variant),
            detect::Format::Tflite => tflite::import(&self.bytes, registry, variant),
        };
        imported.map_err(|fault| detect::foreign(self.bytes.bytes()).unwrap_or(fault))
    }
}

/// How a graph's inputs depart from the usual reading of its file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variant {
    /// Those of [`Imported::overridable`] that are inputs.
    pub overridden: BTreeSet<Name>,
    /// Whether sizes of one name may differ.
    pub unrelated_sizes: bool,
}

/// A model as its file gives it.
#[derive(Default)]
pub struct Imported {
    /// The computation.
    pub graph: Graph,
    /// The type that the file declares for each output, where it does.
    pub declared_outputs: Vec<Option<Type>>,
    /// The weights that a run may give other values for.
    pub overridable: Vec<(Name, Type)>,
    /// What the file says about itself.
    pub metadata: Metadata,
    /// The scheduled passes that the graph has been through, which must not be applied to it twice.
    pub scheduled_passes: Vec<String>,
    /// Whether the built-in passes have seen the graph.
    pub is_optimised: bool,
}

/// What a model's file says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote it.
    pub producer_name: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// What the model is for.
    pub description: String,
    /// The name of its graph.
    pub graph_name: String,
    /// What its graph does.
    pub graph_description: String,
    /// Any other keys and values.
    pub custom: BTreeMap<String, String>,
}
