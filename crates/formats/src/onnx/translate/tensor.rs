//! Constants, shapes and the operators that move elements.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("CenterCropPad", centre_crop_or_pad),
    ("Concat", |n| n.apply(Concat { axis: n.attr("axis")? })),
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("DepthToSpace", |n| one(blocks(n)?.depth_to_space(n.input(0))?)),
    ("Expand", |n| n.apply(Expand {})),
    ("Flatten", flatten_at_axis),
    ("Identity", |n| one(n.input(0))),
    ("Pad", pad),
    ("Range", range),
    ("Reshape", |n| n.apply(Reshape { zero_copies: !n.attr_or("allowzero", false)? })),
    ("Shape", shape),
    ("Size", |n| one(n.input(0).shape().apply(ReduceProd { keep_dims: false }))),
    ("Slice", slice),
    ("SpaceToDepth", |n| one(blocks(n)?.space_to_depth(n.input(0))?)),
    ("Split", split),
    ("Squeeze", squeeze),
    ("Tile", |n| n.apply(Tile {})),
    ("Transpose", transpose),
    ("Unsqueeze", |n| one(n.input(0).apply_with(Unsqueeze {}, &[n.ints_operand("axes", 1, 13)?]))),
];

fn constant<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let names = [
        "value",
        "sparse_value",
        "value_float",
        "value_floats",
        "value_int",
        "value_ints",
        "value_string",
        "value_strings",
    ];
    let given = names.into_iter().find_map(|name| Some((name, n.tensor_attr(name).transpose()?)));
    let (name, tensor) = given.ok_or_else(|| error!("it has no value"))?;
    // An empty list does not show its type.
    one(n.b.constant(match (name, tensor?) {
        ("value_floats", list) => list.cast(DType::F32)?,
        ("value_strings", list) => list.cast(DType::String)?,
        (_, tensor) => tensor,
    }))
}

fn constant_of_shape<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let value = n.attr_or("value", Tensor::zeros(DType::F32, &[])?)?.reshaped(&[])?;
    one(n.b.constant(value).expand(n.input(0)))
}

fn flatten_at_axis<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, axis) = (n.input(0), n.attr_or("axis", 1i64)?);
    let fits = x.ty().rank().is_none_or(|rank| axis.unsigned_abs() <= rank as u64);
    ensure!(fits, "axis {axis} is out of range for {}", x.ty());
    one(flatten(x, axis))
}

fn shape<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    one(match (n.attr_or("start", 0)?, n.attr_or("end", END)?) {
        (0, END) => n.input(0).shape(),
        (start, end) => n.input(0).sizes(start, end),
    })
}

fn squeeze<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let axes = n.ints_operand("axes", 1, 13)?;
    one(n.input(0).apply_with(Squeeze {}, &[if axes.ty().count().is(0) { Expr::absent(n.b) } else { axes }]))
}

fn transpose<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    match n.attr("perm")? {
        Some(perm) => n.apply(Transpose { perm }),
        None => one(n.input(0).transpose((0..n.input(0).rank()?).rev())),
    }
}

fn slice<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    if n.opset >= 10 {
        return n.apply(Slice {});
    }
    let operands = [n.ints_operand("starts", 1, 10)?, n.ints_operand("ends", 2, 10)?, n.ints_operand("axes", 3, 10)?];
    one(n.input(0).apply_with(Slice {}, &operands))
}

fn split<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, axis, sizes) = (n.input(0), n.attr_or("axis", 0)?, n.ints_operand("split", 1, 13)?);
    let count = n.output_count();
    ensure!(n.attr_or("num_outputs", count)? == count, "`num_outputs` is not the {count} outputs that the node has");
    idioms::split(x, axis, sizes, count)
}

fn pad<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, mut pads) = (n.input(0), n.ints_operand("pads", 1, 11)?);
    let value = if n.opset >= 11 { n.input(2) } else { x.like(n.attr_or("value", 0.0)?) };
    if let Some(axes) = n.input(3).given() {
        // Each listed axis takes its two pads, and every other axis takes zeros.
        let rank = x.rank()? as i64;
        let axes = axes.cast(DType::I64);
        let is_listed = axes
            .apply_with(Mod {}, &[axes.like(rank as f64)])
            .unsqueeze(&[1])
            .equal(n.b.ints(&Vec::from_iter(0..rank)));
        pads = pads.reshape(&[n.b.ints(&[2, -1])]).matmul(is_listed.cast(DType::I64)).reshape(&[n.b.ints(&[2 * rank])]);
    }
    let value = if value.ty().count().is(0) { Expr::absent(n.b) } else { value };
    one(x.apply_with(Pad { mode: n.attr_or("mode", PadMode::Constant)? }, &[pads, value]))
}

fn blocks(n: &OnnxNode) -> Result<idioms::Blocks> {
    let by_channel = n.choice("mode", &[("DCR", false), ("CRD", true)])?;
    Ok(idioms::Blocks { side: n.attr("blocksize")?, by_channel, channels_last: false })
}

fn centre_crop_or_pad<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, sizes) = (n.input(0), n.input(1).cast(DType::I64));
    let axes = n.attr_or("axes", Vec::from_iter(0..x.rank()? as i64))?;
    let sizes = sizes.reshape(&[n.b.ints(&[axes.len() as i64])]);
    one(axes.into_iter().zip(0..).try_fold(x, |x, (axis, i)| {
        let growth = sizes.slice(0, i, i + 1) - x.size(axis);
        pad_axis(x, axis, [growth / 2.0, growth - growth / 2.0], Expr::absent(n.b))
    })?)
}

fn range<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    // Each element is worked out in f64, and rounded once.
    n.ignore(&["stash_type"]);
    n.apply(Range {})
}
