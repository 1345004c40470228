//! `porcini ops`

use std::io::{self, Write};

use porcini::ops::{OpDef, Port, Signature};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::plugins::PluginArgs;
use crate::text::{Table, joined};
use crate::{PythonLoader, json};

#[derive(clap::Args)]
pub struct Ops {
    /// The operator to describe in full
    name: Option<String>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    plugins: PluginArgs,
}

impl Ops {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let registry = self.plugins.registry(python)?;
        let mut defs = registry.ops().iter();
        let Some(name) = self.name else {
            if self.json {
                return Ok(json::write(out, &defs.map(to_json).collect())?);
            }
            return Ok(defs.try_for_each(|def| writeln!(out, "{}", call_form(&def.signature)))?);
        };
        match defs.find(|def| def.signature.name.eq_ignore_ascii_case(&name)) {
            Some(def) if self.json => Ok(json::write(out, &to_json(def))?),
            Some(def) => Ok(describe(out, def)?),
            None => Err(Failure::Refusal(format!("there is no operator {name:?}; `porcini ops` lists them"))),
        }
    }
}

fn to_json(def: &OpDef) -> Value {
    let Signature { name, doc, inputs, outputs, attrs, .. } = &def.signature;
    let port = |port: &Port| {
        json!({
            "name": *port.name, "optional": port.is_optional, "variadic": port.is_variadic, "const": port.is_const_input,
        })
    };
    let attrs = attrs.iter().map(|(name, default)| (&**name, default.as_ref().map(ToString::to_string)));
    json!({
        "name": **name,
        "doc": doc.trim(),
        "inputs": Value::from_iter(inputs.iter().map(port)),
        "outputs": Value::from_iter(outputs.iter().map(port)),
        "attrs": Value::from_iter(attrs),
        "composite": def.is_composite,
    })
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
