//! Both axes of the transforms between the points and a small grid, which is a tile's outputs or a chunk's taps.

use super::Scheme;
use super::cover::Placing;
use super::transform::{self, MAX_SIZE, with_size};
use crate::gemm::Destination;
use crate::simd::*;

/// Takes a grid of `counts` to points that start at `to` and lie `pitch` apart. `source` says where its `len` channels
/// are at each place.
///
/// # Safety
/// All of those must be in bounds, and no point may overlap a source.
#[inline(always)]
pub(super) unsafe fn to_points<V: Vector>(
    scheme: Scheme,
    counts: [usize; 2],
    source: impl Fn([usize; 2]) -> *const f32,
    (to, pitch): (*mut f32, usize),
    len: usize,
) {
    let [inner, outer] = scheme.roles();
    let ([along, across], mut from) = ([inner, outer].map(|axis| scheme.axes[axis].size), [to.cast_const(); MAX_SIZE]);
    // SAFETY: the caller vouches for the sources and the points.
    unsafe {
        for line in 0..counts[outer] {
            for index in 0..counts[inner] {
                from[index] = source(if inner == 1 { [line, index] } else { [index, line] });
            }
            let to = to.add(line * along * pitch);
            with_size!(along, SIZE => transform::factors::<V, SIZE>(&from[..counts[inner]], to, pitch, len));
        }
        for column in 0..if across > 1 { along } else { 0 } {
            let (to, step) = (to.add(column * pitch), along * pitch);
            let from: [_; MAX_SIZE] = std::array::from_fn(|line| to.wrapping_add(line * step).cast_const());
            with_size!(across, SIZE => transform::factors::<V, SIZE>(&from[..counts[outer]], to, step, len));
        }
    }
}

/// Takes points of `len` channels, which start at `from` and lie `pitch` apart, to a grid, and spoils them. Gives a
/// vector that is NaN somewhere unless all of the grid was finite.
///
/// # Safety
/// The points and the rows that are kept must be in bounds, and nothing else may use them meanwhile.
#[inline(always)]
pub(super) unsafe fn from_points<V: Vector>(
    scheme: Scheme,
    (from, pitch): (*mut f32, usize),
    Placing { counts, kept, steps }: Placing,
    to: Destination,
    len: usize,
) -> V {
    let [inner, outer] = scheme.roles();
    let ([along, across], mut probe) = ([inner, outer].map(|axis| scheme.axes[axis].size), V::of(0.0));
    let (step, counts) = (along * pitch, [0, 1].map(|axis| [counts[axis], kept[axis]]));
    // SAFETY: the caller vouches for the points and the rows.
    unsafe {
        for column in 0..if across > 1 { along } else { 0 } {
            let out = from.add(column * pitch);
            let in_place = Destination { out, pitch: step, addends: &[], clamp: None };
            with_size!(across, SIZE => transform::outputs::<V, SIZE>((out, step), counts[outer], (in_place, 0, 1), len));
        }
        for line in 0..kept[outer] {
            let (from, to) = ((from.add(line * step).cast_const(), pitch), (to, line * steps[outer], steps[inner]));
            probe += with_size!(along, SIZE => transform::outputs::<V, SIZE>(from, counts[inner], to, len));
        }
    }
    probe
}
