//! The error that lists every operator that a model needs and Porcini lacks.

use std::collections::BTreeMap;

use porcini_tensor::{Result, ensure};

/// Operators that have no translation, so that users do not meet them one at a time.
#[derive(Default)]
pub struct UnknownOperators(BTreeMap<String, (String, usize)>);

impl UnknownOperators {
    /// Notes a node that applies one.
    pub fn add(&mut self, op: impl Into<String>, node: &str) {
        self.0.entry(op.into()).or_insert_with(|| (node.to_owned(), 0)).1 += 1;
    }

    /// Refuses the model if any was noted.
    pub fn check(&self) -> Result<()> {
        let describe = |(op, (first, count)): (&String, &(String, usize))| match count {
            1 => format!("{} (node {first:?})", op.escape_debug()),
            _ => format!("{} ({count} nodes, such as {first:?})", op.escape_debug()),
        };
        let listed = self.0.iter().map(describe).collect::<Vec<_>>().join(", ");
        ensure!(self.0.is_empty(), Unsupported: "unsupported operators: {listed}");
        Ok(())
    }
}
