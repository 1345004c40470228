//! Index arithmetic: pitched rows, strided grids, broadcasting, and the bounds checks that raw pointers rely on.

use std::ops::Range;

use smallvec::SmallVec;

/// A matrix whose row `i` starts at `data[i * pitch]`.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    pub(crate) data: &'a [f32],
    pub(crate) pitch: usize,
}

impl<'a> Rows<'a> {
    /// Rows that start `pitch` elements apart. The last may end where `data` does.
    pub fn new(data: &'a [f32], pitch: usize) -> Self {
        Self { data, pitch }
    }

    /// The matrix without its first `rows`.
    #[inline(always)]
    pub(crate) fn skip(self, rows: usize) -> Self {
        Self::new(self.data.get(rows * self.pitch..).unwrap_or_default(), self.pitch)
    }

    #[track_caller]
    pub(crate) fn check(&self, what: &str, rows: usize, columns: usize) {
        check_fits(what, self.data.len(), [(rows, self.pitch), (columns, 1)]);
    }
}

/// A writable matrix whose row `i` starts at `data[i * pitch]`. The gaps between rows are left alone.
#[derive(Debug)]
pub struct RowsMut<'a> {
    pub(crate) data: &'a mut [f32],
    pub(crate) pitch: usize,
}

impl<'a> RowsMut<'a> {
    /// Rows that start `pitch` elements apart. The last may end where `data` does.
    pub fn new(data: &'a mut [f32], pitch: usize) -> Self {
        Self { data, pitch }
    }

    #[track_caller]
    pub(crate) fn check(&self, rows: usize, columns: usize) {
        assert!(rows <= 1 || self.pitch >= columns, "output rows of {columns} overlap at a pitch of {}", self.pitch);
        Rows::new(self.data, self.pitch).check("the output", rows, columns);
    }
}

/// One axis of a strided layout: its size, and the distance between its steps.
pub(crate) type Axis = (usize, usize);

/// The axes of a layout, outermost first. Real tensors coalesce to few enough to stay off the heap.
pub(crate) type Axes = SmallVec<[Axis; 6]>;

/// The offset of the point that comes `index`-th when `axes` are walked in row-major order.
#[inline(always)]
pub(crate) fn offset_of(axes: &[Axis], mut index: usize) -> usize {
    let Some((&(_, outer_stride), inner)) = axes.split_first() else { return 0 };
    let mut offset = 0;
    for &(size, stride) in inner.iter().rev() {
        offset += index % size * stride;
        index /= size;
    }
    offset + index * outer_stride
}

/// Calls `visit` with the offset of each of `points`, dividing only where the innermost axis starts over.
#[inline(always)]
pub(crate) fn for_each_offset(axes: &[Axis], points: Range<usize>, mut visit: impl FnMut(usize)) {
    let (size, stride) = axes.last().copied().unwrap_or((1, 0));
    let mut index = points.start;
    while index < points.end {
        let (first, run) = (offset_of(axes, index), (size - index % size).min(points.end - index));
        (0..run).for_each(|step| visit(first + step * stride));
        index += run;
    }
}

/// The same walk on the fewest axes: those of size one go, and neighbours that step evenly merge.
pub(crate) fn coalesce(axes: impl IntoIterator<Item = Axis>) -> Axes {
    let mut merged = Axes::new();
    for (size, stride) in axes.into_iter().filter(|&(size, _)| size != 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => merged.push((size, stride)),
        }
    }
    merged
}

/// The walk over a contiguous tensor of `shape` that NumPy's broadcasting to the non-empty `target` makes.
#[track_caller]
pub(crate) fn broadcast(shape: &[usize], target: &[usize]) -> Axes {
    let mut stride = volume(shape);
    let strides = shape.iter().map(|&size| {
        stride /= size;
        stride
    });
    broadcast_at(shape, strides, target)
}

/// [`broadcast`] for a tensor at any strides.
#[track_caller]
pub(crate) fn broadcast_at(shape: &[usize], strides: impl Iterator<Item = usize>, target: &[usize]) -> Axes {
    let fits =
        shape.len() <= target.len() && shape.iter().rev().zip(target.iter().rev()).all(|(&s, &t)| s == t || s == 1);
    assert!(fits, "{shape:?} does not broadcast to {target:?}");
    let (added, shared) = target.split_at(target.len() - shape.len());
    let shared =
        shape.iter().zip(shared).zip(strides).map(|((&own, &size), stride)| (size, if own == 1 { 0 } else { stride }));
    coalesce(added.iter().map(|&size| (size, 0)).chain(shared))
}

/// The number of elements in a shape.
#[track_caller]
pub(crate) fn volume(shape: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size)).expect("the shape overflows")
}

/// Panics unless a slice of `len` elements is exactly a contiguous tensor of `shape`.
#[track_caller]
pub(crate) fn check_len(what: &str, len: usize, shape: &[usize]) {
    assert!(len == volume(shape), "{what} has {len} elements, but its shape is {shape:?}");
}

/// Panics unless every point of `axes` lies within `len` elements.
#[track_caller]
pub(crate) fn check_fits(what: &str, len: usize, axes: impl IntoIterator<Item = Axis>) {
    let mut last = 0usize;
    for (size, stride) in axes {
        let Some(steps) = size.checked_sub(1) else { return };
        last = last.saturating_add(steps.saturating_mul(stride));
    }
    assert!(last < len, "{what} has {len} elements, but its layout reaches element {last}");
}

/// Panics unless each axis steps over all the axes with smaller strides, so that no two points coincide.
#[track_caller]
pub(crate) fn check_disjoint(axes: impl IntoIterator<Item = Axis>) {
    let mut axes: Axes = axes.into_iter().filter(|&(size, _)| size > 1).collect();
    axes.sort_unstable_by_key(|&(_, stride)| stride);
    let mut last = 0;
    for (size, stride) in axes {
        assert!(stride > last, "the output's strides make it overlap itself");
        last += (size - 1) * stride;
    }
}

/// Part `index` of `0..total` cut into `parts` nearly equal ranges.
pub(crate) fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    let (each, extra) = (total / parts, total % parts);
    let start = |index: usize| index * each + index.min(extra);
    start(index)..start(index + 1)
}

/// `range` in consecutive pieces of at most `size`.
#[inline(always)]
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// The size of the nearly equal pieces that cut `total` into as few as keep each within `limit`.
pub(crate) fn even_piece(total: usize, limit: usize) -> usize {
    if total <= limit { total.max(1) } else { total.div_ceil(total.div_ceil(limit)) }
}

/// The number of points in a layout.
pub(crate) fn points(axes: &[Axis]) -> usize {
    axes.iter().map(|&(size, _)| size).product()
}
