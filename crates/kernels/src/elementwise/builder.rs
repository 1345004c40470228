//! Builds a [`Program`], dropping what is unused and sharing registers between values.

use super::machine::MAX_REGISTERS;
use super::{BinaryOp, Instruction, Operand, Program, Step, TernaryOp, UnaryOp};
use crate::simd::MAX_LANES;

/// A value in the [`ProgramBuilder`] that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(usize);

/// A program that keeps too many values alive at once. One of at most 64 inputs and operations never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an element-wise program can keep at most {MAX_REGISTERS} values alive at once")]
pub struct TooManyRegisters;

/// Builds a [`Program`], one operation at a time.
///
/// ```
/// use porcini_kernels::{BinaryOp, ProgramBuilder, UnaryOp};
///
/// let mut b = ProgramBuilder::new();
/// let (x, gate) = (b.input(0), b.input(1));
/// let gate = b.unary(UnaryOp::Sigmoid, gate);
/// let y = b.binary(BinaryOp::Mul, x, gate);
/// assert_eq!(b.finish(y).unwrap().inputs(), 2);
/// ```
#[derive(Clone, Debug, Default)]
pub struct ProgramBuilder {
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Constant(f32),
    Step(Step<Value>),
}

impl ProgramBuilder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads input number `index`.
    pub fn input(&mut self, index: usize) -> Value {
        self.push(Node::Step(Step::Load(index)))
    }

    /// The same number for every element.
    pub fn constant(&mut self, value: f32) -> Value {
        self.push(Node::Constant(value))
    }

    /// `op(x)`.
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.push(Node::Step(Step::Unary(op, x)))
    }

    /// `op(a, b)`.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.push(Node::Step(Step::Binary(op, [a, b])))
    }

    /// `if_true` where `condition` is not zero, and `if_false` elsewhere.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push(Node::Step(Step::Ternary(TernaryOp::Select, [condition, if_true, if_false])))
    }

    /// The program that computes `result`.
    pub fn finish(mut self, mut result: Value) -> Result<Program, TooManyRegisters> {
        // The last instruction is what writes the output, so it has to compute something.
        if matches!(self.nodes[result.0], Node::Constant(_) | Node::Step(Step::Load(_))) {
            result = self.push(Node::Step(Step::Copy(result)));
        }
        self.merge_steps(result);
        let mut uses = self.count_uses(result);
        let mut program = Program { instructions: Vec::new(), constants: Vec::new(), registers: 0, inputs: 0, cost: 0 };
        let mut places = vec![Operand::Constant(0); self.nodes.len()];
        let mut free = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            places[index] = match *node {
                _ if uses[index] == 0 => continue,
                Node::Constant(value) => {
                    program.constants.push([value; MAX_LANES]);
                    Operand::Constant(program.constants.len() - 1)
                }
                Node::Step(step) => {
                    // An operation may overwrite its own operand, since it reads each vector before it writes it.
                    let step = step.map(|Value(operand)| {
                        uses[operand] -= 1;
                        if let (0, Operand::Register(register)) = (uses[operand], places[operand]) {
                            free.push(register);
                        }
                        places[operand]
                    });
                    let target = free.pop().unwrap_or(program.registers);
                    program.append(Instruction { step, target });
                    Operand::Register(target)
                }
            };
        }
        if program.registers > MAX_REGISTERS { Err(TooManyRegisters) } else { Ok(program) }
    }

    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }

    /// Makes one pass over a chunk out of the commonest runs of several.
    fn merge_steps(&mut self, result: Value) {
        let uses = self.count_uses(result);
        for index in 0..self.nodes.len() {
            let private = |Value(at): Value| match self.nodes[at] {
                Node::Step(Step::Binary(op, operands)) if uses[at] == 1 => Some((op, operands)),
                _ => None,
            };
            let (op, operands) = match self.nodes[index] {
                Node::Step(Step::Binary(BinaryOp::Add, [x, y])) => match (private(x), private(y)) {
                    (Some((BinaryOp::Mul, [a, b])), _) => (TernaryOp::MulAdd, [a, b, y]),
                    (_, Some((BinaryOp::Mul, [a, b]))) => (TernaryOp::MulAdd, [a, b, x]),
                    _ => continue,
                },
                Node::Step(Step::Ternary(TernaryOp::Select, [test, scaled, x])) => {
                    match (private(test), private(scaled)) {
                        (Some((BinaryOp::Less, [a, bound])), Some((BinaryOp::Mul, [b, slope]))) if [a, b] == [x; 2] => {
                            (TernaryOp::ScaleBelow, [x, bound, slope])
                        }
                        _ => continue,
                    }
                }
                _ => continue,
            };
            self.nodes[index] = Node::Step(Step::Ternary(op, operands));
        }
    }

    /// How often each value is read on the way to `result`.
    fn count_uses(&self, result: Value) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        uses[result.0] = 1;
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let (Node::Step(step), 1..) = (node, uses[index]) {
                step.map(|Value(operand)| uses[operand] += 1);
            }
        }
        uses
    }
}

impl Program {
    fn append(&mut self, instruction: Instruction) {
        self.registers = self.registers.max(instruction.target + 1);
        match instruction.step {
            Step::Load(input) => self.inputs = self.inputs.max(input + 1),
            Step::Unary(op, _) => self.cost += op.cost(),
            Step::Binary(op, _) => self.cost += op.cost(),
            Step::Copy(_) | Step::Ternary(..) => self.cost += 1,
        }
        self.instructions.push(instruction);
    }
}

impl<T> Step<T> {
    fn map<U>(self, mut f: impl FnMut(T) -> U) -> Step<U> {
        match self {
            Self::Load(input) => Step::Load(input),
            Self::Copy(x) => Step::Copy(f(x)),
            Self::Unary(op, x) => Step::Unary(op, f(x)),
            Self::Binary(op, operands) => Step::Binary(op, operands.map(f)),
            Self::Ternary(op, operands) => Step::Ternary(op, operands.map(f)),
        }
    }
}
