//! `porcini quantize`

mod lite;
mod summary;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use porcini::quantize::{Calibration, Mode, Quantisation};
use porcini::{Model, Options};

pub use self::summary::summary;
use crate::compile_args::CompileArgs;
use crate::data::{CalibrationData, Origin};
use crate::failure::{Failure, Result};
use crate::images::ImageArgs;
use crate::inputs::split_name;
use crate::paths::{has_extension, refuse_replacing};
use crate::{PythonLoader, json};

#[derive(clap::Args)]
pub struct Quantize {
    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(value_name = "MODEL")]
    pub(super) path: PathBuf,

    /// Where to save the quantised model
    #[arg(short, long, value_name = "OUT.porcini|OUT.onnx")]
    output: PathBuf,

    #[command(flatten)]
    job: Job,

    #[command(flatten, next_help_heading = "Compiling")]
    compiling: CompileArgs,
}

/// What the flags ask for, and what a config file adds.
#[derive(clap::Args, Default)]
pub struct Job {
    /// What becomes integers: weights, dynamic or static [default: weights]
    #[arg(long)]
    mode: Option<Mode>,

    /// The bits of a weight: 2 to 8 for weights, and otherwise 7 or 8 [default: 8]
    #[arg(long, value_name = "N")]
    bits: Option<u8>,

    /// Samples of real inputs: a .npz or .npy file, or a folder of images or of .npz files
    #[arg(short = 'i', long, visible_aliases = ["data", "input"], value_name = "[NAME=]PATH")]
    calibration: Vec<OsString>,

    /// Use only the first so many samples
    #[arg(long, value_name = "N")]
    samples: Option<NonZeroUsize>,

    /// How static ranges are chosen: mse, minmax, kl, percentile or percentile:P [default: mse]
    #[arg(long)]
    method: Option<Calibration>,

    /// Give layers more precision until no output's relative L2 error on the samples is above this
    #[arg(long, value_name = "ERROR")]
    max_error: Option<f64>,

    /// Nodes to leave in floats, by their names in the source file, where * stands for any text
    #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
    skip: Vec<String>,

    /// How many weights share a scale: a multiple of 16, or 0 for a whole channel
    #[arg(long, value_name = "N")]
    block_size: Option<usize>,

    /// Give each layer's weights one scale, not one for each channel
    #[arg(long)]
    per_tensor: bool,

    /// Leave biases as they are
    #[arg(long)]
    no_bias_correction: bool,

    /// Also write the report here as JSON, with every layer
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Print the report as JSON, with every layer
    #[arg(long)]
    json: bool,

    #[arg(skip)]
    configured: lite::Configured,

    #[command(flatten)]
    images: ImageArgs,
}

impl Quantize {
    pub fn execute(mut self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let options = self.compiling.options(python, |config| self.job.fill_from(config))?;
        self.job.run(&self.path, &self.output, &options, out)
    }
}

impl Job {
    /// Whether a config file has asked for quantisation.
    pub fn has_mode(&self) -> bool {
        self.mode.is_some()
    }

    pub fn run(self, source: &Path, target: &Path, options: &Options, out: &mut dyn Write) -> Result<()> {
        let settings = Quantisation { observer: options.observer.clone(), ..self.settings() };
        let has_samples = !self.calibration.is_empty() || !self.configured.origins.is_empty();
        settings.check(has_samples).map_err(|error| {
            let hint = if settings.check(true).is_ok() { "; give it with --calibration" } else { "" };
            Failure::WrongCall(format!("{error}{hint}"))
        })?;
        refuse_replacing(self.report.as_deref(), source, "the model")?;
        let model = Model::load(source, options)?;
        if has_extension(target, "onnx") {
            model.check_unprotected("an ONNX file")?;
        }
        if self.report.is_some() || self.json {
            model.check_unprotected("a report that lists its layers")?;
        }
        let data = has_samples.then(|| self.data(&model)).transpose()?;
        let (quantised, report) = watch::quantize(&model, settings, data.as_ref())?;

        // The target may be the source.
        let before = file_size(source);
        quantised.save(target)?;
        let files = before.zip(file_size(target));
        if let Some(path) = &self.report {
            summary::write_json(path, &report, files)?;
        }
        if self.json {
            return Ok(json::write(out, &summary::to_json(&report, files))?);
        }
        Ok(out.write_all(summary(&report, files).as_bytes())?)
    }

    fn settings(&self) -> Quantisation {
        let (usual, skip) = (Quantisation::default(), self.skip.iter().map(|name| name.trim()));
        Quantisation {
            mode: self.mode.unwrap_or(usual.mode),
            bits: self.bits.unwrap_or(usual.bits),
            block_size: self.block_size,
            per_channel: !self.per_tensor,
            calibration: self.method.unwrap_or_default(),
            bias_correction: !self.no_bias_correction,
            skip: skip.filter(|name| !name.is_empty()).map(str::to_owned).collect(),
            min_weights: self.configured.min_weights,
            min_channels: self.configured.min_channels,
            max_error: self.max_error,
            ..usual
        }
    }

    fn data(&self, model: &Model) -> Result<CalibrationData> {
        let origin = |argument: &OsString| {
            let (name, path) = split_name(argument, model.inputs());
            Origin { input: name.map(str::to_owned), path: path.to_owned(), is_raw: false }
        };
        let given: Vec<Origin> = self.calibration.iter().map(origin).collect();
        let origins = if given.is_empty() { &self.configured.origins } else { &given };
        let are_images = origins.iter().any(|origin| origin.path.is_dir() && !origin.is_raw);
        let configured = self.configured.images.as_ref().filter(|_| are_images && !self.images.are_given());
        let mut data = CalibrationData::open(origins, model.inputs(), configured.unwrap_or(&self.images))?;
        data.truncate(self.samples.map_or(usize::MAX, NonZeroUsize::get));
        Ok(data)
    }
}

fn file_size(path: &Path) -> Option<usize> {
    path.metadata().ok().map(|metadata| metadata.len() as usize)
}
