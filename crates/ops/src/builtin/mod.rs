//! The built-in operators, one family to a file. They enter the registry by the same door as anyone else's.

/// Lists a family's operators for the registry.
macro_rules! family {
    ($($how:ident: [$($op:ident),+ $(,)?]),+ $(,)?) => {
        pub(super) const DEFS: &[fn() -> crate::OpDef] = &[$($(crate::OpDef::$how::<$op>),+),+];
    };
}

/// Lists a family's gradient rules. Each takes the operator and a `Backward`, and gives a gradient for each operand.
macro_rules! gradients {
    ($($($name:ident)|+: |$op:pat_param, $g:pat_param| $gradients:expr;)+) => {
        pub(super) fn gradients() -> Vec<(&'static str, crate::Gradient)> {
            vec![$($((<$name as crate::Op>::NAME, crate::Gradient::new(|backward| {
                let ($op, $g) = (<$name as crate::Op>::from_attrs(&backward.node.attrs)?, backward);
                Ok($gradients.into_iter().collect())
            }))),+),+]
        }
    };
}

macro_rules! families {
    ($($family:ident),+) => {
        $(pub use $family::*;)+

        pub(crate) fn defs() -> impl Iterator<Item = crate::OpDef> {
            [$($family::DEFS),+].into_iter().flatten().map(|def| def())
        }
    };
}

mod activation;
mod attention;
mod binary;
mod container;
mod control;
mod conv;
mod conv_transpose;
mod coupling;
mod determinant;
mod fourier;
mod indexing;
mod matmul;
mod movement;
mod norm;
mod pool;
mod quantised;
mod random;
mod recurrent;
mod reduce;
mod requantise;
mod resize;
mod sample;
mod sample_gradient;
mod scatter;
mod search;
mod shape;
mod slice;
mod suppression;
mod text;
mod trees;
mod unary;
mod window;
mod window_gradient;

families!(
    activation,
    attention,
    binary,
    container,
    control,
    conv,
    conv_transpose,
    coupling,
    determinant,
    fourier,
    indexing,
    matmul,
    movement,
    norm,
    pool,
    quantised,
    requantise,
    random,
    recurrent,
    reduce,
    resize,
    sample,
    scatter,
    search,
    shape,
    slice,
    suppression,
    text,
    trees,
    unary,
    window_gradient
);

pub(crate) fn gradients() -> impl Iterator<Item = (&'static str, crate::Gradient)> {
    [
        activation::gradients(),
        attention::gradients(),
        binary::gradients(),
        container::gradients(),
        conv_transpose::gradients(),
        determinant::gradients(),
        fourier::gradients(),
        indexing::gradients(),
        matmul::gradients(),
        movement::gradients(),
        norm::gradients(),
        reduce::gradients(),
        resize::gradients(),
        sample_gradient::gradients(),
        scatter::gradients(),
        shape::gradients(),
        slice::gradients(),
        trees::gradients(),
        unary::gradients(),
        window_gradient::gradients(),
    ]
    .into_iter()
    .flatten()
}

pub use window::{AutoPad, Window, WindowAxis};

/// What the definition of nearly every operator needs.
mod prelude {
    pub(super) use porcini_ir::{Dim, Dims, Type};
    pub(super) use porcini_tensor::{DType, Number, Offsets, Result, Tensor, bail, ensure, error};

    pub(super) use crate::eval::with_number;
    pub(super) use crate::infer::{axis_indices, broadcast_type, unify, unknown_dims};
    pub(super) use crate::{
        Backward, Builder, Composite, Eval, Expr, Exprs, Infer, Primitive, Tensors, Types, axis_index, broadcast_dims,
        one, op,
    };

    /// The product of the sizes before an axis, its own size, and the product of those after it.
    pub(super) fn around_axis(shape: &[usize], axis: usize) -> (usize, usize, usize) {
        (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product())
    }

    /// Follows symbolic elements through an operator that only moves them, by running it on their positions.
    pub(super) fn moved_elements(
        operands: &[&Type],
        run: impl FnOnce(&[&Tensor]) -> Result<Tensor>,
    ) -> Option<Vec<Dim>> {
        operands.iter().any(|ty| ty.value != porcini_ir::Known::Nothing).then_some(())?;
        let (mut elements, mut positions) = (Vec::new(), Vec::new());
        for ty in operands {
            let first = elements.len() as i64;
            elements.extend(ty.elements()?);
            positions.push(Tensor::new(&ty.shape()?, &(first..elements.len() as i64).collect::<Vec<_>>()).ok()?);
        }
        let moved = run(&positions.iter().collect::<Vec<_>>()).ok()?.ints().ok()?;
        Some(moved.into_iter().map(|position| elements[position as usize].clone()).collect())
    }

    /// A small integer operand's elements, broadcast to the shape of a small result.
    pub(super) fn broadcast_elements(operand: &Type, result: &Type) -> Option<Vec<Dim>> {
        result.count().size().filter(|&len| len <= Type::MAX_TRACKED_LEN)?;
        let elements = operand.elements()?;
        Some(Offsets::broadcast(&operand.shape()?, &result.shape()?).map(|at| elements[at].clone()).collect())
    }
}
