//! `porcini passes`

use std::collections::HashSet;
use std::io::Write;

use porcini::transform::Position;

use super::compile::Settings;
use crate::PythonLoader;
use crate::failure::Result;
use crate::pipeline_args::PipelineArgs;
use crate::text::Table;

#[derive(clap::Args)]
pub struct Passes {
    #[command(flatten)]
    pipeline: PipelineArgs,
}

impl Passes {
    pub fn execute(mut self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let mut config = self.pipeline.read_config()?;
        // The file is one for `compile`, and is checked as that would check it.
        Settings::default().options(&mut config)?;
        config.finish()?;
        let registry = self.pipeline.registry(python)?;

        let (mut table, mut scheduled) = (Table::new(3), HashSet::new());
        for step in registry.passes().pipeline() {
            let place = match step.position {
                Some(Position::Begin) => "begin",
                None => "built-in",
                Some(Position::End) => "end",
            };
            let state = if step.is_disabled { format!("{place}, disabled") } else { place.to_owned() };
            table.row([&*step.def.name, &state, &step.def.doc]);
            scheduled.insert(&step.def.name);
        }
        for def in registry.passes().iter().filter(|def| !scheduled.contains(&def.name)) {
            table.row([&*def.name, "not scheduled", &def.doc]);
        }
        Ok(table.write(out)?)
    }
}
