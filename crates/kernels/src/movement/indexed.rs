//! Gathering and scattering at indices that differ from place to place.

use super::{IndexOutOfRange, Indices};
use crate::layout::for_each_offset;

/// Which runs of a tensor's bytes some indices address. Each `(size, stride)` counts elements.
#[derive(Clone, Copy, Debug)]
pub struct Addressing<'a> {
    /// The bytes in an element.
    pub element_size: usize,
    /// A walk that gives the offset which each place starts from.
    pub places: &'a [(usize, usize)],
    /// The axes that are indexed. Each place has one index for each.
    pub axes: &'a [(usize, usize)],
    /// The elements in a run.
    pub run: usize,
    /// The indices, place by place.
    pub indices: Indices<'a>,
}

impl Addressing<'_> {
    /// Copies the addressed runs of `x`, in order, to `out`.
    pub fn gather(&self, x: &[u8], out: &mut [u8]) -> Result<(), IndexOutOfRange> {
        self.for_each(|listed, addressed, len| copy_run(&x[addressed..], &mut out[listed..], len))
    }

    /// Copies `updates`, in order, over the addressed runs of `out`.
    pub fn scatter(&self, updates: &[u8], out: &mut [u8]) -> Result<(), IndexOutOfRange> {
        self.for_each(|listed, addressed, len| copy_run(&updates[listed..], &mut out[addressed..], len))
    }

    /// Adds `updates`, in order, to the addressed runs of `out`.
    pub fn scatter_add(&self, updates: &[f32], out: &mut [f32]) -> Result<(), IndexOutOfRange> {
        Self { element_size: 1, ..*self }.for_each(|listed, addressed, len| {
            out[addressed..][..len].iter_mut().zip(&updates[listed..]).for_each(|(sum, update)| *sum += update);
        })
    }

    /// Calls `visit` with where each run lies in the list of runs and in the tensor, and its length, all in bytes.
    fn for_each(&self, visit: impl FnMut(usize, usize, usize)) -> Result<(), IndexOutOfRange> {
        match self.indices {
            Indices::I32(indices) => self.walk(indices, visit),
            Indices::I64(indices) => self.walk(indices, visit),
        }
    }

    fn walk<I: Copy + Into<i64>>(
        &self,
        indices: &[I],
        mut visit: impl FnMut(usize, usize, usize),
    ) -> Result<(), IndexOutOfRange> {
        let (len, mut place, mut outcome) = (self.run * self.element_size, 0, Ok(()));
        for_each_offset(self.places, 0..crate::layout::points(self.places), |mut offset| {
            for (&index, &(size, stride)) in indices[place * self.axes.len()..].iter().zip(self.axes) {
                match super::gather::position(index.into(), size) {
                    Ok(position) => offset += position * stride,
                    Err(fault) => outcome = outcome.and(Err(fault)),
                }
            }
            if outcome.is_ok() {
                visit(place * len, offset * self.element_size, len);
            }
            place += 1;
        });
        outcome
    }
}

/// A constant length makes a single move of what would be a call.
#[inline(always)]
pub(super) fn copy_run(from: &[u8], to: &mut [u8], len: usize) {
    match len {
        4 => to[..4].copy_from_slice(&from[..4]),
        8 => to[..8].copy_from_slice(&from[..8]),
        _ => to[..len].copy_from_slice(&from[..len]),
    }
}
