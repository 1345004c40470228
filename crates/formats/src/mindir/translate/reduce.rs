//! Reductions, scans and searches.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ArgMaxExt", |n| place_of_best(n, false)),
    ("ArgMinExt", |n| place_of_best(n, true)),
    ("ArgMaxWithValue", |n| n.tuple(best(n, false)?.into_iter().rev())),
    ("ArgMinWithValue", |n| n.tuple(best(n, true)?.into_iter().rev())),
    ("ArgSort", |n| one(sort(n, 1)?[1])),
    ("Argmax", |n| typed_place_of_best(n, false)),
    ("Argmin", |n| typed_place_of_best(n, true)),
    ("CumProd", |n| scan(n, CumProd { exclusive: n.flag(2, "exclusive")?, reverse: n.flag(3, "reverse")? })),
    ("CumSum", |n| scan(n, CumSum { exclusive: n.flag(2, "exclusive")?, reverse: n.flag(3, "reverse")? })),
    ("CumsumExt", |n| n.dtype_option(2, "").and(scan(n, CumSum { exclusive: false, reverse: false }))),
    ("LinalgVectorNorm Norm", |n| norm(n.x().cast(n.dtype_option(4, "")?), n.get_or(1, "ord", 2.0)?, over(n, 2, 3)?)),
    ("LogSumExp", |n| one(over(n, 1, 2)?.log_sum_exp(n.promoted(0, "").widened()))),
    ("LpNorm", |n| norm(n.x(), n.get_or(NO_INPUT, "p", 2.0)?, over(n, NO_INPUT, NO_INPUT)?)),
    ("MaxDim", |n| n.tuple(best(n, false)?)),
    ("MinDim", |n| n.tuple(best(n, true)?)),
    ("ReduceMax Max ReduceAny", |n| reduce(n, |keep_dims| ReduceMax { keep_dims })),
    ("ReduceMean MeanExt", |n| reduce(n, |keep_dims| ReduceMean { keep_dims })),
    ("ReduceMin Min ReduceAll", |n| reduce(n, |keep_dims| ReduceMin { keep_dims })),
    ("ReduceProd ProdExt", |n| reduce(n, |keep_dims| ReduceProd { keep_dims })),
    ("ReduceStd", |n| spread(n, true)),
    ("ReduceSum", sum),
    ("Sort", |n| n.tuple(sort(n, NO_INPUT)?)),
    ("SortExt", |n| n.tuple(sort(n, 1)?)),
    ("Std", |n| one(spread(n, true)?[0])),
    ("StdMean", |n| spread(n, true)),
    ("SumExt", |n| reduce(n, |keep_dims| ReduceSum { keep_dims })),
    // Sorted results are right either way.
    ("TopK", |n| n.tuple(top_k(n.x(), n.list(1, "k"), ArgTopK { axis: -1, smallest: false }))),
    ("TopkExt", |n| {
        n.accept(5);
        n.tuple(top_k(n.x(), n.list(1, "k"), ArgTopK { axis: n.get(2, "dim")?, smallest: !n.flag(3, "largest")? }))
    }),
    ("Unique", |n| match n.b.apply_all(ArgUnique { sorted: false }, &[n.x()], Vec::new())[..] {
        [first, inverse, _] => n.tuple([n.x().gather(0, first), inverse]),
        _ => bail!("it has no results"),
    }),
    ("Var", |n| one(spread(n, false)?[0])),
    ("VarMean", |n| spread(n, false)),
];

/// No axes means all of them.
fn over<'b>(n: &MindNode<'b>, axes: usize, keep_dims: usize) -> Result<Over<'b>> {
    let axes = n.list(axes, "axis");
    let is_all = axes.ty().count().is(0) || n.x().ty().rank() == Some(0);
    Ok(Over { axes: if is_all { Expr::absent(n.b) } else { axes }, keep_dims: n.flag(keep_dims, "keep_dims")? })
}

