//! `porcini passes`

use std::collections::HashSet;
use std::io::Write;

use porcini::transform::Position;
use serde_json::json;

use crate::compile_args::CompileArgs;
use crate::failure::Result;
use crate::pipeline_args::PipelineArgs;
use crate::text::Table;
use crate::{PythonLoader, json};

#[derive(clap::Args)]
pub struct Passes {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    pipeline: PipelineArgs,
}

impl Passes {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        // A config file is one for `compile`, and is checked as that would check it.
        let options = CompileArgs::new(self.pipeline, Vec::new()).options(python, |_| Ok(()))?;
        let registry = options.registry.unwrap_or_default();

        let (mut rows, mut scheduled) = (Vec::new(), HashSet::new());
        for step in registry.passes().pipeline() {
            let place = match step.position {
                Some(Position::Begin) => "begin",
                None => "built-in",
                Some(Position::End) => "end",
            };
            rows.push((&*step.def.name, place, step.is_disabled, &*step.def.doc));
            scheduled.insert(&step.def.name);
        }
        let others = registry.passes().iter().filter(|def| !scheduled.contains(&def.name));
        rows.extend(others.map(|def| (&*def.name, "not scheduled", false, &*def.doc)));

        if self.json {
            let pass =
                |(name, place, disabled, doc)| json!({"name": name, "place": place, "disabled": disabled, "doc": doc});
            return Ok(json::write(out, &rows.into_iter().map(pass).collect())?);
        }
        let mut table = Table::new(3);
        for (name, place, is_disabled, doc) in rows {
            table.row([name, &if is_disabled { format!("{place}, disabled") } else { place.to_owned() }, doc]);
        }
        Ok(table.write(out)?)
    }
}
