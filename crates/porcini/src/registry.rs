//! The operators and passes that a model is compiled with.

use std::sync::Arc;

use porcini_ops::{OpDef, OpRegistry};
use porcini_tensor::Result;
use porcini_transform::{PassDef, PassRegistry, Position};

/// The built-in operators and passes, plus any that are added. It is a value: there is no global one.
#[derive(Clone)]
pub struct Registry {
    ops: Arc<OpRegistry>,
    passes: PassRegistry,
}

impl Registry {
    /// The built-ins.
    pub fn new() -> Self {
        Self { ops: Arc::new(OpRegistry::builtin()), passes: PassRegistry::builtin() }
    }

    /// The operators.
    pub fn ops(&self) -> &Arc<OpRegistry> {
        &self.ops
    }

    /// The passes and the pipeline.
    pub fn passes(&self) -> &PassRegistry {
        &self.passes
    }

    /// Adds an operator. A name that is taken is an error.
    pub fn add_op(&mut self, def: OpDef) -> Result<()> {
        Arc::make_mut(&mut self.ops).register(def)
    }

    /// Adds a pass without scheduling it. A name that is taken is an error.
    pub fn add_pass(&mut self, def: PassDef) -> Result<()> {
        self.passes.register(def)
    }

    /// Appends passes to the beginning or the end of the pipeline. An unknown name is an error.
    pub fn schedule(&mut self, position: Position, names: &[&str]) -> Result<()> {
        self.passes.schedule(position, names)
    }

    /// Switches passes off, wherever and whenever they are scheduled. An unknown name is an error.
    pub fn disable(&mut self, names: &[&str]) -> Result<()> {
        self.passes.disable(names)
    }

    /// Switches off the built-in passes that make one operator of several. Kernels still fuse as the model runs.
    pub fn disable_fusion(&mut self) {
        self.passes.disable_fusion();
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
