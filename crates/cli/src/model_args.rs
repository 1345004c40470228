//! The arguments of every command that loads a model.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use porcini::{Isa, Model, Options, Precision};

use crate::config::Config;
use crate::failure::Result;
use crate::plugins::PluginArgs;
use crate::weights::WeightArgs;
use crate::{PythonLoader, bars};

#[derive(clap::Args)]
pub struct ModelArgs {
    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,

    #[command(flatten)]
    pub options: OptionArgs,
}

#[derive(clap::Args)]
pub struct OptionArgs {
    #[command(flatten)]
    machine: MachineArgs,

    #[command(flatten)]
    plugins: PluginArgs,

    #[command(flatten)]
    weights: WeightArgs,
}

#[derive(clap::Args, Default)]
pub struct MachineArgs {
    /// How many threads to compute on [default: as many as this process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// The arithmetic to compute in: f32 or fast [default: f32]
    #[arg(long)]
    precision: Option<Precision>,

    /// The instruction set: portable, avx2 or avx512 [default: $PORCINI_ISA, or else the best that this CPU has]
    #[arg(long)]
    isa: Option<Isa>,
}

impl ModelArgs {
    pub fn load(&self, python: Option<PythonLoader>) -> Result<Model> {
        Ok(load(&self.path, &self.options.options(python)?)?)
    }
}

/// [`Model::load`], with a spinner.
pub fn load(path: &Path, options: &Options) -> porcini::Result<Model> {
    let _spinner = bars::spinner("Loading");
    Model::load(path, options)
}

impl OptionArgs {
    pub fn options(&self, python: Option<PythonLoader>) -> Result<Options> {
        let registry = Some(Arc::new(self.plugins.registry(python)?));
        self.weights.add_to(Options { registry, ..self.machine.options() })
    }
}

impl MachineArgs {
    /// Takes from a config file what the flags leave open.
    pub fn fill_from(&mut self, config: &mut Config) -> Result<()> {
        self.threads = self.threads.or(config.parsed("compile", "threads")?);
        self.precision = self.precision.or(config.parsed("compile", "precision")?);
        self.isa = self.isa.or(config.parsed("compile", "isa")?);
        Ok(())
    }

    pub fn options(&self) -> Options {
        let threads = self.threads.map(NonZeroUsize::get);
        Options { threads, precision: self.precision.unwrap_or_default(), isa: self.isa, ..Options::default() }
    }
}
