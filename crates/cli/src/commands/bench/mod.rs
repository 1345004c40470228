//! `porcini bench`

mod profile;
mod trace;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use porcini::{Model, Tensor};

use crate::PythonLoader;
use crate::failure::Result;
use crate::generate::{self, NamedSize};
use crate::inputs::InputArgs;
use crate::model_args::ModelArgs;
use crate::note;
use crate::text::{Table, described, duration};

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

    #[command(flatten)]
    model: ModelArgs,
}

impl Bench {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let options = self.model.options.options(python)?;
        let (model, load) = timed(|| Model::load(&self.model.path, &options))?;
        if self.trace.is_some() {
            model.check_unprotected("a trace of its steps")?;
        }
        let mut inputs = self.inputs.read(&model)?;
        generate::fill_missing(&mut inputs, model.inputs(), &self.sizes)?;
        let inputs = inputs.borrowed();

        note("Timing...");
        let (_, first_run) = timed(|| model.run(&inputs))?;
        let times = self.sorted_times(&model, &inputs)?;
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100).max(1) - 1];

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

        if self.profile {
            let profile = model.profile(&inputs, times.len().min(MAX_PROFILED_RUNS))?;
            self.trace.iter().try_for_each(|path| porcini::write_file(path, trace::trace(&profile)))?;
            profile::write(out, &profile)?;
        }
        Ok(())
    }

    fn sorted_times(&self, model: &Model, inputs: &[(&str, &Tensor)]) -> porcini::Result<Vec<f64>> {
        let start = Instant::now();
        let wants_more = |done: usize| match self.runs {
            Some(runs) => done < runs.get(),
            None => done < MIN_RUNS || start.elapsed().as_secs_f64() < SECONDS,
        };
        let mut times = Vec::new();
        while wants_more(times.len()) {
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
