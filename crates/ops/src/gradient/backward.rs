//! Gradient rules, and what they are given.

use std::sync::Arc;

use porcini_ir::{Dim, Node};
use porcini_tensor::Result;

use crate::builtin::NonZero;
use crate::{Builder, Expr, Exprs};

type Rule = dyn for<'b> Fn(&Backward<'b>) -> Result<Exprs<'b>> + Send + Sync;

/// Builds the gradient of each of a node's operands from the cotangents of its results.
///
/// An operand with no gradient gets [`Expr::absent`], or is left off the end. Each other gradient must have its
/// operand's type and shape, though broadcasting is undone for an [element-wise](crate::Kind::Elementwise) operator.
#[derive(Clone)]
pub struct Gradient(pub(crate) Arc<Rule>);

impl Gradient {
    /// A rule. The nodes that it builds get the forward node's primal attributes.
    pub fn new(rule: impl for<'b> Fn(&Backward<'b>) -> Result<Exprs<'b>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(rule))
    }
}

/// What a [`Gradient`] is given.
pub struct Backward<'b> {
    /// Where it builds.
    pub b: &'b Builder<'b>,
    /// The forward node, for its attributes and regions.
    pub node: Node,
    /// The operands by position, including those that became attributes.
    pub inputs: Exprs<'b>,
    /// The results.
    pub outputs: Exprs<'b>,
    /// The cotangent of each result, which is absent if nothing depends on that result.
    pub cotangents: Exprs<'b>,
    pub(super) needed: Vec<bool>,
}

impl<'b> Backward<'b> {
    /// An operand, which is absent if the node leaves it out.
    pub fn x(&self, index: usize) -> Expr<'b> {
        self.inputs.get(index).copied().unwrap_or(self.none())
    }

    /// The first result.
    pub fn y(&self) -> Expr<'b> {
        self.outputs[0]
    }

    /// The cotangent of the first result.
    pub fn dy(&self) -> Expr<'b> {
        self.cotangent(0)
    }

    /// The cotangent of a result, which is zeros if nothing depends on it.
    pub fn cotangent(&self, index: usize) -> Expr<'b> {
        self.cotangents[index].given().unwrap_or_else(|| self.outputs[index].zeros())
    }

    /// Whether anything will read an operand's gradient.
    pub fn needs(&self, index: usize) -> bool {
        self.needed.get(index) == Some(&true)
    }

    /// What `build` gives if an operand's gradient is needed, and else no gradient.
    pub fn if_needed(&self, index: usize, build: impl FnOnce() -> Expr<'b>) -> Expr<'b> {
        if self.needs(index) { build() } else { self.none() }
    }

    /// No gradient.
    pub fn none(&self) -> Expr<'b> {
        Expr::absent(self.b)
    }
}

impl<'b> Expr<'b> {
    /// Zeros of the same type and shape.
    pub fn zeros(self) -> Self {
        self.like(0.0).expand(self.shape())
    }

    /// These elements in the shape of `other`, with no node if they are known to have it.
    pub fn shaped_like(self, other: Self) -> Self {
        if self.is_absent() || self.ty().same_shape(&other.ty()) { self } else { self.reshape(&[other.shape()]) }
    }

    /// Undoes broadcasting: sums this over the axes along which `operand` was repeated to give its shape.
    pub fn sum_to(self, operand: Self) -> Self {
        let (b, (Some(whole), Some(own))) = (self.builder(), (self.ty().dims, operand.ty().dims)) else {
            return if self.is_absent() { self } else { self.sum_to_unranked(operand) };
        };
        let Some(added) = whole.len().checked_sub(own.len()) else { return self };
        let own_size = |axis: usize| axis.checked_sub(added).map_or(&Dim::Known(1), |axis| &own[axis]);
        let differing = || (0..whole.len()).filter(|&axis| *own_size(axis) != whole[axis]);
        let repeated: Vec<i64> = differing().filter(|&axis| own_size(axis).is(1)).map(|axis| axis as i64).collect();
        let mut sum = if repeated.is_empty() { self } else { self.sum(&repeated) };
        // A symbolic size may turn out to be one. The axis is split into its repeats and the size itself.
        for axis in differing().filter(|&axis| own_size(axis).equals(&Dim::Known(1)).is_none()) {
            let (size, axis) = (operand.size((axis - added) as i64), axis as i64);
            let repeats = sum.size(axis) / size.max(b.ints(&[1]));
            let split = sum.reshape(&[sum.sizes(0, axis), repeats, size, sum.sizes(axis + 1, i64::MAX)]);
            sum = split.sum(&[axis]).squeeze(&[axis]);
        }
        sum.shaped_like(operand)
    }

    fn sum_to_unranked(self, operand: Self) -> Self {
        let (one, own) = (self.builder().ints(&[1]), operand.shape());
        let padded = Self::concat(self.builder(), 0, &[one.expand(self.shape().shape() - own.shape()), own]);
        let axes = padded.equal(one).apply(NonZero {}).at(0, 0);
        self.apply_with(crate::builtin::ReduceSum { keep_dims: true }, &[axes]).reshape(&[own])
    }
}
