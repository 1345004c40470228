//! Loading a native plug-in into a registry.

use std::path::Path;

use porcini_ops::{IfTaken, OpRegistry, Operator, Rule};
use porcini_plugin::Host;
use porcini_tensor::Result;
use porcini_transform::{PassDef, Position};

use crate::Registry;

impl Registry {
    /// Adds the operators, rules and passes of a shared library that was built with `porcini_plugin.h`.
    ///
    /// **This runs the library's code**, which can do whatever this process can. A bare name is a file in the current
    /// folder. After an error the registry is as it was. The library stays loaded while a registry or a model needs it.
    pub fn load_plugin(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let mut draft = Draft(self.clone());
        porcini_plugin::load(path.as_ref(), &mut draft)?;
        *self = draft.0;
        Ok(())
    }
}

/// A copy for a plug-in to add to.
struct Draft(Registry);

impl Host for Draft {
    fn ops(&self) -> &OpRegistry {
        self.0.ops()
    }

    fn set_op(&mut self, op: Operator, if_taken: IfTaken) -> Result<()> {
        self.0.set_op(op, if_taken).map(drop)
    }

    fn set_rule(&mut self, op: &str, rule: Rule, if_taken: IfTaken) -> Result<()> {
        self.0.set_rule(op, rule, if_taken)
    }

    fn add_pass(&mut self, pass: PassDef) -> Result<()> {
        self.0.add_pass(pass)
    }

    fn add_predicate(
        &mut self,
        name: &str,
        function: Box<dyn Fn(f32, f32) -> Result<bool> + Send + Sync>,
    ) -> Result<()> {
        self.0.add_predicate(name, function)
    }

    fn schedule(&mut self, position: Position, pass: &str) -> Result<()> {
        self.0.schedule(position, &[pass])
    }
}
