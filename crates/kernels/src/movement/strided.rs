//! The one copy that serves transpose, slice, expand, concat and pad.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{BYTES_PER_COST, Plane, with_element};
use crate::Context;
use crate::context::{MIN_TASK_COST, SharedMut};
use crate::layout::{check_disjoint, check_fits};

/// Planes are cut on multiples of this many elements, which keeps a transpose's squares whole.
const CUT: usize = 32;

/// Copies `dims` elements from one strided layout to another. Strides and offsets count elements.
#[derive(Clone, Copy, Debug)]
pub struct StridedCopy<'a> {
    /// The bytes in an element: 1, 2, 4 or 8.
    pub element_size: usize,
    /// The size of each axis.
    pub dims: &'a [usize],
    /// Where the first element is in the source.
    pub src_offset: usize,
    /// The source's step along each axis: negative to reverse, and zero to broadcast.
    pub src_strides: &'a [isize],
    /// Where the first element goes in the destination.
    pub dst_offset: usize,
    /// The destination's step along each axis. No two elements may land on one place.
    pub dst_strides: &'a [usize],
}

#[derive(Clone, Copy)]
struct Dim {
    size: usize,
    from: isize,
    to: isize,
}

impl StridedCopy<'_> {
    /// Copies from `src` to `dst`, and leaves the rest of `dst` alone.
    pub fn run(&self, cx: &Context, src: &[u8], dst: &mut [u8]) {
        assert!(
            self.src_strides.len() == self.dims.len() && self.dst_strides.len() == self.dims.len(),
            "each axis needs its strides"
        );
        if !self.dims.contains(&0) {
            with_element!(self.element_size, T => self.run_as::<T>(cx, src, dst));
        }
    }

    fn check(&self, src_len: usize, dst_len: usize) {
        let source_axes = |sign: isize| {
            let axes = self.dims.iter().zip(self.src_strides).filter(move |(_, stride)| stride.signum() == sign);
            axes.map(|(&size, stride)| (size, stride.unsigned_abs()))
        };
        check_fits("the source, after its offset,", src_len.saturating_sub(self.src_offset), source_axes(1));
        check_fits("the source, up to its offset,", self.src_offset + 1, source_axes(-1));
        let axes = || self.dims.iter().copied().zip(self.dst_strides.iter().copied());
        check_fits("the destination, after its offset,", dst_len.saturating_sub(self.dst_offset), axes());
        check_disjoint(axes());
    }

    /// The fewest axes that make the same copy, in the destination's order.
    fn coalesced(&self) -> SmallVec<[Dim; 8]> {
        let axes = self.dims.iter().zip(self.src_strides).zip(self.dst_strides);
        let mut dims: SmallVec<[Dim; 8]> =
            axes.map(|((&size, &from), &to)| Dim { size, from, to: to as isize }).filter(|dim| dim.size > 1).collect();
        dims.sort_unstable_by_key(|dim| Reverse(dim.to));
        dims.dedup_by(|inner, outer| {
            let merges = outer.from == inner.from * inner.size as isize && outer.to == inner.to * inner.size as isize;
            if merges {
                *outer = Dim { size: outer.size * inner.size, ..*inner };
            }
            merges
        });
        dims
    }

    fn run_as<T: Copy>(&self, cx: &Context, src: &[u8], dst: &mut [u8]) {
        self.check(src.len() / size_of::<T>(), dst.len() / size_of::<T>());
        // The plane's columns are the destination's innermost axis. Its rows are the source's, if that is another.
        let mut outer = self.coalesced();
        let unit = Dim { size: 1, from: 0, to: 0 };
        let columns = outer.pop().unwrap_or(unit);
        let rows = match outer.iter().position(|dim| dim.from == 1) {
            Some(axis) if columns.from.abs() > 1 => outer.remove(axis),
            _ => outer.pop().unwrap_or(unit),
        };
        // A large plane is cut along its longer side, so that even a single one is shared out.
        let (shape, side) = ([rows.size, columns.size], usize::from(columns.size > rows.size));
        let slice_cost = (shape[1 - side] * size_of::<T>()).div_ceil(BYTES_PER_COST);
        let piece = if cx.threads() == 1 {
            shape[side]
        } else {
            MIN_TASK_COST.div_ceil(slice_cost).next_multiple_of(CUT).min(shape[side])
        };
        let cut = [rows, columns][side];
        let pieces = cut.size.div_ceil(piece);
        outer.push(Dim { size: pieces, from: cut.from * piece as isize, to: cut.to * piece as isize });

        let dst = SharedMut::new(dst);
        cx.for_each_range(outer.iter().map(|dim| dim.size).product(), piece * slice_cost, |items, _| {
            // Planes may be tiny, so only the first is found by dividing.
            let (mut from, mut to, mut rest) = (self.src_offset as isize, self.dst_offset as isize, items.start);
            let mut index = SmallVec::<[usize; 8]>::from_elem(0, outer.len());
            for (dim, step) in outer.iter().zip(&mut index).rev() {
                (*step, rest) = (rest % dim.size, rest / dim.size);
                (from, to) = (from + *step as isize * dim.from, to + *step as isize * dim.to);
            }
            let (outer, index) = (&outer[..], &mut index[..]);
            for _ in items {
                let mut shape = shape;
                shape[side] = piece.min(cut.size - index[outer.len() - 1] * piece);
                let plane = Plane {
                    shape,
                    from: src.as_ptr().cast::<T>().wrapping_offset(from),
                    from_strides: [rows.from, columns.from],
                    to: dst.at(0).cast::<T>().wrapping_offset(to),
                    to_strides: [rows.to, columns.to],
                };
                // SAFETY: `check` showed that all elements are in bounds, and that no two share a destination.
                unsafe { plane.copy(cx.isa()) };
                for (dim, step) in outer.iter().zip(&mut *index).rev() {
                    (*step, from, to) = (*step + 1, from + dim.from, to + dim.to);
                    if *step < dim.size {
                        break;
                    }
                    (*step, from, to) = (0, from - dim.size as isize * dim.from, to - dim.size as isize * dim.to);
                }
            }
        });
    }
}
