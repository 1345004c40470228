//! Gathers a block of an image's patches into dense rows, in the form that the tiles read.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::form::{CAP, Form};
use super::steps::WORD;
use crate::Isa;
use crate::isa::dispatch;
use crate::layout::{Axis, for_each_offset, offset_of, points};
use crate::simd::*;

/// The most bytes that are copied, or searched, at once.
const CHUNK: usize = MAX_LANES * WORD;
/// The most segments whose places are worked out at once.
const SEGMENTS: usize = 64;

/// Patches that are each the concatenation of some segments of bytes.
pub(super) struct Patches<'a> {
    pub(super) bytes: &'a [u8],
    /// The bits to flip in each.
    pub(super) flip: u8,
    pub(super) rows: &'a [Axis],
    pub(super) segments: &'a [Axis],
    pub(super) segment_len: usize,
}

/// What the cap took off one word of a row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Excess {
    pub(super) row: u32,
    pub(super) word: u32,
    pub(super) bytes: [u8; WORD],
}

/// Dense rows of words.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) pitch: usize,
    /// In order.
    pub(super) excess: &'a [Excess],
}

/// The scratch that gathering `rows` patches of `depth` bytes needs.
pub(super) fn scratch_bytes(form: Form, rows: usize, depth: usize) -> usize {
    let others = match form {
        Form::Pairs => size_of::<i16>(),
        Form::CappedRuns => size_of::<Excess>() / WORD,
        _ => 0,
    };
    (1 + others) * room(rows, depth)
}

/// The bytes of dense rows, with room for whole chunks at their end.
fn room(rows: usize, depth: usize) -> usize {
    (rows * depth.next_multiple_of(WORD) + CHUNK).next_multiple_of(64)
}

impl<'a> Patches<'a> {
    /// Gathers some of the rows, from `origin` on. They are read in place if they already are as they should be.
    pub(super) fn gather(
        &self,
        isa: Isa,
        form: Form,
        origin: usize,
        rows: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Gathered<'a> {
        let depth = points(self.segments) * self.segment_len;
        let (pitch, (dense, others)) = (depth.next_multiple_of(WORD), scratch.split_at_mut(room(rows.len(), depth)));
        let is_dense = self.segments.is_empty()
            && depth == pitch
            && self.rows.len() <= 1
            && self.rows.iter().all(|axis| axis.1 == pitch);
        let (len, flip) = (rows.len() * pitch, self.flip);
        let in_place = is_dense.then(|| &self.bytes[origin + offset_of(self.rows, rows.start)..][..len]);
        dispatch!(isa, V => {
            match in_place {
                Some(bytes) if flip == 0 && !matches!(form, Form::Pairs | Form::CappedRuns) => return Gathered { bytes, pitch, excess: &[] },
                Some(_) if matches!(form, Form::Pairs | Form::CappedRuns) => {}
                Some(bytes) => copy_flipped::<V>(bytes, flip, &mut dense[..len]),
                None => self.copy::<V>(origin, rows, dense, pitch),
            }
            match form {
                Form::Pairs => {
                    let (bytes, flip) = in_place.map_or((&dense[..len], 0), |bytes| (bytes, flip));
                    let halves: &mut [u16] = bytemuck::cast_slice_mut(&mut others[..2 * len]);
                    halves.iter_mut().zip(bytes).for_each(|(half, byte)| *half = (byte ^ flip).into());
                    Gathered { bytes: &others[..2 * len], pitch: 2 * pitch, excess: &[] }
                }
                Form::CappedRuns => {
                    let to = dense.as_mut_ptr();
                    let (from, flip) = in_place.map_or((to.cast_const(), 0), |bytes| (bytes.as_ptr(), flip));
                    let excess = bytemuck::cast_slice_mut(&mut others[..len / WORD * size_of::<Excess>()]);
                    // SAFETY: both hold the rows, and are either the same or apart.
                    let count = unsafe { cap::<V>((from, flip), to, [len / pitch, pitch / WORD], excess) };
                    Gathered { bytes: &dense[..len], pitch, excess: &excess[..count] }
                }
                _ => Gathered { bytes: &dense[..len], pitch, excess: &[] },
            }
        })
    }

