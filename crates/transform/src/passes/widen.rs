//! Computes in `f32` what a model keeps in 16-bit floats.
//!
//! A result is rounded to 16 bits only where something needs it so: an output, a cast, or an operator that is left
//! alone. The casts that the model itself makes all stay.

use porcini_ir::{NodeId, ValueId};
use porcini_ops::builtin::*;
use porcini_ops::{Kind, Op};
use porcini_tensor::{DType, Result};
use rustc_hash::FxHashSet;

use crate::Rewriter;

/// The operators that do arithmetic, besides the element-wise ones.
const ARITHMETIC: &[&str] = &[
    MatMul::NAME,
    Conv::NAME,
    MaxPool::NAME,
    AveragePool::NAME,
    Attention::NAME,
    Softmax::NAME,
    LogSoftmax::NAME,
    LayerNormalization::NAME,
    RMSNormalization::NAME,
    ReduceSum::NAME,
    ReduceMean::NAME,
    ReduceMax::NAME,
    ReduceMin::NAME,
    ReduceProd::NAME,
];

/// The operators that move elements, which are widened only to spare a value that is already wide a round trip.
const MOVING: &[&str] = &[Transpose::NAME, Slice::NAME, Expand::NAME, Concat::NAME, Pad::NAME, Gather::NAME];

/// Remembers the casts that it has put after the results that it widened.
#[derive(Default)]
pub(crate) struct Widener(FxHashSet<ValueId>);

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

impl Widener {
    pub(crate) fn widen(&mut self, rw: &mut Rewriter, id: NodeId) -> Option<Result<()>> {
        let node = &rw[id];
        node.operands().find(|&value| is_narrow(rw.ty(value).dtype))?;
        let (kind, dtype) = (rw.ops.kind(node), rw.ty(*node.outputs.first()?).dtype);
        // An element-wise operator that names its result's type depends on its operand's.
        let computes = ARITHMETIC.contains(&&*node.op) || (kind == Kind::Elementwise && node.attrs.get("to").is_none());
        let moves = kind == Kind::Reshape || MOVING.contains(&&*node.op);
        // A wide form is looked up afresh, since another rule may have replaced it.
        let wide_form = |value: ValueId| rw[rw.producer(value).filter(|_| self.0.contains(&value))?].input(0);
        let wide_forms: Vec<_> = node.inputs.iter().map(|input| input.and_then(wide_form)).collect();
        (computes || (moves && wide_forms.iter().any(Option::is_some))).then_some(())?;
        let node = node.clone();
        Some(rw.replace(id, |b| {
            let mut operands = b.operands(&node);
            for (index, operand) in operands.iter_mut().enumerate().filter(|(_, operand)| is_narrow(operand.dtype())) {
                let known = wide_forms.get(index).copied().flatten();
                *operand = known.map_or_else(|| operand.cast(DType::F32), |wide| b.expr(wide));
            }
            let wide = b.reapply(&node, &operands).first().copied().unwrap_or(operands[0]);
            let narrow = wide.cast(dtype);
            self.0.extend(narrow.value().filter(|_| is_narrow(dtype) && narrow.value() != wide.value()));
            narrow
        }))
    }
}
