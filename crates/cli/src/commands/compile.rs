//! `porcini compile`

use std::path::PathBuf;
use std::sync::Arc;

use porcini::{Model, Options};

use crate::config::Config;
use crate::failure::Result;
use crate::model_args::MachineArgs;
use crate::pipeline_args::PipelineArgs;
use crate::shapes::Shapes;
use crate::weights::WeightArgs;
use crate::{PythonLoader, progress};

#[derive(clap::Args)]
pub struct Compile {
    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(value_name = "MODEL")]
    pub(super) path: PathBuf,

    /// Where to save it
    #[arg(short, long, value_name = "OUT.porcini|OUT.onnx")]
    output: PathBuf,

    #[command(flatten)]
    pipeline: PipelineArgs,

    #[command(flatten)]
    settings: Settings,
}

/// What a compilation takes besides its pipeline.
#[derive(clap::Args, Default)]
pub struct Settings {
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

impl Compile {
    pub fn execute(mut self, python: Option<PythonLoader>) -> Result<()> {
        let mut config = self.pipeline.read_config()?;
        let options = self.settings.options(&mut config)?;
        config.finish()?;
        let options = Options { registry: Some(Arc::new(self.pipeline.registry(python)?)), ..options };
        Ok(Model::convert(&self.path, &self.output, &options)?)
    }
}

impl Settings {
    pub fn with_shapes(shapes: Vec<Shapes>) -> Self {
        Self { shapes, ..Self::default() }
    }

    /// The flags, and from the config file whatever they leave open.
    pub fn options(mut self, config: &mut Config) -> Result<Options> {
        self.machine.fill_from(config)?;
        let mut shapes: Vec<_> = self.shapes.into_iter().flat_map(|shapes| shapes.0).collect();
        let configured = config.list("compile", "shape", &[';'], str::parse::<Shapes>)?;
        let mut configured: Vec<_> = configured.into_iter().flat_map(|shapes| shapes.0).collect();
        configured.retain(|(name, _)| shapes.iter().all(|(given, _)| given != name));
        shapes.extend(configured);
        let observer = progress::observer(self.dump_ir.or(config.path("compile", "dump_ir")?));
        self.weights.add_to(Options { shapes, observer: Some(observer), ..self.machine.options() })
    }
}
