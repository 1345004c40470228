//! The commands, one to a module.

mod bench;
mod check;
mod compile;
mod convert;
mod inspect;
mod ops;
mod passes;
mod protect;
mod quantize;
mod run;
mod train;

use std::io::Write;

pub use self::quantize::summary as quantisation_summary;
use crate::PythonLoader;
use crate::failure::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a model on arrays from NumPy files
    Run(run::Run),
    /// Save a model as a .porcini file, which loads at once, or as simplified ONNX
    Compile(compile::Compile),
    /// Compile a model, with the flags of MindSpore Lite's converter_lite
    Convert(Box<convert::Convert>),
    /// Fine-tune a model on NumPy arrays, or on a folder of images by class
    Train(Box<train::Train>),
    /// Store a model's weights, and perhaps its activations, as small integers
    #[command(alias = "quantise")]
    Quantize(Box<quantize::Quantize>),
    /// Save a model encrypted, obfuscated or both
    Protect(protect::Protect),
    /// Show what a model takes, gives and is made of
    Inspect(inspect::Inspect),
    /// Time a model
    Bench(bench::Bench),
    /// Check that models give the right answers
    Check(check::Check),
    /// List the operators, or describe one
    Ops(ops::Ops),
    /// List the compiler's passes, in the order in which they run
    Passes(passes::Passes),
}

impl Command {
    /// Does the work, and writes the results to `out`.
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(out, python),
            Self::Compile(command) => command.execute(python),
            Self::Convert(command) => command.execute(out, python),
            Self::Train(command) => command.execute(out, python),
            Self::Quantize(command) => command.execute(out, python),
            Self::Protect(command) => command.execute(python),
            Self::Inspect(command) => command.execute(out, python),
            Self::Bench(command) => command.execute(out, python),
            Self::Check(command) => command.execute(out, python),
            Self::Ops(command) => command.execute(out, python),
            Self::Passes(command) => command.execute(out, python),
        }
    }
}
