//! `porcini ops`

use std::io::{self, Write};

use porcini::ops::{OpDef, Signature};

use crate::PythonLoader;
use crate::failure::{Failure, Result};
use crate::plugins::PluginArgs;
use crate::text::{Table, joined};

#[derive(clap::Args)]
pub struct Ops {
    /// The operator to describe in full
    name: Option<String>,

    #[command(flatten)]
    plugins: PluginArgs,
}

impl Ops {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let registry = self.plugins.registry(python)?;
        let mut defs = registry.ops().iter();
        let Some(name) = self.name else {
            return Ok(defs.try_for_each(|def| writeln!(out, "{}", call_form(&def.signature)))?);
        };
        match defs.find(|def| def.signature.name.eq_ignore_ascii_case(&name)) {
            Some(def) => Ok(describe(out, def)?),
            None => Err(Failure::Refusal(format!("there is no operator {name:?}; `porcini ops` lists them"))),
        }
    }
}

/// As in `Softmax(x) {axis = -1} -> y`.
fn call_form(signature: &Signature) -> String {
    let attrs = joined(signature.attrs.iter().map(|(name, default)| match default {
        Some(default) => format!("{name} = {default}"),
        None => name.to_string(),
    }));
    let attrs = if attrs.is_empty() { attrs } else { format!(" {{{attrs}}}") };
    format!("{}({}){attrs} -> {}", signature.name, joined(&signature.inputs), joined(&signature.outputs))
}

fn describe(out: &mut dyn Write, def: &OpDef) -> io::Result<()> {
    let signature = &def.signature;
    writeln!(out, "{}\n\n{}\n", call_form(signature), signature.doc.trim())?;

    let mut facts = Table::new(2);
    facts.row(["Defined as:", if def.is_composite { "a formula of other operators" } else { "a primitive" }]);
    let const_inputs = joined(signature.inputs.iter().filter(|port| port.is_const_input).map(|port| &port.name));
    if !const_inputs.is_empty() {
        facts.row(["Attributes when constant:", &const_inputs]);
    }
    facts.write(out)
}
