//! Evaluates functions into one graph, or into one region.

use porcini_ir::{Graph, Provenance, Source, Type, ValueId};
use porcini_ops::{Builder, Exprs, Site, one};
use porcini_tensor::{Context, Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::control::Tail;
use super::literal;
use super::node::MindNode;
use super::program::{Callee, Primitive, Program, Reading};
use super::proto::{GraphProto, NodeProto};
use super::translate::Translate;
use super::value::Value;

/// A graph being built.
pub(super) struct Scope<'a> {
    pub(super) program: &'a Program<'a>,
    pub(super) graph: Graph,
    /// The model's weights. A region has none, and is given those that it needs as arguments.
    pub(super) weights: FxHashMap<&'a str, ValueId>,
    /// The values that a write must not reach: a region's captures, and tensors that share memory in MindSpore.
    pub(super) shared: FxHashSet<ValueId>,
    /// That of the node being evaluated.
    pub(super) provenance: Provenance,
    /// How many calls and regions enclose that node.
    pub(super) depth: usize,
    /// How many regions do.
    pub(super) nesting: usize,
}

/// The names that one call has defined.
type Frame<'a> = FxHashMap<&'a str, Value>;

impl<'a> Scope<'a> {
    pub(super) fn new(program: &'a Program<'a>) -> Self {
        let (graph, weights, shared, provenance) = Default::default();
        Self { program, graph, weights, shared, provenance, depth: 0, nesting: 0 }
    }

    pub(super) fn build(
        &mut self,
        build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<Exprs<'b>>,
    ) -> Result<Vec<ValueId>> {
        let site = Site { before: None, provenance: self.provenance.clone() };
        Builder::edit(&mut self.graph, self.program.registry, site, build)
    }

    pub(super) fn tensor(&mut self, value: &Value) -> Result<ValueId> {
        Ok(self.build(|b| one(value.expr(b)?))?[0])
    }

    /// Adds a function's nodes, and gives its result.
    pub(super) fn inline(&mut self, function: usize, arguments: Vec<Value>, tail: &Tail) -> Result<Value> {
        const MAX_DEPTH: usize = 256;
        ensure!(self.depth < MAX_DEPTH, Limit: "calls nest more than {MAX_DEPTH} deep");
        let proto = self.program.functions[function];
        let (takes, given) = (proto.input.len(), arguments.len());
        ensure!(takes == given, "the function {:?} takes {takes} arguments, not {given}", proto.name);
        let [output] = &proto.output[..] else {
            return Err(error!("the function {:?} has no single result", proto.name));
        };
        let mut frame: Frame = proto.input.iter().map(|input| &*input.name).zip(arguments).collect();
        let (last, outer) = (self.last_step(proto, &output.name), self.provenance.clone());
        self.program.spend(16 * (1 + proto.node.len()))?;

        self.depth += 1;
        let mut ending = None;
        for node in &proto.node {
            let Some(callee) = self.program.callee(node) else { continue };
            self.provenance = self.provenance_of(node);
            let inputs = node.input.iter().map(|name| self.value(&frame, name)).collect::<Result<Vec<_>>>();
            let inputs = inputs.at(|| node.label().escape_debug())?;
            self.program.spend(inputs.iter().map(Value::size).sum::<usize>() / 16)?;
            let result = match callee {
                Callee::Named(name) if node.result() == last => {
                    ending.insert(self.call(&self.value(&frame, name)?, inputs, tail)?).clone()
                }
                Callee::Named(name) => self.call(&self.value(&frame, name)?, inputs, &Tail::default())?,
                Callee::Primitive(primitive) => {
                    let place = || format!("{} ({})", node.label().escape_debug(), primitive.op.escape_debug());
                    self.apply(primitive, node, &inputs, &mut frame).at(place)?
                }
            };
            frame.insert(node.result(), result);
        }
        (self.depth, self.provenance) = (self.depth - 1, outer);
        ending.map_or_else(|| tail.leave(self.value(&frame, &output.name)?), Ok)
    }

