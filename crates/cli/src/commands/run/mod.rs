//! `porcini run`

mod classes;
mod labels;
mod preview;

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use porcini::{Name, Tensor, npy};
use serde_json::{Value, json};

use self::classes::{ClassArgs, Ranking};
use self::labels::Labels;
use crate::failure::Result;
use crate::inputs::InputArgs;
use crate::model_args::ModelArgs;
use crate::paths::refuse_replacing;
use crate::text::described;
use crate::{PythonLoader, bars, json};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    inputs: InputArgs,

    /// Save the outputs here, under their names, instead of showing them
    #[arg(short, long, value_name = "OUT.npz")]
    output: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    pub(super) model: ModelArgs,

    #[command(flatten)]
    pub(super) classes: ClassArgs,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        refuse_replacing(self.output.as_deref(), &self.model.path, "the model")?;
        let labels = self.classes.labels.as_deref().map(Labels::read).transpose()?;
        let model = self.model.load(python)?;
        let inputs = self.inputs.read(&model)?;
        let spinner = bars::spinner("Running");
        let mut outputs: Vec<_> = model.run(&inputs.borrowed())?.into_iter().collect();
        drop(spinner);
        // A graph may list one output twice.
        let mut seen = HashSet::new();
        outputs.retain(|(name, _)| seen.insert(name.clone()));
        let rank = || self.classes.rank(&outputs, labels.as_ref(), &inputs.images);
        let rankings = self.classes.are_given().then(rank).transpose()?;

        if let Some(path) = &self.output {
            npy::write_npz(path, outputs.iter().map(|(name, tensor)| (&**name, tensor)))?;
        }
        if self.json {
            return Ok(json::write(out, &self.to_json(&outputs, rankings.as_deref())?)?);
        }
        if let Some(rankings) = rankings {
            return Ok(classes::write(out, &rankings)?);
        }
        for (name, tensor) in &outputs {
            writeln!(out, "{}", described(name, tensor))?;
            if self.output.is_none() {
                preview::write(out, tensor)?;
            }
        }
        Ok(())
    }

    fn to_json(&self, outputs: &[(Name, Tensor)], rankings: Option<&[Ranking]>) -> Result<Value> {
        let output = |(name, tensor): &(Name, Tensor)| {
            let mut output = json::described(name, tensor);
            if self.output.is_none() && rankings.is_none() {
                output["values"] = json::values(tensor)?;
            }
            Ok(output)
        };
        let mut document = json!({"classes": rankings.map(classes::to_json)});
        document["outputs"] = outputs.iter().map(output).collect::<Result<_>>()?;
        Ok(document)
    }
}
