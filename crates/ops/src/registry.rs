//! The table of operators, and of the rules that users have for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use porcini_ir::{Graph, Name, Node};
use porcini_tensor::{DType, Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::builtin::{If, Loop};
use crate::define::Origin;
use crate::user::Rules;
use crate::{Gradient, Implementation, ImportRule, Key, Kind, Op, OpDef, Rule};

/// What [`OpRegistry::seal`] puts after an operator's name.
const SEAL: char = '*';

/// Operators by name. A registry is a value: build one, then share it. A clone costs nothing until it is changed.
#[derive(Clone, Default)]
pub struct OpRegistry(Arc<Tables>);

#[derive(Clone, Default)]
struct Tables {
    defs: FxHashMap<Name, Arc<OpDef>>,
    rules: FxHashMap<Key, Rules>,
    /// By file format and source operator.
    imports: FxHashMap<(String, String), ImportRule>,
    /// The names of built-ins that a user's code may compute.
    overridden: FxHashSet<Name>,
    seals_gradients: bool,
}

/// What to do when an entry is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfTaken {
    /// Give an error.
    Refuse,
    /// Take its place.
    Replace,
}

impl OpRegistry {
    /// The built-in operators.
    pub fn builtin() -> Self {
        Self::with_gradients(crate::builtin::gradients().collect())
    }

    /// The built-in operators with no gradient rules, whose code a program then need not hold.
    pub fn builtin_forward() -> Self {
        Self::with_gradients(FxHashMap::default())
    }

    fn with_gradients(mut gradients: FxHashMap<&str, crate::Gradient>) -> Self {
        let mut registry = Self::default();
        for def in crate::builtin::defs() {
            let rules = Rules { gradient: gradients.remove(&*def.signature.name), ..Rules::default() };
            let def = OpDef { origin: Origin::Builtin, rules, ..def };
            registry
                .register(def, IfTaken::Refuse)
                .expect("built-in operators are well formed and have distinct names");
        }
        registry
    }

    /// Adds an operator.
    pub fn register(&mut self, def: OpDef, if_taken: IfTaken) -> Result<()> {
        def.signature.check()?;
        let name = def.signature.name.clone();
        ensure!(!name.ends_with(SEAL), "an operator's name cannot end in {SEAL:?}");
        if let Some(earlier) = self.0.defs.get(&name).cloned() {
            ensure!(if_taken == IfTaken::Replace, "the operator {name} is already registered; replace it explicitly");
            self.note_override(&earlier)?;
        }
        Arc::make_mut(&mut self.0).defs.insert(name, Arc::new(def));
        Ok(())
    }

    /// Adds a rule for an operator that is registered. It outranks the one in the operator's definition.
    pub fn set_rule(&mut self, key: Key, rule: Rule, if_taken: IfTaken) -> Result<()> {
        let def = match &key {
            Key::Name(name) => self.get(name)?,
            Key::Type(ty) => {
                let def = self.0.defs.values().find(|def| def.ty == *ty);
                def.ok_or_else(|| error!("no operator of this type is in the registry"))?
            }
        };
        let (def, noun) = (def.clone(), rule.noun());
        let is_taken = def.has_own(&rule) || self.0.rules.get(&key).is_some_and(|rules| rules.has_like(&rule));
        let name = &def.signature.name;
        ensure!(!is_taken || if_taken == IfTaken::Replace, "{name} already has a {noun}; replace it explicitly");
        self.note_override(&def)?;
        Arc::make_mut(&mut self.0).rules.entry(key).or_default().set(rule);
        Ok(())
    }

    /// Says how one of a file format's operators is imported.
    pub fn set_import(&mut self, format: &str, op: &str, rule: ImportRule, if_taken: IfTaken) -> Result<()> {
        let is_free = if_taken == IfTaken::Replace || self.import(format, op).is_none();
        ensure!(is_free, "{op} of {format} already has an import rule; replace it explicitly");
        Arc::make_mut(&mut self.0).imports.insert((format.to_owned(), op.to_owned()), rule);
        Ok(())
    }

    fn note_override(&mut self, def: &OpDef) -> Result<()> {
        let name = &def.signature.name;
        ensure!(![If::NAME, Loop::NAME].contains(&&**name), Unsupported: "control flow, such as {name}, cannot be replaced");
        if def.is_builtin() {
            Arc::make_mut(&mut self.0).overridden.insert(name.clone());
        }
        Ok(())
    }

    /// The operator with this name.
    pub fn get(&self, name: &str) -> Result<&Arc<OpDef>> {
        let def = self.0.defs.get(name.strip_suffix(SEAL).unwrap_or(name));
        def.ok_or_else(|| error!(Unsupported: "unknown operator {name:?}"))
    }

    /// The user's reading of one of a file format's operators.
    pub fn import(&self, format: &str, op: &str) -> Option<&ImportRule> {
        (!self.0.imports.is_empty()).then(|| self.0.imports.get(&(format.to_owned(), op.to_owned())))?
    }

    /// The kind of a node's operator.
    pub fn kind(&self, node: &Node) -> Kind {
        self.0.defs.get(&node.op).map_or(Kind::General, |def| def.signature.kind)
    }

