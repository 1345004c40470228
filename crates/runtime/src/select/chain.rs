//! Element-wise nodes that can run as one program, with nothing but the last result in memory.

use std::collections::BTreeMap;

use porcini_kernels::{BinaryOp, Exactness, Program, ProgramBuilder, UnaryOp};
use porcini_ops::builtin::*;
use porcini_ops::{Grid, OpRegistry, operand_type};
use rustc_hash::FxHashMap;

use super::integer::integer_type;
use super::prelude::*;

/// With their operands, this many nodes always fit a program's registers.
const MAX_NODES: usize = 16;

/// What a node does to its operands, once all are `f32`.
#[derive(Clone, Copy)]
pub(super) enum Instruction {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Select,
    /// A conversion that loading has done already.
    Keep,
    IsNonZero,
    /// A conversion that storing will do, so nothing may follow it.
    Narrow,
}

pub(super) fn instruction(graph: &Graph, ops: &OpRegistry, node: &Node) -> Option<Instruction> {
    use Instruction::{Binary, Unary};
    let (from, to) = (graph.ty(node.input(0)?).dtype, graph.ty(*node.outputs.first()?).dtype);
    // Constant weights are widened once, and not by a step.
    if let Some(grid) = Grid::of(graph, node).filter(|_| node.input(0).and_then(|x| graph.constant(x)).is_none()) {
        let (scale, zero, bounds) = (grid.scale, grid.zero as f32, grid.bounds().map(|bound| bound as f32));
        return Some(Unary(match to {
            DType::F32 => UnaryOp::Dequantise { scale, zero },
            _ => UnaryOp::Quantise { scale, zero, bounds },
        }));
    }
    if *node.op == *Cast::NAME {
        let is_exact = matches!(
            from,
            DType::F32
                | DType::F16
                | DType::Bool
                | DType::U8
                | DType::I8
                | DType::U4
                | DType::I4
                | DType::U16
                | DType::I16
        );
        return match to {
            _ if !is_exact && !matches!(from, DType::I32 | DType::I64) => None,
            DType::F32 => Some(Instruction::Keep),
            DType::Bool => Some(Instruction::IsNonZero),
            _ => {
                (from == DType::F32 && (to == DType::F16 || integer_type(to).is_some())).then_some(Instruction::Narrow)
            }
        };
    }
    node.operands().all(|value| matches!(graph.ty(value).dtype, DType::F32 | DType::Bool)).then_some(())?;
    let bound = |index, open: f32| match operand_type(graph, ops, node, index) {
        Some(ty) => ty.as_constant()?.item::<f64>().ok().map(|bound| bound as f32).filter(|bound| !bound.is_nan()),
        None => Some(open),
    };
    Some(match &*node.op {
        Add::NAME => Binary(BinaryOp::Add),
        Sub::NAME => Binary(BinaryOp::Sub),
        Mul::NAME => Binary(BinaryOp::Mul),
        Div::NAME => Binary(BinaryOp::Div),
        Pow::NAME => Binary(BinaryOp::Pow),
        Min::NAME => Binary(BinaryOp::Min),
        Max::NAME => Binary(BinaryOp::Max),
        Equal::NAME => Binary(BinaryOp::Equal),
        Less::NAME => Binary(BinaryOp::Less),
        LessOrEqual::NAME => Binary(BinaryOp::LessOrEqual),
        And::NAME => Binary(BinaryOp::And),
        Or::NAME => Binary(BinaryOp::Or),
        Where::NAME => Instruction::Select,
        Neg::NAME => Unary(UnaryOp::Neg),
        Abs::NAME => Unary(UnaryOp::Abs),
        Sign::NAME => Unary(UnaryOp::Sign),
        Floor::NAME => Unary(UnaryOp::Floor),
        Ceil::NAME => Unary(UnaryOp::Ceil),
        Round::NAME => Unary(UnaryOp::Round),
        Sqrt::NAME => Unary(UnaryOp::Sqrt),
        Exp::NAME => Unary(UnaryOp::Exp),
        Log::NAME => Unary(UnaryOp::Log),
        Sin::NAME => Unary(UnaryOp::Sin),
        Cos::NAME => Unary(UnaryOp::Cos),
        Tanh::NAME => Unary(UnaryOp::Tanh),
        Sigmoid::NAME => Unary(UnaryOp::Sigmoid),
        Erf::NAME => Unary(UnaryOp::Erf),
        IsNaN::NAME => Unary(UnaryOp::IsNan),
        Not::NAME => Unary(UnaryOp::Not),
        Expm1::NAME => Unary(UnaryOp::Each(f32::exp_m1)),
        Log1p::NAME => Unary(UnaryOp::Each(f32::ln_1p)),
        Tan::NAME => Unary(UnaryOp::Each(f32::tan)),
        Asin::NAME => Unary(UnaryOp::Each(f32::asin)),
        Acos::NAME => Unary(UnaryOp::Each(f32::acos)),
        Atan::NAME => Unary(UnaryOp::Each(f32::atan)),
        Sinh::NAME => Unary(UnaryOp::Each(f32::sinh)),
        Cosh::NAME => Unary(UnaryOp::Each(f32::cosh)),
        FMod::NAME => Binary(BinaryOp::Each(|a, b| a % b)),
        Mod::NAME => Binary(BinaryOp::Each(|a, b| Mod::of_floats(a.into(), b.into()) as f32)),
        Silu::NAME => Unary(UnaryOp::Silu),
        Softplus::NAME => Unary(UnaryOp::Softplus),
        HardSwish::NAME => Unary(UnaryOp::HardSwish),
        Relu::NAME => Unary(UnaryOp::Clamp { min: 0.0, max: f32::INFINITY }),
        Clip::NAME => Unary(UnaryOp::Clamp { min: bound(1, f32::NEG_INFINITY)?, max: bound(2, f32::INFINITY)? }),
        Gelu::NAME => Unary(if Gelu::of(node)?.approximate { UnaryOp::GeluTanh } else { UnaryOp::Gelu }),
        LeakyRelu::NAME => Unary(UnaryOp::LeakyRelu { alpha: LeakyRelu::of(node)?.alpha as f32 }),
        HardSigmoid::NAME => {
            let HardSigmoid { alpha, beta } = HardSigmoid::of(node)?;
            Unary(UnaryOp::HardSigmoid { alpha: alpha as f32, beta: beta as f32 })
        }
        _ => return None,
    })
}

