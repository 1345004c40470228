//! Shapes, and the operators that move elements. Those leave quantised elements as they are.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BATCH_TO_SPACE_ND", |n| one(batch_to_space(n.input(0), &n.ints(1)?, n.input(2))?)),
    ("BROADCAST_ARGS", |n| {
        one(n.b.scalar(DType::Bool, 0i128).expand(int_list(n.input(0))).expand(int_list(n.input(1))).shape())
    }),
    ("BROADCAST_TO", |n| one(n.input(0).expand(int_list(n.input(1))))),
    ("CONCATENATION", |n| one(bounded(Expr::concat(n.b, n.option(0)?, &on_one_grid(n)?), Activation::bounds(n, 1)?))),
    ("DEPTH_TO_SPACE", |n| one(blocks(n)?.depth_to_space(n.input(0))?)),
    ("EXPAND_DIMS", |n| one(n.input(0).unsqueeze(&[n.int(1)?]))),
    ("FILL", |n| one(n.input(1).expand(int_list(n.input(0))))),
    ("MIRROR_PAD", mirror_pad),
    ("PACK", |n| one(stack(on_one_grid(n)?, n.option(1)?))),
    ("PAD", pad),
    ("PADV2", pad),
    ("RANGE", |n| one(n.b.apply(Range {}, &n.inputs))),
    ("RANK", |n| one(n.input(0).shape().size(0).only())),
    ("RESHAPE", reshape),
    ("REVERSE_V2", |n| one(reverse(n.input(0), &n.ints(1)?))),
    ("SHAPE", |n| one(n.input(0).shape())),
    ("SLICE", |n| one(slice_sized(n.input(0), n.input(1), n.input(2)))),
    ("SPACE_TO_BATCH_ND", spread_over_batch),
    ("SPACE_TO_DEPTH", |n| one(blocks(n)?.space_to_depth(n.input(0))?)),
    ("SPLIT", |n| split(n.input(1), n.int(0)?, Expr::absent(n.b), n.operator.outputs.len())),
    ("SPLIT_V", |n| split_with_rest(n.input(0), n.int(2)?, n.input(1), n.operator.outputs.len())),
    ("SQUEEZE", squeeze),
    ("STRIDED_SLICE", slice_by_masks),
    ("TILE", |n| one(n.input(0).apply_with(Tile {}, &[int_list(n.input(1))]))),
    ("TRANSPOSE", |n| one(permute(n.input(0), &n.ints(1)?)?)),
    ("UNPACK", |n| unstack(n.input(0), n.option(1)?, n.operator.outputs.len())),
    ("ZEROS_LIKE", |n| one(n.input(0).like(0.0).expand(n.input(0).shape()))),
];

/// All the operands: as they are stored if that is how the result is, and else as real numbers.
fn on_one_grid<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    ensure!(!n.inputs.is_empty(), "it has no operands");
    let (to, indices) = (n.output()?.quantisation.as_ref(), 0..n.inputs.len());
    let differs = to.is_some()
        && indices.clone().all(|i| n.quantisation(i).is_some())
        && indices.clone().any(|i| n.quantisation(i) != to);
    Ok(indices.map(|index| if differs { n.real(index) } else { n.input(index) }).collect())
}

fn blocks(n: &Node) -> Result<Blocks> {
    Ok(Blocks { side: n.option(0)?, by_channel: false, channels_last: true })
}

fn zero_point(n: &Node) -> f64 {
    n.quantisation(0).map_or(0.0, |own| own.zero_points[0] as f64)
}

fn pad<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [x, table, value] = n.first();
    let value = if value.is_absent() && zero_point(n) != 0.0 { x.like(zero_point(n)) } else { value };
    one(pad_by_table(x, table, PadMode::Constant, value))
}

fn mirror_pad<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [x, table] = n.first();
    one(if n.choice(0)? == 0 {
        pad_by_table(x, table, PadMode::Reflect, Expr::absent(n.b))
    } else {
        pad_symmetric(x, table)?
    })
}

/// Its padding is a real zero.
fn spread_over_batch<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    one(space_to_batch(n.real(0), &n.ints(1)?, n.input(2))?)
}

/// The shape is an operand, or else an option, in which old files write a scalar's as `[0]`.
fn reshape<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let shape = match n.input(1).given().filter(|shape| shape.ty().rank().is_none_or(|rank| rank == 1)) {
        Some(shape) => int_list(shape),
        None => {
            let sizes = Vec::from_iter(n.operator.options.scalars::<i32>(0)?.into_iter().map(i64::from));
            n.b.ints(if sizes == [0] { &[] } else { &sizes })
        }
    };
    one(if n.output()?.is_complex() {
        n.input(0).reshape(&[shape, n.b.ints(&[2])])
    } else {
        n.input(0).reshape(&[shape])
    })
}

fn squeeze<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (x, parts) = (n.input(0), usize::from(n.output()?.is_complex()));
    let (listed, rank) = (n.operator.options.scalars::<i32>(0)?, x.rank()?.saturating_sub(parts));
    let axes = listed.into_iter().map(|axis| Ok(axis_index(axis.into(), rank)? as i64)).collect::<Result<Vec<_>>>()?;
    one(if axes.is_empty() { x.apply(Squeeze {}) } else { x.squeeze(&axes) })
}

fn slice_by_masks<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [x, begin, end, strides] = n.first();
    let masks = SliceMasks {
        begin: n.option(0)?,
        end: n.option(1)?,
        ellipsis: n.option(2)?,
        new_axis: n.option(3)?,
        shrink: n.option(4)?,
    };
    one(strided_slice(x, [begin, if n.flag(5)? { begin + end } else { end }, strides], masks)?)
}
