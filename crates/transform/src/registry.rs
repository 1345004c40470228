//! The table of passes, and the order that they run in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use porcini_ir::{Graph, Name};
use porcini_ops::OpRegistry;
use porcini_tensor::{Result, ensure, error};

/// A transformation of one graph. The pipeline takes it into regions.
pub trait Pass: Send + Sync {
    /// Changes the graph, and says whether it did.
    fn run(&self, graph: &mut Graph, ops: &OpRegistry) -> Result<bool>;
}

impl<F: Fn(&mut Graph, &OpRegistry) -> Result<bool> + Send + Sync> Pass for F {
    fn run(&self, graph: &mut Graph, ops: &OpRegistry) -> Result<bool> {
        self(graph, ops)
    }
}

/// An entry of the registry.
#[derive(Clone)]
pub struct PassDef {
    /// The name that schedules use.
    pub name: Name,
    /// What it does, in a sentence.
    pub doc: String,
    pub(crate) pass: Arc<dyn Pass>,
}

impl PassDef {
    /// Names a pass.
    pub fn new(name: &str, doc: &str, pass: impl Pass + 'static) -> Self {
        Self { name: name.into(), doc: doc.to_owned(), pass: Arc::new(pass) }
    }

    /// Keeps a built-in pass from assuming what an operator computes where a user has said otherwise.
    fn sparing_replaced_ops(self) -> Self {
        Self::new(&self.name, &self.doc, move |graph: &mut Graph, ops: &OpRegistry| {
            ops.seal(graph);
            let changed = self.pass.run(graph, ops);
            ops.unseal(graph);
            changed
        })
    }
}

/// Where in the pipeline a pass can be scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// On the graph as it was imported.
    Begin,
    /// On the optimised graph, before layouts and kernels are chosen.
    End,
}

/// One place in the pipeline.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// The pass.
    pub def: &'a PassDef,
    /// Where it was scheduled, or `None` if it is part of the built-in pipeline.
    pub position: Option<Position>,
    /// Whether it is skipped.
    pub is_disabled: bool,
}

/// Passes by name, and the pipeline. A registry is a value: build one, then share it.
#[derive(Clone, Default)]
pub struct PassRegistry {
    defs: BTreeMap<Name, PassDef>,
    builtin_count: usize,
    disabled: BTreeSet<Name>,
    begin: Vec<PassDef>,
    optimise: Vec<PassDef>,
    end: Vec<PassDef>,
}

impl PassRegistry {
    /// How many passes may be registered, apart from the built-in ones.
    pub const MAX_PASSES: usize = 10_000;

    /// The built-in passes, scheduled between the two positions.
    pub fn builtin() -> Self {
        Self::builtin_and(Vec::new())
    }

    /// The same, with more built-in passes that are not scheduled.
    pub fn builtin_and(others: Vec<PassDef>) -> Self {
        let mut registry = Self::default();
        for def in crate::passes::defs().into_iter().chain(others) {
            registry.register(def.sparing_replaced_ops()).expect("built-in passes have distinct names");
        }
        registry.builtin_count = registry.defs.len();
        registry.optimise = registry.resolve(crate::passes::PIPELINE).expect("the pipeline names built-in passes");
        registry
    }

    /// Adds a pass without scheduling it. A name that is taken is an error.
    pub fn register(&mut self, def: PassDef) -> Result<()> {
        ensure!(!self.defs.contains_key(&def.name), "the pass {:?} is already registered", def.name);
        ensure!(
            self.defs.len() - self.builtin_count < Self::MAX_PASSES,
            Limit: "the pass {:?} is over the limit of {} passes", def.name, Self::MAX_PASSES
        );
        self.defs.insert(def.name.clone(), def);
        Ok(())
    }

    /// Appends passes to a position. If a name is unknown, nothing is scheduled.
    pub fn schedule(&mut self, position: Position, names: &[&str]) -> Result<()> {
        let defs = self.resolve(names)?;
        match position {
            Position::Begin => self.begin.extend(defs),
            Position::End => self.end.extend(defs),
        }
        Ok(())
    }

    /// Switches passes off, wherever and whenever they are scheduled. If a name is unknown, nothing is switched off.
    pub fn disable(&mut self, names: &[&str]) -> Result<()> {
        let defs = self.resolve(names)?;
        self.disabled.extend(defs.into_iter().map(|def| def.name));
        Ok(())
    }

    /// Switches off the built-in passes that make one operator of several.
    pub fn disable_fusion(&mut self) {
        self.disabled.extend(crate::passes::FUSIONS.iter().map(|&name| name.into()));
    }

    /// The same registry with only the scheduled passes in its pipeline, for a graph that is optimised already.
    #[must_use]
    pub fn only_scheduled(&self) -> Self {
        Self { optimise: Vec::new(), ..self.clone() }
    }

    /// The same registry without the scheduled passes that `picks`, for a graph that has been through them.
    #[must_use]
    pub fn unscheduling(mut self, picks: impl Fn(Position, &str) -> bool) -> Self {
        self.begin.retain(|def| !picks(Position::Begin, &def.name));
        self.end.retain(|def| !picks(Position::End, &def.name));
        self
    }

    /// The pass with this name.
    pub fn get(&self, name: &str) -> Result<&PassDef> {
        const MAX_LISTED: usize = 40;
        self.defs.get(name).ok_or_else(|| {
            let known: Vec<&str> = self.defs.keys().take(MAX_LISTED).map(|name| &**name).collect();
            let more = if self.defs.len() > MAX_LISTED { " and others" } else { "" };
            error!("unknown pass {name:?}; the passes are {}{more}", known.join(", "))
        })
    }

    /// Every pass, scheduled or not, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &PassDef> {
        self.defs.values()
    }

    /// The pipeline, in order.
    pub fn pipeline(&self) -> impl Iterator<Item = Step<'_>> {
        let parts = [(&self.begin, Some(Position::Begin)), (&self.optimise, None), (&self.end, Some(Position::End))];
        parts.into_iter().flat_map(move |(defs, position)| {
            defs.iter().map(move |def| Step { def, position, is_disabled: self.disabled.contains(&def.name) })
        })
    }

    fn resolve(&self, names: &[&str]) -> Result<Vec<PassDef>> {
        names.iter().map(|name| self.get(name).cloned()).collect()
    }
}
