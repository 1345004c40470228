//! Gathering, scattering and searching.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BUCKETIZE", bucketize),
    ("DYNAMIC_UPDATE_SLICE", update_slice),
    ("EMBEDDING_LOOKUP", embedding),
    ("GATHER", |n| one(gather_batched(n.input(0), n.input(1), n.option(0)?, n.option(1)?)?)),
    ("GATHER_ND", |n| one(gather_nd(n.input(0), n.input(1)))),
    ("MATRIX_DIAG", matrix_diagonal),
    ("MATRIX_SET_DIAG", set_diagonal),
    ("NON_MAX_SUPPRESSION_V4", |n| suppress(n).map(|[indices, _, count]| [indices, count].into_iter().collect())),
    ("NON_MAX_SUPPRESSION_V5", |n| Ok(suppress(n)?.into_iter().collect())),
    ("ONE_HOT", |n| one(one_hot(n.input(0), n.input(1), n.option(0)?, n.input(2), n.input(3))?)),
    ("REVERSE_SEQUENCE", |n| one(reverse_sequence(n.input(0), n.input(1), n.option(1)?, n.option(0)?)?)),
    ("SCATTER_ND", |n| one(scatter_nd(n.input(0), n.input(1), n.input(2)))),
    ("SEGMENT_SUM", |n| by_segment(n, n.input(1).largest(&[0]) + 1.0, Merge::Add, 0.0)),
    ("SPARSE_TO_DENSE", sparse_to_dense),
    ("TOPK_V2", best),
    ("UNIQUE", unique),
    ("UNSORTED_SEGMENT_MAX", |n| by_segment(n, n.input(2), Merge::Max, -largest(n) - 1.0)),
    ("UNSORTED_SEGMENT_MIN", |n| by_segment(n, n.input(2), Merge::Min, largest(n))),
    ("UNSORTED_SEGMENT_PROD", |n| by_segment(n, n.input(2), Merge::Mul, 1.0)),
    ("UNSORTED_SEGMENT_SUM", |n| by_segment(n, n.input(2), Merge::Add, 0.0)),
    ("WHERE", |n| one(n.input(0).apply(NonZero {}).transpose([1, 0]))),
];

/// Only the rows that are looked up are dequantised.
fn embedding<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let ([ids, table], is_real) = (n.first(), n.output()?.dtype()?.is_float());
    let rows = table.gather(0, ids);
    one(match n.quantisation(1).filter(|_| is_real) {
        Some(own) if own.scales.len() > 1 && own.axis == 0 => {
            let [scales, zeros] = own.operands(table, table.dtype())?.map(|list| list.gather(0, ids));
            rows.apply_with(DequantizeLinear { to: DType::F32, axis: 0, block_size: 0 }, &[scales, zeros])
        }
        Some(own) => own.dequantise(rows)?,
        None => rows,
    })
}

fn best<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [values, indices] =
        top_k(super::reduce::comparable(n), int_list(n.input(1)), ArgTopK { axis: -1, smallest: false });
    Ok([values.cast(n.input(0).dtype()), indices].into_iter().collect())
}

fn unique<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let mut found = n.b.apply_all(ArgUnique { sorted: false }, &[n.input(0)], Vec::new());
    found.iter_mut().take(1).for_each(|first| *first = n.input(0).gather(0, *first));
    Ok(found)
}

fn bucketize<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (x, bounds) = (n.input(0), n.operator.options.scalars::<f32>(0)?);
    let x = if x.dtype().is_float() { x } else { x.cast(DType::F32) };
    let is_past =
        n.b.constant(Tensor::new(&[bounds.len()], &bounds)?).cast(x.dtype()).less_or_equal(x.unsqueeze(&[-1]));
    one(is_past.cast(DType::F32).sum(&[-1]).squeeze(&[-1]))
}

/// The start is moved as far as it takes for the update to fit.
fn update_slice<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [x, update, start] = n.first();
    let start = int_list(start).min(x.shape() - update.shape()).max(n.b.ints(&[0]));
    let (rank, is_whole) = (x.rank()? as i64, |axis| x.size(axis).equal(update.size(axis)).known_int() == Some(1));
    let Some(last) = (0..rank).rev().find(|&axis| !is_whole(axis)) else { return one(update) };
    let places =
        (0..=last).map(|axis| along(update.size(axis).count_up() + start.slice(0, axis, axis + 1), axis, last + 1));
    let indices = stack(places.map(|place| place.expand(update.sizes(0, last + 1))), -1);
    one(x.apply_with(ScatterND { merge: Merge::Replace }, &[indices, update]))
}

fn on_diagonal<'b>(diagonal: Expr<'b>, others: Expr<'b>) -> Expr<'b> {
    diagonals(others).equal(others.builder().ints(&[0])).select(diagonal.unsqueeze(&[-2]), others)
}

fn matrix_diagonal<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let x = n.input(0);
    one(on_diagonal(x, x.like(0.0).expand(Expr::concat(n.b, 0, &[x.size(-1); 2]))))
}

fn set_diagonal<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [x, diagonal] = n.first();
    one(on_diagonal(padded_to(diagonal, -1, x.size(-1))?, x))
}

/// `x` with zeros after it along an axis, or cut, so that it has this size.
pub(super) fn padded_to<'b>(x: Expr<'b>, axis: i64, size: Expr<'b>) -> Result<Expr<'b>> {
    let (b, axis) = (x.builder(), axis_index(axis, x.rank()?)? as i64);
    let padded = pad_axis(x, axis, [b.ints(&[0]), size - x.size(axis)], Expr::absent(b))?;
    Ok(padded.reshape(&[x.sizes(0, axis), size, x.sizes(axis + 1, END)]))
}

fn largest(n: &Node) -> f64 {
    n.input(0).dtype().largest().unwrap_or(0.0)
}

fn by_segment<'b>(n: &Node<'b>, count: Expr<'b>, merge: Merge, start: f64) -> Result<Exprs<'b>> {
    one(segments(n.input(0), n.input(1), count, merge, start)?)
}

fn sparse_to_dense<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [indices, shape, values, default] = n.first();
    let indices = indices.cast(DType::I64).reshape(&[n.b.ints(&[-1]), shape.size(0)]);
    one(default
        .expand(int_list(shape))
        .apply_with(ScatterND { merge: Merge::Replace }, &[indices, values.expand(indices.size(0))]))
}

/// The indices and the scores of the boxes that are kept, both padded with zeros, and how many those are.
fn suppress<'b>(n: &Node<'b>) -> Result<[Expr<'b>; 3]> {
    let [boxes, scores, most, overlap, least, softness] = n.first();
    let is_hard = softness.is_absent()
        || softness.ty().as_constant().is_some_and(|sigma| sigma.item::<f64>().is_ok_and(|sigma| sigma == 0.0));
    ensure!(is_hard, Unsupported: "soft suppression is not supported");
    let operands = [boxes.unsqueeze(&[0]), scores.unsqueeze(&[0, 1]), most, overlap, least];
    let (kept, most) = (n.b.apply(NonMaxSuppression {}, &operands).at(1, 2), int_list(most));
    Ok([padded_to(kept, 0, most)?, padded_to(scores.gather(0, kept), 0, most)?, kept.size(0).only()])
}
