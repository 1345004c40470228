//! `porcini run`

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use porcini::npy;

use crate::PythonLoader;
use crate::failure::{Failure, Result};
use crate::inputs::InputArgs;
use crate::model_args::ModelArgs;
use crate::preview;
use crate::text::described;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    inputs: InputArgs,

    /// Save the outputs here, under their names, instead of showing them
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,

    #[command(flatten)]
    model: ModelArgs,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        self.protect_model()?;
        let model = self.model.load(python)?;
        let inputs = self.inputs.read(&model)?;
        let mut outputs: Vec<_> = model.run(&inputs.borrowed())?.into_iter().collect();
        // A graph may list one output twice.
        let mut seen = HashSet::new();
        outputs.retain(|(name, _)| seen.insert(name.clone()));

        if let Some(path) = &self.output {
            npy::write_npz(path, outputs.iter().map(|(name, tensor)| (&**name, tensor)))?;
        }
        for (name, tensor) in &outputs {
            writeln!(out, "{}", described(name, tensor))?;
            if self.output.is_none() {
                preview::write(out, tensor)?;
            }
        }
        Ok(())
    }

    fn protect_model(&self) -> Result<()> {
        let output = self.output.as_ref().and_then(|path| path.canonicalize().ok());
        if output.is_some() && output == self.model.path.canonicalize().ok() {
            return Err(Failure::WrongCall("the output would replace the model".into()));
        }
        Ok(())
    }
}
