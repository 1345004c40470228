//! How each ONNX operator, in each of its versions, is said in Porcini's operators. Most take one line of a table.

mod activation;
mod attention;
mod bits;
mod cast;
mod container;
mod control;
mod indexing;
mod math;
mod microsoft;
mod ml;
mod nn;
mod pool;
mod quantised;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod scan;
mod signal;
mod streaming;
mod support;
mod tensor;
mod text;
mod training;
mod vision;

use porcini_ops::Exprs;
use porcini_tensor::Result;
use rustc_hash::FxHashMap;

pub(super) use self::ml::trees::MODES as TREE_MODES;
use super::node::OnnxNode;

/// Builds a node's outputs, in order. Those that the node does not name may be left off the end.
pub(super) type Translate = for<'b> fn(&OnnxNode<'b>) -> Result<Exprs<'b>>;

/// A family of operators, by qualified name.
type Table = &'static [(&'static str, Translate)];

const TABLES: &[Table] = &[
    activation::TABLE,
    attention::TABLE,
    bits::TABLE,
    cast::TABLE,
    container::TABLE,
    control::TABLE,
    indexing::TABLE,
    math::TABLE,
    microsoft::attention::TABLE,
    microsoft::blocks::TABLE,
    microsoft::fused::TABLE,
    microsoft::grouped_query::TABLE,
    microsoft::norm::TABLE,
    microsoft::qlinear::TABLE,
    microsoft::quantised::TABLE,
    ml::features::TABLE,
    ml::linear::TABLE,
    ml::trees::TABLE,
    nn::TABLE,
    pool::TABLE,
    quantised::TABLE,
    random::TABLE,
    recurrent::TABLE,
    reduce::TABLE,
    resize::TABLE,
    signal::TABLE,
    scan::TABLE,
    streaming::TABLE,
    tensor::TABLE,
    text::TABLE,
    training::TABLE,
    vision::TABLE,
];

/// Every translation, by qualified name.
pub(super) struct Translations(FxHashMap<&'static str, Translate>);

impl Translations {
    pub(super) fn new() -> Self {
        Self(TABLES.iter().copied().flatten().copied().collect())
    }

    pub(super) fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.into_keys()
    }

    pub(super) fn get(&self, name: &str) -> Option<Translate> {
        self.0.get(name).copied()
    }
}

/// What nearly every translation needs.
mod prelude {
    pub(super) use porcini_ir::Type;
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index, one};
    pub(super) use porcini_tensor::{DType, Result, Tensor, bail, ensure, error};

    pub(super) use super::support::*;
    pub(super) use super::{OnnxNode, Table};

    /// `x` as a matrix whose rows are the axes before `axis`.
    pub(super) fn flatten(x: Expr<'_>, axis: i64) -> Expr<'_> {
        x.reshape(&[x.sizes(0, axis), x.sizes(axis, END)].map(Expr::product))
    }
}
