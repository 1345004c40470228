//! Operators that make, move or pick elements.

use super::prelude::*;
use crate::lite::tensor::dtype;

pub(super) const TABLE: Table = &[
    ("BatchToSpace", to_space),
    ("BatchToSpaceND", to_space),
    ("BroadcastTo", broadcast),
    ("Concat", |n| one(Expr::concat(n.b, n.int(0)?, &n.inputs))),
    ("ConstantOfShape", constant_of_shape),
    ("Crop", crop),
    ("Depend", |n| one(n.x())),
    ("DepthToSpace", |n| one(blocks(n, n.node.fields.string(2)? == "CRD")?.depth_to_space(n.x())?)),
    ("Dropout", |n| one(n.x())),
    // What it would round is multiplied as it is.
    ("DynamicQuant", |n| one(n.x())),
    ("ExpandDims", |n| one(n.x().apply_with(Unsqueeze {}, &[int_list(n.input(1))]))),
    ("Fill", |n| one(n.x().only().expand(int_list(n.input(1))))),
    ("FillV2", |n| one(n.input(1).only().expand(int_list(n.x())))),
    ("Flatten", flatten),
    ("Gather", |n| one(n.x().gather(n.known(2, "the axis")?, n.input(1)))),
    ("GatherD", |n| one(n.x().apply_with(GatherElements { axis: n.known(1, "the axis")? }, &[n.input(2)]))),
    ("GatherNd", |n| one(gather_nd(n.x(), n.input(1)))),
    ("NonZero", |n| one(n.x().apply(NonZero {}).cast(DType::I32))),
    ("OneHot", one_hot_of),
    ("OnesLike", |n| one(n.x().like(1.0).expand(n.x().shape()))),
    ("PadFusion", pad),
    // The tensors on either side say what their integers stand for.
    ("QuantDTypeCast", |n| one(n.x())),
    ("Range", range),
    ("Rank", |n| one(n.x().shape().size(0).only().cast(DType::I32))),
    ("Reshape", reshape),
    ("ReverseSequence", |n| one(reverse_sequence(n.x(), n.input(1), n.int(1)?, n.int(0)?)?)),
    ("ReverseV2", |n| {
        one(reverse(n.x(), &n.input(1).given().map_or_else(|| n.ints(0), |axes| known_ints(axes, "the axes"))?))
    }),
    ("ScatterElements", |n| {
        one(n.x().apply_with(ScatterElements { axis: n.int(0)?, merge: Merge::Replace }, &[n.input(1), n.input(2)]))
    }),
    ("ScatterNd", |n| one(scatter_nd(n.x(), n.input(1), n.input(2)))),
    ("ScatterNdUpdate", |n| scatter(n, Merge::Replace)),
    ("Select", select),
    ("Shape", |n| one(n.x().shape().cast(DType::I32))),
    ("Size", |n| one(n.x().shape().product().only().cast(DType::I32))),
    ("SliceFusion", slice),
    ("SpaceToBatch", to_batch),
    ("SpaceToBatchND", to_batch),
    ("SpaceToDepth", |n| one(blocks(n, false)?.space_to_depth(n.x())?)),
    ("Split", parts),
    ("Squeeze", squeeze),
    ("Stack", stacked),
    ("StridedSlice", strided),
    ("TensorScatterAdd", |n| scatter(n, Merge::Add)),
    ("TileFusion", tile),
    ("Transpose", transpose),
    ("Tril", |n| one(triangle(n.x(), diagonal(n), false)?)),
    ("Triu", |n| one(triangle(n.x(), diagonal(n), true)?)),
    ("Unsqueeze", |n| one(n.x().apply_with(Unsqueeze {}, &[list(n, 1, 0)?]))),
    ("Unstack", |n| unstack(n.x(), n.int(0)?, n.node.outputs.len())),
    ("Where", select),
    ("ZerosLike", |n| one(n.x().zeros())),
];

/// A list that is an operand, or else a field.
fn list<'b>(n: &LiteNode<'b, '_>, index: usize, slot: usize) -> Result<Expr<'b>> {
    Ok(n.input(index).given().map_or(n.b.ints(&n.ints(slot)?), int_list))
}

fn blocks(n: &LiteNode, by_channel: bool) -> Result<Blocks> {
    Ok(Blocks { side: n.int(0)?, by_channel, channels_last: true })
}

fn block_and_table<'b>(n: &LiteNode<'b, '_>) -> Result<(Vec<i64>, Expr<'b>)> {
    Ok((known_ints(list(n, 1, 0)?, "the block")?, n.input(2).given().map_or_else(|| n.pairs(1), Ok)?))
}

fn to_space<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    block_and_table(n).and_then(|(block, crops)| one(batch_to_space(n.x(), &block, crops)?))
}

fn to_batch<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    block_and_table(n).and_then(|(block, pads)| one(space_to_batch(n.x(), &block, pads)?))
}

/// A size of -1 stays as it is.
fn broadcast<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    one(n.x().expand(list(n, 1, 0)?.abs()))
}

fn constant_of_shape<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let value = n.node.fields.scalars::<f32>(1)?.first().copied().unwrap_or(0.0);
    one(n.b.scalar(dtype(n.int(0)?)?, f64::from(value)).expand(int_list(n.x())))
}