pub(super) fn is_supported(graph: &Graph, ops: &OpRegistry, node: &Node) -> bool {
    instruction(graph, ops, node).is_some()
}

/// Nodes in order, of one shape, whose results are all read only among them but for the last.
#[derive(Clone)]
pub(super) struct Chain {
    pub(super) links: Vec<(NodeId, Instruction)>,
    pub(super) result: ValueId,
}

impl Chain {
    /// The chain that does nothing to a node's result.
    pub(super) fn empty(selector: &Selector, id: NodeId) -> Self {
        Self { links: Vec::new(), result: selector.result(id) }
    }

    /// The longest chain that ends in `last`.
    pub(super) fn ending_in(selector: &Selector, last: NodeId) -> Option<Self> {
        let Selector { graph, ops, .. } = *selector;
        let mut chain = Self::empty(selector, last);
        // Taking the latest candidate first means that all of its readers have been decided.
        let mut candidates = BTreeMap::from([(0, last)]);
        while let Some((_, id)) = candidates.pop_last().filter(|_| chain.links.len() < MAX_NODES) {
            if let Some(instruction) = instruction(graph, ops, &graph[id])
                && (id == last
                    || !matches!(instruction, Instruction::Narrow) && chain.can_absorb(selector, selector.result(id)))
            {
                chain.links.push((id, instruction));
                let producers = graph[id].operands().filter_map(|value| selector.planned_producer(value));
                candidates.extend(producers.map(|producer| (selector.positions[&producer], producer)));
            }
        }
        chain.links.reverse();
        (!chain.links.is_empty()).then_some(chain)
    }

    /// Whether only this chain reads a value, and reads each element once.
    pub(super) fn can_absorb(&self, selector: &Selector, value: ValueId) -> bool {
        let is_private = selector.graph.uses(value).all(|reader| self.links.iter().any(|(id, _)| *id == reader.node));
        is_private && !selector.graph.is_output(value) && selector.ty(value).same_shape(selector.ty(self.result))
    }

    /// The values that it reads from outside, in the order of first use, without single numbers.
    pub(super) fn inputs(&self, selector: &Selector) -> Vec<ValueId> {
        let mut inputs = Vec::new();
        for value in self.links.iter().flat_map(|(id, _)| selector.graph[*id].operands()) {
            let is_inner = self.links.iter().any(|(id, _)| selector.result(*id) == value);
            if !is_inner && number(selector, value).is_none() && !inputs.contains(&value) {
                inputs.push(value);
            }
        }
        inputs
    }

    /// The program, for inputs in the given order.
    pub(super) fn program(&self, selector: &Selector, inputs: &[ValueId]) -> Option<Program> {
        let mut builder = ProgramBuilder::new();
        let mut registers: FxHashMap<_, _> =
            inputs.iter().zip(0..).map(|(&value, i)| (value, builder.input(i))).collect();
        for &(id, instruction) in &self.links {
            let operand =
                |value| registers.get(&value).copied().or_else(|| Some(builder.constant(number(selector, value)?)));
            let args: Vec<_> = selector.graph[id].operands().map(operand).collect::<Option<_>>()?;
            let result = match instruction {
                Instruction::Unary(UnaryOp::Gelu) if selector.exactness(id) == Exactness::Narrow => {
                    builder.unary(UnaryOp::GeluRough, args[0])
                }
                Instruction::Unary(op) => builder.unary(op, args[0]),
                Instruction::Binary(op) => builder.binary(op, args[0], args[1]),
                Instruction::Select => builder.select(args[0], args[1], args[2]),
                Instruction::Keep | Instruction::Narrow => args[0],
                Instruction::IsNonZero if selector.result(id) == self.result => args[0],
                Instruction::IsNonZero => [UnaryOp::Not; 2].into_iter().fold(args[0], |x, op| builder.unary(op, x)),
            };
            registers.insert(selector.result(id), result);
        }
        builder.finish(registers[&self.result]).ok()
    }
}

/// The only element of a constant.
pub(super) fn number(selector: &Selector, value: ValueId) -> Option<f32> {
    selector.graph.constant(value).filter(|tensor| tensor.len() == 1)?.item::<f64>().ok().map(|number| number as f32)
}
