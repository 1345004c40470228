//! Which files a model keeps its weights in, for whoever has to fetch or copy them.

use std::collections::BTreeSet;
use std::path::Path;

use porcini_tensor::{Context, FileBytes, Result};

use crate::detect::{self, Format};
use crate::{mindir, onnx};

/// The external data files that a model's file names, as it spells them. They are relative to its folder.
///
/// A file that is encrypted, damaged or no model names none.
pub fn data_files(path: impl AsRef<Path>) -> Result<BTreeSet<String>> {
    let file = FileBytes::open(path.as_ref()).at(|| path.as_ref().display())?;
    Ok(match detect::format(file.bytes()) {
        Ok(Format::Onnx) => onnx::data_files(&file),
        Ok(Format::MindIr) => mindir::data_files(&file),
        _ => BTreeSet::new(),
    })
}
