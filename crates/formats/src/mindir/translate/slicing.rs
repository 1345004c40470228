//! Slicing, splitting and padding.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Chunk ChunkView", |n| {
        let (axis, chunks) = (n.get_or(2, "dim", 0)?, n.list(1, "chunks"));
        pieces(n, axis, (n.x().size(axis) + chunks - 1.0) / chunks)
    }),
    ("CircularPad1D CircularPad2D CircularPad3D", |n| pad_from_last(n, PadMode::Wrap)),
    ("ConstantPadND", |n| pad_from_last(n, PadMode::Constant)),
    ("MirrorPad", |n| match n.choice(2, "mode", &["reflect", "symmetric"], "reflect")? {
        "reflect" => one(pad_by_table(n.x(), n.input(1), PadMode::Reflect, Expr::absent(n.b))),
        _ => one(pad_symmetric(n.x(), n.input(1))?),
    }),
    ("Narrow NarrowView", |n| {
        let (x, axis, start) = (n.x(), n.get(1, "dim")?, n.list(2, "start"));
        let start = if start.known_int().is_some_and(|start| start < 0) { start + x.size(axis) } else { start };
        one(x.slice_between(axis, start, start + n.list(3, "length")))
    }),
    ("Pad", |n| one(pad_by_table(n.x(), n.operand(1, "paddings"), PadMode::Constant, Expr::absent(n.b)))),
    ("PadV3", pad),
    ("ReflectionPad1D ReflectionPad2D ReflectionPad3D", |n| pad_from_last(n, PadMode::Reflect)),
    ("ReplicationPad1D ReplicationPad2D ReplicationPad3D", |n| pad_from_last(n, PadMode::Edge)),
    ("SelectExt SelectExtView", |n| one(n.x().gather(n.get(1, "dim")?, n.input(2).only()))),
    ("Slice", |n| one(slice_sized(n.x(), n.list(1, "begin"), n.list(2, "size")))),
    ("SliceExt SliceExtView", |n| one(n.x().apply_with(Slice {}, &[2, 3, 1, 4].map(|index| n.list(index, ""))))),
    ("Split", |n| {
        let parts = count(n.get(2, "output_num")?, "the number of parts")?;
        n.tuple(split(n.x(), n.get_or(1, "axis", 0)?, Expr::absent(n.b), parts)?)
    }),
    ("SplitTensor SplitTensorView", |n| pieces(n, n.get_or(2, "dim", 0)?, n.list(1, "split_size"))),
    ("SplitV SplitWithSize SplitWithSizeView", |n| {
        let sizes = n.list(1, "size_splits");
        let parts = count(sizes.ty().count().known(), "the number of parts")?;
        n.tuple(split_with_rest(n.x(), n.get_or(2, "split_dim", 0)?, sizes, parts)?)
    }),
    ("StridedSlice", strided),
    ("Unstack Unpack UnstackExt UnstackExtView", |n| {
        let axis = n.get_or(1, "axis", 0)?;
        n.tuple(unstack(n.x(), axis, parts(n, n.x().size(axis))?)?)
    }),
];

/// How many results there are. If only a run can tell, there are as many as in the export.
fn parts(n: &MindNode, number: Expr) -> Result<usize> {
    count(number.known_int().or((n.recorded.len() > 1).then_some(n.recorded.len() as i64)), "the number of parts")
}

/// Parts of one size, but for a shorter last one.
fn pieces<'b>(n: &MindNode<'b>, axis: i64, size: Expr<'b>) -> Result<Exprs<'b>> {
    let (x, count) = (n.x(), parts(n, (n.x().size(axis) + size - 1.0) / size)?);
    n.tuple((0..count).map(|index| x.slice_between(axis, size * index as f64, size * (index + 1) as f64)))
}

fn strided<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let mask = |index, name| n.get_or(index, name, 0);
    let masks = SliceMasks {
        begin: mask(4, "begin_mask")?,
        end: mask(5, "end_mask")?,
        ellipsis: mask(6, "ellipsis_mask")?,
        new_axis: mask(7, "new_axis_mask")?,
        shrink: mask(8, "shrink_axis_mask")?,
    };
    one(strided_slice(n.x(), [n.list(1, "begin"), n.list(2, "end"), n.list(3, "strides")], masks)?)
}

fn pad<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    ensure!(n.get_or(NO_INPUT, "paddings_contiguous", true)?, Unsupported: "`paddings_contiguous` must be true");
    match n.choice(NO_INPUT, "mode", &["constant", "reflect", "edge", "circular"], "constant")? {
        "constant" => pad_from_last(n, PadMode::Constant),
        "reflect" => pad_from_last(n, PadMode::Reflect),
        "edge" => pad_from_last(n, PadMode::Edge),
        _ => pad_from_last(n, PadMode::Wrap),
    }
}

/// The counts go before and after the last axis, then the one in front of it, and so on.
fn pad_from_last<'b>(n: &MindNode<'b>, mode: PadMode) -> Result<Exprs<'b>> {
    let (counts, rank) = (entries(n.list(1, "paddings"))?, n.x().rank()?);
    ensure!(counts.len() % 2 == 0 && counts.len() <= 2 * rank, "{} counts cannot pad {}", counts.len(), n.x().ty());
    let places = [0, 1].into_iter().flat_map(|side| (0..rank).rev().map(move |axis| 2 * axis + side));
    let pads: Exprs = places.map(|place| counts.get(place).copied().unwrap_or_else(|| n.b.ints(&[0]))).collect();
    one(n.x().apply_with(Pad { mode }, &[Expr::concat(n.b, 0, &pads), n.promoted(2, "")]))
}
