//! A model in another program's format.

use std::path::Path;

use porcini_ops::OpRegistry;
use porcini_tensor::{FileBytes, Result};

use crate::storage::Storage;
use crate::{Imported, Key, Variant, detect, lite, mindir, onnx, tflite};

/// A model's file, whatever its format, with any that it keeps weights in. It can be imported again and again.
pub struct ModelFile(Storage);

impl ModelFile {
    /// `path` is where the file is, and is needed only for weights kept beside it. A file that is not encrypted ignores
    /// the key.
    pub fn with_key(bytes: FileBytes, path: Option<&Path>, key: Option<&Key>) -> Result<Self> {
        Storage::with_key(bytes, path, key).map(Self)
    }

    /// Reads the model.
    pub fn import(&self, registry: &OpRegistry, variant: &Variant) -> Result<Imported> {
        let file = &self.0.bytes;
        file.check_unchanged()?;
        let imported = match detect::format(file.bytes())? {
            detect::Format::Lite => lite::import(file, registry),
            detect::Format::MindIr => mindir::import(&self.0, registry),
            detect::Format::Onnx => onnx::import(&self.0, registry, variant),
            detect::Format::Tflite => tflite::import(file, registry, variant),
        };
        imported.map_err(|fault| detect::foreign(file.bytes()).unwrap_or(fault))
    }
}
