//! Checks and small formulas that several families of translations share.

use porcini_ops::{Expr, Exprs, one};
use porcini_tensor::{DType, Result, ensure, error};

use super::OnnxNode;
pub(super) use crate::idioms::{self, *};

impl OnnxNode<'_> {
    /// An attribute that is off unless it is set.
    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.attr_or(name, 0i64)? != 0)
    }

    /// An attribute that must name an element type.
    pub(super) fn required_dtype(&self, name: &str) -> Result<DType> {
        self.dtype_attr(name)?.ok_or_else(|| error!("the attribute `{name}` is missing"))
    }

    /// An attribute that is one of a few words, of which the first is the default.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.attr::<Option<String>>(name)? else { return Ok(choices[0].1) };
        let chosen = choices.iter().find(|(word, _)| *word == given).map(|&(_, meaning)| meaning);
        let words = || Vec::from_iter(choices.iter().map(|(word, _)| word));
        chosen.ok_or_else(|| error!("`{name}` must be one of {:?}, not {given:?}", words()))
    }
}

/// The outputs of a node that has several.
pub(super) fn all<'b>(outputs: impl IntoIterator<Item = Expr<'b>>) -> Result<Exprs<'b>> {
    Ok(outputs.into_iter().collect())
}

/// A formula of the first operand, which narrow floats go through at `f32`.
pub(super) fn formula<'b>(n: &OnnxNode<'b>, formula: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    one(formula(n.input(0).widened()).cast(n.input(0).dtype()))
}

/// Refuses operands whose shapes are certain to differ.
pub(super) fn require_same_shape(a: Expr, b: Expr) -> Result<()> {
    let (Some(left), Some(right)) = (a.ty().dims, b.ty().dims) else { return Ok(()) };
    let may_agree = left.len() == right.len() && left.iter().zip(&right).all(|(a, b)| a.equals(b) != Some(false));
    ensure!(may_agree, "{} and {} must have the same shape", a.ty(), b.ty());
    Ok(())
}

/// `x` in a float type of at least 32 bits.
pub(super) fn as_float(x: Expr<'_>) -> Expr<'_> {
    if x.dtype().is_float() { x.widened() } else { x.cast(DType::F64) }
}
