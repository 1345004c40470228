//! Traces a NaN or an infinity among a graph's outputs back to where it arose.

use std::collections::HashMap;
use std::fmt;

use porcini_ir::{Graph, Name, NodeId, Source, ValueId};
use porcini_ops::builtin::{ReduceMax, ReduceMin};
use porcini_ops::{Builder, Site};
use porcini_tensor::{Result, Tensor};

use crate::Model;
use crate::compile::Compiler;

/// Where a NaN or an infinity first arose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NonFinite {
    /// The name of the node, or of the input or parameter that held it from the start.
    pub name: Name,
    /// The node's operator.
    pub op: Option<Name>,
    /// The node whose gradient that one helps to compute.
    pub forward_node: Option<Name>,
    /// Whether it was a NaN there, and not yet an infinity.
    pub is_nan: bool,
}

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, name) = (if self.is_nan { "a NaN" } else { "an infinity" }, &self.name);
        match (&self.op, &self.forward_node) {
            (None, _) => write!(f, "{name:?} holds {what}"),
            (Some(op), None) => write!(f, "{what} first arises in {name:?} ({op})"),
            (Some(op), Some(forward)) => write!(f, "{what} first arises in the gradient of {forward:?} ({op})"),
        }
    }
}

impl Model {
    /// Runs it, and says where a NaN or an infinity among its outputs first arose. It compiles the model once more.
    ///
    /// One that reaches no output is no fault, and nor is a mask's: an infinity in a constant, or `-inf` in an input.
    pub fn trace_non_finite(&self, inputs: &[(&str, &Tensor)]) -> Result<Option<NonFinite>> {
        self.with_variant(inputs, |compiled, inputs| trace_non_finite(&self.compiler, &compiled.optimised, inputs))
    }
}

/// The worst that a value holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worst {
    Finite,
    MinusInfinity,
    Infinity,
    NaN,
}

impl Worst {
    fn of(tensor: &Tensor) -> Result<Self> {
        let rank = |x: f64| match x {
            f64::NEG_INFINITY => Self::MinusInfinity,
            f64::INFINITY => Self::Infinity,
            _ if x.is_nan() => Self::NaN,
            _ => Self::Finite,
        };
        let elements = if tensor.dtype().is_float() { tensor.numbers()? } else { Vec::new() };
        Ok(elements.into_iter().map(rank).max().unwrap_or(Self::Finite))
    }
}

/// What a value holds, and where that arose unless it is meant.
type Finding = (Worst, Option<NonFinite>);

/// [`Model::trace_non_finite`] for a graph whose types are inferred, with inputs in its order.
pub(crate) fn trace_non_finite(compiler: &Compiler, graph: &Graph, inputs: &[&Tensor]) -> Result<Option<NonFinite>> {
    let measured = measure(compiler, graph, inputs)?;
    let mut found: HashMap<ValueId, Finding> = HashMap::new();
    let finding = |found: &HashMap<_, Finding>, x: ValueId| -> Result<Finding> {
        let given = || graph.inputs().iter().position(|&input| input == x).map(|index| inputs[index]);
        let Some(tensor) = graph.constant(x).or_else(given) else {
            return Ok(found.get(&x).cloned().unwrap_or((Worst::Finite, None)));
        };
        let (worst, name) = (Worst::of(tensor)?, graph.name(x).cloned().unwrap_or_else(|| "a constant".into()));
        let is_fault = worst == Worst::NaN || (worst == Worst::Infinity && graph.source(x) != Source::Constant);
        Ok((worst, is_fault.then_some(NonFinite { name, op: None, forward_node: None, is_nan: worst == Worst::NaN })))
    };
    for (id, node) in graph.nodes() {
        for y in &node.outputs {
            if measured.get(y).map_or(!graph.ty(*y).dtype.is_container(), |&worst| worst == Worst::Finite) {
                continue;
            }
            let mut operands = node.operands().map(|x| finding(&found, x)).collect::<Result<Vec<_>>>()?;
            operands.sort_by_key(|(worst, origin)| std::cmp::Reverse((origin.is_some(), *worst == Worst::NaN, *worst)));
            let (before, origin) = operands.into_iter().next().unwrap_or((Worst::Finite, None));
            // A container is not measured, and holds what it was given.
            let worst = measured.get(y).copied().unwrap_or(before);
            found.insert(*y, (worst, origin.or_else(|| (worst > before).then(|| arisen(graph, id, worst)))));
        }
    }
    let findings = graph.outputs().iter().map(|output| finding(&found, output.value)).collect::<Result<Vec<_>>>()?;
    Ok(findings.into_iter().find_map(|(_, origin)| origin))
}

fn arisen(graph: &Graph, id: NodeId, worst: Worst) -> NonFinite {
    let (op, provenance) = (Some(graph[id].op.clone()), &graph[id].provenance);
    let (name, forward_node) = (provenance.name.clone(), provenance.forward_node().map(Name::from));
    NonFinite { name, op, forward_node, is_nan: worst == Worst::NaN }
}

/// Runs the graph on its kernels, with each float result reduced to its extremes as soon as it is made.
fn measure(compiler: &Compiler, graph: &Graph, inputs: &[&Tensor]) -> Result<HashMap<ValueId, Worst>> {
    let (mut probed, mut values) = (graph.clone(), Vec::new());
    probed.take_outputs();
    for (id, node) in graph.nodes() {
        for &y in node.outputs.iter().filter(|&&y| graph.ty(y).dtype.is_float()) {
            let site = Site { before: graph.next(id), provenance: node.provenance.clone() };
            let extremes = Builder::edit(&mut probed, compiler.ops(), site, |b| {
                let (y, zero) = (b.expr(y).widened(), b.expr(y).widened().like(0.0));
                // With zero among them, an empty tensor's extremes are finite too.
                let most = y.apply(ReduceMax { keep_dims: false }).max(zero);
                Ok([most, y.apply(ReduceMin { keep_dims: false }).min(zero)].into_iter().collect())
            })?;
            extremes.into_iter().for_each(|extreme| probed.add_output("", extreme));
            values.push(y);
        }
    }
    let extremes = compiler.executable(probed)?.run(inputs)?;
    let worst = |pair: &[Tensor]| -> Result<_> { Ok(Worst::of(&pair[0])?.max(Worst::of(&pair[1])?)) };
    values.into_iter().zip(extremes.chunks(2)).map(|(value, pair)| Ok((value, worst(pair)?))).collect()
}
