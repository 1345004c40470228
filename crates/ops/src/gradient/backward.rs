//! Gradient rules, and what they are given.

use std::cell::Cell;
use std::sync::Arc;

use porcini_ir::{Dim, Node, Provenance, ValueId};
use porcini_tensor::Result;

use crate::builtin::NonZero;
use crate::{Builder, Expr, Exprs, differentiate};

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
    /// What the first operand's gradient has gathered from its later readers.
    pub(super) earlier: Cell<Option<ValueId>>,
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

    /// The gradients of `formula`, which builds the first result from the operands out of other operators.
    pub fn through(&self, formula: impl for<'r> FnOnce(&[Expr<'r>]) -> Result<Expr<'r>>) -> Result<Exprs<'b>> {
        let mut operands: Exprs = self.inputs.iter().copied().chain([self.dy()]).collect();
        let (b, types) = (self.b, operands.iter().map(|x| x.given().map(Expr::ty)));
        let mut graph = b.stamping(Provenance::default(), || b.region(types, |args| crate::one(formula(args)?)))?;
        let given = (0..operands.len()).filter(|&index| !operands[index].is_absent()).zip(graph.inputs().to_vec());
        let (positions, wrt): (Vec<_>, Vec<_>) = given.filter(|(index, _)| self.needs(*index)).unzip();
        let cotangent = graph.inputs().last().copied();
        let gradients = differentiate(&mut graph, b.registry(), &wrt, &[cotangent])?;
        graph.take_outputs();
        gradients.iter().flatten().for_each(|&dx| graph.add_output("", dx));
        let provenance = b.lend(|_, site| site.provenance.clone());
        graph.node_ids().into_iter().for_each(|id| *graph.provenance_mut(id) = provenance.clone());
        operands.retain(|x| !x.is_absent());
        let (built, mut all) = (b.inline(&graph, &operands)?, Exprs::from_elem(self.none(), self.inputs.len()));
        let reached = positions.into_iter().zip(gradients).filter(|(_, dx)| dx.is_some());
        reached.zip(built).for_each(|((index, _), dx)| all[index] = dx);
        Ok(all)
    }

    /// What the first operand's gradient has gathered so far, if anything. The rule must then add to that itself.
    pub(crate) fn take_earlier(&self) -> Option<Expr<'b>> {
        self.b.expr(self.earlier.take()).given()
    }
}

impl<'b> Expr<'b> {
    /// These elements in the shape of `other`, with no node if they are known to have it.
    pub fn shaped_like(self, other: Self) -> Self {
        let has_it = self.is_absent() || self.dtype().is_container() || self.ty().same_shape(&other.ty());
        if has_it { self } else { self.reshape(&[other.shape()]) }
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
