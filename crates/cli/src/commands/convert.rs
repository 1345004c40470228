//! `porcini convert`

use std::io::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use porcini::{Key, Model};

use super::quantize::Job;
use crate::compile_args::CompileArgs;
use crate::failure::{Failure, Result};
use crate::paths::has_extension;
use crate::pipeline_args::PipelineArgs;
use crate::shapes::Shapes;
use crate::{PythonLoader, note};

#[derive(clap::Args)]
#[command(rename_all = "camelCase")]
pub struct Convert {
    /// The framework that the model is from. The format is detected, so this only serves to refuse one
    #[arg(long, ignore_case = true)]
    fmk: Option<Framework>,

    /// The model file, or hf://OWNER/NAME/FILE on the Hugging Face hub
    #[arg(long, value_name = "MODEL")]
    pub(super) model_file: PathBuf,

    /// Where to save it. `.porcini` is added, unless it ends in that or in `.onnx`
    #[arg(long, value_name = "OUT")]
    output_file: PathBuf,

    /// Fix the inputs' shapes, as in a:1,32,32,3;b:1,4
    #[arg(long, value_name = "SHAPES")]
    input_shape: Vec<Shapes>,

    /// An INI file, as for `porcini quantize --config`
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,

    /// The key of an encrypted model, in hexadecimal. Other users can see arguments, so prefer $PORCINI_KEY
    #[arg(long, value_name = "HEX")]
    decrypt_key: Option<String>,

    /// `none` switches fusion off
    #[arg(long, default_value = "general")]
    optimize: String,

    #[command(flatten)]
    others: Others,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Framework {
    Mindir,
    Mslite,
    Onnx,
    Tflite,
    Tf,
    Caffe,
    Pytorch,
    Om,
}

/// Flags that change nothing here, unless they ask for what cannot be done.
#[derive(clap::Args)]
#[command(rename_all = "camelCase")]
struct Others {
    #[arg(long, hide = true)]
    decrypt_mode: Option<String>,
    #[arg(long, hide = true)]
    device: Option<String>,
    #[arg(long, hide = true)]
    encrypt_key: Option<String>,
    #[arg(long, hide = true)]
    encryption: Option<String>,
    #[arg(long, hide = true)]
    fp16: Option<String>,
    #[arg(long, hide = true)]
    infer: Option<String>,
    #[arg(long, hide = true)]
    input_data_format: Option<String>,
    #[arg(long, hide = true)]
    input_data_type: Option<String>,
    #[arg(long, hide = true)]
    optimize_transformer: Option<String>,
    #[arg(long, hide = true)]
    output_data_format: Option<String>,
    #[arg(long, hide = true)]
    output_data_type: Option<String>,
    #[arg(long, hide = true)]
    save_type: Option<String>,
    #[arg(long, hide = true)]
    train_model: Option<String>,
    #[arg(long, hide = true)]
    weight_file: Option<String>,
}

impl Convert {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        self.check()?;
        let pipeline = PipelineArgs::from_config(self.config_file, self.optimize.eq_ignore_ascii_case("none"));
        let (compiling, mut quantising) = (CompileArgs::new(pipeline, self.input_shape), Job::default());
        let mut options = compiling.options(python, |config| quantising.fill_from(config))?;
        options.key = self.decrypt_key.filter(|key| !key.is_empty()).map(Key::new).or(options.key);
        let mut output = self.output_file;
        if !has_extension(&output, "porcini") && !has_extension(&output, "onnx") {
            output.as_mut_os_string().push(".porcini");
        }
        match quantising.has_mode() {
            true => quantising.run(&self.model_file, &output, &options, out)?,
            false => Model::convert(&self.model_file, &output, &options)?,
        }
        note(&format!("wrote {}", output.display()));
        Ok(())
    }

    /// Refuses the flags without which the file would not be what a script relies on, and warns of the rest.
    fn check(&self) -> Result<()> {
        let remedy = match self.fmk {
            Some(Framework::Tf) => Some("convert it to ONNX with tf2onnx, or to TFLite"),
            Some(Framework::Caffe) => Some("convert it to ONNX with caffe2onnx, or to .ms with converter_lite"),
            Some(Framework::Pytorch) => Some("export it with torch.onnx.export"),
            Some(Framework::Om) => Some("it is compiled for an Ascend device, so use the model that it was made from"),
            _ => None,
        };
        if let Some(remedy) = remedy {
            return Err(Failure::in_file(&self.model_file, format!("Porcini does not read this --fmk; {remedy}")));
        }
        let layout: &[&str] = match self.fmk {
            Some(Framework::Onnx | Framework::Mindir) => &["NCHW"],
            Some(Framework::Tflite | Framework::Mslite) => &["NHWC"],
            _ => &[],
        };
        let (flags, optimize) = (&self.others, Some(self.optimize.clone()));
        let (kept, unencrypted) = ("inputs and outputs stay as the model has them", "the file would not be encrypted");
        let refused = unhonoured([
            ("inputDataFormat", &flags.input_data_format, layout, kept),
            ("outputDataFormat", &flags.output_data_format, layout, kept),
            ("inputDataType", &flags.input_data_type, &["DEFAULT"], kept),
            ("outputDataType", &flags.output_data_type, &["DEFAULT"], kept),
            ("encryption", &flags.encryption, &["false"], unencrypted),
            ("encryptKey", &flags.encrypt_key, &[], unencrypted),
            ("weightFile", &flags.weight_file, &[], "it is for Caffe models, which Porcini does not read"),
        ]);
        let ignored = unhonoured([
            ("optimize", &optimize, &["general", "none"], "the model is compiled for the CPU"),
            ("device", &flags.device, &["CPU"], "the model is compiled for the CPU"),
            ("fp16", &flags.fp16, &["off"], "weights keep their precision"),
            ("infer", &flags.infer, &["false"], "`porcini bench` gives a model a trial run"),
            ("optimizeTransformer", &flags.optimize_transformer, &["false"], "attention is always fused"),
            ("saveType", &flags.save_type, &[], "the name of --outputFile decides the format"),
            ("trainModel", &flags.train_model, &["false"], "`porcini train` takes any model"),
        ]);
        ignored.iter().for_each(|fault| note(&format!("warning: {fault}")));
        if refused.is_empty() { Ok(()) } else { Err(Failure::Refusal(refused.join("\n"))) }
    }
}

/// Takes each flag's name, its value, the values that ask for nothing, and why no other can be had. A value may be a
/// secret, so none is shown.
fn unhonoured<const N: usize>(flags: [(&str, &Option<String>, &[&str], &str); N]) -> Vec<String> {
    let asks = |value: &Option<String>, idle: &[&str]| {
        value
            .as_deref()
            .is_some_and(|value| !value.is_empty() && !idle.iter().any(|idle| idle.eq_ignore_ascii_case(value)))
    };
    let asking = flags.into_iter().filter(|(_, value, idle, _)| asks(value, idle));
    asking.map(|(name, .., reason)| format!("--{name} cannot be honoured: {reason}")).collect()
}
