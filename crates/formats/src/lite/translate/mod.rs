//! Lite's operators, as formulas. A number that is passed to a node's methods is the slot of a field in its table.

mod layers;
mod math;
mod movement;

use porcini_ir::Attrs;
use porcini_ops::{Builder, Expr, Exprs, OpRegistry, SourceNode};
use porcini_tensor::{Result, error};

use super::FORMAT;
use super::schema::Node;

mod prelude {
    pub(super) use porcini_ir::Attrs;
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index, one};
    pub(super) use porcini_tensor::{DType, Result, bail, ensure};

    pub(super) use super::{LiteNode, Table};
    pub(super) use crate::idioms::*;
}

type Translate = for<'b> fn(&LiteNode<'b, '_>) -> Result<Exprs<'b>>;
type Table = &'static [(&'static str, Translate)];

/// A user's reading comes before ours.
pub(super) fn find(registry: &OpRegistry, op: &str) -> Option<Translate> {
    let is_users = registry.import(FORMAT, op).is_some() || registry.get(op).is_ok_and(|def| !def.is_builtin());
    if is_users { Some(by_user) } else { ours(op) }
}

pub(super) fn ours(op: &str) -> Option<Translate> {
    let mut all = [layers::TABLE, math::TABLE, movement::TABLE].into_iter().flatten();
    all.find(|(name, _)| *name == op).map(|&(_, translate)| translate)
}

/// A custom operator's attributes are bytes, which are given as text.
fn by_user<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (mut attrs, op) = (Attrs::default(), n.node.op);
    for attr in if n.node.is_custom { n.node.fields.tables(1)? } else { Vec::new() } {
        attrs = attrs.with(attr.string(0)?, &String::from_utf8_lossy(attr.bytes(1)?.bytes()).into_owned());
    }
    let (inputs, output_count) = (n.inputs.clone(), n.node.outputs.len());
    match n.b.registry().import(FORMAT, op) {
        Some(rule) => rule(&SourceNode { builder: n.b, op: op.into(), version: 0, inputs, attrs, output_count }),
        None => Ok(n.b.call(op, attrs, &inputs, Vec::new())),
    }
}

/// A node, with its operands as real numbers.
pub(super) struct LiteNode<'b, 'n> {
    pub(super) b: &'b Builder<'b>,
    pub(super) node: &'n Node<'n>,
    pub(super) inputs: Exprs<'b>,
    /// What its first operand says of itself.
    pub(super) is_nchw: bool,
}

impl<'b> LiteNode<'b, '_> {
    fn input(&self, index: usize) -> Expr<'b> {
        self.inputs.get(index).copied().unwrap_or(Expr::absent(self.b))
    }

    fn x(&self) -> Expr<'b> {
        self.input(0)
    }

    fn first<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    fn int(&self, slot: usize) -> Result<i64> {
        self.node.fields.scalar(slot, 0)
    }

    fn ints(&self, slot: usize) -> Result<Vec<i64>> {
        self.node.fields.scalars(slot)
    }

    fn sizes(&self, slot: usize) -> Result<Vec<usize>> {
        let size = |size: i64| usize::try_from(size).map_err(|_| error!("{size} cannot be a size"));
        self.ints(slot)?.into_iter().map(size).collect()
    }

    /// A `Vec2D`, with two columns.
    fn pairs(&self, slot: usize) -> Result<Expr<'b>> {
        let rows = self.node.fields.table_or_empty(slot)?.tables(0)?;
        let rows = rows.into_iter().map(|row| row.scalars(0)).collect::<Result<Vec<Vec<i64>>>>()?;
        Ok(self.b.ints(&rows.concat()).reshape(&[self.b.ints(&[-1, 2])]))
    }

    fn float(&self, slot: usize, default: f32) -> Result<f64> {
        self.node.fields.scalar(slot, default).map(f64::from)
    }

    fn flag(&self, slot: usize) -> Result<bool> {
        self.node.fields.flag(slot, false)
    }

    /// An enumeration of one byte.
    fn mode(&self, slot: usize) -> Result<i8> {
        self.node.fields.scalar(slot, 0)
    }

    /// An operand that holds one number, which must be known when the model loads.
    fn known(&self, index: usize, what: &str) -> Result<i64> {
        let list = crate::idioms::known_ints(self.input(index), what)?;
        list.first().copied().ok_or_else(|| error!("{what} is empty"))
    }

    /// `y` after the activation that a slot names.
    fn activated(&self, y: Expr<'b>, slot: usize) -> Result<Exprs<'b>> {
        porcini_ops::one(math::activation(y, self.mode(slot)?, None)?)
    }
}
