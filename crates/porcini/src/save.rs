//! Saving a compiled model: in Porcini's own file, which loads with no passes to run and no weights to pack, or as ONNX.

use std::path::Path;
use std::sync::{Arc, Mutex};

use porcini_formats::{Imported, Variant, native, sealed};
use porcini_ir::Graph;
use porcini_runtime::Store;
use porcini_tensor::{Context, FileBytes, PackedWeights, Result, Tensor, ensure};

use crate::compile::Compiler;
use crate::foreign::write_onnx;
use crate::naming::{name_layer_constants, name_parameters_apart};
use crate::variants::Variants;
use crate::weights::has_extension;
use crate::{Model, Options, TensorInfo, Weights, shapes};

impl Model {
    /// Writes a file, whole or not at all. It may replace the file that this model was loaded from.
    ///
    /// If the name ends in `.ckpt` or `.safetensors`, it gets the [parameters](Self::parameters) alone.
    /// If the name ends in `.onnx`, that is the optimised graph in standard ONNX. Any other name gets a `.porcini`
    /// file, which runs on any CPU at either precision, and loads fastest with this model's instruction set and
    /// precision. [Overridable](Self::overridable) weights become constants.
    ///
    /// A [protected](Self::is_protected) model is protected again in the same way, and so cannot be saved as ONNX.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if has_extension(path, "ckpt") || has_extension(path, "safetensors") {
            self.check_unprotected("a file of weights")?;
            self.compiler.consent()?;
            let tensors = self.parameters().map(|(name, tensor)| (name.clone(), tensor.clone())).collect();
            return Weights { tensors, partial: false }.write(path);
        }
        if is_onnx(path) {
            self.check_unprotected("an ONNX file")?;
            return write_onnx(path, self.saved()?, self.compiler.ops());
        }
        if let Some(protection) = self.compiler.protection() {
            return self.protect(path, protection);
        }
        let (model, store) = (self.saved()?, Arc::new(Store::Saving(Mutex::default())));
        // Packed weights are mostly floats, which would undo what quantising has saved.
        if !crate::quantize::is_quantised(&model.graph) {
            self.compiler.executable_with(model.graph.clone(), Some(store.clone()))?;
        }
        native::write(path, &model, &store.weights(), &self.compiler.target())
    }

    /// The contents of a `.porcini` file that [`from_bytes`](Self::from_bytes) compiles afresh, in another process say.
    ///
    /// Unlike a [saved](Self::save) model, the copy has the same parameters and trains in the same way. A
    /// [protected](Self::is_protected) model is protected again.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if let Some(protection) = self.compiler.protection() {
            return Ok(self.sealed(protection)?.concat());
        }
        let advice = "protect it and load the result, or else load it with `in_the_clear=True`";
        ensure!(
            !self.compiler.had_foreign_key,
            "this model was loaded with a key, and a copy would need none; {advice}"
        );
        self.compiler.consent()?;
        let scheduled_passes = self.compiler.earlier_passes.clone();
        let (model, mut bytes) =
            (Imported { scheduled_passes, ..self.described(self.source_graph().clone())? }, Vec::new());
        native::encode(&mut bytes, &model, &PackedWeights::default(), "").map(|()| bytes)
    }

    pub(crate) fn saved(&self) -> Result<Imported> {
        self.compiler.consent()?;
        // What the passes made of weights stays a weight, so that the saved model can be fine-tuned.
        let (mut graph, source) = (self.graph().clone(), self.source_graph());
        name_layer_constants(&mut graph, self.compiler.ops(), |value| {
            source.value_numbered(value.number()).is_none_or(|same| !source.is_literal(same))
        });
        name_parameters_apart(&mut graph);
        let scheduled_passes = self.compiler.scheduled_passes();
        Ok(Imported { scheduled_passes, is_optimised: true, ..self.described(graph)? })
    }

    /// One of its graphs, with what it says of itself.
    fn described(&self, graph: Graph) -> Result<Imported> {
        check_unchanged(&graph)?;
        Ok(Imported {
            graph,
            declared_outputs: self.outputs().iter().map(|output| Some(output.ty())).collect(),
            metadata: self.metadata().clone(),
            ..Imported::default()
        })
    }

    /// [`load`](Self::load) and then [`save`](Self::save). From ONNX to ONNX it is quicker, since it packs no weights.
    pub fn convert(source: impl AsRef<Path>, target: impl AsRef<Path>, options: &Options) -> Result<()> {
        let (source, target) = (source.as_ref(), target.as_ref());
        let bytes = FileBytes::open(source).at(|| source.display())?;
        if !is_onnx(target) || native::has_signature(bytes.bytes()) || sealed::has_signature(bytes.bytes()) {
            return Self::from_file(bytes, Some(source), options).at(|| source.display())?.save(target);
        }
        let compiler = Compiler::new(options)?;
        let optimised = || {
            let mut model = Variants::new(bytes, Some(source), options)?.import(&Variant::default(), &compiler)?;
            shapes::fix(&mut model, &compiler)?;
            model.graph = compiler.optimise(&model.graph, &compiler.passes(), options.observer.as_ref())?;
            let outputs = TensorInfo::outputs_of(&model.graph, &model.declared_outputs);
            model.declared_outputs = outputs.iter().map(|output| Some(output.ty())).collect();
            check_unchanged(&model.graph).map(|()| model)
        };
        write_onnx(target, optimised().at(|| source.display())?, compiler.ops())
    }
}

pub(crate) fn is_onnx(path: &Path) -> bool {
    has_extension(path, "onnx")
}

fn check_unchanged(graph: &Graph) -> Result<()> {
    graph.values().filter_map(|value| graph.constant(value)).try_for_each(Tensor::check_unchanged)
}