    /// Copies whole vectors. What spills past a segment is overwritten by the next, or meets weights of zero.
    #[inline(always)]
    fn copy<V: Vector>(&self, origin: usize, rows: Range<usize>, dense: &mut [u8], pitch: usize) {
        let (count, len, chunk) = (points(self.segments), self.segment_len, V::LANES * WORD);
        let (whole, flips) = (len.next_multiple_of(chunk), u32::from_ne_bytes([self.flip; WORD]));
        assert!(dense.len() >= rows.len() * pitch + chunk && count * len <= pitch);
        let (bytes, to, end) = (&self.bytes[origin..], dense.as_mut_ptr(), offset_of(self.segments, count - 1) + whole);
        let (mut places, mut at) = (ArrayVec::<usize, SEGMENTS>::new(), 0);
        for_each_offset(self.segments, 0..count.min(SEGMENTS), |offset| places.push(offset));
        let places = &places[..];
        for_each_offset(
            self.rows,
            rows,
            #[inline(always)]
            move |row| {
                let to = to.wrapping_add(at);
                at += pitch;
                // SAFETY: the assertion above leaves room for whole vectors, and they are read only where the input has too.
                unsafe {
                    if count > SEGMENTS || row + end > bytes.len() {
                        let mut segments = std::slice::from_raw_parts_mut(to, count * len).chunks_exact_mut(len);
                        return for_each_offset(
                            self.segments,
                            0..count,
                            #[inline(always)]
                            |place| {
                                copy_flipped::<V>(
                                    &bytes[row + place..],
                                    flips as u8,
                                    segments.next().unwrap_or_default(),
                                );
                            },
                        );
                    }
                    for (index, &place) in places.iter().enumerate() {
                        let (from, to, mut done) = (bytes.as_ptr().add(row + place), to.add(index * len), 0);
                        loop {
                            V::from_bits(V::read(from.add(done).cast()).to_bits() ^ flips).write(to.add(done).cast());
                            done = opaque(done + chunk);
                            if done >= len {
                                break;
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Fills `to` from the start of `from`, with some bits of each byte flipped.
#[inline(always)]
pub(super) fn copy_flipped<V: Vector>(from: &[u8], flip: u8, to: &mut [u8]) {
    let (from, chunk) = (&from[..to.len()], V::LANES * WORD);
    let Some(last) = to.len().checked_sub(chunk) else {
        return to.iter_mut().zip(from).for_each(|(to, byte)| *to = byte ^ flip);
    };
    for at in (0..to.len()).step_by(chunk).map(|at| at.min(last)) {
        // SAFETY: both slices have a vector from `last` on.
        unsafe {
            let words = V::read(from.as_ptr().add(at).cast()).to_bits();
            V::from_bits(words ^ u32::from_ne_bytes([flip; WORD])).write(to.as_mut_ptr().add(at).cast());
        }
    }
}

/// Copies rows of words with their bytes flipped and capped, lists what the cap takes off, and gives the list's length.
///
/// # Safety
/// The rows must be readable at `from` and writable at `to`, which are the same or do not overlap.
#[inline(always)]
unsafe fn cap<V: Vector>(
    (from, flip): (*const u8, u8),
    to: *mut u8,
    [rows, words]: [usize; 2],
    excess: &mut [Excess],
) -> usize {
    let (mut count, flips) = (0, u32::from_ne_bytes([flip; WORD]));
    for row in 0..rows {
        for_each_vector!(V, span in words => {
            let at = (row * words + span.start) * WORD;
            // SAFETY: the span is part of a row.
            let over = unsafe {
                let bytes = V::read_up_to(from.add(at).cast(), span.len()).to_bits() ^ flips;
                let capped: V = bytes.to_bytes().min(CAP).bitcast();
                capped.write_up_to(to.add(at).cast(), span.len());
                bytes - capped.to_bits()
            };
            let mut lanes = !over.simd_eq(0).to_bitmask() & ((1 << span.len()) - 1);
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                excess[count] = Excess { row: row as u32, word: (span.start + lane) as u32, bytes: over[lane % V::LANES].to_ne_bytes() };
                (count, lanes) = (count + 1, lanes & (lanes - 1));
            }
        });
    }
    count
}
