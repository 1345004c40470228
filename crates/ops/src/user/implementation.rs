//! A user's code for computing a node, and the checks on what it gives.

use std::sync::Arc;

use porcini_ir::{Attrs, Graph, Node, Type};
use porcini_tensor::{DType, Element, Result, Tensor, ensure, error};
use smallvec::SmallVec;

use crate::{Eval, NoRegions, OpRegistry, Tensors};

type Returning = dyn Fn(&Eval, &Attrs) -> Result<Tensors> + Send + Sync;
type Writing = dyn Fn(&Call, &mut [Output]) -> Result<()> + Send + Sync;
type PerNode = dyn Fn(&Attrs) -> Result<Implementation> + Send + Sync;

/// Code that computes an operator, as its reference or as its kernel. Many threads may call it at once.
#[derive(Clone)]
pub struct Implementation {
    body: Body,
    dtype: Option<DType>,
}

#[derive(Clone)]
enum Body {
    Ready(Ready),
    PerNode(Arc<PerNode>),
}

#[derive(Clone)]
enum Ready {
    Returning(Arc<Returning>),
    Writing(Arc<Writing>),
}

impl Implementation {
    /// Code that makes its own results, whose sizes may therefore depend on the data.
    pub fn returning(code: impl Fn(&Eval, &Attrs) -> Result<Tensors> + Send + Sync + 'static) -> Self {
        Self { body: Body::Ready(Ready::Returning(Arc::new(code))), dtype: None }
    }

    /// Code that writes every element of results whose shapes inference gave. This is the fastest kind to call.
    pub fn writing(code: impl Fn(&Call, &mut [Output]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { body: Body::Ready(Ready::Writing(Arc::new(code))), dtype: None }
    }

    /// Code that is prepared for each node from its attributes, so that no call need read them.
    pub fn per_node(prepare: impl Fn(&Attrs) -> Result<Self> + Send + Sync + 'static) -> Self {
        Self { body: Body::PerNode(Arc::new(prepare)), dtype: None }
    }

    /// Leaves nodes whose first operand has another element type to the rule that would otherwise apply.
    #[must_use]
    pub fn only_for(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    pub(crate) fn takes(&self, first_operand: Option<DType>) -> bool {
        self.dtype.is_none() || self.dtype == first_operand
    }

    pub(crate) fn prepare(&self, attrs: &Attrs) -> Result<UserCode> {
        match &self.body {
            Body::Ready(ready) => Ok(UserCode { ready: ready.clone(), attrs: attrs.clone() }),
            Body::PerNode(prepare) => prepare(attrs)?.prepare(attrs),
        }
    }
}

/// What [`Implementation::writing`] is given.
pub struct Call<'a> {
    /// The operands by position, including those that became attributes. `None` is one that was left out.
    pub inputs: &'a [Option<Operand<'a>>],
    /// The node's attributes.
    pub attrs: &'a Attrs,
}

impl<'a> Call<'a> {
    /// The elements of an operand, which must be given and be of type `T`.
    pub fn input<T: Element>(&self, index: usize) -> Result<&'a [T]> {
        let operand = self.inputs.get(index).copied().flatten().ok_or_else(|| error!("there is no input {index}"))?;
        ensure!(operand.dtype == T::DTYPE, "input {index} holds {}, not {}", operand.dtype, T::DTYPE);
        Ok(if operand.bytes.is_empty() { &[] } else { bytemuck::cast_slice(operand.bytes) })
    }
}

/// A row-major tensor to read. Its elements are aligned.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each field holds what its name says")]
pub struct Operand<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
    }
}

/// A row-major tensor to write. Its elements are aligned, and hold anything to begin with.
#[allow(missing_docs, reason = "each field holds what its name says")]
pub struct Output<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a mut [u8],
}

impl Output<'_> {
    /// The elements, which must be of type `T`.
    pub fn values<T: Element>(&mut self) -> Result<&mut [T]> {
        ensure!(self.dtype == T::DTYPE, "the result holds {}, not {}", self.dtype, T::DTYPE);
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) })
    }
}

/// An [`Implementation`] that is prepared for one node.
pub struct UserCode {
    ready: Ready,
    attrs: Attrs,
}

impl UserCode {
    /// The user's code that runs a node, if it is a user's code that does.
    pub fn of(graph: &Graph, ops: &OpRegistry, node: &Node) -> Result<Option<Self>> {
        ops.implementation(graph, node).map(|code| code.prepare(&node.attrs)).transpose()
    }

    /// Whether it can be given memory to write into.
    pub fn writes(&self) -> bool {
        matches!(self.ready, Ready::Writing(_))
    }

    /// Calls code that [writes](Self::writes).
    pub fn write(&self, inputs: &[Option<Operand>], outputs: &mut [Output]) -> Result<()> {
        let Ready::Writing(code) = &self.ready else { unreachable!("the caller asks first") };
        code(&Call { inputs, attrs: &self.attrs }, outputs)
    }

    /// Computes results of the types that inference gave for these operands.
    pub fn run(&self, inputs: &[Option<&Tensor>], types: &[Option<&Type>], expected: &[Type]) -> Result<Tensors> {
        match &self.ready {
            Ready::Returning(code) => {
                checked(code(&Eval::new(inputs, types, expected, &NoRegions), &self.attrs)?, expected)
            }
            Ready::Writing(_) => self.run_writing(inputs, expected),
        }
    }

    fn run_writing(&self, inputs: &[Option<&Tensor>], expected: &[Type]) -> Result<Tensors> {
        let aligned = |tensor: &Tensor| {
            ensure!(tensor.dtype().is_plain(), Unsupported: "a kernel that writes takes numbers, not {}", tensor.dtype());
            (!tensor.is_aligned()).then(|| tensor.to_owned_memory()).transpose()
        };
        let copies = inputs.iter().map(|x| x.map_or(Ok(None), aligned)).collect::<Result<SmallVec<[_; 4]>>>()?;
        let operands = inputs.iter().zip(&copies).map(|(x, copy)| copy.as_ref().or(*x).map(Operand::from));
        let shape =
            |ty: &Type| ty.shape().ok_or_else(|| error!("a kernel that writes needs sizes, but inference gave {ty}"));
        let shapes = expected.iter().map(shape).collect::<Result<SmallVec<[_; 2]>>>()?;
        let zeros = expected.iter().zip(&shapes).map(|(ty, shape)| Tensor::zeros(ty.dtype, shape));
        let mut results = zeros.collect::<Result<Tensors>>()?;
        let outputs = results
            .iter_mut()
            .zip(&shapes)
            .map(|(y, shape)| Ok(Output { dtype: y.dtype(), shape, bytes: y.make_mut()? }));
        self.write(&operands.collect::<SmallVec<[_; 4]>>(), &mut outputs.collect::<Result<SmallVec<[_; 2]>>>()?)?;
        Ok(results)
    }
}

/// Refuses results that are not what inference gave.
pub(crate) fn checked(results: Tensors, expected: &[Type]) -> Result<Tensors> {
    let count = expected.len();
    ensure!(results.len() == count, "its implementation gave {} results, where inference gave {count}", results.len());
    for (result, ty) in results.iter().zip(expected) {
        ensure!(ty.admits(result), "its implementation gave {}, where inference gave {ty}", Type::of(result));
    }
    Ok(results)
}
