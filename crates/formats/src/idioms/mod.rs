//! Formulas that several formats share, as plain functions on [`Expr`](porcini_ops::Expr)s.
//!
//! Lists of indices and sizes may be of any integer type, and need not be known until the model runs unless a function
//! says so.

mod arithmetic;
mod axes;
mod control;
mod einsum;
mod indexing;
mod layers;
mod quantised;
mod resize;
mod shuffle;
mod signal;
mod slicing;
mod unknown;
mod window;

pub use self::arithmetic::*;
pub use self::axes::*;
pub use self::control::*;
pub use self::einsum::*;
pub use self::indexing::*;
pub use self::layers::*;
pub use self::quantised::*;
pub use self::resize::*;
pub use self::shuffle::*;
pub use self::signal::*;
pub use self::slicing::*;
pub use self::unknown::*;
pub use self::window::*;

/// What nearly every formula needs.
mod prelude {
    pub(super) use porcini_ir::{Attrs, Dim, Type};
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index};
    pub(super) use porcini_tensor::{DType, Result, Tensor, ensure, error};

    pub(super) use super::axes::*;
}
