//! Weights that replace a model's own.

use std::path::PathBuf;
use std::sync::Arc;

use porcini::{Options, Weights};

use crate::failure::Result;
use crate::key::KeyArgs;

#[derive(clap::Args, Default)]
pub struct WeightArgs {
    /// A .ckpt or safetensors file whose tensors replace the model's weights of the same names
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    /// Let the weights that are not in that file keep their values
    #[arg(long, requires = "weights")]
    partial_weights: bool,

    #[command(flatten)]
    key: KeyArgs,
}

impl WeightArgs {
    /// Adds the weights, and the key that opens both them and the model.
    pub fn add_to(&self, options: Options) -> Result<Options> {
        let key = self.key.key()?;
        let weights = self.weights.as_ref().map(|path| Weights::read(path, key.as_ref())).transpose()?;
        let weights = weights.map(|weights| Arc::new(Weights { partial: self.partial_weights, ..weights }));
        Ok(Options { key, in_the_clear: self.key.in_the_clear, weights, ..options })
    }
}
