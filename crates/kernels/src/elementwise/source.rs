//! Reads a chunk of a broadcast input.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Data;
use crate::layout::{Axes, offset_of};
use crate::simd::*;

/// An input, and the walk over it that keeps step with the output's elements.
pub(crate) struct Source<'a> {
    pub(crate) data: Data<'a>,
    /// Coalesced, and with an innermost stride of 0 or 1 unless the input is a pitched column.
    pub(crate) axes: Axes,
}

impl Source<'_> {
    /// The elements of `range`, if they are floats that lie in one run.
    #[inline(always)]
    pub(super) fn in_place(&self, range: Range<usize>) -> Option<&[f32]> {
        let Data::F32(data) = self.data else { return None };
        match *self.axes {
            [(_, 1)] => Some(&data[range]),
            [.., (size, 1)] if range.start % size + range.len() <= size => {
                Some(&data[offset_of(&self.axes, range.start)..][..range.len()])
            }
            _ => None,
        }
    }

    /// The length of its innermost runs, if it has several and they are worth a chunk each. A ragged chunk is copied.
    pub(super) fn long_run(&self) -> Option<usize> {
        let (Data::F32(_), &[.., _, (len, _)]) = (self.data, &*self.axes) else { return None };
        (len >= if len.is_multiple_of(MAX_LANES) { 192 } else { 2048 }).then_some(len)
    }

    /// The float that stands for all of `range`, if one does.
    #[inline(always)]
    pub(super) fn only_value(&self, range: Range<usize>) -> Option<f32> {
        let (Data::F32(data), &[.., (size, 0)]) = (self.data, &*self.axes) else { return None };
        (range.start % size + range.len() <= size).then(|| data[offset_of(&self.axes, range.start)])
    }

    /// Whether it is of another type, and has an element for each of the output's.
    #[inline(always)]
    pub(super) fn is_converted_in_order(&self) -> bool {
        matches!(*self.axes, [(_, 1)]) && !matches!(self.data, Data::F32(_) | Data::Output)
    }

    /// Writes the elements of `range` to the start of `buffer`. Unless they are converted in order, it must have a
    /// vector's room to spare after them.
    #[inline(always)]
    pub(super) fn gather<V: Vector>(&self, range: Range<usize>, buffer: &mut [MaybeUninit<f32>]) {
        match self.data {
            Data::F32(data) => self.runs::<V, _>(data, range, buffer, |x| x),
            Data::F16(data) if self.is_converted_in_order() => {
                V::widen_halves(&data[range.clone()], &mut buffer[..range.len()])
            }
            Data::F16(data) => self.runs::<V, _>(data, range, buffer, f32::from),
            Data::U8(data) => self.runs::<V, _>(data, range, buffer, f32::from),
            Data::I8(data) => self.runs::<V, _>(data, range, buffer, f32::from),
            Data::U4(data) => self.runs::<V, _>(data, range, buffer, |x| (x & 0xf).into()),
            Data::I4(data) => self.runs::<V, _>(data, range, buffer, |x| (x << 4 >> 4).into()),
            Data::U16(data) => self.runs::<V, _>(data, range, buffer, f32::from),
            Data::I16(data) => self.runs::<V, _>(data, range, buffer, f32::from),
            Data::I32(data) => self.runs::<V, _>(data, range, buffer, |x| x as f32),
            Data::I64(data) => self.runs::<V, _>(data, range, buffer, |x| x as f32),
            Data::Output => unreachable!("the machine reads the output itself"),
        }
    }

    /// Fills `buffer` one run of the innermost axis at a time. The two inner axes are stepped without dividing,
    /// since runs may be only a few elements long.
    #[inline(always)]
    fn runs<V: Vector, T: Copy>(
        &self,
        data: &[T],
        range: Range<usize>,
        buffer: &mut [MaybeUninit<f32>],
        convert: impl Fn(T) -> f32,
    ) {
        let ((runs, run_pitch), (run_len, stride)) = match *self.axes {
            [] => ((1, 0), (1, 0)),
            [(size, pitch @ 2..)] => ((size, pitch), (1, 0)),
            [inner] => ((1, 0), inner),
            [.., outer, inner] => (outer, inner),
        };
        let mut done = 0;
        while done < range.len() {
            let index = range.start + done;
            let (start, mut skipped) = (done, index % run_len);
            let end = range.len().min(start + (runs - index / run_len % runs) * run_len - skipped);
            // Where every run is the same, as a per-channel vector's are, the buffer is filled from itself.
            let read_end = if run_pitch == 0 { end.min(start + run_len) } else { end };
            let mut offset = offset_of(&self.axes, index - skipped);
            while done < read_end {
                let len = (run_len - skipped).min(read_end - done);
                if stride == 0 {
                    splat(V::of(convert(data[offset])), len, &mut buffer[done..]);
                } else {
                    for (to, &from) in buffer[done..].iter_mut().zip(&data[offset + skipped..][..len]) {
                        to.write(convert(from));
                    }
                }
                (done, offset, skipped) = (done + len, offset + run_pitch, 0);
            }
            while done < end {
                let len = (done - start).min(end - done);
                buffer.copy_within(start..start + len, done);
                done += len;
            }
        }
    }
}

/// Fills `len` places with whole vectors. What spills past them is overwritten by the next run.
#[inline(always)]
fn splat<V: Vector>(value: V, len: usize, to: &mut [MaybeUninit<f32>]) {
    for place in to[..len.next_multiple_of(V::LANES)].chunks_exact_mut(V::LANES) {
        // SAFETY: the place holds a vector.
        unsafe { value.write(place.as_mut_ptr().cast()) }
    }
}
