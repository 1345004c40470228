//! Element-wise operators and reductions.

use super::prelude::*;
use crate::lite::tensor::dtype;

pub(super) const TABLE: Table = &[
    ("Abs", |n| one(n.x().abs())),
    ("Activation", |n| one(activation(n.x(), n.mode(0)?, Some(n))?)),
    ("AddFusion", |n| n.activated(n.x() + other(n), 0)),
    ("AddN", |n| one(n.inputs.iter().skip(1).fold(n.x(), |sum, &x| sum + x))),
    ("ArgMaxFusion", |n| extreme(n, false)),
    ("ArgMinFusion", |n| extreme(n, true)),
    ("Cast", |n| one(n.x().cast(dtype(n.known(1, "the type")?)?))),
    ("Ceil", |n| one(n.x().ceil())),
    ("Clip", clip),
    ("Cos", |n| one(n.x().cos())),
    ("CumSum", |n| one(n.x().apply_with(CumSum { exclusive: n.flag(0)?, reverse: n.flag(1)? }, &[n.input(1).only()]))),
    ("DivFusion", |n| n.activated(n.x() / other(n), 0)),
    ("Eltwise", eltwise),
    ("Elu", |n| one(elu(n.x(), n.float(0, 0.0)?))),
    ("Equal", |n| one(n.x().equal(other(n)))),
    ("Erf", |n| one(n.x().erf())),
    ("ExpFusion", exp),
    ("Floor", |n| one(n.x().floor())),
    ("FloorDiv", |n| one(floor_div(n.x(), other(n)))),
    ("FloorMod", |n| one(n.x() % other(n))),
    ("GLU", |n| one(gated_linear(n.x(), n.node.fields.scalar(0, -1)?)?)),
    ("Greater", |n| one(other(n).less(n.x()))),
    ("GreaterEqual", |n| one(other(n).less_or_equal(n.x()))),
    ("IsFinite", |n| one(n.x().abs().less(n.x().like(f64::INFINITY)))),
    ("LeakyRelu", |n| one(n.x().apply(LeakyRelu { alpha: n.float(0, 0.0)? }))),
    ("Less", |n| one(n.x().less(other(n)))),
    ("LessEqual", |n| one(n.x().less_or_equal(other(n)))),
    ("Log", |n| one(n.x().log())),
    ("Log1p", |n| one(n.x().apply(Log1p {}))),
    ("LogicalAnd", |n| one(n.x().cast(DType::Bool).and(n.input(1).cast(DType::Bool)))),
    ("LogicalNot", |n| one(!n.x().cast(DType::Bool))),
    ("LogicalOr", |n| one(n.x().cast(DType::Bool).or(n.input(1).cast(DType::Bool)))),
    ("Maximum", |n| one(n.x().max(other(n)))),
    ("Minimum", |n| one(n.x().min(other(n)))),
    ("Mod", |n| one(n.x().apply_with(FMod {}, &[other(n)]))),
    ("MulFusion", |n| n.activated(n.x() * other(n), 0)),
    ("Neg", |n| one(-n.x())),
    ("NotEqual", |n| one(!n.x().equal(other(n)))),
    ("PReLUFusion", |n| one(prelu(n.x(), n.input(1).flat()))),
    ("PowFusion", |n| one((n.x() * n.float(0, 1.0)? + n.float(1, 0.0)?).pow(other(n)))),
    ("RealDiv", |n| one(n.x() / other(n))),
    ("Reciprocal", |n| one(1.0 / n.x())),
    ("ReduceFusion", reduce),
    ("Round", |n| one(n.x().round())),
    ("Rsqrt", |n| one(1.0 / n.x().sqrt())),
    ("Sin", |n| one(n.x().apply(Sin {}))),
    ("Sqrt", |n| one(n.x().sqrt())),
    ("Square", |n| one(square(n.x()))),
    ("SquaredDifference", |n| one(square(n.x() - other(n)))),
    ("SubFusion", |n| n.activated(n.x() - other(n), 0)),
    ("TopKFusion", top),
];

/// The second operand. Converters leave constants in types of their own.
fn other<'b>(n: &LiteNode<'b, '_>) -> Expr<'b> {
    n.input(1).cast(n.x().dtype())
}

