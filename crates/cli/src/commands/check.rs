//! `porcini check`

use std::io::Write;
use std::path::{Path, PathBuf};

use porcini::check::{self, Mismatch};
use porcini::{Model, Options};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::generate::{self, NamedSize};
use crate::inputs::InputArgs;
use crate::model_args::OptionArgs;
use crate::text::escaped;
use crate::{PythonLoader, bars, json};

#[derive(clap::Args)]
#[command(
    after_help = "A folder in ONNX's test layout is compared with its expected outputs. A model's optimised run is \
    compared with its unoptimised reference, on inputs that are generated unless they are given."
)]
pub struct Check {
    /// Model files, test cases, or folders of test cases
    #[arg(value_name = "MODEL_OR_FOLDER", required = true)]
    pub(super) paths: Vec<PathBuf>,

    #[command(flatten)]
    inputs: InputArgs,

    /// A symbolic size of the generated inputs, such as batch=8
    #[arg(long = "dim", value_name = "NAME=N")]
    sizes: Vec<NamedSize>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: OptionArgs,
}

impl Check {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let options = self.options.options(python)?;
        let mut paths = Vec::new();
        for path in &self.paths {
            paths.extend(if path.is_dir() { check::cases(path)? } else { vec![path.clone()] });
        }
        let (count, mut failed, mut verdicts) = (paths.len(), 0, Vec::new());
        let bar = bars::counted("Checking", count as u64);
        bar.tick();
        for path in bar.wrap_iter(paths.iter()) {
            let fault = match self.check(path, &options) {
                Ok(mismatch) => mismatch.map(|mismatch| mismatch.to_string()),
                Err(Failure::Refusal(message)) => Some(message),
                Err(failure) => return Err(failure),
            };
            failed += usize::from(fault.is_some());
            if self.json {
                verdicts.push(json!({"path": path.to_string_lossy(), "ok": fault.is_none(), "fault": fault}));
                continue;
            }
            let line = fault.map_or_else(
                || format!("ok    {}", path.display()),
                |fault| format!("FAIL  {}: {fault}", path.display()),
            );
            // The verdict is the exit status, so the checks go on even if nobody is reading.
            let _ = bar.suspend(|| writeln!(out, "{}", escaped(&line)).and_then(|()| out.flush()));
        }
        if self.json {
            let _ = json::write(out, &verdicts.into()).and_then(|()| out.flush());
        }
        if failed > 0 { Err(Failure::Refusal(format!("{failed} of {count} checks failed"))) } else { Ok(()) }
    }

    fn check(&self, path: &Path, options: &Options) -> Result<Option<Mismatch>> {
        if path.is_dir() {
            return Ok(check::case(path, options)?);
        }
        let model = Model::load(path, options)?;
        let mut inputs = self.inputs.read(&model)?;
        generate::fill_missing(&mut inputs, model.inputs(), &self.sizes)?;
        Ok(model.check(&inputs.borrowed())?)
    }
}
