//! The fallback for a node that no built-in kernel takes: a user's code, or its operator's reference implementation.

use porcini_ops::{NoRegions, OpRegistry, Operation, UserCode};
use porcini_tensor::{Tensor, TensorRef, ensure};

use super::prelude::*;
use crate::user::{Source, UserKernel};

pub(super) fn select(selector: &mut Selector, id: NodeId) -> Result<Box<dyn Kernel>> {
    let node = &selector.graph[id];
    let operation = Operation::bind(selector.ops, node)?;
    let operands: Vec<_> = node.inputs.iter().map(|input| input.map(|value| selector.read(value))).collect();
    let Some(code) = UserCode::of(selector.graph, selector.ops, node)? else {
        return Ok(Box::new(Reference { operation, operands, ops: selector.target.ops.clone() }));
    };
    let attributes = operation.complete_tensors(&vec![None; operands.len()]);
    let source = |(index, attribute): (usize, Option<&Tensor>)| match attribute {
        Some(tensor) => tensor.to_owned_memory().map(|tensor| Some(Source::Attribute(tensor))),
        None => Ok(operands.get(index).copied().flatten().map(Source::Step)),
    };
    Ok(Box::new(UserKernel { code, operands: attributes.into_iter().enumerate().map(source).collect::<Result<_>>()? }))
}

struct Reference {
    operation: Operation,
    operands: Vec<Option<usize>>,
    ops: OpRegistry,
}

impl Kernel for Reference {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn run(&self, call: &Call, _: &mut Context, out: &mut [u8]) -> Result<()> {
        let lend = |index| TensorRef::from_bytes(call.shapes.dtype(index), call.shapes.of(index), call.bytes[index]);
        let tensors = self.operands.iter().map(|index| index.map(lend).transpose()).collect::<Result<Vec<_>>>()?;
        let operands: Vec<_> = tensors.iter().map(Option::as_deref).collect();
        let result = &self.operation.eval(&self.ops, &operands, &NoRegions)?[0];
        let (shape, dtype) = (call.shapes.out(), call.shapes.result.dtype);
        ensure!(
            result.shape() == shape && result.dtype() == dtype,
            "gave {result:?} where it inferred {dtype}{shape:?}"
        );
        out.copy_from_slice(result.bytes());
        Ok(())
    }
}