/// Those with settings need the `Activation` node that has them.
pub(super) fn activation<'b>(x: Expr<'b>, kind: i8, node: Option<&LiteNode>) -> Result<Expr<'b>> {
    Ok(match (kind, node) {
        (0 | 15, _) => x,
        (1, _) => x.relu(),
        (2, _) => x.sigmoid(),
        (3, _) => clamp(x, 0.0, 6.0),
        (4, Some(n)) => elu(x, n.float(1, 0.0)?),
        (5, Some(n)) => x.apply(LeakyRelu { alpha: n.float(1, 0.0)? }),
        (6, _) => x.abs(),
        (7, _) => clamp(x, -1.0, 1.0),
        (8, _) => softsign(x),
        (9, _) => x.apply(Softplus {}),
        (10, _) => x.tanh(),
        (11, _) => elu(x, SELU[0]) * SELU[1],
        (12, _) => x.apply(HardSwish {}),
        (13, _) => x.apply(HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }),
        (14, Some(n)) => thresholded(x, n.float(1, 0.0)?),
        (16, Some(n)) => clamp(x, n.float(2, 0.0)?, n.float(3, 0.0)?),
        (17, _) => x.apply(Sign {}),
        (18, _) => x.apply(Silu {}),
        (19, _) => x.apply(Gelu { approximate: node.map_or(Ok(false), |n| n.flag(4))? }),
        (20, _) => swish(x, 1.702),
        _ => bail!(Unsupported: "activation number {kind} is not supported here"),
    })
}

fn clip<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let bound = |index, slot| -> Result<_> {
        Ok(n.input(index).given().map_or(n.x().like(n.float(slot, 0.0)?), |bound| bound.only().cast(n.x().dtype())))
    };
    one(n.x().apply_with(Clip {}, &[bound(1, 1)?, bound(2, 0)?]))
}

fn eltwise<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let combine: fn(Expr<'b>, Expr<'b>) -> Expr<'b> = match n.mode(0)? {
        0 => |a, b| a * b,
        1 => |a, b| a + b,
        2 => Expr::max,
        mode => bail!("{mode} is no mode"),
    };
    one(n.inputs.iter().skip(1).copied().fold(n.x(), combine))
}

fn exp<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let log_base = n.float(0, -1.0).map(|base| if base == -1.0 { 1.0 } else { base.ln() })?;
    one((n.x() * (n.float(1, 1.0)? * log_base) + n.float(2, 0.0)? * log_base).exp())
}

fn reduce<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (x, keep_dims, to_end) = (n.x(), n.flag(0)?, n.flag(2)?);
    let mut axes = n.input(1).given().filter(|axes| !axes.ty().count().is(0)).map_or(Expr::absent(n.b), int_list);
    if to_end {
        let first = axis_index(n.known(1, "the axis")?, x.rank()?)? as i64;
        axes = n.b.ints(&Vec::from_iter(first..x.rank()? as i64));
    }
    let sum = |x: Expr<'b>| x.apply_with(ReduceSum { keep_dims }, &[axes]);
    let y = match n.mode(1)? {
        0 => x.apply_with(ReduceMean { keep_dims }, &[axes]),
        1 => x.apply_with(ReduceMax { keep_dims }, &[axes]),
        2 => x.apply_with(ReduceMin { keep_dims }, &[axes]),
        3 => x.apply_with(ReduceProd { keep_dims }, &[axes]),
        4 => sum(x),
        5 => sum(square(x)),
        6 => sum(x.abs()),
        7 => !sum((!x.cast(DType::Bool)).cast(DType::F32)).cast(DType::Bool),
        8 => sum(square(x)).sqrt(),
        mode => bail!("{mode} is no mode"),
    };
    // Only models from Caffe, which reduce to the end, have a factor.
    one(n.float(3, 0.0).map(|factor| if to_end && factor != 0.0 { y * factor } else { y })?)
}

fn extreme<'b>(n: &LiteNode<'b, '_>, smallest: bool) -> Result<Exprs<'b>> {
    let (x, axis, count) = (n.x(), n.int(0)?, n.int(1)?.max(1));
    let mut found = match count {
        1 => {
            let index = x.apply(ArgMax { axis, keep_dims: true, smallest, last: false });
            [x.apply_with(GatherElements { axis }, &[index]), index]
        }
        _ => top_k(x, n.b.ints(&[count]), ArgTopK { axis, smallest }),
    };
    if count == 1 && !n.flag(2)? {
        found = found.map(|y| y.squeeze(&[axis]));
    }
    let [values, indices] = [found[0], found[1].cast(DType::I32)];
    if n.node.outputs.len() == 1 && n.flag(3)? { one(values) } else { Ok([indices, values].into_iter().collect()) }
}

/// Lite always takes the largest. Files from before it had an axis mean the last.
fn top<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let axis = if n.node.fields.has(1) || n.node.fields.has(2) { n.int(1)? } else { -1 };
    let [values, indices] = top_k(n.x(), int_list(n.input(1)), ArgTopK { axis, smallest: false });
    Ok([values, indices.cast(DType::I32)].into_iter().collect())
}
