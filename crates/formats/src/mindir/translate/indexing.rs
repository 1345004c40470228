//! Gathering, scattering and masking.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Diagonal DiagonalView", diagonal),
    ("Embedding", embedding),
    ("EmbeddingLookup", |n| one(n.x().gather(0, n.input(1) - n.operand(2, "offset").cast(n.input(1).dtype())))),
    ("Gather GatherV2 SparseGatherV2", |n| {
        one(gather_batched(n.x(), n.input(1), n.ints(2, "axis")?.pop().unwrap_or(0), n.get_or(3, "batch_dims", 0)?)?)
    }),
    ("GatherD", |n| one(n.x().apply_with(GatherElements { axis: n.get(1, "dim")? }, &[n.input(2)]))),
    ("GatherNd", |n| one(gather_nd(n.x(), n.input(1)))),
    ("IndexSelect", |n| one(n.x().gather(n.get(1, "dim")?, int_list(n.input(2))))),
    ("MaskedFill MaskedFillScalar InplaceMaskedFillScalar InplaceMaskedFillTensor", |n| {
        one(n.input(1).select(n.promoted(2, ""), n.x()))
    }),
    ("MaskedSelect", |n| {
        let (x, mask) = (n.x().expand(n.input(1).shape()), n.input(1).expand(n.x().shape()));
        one(x.flat().gather(0, mask.flat().apply(NonZero {}).squeeze(&[0])))
    }),
    ("NonZero", |n| one(n.x().apply(NonZero {}).transpose([1, 0]))),
    ("OneHot OneHotExt", |n| one(one_hot(n.x(), n.input(1), n.get_or(4, "axis", -1)?, n.input(2), n.input(3))?)),
    ("Scatter ScatterValue", |n| scatter(n, n.get(1, "dim")?, [2, 3], merge(n, 4)?)),
    ("ScatterAddExt", |n| scatter(n, n.get(1, "dim")?, [2, 3], Merge::Add)),
    ("ScatterNd", |n| one(scatter_nd(n.x(), n.input(1), n.list(2, "shape")))),
    ("TensorScatterAdd", |n| scatter_parts(n, Merge::Add, n.promoted(2, ""))),
    ("TensorScatterElements", |n| scatter(n, n.get_or(3, "axis", 0)?, [1, 2], merge(n, 4)?)),
    ("TensorScatterMax", |n| scatter_parts(n, Merge::Max, n.promoted(2, ""))),
    ("TensorScatterMin", |n| scatter_parts(n, Merge::Min, n.promoted(2, ""))),
    ("TensorScatterMul", |n| scatter_parts(n, Merge::Mul, n.promoted(2, ""))),
    ("TensorScatterSub", |n| scatter_parts(n, Merge::Add, -n.promoted(2, ""))),
    ("TensorScatterUpdate", |n| scatter_parts(n, Merge::Replace, n.promoted(2, ""))),
    ("Tril TrilExt", |n| one(triangle(n.x(), n.list(1, "diagonal"), false)?)),
    ("Triu", |n| one(triangle(n.x(), n.list(1, "diagonal"), true)?)),
    ("UnsortedSegmentSum", |n| one(segments(n.x(), n.input(1), n.list(2, "num_segments"), Merge::Add, 0.0)?)),
];

/// Its other options bear on gradients alone.
fn embedding<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    ensure!(n.input(3).is_absent(), Unsupported: "`max_norm` rewrites the table, and a loaded model is immutable");
    n.accept(6);
    one(n.input(1).gather(0, n.x()))
}

fn merge(n: &MindNode, index: usize) -> Result<Merge> {
    let word = n.choice(index, "reduction reduce", &["none", "add"], "none")?;
    Ok(if word == "add" { Merge::Add } else { Merge::Replace })
}

/// The updates may be one number, or larger than the indices.
fn scatter<'b>(n: &MindNode<'b>, axis: i64, [indices, updates]: [usize; 2], merge: Merge) -> Result<Exprs<'b>> {
    let (indices, updates) = (n.input(indices), n.promoted(updates, ""));
    let updates = match updates.rank()? {
        0 => updates.expand(indices.shape()),
        rank => updates.apply_with(Slice {}, &[n.b.ints(&vec![0; rank]), indices.shape()]),
    };
    one(n.x().apply_with(ScatterElements { axis, merge }, &[indices, updates]))
}

fn scatter_parts<'b>(n: &MindNode<'b>, merge: Merge, updates: Expr<'b>) -> Result<Exprs<'b>> {
    one(n.x().apply_with(ScatterND { merge }, &[n.input(1).cast(DType::I64), updates]))
}

fn diagonal<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (offset, axes) = (n.get_or(1, "offset", 0i64)?, [axis_of(n, 2, "dim1", 0)?, axis_of(n, 3, "dim2", 1)?]);
    let x = n.x().transpose((0..n.x().rank()?).filter(|axis| !axes.contains(axis)).chain(axes));
    let x = x.slice(if offset < 0 { -2 } else { -1 }, offset.saturating_abs(), END);
    let places = x.size(-2).min(x.size(-1)).only().count_up() * (x.size(-1) + 1.0);
    one(x.reshape(&[x.sizes(0, -2), x.sizes(-2, END).product()]).gather(-1, places))
}
