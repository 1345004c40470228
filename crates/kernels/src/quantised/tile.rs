//! The register tile for integers: the same six rows by one panel as for floats, with several products in each lane.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::form::Form;
use super::output::{Sink, Sums};
use super::patches::{Excess, Gathered};
use super::steps::{MAX_WIDTH, Panel};
use crate::Isa;
use crate::gemm::{TILE_ROWS, tile_heights};
use crate::isa::dispatch;
use crate::layout::{even_piece, pieces};
use crate::simd::*;

/// The rows whose sums are finished together, while they are in L1.
const BATCH_ROWS: usize = 8 * TILE_ROWS;

/// How a tile multiplies: a [`Form`], as a constant parameter.
type Arithmetic = u8;
const QUADS: Arithmetic = 0;
const PAIRS: Arithmetic = 1;
const HALVES: Arithmetic = 2;
const RUNS: Arithmetic = 3;

/// Some rows, times some neighbouring panels.
pub(super) struct Block<'a> {
    pub(super) form: Form,
    pub(super) left: Gathered<'a>,
    pub(super) zero: i32,
    pub(super) panels: &'a [Panel],
    /// All panels' rows, which are `width` words long.
    pub(super) weights: &'a [u8],
    pub(super) width: usize,
    /// Where the first sum goes, and the rows and columns that are wanted.
    pub(super) corner: [usize; 2],
    pub(super) shape: [usize; 2],
}

#[repr(align(64))]
struct Aligned([MaybeUninit<f32>; BATCH_ROWS * MAX_WIDTH]);

impl Block<'_> {
    /// # Safety
    /// The rows must be as deep as the panels, both in a form that `isa` has, and the block's part of the sink this
    /// thread's alone.
    pub(super) unsafe fn run(&self, isa: Isa, sink: &Sink) {
        // SAFETY: the caller vouches for the block.
        unsafe {
            dispatch!(isa, V => match self.form {
                Form::Quads if const { V::LANES >= 8 } => self.batches::<V, QUADS>(isa, sink),
                Form::SignedQuads if cfg!(target_arch = "aarch64") => self.batches::<V, QUADS>(isa, sink),
                Form::Pairs if const { V::LANES <= 8 } => self.batches::<V, PAIRS>(isa, sink),
                Form::Halves if const { V::LANES == 8 } => self.batches::<V, HALVES>(isa, sink),
                Form::Runs | Form::CappedRuns if const { V::LANES == 8 } => self.batches::<V, RUNS>(isa, sink),
                form => unreachable!("{isa} has no {form:?}"),
            });
        }
    }

    /// A batch is some rows of one panel or, if there is only one row, its part of several.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn batches<V: Vector, const A: Arithmetic>(&self, isa: Isa, sink: &Sink) {
        let (mut buffer, [rows, columns]) = (Aligned([MaybeUninit::uninit(); _]), self.shape);
        let (sums, at_once) = (buffer.0.as_mut_ptr().cast::<f32>(), if rows == 1 { BATCH_ROWS } else { 1 });
        let batch_rows = even_piece(rows, BATCH_ROWS).next_multiple_of(TILE_ROWS);
        for (index, panels) in self.panels.chunks(at_once).enumerate() {
            let (first, mut excess) = (index * at_once * self.width, self.left.excess);
            let count = (panels.len() * self.width).min(columns - first);
            for rows in pieces(0..rows, batch_rows) {
                let mut rest = excess;
                // SAFETY: each arm's vectors just cover the panel's columns, and the buffer has room for the batch.
                unsafe {
                    for (panel, column) in panels.iter().zip((0..).step_by(self.width)) {
                        let weights = self.weights[panel.start..].as_ptr().cast();
                        let (strip, sums) =
                            (Strip { left: self.left, panel, weights, width: self.width }, sums.add(column));
                        rest = match self.width.min(count - column).div_ceil(V::LANES) {
                            1 => strip.sum::<V, A, 1>(rows.clone(), self.zero, excess, sums.cast()),
                            2 => strip.sum::<V, A, 2>(rows.clone(), self.zero, excess, sums.cast()),
                            3 if const { V::TILE_VECTORS >= 3 } => {
                                strip.sum::<V, A, 3>(rows.clone(), self.zero, excess, sums.cast())
                            }
                            4 if const { V::TILE_VECTORS >= 4 } => {
                                strip.sum::<V, A, 4>(rows.clone(), self.zero, excess, sums.cast())
                            }
                            _ => unreachable!("a panel is no wider than a tile"),
                        };
                    }
                    let (corner, pitch) =
                        ([self.corner[0] + rows.start, self.corner[1] + first], count.next_multiple_of(V::LANES));
                    sink.store::<false>(isa, Sums { start: sums, pitch, corner, shape: [rows.len(), count] });
                }
                excess = rest;
            }
        }
    }
}

