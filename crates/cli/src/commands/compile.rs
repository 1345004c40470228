//! `porcini compile`

use std::path::PathBuf;

use porcini::Model;

use crate::PythonLoader;
use crate::compile_args::CompileArgs;
use crate::failure::Result;

#[derive(clap::Args)]
pub struct Compile {
    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(value_name = "MODEL")]
    pub(super) path: PathBuf,

    /// Where to save it
    #[arg(short, long, value_name = "OUT.porcini|OUT.onnx")]
    output: PathBuf,

    #[command(flatten)]
    compiling: CompileArgs,
}

impl Compile {
    pub fn execute(self, python: Option<PythonLoader>) -> Result<()> {
        let options = self.compiling.options(python, |_| Ok(()))?;
        Ok(Model::convert(&self.path, &self.output, &options)?)
    }
}
