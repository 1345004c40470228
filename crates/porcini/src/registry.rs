//! The operators and passes that a model is compiled with.

use std::sync::Arc;

use porcini_ops::{Exprs, IfTaken, Key, OpDef, OpRegistry, Rule, SourceNode};
use porcini_tensor::{Error, Result, ensure, error};
use porcini_transform::{PassDef, PassRegistry, Position};

use crate::foreign;

pub(crate) type Predicate = Arc<dyn Fn(f32, f32) -> Result<bool> + Send + Sync>;

/// The built-in operators and passes, plus any that are added. It is a value: there is no global one.
#[derive(Clone)]
pub struct Registry {
    ops: OpRegistry,
    passes: PassRegistry,
    predicates: Vec<(String, Predicate)>,
    is_builtin: bool,
}

impl Registry {
    /// The built-ins.
    pub fn new() -> Self {
        let (ops, passes) = match cfg!(feature = "compiler") {
            true => (OpRegistry::builtin(), PassRegistry::builtin_and(crate::quantize::passes())),
            false => (OpRegistry::builtin_forward(), PassRegistry::default()),
        };
        Self { ops, passes, predicates: Vec::new(), is_builtin: true }
    }

    /// Whether it is as [`Registry::new`] made it, so that any process has its like.
    pub fn is_builtin(&self) -> bool {
        self.is_builtin
    }

    fn changed(&mut self) -> &mut Self {
        self.is_builtin = false;
        self
    }

    /// The operators.
    pub fn ops(&self) -> &OpRegistry {
        &self.ops
    }

    /// The passes and the pipeline.
    pub fn passes(&self) -> &PassRegistry {
        &self.passes
    }

    /// Adds an operator or a host function, and gives its type. A name that is taken, by one of ours or by one that an
    /// importer reads, is an error.
    pub fn add_op(&mut self, def: impl TryInto<OpDef, Error: Into<Error>>) -> Result<Key> {
        self.set_op(def, IfTaken::Refuse)
    }

    /// [`Registry::add_op`], which may take the place of another.
    pub fn set_op(&mut self, def: impl TryInto<OpDef, Error: Into<Error>>, if_taken: IfTaken) -> Result<Key> {
        let def = def.try_into().map_err(Into::into)?;
        let (key, name) = (Key::from(&def), &def.signature.name);
        let is_free = if_taken == IfTaken::Replace || foreign::imports("onnx", name) != Some(true);
        ensure!(is_free, "the operator {name} is already registered; replace it explicitly");
        self.changed().ops.register(def, if_taken).map(|()| key)
    }

    /// Adds a rule for an operator's type or name. It is an error if the operator has such a rule.
    pub fn add_rule(&mut self, key: impl Into<Key>, rule: Rule) -> Result<()> {
        self.set_rule(key, rule, IfTaken::Refuse)
    }

    /// [`Registry::add_rule`], which may take the place of another, even a built-in's.
    pub fn set_rule(&mut self, key: impl Into<Key>, rule: Rule, if_taken: IfTaken) -> Result<()> {
        self.changed().ops.set_rule(key.into(), rule, if_taken)
    }

    /// Says how an operator of a file format, such as `onnx`, is built from ours.
    pub fn set_import(
        &mut self,
        format: &str,
        op: &str,
        if_taken: IfTaken,
        rule: impl for<'b> Fn(&SourceNode<'b>) -> Result<Exprs<'b>> + Send + Sync + 'static,
    ) -> Result<()> {
        let is_read = foreign::imports(format, op)
            .ok_or_else(|| error!(Unsupported: "the format {format:?} takes no import rules"))?;
        let is_free = if_taken == IfTaken::Replace || !is_read;
        ensure!(is_free, "{op} of {format} already has an import rule; replace it explicitly");
        self.changed().ops.set_import(format, op, Arc::new(rule), if_taken)
    }

    /// Adds an opaque predicate, for [`Protection::predicates`](crate::protect::Protection::predicates). A name that is
    /// taken is an error. Many threads may call it at once.
    pub fn add_predicate(
        &mut self,
        name: &str,
        function: impl Fn(f32, f32) -> Result<bool> + Send + Sync + 'static,
    ) -> Result<()> {
        ensure!((1..=256).contains(&name.len()), "a predicate's name must have 1 to 256 bytes");
        ensure!(self.predicate(name).is_none(), "the predicate {name:?} is already registered");
        self.changed().predicates.push((name.to_owned(), Arc::new(function)));
        Ok(())
    }

    /// The names of the opaque predicates, in the order that they were added.
    pub fn predicates(&self) -> impl Iterator<Item = &str> {
        self.predicates.iter().map(|(name, _)| &**name)
    }

    pub(crate) fn predicate(&self, name: &str) -> Option<&Predicate> {
        self.predicates.iter().find(|(own, _)| own == name).map(|(_, function)| function)
    }

    /// Adds a pass without scheduling it. A name that is taken is an error.
    pub fn add_pass(&mut self, def: PassDef) -> Result<()> {
        self.changed().passes.register(def)
    }

    /// Appends passes to the beginning or the end of the pipeline. An unknown name is an error.
    pub fn schedule(&mut self, position: Position, names: &[&str]) -> Result<()> {
        self.changed().passes.schedule(position, names)
    }

    /// Switches passes off, wherever and whenever they are scheduled. An unknown name is an error.
    pub fn disable(&mut self, names: &[&str]) -> Result<()> {
        self.changed().passes.disable(names)
    }

    /// Switches off the built-in passes that make one operator of several. Kernels still fuse as the model runs.
    pub fn disable_fusion(&mut self) {
        self.changed().passes.disable_fusion();
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
