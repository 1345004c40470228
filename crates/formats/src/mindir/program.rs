//! A model's functions, constants and primitives, which share one namespace.

use std::cell::{Cell, RefCell};

use porcini_ops::OpRegistry;
use porcini_tensor::{Context, Result, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, PrimitiveProto};
use super::structure::{self, Resolve};
use super::translate::{self, Translate};
use super::value::{Kind, Value};
use super::{literal, user};
use crate::idioms::UnknownOperators;
use crate::storage::Storage;

pub(super) struct Program<'a> {
    pub(super) file: &'a Storage,
    pub(super) registry: &'a OpRegistry,
    /// The revision of the format, which is 0 in 1.x.
    pub(super) version: i64,
    pub(super) functions: Vec<&'a GraphProto>,
    /// The functions that each one names.
    callees: Vec<Vec<usize>>,
    /// Constants and functions. A constant is written in one graph, and used from any.
    globals: FxHashMap<&'a str, Result<Value>>,
    primitives: FxHashMap<&'a str, &'a PrimitiveProto>,
    readings: FxHashMap<&'static str, Reading>,
    /// The functions that head the loops being built, from the outside in.
    pub(super) open_loops: RefCell<Vec<usize>>,
    steps_left: Cell<usize>,
}

/// An operator with its attributes, wherever the encoding keeps them.
#[derive(Clone, Copy)]
pub(super) struct Primitive<'a> {
    pub(super) op: &'a str,
    pub(super) attributes: &'a [AttributeProto],
    pub(super) instance_name: &'a str,
}

/// What a node applies.
pub(super) enum Callee<'a> {
    Primitive(Primitive<'a>),
    /// A function or a closure, by name.
    Named(&'a str),
}

/// How a primitive is read.
#[derive(Clone, Copy)]
pub(super) enum Reading {
    Structure(Resolve),
    Operator(Translate),
}

impl<'a> Program<'a> {
    pub(super) const ENTRY: usize = 0;
    const CONSTANT: &'static str = "Constant";
    /// Calls are inlined, so a small file could otherwise take any amount of time and memory.
    const SPARE_STEPS: usize = 1 << 22;

    pub(super) fn new(
        file: &'a Storage,
        registry: &'a OpRegistry,
        model: &'a ModelProto,
        entry: &'a GraphProto,
    ) -> Result<Self> {
        let functions: Vec<_> = std::iter::once(entry).chain(&model.functions).collect();
        let indices: FxHashMap<&str, usize> = functions.iter().map(|it| &*it.name).zip(0..).collect();
        let callees = |function: &&GraphProto| {
            let inputs = function.node.iter().flat_map(|node| &node.input).map(String::as_str);
            let called = function.node.iter().filter_map(|node| node.op_type.strip_prefix("REF::"));
            inputs.chain(called).filter_map(|name| indices.get(name).copied()).collect()
        };
        let nodes = || functions.iter().flat_map(|function| &function.node);
        let constants = nodes().filter(|node| node.op_type == Self::CONSTANT).map(|node| {
            let value = node.attribute.first().ok_or_else(|| error!("it has no value"));
            (node.result(), value.and_then(|value| literal::attribute(file, value)))
        });
        let closures = indices.iter().map(|(&name, &index)| (name, Value::group(Kind::Closure(index), Vec::new())));
        let operators = translate::all().map(|(name, translate)| (name, Reading::Operator(translate)));
        let program = Self {
            file,
            registry,
            version: model.mind_ir_version,
            callees: functions.iter().map(callees).collect(),
            globals: constants.chain(closures).collect(),
            primitives: model.primitives.iter().map(|primitive| (&*primitive.name, primitive)).collect(),
            readings: structure::all().map(|(name, it)| (name, Reading::Structure(it))).chain(operators).collect(),
            open_loops: RefCell::default(),
            steps_left: Cell::new(Self::SPARE_STEPS + 64 * nodes().count()),
            functions,
        };
        program.check_operators().map(|()| program)
    }

    /// `None` for a constant.
    pub(super) fn callee(&self, node: &'a NodeProto) -> Option<Callee<'a>> {
        let primitive = |op, attributes, instance_name| Callee::Primitive(Primitive { op, attributes, instance_name });
        let Some(name) = node.op_type.strip_prefix("REF::") else {
            return (node.op_type != Self::CONSTANT).then(|| primitive(&node.op_type, &node.attribute, ""));
        };
        let listed = self.primitives.get(name).copied();
        Some(listed.map_or(Callee::Named(name), |it| primitive(&it.op_type, &it.attribute, &it.instance_name)))
    }

    /// A user's rule comes before ours.
    pub(super) fn reading(&self, primitive: Primitive) -> Option<Reading> {
        let own = || self.readings.get(primitive.op).copied();
        let by_rule = user::by_rule(self.registry, primitive).map(Reading::Operator);
        by_rule.or_else(own).or_else(|| user::by_name(self.registry, primitive).map(Reading::Operator))
    }

    pub(super) fn global(&self, name: &str) -> Result<Value> {
        let Some(value) = self.globals.get(name) else {
            bail!("nothing defines {name:?}: the file is cut short or damaged")
        };
        value.clone().at(|| format!("the constant {name:?}"))
    }

    /// Whether one function can lead to a call of another, without going round a loop that is being built.
    pub(super) fn leads_to(&self, from: usize, to: usize) -> Result<bool> {
        let (mut pending, mut seen) = (vec![from], FxHashSet::from_iter(self.open_loops.borrow().iter().copied()));
        while let Some(function) = pending.pop() {
            self.spend(self.callees[function].len() / 16)?;
            if self.callees[function].contains(&to) {
                return Ok(true);
            }
            pending.extend(self.callees[function].iter().filter(|&&callee| seen.insert(callee)));
        }
        Ok(false)
    }

    pub(super) fn spend(&self, steps: usize) -> Result<()> {
        let left = self.steps_left.get().checked_sub(steps);
        self.steps_left.set(left.ok_or_else(|| error!(Limit: "its functions grow too large when they are inlined"))?);
        Ok(())
    }

    fn check_operators(&self) -> Result<()> {
        let mut unknown = UnknownOperators::default();
        for node in self.functions.iter().flat_map(|function| &function.node) {
            ensure!(node.output.len() == 1, "the node {:?} has {} outputs, not one", node.label(), node.output.len());
            match self.callee(node) {
                Some(Callee::Primitive(it)) if self.reading(it).is_none() => unknown.add(user::name(it), node.label()),
                _ => {}
            }
        }
        unknown.check()
    }
}
