//! How each of MindSpore's primitives is said in Porcini's operators. Most take one line of a table.
//!
//! A line lists the names that the primitive has had. Those that end in `Ext` or `View` come from `mindspore.mint`.

mod activation;
mod conv;
mod creation;
mod indexing;
mod loss;
mod math;
mod movement;
mod nn;
mod pool;
mod reduce;
mod resize;
mod slicing;

use porcini_ops::Exprs;
use porcini_tensor::Result;

use super::node::MindNode;

/// Builds a node's results. They are cast afterwards to the element types that the file records.
pub(super) type Translate = for<'b> fn(&MindNode<'b>) -> Result<Exprs<'b>>;

type Table = &'static [(&'static str, Translate)];

const TABLES: &[Table] = &[
    activation::TABLE,
    conv::TABLE,
    creation::TABLE,
    indexing::TABLE,
    loss::TABLE,
    math::TABLE,
    movement::TABLE,
    nn::TABLE,
    pool::TABLE,
    reduce::TABLE,
    resize::TABLE,
    slicing::TABLE,
];

/// Every translation, under each of its names.
pub(super) fn all() -> impl Iterator<Item = (&'static str, Translate)> {
    TABLES.iter().copied().flatten().flat_map(|&(names, translate)| names.split(' ').map(move |name| (name, translate)))
}

/// What nearly every translation needs.
mod prelude {
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index, one};
    pub(super) use porcini_tensor::{DType, Result, bail, ensure, error};

    pub(super) use super::super::node::NO_INPUT;
    pub(super) use super::{MindNode, Table};
    pub(super) use crate::idioms::*;

    /// Refuses a layout with the channels last, which MindSpore offers on GPUs alone.
    pub(super) fn require_channels_first(n: &MindNode, index: usize) -> Result<()> {
        let layout = n.choice(index, "format data_format", &["NCHW", "NHWC", "NCDHW"], "NCHW");
        // NCDHW has a number of its own, far down a list of the layouts of accelerators.
        let is_volume = || n.x().ty().rank() == Some(5);
        let layout = layout.or_else(|fault| if is_volume() { Ok("NCDHW") } else { Err(fault) })?;
        ensure!(layout != "NHWC", Unsupported: "the layout NHWC is not supported; export the model with NCHW");
        Ok(())
    }

    /// A number of results or of axes, which a damaged file could make vast.
    pub(super) fn count(number: Option<i64>, what: &str) -> Result<usize> {
        const MAX: i64 = 1 << 14;
        let number = number.ok_or_else(|| error!(Unsupported: "{what} must be known when the model loads"))?;
        ensure!((0..=MAX).contains(&number), Limit: "{what} is {number}, and the limit is {MAX}");
        Ok(number as usize)
    }

    /// The entries of a list of known length, each as a list of one.
    pub(super) fn entries(list: Expr<'_>) -> Result<Exprs<'_>> {
        let len = count(list.ty().count().known(), "the length of a list")?;
        Ok((0..len as i64).map(|i| list.slice(0, i, i + 1)).collect())
    }

    /// The operand at `index` as an axis of `x`, counted from the front.
    pub(super) fn axis_of(n: &MindNode, index: usize, names: &str, default: i64) -> Result<usize> {
        axis_index(n.get_or(index, names, default)?, n.x().rank()?)
    }
}
