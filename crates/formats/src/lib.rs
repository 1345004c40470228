//! The files that Porcini reads: models, which become graphs of the one operator set, and tensors.
//!
//! A format's versions and quirks end here. This crate knows nothing of passes or kernels.

pub mod bits;
#[cfg(feature = "foreign")]
pub mod ckpt;
#[cfg(feature = "foreign")]
mod data_files;
#[cfg(feature = "foreign")]
mod detect;
#[cfg(feature = "foreign")]
mod encrypted;
#[cfg(feature = "foreign")]
mod flat;
#[cfg(feature = "foreign")]
mod idioms;
mod key;
#[cfg(feature = "foreign")]
pub mod lite;
#[cfg(feature = "foreign")]
pub mod mindir;
#[cfg_attr(not(feature = "foreign"), path = "no_model_file.rs")]
mod model_file;
pub mod native;
#[cfg(feature = "foreign")]
pub mod npy;
#[cfg(feature = "foreign")]
pub mod onnx;
mod replace;
pub mod safetensors;
pub mod sealed;
#[cfg(feature = "foreign")]
mod storage;
#[cfg(feature = "foreign")]
pub mod tflite;
#[cfg(feature = "foreign")]
mod unique;

use std::collections::{BTreeMap, BTreeSet};

use porcini_ir::{Graph, Name, Type};

#[cfg(feature = "foreign")]
pub use crate::data_files::data_files;
pub use crate::key::Key;
pub use crate::model_file::ModelFile;
pub use crate::replace::write_file;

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
