//! A model in another program's format.

use std::path::Path;

use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result};

use crate::{Imported, Key, Variant, detect, encrypted, lite, mindir, onnx, tflite};

/// A model's file, whatever its format, with any that it keeps weights in. It can be imported again and again.
pub struct ModelFile {
    pub(crate) bytes: FileBytes,
    pub(crate) external: onnx::ExternalData,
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
