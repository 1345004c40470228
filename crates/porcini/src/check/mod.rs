//! Checks that a model gives the right answer: against expected outputs, or against the reference interpreter.

mod blame;
#[cfg(feature = "formats")]
mod cases;
mod compare;
mod cut;
mod gradient;

use std::fmt;

use porcini_ir::Name;
use porcini_tensor::{Result, Tensor};

#[cfg(feature = "formats")]
pub use self::cases::{case, cases};
use self::compare::Expected;
use self::cut::Cut;
use crate::Model;
use crate::compile::{Compiled, Compiler};

/// A result that is not what it should be.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Which value differs, and by how much.
    pub difference: String,
    /// What first makes it differ, if that is known.
    pub culprit: Option<Culprit>,
}

/// What changes a model's answer, with the node at which the change first shows.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each field holds what its name says")]
pub enum Culprit {
    /// After this pass, the graph computes something else.
    Pass { pass: Name, node: String },
    /// The optimised graph is right, and what runs it is not.
    Kernel { kernel: String, node: String },
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.difference)?;
        match &self.culprit {
            Some(Culprit::Pass { pass, node }) => write!(f, "; the pass {pass:?} is at fault, at {node}"),
            Some(Culprit::Kernel { kernel, node }) => write!(f, "; the kernel {kernel:?} is at fault, at {node}"),
            None => Ok(()),
        }
    }
}

impl Model {
    /// Compares a run with the reference interpreter's run of the graph as it was imported, which is far slower.
    pub fn check(&self, inputs: &[(&str, &Tensor)]) -> Result<Option<Mismatch>> {
        self.with_variant(inputs, |compiled, inputs| check(&self.compiler, compiled, inputs))
    }
}

fn check(compiler: &Compiler, compiled: &Compiled, inputs: &[&Tensor]) -> Result<Option<Mismatch>> {
    let results = compiled.executable.run(inputs)?;
    let (cut, expected) = Cut::of(&compiled.source, compiler.ops(), inputs)?;
    let Some(mut difference) = Expected::new(&compiled.source, expected).first_difference(&results) else {
        return Ok(None);
    };
    let inputs: Vec<&Tensor> = inputs.iter().copied().chain(&cut.fed).collect();
    if !cut.fed.is_empty() {
        let results = compiler.compile(cut.graph.clone())?.executable.run(&inputs)?;
        let Some(remaining) = cut.expected.first_difference(&results) else { return Ok(None) };
        difference = remaining;
    }
    let culprit = blame::culprit(compiler, &cut.graph, &inputs, &cut.expected, difference.0)?;
    Ok(Some(Mismatch { difference: difference.1, culprit: Some(culprit) }))
}