    /// Every operator, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &OpDef> {
        let mut defs: Vec<&OpDef> = self.0.defs.values().map(Arc::as_ref).collect();
        defs.sort_by_key(|def| &def.signature.name);
        defs.into_iter()
    }

    /// An operator's rules, from the one that wins to the one in its definition.
    pub(crate) fn rules<'a>(&'a self, def: &'a OpDef) -> impl Iterator<Item = &'a Rules> + Clone {
        let keys = (!self.0.rules.is_empty()).then(|| [def.into(), Key::Name(def.signature.name.clone())]);
        keys.into_iter().flatten().filter_map(|key| self.0.rules.get(&key)).chain([&def.rules])
    }

    /// The user's code that is an operator's reference. A kernel stands in where there is nothing else.
    pub(crate) fn reference<'a>(&'a self, def: &'a OpDef, dtype: Option<DType>) -> Option<&'a Implementation> {
        let reference = self.rules(def).filter_map(|rules| rules.reference.as_ref()).find(|code| code.takes(dtype));
        reference.or_else(|| self.kernel(def, dtype).filter(|_| def.origin == Origin::UserWithoutReference))
    }

    fn kernel<'a>(&'a self, def: &'a OpDef, dtype: Option<DType>) -> Option<&'a Implementation> {
        self.rules(def).filter_map(|rules| rules.kernel.as_ref()).find(|code| code.takes(dtype))
    }

    /// An operator's gradient rule. A composite that has none is differentiated through its expansion.
    pub fn gradient<'a>(&'a self, def: &'a OpDef) -> Option<&'a Gradient> {
        self.rules(def).find_map(|rules| rules.gradient.as_ref())
    }

    /// Whether an operator's gradient rule is Porcini's own.
    pub(crate) fn has_builtin_gradient(&self, def: &OpDef) -> bool {
        def.is_builtin() && self.gradient(def).zip(def.rules.gradient.as_ref()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }

    /// The user's code that runs a node, if it is a user's code that does.
    pub fn implementation(&self, graph: &Graph, node: &Node) -> Option<&Implementation> {
        let def = self.get(&node.op).ok()?;
        let dtype = || crate::operand_type(graph, self, node, 0).map(|ty| ty.dtype);
        let dtype = (!def.is_builtin() || self.0.overridden.contains(&def.signature.name)).then(dtype)?;
        self.kernel(def, dtype).or_else(|| self.reference(def, dtype))
    }

    /// Renames the nodes of built-ins that a user has replaced, so that no rewrite or kernel takes them for its own.
    pub fn seal(&self, graph: &mut Graph) {
        for id in if self.0.overridden.is_empty() { Vec::new() } else { graph.node_ids() } {
            let node = &graph[id];
            let is_users = || {
                let def = &self.0.defs[&node.op];
                let has_gradient = self.rules(def).filter(|rules| rules.gradient.is_some()).count()
                    > usize::from(def.rules.gradient.is_some());
                !def.is_builtin()
                    || self.implementation(graph, node).is_some()
                    || (self.0.seals_gradients && has_gradient)
            };
            if self.0.overridden.contains(&node.op) && is_users() {
                graph.set_op(id, format!("{}{SEAL}", node.op));
            }
        }
    }

    /// The same registry for a graph that has yet to be differentiated, where a replaced gradient rule seals too.
    #[must_use]
    pub fn before_differentiating(&self) -> Self {
        Self(Arc::new(Tables { seals_gradients: true, ..Tables::clone(&self.0) }))
    }

    /// Undoes [`OpRegistry::seal`].
    pub fn unseal(&self, graph: &mut Graph) {
        for id in if self.0.overridden.is_empty() { Vec::new() } else { graph.node_ids() } {
            if let Some(name) = graph[id].op.strip_suffix(SEAL).map(Name::from) {
                graph.set_op(id, name);
            }
        }
    }

    /// Lists every operator of a graph and its regions that is not registered.
    pub fn check_known(&self, graph: &Graph) -> Result<()> {
        let listed = list_ops(graph, &|_, node| self.get(&node.op).is_err());
        ensure!(listed.is_empty(), Unsupported: "these operators or host functions are not registered: {listed}");
        Ok(())
    }

    /// Lists every operator of a graph and its regions that nothing can compute.
    pub fn check_implemented(&self, graph: &Graph) -> Result<()> {
        let is_bare = |node: &Node| self.get(&node.op).is_ok_and(|def| def.origin == Origin::UserWithoutReference);
        let listed = list_ops(graph, &|graph, node| is_bare(node) && self.implementation(graph, node).is_none());
        ensure!(listed.is_empty(), Unsupported: "these operators have no implementation for their operands: {listed}");
        Ok(())
    }
}

/// The operators of the nodes that are picked, each with the first such node.
fn list_ops(graph: &Graph, picks: &dyn Fn(&Graph, &Node) -> bool) -> String {
    let (mut pending, mut found) = (vec![graph], BTreeMap::new());
    while let Some(graph) = pending.pop() {
        for (_, node) in graph.nodes() {
            pending.extend(&node.regions);
            if picks(graph, node) {
                found.entry(&node.op).or_insert(&node.provenance.name);
            }
        }
    }
    let describe = |(op, node): (&Name, &Name)| match &**node {
        "" => op.escape_debug().to_string(),
        _ => format!("{} (node {node:?})", op.escape_debug()),
    };
    found.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
