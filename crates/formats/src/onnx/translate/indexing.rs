//! Gathering, scattering, searching and masking.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Compress", compress),
    ("EyeLike", eye_like),
    ("Gather", |n| n.apply(Gather { axis: n.attr_or("axis", 0)? })),
    ("GatherElements", |n| n.apply(GatherElements { axis: n.attr_or("axis", 0)? })),
    ("GatherND", |n| n.apply(GatherND { batch_dims: n.attr_or("batch_dims", 0)? })),
    ("NonZero", |n| n.apply(NonZero {})),
    ("OneHot", one_hot),
    ("ReverseSequence", reverse_sequence),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", |n| n.apply(ScatterND { merge: n.attr_or("reduction", Merge::Replace)? })),
    ("TensorScatter", tensor_scatter),
    ("TopK", top_k),
    ("Trilu", trilu),
    ("Unique", unique),
];

fn scatter_elements<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    n.apply(ScatterElements { axis: n.attr_or("axis", 0)?, merge: n.attr_or("reduction", Merge::Replace)? })
}

/// Writes each sample's update along an axis of its cache, from a start of its own.
fn tensor_scatter<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [cache, update, starts] = n.first();
    let axis = axis_index(n.attr_or("axis", -2)?, cache.rank()?)? as i64;
    ensure!(axis > 0, "`axis` cannot be the batch's");
    let starts = starts.given().map_or(n.b.ints(&[0]), |starts| starts.unsqueeze(&Vec::from_iter(1..=axis)));
    let mut places = starts + update.size(axis).count_up();
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        places = places % cache.size(axis);
    }
    let leading = (0..axis).map(|own| along(cache.size(own).count_up(), own, axis + 1));
    let indices = stack(leading.chain([places]).map(|index| index.expand(update.sizes(0, axis + 1))), -1);
    one(cache.apply_with(ScatterND { merge: Merge::Replace }, &[indices, update]))
}

fn top_k<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    // Sorted results are right either way.
    n.ignore(&["sorted"]);
    let (x, axis) = (n.input(0), n.attr_or("axis", -1)?);
    let k = if n.opset >= 10 { n.input(1) } else { n.b.ints(&[n.attr("k")?]) };
    all(idioms::top_k(x, k, ArgTopK { axis, smallest: !n.attr_or("largest", true)? }))
}

/// The operand and its axis, or else the operand as a list.
fn axis_or_flat<'b>(n: &OnnxNode<'b>) -> Result<(Expr<'b>, i64)> {
    Ok(n.attr::<Option<i64>>("axis")?.map_or_else(|| (n.input(0).flat(), 0), |axis| (n.input(0), axis)))
}

fn compress<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, axis) = axis_or_flat(n)?;
    one(x.gather(axis, with_rank(n.input(1), 1)?.apply(NonZero {}).squeeze(&[0])))
}

fn unique<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, axis) = axis_or_flat(n)?;
    let entries = x.apply(Transpose::moving(x.rank()?, axis_index(axis, x.rank()?)?, 0));
    let mut outputs = n.b.apply_all(ArgUnique { sorted: n.attr_or("sorted", true)? }, &[entries], Vec::new());
    outputs.insert(0, outputs.first().map_or(x, |&first| x.gather(axis, first)));
    Ok(outputs)
}

fn reverse_sequence<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, batch, time) = (n.input(0), n.attr_or("batch_axis", 1)?, n.attr_or("time_axis", 0)?);
    ensure!(
        matches!((batch, time), (0, 1) | (1, 0)),
        "the batch and time axes must be 0 and 1, not {batch} and {time}"
    );
    one(idioms::reverse_sequence(x, n.input(1), batch, time)?)
}

fn one_hot<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [indices, depth, values] = n.first();
    let (mut indices, depth) = (indices.cast(DType::I64), depth.cast(DType::I64).only());
    if n.opset >= 11 {
        indices = indices.less(indices.like(0.0)).select(indices + depth, indices);
    }
    let values = values.reshape(&[n.b.ints(&[2])]);
    one(idioms::one_hot(indices, depth, n.attr_or("axis", -1)?, values.at(0, 1), values.at(0, 0))?)
}

fn eye_like<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, k) = (with_rank(n.input(0), 2)?, n.b.ints(&[n.attr_or("k", 0)?]));
    one(diagonals(x).equal(k).cast(n.dtype_attr("dtype")?.unwrap_or(x.dtype())))
}

fn trilu<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, k) = (n.input(0), n.input(1).given().unwrap_or(n.b.ints(&[0])));
    one(triangle(x, k, n.attr_or("upper", true)?)?)
}