/// A column of tiles: rows times one panel.
struct Strip<'a> {
    left: Gathered<'a>,
    panel: &'a Panel,
    weights: *const f32,
    width: usize,
}

impl Strip<'_> {
    /// Writes the sums of some rows. `excess` starts with theirs, and what is left of it is given back.
    ///
    /// # Safety
    /// The rows must be the left operand's and as deep as the panel, and `sums` must have room for them.
    #[inline(always)]
    unsafe fn sum<'e, V: Vector, const A: Arithmetic, const VECTORS: usize>(
        &self,
        rows: Range<usize>,
        zero: i32,
        mut excess: &'e [Excess],
        sums: *mut [V; VECTORS],
    ) -> &'e [Excess] {
        // Sums start from what takes off the input's zero point, and the runs' own starts.
        let mut start = [V::of(0.0); VECTORS];
        for v in 0..VECTORS {
            let [weights, runs] = &self.panel.totals;
            let weights = V::load(bytemuck::cast_slice(&weights[v * V::LANES..][..V::LANES])).to_bits();
            let runs = V::load(bytemuck::cast_slice(&runs[v * V::LANES..][..V::LANES])).to_bits();
            start[v] = V::from_bits(weights * -zero as u32 - runs);
        }
        let start = [start; TILE_ROWS];
        // SAFETY: the caller vouches for the rows and their sums, which the tiles write before any excess is added.
        unsafe {
            for (height, part) in tile_heights(rows.len()) {
                let (sums, rows) = (sums.add(part.start), rows.start + part.start..rows.start + part.end);
                match height {
                    _ if const { A == HALVES } => self.tiles::<V, A, 1, VECTORS>(rows, &start, sums),
                    1 => self.tiles::<V, A, 1, VECTORS>(rows, &start, sums),
                    2 => self.tiles::<V, A, 2, VECTORS>(rows, &start, sums),
                    3 => self.tiles::<V, A, 3, VECTORS>(rows, &start, sums),
                    4 => self.tiles::<V, A, 4, VECTORS>(rows, &start, sums),
                    5 => self.tiles::<V, A, 5, VECTORS>(rows, &start, sums),
                    _ => self.tiles::<V, A, TILE_ROWS, VECTORS>(rows, &start, sums),
                }
            }
            while let Some(row) = excess.first().map(|own| own.row as usize).filter(|&row| A == RUNS && row < rows.end)
            {
                self.add_excess(&mut excess, &mut *sums.add(row - rows.start));
            }
        }
        excess
    }

    /// Takes the entries of one row from the start of `excess`, and adds their products to its sums.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum).
    #[inline(always)]
    unsafe fn add_excess<V: Vector, const VECTORS: usize>(&self, excess: &mut &[Excess], sums: &mut [V; VECTORS]) {
        let (row, mut totals) = (excess[0].row, *sums);
        while let [own, rest @ ..] = *excess
            && own.row == row
        {
            let (x, place) = (V::of(f32::from_ne_bytes(own.bytes)), self.panel.places[own.word as usize] as usize);
            for v in 0..VECTORS {
                // SAFETY: the place is one of the panel's rows.
                let weights = unsafe { V::read(self.weights.add(place * self.width + v * V::LANES)) };
                totals[v] = totals[v].add_halves(x.byte_pair_products(weights));
            }
            *excess = rest;
        }
        *sums = totals;
    }

    /// Out of line, so that each shape of tile has the registers to itself.
    ///
    /// # Safety
    /// As for [`sum`](Self::sum), and `rows` must be a multiple of `ROWS`.
    #[inline(never)]
    unsafe fn tiles<V: Vector, const A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        rows: Range<usize>,
        start: &[[V; VECTORS]; TILE_ROWS],
        sums: *mut [V; VECTORS],
    ) {
        V::with_features(
            #[inline(always)]
            || {
                let (Gathered { bytes, pitch, .. }, Panel { reads, runs, .. }) = (self.left, self.panel);
                // A full tile's width is known, which saves the inner loop a register.
                let width = if VECTORS == V::TILE_VECTORS { VECTORS * V::LANES } else { self.width };
                for index in 0..rows.len() / ROWS {
                    let mut tile = Tile {
                        sums: [[V::of(0.0); VECTORS]; ROWS],
                        rows: std::array::from_fn(|r| {
                            bytes.as_ptr().wrapping_add(opaque((rows.start + index * ROWS + r) * pitch))
                        }),
                        read: reads.as_ptr(),
                        weights: self.weights,
                        width,
                        panel_bytes: self.panel.bytes,
                    };
                    // SAFETY: the runs, or else the one stretch, cover the panel's steps, and the caller vouches for
                    // the rest.
                    unsafe {
                        let out = sums.cast::<[[V; VECTORS]; ROWS]>().add(index);
                        let mut earlier = start.as_ptr().cast::<[[V; VECTORS]; ROWS]>();
                        if A == RUNS {
                            for &steps in runs {
                                tile.sums = [tile.next_row(); ROWS];
                                tile.multiply::<A>(steps as usize);
                                tile.widen_onto(earlier, out);
                                earlier = out;
                            }
                        } else {
                            tile.sums = *earlier;
                            tile.multiply::<A>(reads.len());
                            *out = tile.sums;
                        }
                    }
                }
            },
        );
    }
}

