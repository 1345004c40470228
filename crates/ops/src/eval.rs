//! What a reference implementation sees.

use porcini_ir::Type;
use porcini_tensor::{DType, Number, Result, Shape, Tensor, TensorWriter, bail, error};
use smallvec::SmallVec;

/// The values of an operator's results.
pub type Tensors = SmallVec<[Tensor; 1]>;

/// Runs a node's regions. The interpreter and the runtime each have their way, and control flow is written once.
pub trait Regions {
    /// How many there are.
    fn count(&self) -> usize;

    /// Runs one.
    fn run(&self, index: usize, inputs: &[&Tensor]) -> Result<Tensors>;

    /// The type of one's result, for a loop that ends before it has seen any.
    fn result_type(&self, index: usize, result: usize) -> Option<Type>;
}

/// The regions of a node that has none.
pub struct NoRegions;

impl Regions for NoRegions {
    fn count(&self) -> usize {
        0
    }

    fn run(&self, _: usize, _: &[&Tensor]) -> Result<Tensors> {
        bail!("has no regions")
    }

    fn result_type(&self, _: usize, _: usize) -> Option<Type> {
        None
    }
}

/// What [`Primitive::eval`](crate::Primitive::eval) is given.
pub struct Eval<'a> {
    inputs: &'a [Option<&'a Tensor>],
    input_types: &'a [Option<&'a Type>],
    result_types: &'a [Type],
    /// The node's regions.
    pub regions: &'a dyn Regions,
}

impl<'a> Eval<'a> {
    pub(crate) fn new(
        inputs: &'a [Option<&'a Tensor>],
        input_types: &'a [Option<&'a Type>],
        result_types: &'a [Type],
        regions: &'a dyn Regions,
    ) -> Self {
        Self { inputs, input_types, result_types, regions }
    }

    /// A required operand.
    pub fn input(&self, index: usize) -> &'a Tensor {
        self.optional(index).expect("the signature requires this input")
    }

    /// An optional operand.
    pub fn optional(&self, index: usize) -> Option<&'a Tensor> {
        self.inputs.get(index).copied().flatten()
    }

    /// The operands from `first` on.
    pub fn inputs_from(&self, first: usize) -> impl Iterator<Item = &'a Tensor> + Clone + use<'a> {
        self.inputs.iter().skip(first).copied().flatten()
    }

    /// The operands as inference saw them, for sharing its geometry.
    pub fn input_types(&self) -> &'a [Option<&'a Type>] {
        self.input_types
    }

    /// The types that inference gave the results.
    pub fn result_types(&self) -> &'a [Type] {
        self.result_types
    }

    /// All the operands by position.
    pub fn operands(&self) -> &'a [Option<&'a Tensor>] {
        self.inputs
    }

    /// The element type that inference gave the first result.
    pub fn dtype(&self) -> DType {
        self.result_types[0].dtype
    }

    /// The shape that inference gave the first result.
    pub fn shape(&self) -> Result<Shape> {
        self.result_types[0].shape().ok_or_else(|| error!(Limit: "a size of the result overflows"))
    }

    /// A writer for the first result.
    pub fn writer(&self) -> Result<TensorWriter> {
        TensorWriter::new(self.result_types[0].dtype, &self.shape()?)
    }

    /// The only result, made from its elements.
    pub fn result<N: Number>(&self, elements: &[N]) -> Result<Tensors> {
        crate::one(Tensor::from_numbers(self.result_types[0].dtype, &self.shape()?, elements)?)
    }
}

/// Calls a function that is generic over [`Number`] with the wide type that holds a tensor's elements exactly.
macro_rules! with_number {
    ($tensor:expr, $($function:ident).+($($argument:expr),*)) => {
        if $tensor.dtype().is_float() {
            $($function).+::<f64>($($argument),*)
        } else {
            $($function).+::<i128>($($argument),*)
        }
    };
}

pub(crate) use with_number;
