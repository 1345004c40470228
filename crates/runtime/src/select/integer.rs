//! Integer work: sizes, positions, and the arithmetic that masks and indices are made with.

use porcini_ir::Known;
use porcini_kernels::{IntegerInput, IntegerOp, IntegerType};
use porcini_ops::builtin::*;
use porcini_tensor::error;
use smallvec::SmallVec;

use super::chain::Chain;
use super::prelude::*;

pub(super) fn integer_type(dtype: DType) -> Option<IntegerType> {
    Some(match dtype {
        DType::Bool => IntegerType::Bool,
        DType::U8 => IntegerType::U8,
        DType::I8 => IntegerType::I8,
        DType::U16 => IntegerType::U16,
        DType::I16 => IntegerType::I16,
        DType::I32 => IntegerType::I32,
        DType::I64 => IntegerType::I64,
        _ => return None,
    })
}

/// A result that follows from sizes alone is read off the plan, whatever nodes would have computed it.
pub(super) fn sizes(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let ty = selector.ty(selector.result(id));
    let values = ty.elements().filter(|values| ty.value != Known::Nothing && !values.contains(&Dim::Unknown))?;
    boxed(Listed { to: integer_type(ty.dtype)?, values: selector.sizes.list(&values) })
}

struct Listed {
    to: IntegerType,
    values: List,
}

impl Kernel for Listed {
    fn name(&self) -> &'static str {
        "sizes"
    }

    fn run(&self, call: &Call, _: &mut Context, out: &mut [u8]) -> Result<()> {
        self.to.store(call.shapes.sizes.signed(self.values).iter().map(|&value| value as i64), out);
        Ok(())
    }
}

pub(super) fn range(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = Range::of(&selector.graph[id]).map(|_| &selector.graph[id])?;
    let element = |index| selector.operand_type(node, index)?.elements()?.pop().filter(|dim| *dim != Dim::Unknown);
    let (to, start_and_step) = (integer_type(selector.ty(selector.result(id)).dtype)?, [element(0)?, element(2)?]);
    boxed(Counting { to, start_and_step: selector.sizes.list(&start_and_step) })
}

struct Counting {
    to: IntegerType,
    start_and_step: List,
}

impl Kernel for Counting {
    fn name(&self) -> &'static str {
        "range"
    }

    fn run(&self, call: &Call, _: &mut Context, out: &mut [u8]) -> Result<()> {
        let [start, step] = [0, 1].map(|i| call.shapes.sizes.signed(self.start_and_step)[i] as i64);
        self.to.store((0..).map(|i| start.wrapping_add(step.wrapping_mul(i))), out);
        Ok(())
    }
}

/// Logic that joins no chain has no need to go through floats.
pub(super) fn lone_logic(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    [And::NAME, Or::NAME, Not::NAME].contains(&&*selector.graph[id].op).then_some(())?;
    Chain::ending_in(selector, id).filter(|chain| chain.links.len() == 1).and_then(|_| elementwise(selector, id))
}

pub(super) fn elementwise(selector: &mut Selector, id: NodeId) -> Option<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let op = match &*node.op {
        Cast::NAME => IntegerOp::Convert,
        Neg::NAME => IntegerOp::Neg,
        Abs::NAME => IntegerOp::Abs,
        Add::NAME => IntegerOp::Add,
        Sub::NAME => IntegerOp::Sub,
        And::NAME => IntegerOp::And,
        BitAnd::NAME => IntegerOp::BitAnd,
        Or::NAME => IntegerOp::Or,
        BitOr::NAME => IntegerOp::BitOr,
        Xor::NAME => IntegerOp::Xor,
        BitXor::NAME => IntegerOp::BitXor,
        ShiftLeft::NAME => IntegerOp::ShiftLeft,
        ShiftRight::NAME => IntegerOp::ShiftRight,
        Not::NAME => IntegerOp::IsZero,
        Mul::NAME => IntegerOp::Mul,
        Div::NAME => IntegerOp::Div,
        Mod::NAME => IntegerOp::Mod,
        Min::NAME => IntegerOp::Min,
        Max::NAME => IntegerOp::Max,
        Equal::NAME => IntegerOp::Equal,
        Less::NAME => IntegerOp::Less,
        LessOrEqual::NAME => IntegerOp::LessOrEqual,
        Where::NAME => IntegerOp::Select,
        _ => return None,
    };
    let types = node.operands().map(|value| integer_type(selector.ty(value).dtype)).collect::<Option<_>>()?;
    let to = integer_type(selector.ty(selector.result(id)).dtype)?;
    node.operands().for_each(|value| _ = selector.read(value));
    boxed(Arithmetic { op, types, to })
}

struct Arithmetic {
    op: IntegerOp,
    types: Vec<IntegerType>,
    to: IntegerType,
}

impl Kernel for Arithmetic {
    fn name(&self) -> &'static str {
        "integer"
    }

    fn run(&self, call: &Call, cx: &mut Context, out: &mut [u8]) -> Result<()> {
        let input = |(index, &ty)| IntegerInput { ty, bytes: call.bytes[index], shape: call.shapes.of(index) };
        let inputs: SmallVec<[_; 3]> = self.types.iter().enumerate().map(input).collect();
        self.op.run(cx, &inputs, call.shapes.out(), self.to, out).map_err(|fault| error!(Input: "{fault}"))
    }
}