fn reduce<'b, T: Op>(n: &MindNode<'b>, op: impl Fn(bool) -> T) -> Result<Exprs<'b>> {
    one(over(n, 1, 2)?.apply(n.x().cast(n.dtype_option(3, "")?), op))
}

fn sum<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let over = over(n, 1, 2)?;
    one(if n.flag(3, "skip_mode")? && over.axes.is_absent() { n.x() } else { over.sum(n.promoted(0, "")) })
}

fn scan<'b>(n: &MindNode<'b>, op: impl Op) -> Result<Exprs<'b>> {
    one(n.promoted(0, "").apply_with(op, &[n.list(1, "axis")]))
}

pub(super) fn norm<'b>(x: Expr<'b>, p: f64, over: Over<'b>) -> Result<Exprs<'b>> {
    let x = x.widened();
    one(match p {
        0.0 => over.sum((!x.equal(x.like(0.0))).cast(x.dtype())),
        f64::INFINITY => over.apply(x.abs(), |keep_dims| ReduceMax { keep_dims }),
        f64::NEG_INFINITY => over.apply(x.abs(), |keep_dims| ReduceMin { keep_dims }),
        _ => p_norm(x, p, |powers| over.sum(powers))?,
    })
}

/// The variance or its root, and the mean. The third operand is what to take from the count.
fn spread<'b>(n: &MindNode<'b>, root: bool) -> Result<Exprs<'b>> {
    let (x, over) = (n.x().widened(), over(n, 1, 3)?);
    let mean = |over: Over<'b>| over.apply(x, |keep_dims| ReduceMean { keep_dims });
    let sizes = over.axes.given().map_or(x.shape(), |axes| x.shape().gather(0, axes));
    let count = sizes.product().only().cast(x.dtype()) - n.operand(2, "unbiased").cast(x.dtype());
    let variance = over.sum(square(x - mean(Over { keep_dims: true, ..over }))) / count;
    Ok([if root { variance.sqrt() } else { variance }, mean(over)].into_iter().collect())
}

/// The largest or the smallest along an axis, and where it is.
fn best<'b>(n: &MindNode<'b>, smallest: bool) -> Result<[Expr<'b>; 2]> {
    let (x, axis) = (n.x(), n.get_or(1, "axis", 0)?);
    let place = x.apply(ArgMax { axis, keep_dims: true, smallest, last: false });
    let dropped = if n.flag(2, "keep_dims")? { &[][..] } else { &[axis] };
    Ok([x.apply_with(GatherElements { axis }, &[place]), place].map(|y| y.squeeze(dropped)))
}

/// With no axis it searches all the elements.
fn place_of_best<'b>(n: &MindNode<'b>, smallest: bool) -> Result<Exprs<'b>> {
    let (axis, keep_dims) = (n.get::<Option<i64>>(1, "dim")?, n.flag(2, "keepdim")?);
    let Some(axis) = axis else {
        let place = n.x().flat().apply(ArgMax { axis: 0, keep_dims: false, smallest, last: false });
        return one(place.unsqueeze(&Vec::from_iter(0..if keep_dims { n.x().rank()? as i64 } else { 0 })));
    };
    one(n.x().apply(ArgMax { axis, keep_dims, smallest, last: false }))
}

fn typed_place_of_best<'b>(n: &MindNode<'b>, smallest: bool) -> Result<Exprs<'b>> {
    let op = ArgMax { axis: n.get_or(1, "axis", -1)?, keep_dims: false, smallest, last: false };
    one(n.x().apply(op).cast(n.dtype_option(2, "output_type")?))
}

/// From `index` on, the operands are the axis, the direction, and whether to be stable, which it always is.
fn sort<'b>(n: &MindNode<'b>, index: usize) -> Result<[Expr<'b>; 2]> {
    let (axis, descending) = (n.get_or(index, "axis", -1)?, n.flag(index.saturating_add(1), "descending")?);
    n.accept(4);
    Ok(top_k(n.x(), n.x().size(axis), ArgTopK { axis, smallest: !descending }))
}