/// To the sizes of the second operand, from an axis on.
fn crop<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (rank, offsets) = (n.x().rank()?, n.ints(1)?);
    let axes = (axis_index(n.int(0)?, rank)? as i64..rank as i64).enumerate();
    one(axes.fold(n.x(), |x, (place, axis)| {
        let start = n.b.ints(&[offsets.get(place).or(offsets.first()).copied().unwrap_or(0)]);
        x.slice_between(axis, start, start + n.input(1).size(axis))
    }))
}

fn diagonal<'b>(n: &LiteNode<'b, '_>) -> Expr<'b> {
    n.input(1).given().map_or(n.b.scalar(DType::I64, 0.0), |offset| offset.only().cast(DType::I64))
}

fn flatten<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (x, axis) = (n.x(), n.node.fields.scalar(0, 1)?);
    one(x.reshape(&[x.sizes(0, axis).product().flat(), x.sizes(axis, END).product().flat()]))
}

/// From ONNX, the two values are one operand.
fn one_hot_of<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [indices, depth, on, off] = n.first();
    let [on, off] = if off.is_absent() { [on.at(0, 1), on.at(0, 0)] } else { [on, off] };
    one(one_hot(indices, depth, n.int(0)?, on, off)?)
}

fn pad<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (x, table) = (n.x(), n.input(1).given().map_or_else(|| n.pairs(0), Ok)?.reshape(&[n.b.ints(&[-1, 2])]));
    let value = n.input(2).given().map_or(x.like(n.float(2, 0.0)?), |value| value.only().cast(x.dtype()));
    one(match n.mode(1)? {
        0 => pad_by_table(x, table, PadMode::Constant, value),
        1 => pad_by_table(x, table, PadMode::Reflect, Expr::absent(n.b)),
        2 => pad_symmetric(x, table)?,
        mode => bail!("{mode} is no mode"),
    })
}

fn range<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let field = |slot| n.int(slot).map(|bound| n.b.scalar(DType::I32, i128::from(bound)));
    let bounds = if n.inputs.len() == 3 { n.first().map(Expr::only) } else { [field(1)?, field(2)?, field(3)?] };
    one(n.b.apply(Range {}, &bounds))
}

/// A size of zero is copied from the input.
fn reshape<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    one(n.x().apply_with(Reshape { zero_copies: true }, &[int_list(n.input(1))]))
}

fn scatter<'b>(n: &LiteNode<'b, '_>, merge: Merge) -> Result<Exprs<'b>> {
    one(n.x().apply_with(ScatterND { merge }, &[n.input(1), n.input(2)]))
}

/// With a condition alone, where it holds.
fn select<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [condition, then, otherwise] = n.first();
    one(match then.given() {
        Some(then) => condition.cast(DType::Bool).select(then, otherwise),
        None => condition.apply(NonZero {}).transpose([1, 0]).cast(DType::I32),
    })
}

fn slice<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let ([begin, size], axes) = ([1, 2].map(|index| int_list(n.input(index))), n.ints(0)?);
    if axes.is_empty() {
        return one(slice_sized(n.x(), begin, size));
    }
    let end = size.less(size.like(0.0)).select(n.b.ints(&[END]), begin + size);
    one(n.x().apply_with(Slice {}, &[begin, end, n.b.ints(&axes)]))
}

fn parts<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (sizes, axis, count) = (n.ints(1)?, n.int(2)?, n.node.outputs.len());
    match sizes.iter().all(|&size| size == 0) {
        true => split(n.x(), axis, Expr::absent(n.b), count),
        false => split_with_rest(n.x(), axis, n.b.ints(&sizes), count),
    }
}

fn squeeze<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let axes = list(n, 1, 0)?;
    one(n.x().apply_with(Squeeze {}, &[if axes.ty().count().is(0) { Expr::absent(n.b) } else { axes }]))
}

fn stacked<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    ensure!(!n.inputs.is_empty(), "needs at least one tensor");
    one(stack(n.inputs.iter().copied(), n.int(0)?))
}

/// From ONNX, it has a list of axes ahead of the strides.
fn strided<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [x, begin, end, third, fourth] = n.first();
    if !fourth.is_absent() {
        return one(x.apply_with(Slice {}, &[begin, end, third, fourth].map(int_list)));
    }
    let masks =
        SliceMasks { begin: n.int(0)?, end: n.int(1)?, ellipsis: n.int(2)?, new_axis: n.int(3)?, shrink: n.int(4)? };
    one(strided_slice(x, [begin, end, third.given().unwrap_or(begin.like(1.0).expand(begin.shape()))], masks)?)
}

/// From Caffe, it lists the axes that the counts are for.
fn tile<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (x, mut counts, axes) = (n.x(), int_list(n.input(1)), n.ints(0)?);
    if !axes.is_empty() {
        let ones = n.b.ints(&vec![1; x.rank()?]);
        counts = ones.apply_with(ScatterElements { axis: 0, merge: Merge::Replace }, &[n.b.ints(&axes), counts]);
    }
    one(x.apply_with(Tile {}, &[counts]))
}

fn transpose<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (order, rank) = (known_ints(n.input(1), "the permutation")?, n.x().ty().rank());
    // The converter changes layouts blindly, and Lite lets through what is no image.
    if matches!(order[..], [0, 2, 3, 1] | [0, 3, 1, 2]) && rank.is_some_and(|rank| rank != 4) {
        return one(n.x());
    }
    one(permute(n.x(), &order)?)
}
