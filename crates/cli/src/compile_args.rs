//! The arguments of every command that compiles a model into a file.

use std::path::PathBuf;
use std::sync::Arc;

use porcini::Options;

use crate::config::Config;
use crate::failure::Result;
use crate::model_args::MachineArgs;
use crate::pipeline_args::PipelineArgs;
use crate::plugins::PythonLoader;
use crate::progress;
use crate::shapes::Shapes;
use crate::weights::WeightArgs;

#[derive(clap::Args, Default)]
pub struct CompileArgs {
    #[command(flatten)]
    pipeline: PipelineArgs,

    /// Fix an input's shape, as in image=1,3,224,224
    #[arg(long = "shape", value_name = "NAME=SIZES")]
    shapes: Vec<Shapes>,

    /// Write the graph's text here, before and after each pass that changes it
    #[arg(long, value_name = "DIR")]
    dump_ir: Option<PathBuf>,

    #[command(flatten)]
    machine: MachineArgs,

    #[command(flatten)]
    weights: WeightArgs,
}

impl CompileArgs {
    pub fn new(pipeline: PipelineArgs, shapes: Vec<Shapes>) -> Self {
        Self { pipeline, shapes, ..Self::default() }
    }

    /// The flags, and from the config file whatever they leave open. `take_more` takes the command's own settings from
    /// that file, and any that are left then are refused before a plug-in runs.
    pub fn options(
        mut self,
        python: Option<PythonLoader>,
        take_more: impl FnOnce(&mut Config) -> Result<()>,
    ) -> Result<Options> {
        let mut config = self.pipeline.read_config()?;
        self.machine.fill_from(&mut config)?;
        let mut shapes: Vec<_> = self.shapes.into_iter().flat_map(|shapes| shapes.0).collect();
        let configured = config.list("compile", "shape", &[';'], str::parse::<Shapes>)?;
        let mut configured: Vec<_> = configured.into_iter().flat_map(|shapes| shapes.0).collect();
        configured.retain(|(name, _)| shapes.iter().all(|(given, _)| given != name));
        shapes.extend(configured);
        let observer = progress::observer(self.dump_ir.or(config.path("compile", "dump_ir")?));
        take_more(&mut config)?;
        config.finish()?;

        let options = self.weights.add_to(Options { shapes, observer: Some(observer), ..self.machine.options() })?;
        Ok(Options { registry: Some(Arc::new(self.pipeline.registry(python)?)), ..options })
    }
}
