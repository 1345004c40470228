//! How each TFLite operator is said in Porcini's operators. An option is read by its slot in the schema's table.

mod control;
mod custom;
mod elementwise;
mod indexing;
mod layers;
mod recurrent;
mod reduce;
mod signal;
mod tensor;

use std::sync::LazyLock;

use porcini_ops::OpRegistry;
use rustc_hash::FxHashMap;

pub(super) use self::control::callees;
use self::prelude::*;
use super::schema::Operator;

/// Builds an operator's results, in order.
pub(super) type Translate = for<'b> fn(&Node<'b>) -> Result<Exprs<'b>>;

/// A family of operators, by name.
type Table = &'static [(&'static str, Translate)];

const BUILTIN: &[Table] = &[
    control::TABLE,
    elementwise::TABLE,
    indexing::TABLE,
    layers::TABLE,
    recurrent::TABLE,
    reduce::TABLE,
    signal::TABLE,
    tensor::TABLE,
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    BUILTIN.iter().copied().flatten().chain(custom::TABLE).map(|&(name, _)| name)
}

/// A user's reading comes before ours.
pub(super) fn find(registry: &OpRegistry, operator: &Operator) -> Option<Translate> {
    static BY_NAME: LazyLock<FxHashMap<&str, Translate>> =
        LazyLock::new(|| BUILTIN.iter().copied().flatten().copied().collect());
    let code = operator.code;
    custom::users(registry, code).or_else(|| match code.is_custom {
        true => custom::TABLE.iter().find(|(name, _)| *name == code.name).map(|&(_, translate)| translate),
        false => BY_NAME.get(code.name).copied(),
    })
}

/// The function that an operator applies to its own result.
#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Between([f64; 2]),
    Tanh,
}

impl Activation {
    const RELU: Self = Self::Between([0.0, f64::INFINITY]);

    fn read(n: &Node, slot: usize) -> Result<Self> {
        Ok(match n.choice(slot)? {
            0 => Self::Between(UNBOUNDED),
            1 => Self::RELU,
            2 => Self::Between([-1.0, 1.0]),
            3 => Self::Between([0.0, 6.0]),
            4 => Self::Tanh,
            other => bail!(Unsupported: "the fused activation {other} is not supported"),
        })
    }

    /// The bounds in an option of an operator whose activation can do nothing but clamp.
    fn bounds(n: &Node, slot: usize) -> Result<[f64; 2]> {
        match Self::read(n, slot)? {
            Self::Between(bounds) => Ok(bounds),
            Self::Tanh => bail!(Unsupported: "it cannot have tanh as its fused activation"),
        }
    }

    fn apply(self, x: Expr<'_>) -> Expr<'_> {
        match self {
            Self::Between(UNBOUNDED) => x,
            Self::Between(_) if self == Self::RELU => x.relu(),
            Self::Between([low, high]) => clamp(x, low, high),
            Self::Tanh => x.tanh(),
        }
    }
}

/// What nearly every translation needs.
mod prelude {
    pub(super) use porcini_ops::builtin::*;
    pub(super) use porcini_ops::{Expr, Exprs, Op, axis_index, one};
    pub(super) use porcini_tensor::{DType, Result, Tensor, bail, ensure, error};

    pub(super) use super::super::fixed_point::{Factor, Grid, Scaling, UNBOUNDED};
    pub(super) use super::super::node::Node;
    pub(super) use super::{Activation, Table};
    pub(super) use crate::idioms::*;

    /// `x`, held within bounds.
    pub(super) fn bounded(x: Expr<'_>, bounds: [f64; 2]) -> Expr<'_> {
        Activation::Between(bounds).apply(x)
    }
}
