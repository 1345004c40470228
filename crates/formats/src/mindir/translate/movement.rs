//! Reshaping, reordering, repeating and joining.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BroadcastTo BroadcastToView DynamicBroadcastTo", broadcast),
    ("Concat", |n| one(Expr::concat(n.b, axis_after_tuple(n)?, &promoted_parts(n)?))),
    ("ExpandAs", |n| one(n.x().expand(n.input(1).shape()))),
    ("ExpandDims ExpandDimsView", |n| one(n.x().unsqueeze(&n.ints(1, "axis")?))),
    ("Flatten", |n| one(n.x().reshape(&[n.x().size(0), n.x().sizes(1, END).product()]))),
    ("FlattenExt", flatten),
    ("Repeat Tile", tile),
    ("RepeatInterleaveInt", repeat_each),
    ("Reshape View", |n| one(n.x().reshape(&[n.list(1, "shape")]))),
    ("ReverseSequence", |n| {
        one(reverse_sequence(n.x(), n.input(1), n.get_or(3, "batch_dim", 0)?, n.get(2, "seq_dim")?)?)
    }),
    ("ReverseV2", |n| one(reverse(n.x(), &n.ints(1, "axis")?))),
    ("Roll", roll),
    ("Squeeze", squeeze),
    ("Stack StackExt Pack", |n| one(stack(promoted_parts(n)?, axis_after_tuple(n)?))),
    ("TExt", |n| one(n.x().transpose((0..n.x().rank()?).rev()))),
    ("Transpose TransposeView", |n| one(permute(n.x(), &n.ints(1, "perm")?)?)),
    ("TransposeExt TransposeExtView", |n| {
        let (mut order, [a, b]) =
            (Vec::from_iter(0..n.x().rank()?), [axis_of(n, 1, "dim0", 0)?, axis_of(n, 2, "dim1", 0)?]);
        order.swap(a, b);
        one(n.x().transpose(order))
    }),
];

fn promoted_parts<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (parts, recorded) = (n.tensors()?, n.recorded.first().and_then(Option::as_ref));
    Ok(parts.iter().map(|part| part.cast(recorded.map_or(parts[0].dtype(), |ty| ty.dtype))).collect())
}

fn axis_after_tuple(n: &MindNode) -> Result<i64> {
    n.get_or(if n.value(0, "")?.items().is_some() { 1 } else { NO_INPUT }, "axis", 0)
}

/// A size of -1 stays as it is.
fn broadcast<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (shape, is_kept) = (n.list(1, "shape"), |size: &Expr| size.known_int() == Some(-1));
    let Some(sizes) = entries(shape).ok().filter(|sizes| sizes.iter().any(is_kept)) else {
        return one(n.x().expand(shape));
    };
    let sizes: Exprs = sizes.into_iter().map(|size| if is_kept(&size) { n.b.ints(&[1]) } else { size }).collect();
    one(n.x().expand(Expr::concat(n.b, 0, &sizes)))
}

fn flatten<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (x, start, end) = (n.x(), axis_of(n, 1, "start_dim", 0)? as i64, axis_of(n, 2, "end_dim", -1)? as i64 + 1);
    one(x.reshape(&[x.sizes(0, start), x.sizes(start, end).product(), x.sizes(end, END)]))
}

/// The shorter of the shape and the counts gets ones in front.
fn tile<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (x, counts) = (n.x(), n.list(1, "multiples dims"));
    let (rank, len) = (x.rank()?, count(counts.ty().count().known(), "the number of counts")?);
    let counts = Expr::concat(n.b, 0, &[n.b.ints(&vec![1; rank.saturating_sub(len)]), counts]);
    one(x.unsqueeze(&Vec::from_iter(0..len.saturating_sub(rank) as i64)).apply_with(Tile {}, &[counts]))
}

/// The operand and the axis at `index`, or else the operand as a list.
fn axis_or_flat<'b>(n: &MindNode<'b>, index: usize) -> Result<(Expr<'b>, i64)> {
    Ok(match n.get::<Option<i64>>(index, "dim")? {
        Some(_) => (n.x(), axis_of(n, index, "dim", 0)? as i64),
        None => (n.x().flat(), 0),
    })
}

fn repeat_each<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let ((x, axis), times) = (axis_or_flat(n, 2)?, n.list(1, "repeats"));
    n.accept(4);
    let [before, own, after] = [x.sizes(0, axis), x.size(axis), x.sizes(axis + 1, END)];
    let repeated = x.unsqueeze(&[axis + 1]).expand(Expr::concat(n.b, 0, &[before, own, times, after]));
    one(repeated.reshape(&[before, own * times, after]))
}

fn roll<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (shifts, axes) = (entries(n.list(1, "shift shifts"))?, n.ints(2, "axis dims")?);
    let rolled = |x: Expr<'b>, (&axis, &shift): (&i64, &Expr<'b>)| {
        let (size, start) = (x.size(axis), n.b.ints(&[0]));
        let cut = (-shift) % size.max(size.like(1.0));
        Expr::concat(n.b, axis, &[x.slice_between(axis, cut, size), x.slice_between(axis, start, cut)])
    };
    ensure!(shifts.len() == axes.len().max(1), "{} shifts do not fit the axes {axes:?}", shifts.len());
    one(match axes[..] {
        [] => rolled(n.x().flat(), (&0, &shifts[0])).reshape(&[n.x().shape()]),
        _ => axes.iter().zip(&shifts).fold(n.x(), rolled),
    })
}

/// No axes means all those of size one. A listed axis of another size stays.
fn squeeze<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let (x, mut axes) = (n.x(), n.ints(1, "axis")?);
    if axes.is_empty() {
        return one(x.apply(Squeeze {}));
    }
    axes.retain(|&axis| x.size(axis).known_int().is_none_or(|size| size == 1));
    one(x.squeeze(&axes))
}
