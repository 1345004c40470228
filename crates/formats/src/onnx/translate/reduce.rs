//! Reductions and scans.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ArgMax", |n| arg_extreme(n, false)),
    ("ArgMin", |n| arg_extreme(n, true)),
    ("CumProd", |n| n.apply(CumProd { exclusive: n.flag("exclusive")?, reverse: n.flag("reverse")? })),
    ("CumSum", |n| n.apply(CumSum { exclusive: n.flag("exclusive")?, reverse: n.flag("reverse")? })),
    ("LogCumSumExp", |n| one(n.input(0).apply_with(LogCumSumExp {}, &[n.b.ints(&[n.attr_or("axis", 0)?])]))),
    ("ReduceL1", |n| reduce(n, 18, |x, over| over.sum(x.abs()))),
    ("ReduceL2", |n| reduce(n, 18, |x, over| over.sum(square(as_float(x))).sqrt())),
    ("ReduceLogSum", |n| reduce(n, 18, |x, over| over.sum(as_float(x)).log())),
    ("ReduceLogSumExp", |n| reduce(n, 18, |x, over| over.log_sum_exp(as_float(x)))),
    ("ReduceMax", |n| reduce(n, 18, |x, over| over.apply(x, |keep_dims| ReduceMax { keep_dims }))),
    ("ReduceMean", |n| reduce(n, 18, |x, over| over.apply(x, |keep_dims| ReduceMean { keep_dims }))),
    ("ReduceMin", |n| reduce(n, 18, |x, over| over.apply(x, |keep_dims| ReduceMin { keep_dims }))),
    ("ReduceProd", |n| reduce(n, 18, |x, over| over.apply(x, |keep_dims| ReduceProd { keep_dims }))),
    ("ReduceSum", |n| reduce(n, 13, |x, over| over.sum(x))),
    ("ReduceSumSquare", |n| reduce(n, 18, |x, over| over.sum(square(x.widened())))),
];

/// `since` is the opset in which `axes` became an operand.
fn reduce<'b>(n: &OnnxNode<'b>, since: i64, reduce: impl Fn(Expr<'b>, Over<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    let (x, axes) = (n.input(0), n.ints_operand("axes", 1, since)?);
    let count = if axes.is_absent() { Some(0) } else { axes.ty().count().size() };
    let axes = match (n.flag("noop_with_empty_axes")?, count) {
        (true, Some(0)) => n.b.ints(&[]),
        (false, Some(0)) => Expr::absent(n.b),
        // A list that turns out to be empty stands for every axis.
        (false, None) => {
            let is_empty = axes.size(0).equal(axes.like(0.0)).cast(DType::I64);
            Expr::concat(n.b, 0, &[axes, (x.shape().size(0) * is_empty).count_up()])
        }
        _ => axes,
    };
    one(reduce(x, Over { axes, keep_dims: n.attr_or("keepdims", true)? }).cast(x.dtype()))
}

fn arg_extreme<'b>(n: &OnnxNode<'b>, smallest: bool) -> Result<Exprs<'b>> {
    let (axis, keep_dims) = (n.attr_or("axis", 0)?, n.attr_or("keepdims", true)?);
    n.apply(ArgMax { axis, keep_dims, smallest, last: n.flag("select_last_index")? })
}
