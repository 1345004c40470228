//! The two-dimensional copy under strided copies and weight packing.

use crate::Isa;
use crate::isa::dispatch;
use crate::layout::pieces;
use crate::simd::*;

/// Runs shorter than this are not worth a call to `memcpy`.
const MIN_MEMCPY_BYTES: usize = 48;
/// The side of the squares that a transpose works in, so that both sides use whole cache lines.
const BLOCK: usize = 32;

/// A copy of `shape[0]` rows by `shape[1]` columns. Strides count elements, and pointers need not be aligned.
#[derive(Clone, Copy)]
pub(crate) struct Plane<T> {
    pub(crate) shape: [usize; 2],
    pub(crate) from: *const T,
    pub(crate) from_strides: [isize; 2],
    pub(crate) to: *mut T,
    pub(crate) to_strides: [isize; 2],
}

impl<T: Copy> Plane<T> {
    /// # Safety
    /// Every element of the plane must be readable at `from` and writable at `to`, and the two must not overlap.
    pub(crate) unsafe fn copy(self, isa: Isa) {
        let [rows, columns] = self.shape;
        let is_dense = self.to_strides == [columns as isize, 1];
        // SAFETY: each way of copying touches exactly the plane's elements, and its guard is what it requires.
        unsafe {
            match (self.from_strides, self.to_strides) {
                ([_, 1], [_, 1]) if columns * size_of::<T>() >= MIN_MEMCPY_BYTES => {
                    for row in 0..rows {
                        let (from, to) = self.at(row, 0);
                        to.cast::<u8>().copy_from_nonoverlapping(from.cast(), columns * size_of::<T>());
                    }
                }
                ([_, 1], [_, 1]) if columns * size_of::<T>() >= 16 => self.copy_in_sixteens(),
                // Restating the strides makes them constants, and so the loop a vectorised fill.
                ([from, 0], [to, 1]) => Self { from_strides: [from, 0], to_strides: [to, 1], ..self }.each(),
                ([1, _], _) if is_dense && columns == 2 => dispatch!(isa, _V => self.interleave(2)),
                ([1, _], _) if is_dense && columns == 3 => dispatch!(isa, _V => self.interleave(3)),
                ([1, _], [_, 1]) if size_of::<T>() == 4 && rows.min(columns) >= 4 => {
                    let floats = Plane {
                        shape: self.shape,
                        from: self.from.cast(),
                        from_strides: self.from_strides,
                        to: self.to.cast(),
                        to_strides: self.to_strides,
                    };
                    floats.transpose(isa);
                }
                ([row_step, column_step], _) if row_step.abs() < column_step.abs() => {
                    pieces(0..columns, BLOCK).for_each(|band| self.part(0, band.start, [rows, band.len()]).each());
                }
                _ => self.each(),
            }
        }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> (*const T, *mut T) {
        let offset = |[row_step, column_step]: [isize; 2]| row as isize * row_step + column as isize * column_step;
        (self.from.wrapping_offset(offset(self.from_strides)), self.to.wrapping_offset(offset(self.to_strides)))
    }

    #[inline(always)]
    fn part(self, row: usize, column: usize, shape: [usize; 2]) -> Self {
        let (from, to) = self.at(row, column);
        Self { shape, from, to, ..self }
    }

    /// Copies element by element, which the compiler vectorises where it is inlined with constant strides.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline(always)]
    unsafe fn each(self) {
        for row in 0..self.shape[0] {
            for column in 0..self.shape[1] {
                let (from, to) = self.at(row, column);
                // SAFETY: the element is in the plane.
                unsafe { to.write_unaligned(from.read_unaligned()) };
            }
        }
    }

    /// Copies each row as three pieces of sixteen bytes, which may overlap.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the rows must be contiguous on both sides, and from 16 to 48 bytes long.
    unsafe fn copy_in_sixteens(self) {
        let last = self.shape[1] * size_of::<T>() - 16;
        for row in 0..self.shape[0] {
            let (from, to) = self.at(row, 0);
            for at in [0, last / 2, last] {
                // SAFETY: the piece lies within the row.
                unsafe { to.cast::<u8>().add(at).copy_from_nonoverlapping(from.cast::<u8>().add(at), 16) };
            }
        }
    }

    /// Weaves a few contiguous columns into dense rows, as when an image's colour planes become pixels.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the plane must have that layout.
    #[inline(always)]
    unsafe fn interleave(self, columns: usize) {
        let (shape, from_strides) = ([self.shape[0], columns], [1, self.from_strides[1]]);
        // SAFETY: this is the same plane, with what is known of it made constant.
        unsafe { Self { shape, from_strides, to_strides: [columns as isize, 1], ..self }.each() }
    }
}

impl Plane<f32> {
    /// [`copy`](Self::copy) for rows of a few vectors, which a call to `memcpy` would take longer to start than to move.
    ///
    /// # Safety
    /// As for that, and the rows must be contiguous on both sides.
    pub(crate) unsafe fn copy_short_rows(self, isa: Isa) {
        dispatch!(isa, V => for row in 0..self.shape[0] {
            let (from, to) = self.at(row, 0);
            for_each_vector!(V, span in self.shape[1] => {
                // SAFETY: the span is part of the row.
                unsafe { V::read_up_to(from.add(opaque(span.start)), span.len()).write_up_to(to.add(span.start), span.len()) }
            });
        });
    }

    /// # Safety
    /// As for [`copy`](Self::copy). The source's columns and the destination's rows must be contiguous.
    unsafe fn transpose(self, isa: Isa) {
        let [rows, columns] = self.shape;
        dispatch!(isa, V => for band in pieces(0..columns, BLOCK) {
            for down in pieces(0..rows, V::LANES) {
                for across in pieces(band.clone(), V::LANES) {
                    // SAFETY: the square is part of the plane. A whole one has its own copy, free of masks.
                    unsafe {
                        if down.len() == V::LANES && across.len() == V::LANES {
                            self.part(down.start, across.start, [V::LANES; 2]).transpose_square::<V>();
                        } else {
                            self.part(down.start, across.start, [down.len(), across.len()]).transpose_square::<V>();
                        }
                    }
                }
            }
        });
    }

    /// # Safety
    /// As for [`transpose`](Self::transpose), and neither side may exceed a vector.
    #[inline(always)]
    unsafe fn transpose_square<V: Vector>(self) {
        let [rows, columns] = self.shape;
        let mut vectors = [V::of(0.0); MAX_LANES];
        for column in 0..columns.min(V::LANES) {
            // SAFETY: the column is contiguous, and has `rows` elements.
            vectors[column] = unsafe { V::read_up_to(self.at(0, column).0, rows) };
        }
        V::transpose(&mut vectors);
        for row in 0..rows.min(V::LANES) {
            // SAFETY: the row is contiguous, and has `columns` elements.
            unsafe { vectors[row].write_up_to(self.at(row, 0).1, columns) };
        }
    }
}
