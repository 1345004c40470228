//! The commands, one to a module.

mod bench;
mod check;
mod compile;
mod completions;
mod convert;
mod inspect;
mod ops;
mod passes;
mod protect;
mod quantize;
mod run;
mod train;

use std::io::Write;
use std::path::PathBuf;

pub use self::quantize::summary as quantisation_summary;
use crate::PythonLoader;
use crate::failure::Result;
use crate::hub::{self, Downloader};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a model on arrays from NumPy files, or on PNG and JPEG images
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
    /// Print a script that makes a shell complete commands and flags
    Completions(completions::Completions),
}

impl Command {
    /// Does the work, and writes the results to `out`.
    pub fn execute(mut self, out: &mut dyn Write, python: Option<PythonLoader>, download: Downloader) -> Result<()> {
        for path in self.published_files() {
            *path = hub::local_path(path, download)?;
        }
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
            Self::Completions(command) => command.execute(out),
        }
    }

    /// The arguments that may name a file on the hub.
    fn published_files(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Self::Run(command) => [&mut command.model.path].into_iter().chain(&mut command.classes.labels).collect(),
            Self::Compile(command) => vec![&mut command.path],
            Self::Convert(command) => vec![&mut command.model_file],
            Self::Train(command) => vec![&mut command.model.path],
            Self::Quantize(command) => vec![&mut command.path],
            Self::Protect(command) => vec![&mut command.path],
            Self::Inspect(command) => vec![&mut command.model.path],
            Self::Bench(command) => vec![&mut command.model.path],
            Self::Check(command) => command.paths.iter_mut().collect(),
            Self::Ops(_) | Self::Passes(_) | Self::Completions(_) => Vec::new(),
        }
    }
}
