//! Reductions and scans.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ARG_MAX", |n| arg_extreme(n, false)),
    ("ARG_MIN", |n| arg_extreme(n, true)),
    ("CUMSUM", |n| {
        one(n.real(0).apply_with(CumSum { exclusive: n.flag(0)?, reverse: n.flag(1)? }, &[int_list(n.input(1))]))
    }),
    ("MEAN", mean),
    ("REDUCE_ALL", |n| {
        one(reduce(n, comparable(n), |keep_dims| ReduceMin { keep_dims })?.min(n.b.scalar(DType::F32, 1.0)))
    }),
    ("REDUCE_ANY", |n| one(reduce(n, comparable(n), |keep_dims| ReduceMax { keep_dims })?.relu())),
    ("REDUCE_MAX", |n| one(reduce(n, n.real(0), |keep_dims| ReduceMax { keep_dims })?)),
    ("REDUCE_MIN", |n| one(reduce(n, n.real(0), |keep_dims| ReduceMin { keep_dims })?)),
    ("REDUCE_PROD", |n| one(reduce(n, n.real(0), |keep_dims| ReduceProd { keep_dims })?)),
    ("SUM", sum),
];

/// The first operand, as floats if they hold it exactly, since those have the fast kernels.
pub(super) fn comparable<'b>(n: &Node<'b>) -> Expr<'b> {
    if n.input(0).dtype().size() <= 2 { n.input(0).cast(DType::F32) } else { n.input(0) }
}

/// The axes to reduce, which a file may list twice.
fn axes<'b>(n: &Node<'b>) -> Result<Expr<'b>> {
    let (Ok(listed), Ok(rank)) = (n.ints(1), n.input(0).rank()) else { return Ok(int_list(n.input(1))) };
    let listed = listed.into_iter().filter(|_| rank > 0).map(|axis| Ok(axis_index(axis, rank)? as i64));
    Ok(n.b.ints(&Vec::from_iter(listed.collect::<Result<std::collections::BTreeSet<_>>>()?)))
}

fn reduce<'b, T: Op>(n: &Node<'b>, x: Expr<'b>, op: fn(bool) -> T) -> Result<Expr<'b>> {
    Ok(x.apply_with(op(n.flag(0)?), &[axes(n)?]))
}

/// The sum of 8-bit elements over a count, if they are that.
fn integer_sum<'b>(n: &Node<'b>, count: i64) -> Result<Option<Expr<'b>>> {
    let Some(([from], to)) = n.grids() else { return Ok(None) };
    let sums = reduce(n, from.centred(n.input(0), DType::F32), |keep_dims| ReduceSum { keep_dims })?;
    let factors = vec![Factor::new(f64::from(from.scale) / f64::from(to.scale)).over(count)];
    Ok(Some(to.rescaled(sums, Expr::absent(n.b), &Scaling { factors, rounds_twice: true }, UNBOUNDED)))
}

fn sum<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    one(integer_sum(n, 1)?.map_or_else(|| reduce(n, n.real(0), |keep_dims| ReduceSum { keep_dims }), Ok)?)
}

fn mean<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let sizes = known_ints(n.input(0).shape().gather(0, axes(n)?), "the sizes").ok();
    let exact =
        sizes.map(|sizes| integer_sum(n, sizes.into_iter().fold(1, i64::saturating_mul))).transpose()?.flatten();
    one(exact.map_or_else(|| reduce(n, n.real(0), |keep_dims| ReduceMean { keep_dims }), Ok)?)
}

fn arg_extreme<'b>(n: &Node<'b>, smallest: bool) -> Result<Exprs<'b>> {
    one(comparable(n).apply(ArgMax { axis: n.int(1)?, keep_dims: false, smallest, last: false }))
}