/// What the inner loop keeps in registers.
struct Tile<V, const ROWS: usize, const VECTORS: usize> {
    sums: [[V; VECTORS]; ROWS],
    rows: [*const u8; ROWS],
    read: *const u32,
    weights: *const f32,
    width: usize,
    panel_bytes: usize,
}

impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    /// # Safety
    /// The panel must have another row.
    #[inline(always)]
    unsafe fn next_row(&mut self) -> [V; VECTORS] {
        let mut row = [V::of(0.0); VECTORS];
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for the row.
            row[v] = unsafe { V::read(self.weights.add(v * V::LANES)) };
        }
        self.weights = self.weights.wrapping_add(self.width);
        row
    }

    /// # Safety
    /// The panel must have that many more steps, which must be at least one.
    #[inline(always)]
    unsafe fn multiply<const A: Arithmetic>(&mut self, steps: usize) {
        let end = self.read.wrapping_add(steps);
        loop {
            // The next panel follows this one.
            prefetch(self.weights.wrapping_byte_add(self.panel_bytes));
            // SAFETY: the caller vouches for the step, which reads within the rows.
            let (at, weights) = unsafe { (*self.read as usize, self.next_row()) };
            for r in 0..ROWS {
                // SAFETY: as above.
                let x = V::of(unsafe { self.rows[r].add(at).cast::<f32>().read_unaligned() });
                for v in 0..VECTORS {
                    let sum = self.sums[r][v];
                    self.sums[r][v] = match A {
                        QUADS => sum.add_byte_products::<false>(x, weights[v]),
                        PAIRS => sum.add_pair_products::<false>(x, weights[v]),
                        RUNS => sum.add_byte_products::<true>(x, weights[v]),
                        _ => {
                            let (low, top) =
                                (V::from_bits(x.to_bits() & 0x7f7f_7f7f), V::from_bits(x.to_bits() & 0x8080_8080));
                            sum.add_halves(low.byte_pair_products(weights[v]))
                                .add_halves(top.byte_pair_products(weights[v]))
                        }
                    };
                }
            }
            self.read = self.read.wrapping_add(1);
            if self.read == end {
                break;
            }
        }
    }

    /// Adds the two 16-bit sums in each lane to the `earlier` sums, which may be `out`.
    ///
    /// # Safety
    /// Both must be valid.
    #[inline(always)]
    unsafe fn widen_onto(&self, earlier: *const [[V; VECTORS]; ROWS], out: *mut [[V; VECTORS]; ROWS]) {
        for r in 0..ROWS {
            for v in 0..VECTORS {
                // SAFETY: the caller vouches for both.
                unsafe { (*out)[r][v] = (*earlier)[r][v].add_halves(self.sums[r][v]) };
            }
        }
    }
}
