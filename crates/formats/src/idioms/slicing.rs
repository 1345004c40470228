//! Slicing and padding.

use super::prelude::*;

/// How a strided slice reads its entries. Bit `i` of each mask is about entry `i`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SliceMasks {
    /// The entry has no start.
    pub begin: i64,
    /// It has no end.
    pub end: i64,
    /// It stands for all the axes that no other entry names.
    pub ellipsis: i64,
    /// It adds an axis of size one.
    pub new_axis: i64,
    /// It takes the one element at its start, and drops the axis.
    pub shrink: i64,
}

/// Python's `x[begin:end:strides, ...]`, with an entry of each list between each pair of commas.
pub fn strided_slice<'b>(x: Expr<'b>, bounds: [Expr<'b>; 3], masks: SliceMasks) -> Result<Expr<'b>> {
    let (b, lists) = (x.builder(), bounds.map(int_list));
    let count = lists[0].ty().count().known().filter(|&count| count < 64);
    let count = count.ok_or_else(|| error!(Unsupported: "cannot slice by the bounds {}", lists[0].ty()))?;
    let has = |mask: i64, i: i64| mask >> i & 1 == 1;
    ensure!((0..count).filter(|&i| has(masks.ellipsis, i)).count() <= 1, "a slice has at most one ellipsis");
    let named = (0..count).filter(|&i| !has(masks.ellipsis | masks.new_axis, i)).count() as i64;
    let (mut y, mut dropped, mut added, mut axis, mut position) = (x, Vec::new(), Vec::new(), 0, 0);
    for i in 0..count {
        let [start, end, step] = lists.map(|list| list.slice(0, i, i + 1));
        if has(masks.ellipsis, i) {
            let skipped = (x.rank()? as i64 - named).max(0);
            (axis, position) = (axis + skipped, position + skipped);
        } else if has(masks.new_axis, i) {
            added.push(position);
            position += 1;
        } else if has(masks.shrink, i) {
            let index = if has(masks.begin, i) { b.ints(&[0]) } else { start };
            y = match index.known_int() {
                Some(index) => y.slice(axis, index, if index == -1 { END } else { index.saturating_add(1) }),
                None => y.gather(axis, index),
            };
            dropped.push(axis);
            axis += 1;
        } else {
            let open = |forward, back| step.less(step.like(0.0)).select(b.ints(&[back]), b.ints(&[forward]));
            let start = if has(masks.begin, i) { open(0, -1) } else { start };
            let end = if has(masks.end, i) { open(END, i64::MIN) } else { end };
            // Backward from before the first element there is nothing, where `Slice` would start at the first.
            let is_backward = step.known_int().is_some_and(|step| step < 0);
            let is_empty = is_backward && start.less(-x.size(axis)).known_int() == Some(1);
            let end = if is_empty { b.ints(&[0]) } else { end };
            if [start, end, step].map(Expr::known_int) != [Some(0), Some(END), Some(1)] {
                y = y.apply_with(Slice {}, &[start, end, b.ints(&[axis]), step]);
            }
            (axis, position) = (axis + 1, position + 1);
        }
    }
    Ok(y.squeeze(&dropped).unsqueeze(&added))
}

/// `size` elements from `begin` along each axis. A size of -1 takes all the rest.
pub fn slice_sized<'b>(x: Expr<'b>, begin: Expr<'b>, size: Expr<'b>) -> Expr<'b> {
    let (begin, size) = (int_list(begin), int_list(size));
    x.apply_with(Slice {}, &[begin, size.less(size.like(0.0)).select(x.shape(), begin + size)])
}

/// `x` backward along some axes.
pub fn reverse<'b>(x: Expr<'b>, axes: &[i64]) -> Expr<'b> {
    let [last, before_first, back] = [-1, i64::MIN, -1].map(|bound| x.builder().ints(&vec![bound; axes.len()]));
    x.apply_with(Slice {}, &[last, before_first, x.builder().ints(axes), back])
}

/// `x` with a number of `value`s before one axis, and a number after it. A negative number crops.
pub fn pad_axis<'b>(x: Expr<'b>, axis: i64, counts: [Expr<'b>; 2], value: Expr<'b>) -> Result<Expr<'b>> {
    if counts.iter().all(|count| count.known_int() == Some(0)) {
        return Ok(x);
    }
    let (b, rank) = (x.builder(), x.rank()?);
    let axis = axis_index(axis, rank)?;
    let is_padded = b.ints(&Vec::from_iter((0..rank).map(|own| i64::from(own == axis))));
    let pads = Expr::concat(b, 0, &counts.map(|count| is_padded * count));
    Ok(x.apply_with(Pad { mode: PadMode::Constant }, &[pads, value]))
}

/// The two columns of a table of pads or crops.
pub(super) fn sides(table: Expr<'_>) -> [Expr<'_>; 2] {
    [0, 1].map(|side| table.cast(DType::I64).at(1, side))
}

/// Pads by a table with a row for each axis: how many go before it, and how many after. `value` may be absent.
pub fn pad_by_table<'b>(x: Expr<'b>, table: Expr<'b>, mode: PadMode, value: Expr<'b>) -> Expr<'b> {
    x.apply_with(Pad { mode }, &[Expr::concat(x.builder(), 0, &sides(table)), value])
}

/// [`pad_by_table`] with the mirror image, in which the edge is repeated.
pub fn pad_symmetric<'b>(x: Expr<'b>, table: Expr<'b>) -> Result<Expr<'b>> {
    let (b, sides) = (x.builder(), sides(table));
    Ok((0..x.rank()? as i64).fold(x, |x, axis| {
        let ([before, after], size) = (sides.map(|side| side.slice(0, axis, axis + 1)), x.size(axis));
        if [before, after].map(Expr::known_int) == [Some(0); 2] {
            return x;
        }
        let mirror = |start, end| reverse(x.slice_between(axis, start, end), &[axis]);
        Expr::concat(b, axis, &[mirror(b.ints(&[0]), before), x, mirror(size - after, size)])
    }))
}
