//! `porcini inspect`

mod page;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use porcini::Model;
use porcini::ir::Detail;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::generate::{self, NamedSize};
use crate::inputs::InputArgs;
use crate::model_args::ModelArgs;
use crate::paths::refuse_replacing;
use crate::progress::operators;
use crate::text::{Table, byte_size, escaped};
use crate::{PythonLoader, json};

const PROFILED_RUNS: usize = 20;

#[derive(clap::Args)]
#[command(mut_arg("inputs", |inputs| inputs.requires("profile")))]
pub struct Inspect {
    /// Print the optimised graph instead of a summary
    #[arg(long)]
    ir: bool,

    /// Print a web page of the optimised graph instead of a summary
    #[arg(long, conflicts_with = "ir")]
    html: bool,

    /// Print the summary as JSON
    #[arg(long, conflicts_with_all = ["ir", "html"])]
    json: bool,

    /// Write the page to this file
    #[arg(short, long, value_name = "FILE.html", requires = "html")]
    output: Option<PathBuf>,

    /// Run the model, and show each step's time and what its kernel fused on the page
    #[arg(long, requires = "html")]
    profile: bool,

    #[command(flatten)]
    inputs: InputArgs,

    /// A symbolic size of the profile's generated inputs, such as batch=8
    #[arg(long = "dim", value_name = "NAME=N", requires = "profile")]
    sizes: Vec<NamedSize>,

    #[command(flatten)]
    pub(super) model: ModelArgs,
}

impl Inspect {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        refuse_replacing(self.output.as_deref(), &self.model.path, "the model")?;
        let model = self.model.load(python)?;
        if self.html {
            return self.write_page(out, &model);
        }
        if self.ir {
            model.check_unprotected("its graph's text")?;
            for line in model.graph().text(Detail::Brief).to_string().lines() {
                writeln!(out, "{}", escaped(line))?;
            }
            return Ok(());
        }
        if self.json {
            return Ok(json::write(out, &to_json(&model))?);
        }
        write_interface(out, &model)?;
        write_parameters(out, &model)?;
        Ok(write_operators(out, &model)?)
    }

    fn write_page(&self, out: &mut dyn Write, model: &Model) -> Result<()> {
        model.check_unprotected("a page of its graph")?;
        let profile = self.profile.then(|| -> Result<_> {
            let mut inputs = self.inputs.read(model)?;
            generate::fill_missing(&mut inputs, model.inputs(), &self.sizes)?;
            Ok(model.profile(&inputs.borrowed(), PROFILED_RUNS)?)
        });
        let title = self.model.path.file_name().unwrap_or_default().to_string_lossy();
        let page = page::page(&title, model.graph(), profile.transpose()?.as_ref());
        match &self.output {
            Some(path) => Ok(porcini::write_file(path, page)?),
            None => Ok(out.write_all(page.as_bytes())?),
        }
    }
}

fn write_interface(out: &mut dyn Write, model: &Model) -> io::Result<()> {
    for (heading, tensors) in [("Inputs", model.inputs()), ("Outputs", model.outputs())] {
        writeln!(out, "{heading}")?;
        tensors.iter().try_for_each(|tensor| writeln!(out, "  {}", escaped(tensor)))?;
    }
    Ok(())
}

fn write_parameters(out: &mut dyn Write, model: &Model) -> io::Result<()> {
    let [tensors, values, bytes] = parameter_totals(model);
    writeln!(out, "Parameters\n  values: {values}, tensors: {tensors}, size: {}\n", byte_size(bytes))
}

fn write_operators(out: &mut dyn Write, model: &Model) -> io::Result<()> {
    let counts = operator_counts(model);
    let totals = [0, 1].map(|stage| counts.values().map(|count| count[stage]).sum());
    let mut table = Table::new(1);
    table.row(["Operator", "Imported", "Optimised"]);
    for (op, [before, after]) in counts.into_iter().chain([("Total", totals)]) {
        table.row([op.to_owned(), before.to_string(), after.to_string()]);
    }
    table.write(out)
}

fn to_json(model: &Model) -> Value {
    let [tensors, values, bytes] = parameter_totals(model);
    let counts = operator_counts(model).into_iter();
    let counts = counts.map(|(op, [before, after])| (op, json!({"imported": before, "optimised": after})));
    json!({
        "inputs": Value::from_iter(model.inputs().iter().map(json::declared)),
        "outputs": Value::from_iter(model.outputs().iter().map(json::declared)),
        "parameters": {"tensors": tensors, "values": values, "bytes": bytes},
        "operators": Value::from_iter(counts),
    })
}

/// How many tensors, values and bytes the weights have.
fn parameter_totals(model: &Model) -> [usize; 3] {
    model
        .parameters()
        .fold([0; 3], |[tensors, values, bytes], (_, x)| [tensors + 1, values + x.len(), bytes + x.byte_len()])
}

/// How often each operator occurs, as imported and as optimised.
fn operator_counts(model: &Model) -> BTreeMap<&str, [usize; 2]> {
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    for (stage, graph) in [model.source_graph(), model.graph()].into_iter().enumerate() {
        operators(graph).into_iter().for_each(|op| counts.entry(op).or_default()[stage] += 1);
    }
    counts
}
