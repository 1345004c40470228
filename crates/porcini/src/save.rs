//! Saving a compiled model: in Porcini's own file, which loads with no passes to run and no weights to pack, or as ONNX.

use std::path::Path;
use std::sync::{Arc, Mutex};

use porcini_formats::{Imported, native, onnx};
use porcini_runtime::Store;
use porcini_tensor::{Result, Tensor};

use crate::Model;

impl Model {
    /// Writes a file, whole or not at all. It may replace the file that this model was loaded from.
    ///
    /// If the name ends in `.onnx`, that is the optimised graph in standard ONNX. Any other name gets a `.porcini`
    /// file, which runs on any CPU at either precision, and loads fastest with this model's instruction set and
    /// precision. [Overridable](Self::overridable) weights become constants.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let graph = self.graph();
        graph.values().filter_map(|value| graph.constant(value)).try_for_each(Tensor::check_unchanged)?;
        let model = Imported {
            graph: graph.clone(),
            declared_outputs: self.outputs().iter().map(|output| Some(output.ty())).collect(),
            metadata: self.metadata().clone(),
            scheduled_passes: self.compiler.scheduled_passes(),
            ..Imported::default()
        };
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            return onnx::write(path, model, self.compiler.ops());
        }
        let store = Arc::new(Store::Saving(Mutex::default()));
        self.compiler.executable_with(graph.clone(), Some(store.clone()))?;
        native::write(path, &model, &store.weights(), &self.compiler.target())
    }
}
