//! Sizes, casts, and tensors that are made from nothing.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Arange", |n| n.dtype_option(3, "").and_then(|_| range(n))),
    ("Cast ScalarCast ScalarToTensor", |n| one(n.x().cast(n.dtype_option(1, "dst_type DstT dtype")?))),
    ("Eye", |n| {
        let grid = n.b.ints(&[0]).expand(Expr::concat(n.b, 0, &[n.list(0, "n"), n.list(1, "m")]));
        one(diagonals(grid).equal(grid).cast(n.dtype_option(2, "dtype")?))
    }),
    ("Fill", |n| one(n.input(2).cast(n.dtype_option(0, "")?).expand(n.list(1, "")))),
    ("FillV2 FillScalar FillTensor", |n| one(n.input(1).only().cast(n.dtype_option(2, "")?).expand(n.list(0, "")))),
    ("FullLike InplaceFillScalar InplaceFillTensor", |n| like(n, n.input(1).only(), 2)),
    ("Identity identity Clone Contiguous TensorMove ScalarUadd", |n| one(n.x())),
    ("StopGradient stop_gradient", |n| one(n.x().apply(StopGradient {}))),
    ("InplaceCopy", |n| n.flag(2, "non_blocking").and(one(n.promoted(1, "").expand(n.x().shape())))),
    ("LinSpace LinSpaceExt", evenly_spaced),
    ("Meshgrid", grids),
    ("Ones", |n| one(n.b.scalar(n.dtype_option(1, "")?, 1.0).expand(n.list(0, "")))),
    ("OnesLike OnesLikeExt", |n| like(n, n.x().like(1.0), 1)),
    ("Range", |n| n.get_or(3, "maxlen", 0i64).and_then(|_| range(n))),
    ("Rank", |n| one(n.x().shape().size(0).only())),
    ("ScalarBool", |n| one(n.x().cast(DType::Bool))),
    ("Shape", |n| if n.x().ty().rank().is_some() { numbers(n, n.x().shape()) } else { one(n.x().shape()) }),
    ("Size", |n| one(n.x().shape().product().only())),
    ("TensorShape DynamicShape", |n| one(n.x().shape())),
    ("TensorToScalar", |n| one(n.x().only())),
    (
        "TensorToTuple TensorToList",
        |n| if n.x().ty().count().known().is_some() { numbers(n, n.x()) } else { one(n.x()) },
    ),
    ("TupleToTensor ListToTensor", |n| one(n.x().cast(n.dtype_option(1, "dtype")?))),
    ("Zeros", |n| one(n.b.scalar(n.dtype_option(1, "")?, 0.0).expand(n.list(0, "")))),
    ("ZerosLike ZerosLikeExt InplaceZero", |n| like(n, n.x().like(0.0), 1)),
];

/// A list as a tuple of numbers.
fn numbers<'b>(n: &MindNode<'b>, list: Expr<'b>) -> Result<Exprs<'b>> {
    n.tuple(entries(list)?.into_iter().map(Expr::only))
}

fn like<'b>(n: &MindNode<'b>, value: Expr<'b>, dtype: usize) -> Result<Exprs<'b>> {
    one(value.cast(n.dtype_option(dtype, "")?).expand(n.x().shape()))
}

fn range<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let bounds = n.first::<3>();
    let dtype = if bounds.iter().any(|bound| bound.dtype().is_float()) { DType::F64 } else { DType::I64 };
    one(n.b.apply(Range {}, &bounds.map(|bound| bound.only().cast(dtype))))
}

fn evenly_spaced<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let ([start, end], count) = (n.first().map(|bound| bound.only().cast(DType::F64)), n.input(2).only());
    let step = (end - start) / (count - 1.0).max(count.like(1.0)).cast(DType::F64);
    one((start + count.count_up().cast(DType::F64) * step).cast(n.dtype_option(3, "")?))
}

fn grids<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (lists, is_cartesian) = (n.tensors()?, n.choice(1, "indexing", &["ij", "xy"], "xy")? == "xy");
    let rank = lists.len();
    let axis = |index: usize| if is_cartesian && rank > 1 && index < 2 { 1 - index } else { index };
    let shape = Expr::concat(n.b, 0, &Exprs::from_iter((0..rank).map(|index| lists[axis(index)].size(0))));
    n.tuple((0..rank).map(|index| along(lists[index], axis(index) as i64, rank as i64).expand(shape)))
}
