//! `porcini inspect`

mod page;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use porcini::Model;
use porcini::ir::Detail;

use crate::PythonLoader;
use crate::failure::Result;
use crate::generate::{self, NamedSize};
use crate::inputs::InputArgs;
use crate::model_args::ModelArgs;
use crate::progress::operators;
use crate::text::{Table, byte_size, escaped};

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
    model: ModelArgs,
}

impl Inspect {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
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
    let tensors: Vec<_> = model.parameters().map(|(_, tensor)| tensor).collect();
    let values: usize = tensors.iter().map(|tensor| tensor.len()).sum();
    let size = byte_size(tensors.iter().map(|tensor| tensor.byte_len()).sum());
    writeln!(out, "Parameters\n  values: {values}, tensors: {}, size: {size}\n", tensors.len())
}

fn write_operators(out: &mut dyn Write, model: &Model) -> io::Result<()> {
    let mut counts = BTreeMap::<&str, [usize; 2]>::new();
    let mut totals = [0; 2];
    for (stage, graph) in [model.source_graph(), model.graph()].into_iter().enumerate() {
        for op in operators(graph) {
            counts.entry(op).or_default()[stage] += 1;
            totals[stage] += 1;
        }
    }
    let mut table = Table::new(1);
    table.row(["Operator", "Imported", "Optimised"]);
    for (op, [before, after]) in counts.into_iter().chain([("Total", totals)]) {
        table.row([op.to_owned(), before.to_string(), after.to_string()]);
    }
    table.write(out)
}
