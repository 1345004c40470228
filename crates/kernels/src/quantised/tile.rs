//! The register tile for bytes: the same six rows by one panel as for floats, with four products in each lane.

use std::mem::MaybeUninit;

use super::output::{Sink, Sums};
use super::steps::{MAX_WIDTH, Panel};
use crate::Isa;
use crate::gemm::{TILE_ROWS, tile_heights};
use crate::isa::dispatch;
use crate::simd::*;

/// The rows whose sums are finished together, while they are in L1.
const BATCH_ROWS: usize = 8 * TILE_ROWS;

/// Whether an instruction set sums bytes in 16 bits, and so needs its steps in runs.
pub(super) fn needs_runs(isa: Isa) -> bool {
    isa == Isa::Avx2 && !has_fused_products()
}

/// A column of tiles: some rows of bytes, times one panel.
pub(super) struct Strip<'a> {
    /// Quad `q` of row `i` starts at `left + rows[i] + quads[q]`.
    pub(super) left: *const u8,
    pub(super) rows: &'a [usize],
    pub(super) quads: &'a [usize],
    pub(super) zero: u8,
    pub(super) panel: &'a Panel,
    /// The panel's rows, which are `width` words long.
    pub(super) weights: *const f32,
    pub(super) width: usize,
    /// Where the first sum goes, and the columns that are wanted.
    pub(super) corner: [usize; 2],
    pub(super) columns: usize,
}

#[repr(align(64))]
struct Aligned<const N: usize>([MaybeUninit<f32>; N]);

