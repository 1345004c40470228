//! Runs a user's code for a node.

use std::sync::Arc;

use porcini_ir::{Dim, Graph, Node, Type};
use porcini_kernels::Context;
use porcini_ops::{OpRegistry, Operand, Operation, Output, Tensors, Types, UserCode};
use porcini_tensor::{Result, Tensor};
use smallvec::SmallVec;

use crate::cache::Cache;
use crate::kernel::{Call, Kernel};

/// Whether a node's code makes its own results. It is then given tensors that it may keep, outside the arena.
pub(crate) fn returns_results(graph: &Graph, ops: &OpRegistry, node: &Node) -> Result<bool> {
    Ok(UserCode::of(graph, ops, node)?.is_some_and(|code| !code.writes()))
}

/// Code that writes its one result where the plan puts it.
pub(crate) struct UserKernel {
    pub(crate) code: UserCode,
    pub(crate) operands: Vec<Option<Source>>,
}

pub(crate) enum Source {
    /// One of the step's operands.
    Step(usize),
    Attribute(Tensor),
}

impl Kernel for UserKernel {
    fn name(&self) -> &'static str {
        "user"
    }

    fn run(&self, call: &Call, _: &mut Context, out: &mut [u8]) -> Result<()> {
        let shapes = &call.shapes;
        let (mut few, mut many) = ([None; 4], Vec::new());
        let inputs = few.get_mut(..self.operands.len()).unwrap_or_else(|| {
            many.resize(self.operands.len(), None);
            &mut many
        });
        for (input, source) in inputs.iter_mut().zip(&self.operands) {
            match *source {
                Some(Source::Step(i)) => {
                    *input = Some(Operand { dtype: shapes.dtype(i), shape: shapes.of(i), bytes: call.bytes[i] });
                }
                Some(Source::Attribute(ref x)) => *input = Some(x.into()),
                None => {}
            }
        }
        self.code.write(inputs, &mut [Output { dtype: shapes.result.dtype, shape: shapes.out(), bytes: out }])
    }
}

/// Code that runs between stages. Inference may be in Python, so it is asked only when the operands' shapes change.
pub(crate) struct UserStep {
    code: UserCode,
    /// Whether the elements of constant inputs could tell inference more than it knew when compiling.
    needs_settings: bool,
    latest: Cache<Option<Arc<Inferred>>>,
}

struct Inferred {
    operands: Vec<Option<Type>>,
    results: Types,
}

impl UserStep {
    pub(crate) fn new(graph: &Graph, node: &Node, code: UserCode) -> Self {
        let needs_settings = node.outputs.iter().any(|&output| graph.ty(output).shape().is_none());
        Self { code, needs_settings, latest: Cache::default() }
    }

    pub(crate) fn run(&self, operation: &Operation, ops: &OpRegistry, operands: &[Option<&Tensor>]) -> Result<Tensors> {
        let all = operation.complete_tensors(operands);
        let describes = |inferred: &Arc<Inferred>| {
            let mut pairs = inferred.operands.iter().flatten().zip(all.iter().flatten());
            pairs.all(|(ty, &x)| {
                let same_shape = ty.dims.iter().flatten().map(Dim::size).eq(x.shape().iter().map(|&size| Some(size)));
                same_shape && !x.dtype().is_container() && ty.as_constant().is_none_or(|known| known == x)
            })
        };
        let inferred = match self.latest.with(|latest| latest.clone()).filter(describes) {
            Some(inferred) => inferred,
            None => {
                let inferred = Arc::new(self.infer(operation, ops, operands, &all)?);
                self.latest.with(|latest| latest.insert(inferred).clone())
            }
        };
        let types: SmallVec<[_; 6]> = inferred.operands.iter().map(Option::as_ref).collect();
        self.code.run(&all, &types, &inferred.results)
    }

    fn infer(
        &self,
        operation: &Operation,
        ops: &OpRegistry,
        operands: &[Option<&Tensor>],
        all: &[Option<&Tensor>],
    ) -> Result<Inferred> {
        let ports = &operation.def().signature.inputs;
        let describe = |(index, x): (usize, &Option<&Tensor>)| {
            let is_setting =
                ports.get(index).is_some_and(|port| port.is_const_input) || x.is_some_and(|x| x.dtype().is_int());
            let is_attribute = operands.get(index).is_none_or(Option::is_none);
            x.map(if is_attribute || (is_setting && self.needs_settings) { Type::describing } else { Type::of })
        };
        let operands: Vec<_> = all.iter().enumerate().map(describe).collect();
        let results = operation.infer_types(ops, &operands.iter().map(Option::as_ref).collect::<Vec<_>>(), &mut [])?;
        Ok(Inferred { operands, results })
    }
}
