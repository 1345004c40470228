//! Further compilations of a model, for the rare runs that its usual one cannot take.

use std::path::Path;
use std::sync::Arc;

use porcini_formats::{Imported, ModelFile, Variant};
use porcini_runtime::Cache;
use porcini_tensor::{FileBytes, Result};

use crate::compile::{Compiled, Compiler};
use crate::{Options, Weights, shapes};

/// Each has packed weights of its own, so few are kept.
const MAX_KEPT: usize = 4;

/// The variants that were used last. Each is imported afresh, since an importer builds on the constants that it sees.
pub(crate) struct Variants {
    file: ModelFile,
    weights: Option<Arc<Weights>>,
    recent_last: Cache<Vec<(Variant, Result<Arc<Compiled>>)>>,
}

impl Variants {
    pub(crate) fn new(bytes: FileBytes, path: Option<&Path>, options: &Options) -> Result<Self> {
        let file = ModelFile::with_key(bytes, path, options.key.as_ref())?;
        Ok(Self { file, weights: options.weights.clone(), recent_last: Cache::default() })
    }

    pub(crate) fn import(&self, variant: &Variant, compiler: &Compiler) -> Result<Imported> {
        let mut model = self.file.import(compiler.ops(), variant)?;
        self.weights.iter().try_for_each(|weights| weights.put_into(&mut model.graph, compiler.ops()))?;
        Ok(model)
    }

    pub(crate) fn get(&self, variant: &Variant, compiler: &Compiler) -> Result<Arc<Compiled>> {
        self.recent_last.with(|kept| {
            let compiled = match kept.iter().position(|(own, _)| own == variant) {
                Some(index) => kept.remove(index).1,
                None => self.compile(variant, compiler).map(Arc::new),
            };
            if kept.len() == MAX_KEPT {
                drop(kept.remove(0));
            }
            kept.push((variant.clone(), compiled.clone()));
            compiled
        })
    }

    fn compile(&self, variant: &Variant, compiler: &Compiler) -> Result<Compiled> {
        let mut model = self.import(variant, compiler)?;
        shapes::fix(&mut model, compiler)?;
        compiler.compile(model.graph)
    }
}
