//! `porcini bench`

mod profile;
mod trace;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use porcini::{Model, Tensor};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::generate::{self, NamedSize};
use crate::inputs::InputArgs;
use crate::model_args::{self, ModelArgs};
use crate::note;
use crate::paths::refuse_replacing;
use crate::text::{Table, described, duration};
use crate::{PythonLoader, bars, json};

/// Unless `--runs` says otherwise, runs go on for this long, but number at least `MIN_RUNS`.
const SECONDS: f64 = 1.0;
const MIN_RUNS: usize = 5;

/// A profile keeps a time for every node and run, and its medians have settled by this many.
const MAX_PROFILED_RUNS: usize = 200;

#[derive(clap::Args)]
#[command(after_help = "Inputs that are not given are generated, the same each time.")]
pub struct Bench {
    #[command(flatten)]
    inputs: InputArgs,

    /// A symbolic size of the generated inputs, such as batch=8
    #[arg(long = "dim", value_name = "NAME=N")]
    sizes: Vec<NamedSize>,

    /// How many runs to time [default: as many as fit in a second]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,

    /// Also show each node's time, and how near it comes to this CPU's peak
    #[arg(long)]
    profile: bool,

    /// Also write the profile as a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json", requires = "profile")]
    trace: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    pub(super) model: ModelArgs,
}

impl Bench {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        refuse_replacing(self.trace.as_deref(), &self.model.path, "the model")?;
        let options = self.model.options.options(python)?;
        let (model, load) = timed(|| model_args::load(&self.model.path, &options))?;
        if self.profile {
            model.check_unprotected("a profile of its steps")?;
        }
        let mut inputs = self.inputs.read(&model)?;
        generate::fill_missing(&mut inputs, model.inputs(), &self.sizes)?;
        let inputs = inputs.borrowed();

        note("Timing...");
        let (_, first_run) = timed(|| model.run(&inputs))?;
        let times = self.sorted_times(&model, &inputs)?;
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100).max(1) - 1];
        let profile = self.profile.then(|| model.profile(&inputs, times.len().min(MAX_PROFILED_RUNS))).transpose()?;
        if let Some((path, profile)) = self.trace.as_ref().zip(profile.as_ref()) {
            porcini::write_file(path, trace::trace(profile))?;
        }

        if self.json {
            let document = json!({
                "inputs": Value::from_iter(inputs.iter().map(|(name, tensor)| json::described(name, tensor))),
                "threads": model.threads(),
                "isa": model.isa().to_string(),
                "precision": model.precision().to_string(),
                "runs": times.len(),
                "seconds": {
                    "load": load, "first_run": first_run,
                    "median": percentile(50), "min": percentile(0), "p90": percentile(90),
                },
                "profile": profile.as_ref().map(profile::to_json),
            });
            return Ok(json::write(out, &document)?);
        }
        let mut table = Table::new(2);
        for (name, tensor) in &inputs {
            table.row(["Input", &described(name, tensor)]);
        }
        table.row(["Threads", &model.threads().to_string()]);
        table.row(["Instructions", &model.isa().to_string()]);
        table.row(["Load", &duration(load)]);
        table.row(["First run", &duration(first_run)]);
        table.row(["Runs", &times.len().to_string()]);
        for (label, percent) in [("Median", 50), ("Min", 0), ("P90", 90)] {
            table.row([label, &duration(percentile(percent))]);
        }
        table.write(out)?;
        Ok(profile.iter().try_for_each(|profile| profile::write(out, profile))?)
    }

    fn sorted_times(&self, model: &Model, inputs: &[(&str, &Tensor)]) -> porcini::Result<Vec<f64>> {
        let start = Instant::now();
        let share_done = |runs: usize| match self.runs {
            Some(wanted) => runs as f64 / wanted.get() as f64,
            None => (runs as f64 / MIN_RUNS as f64).min(start.elapsed().as_secs_f64() / SECONDS),
        };
        let (mut times, bar) = (Vec::new(), bars::counted("Runs", 100));
        while let share @ ..1.0 = share_done(times.len()) {
            bar.set_position((100.0 * share) as u64);
            times.push(timed(|| model.run(inputs))?.1);
        }
        times.sort_by(f64::total_cmp);
        Ok(times)
    }
}

/// The result of `work`, and the seconds that it took.
fn timed<T>(work: impl FnOnce() -> porcini::Result<T>) -> porcini::Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}
