//! Gathering and scattering at indices that differ from place to place.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::gather::position;
use super::{BYTES_PER_COST, IndexOutOfRange, Indices};
use crate::Context;
use crate::layout::{Axis, offset_of, points};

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
    /// Copies the addressed runs of `x`, in order, to `out`. The fault is that of the first index that has one.
    pub fn gather(&self, cx: &Context, x: &[u8], out: &mut [u8]) -> Result<(), IndexOutOfRange> {
        let (len, has_failed) = (self.run * self.element_size, AtomicBool::new(false));
        cx.for_each_part(out, len, len / BYTES_PER_COST + 4, |places, out| {
            let first = places.start * len;
            let outcome = match (self.axes, self.indices, len) {
                (&[axis], Indices::I64(indices), 4) if self.run == 1 => self.pick_words(axis, indices, places, x, out),
                _ => self.for_each(places, |listed, addressed, len| {
                    copy_run(&x[addressed..], &mut out[listed - first..], len)
                }),
            };
            has_failed.fetch_or(outcome.is_err(), Relaxed);
        });
        if has_failed.into_inner() { self.for_each(self.all(), |_, _, _| {}) } else { Ok(()) }
    }

    /// Gathers single elements of four bytes along one axis, with nothing else in the loop.
    fn pick_words(
        &self,
        (size, stride): Axis,
        indices: &[i64],
        places: Range<usize>,
        x: &[u8],
        out: &mut [u8],
    ) -> Result<(), IndexOutOfRange> {
        let (x, out, first) = (x.as_chunks::<4>().0, out.as_chunks_mut::<4>().0, places.start);
        for (start, step, line) in self.lines(places) {
            let picks = out[line.start - first..].iter_mut().zip(&indices[line]);
            if (step, stride) == (0, 1) {
                // One comparison serves for the index and for the slice, unless the index counts from the end.
                let row = &x[start..][..size];
                for (out, &index) in picks {
                    *out = match usize::try_from(index as u64).ok().and_then(|at| row.get(at)) {
                        Some(&element) => element,
                        None => row[position(index, size)?],
                    };
                }
            } else {
                for (at, (out, &index)) in picks.enumerate() {
                    *out = x[start + at * step + position(index, size)? * stride];
                }
            }
        }
        Ok(())
    }

    /// Cuts some places where the innermost axis starts over. Each piece comes with its first offset and its step.
    fn lines(&self, mut places: Range<usize>) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let (count, step) = self.places.last().copied().unwrap_or((1, 0));
        std::iter::from_fn(move || {
            let first = Some(places.start).filter(|_| !places.is_empty())?;
            places.start = places.end.min(first + count - first % count);
            Some((offset_of(self.places, first), step, first..places.start))
        })
    }

    fn all(&self) -> Range<usize> {
        0..points(self.places)
    }

    /// Copies `updates`, in order, over the addressed runs of `out`.
    pub fn scatter(&self, updates: &[u8], out: &mut [u8]) -> Result<(), IndexOutOfRange> {
        self.for_each(self.all(), |listed, addressed, len| copy_run(&updates[listed..], &mut out[addressed..], len))
    }

    /// Adds `updates`, in order, to the addressed runs of `out`.
    pub fn scatter_add(&self, updates: &[f32], out: &mut [f32]) -> Result<(), IndexOutOfRange> {
        Self { element_size: 1, ..*self }.for_each(self.all(), |listed, addressed, len| {
            out[addressed..][..len].iter_mut().zip(&updates[listed..]).for_each(|(sum, update)| *sum += update);
        })
    }

    /// Calls `visit` with where each run lies in the list of runs and in the tensor, and its length, all in bytes.
    fn for_each(&self, places: Range<usize>, visit: impl FnMut(usize, usize, usize)) -> Result<(), IndexOutOfRange> {
        match self.indices {
            Indices::I32(indices) => self.walk(indices, places, visit),
            Indices::I64(indices) => self.walk(indices, places, visit),
        }
    }

    fn walk<I: Copy + Into<i64>>(
        &self,
        indices: &[I],
        places: Range<usize>,
        mut visit: impl FnMut(usize, usize, usize),
    ) -> Result<(), IndexOutOfRange> {
        let (Self { element_size, axes, .. }, len) = (*self, self.run * self.element_size);
        for (start, step, line) in self.lines(places) {
            let first = line.start;
            // One axis is by far the commonest, and has a loop of its own.
            if let [(size, stride)] = *axes {
                for (at, &index) in indices[line.clone()].iter().enumerate() {
                    let offset = start + at * step + position(index.into(), size)? * stride;
                    visit((first + at) * len, offset * element_size, len);
                }
            } else {
                for at in 0..line.len() {
                    let mut offset = start + at * step;
                    for (&index, &(size, stride)) in indices[(first + at) * axes.len()..].iter().zip(axes) {
                        offset += position(index.into(), size)? * stride;
                    }
                    visit((first + at) * len, offset * element_size, len);
                }
            }
        }
        Ok(())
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