impl Strip<'_> {
    /// # Safety
    /// The quads must be readable, the panel packed for `isa`, and the strip's part of the sink this thread's alone.
    pub(super) unsafe fn run(&self, isa: Isa, sink: &Sink) {
        // SAFETY: the caller vouches for the strip, and each arm's vectors just cover the columns.
        unsafe {
            dispatch!(isa, V => match (self.columns.div_ceil(V::LANES), const { V::LANES == 8 } && needs_runs(isa)) {
                (1, true) => self.batches::<V, true, 1>(isa, sink),
                (2, true) => self.batches::<V, true, 2>(isa, sink),
                (1, _) => self.batches::<V, false, 1>(isa, sink),
                (2, _) => self.batches::<V, false, 2>(isa, sink),
                (3, _) if const { V::TILE_VECTORS >= 3 } => self.batches::<V, false, 3>(isa, sink),
                (4, _) if const { V::TILE_VECTORS >= 4 } => self.batches::<V, false, 4>(isa, sink),
                _ => unreachable!("a strip is no wider than a tile"),
            });
        }
    }

    /// # Safety
    /// As for [`run`](Self::run), and the columns must end in the last of `VECTORS`.
    #[inline(always)]
    unsafe fn batches<V: Vector, const RUNS: bool, const VECTORS: usize>(&self, isa: Isa, sink: &Sink) {
        // Sums start from what takes off the input's zero point, and the runs' own starts.
        let start = std::array::from_fn(
            #[inline(always)]
            |v| {
                let totals = &self.panel.totals[v * V::LANES..][..V::LANES];
                let start = |[weights, runs]: [i32; 2]| weights.wrapping_mul(-i32::from(self.zero)).wrapping_sub(runs);
                V::from_bits(V::Words::from_fn(V::level(), |lane| start(totals[lane]) as u32))
            },
        );
        let start = [start; TILE_ROWS];
        let mut buffer = Aligned([MaybeUninit::uninit(); BATCH_ROWS * MAX_WIDTH]);
        let (sums, pitch) = (buffer.0.as_mut_ptr().cast::<f32>(), VECTORS * V::LANES);
        for (batch, rows) in self.rows.chunks(BATCH_ROWS).enumerate() {
            // SAFETY: the rows are the strip's, and the buffer has room for the sums of a batch, which the tiles write.
            unsafe {
                for (height, part) in tile_heights(rows.len()) {
                    let (sums, rows) = (sums.add(part.start * pitch), &rows[part]);
                    match height {
                        1 => self.tiles::<V, RUNS, 1, VECTORS>(rows, &start, sums),
                        2 => self.tiles::<V, RUNS, 2, VECTORS>(rows, &start, sums),
                        3 => self.tiles::<V, RUNS, 3, VECTORS>(rows, &start, sums),
                        4 => self.tiles::<V, RUNS, 4, VECTORS>(rows, &start, sums),
                        5 => self.tiles::<V, RUNS, 5, VECTORS>(rows, &start, sums),
                        _ => self.tiles::<V, RUNS, TILE_ROWS, VECTORS>(rows, &start, sums),
                    }
                }
                let corner = [self.corner[0] + batch * BATCH_ROWS, self.corner[1]];
                sink.store::<false>(isa, Sums { start: sums, pitch, corner, shape: [rows.len(), self.columns] });
            }
        }
    }

    /// Out of line, so that each shape of tile has the registers to itself.
    ///
    /// # Safety
    /// As for [`batches`](Self::batches), and `sums` must be aligned, with room for `VECTORS` for each of `rows`.
    #[inline(never)]
    unsafe fn tiles<V: Vector, const RUNS: bool, const ROWS: usize, const VECTORS: usize>(
        &self,
        rows: &[usize],
        start: &[[V; VECTORS]; TILE_ROWS],
        sums: *mut f32,
    ) {
        V::with_features(
            #[inline(always)]
            || {
                for (index, rows) in rows.as_chunks::<ROWS>().0.iter().enumerate() {
                    let mut tile = Tile {
                        sums: [[V::of(0.0); VECTORS]; ROWS],
                        rows: rows.map(|offset| self.left.wrapping_add(offset)),
                        step: self.panel.quads.as_ptr(),
                        weights: self.weights,
                    };
                    // SAFETY: the runs, or else the one stretch, cover the panel's steps, and the caller vouches for
                    // the rest.
                    unsafe {
                        let out = sums.cast::<[[V; VECTORS]; ROWS]>().add(index);
                        let mut earlier = start.as_ptr().cast::<[[V; VECTORS]; ROWS]>();
                        if RUNS && !self.panel.runs.is_empty() {
                            for &steps in &self.panel.runs {
                                tile.sums = [tile.next_row(self.width); ROWS];
                                tile.multiply::<true>(self, steps as usize);
                                tile.widen_onto(earlier, out);
                                earlier = out;
                            }
                        } else {
                            tile.sums = *earlier;
                            if !RUNS && !self.panel.quads.is_empty() {
                                tile.multiply::<false>(self, self.panel.quads.len());
                            }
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
    step: *const u32,
    weights: *const f32,
}

impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    /// # Safety
    /// The panel must have another row.
    #[inline(always)]
    unsafe fn next_row(&mut self, width: usize) -> [V; VECTORS] {
        let mut row = [V::of(0.0); VECTORS];
        for v in 0..VECTORS {
            // SAFETY: the caller vouches for the row.
            row[v] = unsafe { V::read(self.weights.add(v * V::LANES)) };
        }
        self.weights = self.weights.wrapping_add(width);
        row
    }

    /// # Safety
    /// The strip's panel must have that many more steps, which must be at least one.
    #[inline(always)]
    unsafe fn multiply<const IS_RUN: bool>(&mut self, strip: &Strip, steps: usize) {
        let end = self.step.wrapping_add(steps);
        loop {
            // The next panel follows this one.
            prefetch(self.weights.wrapping_byte_add(strip.panel.bytes));
            // SAFETY: the caller vouches for the step, whose quad is one of the strip's.
            unsafe {
                let (at, weights) = (*strip.quads.get_unchecked(*self.step as usize), self.next_row(strip.width));
                for r in 0..ROWS {
                    let x = V::of(self.rows[r].add(at).cast::<f32>().read_unaligned());
                    for v in 0..VECTORS {
                        self.sums[r][v] = self.sums[r][v].add_byte_products::<IS_RUN>(x, weights[v]);
                    }
                }
            }
            self.step = self.step.wrapping_add(1);
            if self.step == end {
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
        let ones = V::of(f32::from_bits(0x0001_0001));
        for r in 0..ROWS {
            for v in 0..VECTORS {
                // SAFETY: the caller vouches for both.
                unsafe { (*out)[r][v] = (*earlier)[r][v].add_halves(self.sums[r][v], ones) };
            }
        }
    }
}