    /// The name of a function's result, less the `Depend` nodes that wrap it. If that is a call, it is a tail call.
    fn last_step(&self, function: &'a GraphProto, output: &'a str) -> &'a str {
        function.node.iter().rev().fold(output, |name, node| match (self.program.callee(node), node.input.first()) {
            (Some(Callee::Primitive(Primitive { op: "Depend", .. })), Some(inner)) if node.result() == name => inner,
            _ => name,
        })
    }

    fn value(&self, frame: &Frame, name: &str) -> Result<Value> {
        let own = frame.get(name).cloned().or_else(|| self.weights.get(name).copied().map(Value::Computed));
        own.map_or_else(|| self.program.global(name), Ok)
    }

    fn provenance_of(&self, node: &NodeProto) -> Provenance {
        let mut provenance = Provenance::named(node.label());
        for proto in &node.primal_attr {
            if let Some(attr) = literal::attribute(self.program.file, proto).ok().and_then(|value| value.attr()) {
                provenance.primal_attrs.set(&*proto.name, attr);
            }
        }
        provenance
    }

    fn apply(
        &mut self,
        primitive: Primitive<'a>,
        node: &'a NodeProto,
        inputs: &[Value],
        frame: &mut Frame<'a>,
    ) -> Result<Value> {
        let result = match self.program.reading(primitive).ok_or_else(|| error!(Unsupported: "unsupported"))? {
            Reading::Structure(resolve) => return resolve(self, inputs),
            Reading::Operator(translate) => self.translate(translate, primitive, node, inputs)?,
        };
        let is_write = primitive.op.starts_with("Inplace");
        if primitive.op.ends_with("View") {
            let both = inputs.iter().take(1).chain(result.leaves());
            self.shared.extend(both.filter_map(Value::computed));
        } else if let (true, Some(target), Some(name)) = (is_write, inputs.first(), node.input.first()) {
            let is_seen_elsewhere =
                |value| self.graph.source(value) == Source::Parameter || self.shared.contains(&value);
            let is_private = !target.computed().is_some_and(is_seen_elsewhere);
            ensure!(is_private, Unsupported: "it writes into a weight, a view, or a tensor from outside its branch");
            frame.insert(name, result.clone());
        }
        Ok(result)
    }

    fn translate(
        &mut self,
        translate: Translate,
        primitive: Primitive<'a>,
        proto: &'a NodeProto,
        inputs: &[Value],
    ) -> Result<Value> {
        let (program, mut is_tuple) = (self.program, false);
        let operands = &inputs[..inputs.iter().rposition(|input| *input != Value::Monad).map_or(0, |last| last + 1)];
        let recorded = proto.recorded().map(literal::recorded_types).unwrap_or_default();
        let is_recorded_tuple = proto.recorded().is_some_and(|it| it.is_tuple());
        let results = self.build(|b| {
            let node = MindNode::new(b, program, primitive, operands, &recorded);
            let results = translate(&node)?;
            is_tuple = node.finish()? || results.len() != 1 || (is_recorded_tuple && recorded.len() == 1);
            results.iter().zip(&recorded).try_for_each(|(y, ty)| check_sizes(&y.ty(), ty.as_ref()))?;
            // The types of indices and of promoted operands are MindSpore's to choose.
            let dtypes = recorded.iter().map(|ty| ty.as_ref().map(|ty| ty.dtype)).chain(std::iter::repeat(None));
            Ok(results
                .iter()
                .zip(dtypes)
                .map(|(y, dtype)| b.expr(y.cast(dtype.unwrap_or(y.dtype())).value()))
                .collect())
        })?;
        program.spend(16 * results.len())?;
        if is_tuple { Value::tuple(results.into_iter().map(Value::Computed)) } else { Ok(Value::Computed(results[0])) }
    }
}

/// An operator's options have changed from release to release. One that was misread mostly shows in the result's sizes.
fn check_sizes(own: &Type, recorded: Option<&Type>) -> Result<()> {
    let Some(recorded) = recorded.filter(|recorded| recorded.rank() == own.rank()) else { return Ok(()) };
    let mut pairs = own.dims.iter().flatten().zip(recorded.dims.iter().flatten());
    let agree = pairs.all(|(a, b)| a.known().zip(b.known()).is_none_or(|(a, b)| a == b));
    ensure!(agree, "it gives {own}, but the file records {recorded}");
    Ok(())
}
