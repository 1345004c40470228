//! The register tile for integers: the same six rows by one panel as for floats, with several products in each lane.

use std::mem::MaybeUninit;

use super::form::Form;
use super::output::{Sink, Sums};
use super::patches::{Excess, Gathered};
use super::steps::{MAX_WIDTH, Panel};
use crate::Isa;
use crate::gemm::{TILE_ROWS, tile_heights};
use crate::isa::dispatch;
use crate::simd::*;

/// The rows whose sums are finished together, while they are in L1.
const BATCH_ROWS: usize = 8 * TILE_ROWS;

/// How a tile multiplies: a [`Form`], as a constant parameter.
type Arithmetic = u8;
const QUADS: Arithmetic = 0;
const PAIRS: Arithmetic = 1;
const HALVES: Arithmetic = 2;
const RUNS: Arithmetic = 3;

/// A column of tiles: some rows, times one panel.
pub(super) struct Strip<'a> {
    pub(super) form: Form,
    pub(super) left: Gathered<'a>,
    pub(super) zero: u8,
    pub(super) panel: &'a Panel,
    /// The panel's rows, which are `width` words long.
    pub(super) weights: *const f32,
    pub(super) width: usize,
    /// Where the first sum goes, and the rows and columns that are wanted.
    pub(super) corner: [usize; 2],
    pub(super) shape: [usize; 2],
}

#[repr(align(64))]
struct Aligned<const N: usize>([MaybeUninit<f32>; N]);

impl Strip<'_> {
    /// # Safety
    /// The rows must be as deep as the panel, both in a form that `isa` has, and the strip's part of the sink this
    /// thread's alone.
    pub(super) unsafe fn run(&self, isa: Isa, sink: &Sink) {
        // SAFETY: the caller vouches for the strip.
        unsafe {
            dispatch!(isa, V => match self.form {
                Form::Quads if const { V::LANES >= 8 } => self.split_columns::<V, QUADS>(isa, sink),
                Form::Pairs if const { V::LANES <= 8 } => self.split_columns::<V, PAIRS>(isa, sink),
                Form::Halves if const { V::LANES == 8 } => self.split_columns::<V, HALVES>(isa, sink),
                Form::Runs | Form::CappedRuns if const { V::LANES == 8 } => self.split_columns::<V, RUNS>(isa, sink),
                form => unreachable!("{isa} has no {form:?}"),
            });
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn split_columns<V: Vector, const A: Arithmetic>(&self, isa: Isa, sink: &Sink) {
        // SAFETY: each arm's vectors just cover the columns.
        unsafe {
            match self.shape[1].div_ceil(V::LANES) {
                1 => self.batches::<V, A, 1>(isa, sink),
                2 => self.batches::<V, A, 2>(isa, sink),
                3 if const { V::TILE_VECTORS >= 3 } => self.batches::<V, A, 3>(isa, sink),
                4 if const { V::TILE_VECTORS >= 4 } => self.batches::<V, A, 4>(isa, sink),
                _ => unreachable!("a strip is no wider than a tile"),
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), and the columns must end in the last of `VECTORS`.
    #[inline(always)]
    unsafe fn batches<V: Vector, const A: Arithmetic, const VECTORS: usize>(&self, isa: Isa, sink: &Sink) {
        // Sums start from what takes off the input's zero point, and the runs' own starts.
        let mut start = [V::of(0.0); VECTORS];
        for v in 0..VECTORS {
            let [weights, runs] = [0, 1].map(
                #[inline(always)]
                |list| V::load(bytemuck::cast_slice(&self.panel.totals[list][v * V::LANES..])).to_bits(),
            );
            start[v] = V::from_bits(weights * u32::from(self.zero).wrapping_neg() - runs);
        }
        let (start, mut excess) = ([start; TILE_ROWS], self.left.excess);
        let mut buffer = Aligned([MaybeUninit::uninit(); BATCH_ROWS * MAX_WIDTH]);
        let sums = buffer.0.as_mut_ptr().cast::<[V; VECTORS]>();
        let mut first = 0;
        while let Some(rest @ 1..) = self.shape[0].checked_sub(first) {
            let count = if rest > BATCH_ROWS { BATCH_ROWS.min((rest / 2).next_multiple_of(TILE_ROWS)) } else { rest };
            // SAFETY: the rows are the strip's, and the buffer has room for the sums of a batch, which the tiles write.
            unsafe {
                for (height, part) in tile_heights(count) {
                    let (sums, rows) = (sums.add(part.start), first + part.start..first + part.end);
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
                while let Some(row) =
                    excess.first().map(|own| own.row as usize).filter(|&row| A == RUNS && row < first + count)
                {
                    self.add_excess(&mut excess, &mut *sums.add(row - first));
                }
                let (corner, shape) = ([self.corner[0] + first, self.corner[1]], [count, self.shape[1]]);
                sink.store::<false>(isa, Sums { start: sums.cast(), pitch: VECTORS * V::LANES, corner, shape });
            }
            first += count;
        }
    }

    /// Takes the entries of one row from the start of `excess`, and adds their products to its sums.
    ///
    /// # Safety
    /// As for [`batches`](Self::batches).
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
    /// As for [`batches`](Self::batches), and `sums` must have room for `rows`, which are a multiple of `ROWS`.
    #[inline(never)]
    unsafe fn tiles<V: Vector, const A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        rows: std::ops::Range<usize>,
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
